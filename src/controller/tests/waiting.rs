//! How long the longest-waiting node has been due, which is what an alert watches.

use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::model::*;

/// In seconds, for the taint queue and the evict queue.
fn waits(rig: &Rig) -> [Option<u64>; 2] {
    let report = rig.report();
    Action::ALL.map(|action| report.queue(action).oldest_due.map(|due| rig.now.since(due).as_secs()))
}

#[test]
fn a_wait_runs_from_the_due_time_of_the_first_node_however_its_reason_changes() {
    let mut rig = Rig::new(10, json!({"taint": {"maxNodes": 0}}));
    rig.fail(0..1);
    rig.run(9);
    assert_eq!(waits(&rig), [None, None]);
    let mut reasons = Vec::new();
    let changes: [fn(&mut Rig); 4] = [
        |_| {},
        |rig| rig.fail(1..5),
        |rig| rig.control(|controls| controls.paused = Some("why".into())),
        |rig| rig.set_ready("n0", true),
    ];
    for change in changes {
        change(&mut rig);
        rig.run(20);
        reasons.extend(rig.report().blocked.iter().map(|blocked| blocked.reason));
    }
    let expected =
        [NodeWait::TaintCap.into(), Hold::FleetDisrupted.into(), Hold::Paused.into(), NodeWait::Recovering.into()];
    assert!(expected.iter().all(|reason| reasons.contains(reason)), "{reasons:?}");
    assert_eq!(waits(&rig), [Some(79), None]);
}

#[test]
fn a_drain_waits_while_a_pod_that_may_move_is_there_also_across_a_restart() {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0"]);
    rig.put(Object::Pod(Pod { spec: Default::default(), ..pod("bare", "n0", owner("StatefulSet", "web")) }));
    rig.answer_kills("web-0", refused(RequestError::WebhookDenied.into()));
    rig.fail(0..1);
    rig.run(29);
    assert_eq!(waits(&rig), [None, None]);
    rig.run(600);
    rig.restart();
    rig.run(10);
    let due = rig.agent("n0").unwrap().tainted_at.unwrap() + Duration::from_secs(20);
    assert_eq!((rig.report().evict.oldest_due, rig.report().draining_nodes), (Some(due), 1));

    // One pod is terminating now, and the other never moves.
    rig.intercept = Box::new(|_| None);
    rig.run(40);
    assert_eq!(waits(&rig), [None, None]);
}

#[test]
fn a_node_that_is_being_deleted_waits_for_nothing() {
    let mut rig = Rig::new(10, json!({"taint": {"maxNodes": 0}}));
    rig.fail(0..1);
    rig.run(70);
    assert_eq!(waits(&rig), [Some(60), None]);
    rig.edit_node("n0", |node| node.deleting = true);
    rig.run(2);
    assert_eq!(waits(&rig), [None, None]);
}
