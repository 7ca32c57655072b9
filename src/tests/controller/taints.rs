use super::*;

fn answer_writes(env: &mut TestEnv, node: &'static str, outcome: Outcome) {
    env.answer(outcome, move |request| matches!(request, Request::SetTaints(write) if &*write.node == node));
}

#[test]
fn several_taints_go_on_in_one_conditional_write_and_others_taints_survive() {
    let second = json!({"name": "twin", "daemonSet": "system/cni", "taint": {"after": "10s"}});
    let mut env = TestEnv::passive(10, json!({"second": second}));
    env.edit_node("n0", |node| node.taints = vec![our_taint("dedicated", None)]);
    let version = env.node("n0").version;
    env.fail(0..1);
    env.run(seconds(15));
    assert!(matches!(&env.requests[..], [(_, Request::SetTaints(write))] if write.version == version));
    assert_eq!(env.taint_keys("n0"), ["dedicated", "fleetwarden.io/cni", "fleetwarden.io/twin"]);
    env.set_ready("n0", true);
    env.run(seconds(31));
    assert_eq!(env.taint_keys("n0"), ["dedicated"]);
}

#[test]
fn another_writers_taint_with_our_key_is_left_alone_and_named() {
    let mut env = TestEnv::passive(10, json!({}));
    env.edit_node("n0", |node| node.taints = vec![Taint::new("fleetwarden.io/cni", "manual", TaintEffect::NoSchedule)]);
    env.deploy("web", &["n0"]);
    env.fail(0..1);
    env.run(seconds(120));
    assert_eq!((env.blocked("n0"), env.requests.len()), (Some(NodeWait::ForeignTaint.into()), 0));
}

#[test]
fn a_node_that_cannot_be_written_does_not_block_the_line() {
    let mut env = TestEnv::passive(20, json!({"taint": {"nodesPerSecond": 0.5}}));
    answer_writes(&mut env, "n0", refused(RequestError::Forbidden));
    env.fail(0..2);
    env.run(seconds(30));
    assert_eq!((env.tainted(), env.blocked("n0")), (vec![1], Some(WriteError::TaintWriteFailed.into())));
}

#[test]
fn a_write_with_no_reply_counts_against_the_cap() {
    let mut env = TestEnv::passive(20, json!({"taint": {"maxNodes": 1}}));
    answer_writes(&mut env, "n0", Outcome::Unknown("timed out".into()));
    env.fail(0..2);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.blocked("n1")), (vec![], Some(NodeWait::TaintCap.into())));
}

#[test]
fn a_lift_ignores_the_pause_and_waits_only_for_sight_and_leadership() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..1);
    env.run(seconds(15));
    env.edit_controls(|controls| controls.paused = Some("now".into()));
    env.stop_heartbeats(Kind::Pod);
    env.run(seconds(60));
    env.set_ready("n0", true);
    env.run(seconds(120));
    assert_eq!(env.tainted(), [0]);
    env.resume_heartbeats();
    env.send(Input::Leading(None));
    env.run(seconds(60));
    assert_eq!(env.tainted(), [0]);
    env.restart();
    env.run(seconds(31));
    assert!(env.tainted().is_empty());
}

#[test]
fn an_orphan_goes_even_if_its_agent_left_while_we_were_down() {
    let mut env = TestEnv::passive(10, json!({}));
    // The checker recognises our taints only by the default prefix of their keys.
    env.checks_promises = false;
    env.edit_node("n0", |node| node.taints = vec![our_taint("example.com/old", Some(EPOCH))]);
    env.restart();
    env.run(seconds(1));
    assert!(env.tainted().is_empty());
}

#[test]
fn a_taint_that_would_keep_a_repairing_pod_off_is_withheld_until_the_pod_is_there() {
    let mut env = TestEnv::passive(10, json!({"agent": {"repairedBy": ["system/driver"]}}));
    env.put(Object::DaemonSet(daemon_set("driver", false)));
    env.fail(0..1);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.blocked("n0")), (vec![], Some(NodeWait::WouldLockOut.into())));
    env.put(Object::Pod(agent_pod("driver", "n0")));
    env.run(seconds(2));
    assert_eq!(env.tainted(), [0]);
    env.delete(Object::Pod(agent_pod("driver", "n0")));
    env.run(seconds(1));
    assert!(env.tainted().is_empty());
}

#[test]
fn two_taints_that_lock_out_each_others_agent_both_go() {
    // No pod comes back on a passive cluster, so the taints are added and lifted again as often as the rate allows.
    let second = json!({"name": "csi", "daemonSet": "system/csi", "taint": {"after": "10s"}});
    let mut env = TestEnv::passive(10, json!({"taint": {"nodesPerSecond": 1}, "second": second}));
    // The checker knows only of taints that keep off their own agent's pod.
    env.checks_promises = false;
    for name in ["cni", "csi"] {
        let own = Toleration { key: format!("fleetwarden.io/{name}").into(), ..Toleration::default() };
        let placement = Placement { tolerations: vec![own], ..Placement::default() };
        (0..10)
            .for_each(|index| env.put(Object::Pod(Pod { ready: index > 0, ..agent_pod(name, &format!("n{index}")) })));
        env.put(Object::DaemonSet(DaemonSet { placement, ..daemon_set(name, false) }));
    }
    env.run(seconds(15));
    assert_eq!(env.taint_keys("n0").len(), 2);
    ["cni", "csi"].into_iter().for_each(|name| env.delete(Object::Pod(agent_pod(name, "n0"))));
    env.run(seconds(60));
    assert_eq!(env.taint_keys("n0"), [""; 0]);
}

#[test]
fn a_custom_node_resource_carries_the_taint_and_its_level_narrows_the_drain() {
    let changes = json!({"agent": {"taint": {"target": "CustomNodeResource", "qosLevel": "reclaimed_cores"}}});
    let mut env = TestEnv::passive(10, changes);
    env.deploy("online", &["n0"]);
    env.deploy("offline", &["n0"]);
    env.edit_pod("offline-0", |pod| Arc::make_mut(&mut pod.spec).qos_level = Some(QosLevel::ReclaimedCores));
    env.fail(0..1);
    env.run(seconds(15));
    assert_eq!(env.blocked("n0"), Some(NodeWait::NoCustomNodeResource.into()));
    env.put(Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), ..Default::default() }));
    env.run(seconds(30));
    assert_eq!(env.controller().fleet().custom_node("n0").unwrap().taints[0].qos_level, Some(QosLevel::ReclaimedCores));
    assert_eq!((env.tainted(), env.removed_pods()), (vec![], vec!["offline-0"]));
}

#[test]
fn a_dry_run_reports_each_action_once_writes_nothing_and_starts_no_countdown() {
    let mut env = TestEnv::passive(10, json!({"dryRun": true}));
    env.deploy("web", &["n0"]);
    env.deploy("db", &["n0"]);
    env.put(Object::DisruptionBudget(budget("db", "db", 0)));
    env.fail(0..1);
    env.run(seconds(300));
    let (agent, result) = (Name::from("cni"), WriteResult::DryRun);
    assert_eq!(
        env.attempts,
        [Attempt::Taint { agent: agent.clone(), op: TaintOp::Add, result }, Attempt::Eviction { agent, result }]
    );
    assert_eq!(env.state_of("db-0"), Some(PodWait::DisruptionBudget.into()));
    assert!(env.requests.iter().all(|(_, request)| matches!(request, Request::Recheck(_))));

    env.reconfigure(json!({}));
    env.run(seconds(19));
    assert_eq!((env.tainted(), env.removed_pods(), env.report().evict.cap_used), (vec![0], vec![], 0));
    env.run(seconds(3));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_registered_taint_that_locks_out_its_own_agent_is_lifted() {
    let mut env = TestEnv::passive(10, json!({"agent": {"taint": {"key": "example.com/cni"}}}));
    // The checker recognises our taints only by the default prefix of their keys.
    env.checks_promises = false;
    env.put(Object::DaemonSet(daemon_set("cni", false)));
    env.put(registered_with("example.com/cni", "new", &env));
    env.run(seconds(2));
    assert_eq!(env.taint_keys("new"), [""; 0]);
}

#[test]
fn a_write_that_meets_a_conflict_or_gets_no_reply_keeps_its_token_and_the_rate_holds() {
    for outcome in [Outcome::Conflict, Outcome::Unknown("reset".into())] {
        let mut env = TestEnv::passive(20, json!({"taint": {"nodesPerSecond": 0.01}}));
        env.run(seconds(100));
        answer_writes(&mut env, "n0", outcome);
        env.fail(0..1);
        env.run(seconds(12));
        env.interceptor = None;
        env.run(seconds(3));
        assert_eq!(env.tainted(), [0]);
        let reverts = env.requests.last().unwrap().0;
        env.fail(1..2);
        env.run(seconds(110));
        assert_eq!((env.tainted(), env.requests.last().unwrap().0.since(reverts).as_secs()), (vec![0, 1], 100));
    }
}

#[test]
fn a_node_that_cannot_be_written_does_not_take_every_token_of_a_slow_queue() {
    let mut env = TestEnv::passive(20, json!({"taint": {"nodesPerSecond": 0.01}}));
    answer_writes(&mut env, "n0", refused(RequestError::Forbidden));
    env.fail(0..2);
    env.run(seconds(250));
    assert_eq!(env.tainted(), [1]);
}

#[test]
fn a_zone_whose_hold_ends_more_often_than_a_token_arrives_delays_no_other_zone() {
    let slow = json!({"nodesPerSecond": 0.01});
    let mut env = TestEnv::passive(40, json!({"taint": slow, "evict": slow, "agent": {"recoverAfter": "0s"}}));
    for node in ["n1", "n2", "n3"] {
        env.edit_node(node, |node| node.labels = label("topology.kubernetes.io/zone", "small"));
    }
    env.deploy("web", &["n0"]);
    env.fail(0..1);
    for _ in 0..7 {
        env.fail(1..4);
        env.run(seconds(12));
        ["n1", "n2", "n3"].into_iter().for_each(|node| env.set_ready(node, true));
        env.run(seconds(8));
    }
    assert_eq!((env.count_notices("BrakeOff"), env.tainted(), env.removed_pods()), (14, vec![0], vec!["web-0"]));
}

#[test]
fn a_brake_on_one_agent_of_a_node_does_not_starve_another_agents_taint() {
    let condition = json!({"type": "Ready", "healthy": "False"});
    let always_failing =
        json!({"name": "pool", "condition": condition, "nodeSelector": "pool", "taint": {"after": "0s"}});
    let mut env = TestEnv::passive(20, json!({"second": always_failing}));
    for name in ["n0", "n1"] {
        env.edit_node(name, |node| node.labels = label("pool", ""));
    }
    env.fail(0..1);
    env.run(seconds(20));
    assert_eq!(env.taint_keys("n0"), ["fleetwarden.io/cni"]);
}

#[test]
fn a_write_that_landed_without_a_reply_lends_its_token_to_no_other_taint() {
    let second = json!({"name": "disk", "condition": {"type": "Bad", "healthy": "False"}, "taint": {"after": "0s"}});
    let mut env = TestEnv::passive(20, json!({"taint": {"nodesPerSecond": 0.05}, "second": second}));
    env.answer(Outcome::Unknown("no reply".into()), |request| matches!(request, Request::SetTaints(_)));
    env.fail(0..1);
    while env.requests.is_empty() {
        env.run(seconds(1));
    }
    let reverts = our_taint("fleetwarden.io/cni", Some(env.now()));
    let bad = Condition::new("Bad", Status::True, None);
    env.edit_node("n0", |node| (node.taints.push(reverts), node.conditions.push(bad)).0);
    env.run(seconds(18));
    assert_eq!(env.requests.len(), 1);
    env.run(seconds(3));
    assert_eq!(env.requests.len(), 2);
}
