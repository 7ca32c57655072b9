//! Emptying and cordoning the node before a step.

use super::*;

/// Puts a pod of a new workload on the first node.
fn add_pod(env: &mut TestEnv, name: &str, edit: impl FnOnce(&mut Pod, &mut PodSpec)) {
    env.put(workload("StatefulSet", name, 1, None));
    let mut pod = pod(name, &env.name(0), owner("StatefulSet", name));
    let mut spec = PodSpec::clone(&pod.spec);
    edit(&mut pod, &mut spec);
    env.put(Object::Pod(Pod { spec: spec.into(), ..pod }));
}

#[test]
fn every_workload_leaves_first_with_the_critical_ones_and_our_own_replica_last() {
    let mut env = fleet(&["reboot"], json!({"agent": {"evict": {"pods": {"onlyUnready": true}}}}));
    add_pod(&mut env, "a-ours", |pod, _| pod.labels = label("app.kubernetes.io/name", "fleetwarden"));
    add_pod(&mut env, "b-critical", |_, spec| spec.priority = 2_000_000_000);
    env.fail_until(0, "reboot");
    env.run_until_healed();
    assert_eq!(env.removed_pods()[2..], ["b-critical", "a-ours"]);
    assert!(env.evictions.iter().all(|(at, _)| *at < env.remedies[0].0));
}

#[test]
fn a_pod_that_a_rule_keeps_blocks_the_repair_and_is_named_before_any_cordon() {
    type Edit = fn(&mut Pod, &mut PodSpec);
    let edits: [Edit; 4] = [
        |pod, _| pod.annotations = annotation("fleetwarden.io/do-not-evict", "true"),
        |_, spec| spec.local_storage = true,
        |_, spec| spec.owner = None,
        |_, spec| spec.placement.tolerations.push(Toleration::default()),
    ];
    for edit in edits {
        let mut env = fleet(&["reboot"], json!({"repair": {"nodesPerSecond": 1, "maxNodes": 1}}));
        add_pod(&mut env, "keeper", edit);
        env.fail(0..2);
        env.run(minutes(2));
        let why = env.agent(0).unwrap().next.unwrap().blocked.unwrap();
        assert!(why.is(RepairWait::PodBlocksRepair) && why.to_string().contains("app/keeper"), "{why}");
        assert_eq!((env.is_cordoned(0), env.remedies_on(0), env.remedies_on(1)), (false, vec![], vec!["reboot"]));
    }
}

#[test]
fn finished_pods_and_pods_that_are_stuck_terminating_do_not_block() {
    let mut env = fleet(&["reboot"], json!({}));
    add_pod(&mut env, "done", |pod, _| (pod.phase, pod.ready) = (PodPhase::Finished, false));
    env.cluster.set_pods_hang(&env.name(0), true);
    env.fail([0]);
    env.run(minutes(1));
    assert_eq!(env.blocked(0), Some(RepairWait::PodsTerminating.into()));
    env.run_until(|env| !env.remedies.is_empty());
    assert_eq!(env.pods_on(0).len(), 3);
}

#[test]
fn a_pod_that_the_watch_has_not_shown_yet_stops_the_step() {
    let mut env = fleet(&["reboot"], json!({}));
    env.pause(Pause { action: Some(Action::Repair), ..Pause::default() });
    env.fail([0]);
    env.run(minutes(2));
    env.silence(Kind::Pod, seconds(40));
    add_pod(&mut env, "late", |_, _| {});
    env.resume(None);
    env.run(seconds(35));
    assert_eq!((env.is_cordoned(0), env.remedies.len()), (true, 0));
    env.run_until(|env| !env.remedies.is_empty());
    assert!(env.removed_pods().contains(&"late"));
}

#[test]
fn a_cordon_that_was_there_before_ours_stays() {
    let mut env = fleet(&["reboot"], json!({}));
    env.edit_node(&env.name(0), |node| node.unschedulable = true);
    env.fail_until(0, "reboot");
    env.run_until(|env| env.count_notices("Repaired") == 1 && env.repair_marks().is_empty());
    assert!(env.is_cordoned(0));
}

#[test]
fn a_node_that_recovers_while_it_is_emptied_gets_no_step() {
    let mut env = fleet(&["reboot"], json!({"agent": {"evict": {"pods": {"onlyUnready": true}}}}));
    env.fail([0]);
    env.run_until(|env| env.is_cordoned(0));
    env.heal([0]);
    env.run_until(TestEnv::is_clean);
    assert_eq!((env.remedies.len(), env.count_notices("RepairAbandoned")), (0, 1));
}

#[test]
fn a_healthy_pod_stays_if_only_the_live_read_shows_that_the_cordon_or_the_step_is_gone() {
    type Edit = fn(&mut Node);
    let cases: [(Edit, bool); 3] = [
        (|_| {}, true),
        (|node| node.unschedulable = false, false),
        (|node| node.annotations = Default::default(), false),
    ];
    for (edit, is_evicted) in cases {
        let agent = json!({"evict": {"pods": {"onlyUnready": true}}});
        let mut env = fleet(&["reboot"], json!({"agent": agent, "arbiter": {"maxMigratingPerNode": 3}}));
        // The pods that do not stop keep the step from being sent.
        env.cluster.set_pods_hang(&env.name(0), true);
        env.fail([0]);
        env.run_until(|env| env.evictions.len() == 2);
        env.silence(Kind::Node, seconds(20));
        env.edit_node(&env.name(0), edit);
        add_pod(&mut env, "late", |_, _| {});
        env.run(seconds(15));
        assert_eq!(env.removed_pods().contains(&"late"), is_evicted);
        assert_eq!(env.state_of("late") == Some(RequestError::RecheckFailed.into()), !is_evicted);
    }
}

#[test]
fn one_repair_runs_on_a_node_at_a_time() {
    let second = json!({"name": "csi", "daemonSet": "system/csi", "taint": {"after": "10s"}, "evict": {"after": "20s"},
        "repair": {"steps": [step("cloud")]}});
    let mut env = fleet(&["reboot"], json!({"second": second}));
    env.set_repairer(0, Behaviour::Hangs);
    (0..2).for_each(|agent| env.set_broken(agent, [0], true));
    env.run(minutes(4));
    assert_eq!(env.remedies_on(0), ["reboot"]);
    let of_csi = env.explain(0).agents.remove(1).next.unwrap();
    assert!(of_csi.blocked.unwrap().is(RepairWait::UnderRepair));
    env.run_until(|env| env.remedies_on(0) == ["reboot", "cloud"]);
}

#[test]
fn our_own_cordon_is_not_taken_for_an_upgrade_by_eks() {
    let mut env = fleet(&["reboot"], json!({}));
    env.label(&env.name(0), "node.kubernetes.io/exclude-from-external-load-balancers", Some("true"));
    env.fail_until(0, "reboot");
    env.run_until_healed();
}

#[test]
fn a_cordoned_node_whose_step_stays_held_gives_up_its_cordon_and_an_uncordon_is_not_undone_under_a_hold() {
    for is_uncordoned in [false, true] {
        let mut env = fleet(&["reboot"], json!({"agent": {"evict": {"pods": {"onlyUnready": true}}}}));
        env.fail([0]);
        env.run_until(|env| env.is_cordoned(0));
        env.set_paused(true);
        env.edit_node(&env.name(0), |node| node.unschedulable = !is_uncordoned);
        env.run(minutes(if is_uncordoned { 1 } else { 16 }));
        assert_eq!((env.is_cordoned(0), env.report().queue(Action::Repair).cap_used), (false, 0));
        env.set_paused(false);
        env.run(minutes(1));
        assert_eq!(env.remedies_on(0), ["reboot"]);
    }
}

#[test]
fn a_node_is_not_cordoned_while_its_workloads_could_not_be_evicted() {
    let mut env = fleet(&["reboot"], json!({"agent": {"evict": {"pods": {"onlyUnready": true}}}}));
    env.pause(Pause { action: Some(Action::Evict), ..Pause::default() });
    env.fail([0]);
    env.run(minutes(2));
    assert_eq!((env.blocked(0), env.is_cordoned(0)), (Some(Hold::Paused.into()), false));
}
