//! Random fleets, configurations and faults, each from one seed.
//!
//! `FLEETWARDEN_SEEDS=0..10000` picks the seeds. A single one, `FLEETWARDEN_SEEDS=17`, is replayed
//! with a trace of all that happens.

mod budgets;
pub mod convergence;
mod faults;
mod filters;
mod levels;
mod planted;
mod progress;
mod repairs;
mod setup;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use super::{checker::Reached, prelude::*};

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
    /// A case is listed once for each seed that reached it.
    reached: Vec<Reached>,
    failures: Vec<u64>,
}

fn try_seeds(next: &AtomicU64, end: u64, trace: bool) -> Totals {
    let mut totals = Totals::default();
    for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end) {
        let run = panic::catch_unwind(|| {
            let (mut env, result) = run_with_faults(seed, None, trace);
            let restarts = env.remedies.iter().filter(|(.., remedy)| *remedy == Remedy::Restart).count();
            let done = [env.taints.len(), env.evictions.len(), restarts, env.remedies.len() - restarts];
            let reached = env.reached().clone();
            result.and_then(|()| convergence::converge(&mut env)).map(|()| (done, reached))
        });
        match run.map_or(Err("it panicked".into()), |result| result.map_err(|violation| violation.to_string())) {
            Ok((done, reached)) => {
                totals.actions.iter_mut().zip(done).for_each(|(sum, count)| *sum += count);
                totals.reached.extend(reached);
            }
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

    let seeds_with = |case| per_thread.iter().flat_map(|totals| &totals.reached).filter(|it| **it == case).count();
    let reached: BTreeMap<Reached, usize> = Reached::every_case().map(|case| (case, seeds_with(case))).collect();
    println!("the seeds that reached each case: {reached:?}");
    let is_complete = reached.values().all(|seeds| *seeds > 0);
    assert!(is_complete || count < DEFAULT_SEEDS.count(), "no seed reached some case");
}

#[test]
fn a_seed_replays_exactly() {
    let requests = |seed| run_with_faults(seed, None, false).0.requests;
    let seed = DEFAULT_SEEDS.into_iter().find(|seed| requests(*seed).len() > 20).expect("a busy seed");
    assert_eq!(requests(seed), requests(seed));
}
