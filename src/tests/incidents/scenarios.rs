//! Scenario files, and what `simulate` makes of them.

use std::collections::BTreeSet;

use super::*;
use crate::sim::{
    BUILT_IN_SCENARIOS, built_in_config,
    record::{Happening, SAMPLES},
};

const ONE_NODE: &str = "duration: 15m\nsteps:\n  - fail: {at: 2m, nodes: 1}\n";

fn refusal(scenario: &str) -> String {
    let config = Config::parse(BUILT_IN_CONFIG).unwrap();
    let script =
        Scenario::read(scenario.as_bytes()).and_then(|read| Script::new(&read, &config, &[], &fleet(20, &config)));
    script.unwrap_err().to_string()
}

#[test]
fn each_built_in_scenario_shows_what_its_name_promises() {
    let outcomes = BUILT_IN_SCENARIOS.map(|(name, scenario)| {
        let config = format!("syncPeriod: 10s\n{}", built_in_config(name));
        let Record { totals, samples, .. } = played(100, &config, scenario);
        assert_eq!(samples.len(), SAMPLES as usize);
        let remedies = (totals.agents_restarted, totals.repair_steps, totals.needing_person_at_end);
        assert_eq!(remedies, if name == "repair" { (3, 2, 1) } else { (0, 0, 0) });
        (name, totals.peak_failing, totals.nodes_drained.min(3), totals.evict_held_seconds > 0.0)
    });
    let expected = [
        ("one-node", 1, 1, false),
        ("zone", 11, 1, true),
        ("bad-rollout", 60, 0, true),
        ("slow-burn", 30, 3, true),
        ("flapping", 2, 2, false),
        ("repair", 2, 2, false),
        ("storage", 3, 3, false),
        ("training", 1, 0, false),
    ];
    assert_eq!(outcomes, expected);
}

#[test]
fn a_dry_run_is_played_as_if_it_were_live_and_says_so() {
    let [live, dry] = ["", "dryRun: true"].map(|flag| played(20, &format!("{flag}\n{BUILT_IN_CONFIG}"), ONE_NODE));
    assert_eq!((live.totals.pods_evicted, live.dry_run_ignored, dry.dry_run_ignored), (1, false, true));
    assert_eq!(dry.timeline, live.timeline);
}

#[test]
fn a_generated_fleet_suits_every_handler_selector_and_pod_filter() {
    let agents = [
        "daemonSet: a/b, nodeSelector: 'pool in (x,y),!spot', taint: {}, evict: {}",
        "pods: {namespace: a, selector: 'app=b'}, taint: {target: CustomNodeResource, qosLevel: reclaimed_cores}, evict: {}",
        "condition: {type: Up, healthy: 'True'}, taint: {}, evict: {pods: {selector: tier=low, namespaces: [jobs]}}",
        "resource: a.io/gpu, taint: {}, evict: {pods: {usingResource: a.io/gpu, annotations: {may: move}}}",
    ];
    for agent in agents {
        let config = format!("syncPeriod: 10s\nnodeSelector: cores>4\nagents: [{{name: one, {agent}}}]");
        let totals = played(20, &config, ONE_NODE).totals;
        assert_eq!((totals.nodes_tainted, totals.pods_evicted), (1, 1), "{agent}");
    }
}

#[test]
fn a_pause_a_restart_and_a_lost_node_each_delay_the_taint() {
    let first_taint = |step: &str| {
        let scenario = format!("{{duration: 8m, steps: [fail: {{at: 2m, names: [node-03]}}, {step}]}}");
        played(20, BUILT_IN_CONFIG, &scenario).totals.first_taint.map(f64::round)
    };
    assert_eq!(first_taint("hangPods: {}"), Some(180.0));
    assert_eq!(first_taint("pause: {at: 1m, for: 4m}"), Some(305.0));
    assert_eq!(first_taint("restart: {at: 2m, for: 1m}"), Some(305.0));
    assert_eq!(first_taint("disconnect: {at: 2m, names: [node-03], for: 4m}"), Some(420.0));
}

#[test]
fn an_agent_whose_daemon_set_the_fleet_lacks_is_named() {
    let [known, misspelt] =
        [BUILT_IN_CONFIG, &BUILT_IN_CONFIG.replace("/cni", "/cnl")].map(|text| Config::parse(text).unwrap());
    let record =
        play(fleet(3, &known), &misspelt, &Script { duration: minutes(1), events: Vec::new(), ..Script::default() })
            .unwrap();
    assert_eq!(record.unknown_agents, ["cni".into()]);
}

#[test]
fn a_cap_that_keeps_nodes_waiting_is_on_the_timeline() {
    let record =
        played(100, &format!("taint: {{maxNodes: 1}}\n{BUILT_IN_CONFIG}"), "{duration: 3m, steps: [fail: {nodes: 2}]}");
    let cap = Reason::from(NodeWait::TaintCap);
    let is_capped = |event: &Happening| matches!(event, Happening::Capped { reason, .. } if *reason == cap);
    assert!(record.timeline.iter().any(|moment| is_capped(&moment.event)));
    assert_eq!((record.blocked_nodes[0].reason, record.blocked_nodes[0].nodes), (NodeWait::TaintCap.into(), 1));
}

#[test]
fn a_mistake_in_a_scenario_gets_its_line_key_and_cause() {
    let steps = [
        ("fial: {}", "steps[0].fial: unknown key; did you mean fail?"),
        ("fail: {node: 1}", "steps[0].fail.node: unknown key; did you mean nodes?"),
        ("fail: {at: 5}", "steps[0].fail.at: \"5\" has no unit: add s, m or h"),
        ("fail: {at: 2h}", "steps[0].fail.at: is not before the scenario's end; raise duration"),
        ("fail: {agent: cnl}", "steps[0].fail: the configuration has no agent cnl; did you mean cni?"),
        ("fail: {nodes: 21}", "steps[0].fail: the step asks for 21 nodes, and can have 1 to 20"),
        ("disconnect: {names: [db]}", "steps[0].disconnect: the fleet has no node db"),
        ("disconnect: {selector: a=b}", "steps[0].disconnect: the step matches no node"),
        ("disconnect: {sharing: rack}", "steps[0].disconnect: no node has the label rack"),
        ("flap: {down: 0s, up: 1s}", "steps[0].flap.down: must be from 1s to 7days"),
    ];
    for (step, expected) in steps {
        assert_eq!(refusal(&format!("duration: 1h\nsteps:\n  - {step}")), format!("line 3: {expected}"));
    }
    assert!(refusal("duration: 1h\nsteps:\n  - fail:\n    at: 1m").contains("indent its settings"));
    assert!(refusal(BUILT_IN_CONFIG).ends_with("pass it with --config"));
    assert!(refusal("# nothing").starts_with("the scenario is empty"));
}

#[test]
fn a_scenario_past_a_limit_is_refused() {
    assert!(refusal(&"#".repeat((1 << 20) + 1)).contains("limit of 1 MiB"));
    assert!(refusal("{duration: 7d, steps: [flap: {down: 1s, up: 1s}]}").contains("limit of 5000000 events"));
    let config = Config::parse(&format!("syncPeriod: 10ms\n{BUILT_IN_CONFIG}")).unwrap();
    let script = Script { duration: minutes(24 * 60), events: Vec::new(), ..Script::default() };
    assert!(play(fleet(1, &config), &config, &script).unwrap_err().cause.contains("limit of 2000000 sync passes"));
}

#[test]
fn a_scenario_reads_the_same_however_it_was_saved() {
    let timeline = |text: &str| played(20, &format!("syncPeriod: 10s\n{BUILT_IN_CONFIG}"), text).timeline;
    let json = r#"{"duration": "15m", "steps": [{"fail": {"at": "120s", "nodes": "5%"}}]}"#;
    for text in [&format!("\u{feff}---\n{ONE_NODE}").replace('\n', "\r\n"), json] {
        assert_eq!(timeline(text), timeline(ONE_NODE));
    }
}

#[test]
fn each_generated_node_has_pods_for_each_agent_that_evicts() {
    let agent = |name| {
        format!("{{name: {name}, resource: a.io/{name}, taint: {{}}, evict: {{pods: {{usingResource: a.io/{name}}}}}}}")
    };
    let config = Config::parse(&format!("agents: [{}, {}]", agent("x"), agent("y"))).unwrap();
    for (nodes, replicas) in [(100, 10), (50, 10), (5, 10), (100, 27)] {
        let cluster = Cluster::new(
            generate(Shape { nodes, zones: 1, pods_per_node: 10, replicas, ..Default::default() }, &[&config]),
            EPOCH,
        );
        for node in cluster.objects().nodes() {
            let pods = cluster.objects().pods_on(&node.name);
            let used: BTreeSet<_> =
                pods.iter().flat_map(|pod| pod.spec.requests.iter()).filter(|(name, _)| *name != "cpu").collect();
            assert_eq!(used.len(), 2, "{} of {nodes} nodes, with {replicas} replicas", node.name);
        }
    }
}

/// What the controller holds after this much churn: bytes of memory, bytes of report, and scopes.
fn retained_after(churn: &str) -> [usize; 3] {
    let (controller, end) = after_churn(churn);
    let report = controller.report(end);
    let sizes = (serde_json::to_string(&report).unwrap().len(), report.scopes.len());
    drop(report);
    let freed = allocation_counter::measure(|| drop(controller)).bytes_current.unsigned_abs();
    [freed as usize, sizes.0, sizes.1]
}

#[test]
fn an_hour_of_churn_leaves_memory_and_the_report_flat() {
    // By then every node, pod and revision has been replaced, and one-hour windows are full.
    let (before, after) = (retained_after("1h"), retained_after("2h"));
    assert!(before[0] > 50_000, "{before:?}");
    assert!(
        before.iter().zip(after).all(|(before, after)| after <= before + before / 10),
        "{before:?} grew to {after:?}"
    );
}
