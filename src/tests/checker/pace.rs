//! Promises 1 and 5: rates and caps, counted across restarts.

use std::{collections::BTreeSet, time::Duration};

use super::{Checker, Observed, Violation, promise};
use crate::{
    config::{Config, Limit},
    model::{Action, Time, Uid},
};

/// A node that left a queue. A drain's start cannot be seen from outside, only bounded: it is no
/// earlier than the node was due, and no later than its first eviction.
pub struct Start {
    pub node: Uid,
    pub earliest: Time,
}

/// Turns a cap on nodes into a number.
pub fn cap(limit: Limit, nodes: usize) -> usize {
    match limit {
        Limit::Count(count) => count,
        Limit::Share(share) => (share.as_f64() * nodes as f64 - 1e-9).ceil() as usize,
        Limit::Auto | Limit::Unlimited => usize::MAX,
    }
}

impl Checker {
    /// Checks the rate. The new start must have been added already.
    pub(super) fn check_rate(&self, observed: &Observed, action: Action, now: Time) -> Result<(), Violation> {
        let starts = if action == Action::Taint { &self.taint_starts } else { &self.drain_starts };
        let allowance = |config: &Config, since: Time, bucket_empty: bool| {
            let (rate, burst) = match action {
                Action::Taint => (config.taint.nodes_per_second, config.taint.burst),
                Action::Evict => (config.evict.nodes_per_second, config.evict.burst),
            };
            // A pass may spend what has accrued since the one before.
            let accrued = rate * (now.since(since) + config.sync_period).as_secs_f64();
            (accrued, if bucket_empty { 0.0 } else { f64::from(burst) })
        };
        let windows =
            starts.iter().map(|start| (start.earliest, false)).chain([(self.open_from(observed, action), true)]);
        for (since, bucket_empty) in windows {
            let allowances = self.configs_since(since).map(|config| allowance(config, since, bucket_empty));
            let (accrued, burst) =
                allowances.fold((0.0, 0.0), |most: (f64, f64), one| (most.0.max(one.0), most.1.max(one.1)));
            let edits = self.configs_since(since).count() as f64;
            let (started, allowed) =
                (starts.iter().filter(|start| start.earliest >= since).count(), accrued + burst * edits);
            let is_within_rate = started as f64 <= allowed + 1e-6;
            promise!(
                1,
                now,
                is_within_rate,
                "{action}: {started} nodes in {:?}; the rate allows {allowed:.2}",
                now.since(since)
            );
        }
        Ok(())
    }

    /// Checks the hourly cap. The new start must not have been added yet.
    pub(super) fn check_hourly_cap(&self, start: &Start, now: Time) -> Result<(), Violation> {
        let recent = self.drain_starts.iter().filter(|other| now.since(other.earliest) < Duration::from_hours(1));
        let mut nodes: BTreeSet<&Uid> = recent.map(|other| &other.node).collect();
        let caps =
            self.configs_since(start.earliest).map(|config| cap(config.evict.max_nodes_per_hour, self.most_nodes));
        let most = caps.max().unwrap_or(0);
        let counted_before = self.drain_starts.iter().any(|other| other.node == start.node);
        nodes.insert(&start.node);
        let has_room = counted_before || nodes.len() <= most;
        promise!(1, now, has_room, "{} nodes drained within an hour; the cap is {most}", nodes.len());
        Ok(())
    }
}
