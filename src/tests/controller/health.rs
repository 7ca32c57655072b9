use super::*;
use crate::controller::AgentStatus::*;

fn gpu_env() -> TestEnv {
    TestEnv::passive(10, json!({"agent": {"daemonSet": null, "resource": GPU}}))
}

fn set_reachable(env: &mut TestEnv, name: &str, status: Status) {
    let since = Some(env.now());
    env.edit_node(name, |node| node.conditions[0] = Condition::new("Ready", status, since));
}

#[test]
fn moving_between_unready_and_missing_is_one_failure() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..1);
    env.run(seconds(4));
    env.delete(Object::Pod(agent_pod("cni", "n0")));
    env.run(seconds(4));
    env.put(Object::Pod(Pod { uid: "new".into(), ready: false, created: env.now(), ..agent_pod("cni", "n0") }));
    env.run(seconds(1));
    assert!(env.tainted().is_empty());
    env.run(seconds(1));
    assert_eq!(env.tainted(), [0]);
    assert_eq!(env.count_notices("AgentFailing"), 1);
}

#[test]
fn a_daemon_set_is_expected_where_its_template_suits() {
    let mut env = TestEnv::passive(0, json!({}));
    let placement = Placement { node_selector: "pool!=windows".parse().unwrap(), ..Placement::default() };
    env.put(Object::DaemonSet(DaemonSet { placement, ..daemon_set("cni", false) }));
    let tainted = |name, key| Node { taints: vec![Taint::new(key, "", TaintEffect::NoSchedule)], ..node(name) };
    let windows = |name| Node { labels: label("pool", "windows"), ..node(name) };
    let nodes = [
        node("plain"),
        tainted("pressed", "node.kubernetes.io/disk-pressure"),
        tainted("dedicated", "team"),
        windows("other"),
        windows("leaving"),
        windows("running"),
    ];
    nodes.into_iter().for_each(|node| env.put(Object::Node(node)));
    let deletion = Some(Deletion { deadline: env.now(), grace_seconds: 30 });
    env.put(Object::Pod(Pod { deletion, ..agent_pod("cni", "leaving") }));
    env.put(Object::Pod(agent_pod("cni", "running")));
    env.run(seconds(1));
    let statuses = ["plain", "pressed", "dedicated", "other", "leaving", "running"].map(|name| env.status(name));
    assert_eq!(statuses, [Some(Failing), Some(Failing), None, None, None, Some(Healthy)]);
}

#[test]
fn the_pods_handler_wants_a_ready_matching_pod_in_its_namespace() {
    let changes = json!({"agent": {"daemonSet": null, "pods": {"namespace": "system", "selector": "app=cni"}}});
    let mut env = TestEnv::passive(3, changes);
    env.fail(0..1);
    env.put(Object::Pod(pod("impostor", "n0", owner("StatefulSet", "cni"))));
    let deletion = Some(Deletion { deadline: env.now(), grace_seconds: 30 });
    env.put(Object::Pod(Pod { deletion, ..agent_pod("cni", "n1") }));
    assert_eq!(["n0", "n1", "n2"].map(|name| env.status(name).unwrap()), [Failing, Failing, Healthy]);
}

#[test]
fn a_resource_that_leaves_the_capacity_is_a_failure_across_a_restart() {
    let mut env = gpu_env();
    (0..5).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
    env.edit_node("n0", |node| node.resources.clear());
    env.deploy("web", &["n0"]);
    env.run(seconds(20));
    env.restart();
    env.run(seconds(12));
    assert_eq!((env.removed_pods(), env.blocked("n0")), (vec![], Some(NodeWait::DoubtfulEvidence.into())));
    assert_eq!((env.tainted(), env.status("n0"), env.status("n9")), (vec![0], Some(Failing), None));
}

#[test]
fn a_registered_taint_stays_until_the_agent_has_appeared_and_is_healthy() {
    let mut env = gpu_env();
    for name in ["gpu", "plain"] {
        env.put(registered_with("fleetwarden.io/cni", name, &env));
    }
    env.run(seconds(60));
    set_gpus(&mut env, "gpu", 0.0, 8.0);
    env.run(seconds(60));
    assert_eq!((env.tainted_names(), env.status("gpu")), (vec!["gpu", "plain"], Some(Starting)));
    set_gpus(&mut env, "gpu", 8.0, 8.0);
    env.run(seconds(1));
    assert_eq!(env.tainted_names(), ["plain"]);
    env.run(seconds(480));
    assert!(env.tainted().is_empty(), "a node where the agent never appears does not stay tainted");
}

#[test]
fn a_registered_taint_starts_no_countdown_of_its_own() {
    let mut env = TestEnv::passive(10, json!({}));
    env.put(registered_with("fleetwarden.io/cni", "new", &env));
    env.deploy("web", &["new"]);
    env.run(seconds(600 + 10 + 19));
    assert_eq!(env.node("new").taints.len(), 1);
    assert!(env.removed_pods().is_empty());
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_reboot_gives_a_new_grace_though_the_pod_still_reads_ready() {
    let mut env = TestEnv::passive(10, json!({}));
    env.edit_node("n0", |node| node.boot_id = "second".into());
    env.run(seconds(3));
    env.fail(0..1);
    env.run(seconds(590));
    assert_eq!((env.status("n0"), env.tainted()), (Some(Starting), vec![]));
    env.run(seconds(20));
    assert_eq!(env.tainted(), [0]);
}

#[test]
fn an_agent_that_was_healthy_has_no_grace_left() {
    let mut env = TestEnv::passive(10, json!({}));
    env.put(Object::Node(Node { created: env.now(), ..node("new") }));
    env.set_ready("new", true);
    env.set_ready("new", false);
    env.run(seconds(11));
    assert_eq!(env.tainted_names(), ["new"]);
}

#[test]
fn a_nodes_clock_neither_ages_nor_postpones_a_failure() {
    let mut env = TestEnv::passive(20, json!({}));
    let day = Duration::from_hours(24);
    for (name, changed) in [("n0", env.now() - day), ("n1", env.now() + day)] {
        env.put(Object::Pod(Pod { ready: false, ready_changed: Some(changed), ..agent_pod("cni", name) }));
    }
    assert_eq!(["n0", "n1"].map(|name| env.agent(name).unwrap().since), [Some(env.now()); 2]);
    env.restart();
    env.run(seconds(11));
    assert_eq!(env.tainted(), [0, 1]);
}

#[test]
fn each_relapse_doubles_the_wait_up_to_ten_minutes_and_an_hour_of_health_resets_it() {
    let mut env = TestEnv::passive(10, json!({"staleAfter": "1h", "syncPeriod": "10s"}));
    let wait = |env: &mut TestEnv| {
        env.set_ready("n0", false);
        env.set_ready("n0", true);
        (1..)
            .map(|step| step * 10)
            .find(|_| {
                env.run(seconds(10));
                env.status("n0") == Some(Healthy)
            })
            .unwrap()
    };
    let waits: Vec<_> = (0..7).map(|_| wait(&mut env)).collect();
    assert_eq!(waits, [30, 60, 120, 240, 480, 600, 600]);
    env.run(seconds(3600));
    assert_eq!(wait(&mut env), 30);
}

#[test]
fn a_daemon_set_that_does_not_exist_freezes_its_agent() {
    let mut env = web_on_failing_node(10, json!({}));
    env.run(seconds(15));
    env.delete(Object::DaemonSet(daemon_set("cni", true)));
    (0..10).for_each(|index| env.delete(Object::Pod(agent_pod("cni", &format!("n{index}")))));
    env.run(seconds(300));
    assert_eq!(
        (env.tainted(), env.removed_pods(), env.blocked("n0")),
        (vec![0], vec![], Some(NodeWait::AgentUnknown.into()))
    );
    assert!(env.report().agents[0].daemon_set_missing);
}

#[test]
fn a_tainted_node_that_returns_gets_time_to_report_before_it_is_drained() {
    let mut env = web_on_failing_node(10, json!({}));
    env.run(seconds(15));
    set_reachable(&mut env, "n0", Status::Unknown);
    env.run(seconds(300));
    assert_eq!((env.blocked("n0"), env.report().taint.cap_used), (Some(NodeWait::Unreachable.into()), 0));
    set_reachable(&mut env, "n0", Status::True);
    env.run(seconds(29));
    assert_eq!((env.blocked("n0"), env.removed_pods()), (Some(NodeWait::JustReturned.into()), vec![]));
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_node_with_a_reused_name_has_no_history() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..1);
    env.run(seconds(9));
    env.put(Object::Node(Node { uid: "another".into(), created: env.now(), ..node("n0") }));
    env.run(seconds(60));
    assert_eq!((env.status("n0"), env.tainted()), (Some(Starting), vec![]));
}

#[test]
fn a_relist_drops_what_it_no_longer_mentions() {
    let mut env = TestEnv::passive(2, json!({}));
    for change in
        [Change::Listing(Kind::Pod), Change::Listing(Kind::Pod), Change::Put(Object::Pod(agent_pod("cni", "n1")))]
    {
        env.send(Input::Watched(change));
    }
    env.run(seconds(1));
    assert_eq!(env.status("n0"), Some(Healthy), "a list that is half read proves no absence");
    env.send(Input::Watched(Change::Listed(Kind::Pod)));
    env.run(seconds(1));
    assert_eq!(["n0", "n1"].map(|name| env.status(name).unwrap()), [Failing, Healthy]);
    assert_eq!(env.controller().fleet().census(&"uid-cni".into()), Census { active: 1, available: 1, scheduled: 1 });
}

#[test]
fn a_restart_does_not_take_failures_out_of_the_brake() {
    let lose_devices: fn(&mut TestEnv, &str) = |env, name| env.edit_node(name, |node| node.resources.clear());
    let return_broken: fn(&mut TestEnv, &str) = |env, name| {
        set_reachable(env, name, Status::Unknown);
        set_gpus(env, name, 0.0, 8.0);
        set_reachable(env, name, Status::True);
    };
    for fail in [lose_devices, return_broken] {
        let mut env = gpu_env();
        (0..10).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
        env.deploy("web", &["n0"]);
        set_gpus(&mut env, "n0", 0.0, 8.0);
        env.run(seconds(15));
        (1..6).for_each(|index| fail(&mut env, &format!("n{index}")));
        env.run(seconds(5));
        env.restart();
        env.run(seconds(300));
        assert_eq!((env.removed_pods(), env.blocked("n0")), (vec![], Some(Hold::FleetDisrupted.into())));
    }
}

#[test]
fn a_node_that_may_have_rebooted_unseen_gets_its_grace() {
    let mut env = TestEnv::passive(10, json!({}));
    set_reachable(&mut env, "n0", Status::True);
    env.fail(0..1);
    env.restart();
    env.run(seconds(599));
    assert_eq!(env.blocked("n0"), Some(NodeWait::JustReturned.into()));
    env.run(seconds(2));
    assert_eq!(env.tainted(), [0]);
}

#[test]
fn a_standby_waits_as_long_for_a_relapsed_agent_as_the_leader_would() {
    let mut env = TestEnv::passive(10, json!({}));
    for (ready, secs) in [(false, 15), (true, 35), (false, 15), (true, 0)] {
        env.set_ready("n0", ready);
        env.run(seconds(secs));
    }
    env.restart();
    env.send(Input::Leading(None));
    env.run(seconds(45));
    assert_eq!(env.status("n0"), Some(Recovering));
}
