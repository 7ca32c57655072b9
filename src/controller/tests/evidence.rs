//! What is evidence of a failure, and what is firm enough to evict on.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{controller::AgentStatus::*, model::*};

const GPU: &str = "nvidia.com/gpu";

fn set_gpus(rig: &mut Rig, name: &str, allocatable: f64, capacity: f64) {
    rig.edit_node(name, |node| node.resources = vec![NodeResource { name: GPU.into(), capacity, allocatable }]);
}

/// Nodes `n0` to `n8` have eight GPUs, and `n0` runs `web-0`.
fn gpu_rig() -> Rig {
    let mut rig = Rig::new(10, json!({"agent": {"daemonSet": null, "resource": GPU}}));
    (0..9).for_each(|index| set_gpus(&mut rig, &format!("n{index}"), 8.0, 8.0));
    rig.deploy("web", &["n0"]);
    rig
}

fn condition_rig() -> Rig {
    let mut rig = Rig::new(10, json!({"agent": {"daemonSet": null, "condition": {"type": "Bad", "healthy": "False"}}}));
    (0..10).for_each(|index| rig.put(with_condition(&format!("n{index}"), Status::False, &rig)));
    rig.deploy("web", &["n0"]);
    rig
}

fn with_condition(name: &str, status: Status, rig: &Rig) -> Object {
    let mut node = rig.node(name);
    node.conditions.truncate(1);
    node.conditions.push(Condition { kind: "Bad".into(), status, since: Some(rig.now) });
    Object::Node(node)
}

fn assert_only_tainted(rig: &Rig) {
    assert_eq!((rig.tainted(), rig.killed()), (vec!["n0"], vec![]));
    assert_eq!(rig.blocked("n0"), Some(NodeWait::DoubtfulEvidence.into()));
}

#[test]
fn an_unknown_condition_taints_and_the_countdown_begins_only_when_it_is_known() {
    let mut rig = condition_rig();
    rig.put(with_condition("n0", Status::Unknown, &rig));
    rig.run(300);
    assert_only_tainted(&rig);
    rig.put(with_condition("n0", Status::True, &rig));
    rig.run(19);
    assert!(rig.killed().is_empty());
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn lasting_doubt_restarts_the_countdown_and_no_restart_shortens_it() {
    for restart_after in [None, Some(0), Some(5)] {
        let mut rig = gpu_rig();
        set_gpus(&mut rig, "n0", 7.0, 8.0);
        rig.run(15);
        set_gpus(&mut rig, "n0", 7.0, 7.0);
        rig.run(300);
        set_gpus(&mut rig, "n0", 0.0, 7.0);
        let firm_since = rig.now;
        if let Some(seconds) = restart_after {
            rig.run(seconds);
            rig.restart();
        }
        rig.run(30);
        let waited = rig.kills()[0].0.since(firm_since).as_secs();
        assert!((20..=21).contains(&waited), "{waited} s with a restart after {restart_after:?}");
    }
}

#[test]
fn evidence_that_is_doubtful_in_the_live_read_evicts_nothing() {
    let mut rig = condition_rig();
    rig.put(with_condition("n0", Status::True, &rig));
    rig.run(15);
    rig.unwatched.push(with_condition("n0", Status::Unknown, &rig));
    rig.run(60);
    assert_eq!((rig.killed(), rig.state_of("web-0")), (vec![], Some(RequestError::RecheckFailed.into())));
}

#[test]
fn a_pod_that_is_unready_though_its_containers_are_ready_only_taints() {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0"]);
    rig.put(Object::Pod(Pod { ready: false, unready_without_cause: true, ..agent_pod("cni", "n0") }));
    rig.run(300);
    assert_only_tainted(&rig);
}

#[test]
fn a_smaller_capacity_keeps_the_taint_across_a_restart_and_evicts_nothing() {
    let mut rig = gpu_rig();
    set_gpus(&mut rig, "n0", 7.0, 8.0);
    rig.run(15);
    set_gpus(&mut rig, "n0", 7.0, 7.0);
    rig.run(300);
    assert_only_tainted(&rig);
    rig.restart();
    rig.run(300);
    assert_only_tainted(&rig);
    assert_eq!(rig.agent("n0").unwrap().cause.unwrap(), "the capacity of nvidia.com/gpu has fallen from 8 to 7".into());

    set_gpus(&mut rig, "n0", 6.0, 7.0);
    rig.run(21);
    assert_eq!(rig.killed(), ["web-0"], "a device that the plugin calls unhealthy is firm evidence");
}

#[test]
fn exempting_a_node_for_a_moment_accepts_its_smaller_capacity() {
    let mut rig = gpu_rig();
    set_gpus(&mut rig, "n0", 4.0, 4.0);
    rig.run(15);
    assert_eq!(rig.tainted(), ["n0"]);
    rig.edit_node("n0", |node| node.labels = [("fleetwarden.io/exempt", "true")].into_iter().collect());
    rig.run(1);
    rig.edit_node("n0", |node| node.labels = Labels::default());
    rig.run(60);
    assert_eq!((rig.tainted(), rig.status("n0")), (vec![], Some(Healthy)));
}

#[test]
fn a_resource_that_was_never_seen_above_zero_is_not_expected() {
    let mut rig = gpu_rig();
    set_gpus(&mut rig, "n9", 0.0, 0.0);
    rig.run(300);
    assert_eq!((rig.tainted(), rig.status("n9")), (vec![], None));
}

fn labelled(name: &str, key: &str, value: &str) -> Node {
    Node { labels: [(key, value)].into_iter().collect(), ..node(name) }
}

#[test]
fn a_node_that_can_never_run_an_agent_does_not_fail_for_lack_of_it() {
    let by_pods = json!({"agent": {"daemonSet": null, "pods": {"namespace": "system", "selector": "app=cni"}}});
    for changes in [json!({}), by_pods] {
        let mut rig = Rig::new(10, changes);
        let provider = Taint::new("virtual-kubelet.io/provider", "azure", TaintEffect::NoSchedule);
        let wrongly_tainted = vec![our_taint("fleetwarden.io/cni", Some(rig.now))];
        let fargate = labelled("fargate", "eks.amazonaws.com/compute-type", "fargate");
        rig.put(Object::Node(Node { taints: wrongly_tainted, ..fargate }));
        rig.put(Object::Node(Node { taints: vec![provider], ..node("aci") }));
        rig.put(Object::Pod(Pod { ready: false, phase: PodPhase::Pending, ..agent_pod("cni", "aci") }));
        rig.run(60);
        assert_eq!((rig.tainted(), rig.status("fargate"), rig.status("aci")), (vec![], None, None));
    }
}

#[test]
fn an_agent_is_expected_on_windows_once_it_has_been_ready_there_or_asks_for_it() {
    let mut rig = Rig::new(10, json!({}));
    ["w0", "w1"].into_iter().for_each(|name| rig.put(Object::Node(labelled(name, "kubernetes.io/os", "windows"))));
    rig.set_ready("w0", false);
    rig.set_ready("w1", true);
    rig.set_ready("w1", false);
    rig.run(15);
    rig.restart();
    rig.run(60);
    assert_eq!((rig.tainted(), rig.status("w0")), (vec!["w1"], None));
    rig.deploy("web", &["w1"]);
    rig.run(5);
    assert_eq!(rig.blocked("w1"), Some(NodeWait::DoubtfulEvidence.into()));

    let mut set = daemon_set("cni", true);
    set.placement.node_selector = "kubernetes.io/os".parse().unwrap();
    rig.put(Object::DaemonSet(set));
    rig.run(1);
    assert_eq!(rig.status("w0"), Some(Failing));
}

#[test]
fn only_kubernetes_own_taints_and_claims_leave_a_missing_agent_expected() {
    let mut rig = Rig::new(0, json!({}));
    rig.put(Object::DaemonSet(daemon_set("cni", false)));
    let keys = ["node.kubernetes.io/role", "node.kubernetes.io/not-ready", "karpenter.sh/disrupted"];
    for key in keys {
        rig.put(Object::Node(Node { taints: vec![Taint::new(key, "", TaintEffect::NoSchedule)], ..node(key) }));
    }
    rig.run(1);
    assert_eq!(keys.map(|name| rig.status(name)), [None, Some(Failing), Some(Failing)]);
}

/// A pod of the agent to which its namespace has added the node selector `pool=main`.
fn narrowed_pod(node: &str) -> Pod {
    let pod = agent_pod("cni", node);
    let placement = Placement { node_selector: "pool=main".parse().unwrap(), ..Placement::default() };
    Pod { spec: Arc::new(PodSpec { placement, ..PodSpec::clone(&pod.spec) }), ..pod }
}

#[test]
fn a_namespaces_default_node_selector_shows_in_the_pod_that_waits_for_the_node() {
    let mut rig = Rig::new(10, json!({}));
    for (name, pool) in [("full", "main"), ("other", "spare")] {
        rig.put(Object::Node(labelled(name, "pool", pool)));
        let mut pod = Pod { node: None, ready: false, phase: PodPhase::Pending, ..narrowed_pod(name) };
        Arc::make_mut(&mut pod.spec).placement.node_name = Some(name.into());
        rig.put(Object::Pod(pod));
    }
    assert_eq!((rig.status("full"), rig.status("other")), (Some(Failing), None));
}

#[test]
fn a_namespaces_default_node_selector_shows_in_the_agents_other_pods() {
    let mut rig = Rig::new(0, json!({}));
    rig.put(Object::DaemonSet(DaemonSet { template_generation: Some("1".into()), ..daemon_set("cni", true) }));
    let labels = [("pod-template-generation", "1")].into_iter().collect();
    rig.put(Object::Pod(Pod { labels, ..narrowed_pod("main") }));
    rig.put(Object::Node(labelled("other", "pool", "spare")));
    rig.run(1);
    assert_eq!(rig.status("other"), None);
}

#[test]
fn a_quick_reboot_keeps_its_grace_across_restarts_whether_or_not_a_leader_saw_it() {
    for is_seen in [true, false] {
        let mut rig = Rig::new(10, json!({}));
        rig.edit_node("n0", |node| node.boot_id = "second".into());
        rig.run(if is_seen { 5 } else { 0 });
        let grace_ends = rig.now + Duration::from_secs(if is_seen { 595 } else { 600 });
        for _ in 0..2 {
            rig.restart();
            rig.fail(0..1);
            rig.run(100);
        }
        rig.run(grace_ends.since(rig.now).as_secs() - 1);
        assert_eq!((rig.tainted(), rig.blocked("n0")), (vec![], Some(NodeWait::JustReturned.into())));
        rig.run(3);
        assert_eq!(rig.tainted(), ["n0"]);
    }
}

#[test]
fn more_reboots_than_the_ledger_lists_all_keep_their_grace() {
    let mut rig = Rig::new(250, json!({}));
    (0..250).for_each(|index| rig.edit_node(&format!("n{index}"), |node| node.boot_id = "second".into()));
    rig.run(5);
    rig.restart();
    rig.run(0);
    rig.fail(0..250);
    assert!((0..250).all(|index| rig.blocked(&format!("n{index}")) == Some(NodeWait::JustReturned.into())));
}
