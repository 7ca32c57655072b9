//! A limit on the number of nodes that an action may take. A share limits both the fleet and each agent's own nodes.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    config::Config,
    model::{Action, NodeWait, Refusal, Uid},
    node::AgentId,
    state::{Ledger, Scope, ScopeKind},
};

/// The default limits nothing.
#[derive(Default)]
pub struct Cap {
    pub fleet: Usage,
    pub agents: BTreeMap<AgentId, Usage>,
}

#[derive(Default)]
pub struct Usage {
    pub used: usize,
    /// What the limit is, and the reason to give when it is reached. `None` is unlimited.
    limit: Option<(usize, NodeWait)>,
    nodes: BTreeSet<Uid>,
}

impl Usage {
    pub fn new(action: Action, used: usize, limit: Option<usize>) -> Self {
        // Every drain of the last hour is in the ledger, so no hourly cap can be higher than the ledger's room.
        let (reason, most) = match action {
            Action::Taint => (NodeWait::TaintCap, usize::MAX),
            Action::Evict => (NodeWait::HourlyCap, Ledger::MAX_DRAINS),
        };
        Self { used, limit: limit.map(|limit| (limit.min(most), reason)), nodes: BTreeSet::new() }
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|(limit, _)| limit)
    }

    /// A node that is already counted costs nothing more, unless the limit has shrunk below what is used.
    fn check(&self, node: &Uid, place: std::fmt::Arguments<'_>) -> Result<(), Refusal> {
        match self.limit {
            Some((limit, reason)) if self.used + usize::from(!self.nodes.contains(node)) > limit => {
                Err(reason.because(format_args!("{} of {limit} used {place}", self.used)))
            }
            _ => Ok(()),
        }
    }
}

impl Cap {
    /// An unused cap. `total` gives the number of nodes in a scope, of which a share is taken.
    pub fn new(action: Action, config: &Config, total: impl Fn(&Scope) -> usize) -> Self {
        let usage = |scope: Scope| Usage::new(action, 0, config.limits(action).cap.of_nodes(total(&scope)));
        let of_agent = |id: &AgentId| (id.clone(), usage(Scope::new(ScopeKind::Agent, id.clone())));
        Self { fleet: usage(Scope::fleet()), agents: config.agents_with(action).map(|it| of_agent(&it.name)).collect() }
    }

    pub fn check(&self, node: &Uid, agent: &AgentId) -> Result<(), Refusal> {
        self.fleet.check(node, format_args!("in the fleet"))?;
        self.agents.get(agent).map_or(Ok(()), |usage| usage.check(node, format_args!("for agent {agent}")))
    }

    pub fn spend(&mut self, node: &Uid, agent: &AgentId) {
        for usage in self.agents.get_mut(agent).into_iter().chain([&mut self.fleet]) {
            usage.used += usize::from(usage.nodes.insert(node.clone()));
        }
    }
}
