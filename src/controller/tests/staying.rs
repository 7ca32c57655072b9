//! Pods that a drain leaves behind, and what is said of them.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{
    controller::{Input, Step},
    model::*,
};

fn step(rig: &Rig) -> Step {
    rig.agent("n0").unwrap().next.unwrap().step
}

fn left(rig: &Rig) -> Vec<(String, Reason)> {
    let pods = rig.controller.explain("n0", rig.now).unwrap().pods_left;
    pods.into_iter().map(|left| (left.pod.name.to_string(), left.state.reason)).collect()
}

fn failing_with(pods: impl IntoIterator<Item = Pod>, changes: serde_json::Value) -> Rig {
    let mut rig = Rig::new(10, changes);
    rig.put(workload("StatefulSet", "web", 1, None));
    pods.into_iter().for_each(|pod| rig.put(Object::Pod(pod)));
    rig.fail(0..1);
    rig
}

fn web(name: &str) -> Pod {
    pod(name, "n0", owner("StatefulSet", "web"))
}

#[test]
fn a_pod_whose_template_sets_node_name_stays() {
    let mut rig = failing_with([web("web-0")], json!({}));
    let Object::Workload(set) = workload("StatefulSet", "web", 1, None) else { unreachable!() };
    rig.put(Object::Workload(Workload { sets_node_name: true, ..set }));
    rig.run(120);
    assert_eq!((rig.killed(), left(&rig)), (vec![], vec![("web-0".into(), Ineligible::PinnedToNode.into())]));
}

#[test]
fn a_workload_whose_replacement_comes_back_is_evicted_once_also_across_a_restart() {
    let bare = Pod { spec: Arc::default(), ..web("web-0") };
    for first in [web("web-0"), bare] {
        let mut rig = failing_with([first.clone()], json!({"agent": {"evict": {"pods": {"includeBarePods": true}}}}));
        rig.run(35);
        rig.put(Object::Pod(Pod { uid: "second".into(), ..first.clone() }));
        rig.deploy("other", &["n0"]);
        rig.run(60);
        rig.restart();
        rig.run(120);
        assert_eq!(rig.killed(), ["web-0", "other-0"]);
        assert_eq!(left(&rig), [("web-0".into(), Ineligible::ReplacementReturned.into())]);

        // The next failure begins afresh.
        rig.set_ready("n0", true);
        rig.run(31);
        rig.fail(0..1);
        rig.run(35);
        assert_eq!(rig.kills().last().unwrap().1.uid, "second".into());
    }
}

#[test]
fn a_replacement_that_comes_back_also_spares_its_workloads_other_pods() {
    let mut rig = failing_with([web("web-0"), web("web-1")], json!({"arbiter": {"maxMigratingPerNode": 1}}));
    rig.run(35);
    rig.put(Object::Pod(Pod { uid: "second".into(), ..web("web-0") }));
    rig.run(120);
    assert_eq!((rig.killed(), left(&rig).len()), (vec!["web-0"], 2));
    assert!(rig.notices.iter().any(|it| it.reason == "PodsLeft" && it.message.contains("StatefulSet app/web")));
}

#[test]
fn a_timed_opt_out_protects_a_pod_until_it_ends() {
    let mut rig = failing_with([], json!({}));
    rig.put(Object::Pod(Pod { do_not_disrupt_until: rig.now + Duration::from_secs(100), ..web("web-0") }));
    rig.run(99);
    assert_eq!((rig.killed(), left(&rig)), (vec![], vec![("web-0".into(), Ineligible::DoNotEvict.into())]));
    rig.run(3);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_node_that_another_tool_may_not_disrupt_is_tainted_and_not_drained() {
    let marks: [fn(&mut Node); 2] = [
        |node| node.annotations = vec![(Node::DO_NOT_DISRUPT.into(), "true".into())],
        |node| node.labels = [("remediation.medik8s.io/exclude-from-remediation", "true")].into_iter().collect(),
    ];
    for mark in marks {
        let mut rig = failing_with([web("web-0")], json!({}));
        rig.edit_node("n0", mark);
        rig.run(120);
        assert_eq!(
            (rig.tainted(), rig.killed(), rig.blocked("n0")),
            (vec!["n0"], vec![], Some(NodeWait::NodeOptedOut.into()))
        );
    }
}

#[test]
fn a_node_is_called_drained_only_when_no_pod_that_should_move_is_left() {
    let mut local = web("web-1");
    Arc::make_mut(&mut local.spec).local_storage = true;
    let opted_out =
        Pod { annotations: [("fleetwarden.io/do-not-evict", "true")].into_iter().collect(), ..web("web-2") };
    let unselected = Pod { name: ObjectName::new("spared", "web-3"), uid: "unselected".into(), ..opted_out.clone() };
    let changes = json!({"agent": {"evict": {"pods": {"excludeNamespaces": ["spared"]}}}});
    let mut rig = failing_with([web("web-0"), local.clone(), opted_out.clone(), unselected], changes);
    rig.run(35);
    rig.restart();
    rig.run(10);
    assert_eq!((step(&rig), rig.report().draining_nodes), (Step::Draining, 1), "web-0 is still terminating");

    rig.delete(Object::Pod(web("web-0")));
    rig.run(5);
    let report = rig.report();
    let counts: Vec<_> = report.pods_left.iter().map(|left| (left.reason, left.pods)).collect();
    assert_eq!(counts, [(Ineligible::DoNotEvict.into(), 1), (Ineligible::LocalStorage.into(), 1)]);
    assert_eq!((step(&rig), report.nodes_with_pods_left, rig.said("Drained")), (Step::PodsLeft, 1, 0));
    let said: Vec<_> = rig.notices.iter().filter(|it| it.reason == "PodsLeft").map(|it| &it.message).collect();
    assert_eq!(said, ["2 pods left on the node; app/web-1 stays (LocalStorage), as it has local storage"]);

    [local, opted_out].into_iter().for_each(|pod| rig.delete(Object::Pod(pod)));
    rig.run(5);
    assert_eq!((step(&rig), rig.report().pods_left, rig.said("Drained")), (Step::Drained, vec![], 1));
}

#[test]
fn a_real_taint_stays_in_sight_in_a_dry_run_after_its_agent_has_healed() {
    let mut rig = failing_with([], json!({}));
    rig.run(15);
    rig.send(Input::Configured(config(json!({"dryRun": true}))));
    rig.set_ready("n0", true);
    rig.run(120);
    let report = rig.report();
    assert_eq!((rig.tainted(), report.agents[0].tainted, report.really_tainted_nodes), (vec!["n0"], 1, 1));
    assert_eq!(report.details[0].real_taints, ["fleetwarden.io/cni=fleetwarden:NoSchedule"]);
    assert_eq!(rig.blocked("n0"), Some(NodeWait::RealTaint.into()));

    rig.send(Input::Configured(config(json!({}))));
    rig.run(5);
    assert_eq!((rig.tainted(), rig.report().details), (vec![], vec![]));
}
