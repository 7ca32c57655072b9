//! The state of every node, kept current as the watches report.
//!
//! Handlers run when a node or one of its pods changes, and a pass only reads their results. A pass skips the nodes
//! whose deadline has not come, so a healthy fleet costs almost nothing.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use super::{
    agent::AgentState,
    counts::{Contribution, ScopeCounts},
    state::NodeState,
    summary::Summary,
};
use crate::{
    config::{Agent, Config, Handler},
    model::{Name, Time},
    pass::{Outbox, Pass},
    state::{PoolRenames, Reset, ResetTarget, SavedBoots},
};

#[derive(Default)]
pub struct NodeIndex {
    agents: Vec<Arc<Agent>>,
    // A node's state is boxed, so that moving it from one of these maps to the other is cheap.
    /// The nodes that the next pass visits. Every node with a taint of ours is among them.
    active: BTreeMap<Name, Box<NodeState>>,
    /// The nodes that passes skip. Nothing is done to them, so a missed activation could only delay an action.
    inactive: BTreeMap<Name, Box<NodeState>>,
    /// When each inactive node that has a deadline becomes active.
    deadlines: BTreeMap<Name, Time>,
    /// The time of the last reset that has been carried out.
    pub(super) reset_until: Option<Time>,
    /// Only for a replay: a tainted node is inactive too, once its drain is over.
    pub skips_drained: bool,
    // Caches. Each is emptied by whatever could change it, and debug builds check the first two in every pass.
    inactive_summary: OnceLock<Summary>,
    counts: Option<ScopeCounts>,
    pub(super) saved_boots: Option<SavedBoots>,
}

impl NodeIndex {
    /// An agent's history follows its handler and not its name, so a rename forgets no failure.
    pub fn configure(&mut self, old: &Config, new: &Config, pools: &PoolRenames) {
        self.agents = new.agents.iter().cloned().map(Arc::new).collect();
        let origins: Vec<_> = self.agents.iter().map(|agent| (agent, predecessor(agent, old))).collect();
        for node in self.active.values_mut().chain(self.inactive.values_mut()) {
            let carry_over = |(config, origin): &(&Arc<Agent>, Option<&Agent>)| {
                let earlier = origin.and_then(|origin| node.agent(&origin.name));
                let mut state = earlier.cloned().unwrap_or_else(|| AgentState::new(config));
                if state.config.handlers != config.handlers {
                    state.record.remembered.forget_what_differs(&state.config.handlers, &config.handlers);
                }
                // The history knows a failure by its agent's name, so it must hear of it again.
                state.is_recorded &= state.config.name == config.name;
                state.config = Arc::clone(config);
                state
            };
            node.agents = origins.iter().map(carry_over).collect();
            node.failed_in = node.failed_in.as_ref().map(|pool| pools.new_name(pool));
        }
        self.invalidate();
    }

    /// Makes the next pass assess every node again.
    pub fn invalidate(&mut self) {
        (self.counts, self.saved_boots) = (None, None);
        self.inactive_summary.take();
    }

    /// Call whenever the node or one of its pods has changed, or the node is gone.
    pub fn assess(&mut self, name: &Name, pass: Pass<'_>) {
        let known = self.get(name).map(|state| (&state.uid, &state.boot_id));
        if known != pass.fleet.node(name).map(|node| (&node.uid, &node.boot_id)) {
            self.saved_boots = None;
        }
        let Some(node) = pass.fleet.node(name) else {
            self.activate(name);
            let gone = self.active.remove(name);
            return self.recount(gone.as_deref().map(Contribution::of), None);
        };
        let new = || Box::new(NodeState::new(node, &self.agents, pass.now));
        let state = match self.inactive.get_mut(name) {
            Some(state) => state,
            None => self.active.entry(name.clone()).or_insert_with(new),
        };
        let (before, was_troubled) = (Contribution::of(state), state.is_troubled());
        if state.uid != node.uid {
            *state = new();
        }
        state.assess(node, pass);
        let after = Contribution::of(state);
        if was_troubled || state.is_troubled() || state.deadline().is_some() {
            self.activate(name);
        }
        self.recount(Some(before), Some(after));
    }

    /// Carries out the resets of nodes, and returns all the resets that are new.
    pub fn reset<'r>(&mut self, resets: &'r [Reset]) -> Vec<&'r Reset> {
        let earlier = self.reset_until;
        for Reset { target, at, .. } in resets {
            let ResetTarget::Node { node: name, uid } = target else { continue };
            let is_new = Some(*at) > earlier;
            // Steps and restarts have their times, so a new process forgets them again. The rest is forgotten once.
            let applies = self.get(name).is_some_and(|node| node.uid == *uid && (is_new || node.repair.reset_at < *at));
            if let Some(node) = applies.then(|| self.get_mut(name)).flatten() {
                node.repair.reset_at = node.repair.reset_at.max(*at);
                node.agents.iter_mut().filter(|_| is_new).for_each(|agent| agent.record.reset());
                self.invalidate();
            }
        }
        self.reset_until = resets.iter().map(|reset| reset.at).max().max(earlier);
        resets.iter().filter(|reset| Some(reset.at) > earlier).collect()
    }

    pub fn reset_until(&self) -> Option<Time> {
        self.reset_until
    }

    fn recount(&mut self, before: Option<Contribution>, after: Option<Contribution>) {
        if before != after {
            self.inactive_summary.take();
            self.counts.iter_mut().for_each(|counts| counts.replace(before.as_ref(), after.as_ref()));
        }
    }

    /// Begins a pass by letting time pass: deadlines come, graces run out and failures end.
    pub fn begin_pass(&mut self, was_stale: bool, pass: Pass<'_>, outbox: &mut Outbox) -> &ScopeCounts {
        if self.counts.is_none() {
            self.active.retain(|name, _| pass.fleet.node(name).is_some());
            self.inactive.retain(|name, _| pass.fleet.node(name).is_some());
            self.deadlines.retain(|name, _| pass.fleet.node(name).is_some());
            self.inactive_summary.take();
            pass.fleet.nodes().for_each(|node| self.assess(&node.name, pass));
        }
        let due: Vec<_> = self.deadlines.extract_if(.., |_, deadline| *deadline <= pass.now).collect();
        due.iter().for_each(|(name, _)| self.activate(name));
        let outdated: Vec<_> =
            self.active().filter(|it| it.is_out_of_date(pass.now)).map(|it| it.name.clone()).collect();
        outdated.iter().for_each(|name| self.assess(name, pass));

        let mut counts = self.counts.take().unwrap_or_else(|| ScopeCounts::of(self.all()));
        for node in self.active.values_mut() {
            // Only the end of a recovery can change the counts here.
            let before = node.agents.iter().any(|agent| agent.record.is_recovering()).then(|| Contribution::of(node));
            node.advance(was_stale, pass.now, outbox);
            if let Some(before) = before {
                counts.replace(Some(&before), Some(&Contribution::of(node)));
            }
        }
        debug_assert_eq!(counts, ScopeCounts::of(self.all()), "a node changed without being counted again");
        self.counts.insert(counts)
    }

    /// Ends a pass by setting aside the nodes whose deadline has not come.
    pub fn end_pass(&mut self, now: Time, outbox: &mut Outbox) {
        let is_drained = |node: &NodeState| self.skips_drained && node.is_drained_for_good();
        let is_idle = |node: &NodeState| node.deadline().is_none_or(|at| now < at) || is_drained(node);
        for (name, mut node) in self.active.extract_if(.., |_, node| is_idle(node)) {
            node.announce(now, outbox);
            self.deadlines.extend(node.deadline().filter(|at| now < *at).map(|deadline| (name.clone(), deadline)));
            self.inactive.insert(name, node);
            self.inactive_summary.take();
        }
    }

    /// When the next node that passes skip has to be visited.
    pub fn next_activation(&self) -> Option<Time> {
        self.deadlines.values().copied().min()
    }

    fn activate(&mut self, name: &str) {
        if let Some((name, node)) = self.inactive.remove_entry(name) {
            self.deadlines.remove(&name);
            self.active.insert(name, node);
            self.inactive_summary.take();
        }
    }

    /// Call when the holds have changed, so that the queues look at the blocked nodes again.
    pub fn activate_blocked(&mut self) {
        let is_blocked = |node: &NodeState| node.agents.iter().any(|agent| agent.blocked.is_some());
        let blocked: Vec<_> = self.inactive().filter(|node| is_blocked(node)).map(|node| node.name.clone()).collect();
        blocked.iter().for_each(|name| self.get_mut(name).into_iter().for_each(NodeState::clear_blocked));
    }

    /// Gives a state for every node of the fleet. The next pass assesses each of them again.
    pub fn activate_all(&mut self, pass: Pass<'_>) -> impl Iterator<Item = &mut NodeState> {
        self.invalidate();
        self.deadlines.clear();
        self.active.append(&mut self.inactive);
        for node in pass.fleet.nodes() {
            let new = || Box::new(NodeState::new(node, &self.agents, pass.now));
            self.active.entry(node.name.clone()).or_insert_with(new);
        }
        self.active.values_mut().map(Box::as_mut)
    }

    pub fn get(&self, name: &str) -> Option<&NodeState> {
        self.active.get(name).or_else(|| self.inactive.get(name)).map(Box::as_ref)
    }

    /// Activates the node, since the caller may change it.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut NodeState> {
        self.activate(name);
        self.active.get_mut(name).map(Box::as_mut)
    }

    /// `None` until the next pass, once every node has to be assessed again.
    pub fn counts(&self) -> Option<&ScopeCounts> {
        self.counts.as_ref()
    }

    pub fn node_count(&self) -> usize {
        self.active.len() + self.inactive.len()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &NodeState> {
        self.active().chain(self.inactive())
    }

    /// In the order of their names.
    pub fn active(&self) -> impl Iterator<Item = &NodeState> {
        self.active.values().map(Box::as_ref)
    }

    pub fn active_mut(&mut self) -> impl Iterator<Item = &mut NodeState> {
        self.active.values_mut().map(Box::as_mut)
    }

    pub fn inactive(&self) -> impl Iterator<Item = &NodeState> {
        self.inactive.values().map(Box::as_ref)
    }

    pub fn summary(&self) -> Summary {
        let of_inactive = || Summary::default().with(self.inactive());
        let cached = self.inactive_summary.get_or_init(of_inactive);
        debug_assert_eq!(*cached, of_inactive(), "an inactive node has changed");
        cached.clone().with(self.active())
    }
}

/// The agent of the old configuration that `agent` continues: its namesake if they share a handler, and otherwise one
/// whose first handler is the same.
pub fn predecessor<'c>(agent: &Agent, old: &'c Config) -> Option<&'c Agent> {
    let reads = |earlier: &Agent, handler: &Handler| earlier.handlers.iter().any(|it| it.source() == handler.source());
    let is_alike = |earlier: &&Agent| match earlier.name == agent.name {
        true => agent.handlers.iter().any(|handler| reads(earlier, handler)),
        false => earlier.handlers.first.source() == agent.handlers.first.source(),
    };
    let alike = old.agents.iter().filter(is_alike);
    alike.max_by_key(|earlier| (earlier.name == agent.name, earlier.node_selector == agent.node_selector))
}
