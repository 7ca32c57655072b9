use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{controller::AgentStatus::*, model::*};

const GPU: &str = "nvidia.com/gpu";

fn gpu_rig() -> Rig {
    Rig::new(10, json!({"agent": {"daemonSet": null, "resource": GPU}}))
}

fn gpus(capacity: f64, allocatable: f64) -> Vec<NodeResource> {
    vec![NodeResource { name: GPU.into(), capacity, allocatable }]
}

fn set_reachable(rig: &mut Rig, name: &str, status: Status) {
    let since = Some(rig.now);
    rig.edit_node(name, |node| node.conditions[0] = Condition { kind: "Ready".into(), status, since });
}

#[test]
fn moving_between_unready_and_missing_is_one_failure() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..1);
    rig.run(4);
    rig.delete(Object::Pod(agent_pod("cni", "n0")));
    rig.run(4);
    rig.put(Object::Pod(Pod { uid: "new".into(), ready: false, created: rig.now, ..agent_pod("cni", "n0") }));
    rig.run(1);
    assert!(rig.tainted().is_empty());
    rig.run(1);
    assert_eq!(rig.tainted(), ["n0"]);
    assert_eq!(rig.said("AgentFailing"), 1);
}

#[test]
fn a_daemon_set_is_expected_where_its_template_suits() {
    let mut rig = Rig::new(0, json!({}));
    let placement = Placement { node_selector: "pool!=windows".parse().unwrap(), ..Placement::default() };
    rig.put(Object::DaemonSet(DaemonSet { placement, ..daemon_set("cni", false) }));
    let tainted = |name, key| Node { taints: vec![Taint::new(key, "", TaintEffect::NoSchedule)], ..node(name) };
    let windows = |name| Node { labels: [("pool", "windows")].into_iter().collect(), ..node(name) };
    let nodes = [
        node("plain"),
        tainted("pressed", "node.kubernetes.io/disk-pressure"),
        tainted("dedicated", "team"),
        windows("other"),
        windows("leaving"),
        windows("running"),
    ];
    nodes.into_iter().for_each(|node| rig.put(Object::Node(node)));
    let deletion = Some(Deletion { deadline: rig.now, grace_seconds: 30 });
    rig.put(Object::Pod(Pod { deletion, ..agent_pod("cni", "leaving") }));
    rig.put(Object::Pod(agent_pod("cni", "running")));
    rig.run(1);
    let statuses = ["plain", "pressed", "dedicated", "other", "leaving", "running"].map(|name| rig.status(name));
    assert_eq!(statuses, [Some(Failing), Some(Failing), None, None, None, Some(Healthy)]);
}

#[test]
fn the_pods_handler_wants_a_ready_matching_pod_in_its_namespace() {
    let mut rig =
        Rig::new(3, json!({"agent": {"daemonSet": null, "pods": {"namespace": "system", "selector": "app=cni"}}}));
    rig.fail(0..1);
    rig.put(Object::Pod(pod("impostor", "n0", owner("StatefulSet", "cni"))));
    let deletion = Some(Deletion { deadline: rig.now, grace_seconds: 30 });
    rig.put(Object::Pod(Pod { deletion, ..agent_pod("cni", "n1") }));
    assert_eq!(["n0", "n1", "n2"].map(|name| rig.status(name).unwrap()), [Failing, Failing, Healthy]);
}

#[test]
fn a_resource_that_leaves_the_capacity_is_a_failure_across_a_restart() {
    let mut rig = gpu_rig();
    (0..5).for_each(|index| rig.edit_node(&format!("n{index}"), |node| node.resources = gpus(8.0, 8.0)));
    rig.edit_node("n0", |node| node.resources.clear());
    rig.deploy("web", &["n0"]);
    rig.run(20);
    rig.restart();
    rig.run(12);
    assert_eq!((rig.killed(), rig.blocked("n0")), (vec![], Some(NodeWait::DoubtfulEvidence.into())));
    assert_eq!((rig.tainted(), rig.status("n0"), rig.status("n9")), (vec!["n0"], Some(Failing), None));
}

#[test]
fn a_registered_taint_stays_until_the_agent_has_appeared_and_is_healthy() {
    let mut rig = gpu_rig();
    for name in ["gpu", "plain"] {
        rig.put(Object::Node(Node {
            created: rig.now,
            taints: vec![our_taint("fleetwarden.io/cni", None)],
            ..node(name)
        }));
    }
    rig.run(60);
    rig.edit_node("gpu", |node| node.resources = gpus(8.0, 0.0));
    rig.run(60);
    assert_eq!((rig.tainted(), rig.status("gpu")), (vec!["gpu", "plain"], Some(Starting)));
    rig.edit_node("gpu", |node| node.resources = gpus(8.0, 8.0));
    rig.run(1);
    assert_eq!(rig.tainted(), ["plain"]);
    rig.run(480);
    assert!(rig.tainted().is_empty(), "a node where the agent never appears is not wedged");
}

#[test]
fn a_registered_taint_starts_no_countdown_of_its_own() {
    let mut rig = Rig::new(10, json!({}));
    rig.put(Object::Node(Node {
        created: rig.now,
        taints: vec![our_taint("fleetwarden.io/cni", None)],
        ..node("new")
    }));
    rig.deploy("web", &["new"]);
    rig.run(600 + 10 + 19);
    assert_eq!(rig.node("new").taints.len(), 1);
    assert!(rig.killed().is_empty());
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_reboot_gives_a_new_grace_though_the_pod_still_reads_ready() {
    let mut rig = Rig::new(10, json!({}));
    rig.edit_node("n0", |node| node.boot_id = "second".into());
    rig.run(3);
    rig.fail(0..1);
    rig.run(590);
    assert_eq!((rig.status("n0"), rig.tainted()), (Some(Starting), vec![]));
    rig.run(20);
    assert_eq!(rig.tainted(), ["n0"]);
}

#[test]
fn an_agent_that_was_healthy_has_no_grace_left() {
    let mut rig = Rig::new(10, json!({}));
    rig.put(Object::Node(Node { created: rig.now, ..node("new") }));
    rig.set_ready("new", true);
    rig.set_ready("new", false);
    rig.run(11);
    assert_eq!(rig.tainted(), ["new"]);
}

#[test]
fn a_nodes_clock_neither_ages_nor_postpones_a_failure() {
    let mut rig = Rig::new(20, json!({}));
    let day = Duration::from_hours(24);
    for (name, changed) in [("n0", rig.now - day), ("n1", rig.now + day)] {
        rig.put(Object::Pod(Pod { ready: false, ready_changed: Some(changed), ..agent_pod("cni", name) }));
    }
    assert_eq!(["n0", "n1"].map(|name| rig.agent(name).unwrap().since), [Some(rig.now); 2]);
    rig.restart();
    rig.run(11);
    assert_eq!(rig.tainted(), ["n0", "n1"]);
}

#[test]
fn each_relapse_doubles_the_wait_up_to_ten_minutes_and_an_hour_of_health_resets_it() {
    let mut rig = Rig::new(10, json!({"staleAfter": "1h", "syncPeriod": "10s"}));
    let wait = |rig: &mut Rig| {
        rig.set_ready("n0", false);
        rig.set_ready("n0", true);
        (1..)
            .map(|step| step * 10)
            .find(|_| {
                rig.run(10);
                rig.status("n0") == Some(Healthy)
            })
            .unwrap()
    };
    let waits: Vec<_> = (0..7).map(|_| wait(&mut rig)).collect();
    assert_eq!(waits, [30, 60, 120, 240, 480, 600, 600]);
    rig.run(3600);
    assert_eq!(wait(&mut rig), 30);
}

#[test]
fn a_daemon_set_that_does_not_exist_freezes_its_agent() {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(15);
    rig.delete(Object::DaemonSet(daemon_set("cni", true)));
    (0..10).for_each(|index| rig.delete(Object::Pod(agent_pod("cni", &format!("n{index}")))));
    rig.run(300);
    assert_eq!(
        (rig.tainted(), rig.killed(), rig.blocked("n0")),
        (vec!["n0"], vec![], Some(NodeWait::AgentUnknown.into()))
    );
    assert!(rig.report().agents[0].daemon_set_missing);
}

#[test]
fn a_tainted_node_that_returns_gets_time_to_report_before_it_is_drained() {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(15);
    set_reachable(&mut rig, "n0", Status::Unknown);
    rig.run(300);
    assert_eq!((rig.blocked("n0"), rig.report().taint.cap_used), (Some(NodeWait::Unreachable.into()), 0));
    set_reachable(&mut rig, "n0", Status::True);
    rig.run(29);
    assert_eq!((rig.blocked("n0"), rig.killed()), (Some(NodeWait::JustReturned.into()), vec![]));
    rig.run(2);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_node_with_a_reused_name_has_no_history() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..1);
    rig.run(9);
    rig.put(Object::Node(Node { uid: "another".into(), created: rig.now, ..node("n0") }));
    rig.run(60);
    assert_eq!((rig.status("n0"), rig.tainted()), (Some(Starting), vec![]));
}

#[test]
fn a_relist_drops_what_it_no_longer_mentions() {
    let mut rig = Rig::new(2, json!({}));
    for change in
        [Change::Listing(Kind::Pod), Change::Listing(Kind::Pod), Change::Put(Object::Pod(agent_pod("cni", "n1")))]
    {
        rig.send(crate::controller::Input::Watched(change));
    }
    rig.run(1);
    assert_eq!(rig.status("n0"), Some(Healthy), "a list that is half read proves no absence");
    rig.send(crate::controller::Input::Watched(Change::Listed(Kind::Pod)));
    rig.run(1);
    assert_eq!(["n0", "n1"].map(|name| rig.status(name).unwrap()), [Failing, Healthy]);
    assert_eq!(rig.controller.fleet().census("uid-cni"), Census { active: 1, available: 1 });
}

#[test]
fn a_restart_does_not_take_failures_out_of_the_brake() {
    let lose_devices: fn(&mut Rig, &str) = |rig, name| rig.edit_node(name, |node| node.resources.clear());
    let return_broken: fn(&mut Rig, &str) = |rig, name| {
        set_reachable(rig, name, Status::Unknown);
        rig.edit_node(name, |node| node.resources = gpus(8.0, 0.0));
        set_reachable(rig, name, Status::True);
    };
    for fail in [lose_devices, return_broken] {
        let mut rig = gpu_rig();
        (0..10).for_each(|index| rig.edit_node(&format!("n{index}"), |node| node.resources = gpus(8.0, 8.0)));
        rig.deploy("web", &["n0"]);
        rig.edit_node("n0", |node| node.resources = gpus(8.0, 0.0));
        rig.run(15);
        (1..6).for_each(|index| fail(&mut rig, &format!("n{index}")));
        rig.run(5);
        rig.restart();
        rig.run(300);
        assert_eq!((rig.killed(), rig.blocked("n0")), (vec![], Some(Hold::FleetDisrupted.into())));
    }
}

#[test]
fn a_node_that_may_have_rebooted_unseen_gets_its_grace() {
    let mut rig = Rig::new(10, json!({}));
    set_reachable(&mut rig, "n0", Status::True);
    rig.fail(0..1);
    rig.restart();
    rig.run(599);
    assert_eq!(rig.blocked("n0"), Some(NodeWait::JustReturned.into()));
    rig.run(2);
    assert_eq!(rig.tainted(), ["n0"]);
}

#[test]
fn a_standby_waits_as_long_for_a_relapsed_agent_as_the_leader_would() {
    let mut rig = Rig::new(10, json!({}));
    for (ready, seconds) in [(false, 15), (true, 35), (false, 15), (true, 0)] {
        rig.set_ready("n0", ready);
        rig.run(seconds);
    }
    rig.restart();
    rig.send(crate::controller::Input::Leading(None));
    rig.run(45);
    assert_eq!(rig.status("n0"), Some(Recovering));
}
