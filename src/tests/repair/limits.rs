//! The repair queue's brake, caps, windows and dry run.

use super::*;

fn limited(repair: Value) -> TestEnv {
    let mut keys = json!({"nodesPerSecond": 100, "maxNodes": "unlimited", "maxNodesPerHour": "unlimited"});
    repair.as_object().into_iter().flatten().for_each(|(key, value)| keys[key] = value.clone());
    fleet(&["reboot"], json!({"repair": keys}))
}

#[test]
fn a_widespread_outage_stops_repairs_and_only_a_release_for_repairs_lets_them_through() {
    let mut env = limited(json!({"disruptionThreshold": "10%"}));
    env.fail(0..3);
    env.run(minutes(3));
    assert_eq!((env.drained().len(), env.remedies.len(), env.report().queue(Action::Repair).rate), (3, 0, 0.0));

    env.label(&env.name(1), "chosen", Some("yes"));
    let nodes = Released::Nodes { nodes: "chosen".parse().unwrap() };
    let release = Release::of(nodes, env.now() + minutes(30));
    env.edit_controls(|controls| controls.releases = vec![release.clone()]);
    env.run(minutes(1));
    assert_eq!(env.remedies, []);
    env.edit_controls(|controls| controls.releases = vec![Release { action: Some(Action::Repair), ..release }]);
    env.run(minutes(1));
    assert_eq!((env.remedies.len(), env.remedies_on(1)), (1, vec!["reboot"]));
}

#[test]
fn the_caps_hold_across_a_restart() {
    for (key, reason) in [("maxNodes", RepairWait::RepairCap), ("maxNodesPerHour", RepairWait::RepairHourlyCap)] {
        let mut env = limited(json!({key: 1}));
        (0..2).for_each(|node| env.fail_until(node, "reboot"));
        env.run(minutes(1));
        env.restart();
        env.run(minutes(1));
        assert_eq!((env.remedies.len(), env.blocked(1)), (1, Some(reason.into())));
        env.run(minutes(5));
        assert_eq!(env.remedies.len(), if key == "maxNodes" { 2 } else { 1 });
    }
}

#[test]
fn no_step_is_sent_outside_a_window() {
    let opens = (EPOCH + minutes(10)).timestamp().strftime("%H:%M").to_string();
    let mut env = limited(json!({"windows": [{"from": opens, "to": "24:00"}]}));
    env.fail([0]);
    env.run(minutes(5));
    assert_eq!((env.blocked(0), env.is_cordoned(0)), (Some(NodeWait::OutsideWindow.into()), false));
    env.run_until(|env| !env.remedies.is_empty());
}

#[test]
fn a_dry_run_of_repairs_writes_nothing_and_says_once_what_it_would_do() {
    let mut env = limited(json!({"dryRun": true}));
    env.fail([0]);
    env.run(minutes(10));
    assert_eq!((env.drained(), env.count_notices("WouldRepair")), (vec![0], 1));
    assert!(!env.requests.iter().any(|(_, request)| matches!(request, Request::Repair(_))));
}

#[test]
fn a_dry_run_of_everything_rehearses_the_restart_and_the_first_step() {
    let mut env = fleet(&["reboot"], json!({"dryRun": true, "agent": {"restart": {"after": "5s"}}}));
    env.fail([0]);
    env.run(minutes(10));
    assert_eq!(["WouldRestart", "WouldRepair"].map(|reason| env.count_notices(reason)), [1, 1]);
    assert!(env.is_clean() && env.remedies.is_empty());
}

#[test]
fn doubtful_evidence_neither_restarts_nor_repairs() {
    let agent = json!({"daemonSet": null, "condition": {"type": "Problem", "healthy": "False"}});
    let mut env = fleet(&["reboot"], json!({"agent": agent}));
    env.pause(Pause { action: Some(Action::Repair), ..Pause::default() });
    env.fail([0]);
    env.run(minutes(2));
    env.edit_node(&env.name(0), |node| {
        node.conditions.iter_mut().filter(|it| &*it.kind == "Problem").for_each(|it| it.status = Status::Unknown);
    });
    env.resume(None);
    env.run(minutes(5));
    assert_eq!((env.blocked(0), env.is_cordoned(0)), (Some(NodeWait::DoubtfulEvidence.into()), false));
}

#[test]
fn an_agent_for_other_nodes_with_the_same_handler_spends_none_of_its_caps() {
    let second = json!({"name": "other", "daemonSet": "system/cni", "nodeSelector": "gpu", "taint": {}, "evict": {},
        "repair": {"steps": [step("reboot")], "maxNodesPerHour": 1}});
    let mut env = fleet(&["reboot"], json!({"agent": {"nodeSelector": "!gpu"}, "second": second}));
    env.label(&env.name(0), "gpu", None);
    env.fail([0]);
    env.run_until(|env| !env.remedies.is_empty());
    let report = env.report();
    assert_eq!(
        (report.levels[0].hourly_cap.unwrap().used, report.agents[1].repair.as_ref().unwrap().in_repair),
        (0, 0)
    );
}
