//! Every node with the standing of each agent on it, kept current as the watches report.
//!
//! Handlers run when a node or one of its pods changes, and a pass only reads their results. It
//! visits only the nodes that are awake. The others rest: time alone changes nothing for them.

mod agent;
mod boots;
mod counts;
mod ledger;
pub mod lockout;
mod pods;
mod record;
mod replacements;
mod state;
mod summary;

use std::{collections::BTreeMap, sync::OnceLock};

pub use self::{
    agent::AgentState,
    counts::{Count, Scopes},
    record::{AgentStatus, Health, HealthRecord, Observation},
    state::{NodeState, Presence},
    summary::{AgentCount, AgentOutline, Summary},
};
use self::{counts::Contribution, replacements::Replacements};
use crate::{
    config::Config,
    model::{Name, Time},
    pass::{Outbox, Pass},
    state::SavedBoots,
};

#[derive(Default)]
pub struct NodeIndex {
    awake: BTreeMap<Name, NodeState>,
    /// Well, or untainted and waiting for something that will wake them. Nothing is done to a
    /// resting node, so a missed waking could only delay an action.
    resting: BTreeMap<Name, NodeState>,
    resting_summary: OnceLock<Summary>,
    /// `None` after a change that touched every node, until the next pass has assessed them all.
    scopes: Option<Scopes>,
    /// `None` after a node has come, gone or rebooted.
    saved_boots: Option<SavedBoots>,
}

impl NodeIndex {
    pub fn invalidate(&mut self) {
        (self.scopes, self.saved_boots) = (None, None);
        self.resting_summary.take();
    }

    pub fn assess(&mut self, name: &Name, pass: Pass<'_>) {
        let known = self.get(name).map(|member| (&member.uid, &member.boot_id));
        if known != pass.fleet.node(name).map(|node| (&node.uid, &node.boot_id)) {
            self.saved_boots = None;
        }
        let Some(node) = pass.fleet.node(name) else {
            let gone = self.awake.remove(name).or_else(|| self.resting.remove(name));
            return self.recount(gone.map(|member| Contribution::of(&member, pass.config)), None, pass.config);
        };
        let member = match self.resting.get_mut(name) {
            Some(member) => member,
            None => self.awake.entry(name.clone()).or_insert_with(|| NodeState::new(node, pass)),
        };
        let (before, was_troubled) = (Contribution::of(member, pass.config), member.is_troubled());
        if member.uid != node.uid {
            *member = NodeState::new(node, pass);
        }
        member.assess(node, pass);
        let after = Contribution::of(member, pass.config);
        if was_troubled || member.is_troubled() {
            self.wake(name);
        }
        self.recount(Some(before), Some(after), pass.config);
    }

    fn recount(&mut self, before: Option<Contribution>, after: Option<Contribution>, config: &Config) {
        if before != after {
            self.resting_summary.take();
        }
        if let Some(scopes) = &mut self.scopes {
            scopes.replace(before, after, config);
        }
    }

    fn wake(&mut self, name: &str) {
        if let Some((name, member)) = self.resting.remove_entry(name) {
            self.awake.insert(name, member);
            self.resting_summary.take();
        }
    }

    /// For when the holds have changed. What was in their way is forgotten, to be found anew.
    pub fn wake_blocked(&mut self) {
        let is_blocked = |member: &NodeState| member.agents.iter().any(|standing| standing.blocked.is_some());
        for (name, mut member) in self.resting.extract_if(.., |_, member| is_blocked(member)) {
            member.agents.iter_mut().for_each(|standing| standing.blocked = None);
            self.awake.insert(name, member);
            self.resting_summary.take();
        }
    }

    /// Begins a pass by letting time pass: graces run out and failures end.
    pub fn advance(&mut self, blind: bool, pass: Pass<'_>, outbox: &mut Outbox) -> &Scopes {
        if self.scopes.is_none() {
            self.awake.retain(|name, _| pass.fleet.node(name).is_some());
            self.resting.retain(|name, _| pass.fleet.node(name).is_some());
            self.resting_summary.take();
            pass.fleet.nodes().for_each(|node| self.assess(&node.name, pass));
        }
        let overdue = self.awake().filter(|member| member.is_out_of_date(pass.config, pass.now));
        let overdue: Vec<_> = overdue.map(|member| member.name.clone()).collect();
        overdue.iter().for_each(|name| self.assess(name, pass));
        let mut scopes = self.scopes.take().unwrap_or_else(|| Scopes::of(self.members(), pass.config));
        for member in self.awake.values_mut() {
            let before = member.is_recovering().then(|| Contribution::of(member, pass.config));
            member.advance(blind, pass, outbox);
            if let Some(before) = before {
                scopes.replace(Some(before), Some(Contribution::of(member, pass.config)), pass.config);
            }
        }
        debug_assert_eq!(scopes, Scopes::of(self.members(), pass.config), "a node changed uncounted");
        self.scopes.insert(scopes)
    }

    /// Ends a pass.
    pub fn rest(&mut self, config: &Config, outbox: &mut Outbox) {
        for (name, mut member) in self.awake.extract_if(.., |_, member| member.can_rest(config)) {
            member.announce(config, outbox);
            self.resting.insert(name, member);
            self.resting_summary.take();
        }
    }

    /// An agent's history follows its handler and not its name, so a rename forgets no failure.
    pub fn reconfigure(&mut self, old: &Config, new: &Config) {
        let origins: Vec<_> = (0..new.agents.len()).map(|index| predecessor(old, new, index)).collect();
        for member in self.awake.values_mut().chain(self.resting.values_mut()) {
            member.reconfigure(&origins, old.dry_run != new.dry_run);
        }
        self.invalidate();
    }

    pub fn get(&self, name: &str) -> Option<&NodeState> {
        self.awake.get(name).or_else(|| self.resting.get(name))
    }

    /// Wakes the node.
    pub fn get_mut(&mut self, name: &str) -> Option<&mut NodeState> {
        if !self.awake.contains_key(name) {
            self.wake(name);
        }
        self.awake.get_mut(name)
    }

    pub fn node_count(&self) -> usize {
        self.awake.len() + self.resting.len()
    }

    /// In no order.
    pub fn members(&self) -> impl Iterator<Item = &NodeState> {
        self.awake().chain(self.resting())
    }

    /// By name. Every node with a mark of ours is among them.
    pub fn awake(&self) -> impl Iterator<Item = &NodeState> {
        self.awake.values()
    }

    /// A queue's line: each node once, by its earliest due time, with its agents that `due` gives one.
    pub fn line_up(&mut self, mut due: impl FnMut(&mut NodeState, usize) -> Option<Time>) -> Vec<(Name, Vec<usize>)> {
        let mut line = Vec::new();
        for member in self.awake.values_mut() {
            let (times, agents): (Vec<_>, Vec<_>) =
                (0..member.agents.len()).filter_map(|index| Some((due(member, index)?, index))).unzip();
            line.extend(times.into_iter().min().map(|first| (first, member.name.clone(), agents)));
        }
        line.sort_by_key(|(first, ..)| *first);
        line.into_iter().map(|(_, name, agents)| (name, agents)).collect()
    }

    pub fn resting(&self) -> impl Iterator<Item = &NodeState> {
        self.resting.values()
    }

    pub fn summary(&self, config: &Config) -> Summary {
        let of_resting = || Summary::new(config).with(self.resting(), config);
        let kept = self.resting_summary.get_or_init(of_resting);
        debug_assert_eq!(*kept, of_resting(), "a resting node changed");
        kept.clone().with(self.awake(), config)
    }
}

/// The agent of the old configuration that the new one's `index`th continues.
pub fn predecessor(old: &Config, new: &Config, index: usize) -> Option<usize> {
    let agent = new.agents.get(index)?;
    let alike = old.agents.iter().enumerate().filter(|(_, earlier)| earlier.handler == agent.handler);
    let likeness = |name: &Name, selector| (*name == agent.name, selector == &agent.node_selector);
    alike.max_by_key(|(_, earlier)| likeness(&earlier.name, &earlier.node_selector)).map(|(index, _)| index)
}
