use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{controller::Input, model::*, pass::*};

/// Node `n0`, with pod `web-0`, one second before its drain.
fn about_to_drain(changes: serde_json::Value) -> Rig {
    let mut rig = Rig::new(20, changes);
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(29);
    rig
}

#[test]
fn a_due_node_is_drained_with_the_pods_uid_and_no_grace_of_ours() {
    let mut rig = about_to_drain(json!({}));
    assert!(rig.killed().is_empty());
    rig.run(300);
    let [(_, kill)] = rig.kills()[..] else { panic!("{:?}", rig.kills()) };
    assert_eq!((&*kill.uid, kill.method, kill.grace_seconds), ("uid-web-0", Method::Evict, None));
    assert_eq!(kill.message, "agent cni is failing on node n0: pod system/cni-n0 is not Ready");
}

#[test]
fn nothing_is_evicted_when_the_live_read_disagrees_with_the_watch() {
    type Truth = fn(&Rig) -> Object;
    let truths: [Truth; 9] = [
        |_| Object::Pod(agent_pod("cni", "n0")),
        |_| Object::Pod(Pod { name: ObjectName::new("system", "successor"), ..agent_pod("cni", "n0") }),
        |_| Object::Pod(Pod { uid: "replaced".into(), ready: false, ..agent_pod("cni", "n0") }),
        |_| Object::DaemonSet(DaemonSet { deleting: true, ..daemon_set("cni", true) }),
        |rig| Object::Node(Node { taints: vec![], ..rig.node("n0") }),
        |rig| Object::Node(Node { boot_id: "second".into(), ..rig.node("n0") }),
        |rig| {
            Object::Node(Node { labels: [("fleetwarden.io/exempt", "true")].into_iter().collect(), ..rig.node("n0") })
        },
        |rig| Object::Pod(Pod { uid: "namesake".into(), ..rig.pod("web-0") }),
        |rig| {
            Object::Pod(Pod {
                annotations: [("fleetwarden.io/do-not-evict", "true")].into_iter().collect(),
                ..rig.pod("web-0")
            })
        },
    ];
    for (row, truth) in truths.into_iter().enumerate() {
        let mut rig = about_to_drain(json!({}));
        rig.unwatched = vec![truth(&rig)];
        rig.run(20);
        assert!(rig.killed().is_empty(), "row {row}");
        rig.unwatched.clear();
        rig.run(30);
        assert_eq!(rig.killed(), ["web-0"], "row {row}");
    }
}

#[test]
fn a_missing_agent_pod_is_searched_for_consistently() {
    let mut rig = about_to_drain(json!({}));
    rig.delete(Object::Pod(agent_pod("cni", "n0")));
    rig.run(2);
    let search = [PodSearch { namespace: "system".into(), consistent: true }];
    assert!(
        rig.requests.iter().any(|(_, request)| matches!(request, Request::Recheck(read) if read.searches == search))
    );
}

#[test]
fn a_failed_delete_is_retried_and_a_late_pod_is_not_missed() {
    let mut rig = about_to_drain(json!({"agent": {"evict": {"method": "delete", "gracePeriod": "5s"}}}));
    rig.answer_kills("web-0", refused(RequestError::ApiError.into()));
    rig.run(1);
    rig.intercept = Box::new(|_| None);
    rig.run(600);
    rig.deploy("late", &["n0"]);
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0", "web-0", "late-0"]);
    assert!(rig.kills().iter().all(|(_, kill)| (kill.method, kill.grace_seconds) == (Method::Delete, Some(5))));
}

#[test]
fn evict_wins_over_delete_even_before_its_own_turn() {
    let second = json!({"name": "slow", "daemonSet": "system/cni", "taint": {}, "evict": {}});
    let mut rig = about_to_drain(json!({"agent": {"evict": {"method": "delete"}}, "second": second}));
    rig.run(2);
    assert_eq!(rig.kills()[0].1.method, Method::Evict);
}

#[test]
fn a_refused_eviction_frees_its_slot_and_never_becomes_a_delete() {
    let mut rig = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    rig.deploy("zebra", &["n0"]);
    rig.answer_kills("web-0", refused(RequestError::WebhookDenied.into()));
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0", "zebra-0"]);
    rig.send(Input::Configured(config(json!({"agent": {"evict": {"method": "delete"}}}))));
    rig.run(60);
    assert!(rig.kills().len() > 3 && rig.kills().iter().all(|(_, kill)| kill.method == Method::Evict));
}

fn deleting() -> serde_json::Value {
    json!({"agent": {"evict": {"method": "delete"}}})
}

/// The methods that a new leader uses, if it is told to delete.
fn methods_after_a_restart(mut rig: Rig) -> Vec<Method> {
    rig.requests.clear();
    rig.intercept = Box::new(|_| None);
    rig.send(Input::Configured(config(deleting())));
    rig.restart();
    rig.run(60);
    rig.kills().iter().map(|(_, kill)| kill.method).collect()
}

#[test]
fn a_refusal_outlives_a_restart_and_hours_of_quiet_whether_or_not_it_was_saved() {
    for is_saved in [true, false] {
        let mut rig = about_to_drain(json!({}));
        rig.answer_kills("web-0", refused(RequestError::WebhookDenied.into()));
        rig.run(1);
        assert_eq!(rig.killed(), ["web-0"]);
        if is_saved {
            rig.control(|controls| controls.paused = Some("quiet".into()));
            rig.run(4000);
            rig.control(|controls| controls.paused = None);
        }
        let ledger = rig.stored.clone().unwrap().ledger.unwrap();
        assert_eq!((ledger.refused.len(), ledger.flights.len()), if is_saved { (1, 0) } else { (0, 1) });
        assert_eq!(methods_after_a_restart(rig), [Method::Evict]);
    }
}

#[test]
fn a_delete_in_flight_is_still_a_delete_after_a_restart() {
    let mut rig = about_to_drain(deleting());
    rig.answer_kills("web-0", Outcome::Unknown("timed out".into()));
    rig.run(1);
    assert_eq!(methods_after_a_restart(rig), [Method::Delete]);
}

#[test]
fn a_delete_that_turns_into_an_eviction_is_recorded_again_before_it_is_sent() {
    let mut rig = about_to_drain(deleting());
    // No such batch exists, so the pod stays admitted with its read unanswered.
    rig.intercept = Box::new(|request| {
        matches!(request, Request::Recheck(_)).then(|| Reply::Recheck(Recheck::default(), Ok(vec![])))
    });
    rig.run(1);
    let deletes = |rig: &Rig| rig.stored.clone().unwrap().ledger.unwrap().flights[0].deletes;
    assert!(deletes(&rig));
    rig.put(super::jobs::job("move", "web-0", rig.now, |request| request.pod_uid = Some("uid-web-0".into())));
    // The first pass records the job's pod, and the second admits it.
    rig.run(2);
    assert!(!deletes(&rig));
}

#[test]
fn throttling_slows_every_request() {
    let mut rig = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    rig.deploy("zebra", &["n0"]);
    rig.answer_kills(
        "web-0",
        Outcome::Refused { refusal: RequestError::Throttled.into(), retry_after: Some(Duration::from_secs(40)) },
    );
    rig.fail(1..2);
    rig.run(39);
    assert_eq!((rig.killed(), rig.blocked("n1")), (vec!["web-0"], Some(RequestError::Throttled.into())));
    rig.run(5);
    assert_eq!(rig.tainted(), ["n0", "n1"]);
}

#[test]
fn an_eviction_with_no_reply_keeps_its_slot_while_it_may_have_happened() {
    let mut rig = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    rig.deploy("zebra", &["n0"]);
    rig.answer_kills("web-0", Outcome::Unknown("timed out".into()));
    rig.run(15);
    assert_eq!(rig.killed(), ["web-0"]);
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0", "zebra-0"]);
}

#[test]
fn a_pod_is_in_flight_across_a_restart_until_it_is_stuck() {
    let mut rig = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    rig.deploy("zebra", &["n0"]);
    rig.run(2);
    rig.restart();
    rig.run(87);
    assert_eq!((rig.killed(), rig.state_of("zebra-0")), (vec!["web-0"], Some(PodWait::MigratingLimit.into())));
    rig.run(4);
    assert_eq!((rig.killed(), rig.state_of("web-0")), (vec!["web-0", "zebra-0"], Some(PodProgress::Stuck.into())));
    assert_eq!(rig.said("Stuck"), 1);
}

#[test]
fn drains_that_a_hold_stopped_resume_one_at_a_time_and_pay_the_cap_once() {
    let mut rig = Rig::new(
        20,
        json!({"evict": {"nodesPerSecond": 0.1, "maxNodesPerHour": 2}, "arbiter": {"maxMigratingPerNode": 1}}),
    );
    [("a", "n0"), ("b", "n1"), ("c", "n0"), ("d", "n1")].into_iter().for_each(|(name, node)| rig.deploy(name, &[node]));
    rig.fail(0..2);
    rig.run(45);
    rig.control(|controls| controls.paused = Some("now".into()));
    rig.run(300);
    assert_eq!(rig.killed(), ["a-0", "b-0"]);
    rig.control(|controls| controls.paused = None);
    let resumed = rig.now;
    rig.run(30);
    let times: Vec<_> = rig.kills()[2..].iter().map(|(at, _)| at.since(resumed).as_secs()).collect();
    assert_eq!(times, [10, 20]);
}
