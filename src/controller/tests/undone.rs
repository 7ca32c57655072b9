//! Writes that the server does not store, or that another writer undoes.

use serde_json::json;

use super::{jobs::job, objects::*, rig::*};
use crate::{controller::BlockedUntaints, model::*, pass::*};

/// When each write of taints was sent, in seconds from the first.
fn taint_writes(rig: &Rig) -> Vec<u64> {
    let writes = rig.requests.iter().filter(|(_, request)| matches!(request, Request::SetTaints(_)));
    let times: Vec<Time> = writes.map(|(at, _)| *at).collect();
    times.iter().map(|at| at.since(times[0]).as_secs()).collect()
}

/// Lets time pass while another writer sets the taints of `n0` once a second.
fn contend(rig: &mut Rig, seconds: u64, taints: &[Taint]) {
    for _ in 0..seconds {
        rig.run(1);
        rig.edit_node("n0", |node| node.taints = taints.to_vec());
    }
}

#[test]
fn a_taint_that_another_writer_keeps_lifting_is_retried_ever_less_often_and_evicts_nothing() {
    let mut rig = Rig::new(10, json!({"agent": {"evict": {"after": "0s"}}}));
    rig.fail(0..1);
    contend(&mut rig, 15, &[]);
    rig.deploy("web", &["n0"]);
    contend(&mut rig, 600, &[]);
    assert_eq!(taint_writes(&rig).len(), 7, "{:?}", taint_writes(&rig));
    assert_eq!((rig.blocked("n0"), rig.killed()), (Some(NodeWait::WriteUndone.into()), vec![]));
    assert_eq!(rig.report().blocked[0].reason, NodeWait::WriteUndone.into());
    assert!((1..=2).contains(&rig.said("WriteUndone")));

    rig.run(150);
    assert_eq!((rig.tainted(), rig.killed()), (vec!["n0"], vec!["web-0"]));
}

#[test]
fn a_taint_that_a_person_removes_once_is_put_back_at_once_and_so_is_each_of_a_flapping_agent() {
    let mut rig = Rig::new(10, json!({"agent": {"recoverAfter": "0s"}}));
    for _ in 0..4 {
        rig.fail(0..1);
        rig.run(12);
        rig.edit_node("n0", |node| node.taints.clear());
        rig.run(2);
        assert_eq!(rig.tainted(), ["n0"]);
        rig.set_ready("n0", true);
        rig.run(2);
    }
    assert_eq!((rig.tainted(), rig.said("WriteUndone")), (vec![], 0));
}

#[test]
fn a_taint_that_another_writer_keeps_putting_back_is_lifted_ever_less_often_and_named() {
    let mut rig = Rig::new(10, json!({}));
    contend(&mut rig, 600, &[our_taint("fleetwarden.io/other", Some(START))]);
    assert_eq!((taint_writes(&rig).len(), rig.said("WriteUndone")), (7, 1), "{:?}", taint_writes(&rig));
    let report = rig.report();
    assert_eq!(
        report.blocked_untaints,
        [BlockedUntaints { agent: "".into(), reason: NodeWait::WriteUndone.into(), nodes: 1 }]
    );
    assert_eq!(report.details[0].orphans_blocked.as_ref().map(|why| why.reason), Some(NodeWait::WriteUndone.into()));
    rig.run(60);
    assert_eq!((rig.tainted(), rig.report().blocked_untaints), (vec![], vec![]));
}

#[test]
fn a_taint_that_is_stored_without_its_level_is_lifted_and_retried_ever_less_often() {
    let taint = json!({"target": "CustomNodeResource", "qosLevel": "shared_cores", "key": "example.com/cni"});
    let mut rig = Rig::new(10, json!({"agent": {"taint": taint}}));
    let custom =
        |taints| Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), taints, ..Default::default() });
    rig.put(custom(vec![]));
    rig.deploy("web", &["n0"]);
    rig.intercept = Box::new(|request| match request {
        Request::SetTaints(write) if !write.taints.is_empty() => {
            assert_eq!(write.taints.len(), 1);
            Some(Reply::SetTaints(write.clone(), refused(NodeWait::WriteNotStored.into())))
        }
        _ => None,
    });
    rig.fail(0..1);
    for _ in 0..600 {
        let before = rig.requests.len();
        rig.run(1);
        if matches!(&rig.requests[before..], [(_, Request::SetTaints(write))] if !write.taints.is_empty()) {
            rig.put(custom(vec![our_taint("example.com/cni", None)]));
        }
    }
    assert_eq!(taint_writes(&rig).len(), 2 * 6, "{:?}", taint_writes(&rig));
    assert_eq!(
        (rig.blocked("n0"), rig.killed(), rig.said("Tainted")),
        (Some(NodeWait::WriteNotStored.into()), vec![], 0)
    );
    assert_eq!((rig.controller.fleet().custom_node("n0").unwrap().taints.len(), rig.said("WriteUndone")), (0, 0));
}

#[test]
fn a_job_whose_status_is_not_stored_or_is_undone_backs_off_and_says_so() {
    for reason in [NodeWait::WriteNotStored.into(), NodeWait::WriteUndone.into()] {
        let mut rig = Rig::new(10, json!({}));
        rig.deploy("web", &["n0"]);
        if reason == NodeWait::WriteNotStored.into() {
            rig.intercept = Box::new(move |request| match request {
                Request::WriteJob(write) => Some(Reply::WriteJob(write.clone(), refused(reason))),
                _ => None,
            });
        }
        let job = job("move", "web-0", rig.now, |request| request.paused = true);
        for _ in 0..600 {
            rig.put(job.clone());
            rig.run(1);
        }
        assert!(rig.requests.len() <= 7, "{reason}: {} writes", rig.requests.len());
        assert_eq!(rig.said(reason.into()), 1);
    }
}
