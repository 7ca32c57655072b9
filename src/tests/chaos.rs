//! Random fleets, configurations and faults, each from one seed.
//!
//! `FLEETWARDEN_SEEDS=0..10000` picks the seeds. A single one, `FLEETWARDEN_SEEDS=17`, is replayed
//! with a trace of all that happens.

pub mod convergence;
mod faults;
mod levels;
mod progress;
mod repairs;
mod setup;

use std::{
    ops::Range,
    panic,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use super::prelude::*;

const DEFAULT_SEEDS: Range<u64> = 0..200;

fn run_with_faults(seed: u64, disabled: Option<Safeguard>, trace: bool) -> (TestEnv, Result<(), Violation>) {
    let mut env = setup::build(seed);
    (env.trace, env.faults.disabled_safeguard) = (trace, disabled);
    env.log(|| format!("{:?}\n{:?}", env.config().all_settings(), env.faults));
    let result = faults::inject(&mut env);
    (env, result)
}

/// What the runs did. The test checks these numbers, so that it cannot pass when nothing happens.
#[derive(Default)]
struct Totals {
    /// The changes of taint, the evictions, the restarts and the repair steps.
    actions: [usize; 4],
    failures: Vec<u64>,
}

fn try_seeds(next: &AtomicU64, end: u64, trace: bool) -> Totals {
    let mut totals = Totals::default();
    for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end) {
        let run = panic::catch_unwind(|| {
            let (mut env, result) = run_with_faults(seed, None, trace);
            let restarts = env.remedies.iter().filter(|(.., remedy)| *remedy == Remedy::Restart).count();
            let done = [env.taints.len(), env.evictions.len(), restarts, env.remedies.len() - restarts];
            result.and_then(|()| convergence::converge(&mut env)).map(|()| done)
        });
        match run.map_or(Err("it panicked".into()), |result| result.map_err(|violation| violation.to_string())) {
            Ok(done) => totals.actions.iter_mut().zip(done).for_each(|(sum, count)| *sum += count),
            Err(failure) => {
                println!("FLEETWARDEN_SEEDS={seed}: {failure}");
                totals.failures.push(seed);
            }
        }
    }
    totals
}

pub fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FLEETWARDEN_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("FLEETWARDEN_SEEDS is a seed, or a range such as 0..10000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn the_promises_hold_under_random_faults_and_all_converges_afterwards() {
    let seeds = chosen_seeds();
    let (count, next) = (seeds.clone().count(), AtomicU64::new(seeds.start));
    let per_thread: Vec<Totals> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(|| try_seeds(&next, seeds.end, count == 1))).collect();
        workers.into_iter().map(|worker| worker.join().expect("panics are caught")).collect()
    });
    let failures: Vec<&u64> = per_thread.iter().flat_map(|totals| &totals.failures).collect();
    assert!(failures.is_empty(), "{} of {count} seeds failed: {failures:?}", failures.len());
    let sums: [usize; 4] = std::array::from_fn(|index| per_thread.iter().map(|it| it.actions[index]).sum());
    let [taints, evictions, restarts, steps] = sums;
    println!(
        "{count} seeds passed: {taints} changes of taint, {evictions} evictions, {restarts} restarts, {steps} steps"
    );
    let is_busy = taints.min(evictions) > count && restarts.min(steps) > count / 20;
    assert!(count > 0 && (count < 100 || is_busy), "too little happened to prove anything");
}

#[test]
fn a_seed_replays_exactly() {
    let requests = |seed| run_with_faults(seed, None, false).0.requests;
    let seed = DEFAULT_SEEDS.into_iter().find(|seed| requests(*seed).len() > 20).expect("a busy seed");
    assert_eq!(requests(seed), requests(seed));
}

/// The first violation that disabling the safeguard leads to. The same seed must pass with the safeguard in place.
fn caught(disabled: Safeguard) -> Violation {
    // Some limits rarely bind, and which seeds show them can change with the core. These showed the rare ones when
    // last tried, and they come first only to save time.
    const LIKELY_SEEDS: [u64; 11] = [0, 2, 5, 10, 11, 16, 42, 57, 60, 61, 235];
    let mut seeds = LIKELY_SEEDS.into_iter().chain(0..2000);
    let found = seeds.find_map(|seed| Some((seed, run_with_faults(seed, Some(disabled), false).1.err()?)));
    let (seed, violation) = found.expect("the checker notices");
    println!("seed {seed}: {violation}");
    assert_eq!(run_with_faults(seed, None, false).1, Ok(()));
    violation
}

#[test]
fn the_checker_catches_a_broken_brake() {
    let violation = caught(Safeguard::Setting(|config| {
        config.taint.disruption_threshold = Share::percent(100);
        config.evict.disruption_threshold = Share::percent(100);
    }));
    assert!(violation.promise == 1 && violation.what.contains("brake"), "{violation}");
}

#[test]
fn the_checker_catches_a_limit_that_is_ignored_at_any_level() {
    type Loosen = fn(&mut Config);
    let cases: [(Loosen, &str); 8] = [
        (|config| levels::edit(config, |taint, _| taint.disruption_threshold = None), "under the brake of"),
        (|config| levels::edit(config, |taint, _| taint.max_nodes = None), "others; the cap of"),
        (|config| levels::edit(config, |_, evict| evict.max_nodes_per_hour = None), "within an hour; the cap of"),
        (
            |config| {
                levels::edit(config, |taint, _| taint.nodes_per_second = taint.nodes_per_second.map(|rate| rate * 9.0))
            },
            "the rate of",
        ),
        (|config| levels::edit(config, |_, evict| evict.windows.0.clear()), "is outside its windows"),
        (|config| levels::edit(config, |_, evict| evict.dry_run = false), "is in dry run"),
        (|config| config.evict.windows.0.clear(), "Fleet is outside its windows"),
        (|config| config.pools.clear(), "Pool"),
    ];
    for (loosen, words) in cases {
        let violation = caught(Safeguard::Setting(loosen));
        assert!(violation.promise == 1 && violation.what.to_lowercase().contains(&words.to_lowercase()), "{violation}");
    }
}

#[test]
fn the_checker_catches_an_eviction_that_does_not_help() {
    fn edit_rules(config: &mut Config, edit: fn(&mut crate::config::EvictRule)) {
        config.agents.iter_mut().flat_map(|agent| &mut agent.evict).for_each(edit);
    }
    type Loosen = fn(&mut Config);
    let cases: [(Loosen, &str); 4] = [
        (|config| config.arbiter.room = config.arbiter.room.min(RoomPolicy::Check), "no placeholder"),
        (
            |config| {
                config.arbiter.room =
                    Some(config.arbiter.room).filter(|it| *it != RoomPolicy::Check).unwrap_or_default()
            },
            "has room",
        ),
        (|config| edit_rules(config, |rule| rule.await_completion = Duration::ZERO), "awaitCompletion"),
        (|config| edit_rules(config, |rule| rule.pods.include_last_attempt = true), "last attempt"),
    ];
    for (loosen, words) in cases {
        let violation = caught(Safeguard::Setting(loosen));
        assert!(violation.promise == 10 && violation.what.contains(words), "{violation}");
    }
}

#[test]
fn the_checker_catches_a_missing_uid_precondition() {
    let violation = caught(Safeguard::UidPrecondition);
    assert!(violation.promise == 2 && violation.what.contains("namesake"), "{violation}");
}

#[test]
fn the_checker_catches_a_recheck_that_is_not_live() {
    let violation = caught(Safeguard::Recheck);
    assert!(violation.promise == 2 && violation.what.contains("live read"), "{violation}");
}
