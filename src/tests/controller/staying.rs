//! Pods that a drain leaves behind, and how the controller reports them.

use super::*;
use crate::controller::Step;

fn step(env: &TestEnv) -> Step {
    env.agent("n0").unwrap().next.unwrap().step
}

fn left(env: &TestEnv) -> Vec<(String, Reason)> {
    let pods = env.explain("n0").pods_left;
    pods.into_iter().map(|left| (left.pod.name.to_string(), left.state.reason)).collect()
}

fn failing_with(pods: impl IntoIterator<Item = Pod>, changes: Value) -> TestEnv {
    let mut env = TestEnv::passive(10, changes);
    env.put(workload("StatefulSet", "web", 1, None));
    pods.into_iter().for_each(|pod| env.put(Object::Pod(pod)));
    env.fail(0..1);
    env
}

fn web(name: &str) -> Pod {
    pod(name, "n0", owner("StatefulSet", "web"))
}

#[test]
fn a_pod_whose_template_sets_node_name_stays() {
    let mut env = failing_with([web("web-0")], json!({}));
    let Object::Workload(set) = workload("StatefulSet", "web", 1, None) else { unreachable!() };
    env.put(Object::Workload(Workload { sets_node_name: true, ..set }));
    env.run(seconds(120));
    assert_eq!((env.removed_pods(), left(&env)), (vec![], vec![("web-0".into(), Ineligible::PinnedToNode.into())]));
}

#[test]
fn a_workload_whose_replacement_comes_back_is_evicted_once_also_across_a_restart() {
    let bare = Pod { spec: Arc::default(), ..web("web-0") };
    for first in [web("web-0"), bare] {
        let mut env = failing_with([first.clone()], json!({"agent": {"evict": {"pods": {"includeBarePods": true}}}}));
        env.run(seconds(35));
        env.put(Object::Pod(Pod { uid: "second".into(), ..first.clone() }));
        env.deploy("other", &["n0"]);
        env.run(seconds(60));
        env.restart();
        env.run(seconds(120));
        assert_eq!(env.removed_pods(), ["web-0", "other-0"]);
        assert_eq!(left(&env), [("web-0".into(), Ineligible::ReplacementReturned.into())]);

        // The next failure begins afresh.
        env.set_ready("n0", true);
        env.run(seconds(31));
        env.fail(0..1);
        env.run(seconds(35));
        assert_eq!(env.removals().last().unwrap().1.uid, "second".into());
    }
}

#[test]
fn a_replacement_that_comes_back_also_spares_its_workloads_other_pods() {
    let mut env = failing_with([web("web-0"), web("web-1")], json!({"arbiter": {"maxMigratingPerNode": 1}}));
    env.run(seconds(35));
    env.put(Object::Pod(Pod { uid: "second".into(), ..web("web-0") }));
    env.run(seconds(120));
    assert_eq!((env.removed_pods(), left(&env).len()), (vec!["web-0"], 2));
    assert!(env.notices.iter().any(|it| it.reason == "PodsLeft" && it.message.contains("StatefulSet app/web")));
}

#[test]
fn a_timed_opt_out_protects_a_pod_until_it_ends() {
    let mut env = failing_with([], json!({}));
    env.put(Object::Pod(Pod { do_not_disrupt_until: env.now() + seconds(100), ..web("web-0") }));
    env.run(seconds(99));
    assert_eq!((env.removed_pods(), left(&env)), (vec![], vec![("web-0".into(), Ineligible::DoNotEvict.into())]));
    env.run(seconds(3));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_node_that_another_tool_may_not_disrupt_is_tainted_and_not_drained() {
    let marks: [fn(&mut Node); 2] = [
        |node| node.annotations = vec![(Node::DO_NOT_DISRUPT.into(), "true".into())],
        |node| node.labels = label("remediation.medik8s.io/exclude-from-remediation", "true"),
    ];
    for mark in marks {
        let mut env = failing_with([web("web-0")], json!({}));
        env.edit_node("n0", mark);
        env.run(seconds(120));
        assert_eq!(
            (env.tainted(), env.removed_pods(), env.blocked("n0")),
            (vec![0], vec![], Some(NodeWait::NodeOptedOut.into()))
        );
    }
}

#[test]
fn a_node_is_called_drained_only_when_no_pod_that_should_move_is_left() {
    let mut local = web("web-1");
    Arc::make_mut(&mut local.spec).local_storage = true;
    let opted_out = Pod { annotations: annotation("fleetwarden.io/do-not-evict", "true"), ..web("web-2") };
    let unselected = Pod { name: ObjectName::new("spared", "web-3"), uid: "unselected".into(), ..opted_out.clone() };
    let changes = json!({"agent": {"evict": {"pods": {"excludeNamespaces": ["spared"]}}}});
    let mut env = failing_with([web("web-0"), local.clone(), opted_out.clone(), unselected], changes);
    env.run(seconds(35));
    env.restart();
    env.run(seconds(10));
    assert_eq!((step(&env), env.report().draining_nodes), (Step::Draining, 1), "web-0 is still terminating");

    env.delete(Object::Pod(web("web-0")));
    env.run(seconds(5));
    let report = env.report();
    let counts: Vec<_> = report.pods_left.iter().map(|left| (left.reason, left.pods)).collect();
    assert_eq!(counts, [(Ineligible::DoNotEvict.into(), 1), (Ineligible::LocalStorage.into(), 1)]);
    assert_eq!((step(&env), report.nodes_with_pods_left, env.count_notices("Drained")), (Step::PodsLeft, 1, 0));
    let notices: Vec<_> = env.notices.iter().filter(|it| it.reason == "PodsLeft").map(|it| &it.message).collect();
    assert_eq!(notices, ["2 pods left on the node; app/web-1 stays (LocalStorage), as it has local storage"]);

    [local, opted_out].into_iter().for_each(|pod| env.delete(Object::Pod(pod)));
    env.run(seconds(5));
    assert_eq!((step(&env), env.report().pods_left, env.count_notices("Drained")), (Step::Drained, vec![], 1));
}

#[test]
fn a_real_taint_stays_in_sight_in_a_dry_run_after_its_agent_has_healed() {
    let mut env = failing_with([], json!({}));
    env.run(seconds(15));
    env.reconfigure(json!({"dryRun": true}));
    env.set_ready("n0", true);
    env.run(seconds(120));
    let report = env.report();
    assert_eq!((env.tainted(), report.agents[0].tainted, report.really_tainted_nodes), (vec![0], 1, 1));
    assert_eq!(report.details[0].real_taints, ["fleetwarden.io/cni=fleetwarden:NoSchedule"]);
    assert_eq!(env.blocked("n0"), Some(NodeWait::RealTaint.into()));

    env.reconfigure(json!({}));
    env.run(seconds(5));
    assert_eq!((env.tainted(), env.report().details), (vec![], vec![]));
}
