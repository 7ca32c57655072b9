//! Writes that the server does not store, or that another writer undoes.

use super::*;
use crate::controller::BlockedUntaints;

/// When each write of taints was sent, in seconds from the first.
fn taint_writes(env: &TestEnv) -> Vec<u64> {
    let writes = env.requests.iter().filter(|(_, request)| matches!(request, Request::SetTaints(_)));
    let times: Vec<Time> = writes.map(|(at, _)| *at).collect();
    times.iter().map(|at| at.since(times[0]).as_secs()).collect()
}

/// Lets time pass while another writer sets the taints of `n0` once a second.
fn contend(env: &mut TestEnv, secs: u64, taints: &[Taint]) {
    for _ in 0..secs {
        env.run(seconds(1));
        env.edit_node("n0", |node| node.taints = taints.to_vec());
    }
}

#[test]
fn a_taint_that_another_writer_keeps_lifting_is_retried_ever_less_often_and_evicts_nothing() {
    let mut env = TestEnv::passive(10, json!({"agent": {"evict": {"after": "0s"}}}));
    env.fail(0..1);
    contend(&mut env, 15, &[]);
    env.deploy("web", &["n0"]);
    contend(&mut env, 600, &[]);
    assert_eq!(taint_writes(&env).len(), 7, "{:?}", taint_writes(&env));
    assert_eq!((env.blocked("n0"), env.removed_pods()), (Some(WriteError::WriteUndone.into()), vec![]));
    assert_eq!(env.report().blocked[0].reason, WriteError::WriteUndone.into());
    assert!((1..=2).contains(&env.count_notices("WriteUndone")));

    env.run(seconds(150));
    assert_eq!((env.tainted(), env.removed_pods()), (vec![0], vec!["web-0"]));
}

#[test]
fn a_taint_that_a_person_removes_once_is_put_back_at_once_and_so_is_each_of_a_flapping_agent() {
    let mut env = TestEnv::passive(10, json!({"agent": {"recoverAfter": "0s"}}));
    for _ in 0..4 {
        env.fail(0..1);
        env.run(seconds(12));
        env.edit_node("n0", |node| node.taints.clear());
        env.run(seconds(2));
        assert_eq!(env.tainted(), [0]);
        env.set_ready("n0", true);
        env.run(seconds(2));
    }
    assert_eq!((env.tainted(), env.count_notices("WriteUndone")), (vec![], 0));
}

#[test]
fn a_taint_that_another_writer_keeps_putting_back_is_lifted_ever_less_often_and_named() {
    let mut env = TestEnv::passive(10, json!({}));
    contend(&mut env, 600, &[our_taint("fleetwarden.io/other", Some(EPOCH))]);
    assert_eq!((taint_writes(&env).len(), env.count_notices("WriteUndone")), (7, 1), "{:?}", taint_writes(&env));
    let report = env.report();
    assert_eq!(
        report.blocked_untaints,
        [BlockedUntaints { agent: "".into(), reason: WriteError::WriteUndone.into(), nodes: 1 }]
    );
    assert_eq!(report.details[0].orphans_blocked.as_ref().map(|why| why.reason), Some(WriteError::WriteUndone.into()));
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.report().blocked_untaints), (vec![], vec![]));
}

#[test]
fn a_taint_that_is_stored_without_its_level_is_lifted_and_retried_ever_less_often() {
    let taint = json!({"target": "CustomNodeResource", "qosLevel": "shared_cores", "key": "example.com/cni"});
    let mut env = TestEnv::passive(10, json!({"agent": {"taint": taint}}));
    // The checker recognises our taints only by the default prefix of their keys.
    env.checks_promises = false;
    let custom =
        |taints| Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), taints, ..Default::default() });
    env.put(custom(vec![]));
    env.deploy("web", &["n0"]);
    env.intercept(|_, request| match request {
        Request::SetTaints(write) if !write.taints.is_empty() => {
            assert_eq!(write.taints.len(), 1);
            Some(Reply::SetTaints(write.clone(), refused(WriteError::WriteNotStored)))
        }
        _ => None,
    });
    env.fail(0..1);
    for _ in 0..600 {
        let before = env.requests.len();
        env.run(seconds(1));
        if matches!(&env.requests[before..], [(_, Request::SetTaints(write))] if !write.taints.is_empty()) {
            env.put(custom(vec![our_taint("example.com/cni", None)]));
        }
    }
    assert_eq!(taint_writes(&env).len(), 2 * 6, "{:?}", taint_writes(&env));
    assert_eq!(
        (env.blocked("n0"), env.removed_pods(), env.count_notices("Tainted")),
        (Some(WriteError::WriteNotStored.into()), vec![], 0)
    );
    assert_eq!(
        (env.controller().fleet().custom_node("n0").unwrap().taints.len(), env.count_notices("WriteUndone")),
        (0, 0)
    );
}

#[test]
fn a_job_whose_status_is_not_stored_or_is_undone_backs_off_and_says_so() {
    for reason in [Reason::from(WriteError::WriteNotStored), WriteError::WriteUndone.into()] {
        let mut env = TestEnv::passive(10, json!({}));
        env.deploy("web", &["n0"]);
        if reason == WriteError::WriteNotStored.into() {
            env.answer(refused(reason), |request| matches!(request, Request::WriteJob(_)));
        }
        let job = migration_job("move", "web-0", env.now(), |request| request.paused = true);
        for _ in 0..600 {
            env.put(job.clone());
            env.run(seconds(1));
        }
        assert!(env.requests.len() <= 7, "{reason}: {} writes", env.requests.len());
        assert_eq!(env.count_notices(reason.into()), 1);
    }
}
