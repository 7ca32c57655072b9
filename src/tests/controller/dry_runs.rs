//! Dry runs of a pool, an agent or one action, beside actions that are live.

use super::{
    pools::{fleet, with_pool},
    *,
};

/// An agent on the pods of DaemonSet `system/logs`, which is in dry run.
fn logs() -> Value {
    json!({"name": "logs", "daemonSet": "system/logs", "dryRun": true, "taint": {"after": "5s"}, "evict": {"after": "5s"}})
}

/// Starts DaemonSet `system/logs`, with a failing pod on the first `failing` nodes.
fn start_logs(env: &mut TestEnv, failing: usize) {
    for index in 0..40 {
        env.put(Object::Pod(Pod { ready: index >= failing, ..agent_pod("logs", &format!("n{index}")) }));
    }
    env.put(Object::DaemonSet(daemon_set("logs", true)));
}

#[test]
fn an_action_is_a_dry_run_if_any_level_says_so_and_so_are_those_after_it() {
    let (on, none) = (json!({"dryRun": true}), vec![]);
    for (changes, tainted, drained) in [
        (json!({"taint": on}), none.clone(), none.clone()),
        (json!({"evict": on}), vec![0, 20], none.clone()),
        (with_pool("gpu", on.clone()), vec![20], vec![20]),
        (with_pool("gpu", json!({"taint": on})), vec![20], vec![20]),
        (with_pool("gpu", json!({"evict": on})), vec![0, 20], vec![20]),
        (json!({"agent": on}), none.clone(), none.clone()),
        (json!({"agent": {"taint": on}}), none.clone(), none.clone()),
        (json!({"agent": {"evict": on}}), vec![0, 20], none.clone()),
        (json!({"dryRun": true, "agent": {"dryRun": false}}), none.clone(), none.clone()),
    ] {
        let mut env = fleet(changes.clone());
        env.fail([0, 20]);
        env.run(seconds(60));
        let rehearsed = ["WouldTaint", "WouldDrain", "WouldEvict"].map(|reason| env.count_notices(reason));
        assert_eq!(rehearsed, [2 - tainted.len(), 2 - drained.len(), 2 - drained.len()], "{changes}");
        assert_eq!((env.tainted(), env.drained()), (tainted, drained), "{changes}");
    }
}

#[test]
fn a_dry_run_spends_no_real_token_or_cap() {
    let pace = json!({"nodesPerSecond": 0.1});
    let times = |changes: Value, failing_logs| {
        let mut env = fleet(changes);
        start_logs(&mut env, failing_logs);
        env.fail([20]);
        env.run(minutes(2));
        (
            env.taints.clone(),
            env.evictions.iter().map(|(at, _)| *at).collect::<Vec<_>>(),
            env.count_notices("WouldDrain"),
        )
    };
    let mut changes = json!({"taint": pace, "evict": pace, "second": logs()});
    (changes["taint"]["maxNodes"], changes["evict"]["maxNodesPerHour"]) = (1.into(), 1.into());
    let (alone, beside) = (times(changes.clone(), 0), times(changes, 5));
    assert_eq!((alone.1.len(), alone.2, beside.2), (1, 0, 1));
    assert_eq!((alone.0, alone.1), (beside.0, beside.1));
}

#[test]
fn an_outage_of_an_agent_in_dry_run_brakes_only_that_agent() {
    let mut env = fleet(json!({"second": logs()}));
    start_logs(&mut env, 40);
    env.fail([20]);
    env.run(seconds(60));
    assert_eq!((env.drained(), env.count_notices("WouldTaint")), (vec![20], 0));
    let logs = env.explain(0).agents.remove(1).next.unwrap();
    assert_eq!((logs.blocked.unwrap().reason, logs.dry_run), (NodeWait::AgentDisrupted.into(), true));
}

#[test]
fn a_pod_that_a_dry_run_would_have_evicted_is_still_evicted_for_a_live_agent() {
    let mut env = fleet(json!({"second": logs()}));
    start_logs(&mut env, 1);
    env.run(seconds(30));
    assert_eq!((env.count_notices("WouldEvict"), env.drained()), (1, vec![]));
    env.fail([0]);
    env.run(seconds(40));
    assert_eq!((env.taint_keys("n0"), env.drained()), (vec!["fleetwarden.io/cni".into()], vec![0]));
}

#[test]
fn rehearsed_evictions_become_real_at_the_queues_rate() {
    let evict = json!({"nodesPerSecond": 0.1, "burst": 5});
    let mut env = fleet(json!({"evict": evict, "agent": {"evict": {"dryRun": true}}}));
    env.fail([0, 20]);
    env.run(minutes(2));
    env.reconfigure(json!({"evict": evict}));
    let live = env.now();
    env.run(minutes(1));
    let times: Vec<_> = env.evictions.iter().map(|(at, _)| at.since(live).as_secs()).collect();
    assert_eq!(times, [10, 20]);
}

#[test]
fn a_drain_stops_when_its_node_moves_into_a_pool_in_dry_run() {
    let mut env = fleet(with_pool("gpu", json!({"dryRun": true})));
    env.fail([20]);
    env.run(seconds(29));
    env.label("n20", "pool", Some("gpu"));
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained(), env.count_notices("WouldEvict")), (vec![20], vec![], 1));
}

#[test]
fn a_rehearsed_eviction_still_protects_the_pod_from_another_agents_delete() {
    let mut env = fleet(json!({"agent": {"evict": {"method": "delete"}}, "second": logs()}));
    start_logs(&mut env, 1);
    env.fail([0]);
    env.run(seconds(60));
    assert_eq!(env.removals().iter().map(|(_, removal)| removal.method).collect::<Vec<_>>(), [Method::Evict]);
}

#[test]
fn an_agent_in_dry_run_neither_hides_an_outage_nor_leaves_a_pod_without_a_node_that_fits() {
    let mut changes = with_pool("gpu", json!({}));
    (changes["second"], changes["arbiter"]) = (logs(), json!({"nodeFit": true}));
    let mut env = fleet(changes);
    start_logs(&mut env, 40);
    env.fail([0, 1, 2, 20]);
    env.run(seconds(60));
    assert_eq!((env.drained(), env.report().outage.unwrap().scope.to_string()), (vec![20], "pool/gpu".into()));
}

#[test]
fn a_simulated_taint_does_not_replace_the_real_one_of_a_renamed_agent() {
    let mut env = web_on_failing_node(20, json!({}));
    env.run(seconds(15));
    env.reconfigure(json!({"agent": {"name": "net", "dryRun": true}}));
    env.run(seconds(60));
    assert_eq!(env.taint_keys("n0"), ["fleetwarden.io/cni"]);
}
