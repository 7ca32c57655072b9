//! What the leader records, and the nodes that keep relapsing.

use super::*;
use crate::history::{Entry, Event, Past};

fn past(env: &TestEnv) -> Past {
    Past::of(env.history.iter().flat_map(|batch| batch.entries.clone()))
}

fn reasons(past: &Past, node: Option<&str>) -> Vec<String> {
    past.events.iter().filter(|event| event.node.as_deref() == node).map(|event| event.reason.to_string()).collect()
}

#[test]
fn a_failure_is_recorded_with_its_cause_its_times_and_what_was_done() {
    let mut env = web_on_failing_node(20, json!({}));
    let start = env.now();
    env.run(minutes(1));
    env.heal(0..1);
    env.run(minutes(2));
    let past = past(&env);
    let [failure] = &past.failures[..] else { panic!("{past:?}") };
    assert_eq!(
        (&*failure.node, &*failure.agent, failure.start, failure.end),
        ("n0", "cni", start, Some(start + minutes(1)))
    );
    assert!(failure.cause.contains("cni-n0"), "{failure:?}");
    assert_eq!(reasons(&past, Some("n0")), ["Tainted", "Draining", "Evicted", "Untainted"]);
    assert_eq!(past.events.iter().find_map(|event| event.pod.as_deref()), Some("app/web-0"));
    assert!(env.history.len() <= 5, "{} writes", env.history.len());
}

#[test]
fn a_failure_stays_open_under_its_agents_new_name() {
    let mut env = TestEnv::passive(20, json!({}));
    let start = env.now();
    env.fail(0..1);
    env.run(minutes(2));
    env.configure(|config| config.agents[0].name = "network".into());
    env.run(minutes(2));
    let past = past(&env);
    let open: Vec<_> = past.failures.iter().filter(|it| it.end.is_none()).map(|it| (&*it.agent, it.start)).collect();
    assert_eq!(open, [("network", start)]);
}

#[test]
fn a_failure_between_two_passes_and_one_whose_node_is_deleted_both_get_an_end() {
    let mut env = TestEnv::passive(20, json!({}));
    env.fail(0..2);
    env.heal(0..1);
    env.run(seconds(5));
    env.delete(Object::Node(env.node("n1")));
    env.run(minutes(2));
    let ends: Vec<_> = past(&env).failures.into_iter().map(|it| (it.node.to_string(), it.end.is_some())).collect();
    assert_eq!(ends, [("n0".into(), true), ("n1".into(), true)]);
}

#[test]
fn every_failure_of_an_outage_is_recorded_with_the_brake_and_each_long_wait_once() {
    let mut env = TestEnv::passive(300, json!({}));
    env.fail(0..300);
    env.set_paused(true);
    env.run(minutes(12));
    let past = past(&env);
    assert_eq!((past.failures.len(), reasons(&past, Some("n299"))), (300, vec![Event::WAITING.to_owned()]));
    for reason in ["Paused", "FleetDisrupted"] {
        assert!(reasons(&past, None).iter().any(|own| own == reason), "{reason}");
    }
}

#[test]
fn a_pods_long_wait_and_a_dry_runs_actions_are_recorded() {
    let mut env = web_on_failing_node(20, json!({}));
    env.put(Object::DisruptionBudget(budget("web", "web", 0)));
    env.run(minutes(7));
    let waits = past(&env).events.into_iter().filter(|event| &*event.reason == Event::WAITING);
    assert!(
        matches!(&Vec::from_iter(waits)[..], [wait] if wait.message.starts_with("the pod waits (DisruptionBudget)"))
    );

    let mut env = web_on_failing_node(20, json!({"dryRun": true}));
    env.run(minutes(2));
    assert_eq!(reasons(&past(&env), Some("n0")), ["WouldTaint", "WouldDrain", "WouldEvict"]);
}

#[test]
fn a_new_leader_continues_an_open_failure_and_closes_one_that_ended_unseen() {
    let mut env = TestEnv::passive(20, json!({"agent": {"taint": null, "evict": null}}));
    let start = env.now();
    env.fail(0..2);
    env.run(minutes(1));
    env.crash();
    env.heal(1..2);
    env.start_replica();
    env.run(minutes(1));
    let failures: Vec<_> =
        past(&env).failures.into_iter().map(|it| (it.start, it.end.is_some(), it.end_is_bound)).collect();
    assert_eq!(failures, [(start, false, false), (start, true, true)]);
}

#[test]
fn a_history_that_cannot_be_written_holds_no_action_and_loses_nothing_that_fits_the_queue() {
    let mut env = web_on_failing_node(20, json!({}));
    env.history_error = Some("forbidden".into());
    env.run(minutes(3));
    assert_eq!((env.removed_pods(), env.count_notices("HistoryUnwritable")), (vec!["web-0"], 1));
    assert_eq!(env.report().history_error.as_deref(), Some("forbidden"));
    env.history_error = None;
    env.run(minutes(1));
    assert_eq!((reasons(&past(&env), Some("n0")).len(), env.report().history_error), (3, None));
}

#[test]
fn a_stop_writes_what_is_left_and_history_can_be_switched_off() {
    for is_on in [true, false] {
        let mut env = web_on_failing_node(20, json!({"history": is_on}));
        env.run(seconds(11));
        let now = env.now();
        let entries = env.controller_mut().stop(now).history.map(|batch| batch.entries).unwrap_or_default();
        assert_eq!(entries.iter().any(|it| matches!(it, Entry::Event(event) if &*event.reason == "Tainted")), is_on);
        assert_eq!(env.history.is_empty(), !is_on);
    }
}

#[test]
fn a_node_that_is_tainted_three_times_in_a_day_is_named_across_a_restart_until_it_is_reset() {
    let mut env = TestEnv::passive(20, json!({}));
    for round in 0..3 {
        assert_eq!((env.report().relapsing, env.count_notices("Relapsing")), (vec![], 0), "round {round}");
        env.fail(0..1);
        env.run(seconds(20));
        env.heal(0..1);
        env.run(minutes(3));
        env.restart();
        env.run(seconds(10));
    }
    assert_eq!((env.report().relapsing, env.count_notices("Relapsing")), (vec!["n0".into()], 1));
    env.reset_node("n0");
    env.run(seconds(2));
    assert_eq!(env.report().relapsing, []);
}
