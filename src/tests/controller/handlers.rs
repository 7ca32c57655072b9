//! Several handlers for one agent, the drivers' handlers, `expect` and `maxAge`.

use super::*;
use crate::controller::Need;

const DRIVER: &str = "a.example.com";

/// Twenty nodes with working kubelets, and an agent with these handlers beside or in place of its DaemonSet.
fn fleet(handlers: Value) -> TestEnv {
    TestEnv::generated_for(config(json!({"agent": handlers})), 20, 1, |_| Vec::new())
}

fn cause(env: &TestEnv, node: usize) -> Option<String> {
    env.agent(node)?.cause.map(|cause| cause.to_string())
}

fn break_last_handler(env: &mut TestEnv, broken: bool) {
    let (node, handler) = (env.name(0), env.config().agents[0].handlers.iter().last().unwrap().clone());
    env.cluster.set_broken(&node, &handler, broken);
}

#[test]
fn a_ready_pod_does_not_hide_a_missing_driver() {
    for (key, words) in [("csiDriver", "CSINode lacks driver"), ("deviceDriver", "no ResourceSlice of driver")] {
        for daemon_set in [json!("system/cni"), Value::Null] {
            let mut env = fleet(json!({key: DRIVER, "daemonSet": daemon_set}));
            break_last_handler(&mut env, true);
            env.run(seconds(40));
            assert!(cause(&env, 0).unwrap().contains(words));
            assert_eq!((env.tainted(), env.blocked(0)), (vec![0], Some(NodeWait::DoubtfulEvidence.into())));
            env.run(seconds(60));
            assert_eq!(env.drained(), [0]);
            break_last_handler(&mut env, false);
            env.run(seconds(40));
            assert_eq!(env.tainted(), [0; 0]);
        }
    }
}

#[test]
fn a_driver_that_was_never_seen_on_a_node_evicts_only_where_the_agents_pod_is_expected() {
    for (daemon_set, drained) in [(json!("system/cni"), vec![0]), (Value::Null, vec![])] {
        let mut env = fleet(json!({"csiDriver": DRIVER, "daemonSet": daemon_set}));
        break_last_handler(&mut env, true);
        env.restart();
        env.run(minutes(3));
        assert_eq!((env.tainted(), env.drained()), (vec![0], drained));
    }
}

#[test]
fn a_kubelet_restart_evicts_nothing_however_short_the_waits_are() {
    for handler in [json!({"deviceDriver": DRIVER}), json!({"resource": {"name": GPU, "expect": 8}})] {
        let mut keys = json!({"daemonSet": null, "taint": {"after": "0s"}, "evict": {"after": "0s"}});
        handler.as_object().unwrap().iter().for_each(|(key, value)| keys[key] = value.clone());
        let mut env = fleet(keys);
        env.cluster.restart_kubelet(&env.name(0));
        env.run(minutes(2));
        assert_eq!((env.ever_tainted(), env.tainted(), env.drained()), (vec![0], vec![], vec![]));
    }
}

#[test]
fn a_driver_that_a_live_read_finds_stops_the_eviction() {
    for (key, kind) in [("csiDriver", Kind::CsiNode), ("deviceDriver", Kind::ResourceSlice)] {
        let mut env = fleet(json!({key: DRIVER, "evict": {"after": "1m"}}));
        break_last_handler(&mut env, true);
        env.run(seconds(95));
        env.silence(kind, seconds(40));
        break_last_handler(&mut env, false);
        env.run(seconds(35));
        let pod = env.explain(0).pods.remove(0);
        assert_eq!((pod.state.reason, env.drained()), (RequestError::RecheckFailed.into(), vec![]));
    }
}

#[test]
fn a_kind_is_watched_only_while_a_handler_reads_it_and_no_node_fails_before_it_is_listed() {
    let mut env = TestEnv::passive(5, json!({}));
    let needs =
        |env: &TestEnv| [Kind::CsiNode, Kind::ResourceSlice].map(|kind| env.controller().watch_plan().need(kind));
    assert_eq!(needs(&env), [Need::None, Need::None]);
    env.send(Input::Unwatched(Kind::CsiNode));
    env.reconfigure(json!({"agent": {"csiDriver": DRIVER}}));
    env.checks_promises = false;
    env.run(seconds(20));
    assert_eq!((needs(&env), env.status(0)), ([Need::Required, Need::None], Some(AgentStatus::Unknown)));

    env.send(Input::Watched(Change::Listed(Kind::CsiNode)));
    env.run(seconds(1));
    assert_eq!(env.status(0), Some(AgentStatus::Failing));
}

#[test]
fn a_cluster_without_dra_is_named_and_no_node_fails() {
    let mut env = TestEnv::passive(5, json!({}));
    env.checks_promises = false;
    env.put(Object::Gap(Kind::ResourceSlice, Gap::NotServed));
    env.reconfigure(json!({"agent": {"deviceDriver": DRIVER}}));
    env.fail([0]);
    env.run(minutes(1));
    let agent = env.report().agents.remove(0);
    assert!(agent.why_unknown().unwrap().contains("serves no ResourceSlices") && !agent.daemon_set_missing);
    assert_eq!((agent.unknown, agent.failing, env.count_notices("AgentUnknown")), (5, 0, 1));
}

#[test]
fn expect_makes_a_low_count_firm_and_a_daemon_set_says_where_a_count_is_expected() {
    let (count, label) = (json!({"name": GPU, "expect": 8}), json!({"name": GPU, "expect": {"label": "gpus"}}));
    let (set, none) = (json!("system/cni"), Value::Null);
    // The node is first seen with this capacity, and has the label `gpus=4`.
    for (daemon_set, resource, capacity, expected, is_drained) in [
        (&none, &count, Some(7.0), Some("7 nvidia.com/gpu, expected 8"), true),
        (&none, &count, Some(0.0), Some("0 nvidia.com/gpu, expected 8"), true),
        (&none, &count, None, None, false),
        (&none, &count, Some(9.0), None, false),
        (&set, &count, None, Some("0 nvidia.com/gpu, expected 8"), true),
        (&set, &json!(GPU), None, Some("the node has no nvidia.com/gpu"), false),
        (&none, &label, None, Some("0 nvidia.com/gpu, expected 4"), true),
        (&none, &label, Some(4.0), None, false),
    ] {
        let mut env = TestEnv::passive(20, json!({}));
        env.checks_promises = false;
        env.deploy("web", &["n0"]);
        (1..20).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
        capacity.inspect(|gpus| set_gpus(&mut env, "n0", *gpus, *gpus));
        env.label("n0", "gpus", Some("4"));
        env.reconfigure(json!({"agent": {"daemonSet": daemon_set, "resource": resource}}));
        env.run(minutes(2));
        assert_eq!(
            (cause(&env, 0).as_deref(), env.drained() == [0]),
            (expected, is_drained),
            "{resource} {capacity:?}"
        );
    }
}

#[test]
fn an_old_heartbeat_taints_and_never_evicts_and_a_wrong_clock_does_not_make_one_old() {
    let condition = json!({"type": "Bad", "healthy": "False", "maxAge": "5m"});
    let mut env = TestEnv::passive(20, json!({"agent": {"daemonSet": null, "condition": condition}}));
    env.checks_promises = false;
    env.deploy("web", &["n0"]);
    let report = |env: &mut TestEnv, node: &str, status, behind| {
        let heartbeat = Some(env.now() - behind);
        env.edit_node(node, |node| {
            node.conditions = vec![Condition { heartbeat, ..Condition::new("Bad", status, None) }]
        });
    };
    for round in 0..4 {
        (1..20).for_each(|index| report(&mut env, &format!("n{index}"), Status::False, minutes(round * 60)));
        if round == 0 {
            report(&mut env, "n0", Status::False, minutes(0));
        }
        env.run(minutes(4));
        assert_eq!(env.tainted(), if round == 0 { vec![] } else { vec![0] });
    }
    assert!(cause(&env, 0).unwrap().starts_with("condition Bad is False, but was last reported at"));
    assert_eq!((env.blocked(0), env.drained()), (Some(NodeWait::DoubtfulEvidence.into()), vec![]));

    report(&mut env, "n0", Status::True, minutes(60));
    env.run(minutes(1));
    assert_eq!(env.drained(), [0]);
}

#[test]
fn a_cause_quotes_the_cluster_within_a_bound() {
    let mut env = TestEnv::passive(5, json!({"agent": {"condition": {"type": "Bad", "healthy": "False"}}}));
    let detail = Some(format!("Hung: task\n{}", "x".repeat(500)).into());
    env.edit_node("n0", |node| node.conditions.push(Condition { detail, ..Condition::new("Bad", Status::True, None) }));
    let trouble = Some("container a: CrashLoopBackOff".into());
    env.put(Object::Pod(Pod { ready: false, trouble, ..agent_pod("cni", "n1") }));
    env.run(seconds(1));
    assert!(
        cause(&env, 0).is_some_and(|it| it.starts_with("condition Bad is True: Hung: task\\nxx") && it.len() == 240)
    );
    assert_eq!(cause(&env, 1).unwrap(), "pod system/cni-n1 is not Ready: container a: CrashLoopBackOff");
}

#[test]
fn an_edit_that_makes_old_doubt_firm_starts_the_countdown_to_a_drain() {
    let mut env = TestEnv::passive(20, json!({"agent": {"daemonSet": null, "resource": GPU}}));
    env.checks_promises = false;
    env.deploy("web", &["n0"]);
    (0..20).for_each(|index| set_gpus(&mut env, &format!("n{index}"), 8.0, 8.0));
    set_gpus(&mut env, "n0", 4.0, 4.0);
    env.run(minutes(3));
    env.reconfigure(json!({"agent": {"resource": {"name": GPU, "expect": 8}}}));
    env.run(seconds(19));
    assert_eq!((env.tainted(), env.drained()), (vec![0], vec![]));
    env.run(seconds(2));
    assert_eq!(env.drained(), [0]);
}
