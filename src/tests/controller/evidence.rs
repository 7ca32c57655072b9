//! What is evidence of a failure, and what is firm enough to evict on.

use super::*;
use crate::controller::AgentStatus::*;

/// Nodes `n0` to `n8` have eight GPUs, and `n0` runs `web-0`.
fn gpu_env() -> TestEnv {
    let mut env = TestEnv::passive(10, json!({"agent": {"daemonSet": null, "resource": GPU}}));
    (0..9).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
    env.deploy("web", &["n0"]);
    env
}

fn condition_env() -> TestEnv {
    let mut env =
        TestEnv::passive(10, json!({"agent": {"daemonSet": null, "condition": {"type": "Bad", "healthy": "False"}}}));
    (0..10).for_each(|index| env.put(with_condition(&format!("n{index}"), Status::False, &env)));
    env.deploy("web", &["n0"]);
    env
}

fn with_condition(name: &str, status: Status, env: &TestEnv) -> Object {
    let mut node = env.node(name);
    node.conditions.truncate(1);
    node.conditions.push(Condition::new("Bad", status, Some(env.now())));
    Object::Node(node)
}

fn assert_only_tainted(env: &TestEnv) {
    assert_eq!((env.tainted(), env.removed_pods()), (vec![0], vec![]));
    assert_eq!(env.blocked("n0"), Some(NodeWait::DoubtfulEvidence.into()));
}

#[test]
fn an_unknown_condition_taints_and_the_countdown_begins_only_when_it_is_known() {
    let mut env = condition_env();
    env.put(with_condition("n0", Status::Unknown, &env));
    env.run(seconds(300));
    assert_only_tainted(&env);
    env.put(with_condition("n0", Status::True, &env));
    env.run(seconds(19));
    assert!(env.removed_pods().is_empty());
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn lasting_doubt_restarts_the_countdown_and_no_restart_shortens_it() {
    for restart_after in [None, Some(0), Some(5)] {
        let mut env = gpu_env();
        set_gpus(&mut env, "n0", 7.0, 8.0);
        env.run(seconds(15));
        set_gpus(&mut env, "n0", 7.0, 7.0);
        env.run(seconds(300));
        set_gpus(&mut env, "n0", 0.0, 7.0);
        let firm_since = env.now();
        if let Some(secs) = restart_after {
            env.run(seconds(secs));
            env.restart();
        }
        env.run(seconds(30));
        let waited = env.removals()[0].0.since(firm_since).as_secs();
        assert!((20..=21).contains(&waited), "{waited} s with a restart after {restart_after:?}");
    }
}

#[test]
fn evidence_that_is_doubtful_in_the_live_read_evicts_nothing() {
    let mut env = condition_env();
    env.put(with_condition("n0", Status::True, &env));
    env.run(seconds(15));
    env.unwatched.push(with_condition("n0", Status::Unknown, &env));
    env.run(seconds(60));
    assert_eq!((env.removed_pods(), env.state_of("web-0")), (vec![], Some(RequestError::RecheckFailed.into())));
}

#[test]
fn a_pod_that_is_unready_though_its_containers_are_ready_only_taints() {
    let mut env = TestEnv::passive(10, json!({}));
    env.deploy("web", &["n0"]);
    env.put(Object::Pod(Pod { ready: false, unready_without_cause: true, ..agent_pod("cni", "n0") }));
    env.run(seconds(300));
    assert_only_tainted(&env);
}

#[test]
fn a_smaller_capacity_keeps_the_taint_across_a_restart_and_evicts_nothing() {
    let mut env = gpu_env();
    set_gpus(&mut env, "n0", 7.0, 8.0);
    env.run(seconds(15));
    set_gpus(&mut env, "n0", 7.0, 7.0);
    env.run(seconds(300));
    assert_only_tainted(&env);
    env.restart();
    env.run(seconds(300));
    assert_only_tainted(&env);
    assert_eq!(env.agent("n0").unwrap().cause.unwrap(), "the capacity of nvidia.com/gpu has fallen from 8 to 7".into());

    set_gpus(&mut env, "n0", 6.0, 7.0);
    env.run(seconds(21));
    assert_eq!(env.removed_pods(), ["web-0"], "a device that the plugin calls unhealthy is firm evidence");
}

#[test]
fn exempting_a_node_for_a_moment_accepts_its_smaller_capacity() {
    let mut env = gpu_env();
    // The checker does not know that a smaller capacity is a failure.
    env.checks_promises = false;
    set_gpus(&mut env, "n0", 4.0, 4.0);
    env.run(seconds(15));
    assert_eq!(env.tainted(), [0]);
    env.edit_node("n0", |node| node.labels = label("fleetwarden.io/exempt", "true"));
    env.run(seconds(1));
    env.edit_node("n0", |node| node.labels = Labels::default());
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.status("n0")), (vec![], Some(Healthy)));
}

#[test]
fn a_resource_that_was_never_seen_above_zero_is_not_expected() {
    let mut env = gpu_env();
    set_gpus(&mut env, "n9", 0.0, 0.0);
    env.run(seconds(300));
    assert_eq!((env.tainted(), env.status("n9")), (vec![], None));
}

fn labelled(name: &str, key: &str, value: &str) -> Node {
    Node { labels: label(key, value), ..node(name) }
}

#[test]
fn a_node_that_can_never_run_an_agent_does_not_fail_for_lack_of_it() {
    let by_pods = json!({"agent": {"daemonSet": null, "pods": {"namespace": "system", "selector": "app=cni"}}});
    for changes in [json!({}), by_pods] {
        let mut env = TestEnv::passive(10, changes);
        // The checker expects an agent on every node, including virtual ones.
        env.checks_promises = false;
        let provider = Taint::new("virtual-kubelet.io/provider", "azure", TaintEffect::NoSchedule);
        let wrongly_tainted = vec![our_taint("fleetwarden.io/cni", Some(env.now()))];
        let fargate = labelled("fargate", "eks.amazonaws.com/compute-type", "fargate");
        env.put(Object::Node(Node { taints: wrongly_tainted, ..fargate }));
        env.put(Object::Node(Node { taints: vec![provider], ..node("aci") }));
        env.put(Object::Pod(Pod { ready: false, phase: PodPhase::Pending, ..agent_pod("cni", "aci") }));
        env.run(seconds(60));
        assert_eq!((env.tainted(), env.status("fargate"), env.status("aci")), (vec![], None, None));
    }
}

#[test]
fn an_agent_is_expected_on_windows_once_it_has_been_ready_there_or_asks_for_it() {
    let mut env = TestEnv::passive(10, json!({}));
    ["w0", "w1"].into_iter().for_each(|name| env.put(Object::Node(labelled(name, "kubernetes.io/os", "windows"))));
    env.set_ready("w0", false);
    env.set_ready("w1", true);
    env.set_ready("w1", false);
    env.run(seconds(15));
    env.restart();
    env.run(seconds(60));
    assert_eq!((env.tainted_names(), env.status("w0")), (vec!["w1"], None));
    env.deploy("web", &["w1"]);
    env.run(seconds(5));
    assert_eq!(env.blocked("w1"), Some(NodeWait::DoubtfulEvidence.into()));

    let mut set = daemon_set("cni", true);
    set.placement.node_selector = "kubernetes.io/os".parse().unwrap();
    env.put(Object::DaemonSet(set));
    env.run(seconds(1));
    assert_eq!(env.status("w0"), Some(Failing));
}

#[test]
fn only_kubernetes_own_taints_and_claims_leave_a_missing_agent_expected() {
    let mut env = TestEnv::passive(0, json!({}));
    env.put(Object::DaemonSet(daemon_set("cni", false)));
    let keys = ["node.kubernetes.io/role", "node.kubernetes.io/not-ready", "karpenter.sh/disrupted"];
    for key in keys {
        env.put(Object::Node(Node { taints: vec![Taint::new(key, "", TaintEffect::NoSchedule)], ..node(key) }));
    }
    env.run(seconds(1));
    assert_eq!(keys.map(|name| env.status(name)), [None, Some(Failing), Some(Failing)]);
}

/// A pod of the agent to which its namespace has added the node selector `pool=main`.
fn narrowed_pod(node: &str) -> Pod {
    let pod = agent_pod("cni", node);
    let placement = Placement { node_selector: "pool=main".parse().unwrap(), ..Placement::default() };
    Pod { spec: Arc::new(PodSpec { placement, ..PodSpec::clone(&pod.spec) }), ..pod }
}

#[test]
fn a_namespaces_default_node_selector_shows_in_the_pod_that_waits_for_the_node() {
    let mut env = TestEnv::passive(10, json!({}));
    for (name, pool) in [("full", "main"), ("other", "spare")] {
        env.put(Object::Node(labelled(name, "pool", pool)));
        let mut pod = Pod { node: None, ready: false, phase: PodPhase::Pending, ..narrowed_pod(name) };
        Arc::make_mut(&mut pod.spec).placement.node_name = Some(name.into());
        env.put(Object::Pod(pod));
    }
    assert_eq!((env.status("full"), env.status("other")), (Some(Failing), None));
}

#[test]
fn a_namespaces_default_node_selector_shows_in_the_agents_other_pods() {
    let mut env = TestEnv::passive(0, json!({}));
    env.put(Object::DaemonSet(DaemonSet { template_generation: Some("1".into()), ..daemon_set("cni", true) }));
    let labels = label("pod-template-generation", "1");
    env.put(Object::Pod(Pod { labels, ..narrowed_pod("main") }));
    env.put(Object::Node(labelled("other", "pool", "spare")));
    env.run(seconds(1));
    assert_eq!(env.status("other"), None);
}

#[test]
fn a_quick_reboot_keeps_its_grace_across_restarts_whether_or_not_a_leader_saw_it() {
    for is_seen in [true, false] {
        let mut env = TestEnv::passive(10, json!({}));
        env.edit_node("n0", |node| node.boot_id = "second".into());
        env.run(seconds(if is_seen { 5 } else { 0 }));
        let grace_ends = env.now() + seconds(if is_seen { 595 } else { 600 });
        for _ in 0..2 {
            env.restart();
            env.fail(0..1);
            env.run(seconds(100));
        }
        env.run(seconds(grace_ends.since(env.now()).as_secs() - 1));
        assert_eq!((env.tainted(), env.blocked("n0")), (vec![], Some(NodeWait::JustReturned.into())));
        env.run(seconds(3));
        assert_eq!(env.tainted(), [0]);
    }
}

#[test]
fn more_reboots_than_the_ledger_lists_all_keep_their_grace() {
    let mut env = TestEnv::passive(250, json!({}));
    (0..250).for_each(|index| env.edit_node(&format!("n{index}"), |node| node.boot_id = "second".into()));
    env.run(seconds(5));
    env.restart();
    env.run(seconds(0));
    env.fail(0..250);
    assert!((0..250).all(|index| env.blocked(index) == Some(NodeWait::JustReturned.into())));
}
