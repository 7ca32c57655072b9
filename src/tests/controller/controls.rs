//! Maintenance windows, pauses and releases.

use super::{
    pools::{fleet, with_pool},
    *,
};

/// The virtual clock starts on a Friday at 08:00 UTC, so this is open from its fifth minute to its tenth.
fn window() -> Value {
    json!({"windows": [{"days": "Fri", "from": "9:05", "to": "9:10", "timeZone": "Europe/Berlin"}]})
}

fn pause(id: &str, action: Option<Action>) -> Pause {
    Pause { id: Some(id.into()), action, reason: "a test".into(), ..Pause::default() }
}

/// Both pools are past the threshold, and so is the fleet. Two of the failing nodes are in rack 1.
fn outage() -> TestEnv {
    let mut env = fleet(with_pool("gpu", json!({})));
    ["n0", "n20"].into_iter().for_each(|node| env.label(node, "rack", Some("1")));
    env.fail((0..5).chain(20..30));
    env.run(seconds(60));
    env
}

fn release_rack(env: &mut TestEnv, action: Option<Action>) {
    let release = Release::of(Released::Nodes { nodes: "rack=1".parse().unwrap() }, env.now() + minutes(5));
    env.edit_controls(|controls| controls.releases.push(Release { action, ..release }));
}

#[test]
fn a_window_at_any_level_holds_evictions_and_no_taint_and_says_when_it_opens() {
    for (changes, drained_before, place) in [
        (json!({"evict": window()}), vec![], "in the fleet"),
        (with_pool("gpu", json!({"evict": window()})), vec![20], "in pool gpu"),
        (json!({"agent": {"evict": window()}}), vec![], "for agent cni"),
    ] {
        let mut env = fleet(changes);
        env.fail([0, 20]);
        env.run((EPOCH + seconds(299)).since(env.now()));
        assert_eq!((env.tainted(), env.drained()), (vec![0, 20], drained_before));
        let why = NodeWait::OutsideWindow.because(format!("the next {place} opens at 2027-01-15T08:05:00Z"));
        assert_eq!(env.agent(0).unwrap().next.unwrap().blocked, Some(why));
        assert_eq!(env.report().evict.oldest_due, None, "a planned wait is no long wait");
        env.run(seconds(3));
        assert_eq!(env.drained(), [0, 20]);
    }
}

#[test]
fn a_drain_stops_when_its_window_closes_and_a_migration_job_does_not() {
    let mut env = fleet(json!({"evict": window()}));
    env.answer_removals("on-n0-0", refused(PodWait::DisruptionBudget));
    env.fail([0]);
    env.run(minutes(11));
    assert!((EPOCH + seconds(595)..EPOCH + minutes(10)).contains(&env.removals().last().unwrap().0));
    env.put(migration_job("move", "on-n20-0", env.now(), |_| {}));
    env.run(seconds(5));
    assert_eq!(env.drained(), [20]);
}

#[test]
fn nodes_that_waited_for_a_window_leave_at_the_queues_rate() {
    let mut env = fleet(json!({"evict": {"nodesPerSecond": 0.1, "windows": window()["windows"]}}));
    env.fail([0, 1, 20]);
    env.run(minutes(6));
    let times: Vec<_> = env.evictions.iter().map(|(at, _)| at.since(EPOCH).as_secs()).collect();
    assert_eq!(times, [300, 310, 320]);
}

#[test]
fn a_pause_of_one_action_leaves_the_other_running() {
    let mut env = fleet(json!({}));
    env.pause(pause("a", Some(Action::Evict)));
    env.fail([0]);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained()), (vec![0], vec![]));
    env.pause(pause("b", Some(Action::Taint)));
    env.resume(Some("a"));
    env.fail([20]);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained()), (vec![0], vec![0]));
}

#[test]
fn a_timed_pause_ends_by_itself_also_for_the_first_release_and_ends_no_other() {
    let mut env = fleet(json!({}));
    env.pause(Pause { until: Some(env.now() + minutes(1)), ..pause("script", None) });
    env.pause(pause("person", Some(Action::Evict)));
    env.fail([0]);
    env.run(seconds(59));
    assert!(env.tainted().is_empty());
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained()), (vec![0], vec![]));
    let controls = env.cluster.state.clone().unwrap().controls;
    assert_eq!((controls.paused, controls.pauses), (Some("a test".into()), vec![pause("person", Some(Action::Evict))]));
}

#[test]
fn a_named_pause_outlives_the_removal_of_the_annotation_which_the_leader_puts_back() {
    let mut env = fleet(json!({}));
    env.pause(pause("script", None));
    env.set_paused(false);
    env.fail([0]);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.cluster.state.clone().unwrap().controls.paused), (vec![], Some("a test".into())));
}

#[test]
fn each_pause_and_release_is_published_with_its_author_and_reason() {
    let mut env = fleet(json!({}));
    env.pause(Pause { by: Some("sre".into()), ..pause("script", None) });
    let release = Release { by: Some("oncall".into()), ..Release::of_kind(ScopeKind::Pool, env.now() + seconds(5)) };
    env.edit_controls(|controls| controls.releases.push(release));
    env.run(seconds(10));
    let said = |reason| &env.notices.iter().find(|notice| notice.reason == reason).unwrap().message;
    assert!(said("Paused").contains("id script, by sre: a test"), "{}", said("Paused"));
    assert!(["Released", "ReleaseEnded"].into_iter().all(|reason| said(reason).contains("pool, by oncall")));
}

#[test]
fn released_nodes_and_no_others_pass_every_brake() {
    let mut env = outage();
    release_rack(&mut env, None);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained()), (vec![0, 20], vec![0, 20]));
    assert_eq!(env.blocked(1), Some(Hold::FleetDisrupted.into()));
}

#[test]
fn a_release_of_taints_frees_no_drain_and_no_release_ends_a_pause() {
    let mut env = outage();
    release_rack(&mut env, Some(Action::Taint));
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.drained()), (vec![0, 20], vec![]));
    env.pause(pause("person", None));
    release_rack(&mut env, None);
    env.run(seconds(60));
    assert_eq!((env.drained(), env.blocked(0)), (vec![], Some(Hold::Paused.into())));
}

#[test]
fn the_outage_is_the_narrowest_scope_that_explains_the_brake() {
    for (failing, scope, nodes) in [
        ((30..40).collect::<Vec<_>>(), "domain/z3", "topology.kubernetes.io/zone=z3"),
        ((0..40).step_by(2).collect(), "agent/cni", "kubernetes.io/hostname in (n0,n10,n12,n14,n16)"),
    ] {
        let mut env = fleet(json!({}));
        for (index, node) in (0..40).map(|index| (index, format!("n{index}"))) {
            env.label(&node, Node::ZONE_LABEL, Some(&format!("z{}", index / 10)));
            env.label(&node, Node::HOSTNAME_LABEL, Some(&node));
        }
        env.fail(failing);
        env.run(seconds(60));
        let outage = env.report().outage.unwrap();
        assert_eq!([outage.scope.to_string(), outage.node_selector.unwrap().to_string()], [scope, nodes]);
    }
}

#[test]
fn a_script_that_creates_the_deleted_state_again_ends_no_pause() {
    let mut env = fleet(json!({}));
    env.pause(pause("person", None));
    env.run(seconds(5));
    env.delete_state();
    env.pause(Pause { until: Some(env.now() + seconds(5)), ..pause("script", None) });
    env.fail([0]);
    env.run(seconds(60));
    assert_eq!(
        (env.tainted(), env.cluster.state.clone().unwrap().controls.pauses),
        (vec![], vec![pause("person", None)])
    );
}
