//! A limit on nodes. A share binds both the fleet and each agent's own nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::brake::Brake;
use crate::{
    config::{Agent, Limit},
    model::{Name, Reason, Refusal, Uid},
};

/// The use of a cap, as the report shows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CapUse {
    pub used: usize,
    pub limit: Option<usize>,
}

pub struct Cap<'a> {
    limit: Limit,
    brake: &'a Brake,
    reason: Reason,
    /// The most that can be remembered, and so allowed, under any limit but `unlimited`.
    ceiling: usize,
    nodes: BTreeSet<Uid>,
    by_agent: BTreeMap<Name, BTreeSet<Uid>>,
}

impl<'a> Cap<'a> {
    pub fn new(limit: Limit, ceiling: usize, brake: &'a Brake, reason: Reason) -> Self {
        Self { limit, brake, reason, ceiling, nodes: BTreeSet::new(), by_agent: BTreeMap::new() }
    }

    pub fn spend(&mut self, node: &Uid, agent: &Name) {
        self.nodes.insert(node.clone());
        self.by_agent.entry(agent.clone()).or_default().insert(node.clone());
    }

    fn limit(&self, agent: Option<&Agent>) -> Option<usize> {
        self.limit.of_nodes(self.brake.total(agent)).map(|limit| limit.min(self.ceiling))
    }

    /// A node that is already counted costs nothing more, unless the cap has shrunk below its use.
    pub fn check(&self, node: &Uid, agent: &Agent) -> Result<(), Refusal> {
        let over = |nodes: Option<&BTreeSet<Uid>>, limit: Option<usize>| {
            let used = nodes.map_or(0, BTreeSet::len);
            let needed = used + usize::from(!nodes.is_some_and(|nodes| nodes.contains(node)));
            limit.filter(|limit| needed > *limit).map(|limit| (used, limit))
        };
        if let Some((used, limit)) = over(Some(&self.nodes), self.limit(None)) {
            return Err(self.reason.because(format_args!("{used} of {limit} used in the fleet")));
        }
        match over(self.by_agent.get(&agent.name), self.limit(Some(agent))) {
            Some((used, limit)) => {
                Err(self.reason.because(format_args!("{used} of {limit} used for agent {}", agent.name)))
            }
            None => Ok(()),
        }
    }

    pub fn usage(&self) -> CapUse {
        CapUse { used: self.nodes.len(), limit: self.limit(None) }
    }
}
