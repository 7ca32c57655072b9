//! Random pools, windows, dry runs and limits of pools and agents.

use fastrand::Rng;

use super::setup::{one_in, pick};
use crate::{
    config::{Arbiter, EvictLimits, Pool, TaintLimits, Windows},
    tests::prelude::*,
};

pub const POOL_LABEL: &str = "pool";
/// A node with the value `none` belongs to a pool only if there is one that takes all the rest.
pub const POOL_VALUES: [&str; 3] = ["a", "b", "none"];

pub fn sometimes<T>(random: &mut Rng, value: T) -> Option<T> {
    one_in(random, 4).then_some(value)
}

/// Usually none. Otherwise a window that opens or closes within the first minutes, by the clocks of some time zone.
pub fn windows(random: &mut Rng) -> Windows {
    let zone = pick(random, ["UTC", "Asia/Kathmandu", "America/St_Johns"]);
    let clock =
        |minute| (EPOCH + minutes(minute)).timestamp().in_tz(zone).expect("a zone").strftime("%H:%M").to_string();
    let [from, to] = pick(random, [[0, 2], [1, 3], [2, 9], [2, 1]]).map(clock);
    let window = json!({"from": from, "to": to, "timeZone": zone});
    if one_in(random, 6) { config(json!({"evict": {"windows": [window]}})).evict.windows } else { Windows::default() }
}

pub fn taint_limits(random: &mut Rng) -> TaintLimits {
    let rate = if one_in(random, 12) { 0.0 } else { pick(random, [0.02, 0.05, 0.5]) };
    let (burst, threshold) = (random.u32(1..3), Share::percent(pick(random, [10, 30, 90])));
    let cap = pick(random, [Limit::Count(1), Limit::Count(1), Limit::Count(2), Limit::Share(Share::percent(10))]);
    TaintLimits {
        nodes_per_second: sometimes(random, rate),
        burst: sometimes(random, burst),
        disruption_threshold: sometimes(random, threshold),
        max_nodes: sometimes(random, cap),
        dry_run: one_in(random, 25),
    }
}

pub fn evict_limits(random: &mut Rng) -> EvictLimits {
    let TaintLimits { nodes_per_second, burst, disruption_threshold, max_nodes, .. } = taint_limits(random);
    let (windows, dry_run) = (windows(random), one_in(random, 10));
    EvictLimits { nodes_per_second, burst, disruption_threshold, max_nodes_per_hour: max_nodes, windows, dry_run }
}

/// Each name is new, so a pool whose selector was there before has been renamed.
pub fn pools(random: &mut Rng) -> Vec<Pool> {
    let selectors = pick(random, [&[][..], &[], &["pool=a"], &["pool=a", "pool=b"], &["pool=b", ""]]);
    let pool = |selector: &&str| Pool {
        name: format!("pool-{}", random.u32(..)).into(),
        node_selector: selector.parse().expect("a selector"),
        dry_run: one_in(random, 15),
        taint: taint_limits(random),
        evict: evict_limits(random),
        ..Pool::default()
    };
    selectors.iter().map(pool).collect()
}

/// Changes the limits of every pool and agent.
pub fn edit(config: &mut Config, change: fn(&mut TaintLimits, &mut EvictLimits)) {
    config.pools.iter_mut().for_each(|pool| change(&mut pool.taint, &mut pool.evict));
    for agent in &mut config.agents {
        let mut absent = EvictLimits::default();
        let evict = agent.evict.as_mut().map_or(&mut absent, |rule| &mut rule.limits);
        agent.taint.iter_mut().for_each(|rule| change(&mut rule.limits, evict));
    }
}

/// Leaves the pools in place, with nothing that could keep one sick node waiting.
pub fn lift(config: &mut Config) {
    edit(config, |taint, evict| (*taint, *evict) = Default::default());
    config.pools.iter_mut().for_each(|pool| pool.dry_run = false);
    config.agents.iter_mut().for_each(|agent| agent.dry_run = false);
    (config.dry_run, config.taint.dry_run, config.evict.dry_run) = (false, false, false);
    config.evict.windows = Windows::default();
}

/// Loosens whatever would keep most failing nodes from being drained, for the seeds that are about what comes then.
pub fn let_drains_through(config: &mut Config) {
    lift(config);
    (config.taint.nodes_per_second, config.evict.nodes_per_second) = (1.0, 1.0);
    (config.taint.max_nodes, config.evict.max_nodes_per_hour) = (Limit::Unlimited, Limit::Unlimited);
    (config.taint.disruption_threshold, config.evict.disruption_threshold) = (Share::percent(80), Share::percent(80));
    config.arbiter = Arbiter {
        stuck_after: config.arbiter.stuck_after,
        max_unavailable_per_workload: Limit::Unlimited,
        ..Arbiter::default()
    };
}
