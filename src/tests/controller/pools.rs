//! Limits of pools and agents.

use super::*;

/// Forty nodes, of which the first ten have the label `pool=gpu`. Each node has one pod, `on-NODE-0`.
pub fn fleet(changes: Value) -> TestEnv {
    let mut env = TestEnv::passive(40, changes);
    for (index, node) in (0..40).map(|index| (index, format!("n{index}"))) {
        env.label(&node, "pool", Some(if index < 10 { "gpu" } else { "general" }));
        env.deploy(&format!("on-{node}"), &[&node]);
    }
    env
}

/// A configuration with one pool, of the nodes with `pool=gpu`.
pub fn with_pool(name: &str, mut keys: Value) -> Value {
    (keys["name"], keys["nodeSelector"]) = (name.into(), "pool=gpu".into());
    json!({"pools": [keys]})
}

type Interruption = Box<dyn Fn(&mut TestEnv)>;

/// What must neither refill a pool's cap nor end its hold. The nodes from `n0` to `n2` leave the pool in the last ones.
fn interruptions(keys: Value) -> [Interruption; 6] {
    let rename = move |env: &mut TestEnv| env.reconfigure(with_pool("renamed", keys.clone()));
    let rename_while_down = rename.clone();
    let move_out = |env: &mut TestEnv| ["n0", "n1", "n2"].into_iter().for_each(|node| env.label(node, "pool", None));
    [
        Box::new(|_| {}),
        Box::new(TestEnv::restart),
        Box::new(rename),
        Box::new(move |env| {
            env.crash();
            rename_while_down(env);
            env.start_replica();
        }),
        Box::new(move_out),
        Box::new(move |env| {
            move_out(env);
            env.run(seconds(5));
            env.restart();
        }),
    ]
}

#[test]
fn a_disrupted_pool_is_held_while_a_node_elsewhere_is_handled() {
    let mut env = fleet(with_pool("gpu", json!({})));
    env.fail([0, 1, 2, 20]);
    env.run(seconds(60));
    assert_eq!((env.drained(), env.tainted()), (vec![20], vec![20]));
    assert_eq!(env.blocked(0), Some(NodeWait::PoolDisrupted.into()));
    let report = env.report();
    assert_eq!(report.outage.unwrap().scope.to_string(), "pool/gpu");
    assert_eq!((report.pools[0].nodes, report.pools[0].failing), (10, 3));
}

#[test]
fn a_pools_threshold_is_its_own_and_the_fleets_still_stops_everything() {
    let mut env = fleet(with_pool("gpu", json!({"taint": {"disruptionThreshold": "90%"}})));
    env.fail(0..8);
    env.run(seconds(60));
    assert_eq!((env.tainted().len(), env.drained()), (8, vec![]));
    env.fail([8]);
    env.run(seconds(60));
    assert_eq!(env.blocked(8), Some(Hold::FleetDisrupted.into()));
}

#[test]
fn a_node_belongs_to_the_first_pool_that_matches_and_a_pool_of_two_has_no_brake() {
    let pools = json!([{"name": "pair", "nodeSelector": "pair"}, {"name": "gpu", "nodeSelector": "pool=gpu"}]);
    let mut env = fleet(json!({"pools": pools}));
    ["n0", "n1"].into_iter().for_each(|node| env.label(node, "pair", Some("yes")));
    env.fail(0..2);
    env.run(seconds(60));
    let sizes: Vec<_> = env.report().pools.iter().map(|pool| pool.nodes).collect();
    assert_eq!((sizes, env.drained()), (vec![2, 8], vec![0, 1]));
}

#[test]
fn a_pools_hold_survives_a_restart_a_rename_and_moving_its_nodes() {
    for (case, interrupt) in interruptions(json!({})).iter().enumerate() {
        let mut env = fleet(with_pool("gpu", json!({})));
        env.fail(0..4);
        env.run(seconds(60));
        interrupt(&mut env);
        env.run(seconds(60));
        assert_eq!((env.tainted(), env.blocked(0)), (vec![], Some(NodeWait::PoolDisrupted.into())), "case {case}");
        env.heal(0..3);
        interrupt(&mut env);
        env.run(seconds(29));
        assert!(env.tainted().is_empty(), "case {case}");
        env.run(seconds(60));
        assert_eq!(env.tainted(), [3], "case {case}");
    }
}

#[test]
fn a_pools_spent_cap_survives_a_restart_a_rename_and_moving_its_node() {
    let keys = json!({"evict": {"maxNodesPerHour": 1}});
    for (case, interrupt) in interruptions(keys.clone()).iter().enumerate() {
        let mut env = fleet(with_pool("gpu", keys.clone()));
        env.fail([0]);
        env.run(seconds(60));
        interrupt(&mut env);
        env.fail([5, 20]);
        env.run(seconds(60));
        assert_eq!((env.drained(), env.blocked(5)), (vec![0, 20], Some(NodeWait::HourlyCap.into())), "case {case}");
    }
}

#[test]
fn a_new_pool_starts_with_the_drains_that_its_nodes_have_had() {
    let mut env = fleet(json!({}));
    env.fail([0]);
    env.run(seconds(60));
    env.reconfigure(with_pool("gpu", json!({"evict": {"maxNodesPerHour": 1}})));
    env.fail([5]);
    env.run(seconds(60));
    assert_eq!(env.drained(), [0]);
}

#[test]
fn a_share_of_a_pool_is_taken_of_its_own_nodes() {
    let mut env = fleet(with_pool("gpu", json!({"taint": {"maxNodes": "10%"}})));
    env.fail([0, 1, 20, 21]);
    env.run(seconds(15));
    assert_eq!(env.tainted(), [0, 20, 21]);
    let refusal = env.agent(1).unwrap().next.unwrap().blocked.unwrap();
    assert_eq!(refusal, NodeWait::TaintCap.because("1 of 1 used in pool gpu"));
}

#[test]
fn a_slow_pool_costs_the_other_nodes_no_token() {
    let mut changes = with_pool("gpu", json!({"taint": {"nodesPerSecond": 0.01}}));
    changes["taint"] = json!({"nodesPerSecond": 1});
    let mut env = fleet(changes);
    env.fail([0, 1]);
    env.run(seconds(1));
    env.fail([20, 21]);
    env.run(seconds(12));
    assert_eq!((env.tainted(), env.blocked(0)), (vec![20, 21], Some(NodeWait::RateLimited.into())));
    env.run(seconds(240));
    assert_eq!(env.tainted_once_at(1).since(env.tainted_once_at(0)), seconds(100));
}

#[test]
fn a_pool_cannot_allow_more_than_the_fleet() {
    let mut changes = with_pool("gpu", json!({"evict": {"maxNodesPerHour": 5}}));
    changes["evict"] = json!({"maxNodesPerHour": 1});
    let mut env = fleet(changes);
    env.fail(0..2);
    env.run(seconds(60));
    assert_eq!(env.drained(), [0]);
}

#[test]
fn an_agent_that_has_spent_its_cap_leaves_the_fleets_to_another_agent() {
    let rules = json!({"taint": {"after": "10s"}, "evict": {"after": "20s"}});
    let second = json!({"name": "gpu", "resource": GPU, "taint": rules["taint"], "evict": rules["evict"]});
    let agent = json!({"evict": {"maxNodesPerHour": 1}});
    let mut env = fleet(json!({"evict": {"maxNodesPerHour": 2}, "agent": agent, "second": second}));
    (0..10).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
    env.fail([20, 21]);
    env.run(seconds(60));
    set_gpus(&mut env, "n0", 7.0, 8.0);
    env.run(seconds(60));
    assert_eq!((env.drained(), env.blocked(21)), (vec![0, 20], Some(NodeWait::HourlyCap.into())));
}

#[test]
fn an_agents_threshold_can_lower_the_fleets_and_not_raise_it() {
    for (threshold, failing, reason) in
        [("5%", 3, NodeWait::AgentDisrupted.into()), ("90%", 9, Hold::FleetDisrupted.into())]
    {
        let mut env = fleet(json!({"agent": {"taint": {"disruptionThreshold": threshold}}}));
        env.fail(0..failing);
        env.run(seconds(60));
        assert_eq!((env.tainted(), env.blocked(0)), (vec![], Some::<Reason>(reason)));
    }
}

#[test]
fn a_failing_node_does_not_escape_its_pools_window_cap_or_dry_run_by_a_new_label() {
    for keys in [json!({"windows": [{"days": "Sun"}]}), json!({"maxNodesPerHour": 0}), json!({"dryRun": true})] {
        let mut env = fleet(with_pool("gpu", json!({"evict": keys})));
        env.fail([0]);
        env.run(seconds(20));
        env.label("n0", "pool", None);
        env.run(seconds(60));
        assert!(env.drained().is_empty(), "{keys}");
        env.heal([0]);
        env.run(seconds(60));
        env.fail([0]);
        env.run(seconds(60));
        assert_eq!(env.drained(), [0], "{keys}");
    }
}

#[test]
fn nothing_is_evicted_when_the_live_read_shows_the_node_in_another_pool() {
    let mut env = about_to_drain(with_pool("gpu", json!({"dryRun": true})));
    env.unwatched.push(Object::Node(Node { labels: label("pool", "gpu"), ..env.node("n0") }));
    env.run(seconds(10));
    assert_eq!((env.removed_pods(), env.state_of("web-0")), (vec![], Some(RequestError::RecheckFailed.into())));
}
