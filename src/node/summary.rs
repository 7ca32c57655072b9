//! All that the report and the ledger need from the nodes, gathered in one walk over them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    agent::AgentState,
    phase::Phase,
    record::AgentStatus,
    state::{NodeState, Presence},
};
use crate::{
    config::{Config, ResourceRule},
    model::{Action, Fingerprint, Name, Reason, Time, Uid, claim::Maintenance},
    state::{Ledger, SavedDoubt, SavedMaintenance, SavedPool, SavedRelapses, SavedResource, SavedSteps},
};

/// Bounds the failing nodes that the ledger lists for all pools together. Each takes eight bytes.
const MAX_SAVED_POOL_FAILURES: usize = 5000;

/// Sorts tainted nodes first, and then by the oldest failure.
pub type Urgency = (bool, Time, Name);

/// An agent's place in the configuration, which is also its place in each node's list.
type AgentIndex = usize;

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
    /// The UIDs of the nodes on which an agent is not healthy, by the agent, its status and what blocks its action.
    pub outlines: BTreeMap<(AgentIndex, AgentStatus, Option<Reason>), Vec<Fingerprint>>,
    /// In the configuration's order. It is empty if no node is present.
    pub agents: Vec<AgentCount>,
    pub pools: BTreeMap<Name, PoolCount>,
    /// The UIDs of the failing nodes, by the pool in which their failure began.
    failed_in: BTreeMap<Name, Vec<Fingerprint>>,
    /// Nodes that are due and not acted on.
    pub due: BTreeMap<Action, usize>,
    /// The same, by agent and reason.
    pub blocked: BTreeMap<(Action, AgentIndex, Reason), usize>,
    /// The earliest due time of an action that is not done yet. A change in what blocks the action does not move it.
    pub earliest_due: BTreeMap<Action, Time>,
    pub most_urgent: BTreeSet<Urgency>,
    // Each entry begins with whether its node is untainted, so that a full list keeps the tainted nodes.
    relapses: BTreeSet<(bool, SavedRelapses)>,
    resources: BTreeSet<(bool, SavedResource)>,
    in_maintenance: BTreeSet<(bool, SavedMaintenance)>,
    /// Of tainted nodes only.
    doubts: BTreeSet<SavedDoubt>,
    /// The latest come first.
    tried_steps: BTreeSet<(Reverse<Time>, SavedSteps)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AgentCount {
    pub healthy: usize,
    /// Includes the agents that are recovering.
    pub failing: usize,
    pub starting: usize,
    pub unknown: usize,
    pub tainted: usize,
    pub oldest_taint: Option<Time>,
    pub in_repair: usize,
    pub need_person: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PoolCount {
    pub nodes: usize,
    pub failing: usize,
    pub tainted: usize,
    pub draining: usize,
}

impl Summary {
    /// Bounds the report's list of nodes, and each of the ledger's lists of failures.
    pub const MAX_LISTED: usize = 500;

    pub(super) fn with<'n>(mut self, nodes: impl Iterator<Item = &'n NodeState>) -> Self {
        for node in nodes {
            if let Some(latest) = node.repair.tried.iter().map(|tried| tried.at).max() {
                let saved = SavedSteps { node: node.uid.clone(), tried: node.repair.tried.clone() };
                keep_least(&mut self.tried_steps, (Reverse(latest), saved));
            }
            self.parked += usize::from(node.in_scope && node.presence == Presence::Parked);
            if node.presence == Presence::Present {
                self.add_present(node);
            }
            if node.is_reported() {
                self.troubled += 1;
                self.really_tainted += usize::from(!node.real_taints().is_empty());
                keep_least(&mut self.most_urgent, node.urgency());
            }
        }
        self
    }

    fn add_present(&mut self, node: &NodeState) {
        self.in_scope += usize::from(node.in_scope);
        if let Some(claim) = node.claim.filter(|_| node.in_scope) {
            *self.claimed.entry(claim.system).or_default() += 1;
        }
        self.agents.resize(node.agents.len(), AgentCount::default());
        self.agents.iter_mut().zip(&node.agents).for_each(|(count, agent)| count.add(node, agent));
        if let Some(pool) = node.pool.as_ref().filter(|_| node.in_scope) {
            self.pools.entry(pool.clone()).or_default().add(node);
        }
        if !node.is_troubled() {
            return;
        }
        if let Some(pool) = &node.failed_in {
            self.failed_in.entry(pool.clone()).or_default().push(node.fingerprint);
        }
        self.draining += usize::from(node.agents.iter().any(AgentState::is_moving_pods));
        if node.has_finished_draining() {
            self.nodes_with_pods_left += usize::from(!node.pods_left.is_empty());
            node.pods_left.iter().for_each(|(_, why)| *self.pods_left.entry(why.reason).or_default() += 1);
        }
        for action in Action::ALL {
            if node.agents.iter().any(|agent| matches!(agent.blocked, Some((due, _)) if due == action)) {
                *self.due.entry(action).or_default() += 1;
            }
        }
        for (index, agent) in node.agents.iter().enumerate() {
            self.add_to_report(node.fingerprint, index, agent);
            if agent.record.is_failure() {
                self.add_to_ledger(&node.uid, agent);
            }
        }
    }

    fn add_to_report(&mut self, node: Fingerprint, index: AgentIndex, agent: &AgentState) {
        // A drain is done once no pod that may move is left, and a repair's dry run once it has had its token.
        let is_undone = |(action, _): &(Action, Time)| match action {
            Action::Evict => agent.pods.active > 0,
            Action::Repair => !(agent.mode(*action).is_dry_run() && agent.phase().has_token_for(*action)),
            Action::Taint | Action::Restart => true,
        };
        let is_planned = agent.blocked.as_ref().is_some_and(|(_, why)| why.reason.is_planned_wait());
        if let Some((action, due)) = agent.phase().action().filter(|next| is_undone(next) && !is_planned) {
            // The time that pods are given to finish is a planned wait too.
            let rule = agent.config.evict.as_ref().filter(|_| agent.phase().is_draining());
            let due = rule.map_or(due, |rule| due + rule.await_completion);
            let due = due.max(agent.planned_wait_at).max(agent.remedies.step_began.unwrap_or_default());
            self.earliest_due.entry(action).and_modify(|earliest| *earliest = due.min(*earliest)).or_insert(due);
        }
        if let Some((action, refusal)) = &agent.blocked {
            *self.blocked.entry((*action, index, refusal.reason)).or_default() += 1;
        }
        if let Some(status) = agent.record.status().filter(|status| *status != AgentStatus::Healthy) {
            let outline = (index, status, agent.blocked.as_ref().map(|(_, refusal)| refusal.reason));
            self.outlines.entry(outline).or_default().push(node);
        }
    }

    fn add_to_ledger(&mut self, node: &Uid, state: &AgentState) {
        let (record, untainted) = (&state.record, !state.record.has_taint);
        let (node, agent) = (|| node.clone(), || state.id().clone());
        if record.relapses > 0 {
            let saved = SavedRelapses { node: node(), agent: agent(), count: record.relapses };
            keep_least(&mut self.relapses, (untainted, saved));
        }
        if let Some(ResourceRule { name: resource, .. }) = state.config.handlers.resource() {
            let (resource, capacity) = (resource.clone(), Some(record.remembered.capacity));
            keep_least(&mut self.resources, (untainted, SavedResource { node: node(), resource, capacity }));
        }
        let firm_since = record.firm_since.filter(|_| !record.doubtful);
        if record.tainted_at.is_some_and(|tainted| firm_since.is_none_or(|firm| firm > tainted)) {
            keep_least(&mut self.doubts, SavedDoubt { node: node(), agent: agent(), firm_since });
        }
        if let by @ (Maintenance::Cordoned | Maintenance::Claimed) = record.maintenance_before {
            keep_least(&mut self.in_maintenance, (untainted, SavedMaintenance { node: node(), agent: agent(), by }));
        }
    }

    /// Saves what the next leader needs in order to end these failures no sooner than this one would.
    pub fn save(&self, config: &Config, ledger: &mut Ledger) {
        let mut room = MAX_SAVED_POOL_FAILURES;
        for pool in &config.pools {
            let failing: Vec<_> = self.failed_in.get(&pool.name).into_iter().flatten().copied().take(room).collect();
            room -= failing.len();
            ledger.pools.push(SavedPool::new(pool, failing.into_iter().collect()));
        }
        ledger.relapses = self.relapses.iter().map(|(_, saved)| saved.clone()).collect();
        ledger.resources = self.resources.iter().map(|(_, saved)| saved.clone()).collect();
        ledger.in_maintenance = self.in_maintenance.iter().map(|(_, saved)| saved.clone()).collect();
        ledger.doubts = self.doubts.iter().cloned().collect();
        let mut steps = 0;
        let fits = |saved: &SavedSteps| {
            steps += saved.tried.len();
            steps <= Self::MAX_LISTED
        };
        ledger.tried_steps = self.tried_steps.iter().map(|(_, saved)| saved.clone()).take_while(fits).collect();
    }
}

impl NodeState {
    pub fn urgency(&self) -> Urgency {
        let tainted = !self.real_taints().is_empty() || self.agents.iter().any(|agent| agent.record.has_taint);
        let since = self.agents.iter().filter_map(|agent| agent.record.failing_since).min();
        (!tainted, since.unwrap_or(Time::NEVER), self.name.clone())
    }
}

impl PoolCount {
    fn add(&mut self, node: &NodeState) {
        self.nodes += 1;
        self.failing += usize::from(node.is_failing());
        self.tainted += usize::from(node.has_taint());
        self.draining += usize::from(node.agents.iter().any(AgentState::is_moving_pods));
    }
}

impl AgentCount {
    fn add(&mut self, node: &NodeState, agent: &AgentState) {
        match agent.record.status() {
            None => {}
            Some(AgentStatus::Unknown) => self.unknown += 1,
            Some(AgentStatus::Starting) => self.starting += 1,
            Some(AgentStatus::Healthy) => self.healthy += 1,
            Some(AgentStatus::Failing | AgentStatus::Recovering) => self.failing += 1,
        }
        self.in_repair += usize::from(agent.remedies.stage.is_some());
        self.need_person += usize::from(agent.phase() == Phase::NeedsPerson);
        let real = agent.config.find_taint(node.real_taints());
        self.tainted += usize::from(agent.record.has_taint || real.is_some());
        for time in agent.record.tainted_at.into_iter().chain(real.and_then(|taint| taint.time_added)) {
            self.oldest_taint = Some(self.oldest_taint.map_or(time, |oldest| oldest.min(time)));
        }
    }
}

/// Adds the item to a list that keeps only its [`Summary::MAX_LISTED`] smallest items.
fn keep_least<T: Ord>(list: &mut BTreeSet<T>, item: T) {
    if list.len() < Summary::MAX_LISTED {
        list.insert(item);
    } else if list.last().is_some_and(|last| item < *last) && list.insert(item) {
        list.pop_last();
    }
}
