use super::*;
use crate::{
    controller::ScopeReport,
    sim::record::{Happening, Held},
};

#[test]
fn sixteen_nodes_breaking_together_cause_no_taint_no_eviction_and_one_alert() {
    let mut env = TestEnv::with_defaults("");
    env.notices.clear();
    env.fail(0..16);
    env.run(minutes(20));
    assert_eq!(env.requests, []);
    assert_eq!(env.report().taint.holds[0].reason, Hold::FleetDisrupted.into());
    let alerts = env.notices.iter().filter(|notice| notice.subject == Subject::Controller && notice.warning);
    let of_the_fleet: Vec<_> = alerts.filter(|notice| notice.reason == "FleetDisrupted").collect();
    assert!((1..=Action::ALL.len()).contains(&of_the_fleet.len()), "one for each action at most: {:#?}", env.notices);
}

#[test]
fn untainting_goes_on_under_the_brake_and_afterwards_only_the_sick_node_is_acted_on() {
    let mut env = TestEnv::with_defaults("");
    env.fail([0, 1]);
    env.run(minutes(2));
    assert_eq!(env.tainted(), [0, 1]);
    env.fail(2..12);
    env.run(minutes(2));
    env.heal([0, 1]);
    env.run(seconds(40));
    assert_eq!((env.tainted(), env.report().taint.rate), (vec![], 0.0));
    env.heal(2..11);
    env.run(minutes(15));
    assert_eq!((env.ever_tainted(), env.drained()), (vec![0, 1, 11], vec![11]));
}

#[test]
fn tainted_nodes_still_count_so_a_slow_burn_trips_the_brake() {
    let mut env = TestEnv::with_defaults("syncPeriod: 5s\nevict: {maxNodesPerHour: unlimited}");
    for node in 0..7 {
        env.fail([node]);
        env.run(minutes(10));
    }
    assert_eq!(env.tainted(), [0, 1, 2, 3]);
    assert_eq!(env.blocked(6), Some(Hold::FleetDisrupted.into()));
}

#[test]
fn the_hourly_cap_ends_the_churn_of_falsely_sick_nodes_that_are_replaced_once_drained() {
    // Three zones, so that no zone's brake ends the churn first.
    let config = format!("syncPeriod: 5s\n{BUILT_IN_CONFIG}    startupGrace: 1m");
    let mut env = TestEnv::generated(20, 3, &config, |_| Vec::new());
    env.fail(0..3);
    let mut replaced = 0;
    for _ in 0..60 {
        env.run(minutes(1));
        for node in (0..3).filter(|node| env.pods_on(*node).is_empty()).collect::<Vec<_>>() {
            let name = env.name(node);
            env.cluster.replace_node(&name, name.clone());
            env.fail([node]);
            replaced += 1;
            let arrivals = generate::workload("CloneSet", &format!("new-{replaced}"), &pod_of("new"), &[&name]);
            arrivals.into_iter().for_each(|pod| env.cluster.put(pod));
        }
    }
    assert_eq!(replaced, 2);
    assert_eq!([0, 1, 2].map(|node| env.blocked(node)), [Some(NodeWait::HourlyCap.into()); 3]);
}

#[test]
fn a_failed_zone_is_held_while_a_lone_node_elsewhere_is_handled() {
    let mut env = TestEnv::generated(100, 10, BUILT_IN_CONFIG, |_| Vec::new());
    env.fail((0..100).step_by(10).chain([55]));
    env.run(minutes(13));
    assert_eq!((env.ever_tainted(), env.drained()), (vec![55], vec![55]));
    assert_eq!(env.blocked(10), Some(NodeWait::DomainDisrupted.into()));
}

#[test]
fn nodes_that_go_unknown_and_return_in_waves_stop_the_queues_and_stragglers_are_not_evicted() {
    let mut env = TestEnv::with_defaults("");
    let set_reachable = |env: &mut TestEnv, nodes: std::ops::Range<usize>, reachable| {
        nodes.for_each(|node| env.cluster.set_reachable(&env.name(node), reachable));
    };
    set_reachable(&mut env, 0..12, false);
    env.fail(10..12);
    env.run(minutes(15));
    assert_eq!((env.report().taint.rate, env.report().evict.rate), (0.0, 0.0));
    set_reachable(&mut env, 0..5, true);
    env.run(minutes(3));
    set_reachable(&mut env, 5..10, true);
    env.run(minutes(1));
    let report = env.report();
    let cools_down = |one: &ScopeReport| one.scope.kind == ScopeKind::Fleet && one.cooling_until.is_some();
    assert!(report.taint.rate == 0.0 && report.scopes.iter().any(cools_down), "{report:?}");
    env.run(minutes(15));
    assert_eq!((env.report().taint.rate, env.blocked(10)), (0.2, Some(NodeWait::Unreachable.into())));
    // The stragglers' agents need a moment after their nodes are back.
    set_reachable(&mut env, 10..12, true);
    env.run(seconds(45));
    env.heal(10..12);
    env.run(minutes(15));
    assert_eq!(env.requests, []);
}

#[test]
fn the_brake_holds_when_a_thousand_agents_blink_out_of_step() {
    let scenario = "{duration: 4m, steps: [flap: {down: 4s, up: 26s, over: 30s}]}";
    let record = played(1000, BUILT_IN_CONFIG, scenario);
    assert_eq!((record.totals.peak_failing, record.totals.nodes_tainted), (1000, 0));
    assert!(record.samples.iter().filter(|sample| sample.at > 15.0).all(|sample| sample.taint_held == Held::Queue));
}

#[test]
fn as_a_thousand_nodes_recover_evenly_none_is_drained_within_evict_after_of_its_taint() {
    // Each lasts 30 minutes and more; the last few never recover, so that some drain is due.
    let scenario = "{duration: 80m, steps: [fail: {nodes: 3}, fail: {nodes: 997, for: 30m}, fail: {at: 1s, nodes: 997, over: 30m, for: 30m}]}";
    let record = played(1000, &format!("syncPeriod: 20s\n{BUILT_IN_CONFIG}"), scenario);
    let totals = &record.totals;
    assert!(totals.first_taint.unwrap() > 53.0 * 60.0 && totals.nodes_drained >= 3, "{totals:?}");
    for moment in &record.timeline {
        let Happening::Evict { node, .. } = &moment.event else { continue };
        let is_its_taint = |event: &Happening| matches!(event, Happening::Taint { node: same, .. } if same == node);
        let tainted = record.timeline.iter().find(|other| is_its_taint(&other.event));
        assert!(moment.at - tainted.unwrap().at >= 600.0, "{moment:?} follows {tainted:?}");
    }
}

#[test]
fn a_bad_revision_is_named_and_its_nodes_are_tainted_but_not_drained_even_for_a_second_agent() {
    let config = format!("{BUILT_IN_CONFIG}  - {{name: csi, daemonSet: kube-system/csi, taint: {{}}, evict: {{}}}}");
    let mut env = TestEnv::generated(100, 10, &config, |_| Vec::new());
    env.fail(0..5);
    (0..5).for_each(|node| env.cluster.roll(&ObjectName::new("kube-system", "cni"), &env.name(node), &"b4d".into()));
    env.run(seconds(30));
    env.set_broken(1, 0..5, true);
    env.run(minutes(15));
    assert_eq!((env.tainted(), env.drained()), (vec![0, 1, 2, 3, 4], vec![]));
    for agent in env.explain(0).agents {
        let refusal = agent.next.unwrap().blocked.unwrap();
        assert!(
            refusal.reason == NodeWait::RevisionDisrupted.into() && refusal.to_string().contains("cni/b4d"),
            "{refusal}"
        );
    }
}
