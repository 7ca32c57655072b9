//! The most that rates and caps allow. The brake is left out: it stops failures that come together,
//! and not ones that take turns.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{coverage::Coverage, pods::Census};
use crate::config::{Agent, Config, Limit};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorstCase {
    pub seconds: u64,
    /// Newly tainted, and still so at the end.
    pub nodes_tainted: usize,
    pub nodes_drained: usize,
    /// The movable pods that are now on that many of the fullest nodes.
    pub pods_removed: usize,
}

impl WorstCase {
    /// `window` is at most the hour that `maxNodesPerHour` covers.
    pub(super) fn within(window: Duration, coverage: &[Coverage], pods: &Census, config: &Config) -> Self {
        let Config { taint, evict, arbiter, .. } = config;
        let tokens = |rate: f64, burst: u32| match rate {
            0.0 => 0,
            // A product such as 0.29 x 600 can fall just short of its whole number.
            _ => burst as usize + (rate * window.as_secs_f64() + 1e-6) as usize,
        };
        let may_taint = capped(coverage, |agent| agent.taint.is_some(), taint.max_nodes);
        let may_drain = capped(coverage, |agent| agent.evict.is_some(), evict.max_nodes_per_hour);
        let nodes_drained = may_drain.min(tokens(evict.nodes_per_second, evict.burst));

        let mut fullest = pods.per_node();
        fullest.sort_by_key(|pods| Reverse(*pods));
        let in_flight = [arbiter.max_migrating, arbiter.max_migrating_per_node, arbiter.max_migrating_per_namespace];
        let stopped = in_flight.iter().any(|limit| limit.of_pods(1) == Some(0));
        Self {
            seconds: window.as_secs(),
            nodes_tainted: may_taint.min(tokens(taint.nodes_per_second, taint.burst)),
            nodes_drained,
            pods_removed: if stopped { 0 } else { fullest.iter().take(nodes_drained).sum() },
        }
    }
}

/// A cap binds both the nodes of all agents that act, and each agent's own.
fn capped(coverage: &[Coverage], acts: fn(&Agent) -> bool, cap: Limit) -> usize {
    let allowed = |total: usize| cap.of_nodes(total).map_or(total, |limit| limit.min(total));
    let acting = || coverage.iter().filter(|covered| acts(covered.agent));
    let all: BTreeSet<_> = acting().flat_map(|covered| &covered.nodes).map(|node| &node.name).collect();
    allowed(all.len()).min(acting().map(|covered| allowed(covered.nodes.len())).sum())
}
