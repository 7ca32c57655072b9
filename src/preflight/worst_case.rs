//! The most that rates and caps allow. The brake is left out, because it stops only failures that come together,
//! and not those that come one after another.

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{Census, Coverage};
use crate::{
    config::{Agent, Config},
    model::Action,
    policy::{Cap, Usage},
    state::{Scope, ScopeKind},
};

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
        let [nodes_tainted, nodes_drained] = Action::ALL.map(|action| {
            let (limits, seconds) = (config.limits(action), window.as_secs_f64());
            // A product such as 0.29 x 600 can fall just short of its whole number.
            let tokens = limits.burst as usize + (limits.nodes_per_second * seconds + 1e-6) as usize;
            if limits.nodes_per_second > 0.0 { most_under_cap(action, coverage, config).min(tokens) } else { 0 }
        });

        let arbiter = &config.arbiter;
        let mut fullest = pods.per_node();
        fullest.sort_by_key(|pods| Reverse(*pods));
        let in_flight = [arbiter.max_migrating, arbiter.max_migrating_per_node, arbiter.max_migrating_per_namespace];
        let stopped = in_flight.iter().any(|limit| limit.of_pods(1) == Some(0));
        Self {
            seconds: window.as_secs(),
            nodes_tainted,
            nodes_drained,
            pods_removed: if stopped { 0 } else { fullest.iter().take(nodes_drained).sum() },
        }
    }
}

/// The most nodes that the action's cap allows, in the fleet and summed over the agents.
fn most_under_cap(action: Action, coverage: &[Coverage], config: &Config) -> usize {
    let total = |scope: &Scope| {
        let is_counted = |agent: &Agent| agent.has(action) && (*scope == Scope::fleet() || agent.name == scope.name);
        let nodes = coverage.iter().filter(|covered| is_counted(covered.agent)).flat_map(|covered| &covered.nodes);
        nodes.map(|node| &node.name).collect::<BTreeSet<_>>().len()
    };
    let cap = Cap::new(action, config, total);
    let allowed = |usage: &Usage, scope: Scope| usage.limit().unwrap_or(usize::MAX).min(total(&scope));
    let by_agents = cap.agents.iter().map(|(id, usage)| allowed(usage, Scope::new(ScopeKind::Agent, id.clone())));
    allowed(&cap.fleet, Scope::fleet()).min(by_agents.sum())
}
