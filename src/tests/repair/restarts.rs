//! Deleting the agent's pod.

use super::*;

fn restarting(changes: Value) -> TestEnv {
    let mut keys = json!({"agent": {"restart": {"after": "5s"}, "evict": {"after": "2m"}}});
    changes.as_object().into_iter().flatten().for_each(|(key, value)| keys[key] = value.clone());
    fleet(&[], keys)
}

#[test]
fn a_restart_heals_the_node_and_no_workload_is_evicted() {
    let mut env = restarting(json!({}));
    env.fail_until(0, "restart");
    env.run_until_healed();
    assert_eq!((env.remedies_on(0), env.drained()), (vec!["restart"], vec![]));
    assert_eq!(env.count_notices("Restarted"), 1);
}

#[test]
fn a_failure_gets_one_restart_across_leaders_and_the_next_failure_another() {
    let mut env = restarting(json!({}));
    env.fail([0]);
    env.run(seconds(40));
    env.delete_state();
    env.restart();
    env.run(minutes(5));
    assert_eq!((env.remedies_on(0), env.drained()), (vec!["restart"], vec![0]));
    assert!(env.agent(0).unwrap().restarted_at.is_some());

    env.heal([0]);
    env.run_until(TestEnv::is_clean);
    env.fail([0]);
    env.run(seconds(40));
    assert_eq!(env.remedies_on(0), ["restart", "restart"]);
}

#[test]
fn restarts_stop_under_the_evict_threshold_and_go_at_the_evict_rate() {
    let mut env = restarting(json!({"taint": {"disruptionThreshold": "90%"}, "evict": {"nodesPerSecond": 0.05}}));
    env.fail(0..5);
    env.run(minutes(2));
    assert_eq!((env.tainted().len(), env.remedies.len()), (5, 0));
    assert_eq!(env.holds(Action::Restart), [Hold::FleetDisrupted.into()]);

    env.heal(2..5);
    env.run_until(|env| env.remedies.len() == 2);
    assert!(env.remedies[1].0.since(env.remedies[0].0) >= seconds(19));
}

#[test]
fn a_bad_revision_is_not_restarted() {
    let mut env = restarting(json!({}));
    for node in 0..2 {
        let name = env.name(node);
        env.cluster.roll(&ObjectName::new("system", "cni"), &name, &"bad".into());
    }
    env.run(seconds(20));
    env.fail(0..2);
    env.run(minutes(3));
    assert_eq!((env.blocked(0), env.remedies.len()), (Some(NodeWait::RevisionDisrupted.into()), 0));

    // A drain waits for the restart, so a release of evictions has to cover it.
    let release =
        Release { action: Some(Action::Evict), ..Release::of_kind(ScopeKind::Revision, env.now() + minutes(30)) };
    env.edit_controls(|controls| controls.releases = vec![release]);
    env.run_until(|env| env.drained() == [0, 1]);
}

#[test]
fn a_late_restart_still_gets_its_full_time_before_the_drain() {
    let mut env = restarting(json!({}));
    env.pause(Pause { action: Some(Action::Restart), ..Pause::default() });
    env.fail([0]);
    env.run(minutes(5));
    assert_eq!((env.next_step(0), env.blocked(0)), (Some(Next::Restart), Some(Hold::Paused.into())));
    env.resume(None);
    env.run_until(|env| !env.evictions.is_empty());
    assert!(env.evictions[0].0.since(env.remedies[0].0) >= seconds(115));
}

#[test]
fn a_pod_that_would_not_be_replaced_is_not_deleted() {
    let mut env = restarting(json!({}));
    env.cluster.remove_tolerations(&ObjectName::new("system", "cni"));
    env.fail([0]);
    env.run(minutes(3));
    assert_eq!((env.remedies.len(), env.count_notices("RestartSkipped"), env.drained()), (0, 1, vec![0]));
}

#[test]
fn a_refused_restart_is_explained_and_retried() {
    let mut env = restarting(json!({}));
    env.answer(
        refused(RequestError::Forbidden.because("no right")),
        |request| matches!(request, Request::Repair(it) if matches!(it.op, RepairOp::RestartPod(..))),
    );
    env.fail([0]);
    env.run(minutes(4));
    assert_eq!((env.blocked(0), env.drained()), (Some(RepairWait::RestartFailed.into()), vec![]));
    env.interceptor = None;
    env.run_until(|env| env.remedies_on(0) == ["restart"]);
}
