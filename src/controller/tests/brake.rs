use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{
    controller::{Disruption, Input},
    model::*,
    state::{Release, Scope, ScopeKind},
};

#[test]
fn the_share_is_of_all_nodes_and_full_disruption_is_reachable() {
    use Disruption::*;
    let threshold = config(json!({})).taint.disruption_threshold;
    let table = [
        (0, 0, Normal, Normal),
        (20, 100, Normal, Normal),
        (21, 100, Partial, Partial),
        (3, 15, Normal, Normal),
        (3, 14, Partial, Partial),
        (2, 4, Normal, Normal),
        (2, 3, Partial, Partial),
        (1, 2, Normal, Normal),
        (1, 1, Normal, Full),
        (2, 2, Full, Full),
        (100, 100, Full, Full),
    ];
    for (failing, total, taint, evict) in table {
        let states = Action::ALL.map(|action| Disruption::of(action, failing, total, threshold));
        assert_eq!(states, [taint, evict], "{failing} of {total}");
    }
}

#[test]
fn a_tainted_node_still_counts_and_stays_tainted() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..2);
    rig.run(60);
    rig.fail(2..3);
    rig.run(60);
    assert_eq!((rig.tainted(), rig.blocked("n2")), (vec!["n0", "n1"], Some(Hold::FleetDisrupted.into())));
    assert_eq!(rig.report().taint.rate, 0.0);
}

#[test]
fn the_evict_queue_resumes_empty_and_at_its_own_rate() {
    let mut rig = Rig::new(20, json!({"evict": {"nodesPerSecond": 0.1, "burst": 3}}));
    ["n0", "n1", "n2"].into_iter().for_each(|node| rig.deploy(&format!("on-{node}"), &[node]));
    rig.fail(0..3);
    rig.run(15);
    rig.fail(3..10);
    rig.run(100);
    (3..10).for_each(|index| rig.set_ready(&format!("n{index}"), true));
    let healed = rig.now;
    rig.run(100);
    let times: Vec<_> = rig.kills().iter().map(|(at, _)| at.since(healed).as_secs()).collect();
    assert_eq!(times, [45, 55, 65], "30 s to recover, 5 s to cool, then one in ten seconds");
}

#[test]
fn a_node_that_is_not_yet_due_spends_no_token() {
    let mut rig = Rig::new(20, json!({"taint": {"nodesPerSecond": 0.2}}));
    rig.fail(1..2);
    rig.run(2);
    rig.fail(0..1);
    rig.run(8);
    assert_eq!(rig.tainted(), ["n1"]);
    rig.run(4);
    assert_eq!(rig.blocked("n0"), Some(NodeWait::RateLimited.into()));
    rig.run(1);
    assert_eq!(rig.tainted(), ["n0", "n1"]);
}

#[test]
fn the_rate_does_not_depend_on_the_sync_period() {
    let mut rig = Rig::new(120, json!({"syncPeriod": "10s", "taint": {"disruptionThreshold": "100%"}}));
    rig.fail(0..100);
    rig.run(25);
    let (first, last) = (rig.requests[0].0, rig.requests[99].0);
    assert_eq!(last.since(first), Duration::from_millis(990));
}

#[test]
fn a_release_takes_effect_at_once_and_lapses() {
    let mut rig = Rig::new(10, json!({"taint": {"nodesPerSecond": 0.5}}));
    rig.fail(0..8);
    rig.run(60);
    let until = rig.now + Duration::from_secs(5);
    let release = |kind| Release { scope: Scope { kind, name: "".into() }, until, reason: "known".into() };
    rig.control(|controls| controls.releases.push(release(ScopeKind::Fleet)));
    rig.run(0);
    assert_eq!(rig.blocked("n0"), Some(NodeWait::AgentDisrupted.into()));
    rig.control(|controls| controls.releases.push(release(ScopeKind::Agent)));
    rig.run(60);
    assert_eq!((rig.tainted(), rig.blocked("n2")), (vec!["n0", "n1"], Some(Hold::FleetDisrupted.into())));
}

#[test]
fn an_outage_of_a_taint_only_agent_holds_another_agents_drain() {
    let second = json!({"name": "csi", "daemonSet": "system/csi", "taint": {}});
    let mut rig = Rig::new(20, json!({"second": second}));
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(15);
    rig.put(Object::DaemonSet(daemon_set("csi", true)));
    rig.run(120);
    assert_eq!((rig.holds(Action::Evict), rig.blocked("n0")), (vec![], Some(Hold::FleetDisrupted.into())));
    assert!(rig.killed().is_empty());
}

#[test]
fn deleting_and_exempt_nodes_count_nowhere() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..5);
    ["n1", "n2"].into_iter().for_each(|name| rig.edit_node(name, |node| node.deleting = true));
    let exempt: Labels = [("fleetwarden.io/exempt", "true")].into_iter().collect();
    ["n3", "n4"].into_iter().for_each(|name| rig.edit_node(name, |node| node.labels = exempt.clone()));
    rig.run(15);
    let fleet = &rig.report().scopes[0];
    assert_eq!((fleet.failing, fleet.total, rig.tainted()), (1, 6, vec!["n0"]));
}

#[test]
fn neither_a_restart_nor_a_rename_ends_a_hold_early() {
    let interruptions: [fn(&mut Rig); 3] =
        [|_| {}, Rig::restart, |rig| rig.send(Input::Configured(config(json!({"agent": {"name": "net"}}))))];
    for interrupt in interruptions {
        let mut rig = Rig::new(10, json!({}));
        rig.fail(0..5);
        rig.run(60);
        (1..5).for_each(|index| rig.set_ready(&format!("n{index}"), true));
        interrupt(&mut rig);
        rig.run(34);
        assert!(rig.tainted().is_empty());
        rig.run(3);
        assert_eq!(rig.tainted(), ["n0"]);
    }
}

#[test]
fn a_share_of_nodes_binds_each_agents_own_nodes() {
    let agent = json!({"nodeSelector": "pool=gpu"});
    let second = json!({"name": "all", "daemonSet": "system/cni", "nodeSelector": "!pool", "taint": {}});
    let mut rig = Rig::new(50, json!({"taint": {"maxNodes": "10%"}, "agent": agent, "second": second}));
    (0..10).for_each(|index| {
        rig.edit_node(&format!("n{index}"), |node| node.labels = [("pool", "gpu")].into_iter().collect())
    });
    rig.fail(0..2);
    rig.run(15);
    assert_eq!((rig.tainted(), rig.blocked("n1")), (vec!["n0"], Some(NodeWait::TaintCap.into())));
}

#[test]
fn a_fleet_wide_failure_makes_a_bounded_number_of_notices() {
    let mut rig = Rig::new(600, json!({}));
    rig.fail(0..600);
    rig.run(70);
    let report = rig.report();
    assert!((100..200).contains(&rig.notices.len()), "{}", rig.notices.len());
    assert_eq!((report.details.len() + report.omitted_nodes, report.taint.depth), (600, 600));
    assert!(report.omitted_nodes >= 100 && rig.said("NoticesWithheld") > 0);
    assert!(rig.requests.is_empty());
}

fn on_revision(rig: &mut Rig, nodes: std::ops::Range<usize>) {
    let labels: Labels = [("controller-revision-hash", "old"), ("pod-template-generation", "1")].into_iter().collect();
    nodes.for_each(|index| {
        rig.put(Object::Pod(Pod { labels: labels.clone(), ..agent_pod("cni", &format!("n{index}")) }))
    });
}

#[test]
fn a_missing_pod_counts_for_the_revision_that_should_have_replaced_it() {
    for (generation, killed) in [("1", vec!["web-0"]), ("2", vec![])] {
        let mut rig = Rig::new(20, json!({}));
        on_revision(&mut rig, 0..20);
        rig.put(Object::DaemonSet(DaemonSet {
            template_generation: Some(generation.into()),
            ..daemon_set("cni", true)
        }));
        rig.deploy("web", &["n0"]);
        rig.delete(Object::Pod(agent_pod("cni", "n0")));
        rig.run(20);
        rig.restart();
        rig.run(120);
        assert_eq!((rig.tainted(), rig.killed()), (vec!["n0"], killed), "generation {generation}");
    }
}

#[test]
fn a_rename_makes_no_second_revision() {
    let mut rig = Rig::new(20, json!({}));
    on_revision(&mut rig, 0..20);
    rig.deploy("web", &["n0"]);
    rig.delete(Object::Pod(agent_pod("cni", "n0")));
    rig.send(Input::Configured(config(json!({"agent": {"name": "net"}}))));
    rig.run(35);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_flapping_node_with_a_blocked_pod_holds_the_hourly_cap_for_one_hour_only() {
    let mut rig = Rig::new(10, json!({"syncPeriod": "5s", "evict": {"maxNodesPerHour": 1}}));
    [("db", "n0"), ("web", "n1")].into_iter().for_each(|(name, node)| rig.deploy(name, &[node]));
    rig.answer_kills("db-0", refused(PodWait::OverlappingBudgets.into()));
    rig.fail(0..2);
    rig.run(35);
    for _ in 0..12 {
        assert!(!rig.killed().contains(&"web-0"));
        for (ready, seconds) in [(true, 10), (false, 295)] {
            rig.set_ready("n0", ready);
            rig.run(seconds);
        }
    }
    assert!(rig.killed().contains(&"web-0"));
}

#[test]
fn held_nodes_rest_give_the_present_figures_and_wake_when_the_hold_ends() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..5);
    rig.run(60);
    rig.fail(5..6);
    rig.run(60);
    assert_eq!((rig.controller.pipeline.nodes.active().count(), rig.report().taint.depth), (0, 6));
    let refusal = rig.agent("n0").unwrap().next.unwrap().blocked.unwrap();
    assert!(refusal.to_string().contains("6 of 10 nodes failing"), "{refusal}");

    rig.control(|controls| controls.paused = Some("look".into()));
    rig.run(1);
    let reasons: Vec<_> = rig.report().blocked.iter().map(|blocked| (blocked.reason, blocked.nodes)).collect();
    assert_eq!(reasons, [(Hold::Paused.into(), 6)]);

    rig.control(|controls| controls.paused = None);
    (1..6).for_each(|index| rig.set_ready(&format!("n{index}"), true));
    rig.run(60);
    assert_eq!(rig.tainted(), ["n0"]);
}

#[test]
fn a_hold_is_announced_for_each_failure_of_a_node_and_not_between_them() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..5);
    rig.run(60);
    let said = rig.said("FleetDisrupted");
    rig.edit_node("n0", |node| node.labels = [("fleetwarden.io/exempt", "true")].into_iter().collect());
    rig.run(60);
    assert_eq!(rig.said("FleetDisrupted"), said);
    rig.edit_node("n0", |node| node.labels = Labels::default());
    rig.run(60);
    assert_eq!(rig.said("FleetDisrupted"), said + 1);
}
