//! What the next leader must know of the nodes, and cannot read from the cluster.

use std::collections::BTreeMap;

use super::{agent::AgentState, boots, index::NodeIndex};
use crate::{
    config::ResourceRule,
    model::claim::Maintenance,
    pass::Pass,
    state::{EvictedWorkload, Ledger, PoolRenames},
};

/// Bounds the ledger's list of evicted workloads, as a sum of workloads and of their pods. Losing
/// an entry costs one more eviction from that workload.
const MAX_EVICTED_NAMES: usize = 600;

impl NodeIndex {
    pub fn save(&mut self, pass: Pass<'_>, ledger: &mut Ledger) {
        let longest_grace = pass.config.agents.iter().map(|agent| agent.startup_grace).max().unwrap_or_default();
        let boots = self.saved_boots.take().unwrap_or_else(|| boots::save(self.all(), pass.now - longest_grace));
        ledger.boots = Some(self.saved_boots.insert(boots).clone());
        ledger.reset_until = self.reset_until;

        let mut evicted = Vec::new();
        for node in self.active() {
            for (workload, pods) in &node.replacements.originals {
                let has_returned = node.pods_left.iter().any(|(_, why)| why.detail.as_ref() == Some(workload));
                // If the list overflows, the workloads that have left the node for good are dropped first.
                evicted.push(((!has_returned, pods.is_empty()), &node.uid, workload, pods));
            }
        }
        evicted.sort_by_key(|(rank, ..)| *rank);
        let saved = evicted.into_iter().map(|(_, node, workload, pods)| EvictedWorkload {
            node: node.clone(),
            workload: workload.clone(),
            pods: pods.clone(),
        });
        let mut names = 0;
        let fits = |saved: &EvictedWorkload| {
            names += 1 + saved.pods.len();
            names <= MAX_EVICTED_NAMES
        };
        ledger.evicted_workloads = saved.take_while(fits).collect();
    }

    /// Takes over what happened before this process began to watch. Call it before the first pass.
    pub fn restore_history(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        let in_maintenance: BTreeMap<_, _> =
            ledger.in_maintenance.iter().map(|saved| ((&saved.node, &saved.agent), saved.by)).collect();
        let doubts: BTreeMap<_, _> = ledger.doubts.iter().map(|it| ((&it.node, &it.agent), it.firm_since)).collect();
        // While a brake is on, a guess from timestamps must not put a failure down to maintenance and end the brake.
        let unlisted = (!ledger.brakes.is_empty() || !ledger.more_brakes.is_empty()).then_some(Maintenance::None);
        for node in self.activate_all(pass) {
            node.inherited_reboot = ledger.boots.as_ref().and_then(|saved| boots::restore(saved, node, pass.now));
            for AgentState { config: agent, record, .. } in &mut node.agents {
                record.inherited_maintenance = in_maintenance.get(&(&node.uid, &agent.name)).copied().or(unlisted);
                // If the evidence was still doubtful at the last save, it may have turned firm only just now.
                let doubt = doubts.get(&(&node.uid, &agent.name));
                record.firm_since = doubt.map(|firm| firm.map_or(pass.now, |since| since.min(pass.now)));
            }
        }
        self.restore(ledger, pass);
    }

    /// Call before the first pass of each leadership.
    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        let Ledger { relapses, resources, evicted_workloads, pools, tried_steps, .. } = ledger;
        // The ledger may bring back what a later reset has made this replica forget.
        self.reset_until = ledger.reset_until;
        if [relapses.len(), resources.len(), evicted_workloads.len(), pools.len(), tried_steps.len()] == [0; 5] {
            return;
        }
        let renames = PoolRenames::since(pools, pass.config);
        let relapses: BTreeMap<_, _> =
            ledger.relapses.iter().map(|saved| ((&saved.node, &saved.agent), saved.count)).collect();
        let tried_steps: BTreeMap<_, _> = tried_steps.iter().map(|saved| (&saved.node, &saved.tried)).collect();
        let capacities: BTreeMap<_, _> = ledger
            .resources
            .iter()
            .map(|saved| ((&saved.node, &saved.resource), saved.capacity.unwrap_or(1)))
            .collect();
        for node in self.activate_all(pass) {
            for AgentState { config: agent, record, .. } in &mut node.agents {
                record.relapses = record.relapses.max(relapses.get(&(&node.uid, &agent.name)).copied().unwrap_or(0));
                if let Some(ResourceRule { name: resource, .. }) = agent.handlers.resource() {
                    let saved = capacities.get(&(&node.uid, resource)).copied();
                    record.remembered.capacity = record.remembered.capacity.max(saved.unwrap_or(0));
                }
            }
            tried_steps.get(&node.uid).copied().into_iter().flatten().for_each(|tried| node.repair.remember(tried));
            if let Some(pool) = pools.iter().find(|pool| pool.failing.contains(node.fingerprint)) {
                node.failed_in = Some(renames.new_name(&pool.name));
            }
            for saved in ledger.evicted_workloads.iter().filter(|saved| saved.node == node.uid) {
                node.replacements.originals.insert(saved.workload.clone(), saved.pods.clone());
            }
        }
    }
}
