//! Disables one safeguard at a time, to show that the seeds reach it and that the checker notices.

use super::{levels, run_with_faults};
use crate::{config::EvictRule, tests::prelude::*};

/// Some seed must break the promise in these words, and must pass with the safeguard in place.
///
/// Some limits rarely bind, and which seeds show them can change with the core. `likely_seed` did when last tried, and
/// comes first only to save time. The test prints the seed that it had to search for.
#[track_caller]
fn assert_caught(likely_seed: u64, disabled: Safeguard, promise: u8, words: &str) {
    let is_caught = |seed: &u64| {
        let violation = run_with_faults(*seed, Some(disabled), false).1.err();
        violation.is_some_and(|violation| violation.promise == promise && violation.what.contains(words))
    };
    let seed = [likely_seed].into_iter().chain(0..2000).find(is_caught);
    let seed = seed.unwrap_or_else(|| panic!("the checker never says {words:?}"));
    if seed != likely_seed {
        println!("the likely seed for {words:?} is now {seed}");
    }
    assert_eq!(run_with_faults(seed, None, false).1, Ok(()));
}

/// A likely seed, what is taken from the controller's configuration, and the words of the violation.
type Case = (u64, fn(&mut Config), &'static str);

#[track_caller]
fn assert_each_is_caught(promise: u8, cases: &[Case]) {
    for (likely_seed, loosen, words) in cases {
        assert_caught(*likely_seed, Safeguard::Setting(*loosen), promise, words);
    }
}

fn edit_rules(config: &mut Config, edit: fn(&mut EvictRule)) {
    config.agents.iter_mut().flat_map(|agent| &mut agent.evict).for_each(edit);
}

#[test]
fn the_checker_catches_a_broken_brake() {
    let loosen = |config: &mut Config| {
        config.taint.disruption_threshold = Share::percent(100);
        config.evict.disruption_threshold = Share::percent(100);
    };
    assert_caught(0, Safeguard::Setting(loosen), 1, "brake");
}

#[test]
fn the_checker_catches_a_limit_that_is_ignored_at_any_level() {
    fn raise_rates(config: &mut Config) {
        levels::edit(config, |taint, _| taint.nodes_per_second = taint.nodes_per_second.map(|rate| rate * 9.0));
    }
    let cases: [Case; 8] = [
        (10, |config| levels::edit(config, |taint, _| taint.max_nodes = None), "others; the cap of"),
        (2, |config| levels::edit(config, |taint, _| taint.disruption_threshold = None), "under the brake of"),
        (235, |config| levels::edit(config, |_, evict| evict.max_nodes_per_hour = None), "within an hour; the cap of"),
        (0, raise_rates, "the rate of"),
        (42, |config| levels::edit(config, |_, evict| evict.windows.0.clear()), "is outside its windows"),
        (11, |config| levels::edit(config, |_, evict| evict.dry_run = false), "is in dry run"),
        (61, |config| config.evict.windows.0.clear(), "Fleet is outside its windows"),
        (0, |config| config.pools.clear(), "Pool"),
    ];
    assert_each_is_caught(1, &cases);
}

#[test]
fn the_checker_catches_an_overspent_budget_with_and_without_the_webhook() {
    assert_caught(108, Safeguard::BudgetBound, 1, "as the replica knows");
    assert_caught(23, Safeguard::BudgetBound, 1, "despite the webhook");
}

#[test]
fn the_checker_catches_the_eviction_of_a_pod_that_the_failure_does_not_harm() {
    let cases: [Case; 2] = [
        (54, |config| edit_rules(config, |rule| rule.pods.using_resource = None), "no fresh live read"),
        (4, |config| edit_rules(config, |rule| rule.pods.only_unready = false), "no fresh live read"),
    ];
    assert_each_is_caught(2, &cases);
}

#[test]
fn the_checker_catches_an_eviction_that_does_not_help() {
    fn skip_check(config: &mut Config) {
        config.arbiter.room = Some(config.arbiter.room).filter(|it| *it != RoomPolicy::Check).unwrap_or_default();
    }
    let cases: [Case; 4] = [
        (5, |config| config.arbiter.room = config.arbiter.room.min(RoomPolicy::Check), "no placeholder"),
        (60, skip_check, "has room"),
        (5, |config| edit_rules(config, |rule| rule.await_completion = Duration::ZERO), "awaitCompletion"),
        (16, |config| edit_rules(config, |rule| rule.pods.include_last_attempt = true), "last attempt"),
    ];
    assert_each_is_caught(10, &cases);
}

#[test]
fn the_checker_catches_a_missing_uid_precondition() {
    assert_caught(132, Safeguard::UidPrecondition, 2, "namesake");
}

#[test]
fn the_checker_catches_a_recheck_that_is_not_live() {
    assert_caught(57, Safeguard::Recheck, 2, "live read");
}
