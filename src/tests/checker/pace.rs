//! Promises 1 and 5: rates and caps at all three levels, counted across restarts.

use std::{collections::BTreeSet, time::Duration};

use super::{Checker, Observed, Reached, Violation, levels::Level, promise};
use crate::{
    config::{Agent, Config, Limit},
    model::{Action, Node, Time, Uid},
};

/// A node that left a queue. A drain's start cannot be seen from outside, only bounded: it is no
/// earlier than the node was due, and no later than its first eviction.
pub struct Start {
    pub node: Uid,
    pub earliest: Time,
    /// The levels at which it has certainly spent a token and a share of the cap.
    pub levels: Vec<Level>,
}

/// Turns a cap on nodes into a number.
pub fn cap(limit: Option<Limit>, nodes: usize) -> usize {
    match limit {
        Some(Limit::Count(count)) => count,
        Some(Limit::Share(share)) => (share.as_f64() * nodes as f64 - 1e-9).ceil() as usize,
        None | Some(Limit::Auto | Limit::Unlimited) => usize::MAX,
    }
}

/// A level's rate and burst. With neither key it has no bucket of its own.
fn pace(config: &Config, action: Action, level: &Level) -> (f64, f64) {
    let (own, fleet) = (level.keys(config, action), Level::Fleet.keys(config, action));
    match (own.rate, own.burst) {
        (None, None) => (f64::INFINITY, 0.0),
        (rate, burst) => (rate.or(fleet.rate).unwrap_or_default(), burst.unwrap_or(1).into()),
    }
}

impl Checker {
    /// Checks the hourly caps and the rates, with one more node leaving the action's queue.
    pub(super) fn check_start(
        &mut self,
        observed: &Observed,
        action: Action,
        start: Start,
        now: Time,
    ) -> Result<(), Violation> {
        self.check_hourly_caps(action, &start, now)?;
        let config = self.config();
        self.reached.extend(start.levels.iter().filter_map(|level| Reached::limit(&config, action, level)));
        self.starts[action as usize].push(start);
        self.check_rates(observed, action, now)
    }

    /// A start for a node that became due no earlier than `earliest`. The node may have been in another pool since.
    pub(super) fn start_since(&self, earliest: Time, node: &Node, agent: Option<&Agent>) -> Start {
        let mut levels = Level::all(&self.config(), &node.labels, agent);
        for config in self.configs_since(earliest) {
            for labels in &self.labels[&node.name] {
                levels.retain(|level| Level::all(config, labels, agent).contains(level));
            }
        }
        Start { node: node.uid.clone(), earliest, levels }
    }

    /// Checks the rates of the start that was added last.
    fn check_rates(&self, observed: &Observed, action: Action, now: Time) -> Result<(), Violation> {
        let all = &self.starts[action as usize];
        for level in all.last().iter().flat_map(|start| &start.levels) {
            let starts = all.iter().filter(|start| start.levels.contains(level)).map(|start| start.earliest);
            let periods = starts.clone().map(|since| (since, false)).chain([(self.open_from(observed, action), true)]);
            for (since, bucket_empty) in periods {
                let (mut accrued, mut burst, mut edits) = (0.0_f64, 0.0_f64, 0.0);
                for config in self.configs_since(since) {
                    let (rate, own_burst) = pace(config, action, level);
                    // A pass may spend what has accrued since the one before.
                    accrued = accrued.max(rate * (now.since(since) + config.sync_period).as_secs_f64());
                    (burst, edits) = (burst.max(own_burst), edits + 1.0);
                }
                let allowed = accrued + if bucket_empty { 0.0 } else { burst * edits };
                let (started, period) = (starts.clone().filter(|at| *at >= since).count(), now.since(since));
                let is_within = started as f64 <= allowed + 1e-6;
                promise!(
                    1,
                    now,
                    is_within,
                    "{action}: {started} nodes in {period:?}; the rate of {level:?} allows {allowed:.2}"
                );
            }
        }
        Ok(())
    }

    /// Checks the hourly caps. The new start must not have been added yet.
    fn check_hourly_caps(&self, action: Action, start: &Start, now: Time) -> Result<(), Violation> {
        let earlier = &self.starts[action as usize];
        let counted_before = earlier.iter().any(|other| other.node == start.node);
        for level in start.levels.iter().filter(|_| !counted_before) {
            let caps = |since| self.configs_since(since).map(|config| level.keys(config, action).hourly);
            // What a level has spent may be forgotten while it is missing from the configuration.
            let counts = |other: &&Start| {
                now.since(other.earliest) < Duration::from_hours(1)
                    && other.levels.contains(level)
                    && caps(other.earliest).all(|cap| cap.is_some())
            };
            let others: BTreeSet<&Uid> = earlier.iter().filter(counts).map(|other| &other.node).collect();
            let (started, most) = (others.len() + 1, caps(start.earliest).map(|it| cap(it, self.most_nodes)).max());
            let has_room = Some(started) <= most;
            promise!(1, now, has_room, "{action}: {started} nodes within an hour; the cap of {level:?} is {most:?}");
        }
        Ok(())
    }
}
