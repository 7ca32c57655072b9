//! All that the report and the ledger need from the whole roster, gathered in one walk.

use std::collections::{BTreeMap, BTreeSet};

use super::{Member, Standing};
use crate::{
    config::{Config, Handler},
    decide::{
        health::Health,
        state::{Ledger, SavedRelapses, SavedResource},
    },
    model::{Action, Name, Reason, Time, Uid},
};

/// Sorts tainted nodes first, and then by the oldest failure.
pub type Urgency = (bool, Time, Name);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub in_scope: usize,
    pub troubled: usize,
    pub draining: usize,
    /// In the configuration's order.
    pub agents: Vec<AgentCount>,
    /// Nodes that are due and not acted on.
    pub due: BTreeMap<Action, usize>,
    /// The same, by the agent's place in the configuration and by reason.
    pub blocked: BTreeMap<(Action, usize, Reason), usize>,
    pub most_urgent: BTreeSet<Urgency>,
    // Each begins with whether it is untainted: if a list fills up, tainted nodes matter most.
    relapses: BTreeSet<(bool, Uid, Name, u8)>,
    resources: BTreeSet<(bool, Uid, Name)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AgentCount {
    pub healthy: usize,
    /// Recovering ones too.
    pub failing: usize,
    pub starting: usize,
    pub unknown: usize,
    pub tainted: usize,
    pub oldest_taint: Option<Time>,
}

impl Summary {
    /// Bounds the report's list of nodes, and each of the ledger's two lists.
    pub const MAX_LISTED: usize = 500;

    pub(super) fn new(config: &Config) -> Self {
        Self { agents: vec![AgentCount::default(); config.agents.len()], ..Self::default() }
    }

    pub(super) fn with<'m>(mut self, members: impl Iterator<Item = &'m Member>, config: &Config) -> Self {
        for member in members {
            if !member.deleting {
                self.in_scope += usize::from(member.in_scope);
                self.agents.iter_mut().zip(&member.agents).for_each(|(count, standing)| count.add(standing));
            }
            if member.is_troubled() {
                self.add_trouble(member, config);
            }
        }
        self
    }

    fn add_trouble(&mut self, member: &Member, config: &Config) {
        self.troubled += 1;
        self.draining += usize::from(member.agents.iter().any(Standing::is_moving_pods));
        keep_least(&mut self.most_urgent, member.urgency());
        for action in Action::ALL {
            if member.agents.iter().any(|standing| matches!(standing.blocked, Some((due, _)) if due == action)) {
                *self.due.entry(action).or_default() += 1;
            }
        }
        for (index, (standing, agent)) in member.agents.iter().zip(&config.agents).enumerate() {
            if let Some((action, refusal)) = &standing.blocked {
                *self.blocked.entry((*action, index, refusal.reason)).or_default() += 1;
            }
            if !standing.record.is_failure() {
                continue;
            }
            let (untainted, relapses) = (!standing.marked, standing.record.relapses);
            if relapses > 0 {
                keep_least(&mut self.relapses, (untainted, member.uid.clone(), agent.name.clone(), relapses));
            }
            if let Handler::Resource(resource) = &agent.handler {
                keep_least(&mut self.resources, (untainted, member.uid.clone(), resource.clone()));
            }
        }
    }

    /// Saves what a successor would need to see these failures last as long as we would.
    pub fn save(&self, ledger: &mut Ledger) {
        let relapses = self.relapses.iter().cloned();
        ledger.relapses = relapses.map(|(_, node, agent, count)| SavedRelapses { node, agent, count }).collect();
        let resources = self.resources.iter().cloned();
        ledger.resources = resources.map(|(_, node, resource)| SavedResource { node, resource }).collect();
    }
}

impl AgentCount {
    fn add(&mut self, standing: &Standing) {
        match standing.record.health {
            Health::NotExpected => {}
            Health::Unknown => self.unknown += 1,
            Health::Starting(_) => self.starting += 1,
            Health::Healthy if !standing.record.is_failure() => self.healthy += 1,
            Health::Healthy | Health::Failing(_) => self.failing += 1,
        }
        self.tainted += usize::from(standing.marked);
        self.oldest_taint = self.oldest_taint.into_iter().chain(standing.record.tainted_at).min();
    }
}

fn keep_least<T: Ord>(list: &mut BTreeSet<T>, item: T) {
    if list.len() < Summary::MAX_LISTED {
        list.insert(item);
    } else if list.last().is_some_and(|last| item < *last) && list.insert(item) {
        list.pop_last();
    }
}
