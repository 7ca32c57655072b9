//! Incident logs, played on a generated fleet.

use crate::{
    sim::{Happening, IncidentLog, Record, Replay, Script, generate_named, play},
    tests::prelude::*,
};

fn replayed(log: &str, config: &str, nodes: usize, edit: impl FnOnce(&mut Script)) -> (Record, Replay) {
    let (log, config) = (IncidentLog::read(log.as_bytes()).unwrap(), Config::parse(config).unwrap());
    let shape = Shape { nodes, zones: 2, pods_per_node: 2, replicas: 4, ..Shape::default() };
    let named = log.nodes().into_iter().filter(|node| !node.starts_with("gone")).cloned().collect();
    let cluster = log.cluster(generate_named(named, shape, &[&config]), &config);
    let (mut script, replay) = log.script(&[&config], &cluster).unwrap();
    edit(&mut script);
    (play(cluster, &config, &script).unwrap(), replay)
}

/// A replacement's name depends on how often the state was saved, so it is left out.
fn actions(record: &Record) -> Vec<(f64, Happening)> {
    let unnamed = |event: &Happening| match event.clone() {
        Happening::Evict { node, method, .. } => Happening::Evict { node, pod: String::new(), method },
        other => other,
    };
    record.timeline.iter().filter(|it| it.event.node().is_some()).map(|it| (it.at, unnamed(&it.event))).collect()
}

#[test]
fn skipping_idle_time_changes_no_action_under_brakes_caps_windows_and_repairs() {
    let agent = "agents: [{name: cni, daemonSet: a/cni, taint: {}, evict: {after: 5m}";
    let configs = [
        format!("{agent}}}]"),
        format!(
            "evict: {{maxNodesPerHour: 1, disruptionThreshold: 50%, windows: [{{from: '08:40', to: '10:10'}}]}}\n{agent}}}]"
        ),
        format!(
            "{agent}, restart: {{}}, repair: {{steps: [{{name: ask, label: {{a: b}}, timeout: 7m}}, {{name: again, condition: Sick, timeout: 7m}}]}}}}]"
        ),
    ];
    for (seed, config) in configs.iter().enumerate() {
        let random = &mut fastrand::Rng::with_seed(seed as u64);
        let row = |_| {
            let start = EPOCH + seconds(random.u64(..5000));
            format!("n{},{start},{}\n", random.u8(..12), start + seconds(random.u64(..60) * random.u64(..60)))
        };
        let (log, config) =
            (format!("node,start,end\n{}", String::from_iter((0..16).map(row))), format!("syncPeriod: 5s\n{config}"));
        let [skipping, stepping] =
            [true, false].map(|skips| replayed(&log, &config, 16, |it| it.skips_idle_time = skips).0);
        assert!(stepping.totals.nodes_drained > 0, "{config}");
        assert_eq!(actions(&skipping), actions(&stepping), "{config}");
    }
}

#[test]
fn years_are_played_in_one_run_and_an_open_failure_lasts_to_the_end() {
    let log =
        "node,start,end\na,2020-01-01 00:00,2021-01-01 00:00\nb,2024-06-01 12:00,2024-06-01 12:00:30\nc,2025-01-01,";
    let (Record { totals, .. }, replay) = replayed(log, BUILT_IN_CONFIG, 20, |_| {});
    assert_eq!((totals.nodes_tainted, totals.nodes_drained, totals.tainted_at_end), (2, 2, 1));
    assert!(replay.unknowns.iter().any(|text| text.contains("UTC is assumed")), "{replay:?}");
}

#[test]
fn a_node_that_is_gone_gets_a_stand_in_and_an_unknown_agent_is_left_out_and_counted() {
    let row = |node, agent| format!("{node},2024-01-01T00:00Z,2024-01-01T00:30Z,{agent}\n");
    let log = format!("node,start,end,agent\n{}{}{}", row("gone", "cni"), row("a", ""), row("b", "gpu"));
    let (record, replay) = replayed(&log, BUILT_IN_CONFIG, 20, |_| {});
    assert_eq!((replay.failures, Vec::from_iter(replay.skipped)), (2, vec![("gpu".into(), 1)]));
    let tainted = actions(&record).into_iter().filter(|(_, event)| matches!(event, Happening::Taint { .. }));
    assert_eq!(
        Vec::from_iter(tainted.filter_map(|(_, event)| event.node().cloned())),
        ["a".into(), replay.stand_ins["gone"].clone()]
    );
}

#[test]
fn each_compared_configuration_sees_the_failure_through_its_own_handler_however_long_it_waits() {
    let log = IncidentLog::read("node,start,end\na,2024-01-01T00:00Z,".as_bytes()).unwrap();
    let other =
        "agents: [{name: kernel, condition: {type: Deadlock, healthy: 'False'}, taint: {}, evict: {after: 3h}}]";
    let configs = [BUILT_IN_CONFIG, other].map(|text| Config::parse(text).unwrap());
    let (all, shape) =
        (Vec::from_iter(&configs), Shape { nodes: 20, zones: 2, pods_per_node: 1, replicas: 4, ..Shape::default() });
    for config in &configs {
        let cluster = log.cluster(generate_named(["a".into()].into(), shape, &all), config);
        let (script, _) = log.script(&all, &cluster).unwrap();
        assert_eq!(play(cluster, config, &script).unwrap().totals.drains, 1);
    }
}
