use serde_json::json;

use super::{objects::*, rig::*};
use crate::{controller::Input, model::*, pass::*};

fn keys(rig: &Rig, node: &str) -> Vec<String> {
    rig.node(node).taints.iter().map(|taint| taint.key.to_string()).collect()
}

fn answer_writes(rig: &mut Rig, node: &'static str, outcome: Outcome) {
    rig.intercept = Box::new(move |request| match request {
        Request::SetTaints(write) if &*write.node == node => Some(Reply::SetTaints(write.clone(), outcome.clone())),
        _ => None,
    });
}

#[test]
fn several_taints_go_on_in_one_conditional_write_and_others_taints_survive() {
    let second = json!({"name": "twin", "daemonSet": "system/cni", "taint": {"after": "10s"}});
    let mut rig = Rig::new(10, json!({"second": second}));
    rig.edit_node("n0", |node| node.taints = vec![our_taint("dedicated", None)]);
    let version = rig.node("n0").version;
    rig.fail(0..1);
    rig.run(15);
    assert!(matches!(&rig.requests[..], [(_, Request::SetTaints(write))] if write.version == version));
    assert_eq!(keys(&rig, "n0"), ["dedicated", "fleetwarden.io/cni", "fleetwarden.io/twin"]);
    rig.set_ready("n0", true);
    rig.run(31);
    assert_eq!(keys(&rig, "n0"), ["dedicated"]);
}

#[test]
fn another_writers_taint_with_our_key_is_left_alone_and_named() {
    let mut rig = Rig::new(10, json!({}));
    rig.edit_node("n0", |node| node.taints = vec![Taint::new("fleetwarden.io/cni", "manual", TaintEffect::NoSchedule)]);
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(120);
    assert_eq!((rig.blocked("n0"), rig.requests.len()), (Some(NodeWait::ForeignTaint.into()), 0));
}

#[test]
fn a_node_that_cannot_be_written_does_not_block_the_line() {
    let mut rig = Rig::new(20, json!({"taint": {"nodesPerSecond": 0.5}}));
    answer_writes(&mut rig, "n0", refused(RequestError::Forbidden.into()));
    rig.fail(0..2);
    rig.run(30);
    assert_eq!((rig.tainted(), rig.blocked("n0")), (vec!["n1"], Some(NodeWait::TaintWriteFailed.into())));
}

#[test]
fn a_write_with_no_reply_counts_against_the_cap() {
    let mut rig = Rig::new(20, json!({"taint": {"maxNodes": 1}}));
    answer_writes(&mut rig, "n0", Outcome::Unknown("timed out".into()));
    rig.fail(0..2);
    rig.run(60);
    assert_eq!((rig.tainted(), rig.blocked("n1")), (vec![], Some(NodeWait::TaintCap.into())));
}

#[test]
fn a_lift_ignores_the_pause_and_waits_only_for_sight_and_leadership() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..1);
    rig.run(15);
    rig.control(|controls| controls.paused = Some("now".into()));
    rig.silent = Some(Kind::Pod);
    rig.run(60);
    rig.set_ready("n0", true);
    rig.run(120);
    assert_eq!(rig.tainted(), ["n0"]);
    rig.silent = None;
    rig.send(Input::Leading(None));
    rig.run(60);
    assert_eq!(rig.tainted(), ["n0"]);
    rig.restart();
    rig.run(31);
    assert!(rig.tainted().is_empty());
}

#[test]
fn an_orphan_goes_even_if_its_agent_left_while_we_were_down() {
    let mut rig = Rig::new(10, json!({}));
    rig.edit_node("n0", |node| node.taints = vec![our_taint("example.com/old", Some(START))]);
    rig.restart();
    rig.run(1);
    assert!(rig.tainted().is_empty());
}

#[test]
fn a_taint_that_would_keep_a_repairing_pod_off_is_withheld_until_the_pod_is_there() {
    let mut rig = Rig::new(10, json!({"agent": {"repairedBy": ["system/driver"]}}));
    rig.put(Object::DaemonSet(daemon_set("driver", false)));
    rig.fail(0..1);
    rig.run(60);
    assert_eq!((rig.tainted(), rig.blocked("n0")), (vec![], Some(NodeWait::WouldLockOut.into())));
    rig.put(Object::Pod(agent_pod("driver", "n0")));
    rig.run(2);
    assert_eq!(rig.tainted(), ["n0"]);
    rig.delete(Object::Pod(agent_pod("driver", "n0")));
    rig.run(1);
    assert!(rig.tainted().is_empty());
}

#[test]
fn two_taints_that_lock_out_each_others_agent_both_go() {
    let mut rig =
        Rig::new(10, json!({"second": {"name": "csi", "daemonSet": "system/csi", "taint": {"after": "10s"}}}));
    for name in ["cni", "csi"] {
        let own = Toleration { key: format!("fleetwarden.io/{name}").into(), ..Toleration::default() };
        let placement = Placement { tolerations: vec![own], ..Placement::default() };
        (0..10)
            .for_each(|index| rig.put(Object::Pod(Pod { ready: index > 0, ..agent_pod(name, &format!("n{index}")) })));
        rig.put(Object::DaemonSet(DaemonSet { placement, ..daemon_set(name, false) }));
    }
    rig.run(15);
    assert_eq!(keys(&rig, "n0").len(), 2);
    ["cni", "csi"].into_iter().for_each(|name| rig.delete(Object::Pod(agent_pod(name, "n0"))));
    rig.run(60);
    assert_eq!(keys(&rig, "n0"), [""; 0]);
}

#[test]
fn a_custom_node_resource_carries_the_taint_and_its_level_narrows_the_drain() {
    let mut rig =
        Rig::new(10, json!({"agent": {"taint": {"target": "CustomNodeResource", "qosLevel": "reclaimed_cores"}}}));
    rig.deploy("online", &["n0"]);
    rig.deploy("offline", &["n0"]);
    rig.edit_pod("offline-0", |pod| std::sync::Arc::make_mut(&mut pod.spec).qos_level = Some(QosLevel::ReclaimedCores));
    rig.fail(0..1);
    rig.run(15);
    assert_eq!(rig.blocked("n0"), Some(NodeWait::NoCustomNodeResource.into()));
    rig.put(Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), ..Default::default() }));
    rig.run(30);
    assert_eq!(rig.controller.fleet().custom_node("n0").unwrap().taints[0].qos_level, Some(QosLevel::ReclaimedCores));
    assert_eq!((rig.tainted(), rig.killed()), (vec![], vec!["offline-0"]));
}

#[test]
fn a_dry_run_reports_each_action_once_writes_nothing_and_starts_no_countdown() {
    let mut rig = Rig::new(10, json!({"dryRun": true}));
    rig.deploy("web", &["n0"]);
    rig.deploy("db", &["n0"]);
    rig.put(Object::DisruptionBudget(budget("db", "db", 0)));
    rig.fail(0..1);
    rig.run(300);
    let (agent, result) = (Name::from("cni"), WriteResult::DryRun);
    assert_eq!(
        rig.attempts,
        [Attempt::Taint { agent: agent.clone(), op: TaintOp::Add, result }, Attempt::Eviction { agent, result }]
    );
    assert_eq!(rig.state_of("db-0"), Some(PodWait::DisruptionBudget.into()));
    assert!(rig.requests.iter().all(|(_, request)| matches!(request, Request::Recheck(_))));

    rig.send(Input::Configured(config(json!({}))));
    rig.run(19);
    assert_eq!((rig.tainted(), rig.killed(), rig.report().evict.cap_used), (vec!["n0"], vec![], 0));
    rig.run(3);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_registered_taint_that_locks_out_its_own_agent_is_lifted() {
    let mut rig = Rig::new(10, json!({"agent": {"taint": {"key": "example.com/cni"}}}));
    rig.put(Object::DaemonSet(daemon_set("cni", false)));
    rig.put(Object::Node(Node { created: rig.now, taints: vec![our_taint("example.com/cni", None)], ..node("new") }));
    rig.run(2);
    assert_eq!(keys(&rig, "new"), [""; 0]);
}

#[test]
fn a_write_that_meets_a_conflict_or_gets_no_reply_keeps_its_token_and_the_rate_holds() {
    for outcome in [Outcome::Conflict, Outcome::Unknown("reset".into())] {
        let mut rig = Rig::new(20, json!({"taint": {"nodesPerSecond": 0.01}}));
        rig.run(100);
        answer_writes(&mut rig, "n0", outcome);
        rig.fail(0..1);
        rig.run(12);
        rig.intercept = Box::new(|_| None);
        rig.run(3);
        assert_eq!(rig.tainted(), ["n0"]);
        let reverts = rig.requests.last().unwrap().0;
        rig.fail(1..2);
        rig.run(110);
        assert_eq!((rig.tainted(), rig.requests.last().unwrap().0.since(reverts).as_secs()), (vec!["n0", "n1"], 100));
    }
}

#[test]
fn a_node_that_cannot_be_written_does_not_take_every_token_of_a_slow_queue() {
    let mut rig = Rig::new(20, json!({"taint": {"nodesPerSecond": 0.01}}));
    answer_writes(&mut rig, "n0", refused(RequestError::Forbidden.into()));
    rig.fail(0..2);
    rig.run(250);
    assert_eq!(rig.tainted(), ["n1"]);
}

#[test]
fn a_zone_whose_hold_ends_more_often_than_a_token_arrives_delays_no_other_zone() {
    let slow = json!({"nodesPerSecond": 0.01});
    let mut rig = Rig::new(40, json!({"taint": slow, "evict": slow, "agent": {"recoverAfter": "0s"}}));
    for node in ["n1", "n2", "n3"] {
        rig.edit_node(node, |node| node.labels = [("topology.kubernetes.io/zone", "small")].into_iter().collect());
    }
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    for _ in 0..7 {
        rig.fail(1..4);
        rig.run(12);
        ["n1", "n2", "n3"].into_iter().for_each(|node| rig.set_ready(node, true));
        rig.run(8);
    }
    assert_eq!((rig.said("BrakeOff"), rig.tainted(), rig.killed()), (14, vec!["n0"], vec!["web-0"]));
}

#[test]
fn a_brake_on_one_agent_of_a_node_does_not_starve_another_agents_taint() {
    let condition = json!({"type": "Ready", "healthy": "False"});
    let always_failing =
        json!({"name": "pool", "condition": condition, "nodeSelector": "pool", "taint": {"after": "0s"}});
    let mut rig = Rig::new(20, json!({"second": always_failing}));
    for name in ["n0", "n1"] {
        rig.edit_node(name, |node| node.labels = [("pool", "")].into_iter().collect());
    }
    rig.fail(0..1);
    rig.run(20);
    let keys: Vec<_> = rig.node("n0").taints.into_iter().map(|taint| taint.key).collect();
    assert_eq!(keys, ["fleetwarden.io/cni".into()]);
}

#[test]
fn a_write_that_landed_without_a_reply_lends_its_token_to_no_other_taint() {
    let second = json!({"name": "disk", "condition": {"type": "Bad", "healthy": "False"}, "taint": {"after": "0s"}});
    let mut rig = Rig::new(20, json!({"taint": {"nodesPerSecond": 0.05}, "second": second}));
    rig.intercept = Box::new(|request| match request {
        Request::SetTaints(write) => Some(Reply::SetTaints(write.clone(), Outcome::Unknown("no reply".into()))),
        _ => None,
    });
    rig.fail(0..1);
    while rig.requests.is_empty() {
        rig.run(1);
    }
    let reverts = our_taint("fleetwarden.io/cni", Some(rig.now));
    let bad = Condition { kind: "Bad".into(), status: Status::True, since: None };
    rig.edit_node("n0", |node| (node.taints.push(reverts), node.conditions.push(bad)).0);
    rig.run(18);
    assert_eq!(rig.requests.len(), 1);
    rig.run(3);
    assert_eq!(rig.requests.len(), 2);
}
