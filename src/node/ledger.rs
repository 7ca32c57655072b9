//! What the nodes hands on to the next leader, and takes over from the last.

use std::collections::BTreeMap;

use super::{NodeIndex, NodeState, boots};
use crate::{
    config::Handler,
    model::claim::Maintenance,
    pass::Pass,
    state::{EvictedWorkload, Ledger},
};

/// Bounds the ledger's list of evicted workloads, as a sum of workloads and of their pods. Losing
/// an entry costs one more eviction from that workload.
const MAX_EVICTED_NAMES: usize = 600;

impl NodeIndex {
    pub fn save(&mut self, pass: Pass<'_>, ledger: &mut Ledger) {
        let longest_grace = pass.config.agents.iter().map(|agent| agent.startup_grace).max().unwrap_or_default();
        let members = self.awake.values().chain(self.resting.values());
        ledger.boots =
            Some(self.saved_boots.get_or_insert_with(|| boots::save(members, pass.now - longest_grace)).clone());

        let mut evicted = Vec::new();
        for member in self.awake() {
            for (workload, pods) in &member.replacements.originals {
                let has_returned = member.pods_left.iter().any(|(_, why)| why.detail.as_ref() == Some(workload));
                let saved =
                    EvictedWorkload { node: member.uid.clone(), workload: workload.clone(), pods: pods.clone() };
                // A workload that has left the node for good matters least.
                evicted.push(((!has_returned, pods.is_empty()), saved));
            }
        }
        evicted.sort_by_key(|(rank, _)| *rank);
        let mut names = 0;
        let fits = |saved: &EvictedWorkload| {
            names += 1 + saved.pods.len();
            names <= MAX_EVICTED_NAMES
        };
        ledger.evicted_workloads = evicted.into_iter().map(|(_, saved)| saved).take_while(fits).collect();
    }

    /// Takes over what happened before this process began to watch. Call it before the first pass.
    pub fn restore_history(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        let excuses: BTreeMap<_, _> =
            ledger.excuses.iter().map(|saved| ((&saved.node, &saved.agent), saved.by)).collect();
        let doubts: BTreeMap<_, _> = ledger.doubts.iter().map(|it| ((&it.node, &it.agent), it.firm_since)).collect();
        // While a brake is on, no guess from timestamps may take a node out of it.
        let unlisted = (!ledger.brakes.is_empty()).then_some(Maintenance::None);
        for member in self.wake_all(pass) {
            member.inherited_reboot = ledger.boots.as_ref().and_then(|saved| boots::restore(saved, member, pass.now));
            for (standing, agent) in member.agents.iter_mut().zip(&pass.config.agents) {
                standing.record.inherited_excuse = excuses.get(&(&member.uid, &agent.name)).copied().or(unlisted);
                // Evidence that was still doubtful can have turned firm only since then.
                let doubt = doubts.get(&(&member.uid, &agent.name));
                standing.record.firm_since = doubt.map(|firm| firm.map_or(pass.now, |since| since.min(pass.now)));
            }
        }
        self.restore(ledger, pass);
    }

    /// Call before the first pass of each leadership.
    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        if ledger.relapses.is_empty() && ledger.resources.is_empty() && ledger.evicted_workloads.is_empty() {
            return;
        }
        let relapses: BTreeMap<_, _> =
            ledger.relapses.iter().map(|saved| ((&saved.node, &saved.agent), saved.count)).collect();
        let capacities: BTreeMap<_, _> = ledger
            .resources
            .iter()
            .map(|saved| ((&saved.node, &saved.resource), saved.capacity.unwrap_or(1)))
            .collect();
        for member in self.wake_all(pass) {
            for (standing, agent) in member.agents.iter_mut().zip(&pass.config.agents) {
                let record = &mut standing.record;
                record.relapses = record.relapses.max(relapses.get(&(&member.uid, &agent.name)).copied().unwrap_or(0));
                if let Handler::Resource(resource) = &agent.handler {
                    let saved = capacities.get(&(&member.uid, resource)).copied();
                    record.memory.capacity = record.memory.capacity.max(saved.unwrap_or(0));
                }
            }
            for saved in ledger.evicted_workloads.iter().filter(|saved| saved.node == member.uid) {
                member.replacements.originals.insert(saved.workload.clone(), saved.pods.clone());
            }
        }
    }

    /// Gives a member for every node, each of which the next pass assesses anew.
    fn wake_all(&mut self, pass: Pass<'_>) -> impl Iterator<Item = &mut NodeState> {
        self.invalidate();
        self.awake.append(&mut self.resting);
        for node in pass.fleet.nodes() {
            self.awake.entry(node.name.clone()).or_insert_with(|| NodeState::new(node, pass));
        }
        self.awake.values_mut()
    }
}
