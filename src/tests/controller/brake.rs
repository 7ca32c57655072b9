use super::*;
use crate::controller::Disruption;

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
        let states = [Action::Taint, Action::Evict].map(|action| Disruption::of(action, failing, total, threshold));
        assert_eq!(states, [taint, evict], "{failing} of {total}");
    }
}

#[test]
fn a_tainted_node_still_counts_and_stays_tainted() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..2);
    env.run(seconds(60));
    env.fail(2..3);
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.blocked("n2")), (vec![0, 1], Some(Hold::FleetDisrupted.into())));
    assert_eq!(env.report().taint.rate, 0.0);
}

#[test]
fn the_evict_queue_resumes_empty_and_at_its_own_rate() {
    let mut env = TestEnv::passive(20, json!({"evict": {"nodesPerSecond": 0.1, "burst": 3}}));
    ["n0", "n1", "n2"].into_iter().for_each(|node| env.deploy(&format!("on-{node}"), &[node]));
    env.fail(0..3);
    env.run(seconds(15));
    env.fail(3..10);
    env.run(seconds(100));
    env.heal(3..10);
    let healed = env.now();
    env.run(seconds(100));
    let times: Vec<_> = env.removals().iter().map(|(at, _)| at.since(healed).as_secs()).collect();
    assert_eq!(times, [45, 55, 65], "30 s to recover, 5 s to cool, then one in ten seconds");
}

#[test]
fn a_node_that_is_not_yet_due_spends_no_token() {
    let mut env = TestEnv::passive(20, json!({"taint": {"nodesPerSecond": 0.2}}));
    env.fail(1..2);
    env.run(seconds(2));
    env.fail(0..1);
    env.run(seconds(8));
    assert_eq!(env.tainted(), [1]);
    env.run(seconds(4));
    assert_eq!(env.blocked("n0"), Some(NodeWait::RateLimited.into()));
    env.run(seconds(1));
    assert_eq!(env.tainted(), [0, 1]);
}

#[test]
fn the_rate_does_not_depend_on_the_sync_period() {
    let mut env = TestEnv::passive(120, json!({"syncPeriod": "10s", "taint": {"disruptionThreshold": "100%"}}));
    env.fail(0..100);
    env.run(seconds(25));
    let (first, last) = (env.requests[0].0, env.requests[99].0);
    assert_eq!(last.since(first), Duration::from_millis(990));
}

#[test]
fn a_release_takes_effect_at_once_and_expires() {
    let mut env = TestEnv::passive(10, json!({"taint": {"nodesPerSecond": 0.5}}));
    env.fail(0..8);
    env.run(seconds(60));
    let until = env.now() + seconds(5);
    let release = |kind| Release::of_kind(kind, until);
    env.edit_controls(|controls| controls.releases.push(release(ScopeKind::Fleet)));
    env.run(seconds(0));
    assert_eq!(env.blocked("n0"), Some(NodeWait::AgentDisrupted.into()));
    env.edit_controls(|controls| controls.releases.push(release(ScopeKind::Agent)));
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.blocked("n2")), (vec![0, 1], Some(Hold::FleetDisrupted.into())));
}

#[test]
fn an_outage_of_a_taint_only_agent_holds_another_agents_drain() {
    let second = json!({"name": "csi", "daemonSet": "system/csi", "taint": {}});
    let mut env = web_on_failing_node(20, json!({"second": second}));
    env.run(seconds(15));
    env.put(Object::DaemonSet(daemon_set("csi", true)));
    env.run(seconds(120));
    assert_eq!((env.holds(Action::Evict), env.blocked("n0")), (vec![], Some(Hold::FleetDisrupted.into())));
    assert!(env.removed_pods().is_empty());
}

#[test]
fn deleting_and_exempt_nodes_count_nowhere() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..5);
    ["n1", "n2"].into_iter().for_each(|name| env.edit_node(name, |node| node.deleting = true));
    let exempt: Labels = label("fleetwarden.io/exempt", "true");
    ["n3", "n4"].into_iter().for_each(|name| env.edit_node(name, |node| node.labels = exempt.clone()));
    env.run(seconds(15));
    let fleet = &env.report().scopes[0];
    assert_eq!((fleet.failing, fleet.total, env.tainted()), (1, 6, vec![0]));
}

#[test]
fn neither_a_restart_nor_a_rename_ends_a_hold_early() {
    let interruptions: [fn(&mut TestEnv); 3] =
        [|_| {}, TestEnv::restart, |env| env.reconfigure(json!({"agent": {"name": "net"}}))];
    for interrupt in interruptions {
        let mut env = TestEnv::passive(10, json!({}));
        env.fail(0..5);
        env.run(seconds(60));
        env.heal(1..5);
        interrupt(&mut env);
        env.run(seconds(34));
        assert!(env.tainted().is_empty());
        env.run(seconds(3));
        assert_eq!(env.tainted(), [0]);
    }
}

#[test]
fn a_share_of_nodes_binds_each_agents_own_nodes() {
    let agent = json!({"nodeSelector": "pool=gpu"});
    let second = json!({"name": "all", "daemonSet": "system/cni", "nodeSelector": "!pool", "taint": {}});
    let mut env = TestEnv::passive(50, json!({"taint": {"maxNodes": "10%"}, "agent": agent, "second": second}));
    (0..10).for_each(|index| env.edit_node(&format!("n{index}"), |node| node.labels = label("pool", "gpu")));
    env.fail(0..2);
    env.run(seconds(15));
    assert_eq!((env.tainted(), env.blocked("n1")), (vec![0], Some(NodeWait::TaintCap.into())));
}

#[test]
fn a_fleet_wide_failure_makes_a_bounded_number_of_notices() {
    let mut env = TestEnv::passive(600, json!({}));
    env.fail(0..600);
    env.run(seconds(70));
    let report = env.report();
    assert!((100..200).contains(&env.notices.len()), "{}", env.notices.len());
    assert_eq!((report.details.len() + report.omitted_nodes, report.taint.depth), (600, 600));
    assert!(report.omitted_nodes >= 100 && env.count_notices("NoticesWithheld") > 0);
    assert!(env.requests.is_empty());
}

fn on_revision(env: &mut TestEnv, nodes: std::ops::Range<usize>) {
    let labels: Labels = [("controller-revision-hash", "old"), ("pod-template-generation", "1")].into_iter().collect();
    nodes.for_each(|index| {
        env.put(Object::Pod(Pod { labels: labels.clone(), ..agent_pod("cni", &format!("n{index}")) }))
    });
}

#[test]
fn a_missing_pod_counts_for_the_revision_that_should_have_replaced_it() {
    for (generation, removed) in [("1", vec!["web-0"]), ("2", vec![])] {
        let mut env = TestEnv::passive(20, json!({}));
        on_revision(&mut env, 0..20);
        env.put(Object::DaemonSet(DaemonSet {
            template_generation: Some(generation.into()),
            ..daemon_set("cni", true)
        }));
        env.deploy("web", &["n0"]);
        env.delete(Object::Pod(agent_pod("cni", "n0")));
        env.run(seconds(20));
        env.restart();
        env.run(seconds(120));
        assert_eq!((env.tainted(), env.removed_pods()), (vec![0], removed), "generation {generation}");
    }
}

#[test]
fn a_rename_makes_no_second_revision() {
    let mut env = TestEnv::passive(20, json!({}));
    on_revision(&mut env, 0..20);
    env.deploy("web", &["n0"]);
    env.delete(Object::Pod(agent_pod("cni", "n0")));
    env.reconfigure(json!({"agent": {"name": "net"}}));
    env.run(seconds(35));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_flapping_node_with_a_blocked_pod_holds_the_hourly_cap_for_one_hour_only() {
    let mut env = TestEnv::passive(10, json!({"syncPeriod": "5s", "evict": {"maxNodesPerHour": 1}}));
    [("db", "n0"), ("web", "n1")].into_iter().for_each(|(name, node)| env.deploy(name, &[node]));
    env.answer_removals("db-0", refused(PodWait::OverlappingBudgets));
    env.fail(0..2);
    env.run(seconds(35));
    for _ in 0..12 {
        assert!(!env.removed_pods().contains(&"web-0"));
        for (ready, secs) in [(true, 10), (false, 295)] {
            env.set_ready("n0", ready);
            env.run(seconds(secs));
        }
    }
    assert!(env.removed_pods().contains(&"web-0"));
}

#[test]
fn held_nodes_rest_give_the_present_figures_and_wake_when_the_hold_ends() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..5);
    env.run(seconds(60));
    env.fail(5..6);
    env.run(seconds(60));
    assert_eq!((env.controller().active_nodes(), env.report().taint.depth), (0, 6));
    let refusal = env.agent("n0").unwrap().next.unwrap().blocked.unwrap();
    assert!(refusal.to_string().contains("6 of 10 nodes failing"), "{refusal}");

    env.edit_controls(|controls| controls.paused = Some("look".into()));
    env.run(seconds(1));
    let reasons: Vec<_> = env.report().blocked.iter().map(|blocked| (blocked.reason, blocked.nodes)).collect();
    assert_eq!(reasons, [(Hold::Paused.into(), 6)]);

    env.edit_controls(|controls| controls.paused = None);
    env.heal(1..6);
    env.run(seconds(60));
    assert_eq!(env.tainted(), [0]);
}

#[test]
fn a_hold_is_announced_for_each_failure_of_a_node_and_not_between_them() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..5);
    env.run(seconds(60));
    let notices = env.count_notices("FleetDisrupted");
    env.edit_node("n0", |node| node.labels = label("fleetwarden.io/exempt", "true"));
    env.run(seconds(60));
    assert_eq!(env.count_notices("FleetDisrupted"), notices);
    env.edit_node("n0", |node| node.labels = Labels::default());
    env.run(seconds(60));
    assert_eq!(env.count_notices("FleetDisrupted"), notices + 1);
}
