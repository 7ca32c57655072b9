//! All that the report and the ledger need from the whole nodes, gathered in one walk.

use std::collections::{BTreeMap, BTreeSet};

use super::{AgentState, AgentStatus, NodeState, Presence};
use crate::{
    config::{Agent, Config, Handler},
    model::{Action, Fingerprint, Name, Reason, Time, Uid, claim::Maintenance},
    state::{Ledger, SavedDoubt, SavedExcuse, SavedRelapses, SavedResource},
};

/// Sorts tainted nodes first, and then by the oldest failure.
pub type Urgency = (bool, Time, Name);

/// An agent's place in the configuration, its status on a node, and what is in the way there.
pub type AgentOutline = (usize, AgentStatus, Option<Reason>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub in_scope: usize,
    pub troubled: usize,
    pub draining: usize,
    pub parked: usize,
    /// Nodes by the system that has claimed them.
    pub claimed: BTreeMap<&'static str, usize>,
    /// In a dry run, the nodes that carry a real taint of ours.
    pub really_tainted: usize,
    /// The pods that finished drains have left behind, by reason.
    pub pods_left: BTreeMap<Reason, usize>,
    pub nodes_with_pods_left: usize,
    /// The nodes, by UID, on which an agent is not healthy.
    pub outlines: BTreeMap<AgentOutline, Vec<Fingerprint>>,
    /// In the configuration's order.
    pub agents: Vec<AgentCount>,
    /// Nodes that are due and not acted on.
    pub due: BTreeMap<Action, usize>,
    /// The same, by the agent's place in the configuration and by reason.
    pub blocked: BTreeMap<(Action, usize, Reason), usize>,
    /// The earliest time at which an action that is not done yet was due, or will be. It leaves aside what
    /// is in the way, so that no change of reason restarts a wait.
    pub earliest_due: BTreeMap<Action, Time>,
    pub most_urgent: BTreeSet<Urgency>,
    // Each begins with whether it is untainted: if a list fills up, tainted nodes matter most.
    relapses: BTreeSet<(bool, Uid, Name, u8)>,
    resources: BTreeSet<(bool, Uid, Name, u64)>,
    excuses: BTreeSet<(bool, Uid, Name, Maintenance)>,
    /// Of tainted nodes only.
    doubts: BTreeSet<(Uid, Name, Option<Time>)>,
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
    /// Bounds the report's list of nodes, and each of the ledger's lists of failures.
    pub const MAX_LISTED: usize = 500;

    pub(super) fn new(config: &Config) -> Self {
        Self { agents: vec![AgentCount::default(); config.agents.len()], ..Self::default() }
    }

    pub(super) fn with<'m>(mut self, members: impl Iterator<Item = &'m NodeState>, config: &Config) -> Self {
        for member in members {
            self.parked += usize::from(member.in_scope && member.presence == Presence::Parked);
            if member.presence == Presence::Present {
                self.add_present(member, config);
            }
            if member.is_reported() {
                self.troubled += 1;
                self.really_tainted += usize::from(!member.real_taints.is_empty());
                keep_least(&mut self.most_urgent, member.urgency());
            }
        }
        self
    }

    fn add_present(&mut self, member: &NodeState, config: &Config) {
        self.in_scope += usize::from(member.in_scope);
        if let Some(claim) = member.claim.filter(|_| member.in_scope) {
            *self.claimed.entry(claim.system).or_default() += 1;
        }
        for ((count, standing), agent) in self.agents.iter_mut().zip(&member.agents).zip(&config.agents) {
            count.add(member, standing, agent);
        }
        if member.is_troubled() {
            self.add_trouble(member, config);
        }
    }

    fn add_trouble(&mut self, member: &NodeState, config: &Config) {
        self.draining += usize::from(member.agents.iter().any(AgentState::is_moving_pods));
        if member.has_finished_draining() {
            self.nodes_with_pods_left += usize::from(!member.pods_left.is_empty());
            member.pods_left.iter().for_each(|(_, why)| *self.pods_left.entry(why.reason).or_default() += 1);
        }
        for action in Action::ALL {
            if member.agents.iter().any(|standing| matches!(standing.blocked, Some((due, _)) if due == action)) {
                *self.due.entry(action).or_default() += 1;
            }
        }
        for (index, (standing, agent)) in member.agents.iter().zip(&config.agents).enumerate() {
            // A drain is done once no pod that may move is left.
            let drain_due = standing.record.drain_due(agent).filter(|_| standing.has_movable);
            for (action, due) in [(Action::Taint, standing.record.taint_due(agent)), (Action::Evict, drain_due)] {
                let Some(due) = due else { continue };
                self.earliest_due.entry(action).and_modify(|earliest| *earliest = due.min(*earliest)).or_insert(due);
            }
            if let Some((action, refusal)) = &standing.blocked {
                *self.blocked.entry((*action, index, refusal.reason)).or_default() += 1;
            }
            if let Some(status) = standing.record.status().filter(|status| *status != AgentStatus::Healthy) {
                let outline = (index, status, standing.blocked.as_ref().map(|(_, refusal)| refusal.reason));
                self.outlines.entry(outline).or_default().push(Fingerprint::of(&[&member.uid]));
            }
            if !standing.record.is_failure() {
                continue;
            }
            let (untainted, relapses) = (!standing.marked, standing.record.relapses);
            if relapses > 0 {
                keep_least(&mut self.relapses, (untainted, member.uid.clone(), agent.name.clone(), relapses));
            }
            if let Handler::Resource(resource) = &agent.handler {
                let capacity = standing.record.memory.capacity;
                keep_least(&mut self.resources, (untainted, member.uid.clone(), resource.clone(), capacity));
            }
            let firm_since = standing.record.firm_since.filter(|_| !standing.record.doubtful);
            if standing.record.tainted_at.is_some_and(|tainted| firm_since.is_none_or(|firm| firm > tainted)) {
                keep_least(&mut self.doubts, (member.uid.clone(), agent.name.clone(), firm_since));
            }
            if standing.record.excuse != Maintenance::None {
                keep_least(
                    &mut self.excuses,
                    (untainted, member.uid.clone(), agent.name.clone(), standing.record.excuse),
                );
            }
        }
    }

    /// Saves what a successor would need to see these failures last as long as we would.
    pub fn save(&self, ledger: &mut Ledger) {
        let relapses = self.relapses.iter().cloned();
        ledger.relapses = relapses.map(|(_, node, agent, count)| SavedRelapses { node, agent, count }).collect();
        let resources = self.resources.iter().cloned();
        ledger.resources =
            resources.map(|(_, node, resource, most)| SavedResource { node, resource, capacity: Some(most) }).collect();
        let doubts = self.doubts.iter().cloned();
        ledger.doubts = doubts.map(|(node, agent, firm_since)| SavedDoubt { node, agent, firm_since }).collect();
        let excuses = self.excuses.iter().cloned();
        ledger.excuses = excuses.map(|(_, node, agent, by)| SavedExcuse { node, agent, by }).collect();
    }
}

impl AgentCount {
    fn add(&mut self, member: &NodeState, standing: &AgentState, agent: &Agent) {
        match standing.record.status() {
            None => {}
            Some(AgentStatus::Unknown) => self.unknown += 1,
            Some(AgentStatus::Starting) => self.starting += 1,
            Some(AgentStatus::Healthy) => self.healthy += 1,
            Some(AgentStatus::Failing | AgentStatus::Recovering) => self.failing += 1,
        }
        let real = agent.find_taint(&member.real_taints);
        self.tainted += usize::from(standing.marked || real.is_some());
        let times = [self.oldest_taint, standing.record.tainted_at, real.and_then(|taint| taint.time_added)];
        self.oldest_taint = times.into_iter().flatten().min();
    }
}

fn keep_least<T: Ord>(list: &mut BTreeSet<T>, item: T) {
    if list.len() < Summary::MAX_LISTED {
        list.insert(item);
    } else if list.last().is_some_and(|last| item < *last) && list.insert(item) {
        list.pop_last();
    }
}
