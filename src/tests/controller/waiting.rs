//! How long the longest-waiting node has been due, which is what an alert watches.

use super::*;

/// In seconds, for the taint queue and the evict queue.
fn waits(env: &TestEnv) -> [Option<u64>; 2] {
    let report = env.report();
    [Action::Taint, Action::Evict]
        .map(|action| report.queue(action).oldest_due.map(|due| env.now().since(due).as_secs()))
}

#[test]
fn a_wait_runs_from_the_due_time_of_the_first_node_however_its_reason_changes() {
    let mut env = TestEnv::passive(10, json!({"taint": {"maxNodes": 0}}));
    env.fail(0..1);
    env.run(seconds(9));
    assert_eq!(waits(&env), [None, None]);
    let mut reasons = Vec::new();
    let changes: [fn(&mut TestEnv); 4] = [
        |_| {},
        |env| env.fail(1..5),
        |env| env.edit_controls(|controls| controls.paused = Some("why".into())),
        |env| env.set_ready("n0", true),
    ];
    for change in changes {
        change(&mut env);
        env.run(seconds(20));
        reasons.extend(env.report().blocked.iter().map(|blocked| blocked.reason));
    }
    let expected =
        [NodeWait::TaintCap.into(), Hold::FleetDisrupted.into(), Hold::Paused.into(), NodeWait::Recovering.into()];
    assert!(expected.iter().all(|reason| reasons.contains(reason)), "{reasons:?}");
    assert_eq!(waits(&env), [Some(79), None]);
}

#[test]
fn passes_skip_the_nodes_that_wait_for_a_distant_token_and_still_serve_them_on_time() {
    let mut env = TestEnv::passive(50, json!({"taint": {"nodesPerSecond": 0.01}}));
    env.fail(0..5);
    while env.tainted().is_empty() {
        env.run(seconds(1));
    }
    env.run(seconds(50));
    assert_eq!(env.controller().active_nodes(), 1);
    let blocked = &env.report().blocked[0];
    assert_eq!((blocked.reason, blocked.nodes), (NodeWait::RateLimited.into(), 4));
    env.run(seconds(400));
    let added: Vec<_> = (0..5).map(|index| env.node(&format!("n{index}")).taints[0].time_added.unwrap()).collect();
    assert!(added.windows(2).all(|pair| pair[1].since(pair[0]) == seconds(100)), "{added:?}");
}

#[test]
fn a_node_that_is_skipped_for_its_token_is_told_of_a_cap_that_fills_meanwhile() {
    let pools = json!([{"name": "slow", "nodeSelector": "slow", "taint": {"nodesPerSecond": 0.001}}]);
    let mut env = TestEnv::passive(50, json!({"taint": {"maxNodes": 1}, "pools": pools}));
    env.edit_node("n0", |node| node.labels = [("slow", "true")].into_iter().collect());
    env.fail(0..1);
    env.run(seconds(30));
    assert_eq!(env.report().blocked[0].reason, NodeWait::RateLimited.into());
    env.fail(1..2);
    env.run(seconds(30));
    assert_eq!((env.tainted(), env.report().blocked[0].reason), (vec![1], NodeWait::TaintCap.into()));
}

#[test]
fn a_drain_waits_while_a_pod_that_may_move_is_there_also_across_a_restart() {
    let mut env = TestEnv::passive(10, json!({}));
    env.deploy("web", &["n0"]);
    env.put(Object::Pod(Pod { spec: Default::default(), ..pod("bare", "n0", owner("StatefulSet", "web")) }));
    env.answer_removals("web-0", refused(RequestError::WebhookDenied));
    env.fail(0..1);
    env.run(seconds(29));
    assert_eq!(waits(&env), [None, None]);
    env.run(seconds(600));
    env.restart();
    env.run(seconds(10));
    let due = env.agent("n0").unwrap().tainted_at.unwrap() + seconds(20);
    assert_eq!((env.report().evict.oldest_due, env.report().draining_nodes), (Some(due), 1));

    // One pod is terminating now, and the other never moves.
    env.interceptor = None;
    env.run(seconds(40));
    assert_eq!(waits(&env), [None, None]);
}

#[test]
fn a_node_that_is_being_deleted_waits_for_nothing() {
    let mut env = TestEnv::passive(10, json!({"taint": {"maxNodes": 0}}));
    env.fail(0..1);
    env.run(seconds(70));
    assert_eq!(waits(&env), [Some(60), None]);
    env.edit_node("n0", |node| node.deleting = true);
    env.run(seconds(2));
    assert_eq!(waits(&env), [None, None]);
}
