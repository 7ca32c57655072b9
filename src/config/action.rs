//! The settings of an action, so that one piece of code can serve every action.

use super::{Agent, Config, Limit, Share};
use crate::model::Action;

#[derive(Clone, Copy)]
pub struct ActionLimits {
    pub nodes_per_second: f64,
    pub burst: u32,
    pub disruption_threshold: Share,
    /// `maxNodes` or `maxNodesPerHour`.
    pub cap: Limit,
}

impl Config {
    pub fn limits(&self, action: Action) -> ActionLimits {
        let Self { taint, evict, .. } = self;
        let (nodes_per_second, burst, disruption_threshold, cap) = match action {
            Action::Taint => (taint.nodes_per_second, taint.burst, taint.disruption_threshold, taint.max_nodes),
            Action::Evict => {
                (evict.nodes_per_second, evict.burst, evict.disruption_threshold, evict.max_nodes_per_hour)
            }
        };
        ActionLimits { nodes_per_second, burst, disruption_threshold, cap }
    }

    pub fn agents_with(&self, action: Action) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(move |agent| agent.has(action))
    }
}

impl Agent {
    pub fn has(&self, action: Action) -> bool {
        match action {
            Action::Taint => self.taint.is_some(),
            Action::Evict => self.evict.is_some(),
        }
    }
}
