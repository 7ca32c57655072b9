//! Every node with the standing of each agent on it, kept current as the watches report.
//!
//! Handlers run when a node or one of its pods changes. A sync pass only reads their results, so
//! its cost does not grow with the number of pods.

mod member;
mod standing;

use std::collections::{BTreeMap, BTreeSet};

pub use self::{member::Member, standing::Standing};
use super::{
    io::Outbox,
    pass::Pass,
    state::{Ledger, SavedRelapses, SavedResource},
};
use crate::{
    config::{Config, Handler},
    model::Name,
};

/// Bounds each of the ledger's lists of tainted nodes.
const MAX_SAVED: usize = 500;

#[derive(Default)]
pub struct Roster {
    members: BTreeMap<Name, Member>,
    /// Whether every node has been assessed since the last change that touched them all.
    current: bool,
    edition: u64,
}

impl Roster {
    pub fn invalidate(&mut self) {
        self.current = false;
        self.edition += 1;
    }

    /// Changes whenever the brake would count differently, which is far rarer than a pass.
    pub fn edition(&self) -> u64 {
        self.edition
    }

    pub fn assess(&mut self, name: &Name, pass: Pass<'_>) {
        let Some(node) = pass.fleet.node(name) else {
            self.edition += u64::from(self.members.remove(name).is_some());
            return;
        };
        let before = self.members.get(name).map(Member::as_counted);
        let member = self.members.entry(name.clone()).or_insert_with(|| Member::new(node, pass));
        if member.uid != node.uid {
            *member = Member::new(node, pass);
        }
        member.assess(node, pass);
        self.edition += u64::from(before != Some(member.as_counted()));
    }

    /// Lets time pass: graces run out and failures end.
    pub fn advance(&mut self, blind: bool, pass: Pass<'_>, outbox: &mut Outbox) {
        if !self.current {
            self.members.retain(|name, _| pass.fleet.node(name).is_some());
            pass.fleet.nodes().for_each(|node| self.assess(&node.name, pass));
            self.current = true;
        }
        let has_outrun_grace = |member: &&Member| {
            member
                .agents
                .iter()
                .zip(&pass.config.agents)
                .any(|(standing, agent)| standing.record.has_outrun_grace(agent, pass.now))
        };
        let overdue: Vec<_> = self.troubled().filter(has_outrun_grace).map(|member| member.name.clone()).collect();
        overdue.iter().for_each(|name| self.assess(name, pass));
        let mut ended = false;
        self.troubled_mut().for_each(|member| ended |= member.advance(blind, pass, outbox));
        self.edition += u64::from(ended);
    }

    /// An agent's history follows its handler and not its name, so a rename forgets no failure.
    pub fn reconfigure(&mut self, old: &Config, new: &Config) {
        let origins: Vec<_> = (0..new.agents.len()).map(|index| predecessor(old, new, index)).collect();
        for member in self.members.values_mut() {
            member.reconfigure(&origins, old.dry_run != new.dry_run);
        }
        self.invalidate();
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        self.members.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Member> {
        self.members.get_mut(name)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// The nodes with a failure, a doubt or a mark of ours.
    pub fn troubled(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.troubled)
    }

    pub fn troubled_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.members.values_mut().filter(|member| member.troubled)
    }

    /// Saves what a successor would need to see these failures last as long as we would.
    pub fn save(&self, config: &Config, ledger: &mut Ledger) {
        let failures = |marked: bool| {
            self.troubled().flat_map(move |member| {
                let agents = member.agents.iter().zip(&config.agents);
                let failing =
                    agents.filter(move |(standing, _)| standing.record.is_failure() && standing.marked == marked);
                failing.map(|(standing, agent)| (&member.uid, standing, agent))
            })
        };
        // If the lists fill up, tainted nodes matter most.
        for (node, standing, agent) in failures(true).chain(failures(false)) {
            let count = standing.record.relapses;
            if count > 0 && ledger.relapses.len() < MAX_SAVED {
                ledger.relapses.push(SavedRelapses { node: node.clone(), agent: agent.name.clone(), count });
            }
            if let Handler::Resource(resource) = &agent.handler
                && ledger.resources.len() < MAX_SAVED
            {
                ledger.resources.push(SavedResource { node: node.clone(), resource: resource.clone() });
            }
        }
    }

    /// Call before the first pass, and before the first of each leadership.
    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        let relapses: BTreeMap<_, _> =
            ledger.relapses.iter().map(|saved| ((&saved.node, &saved.agent), saved.count)).collect();
        let resources: BTreeSet<_> = ledger.resources.iter().map(|saved| (&saved.node, &saved.resource)).collect();
        if relapses.is_empty() && resources.is_empty() {
            return;
        }
        for node in pass.fleet.nodes() {
            let member = self.members.entry(node.name.clone()).or_insert_with(|| Member::new(node, pass));
            for (standing, agent) in member.agents.iter_mut().zip(&pass.config.agents) {
                let record = &mut standing.record;
                record.relapses = record.relapses.max(relapses.get(&(&node.uid, &agent.name)).copied().unwrap_or(0));
                if let Handler::Resource(resource) = &agent.handler {
                    record.was_expected |= resources.contains(&(&node.uid, resource));
                }
            }
        }
        self.invalidate();
    }
}

/// The agent of the old configuration that the new one's `index`th continues.
pub fn predecessor(old: &Config, new: &Config, index: usize) -> Option<usize> {
    let agent = new.agents.get(index)?;
    let alike = old.agents.iter().enumerate().filter(|(_, earlier)| earlier.handler == agent.handler);
    let likeness = |name: &Name, selector| (*name == agent.name, selector == &agent.node_selector);
    alike.max_by_key(|(_, earlier)| likeness(&earlier.name, &earlier.node_selector)).map(|(index, _)| index)
}
