//! Proposes a first configuration for a fleet.
//!
//! The proposal is cautious and in dry run. It uses only what matches something now, so that it passes the preflight.

mod agents;
mod evict;
mod gpu;
mod known;
mod pools;
mod yaml;

use std::collections::BTreeSet;

use self::{
    agents::{Found, Proposal},
    yaml::Yaml,
};
use crate::{
    config::MAX_AGENTS,
    model::{DaemonSet, Fleet, Name, Node, Taint, TaintEffect},
};

/// A list in a comment names at most this many DaemonSets, and counts the rest.
const MAX_LISTED: usize = 30;
/// The pods of this many nodes are enough to find one that uses a GPU or a volume, and quick to read.
const SAMPLED_NODES: usize = 48;

pub struct Init {
    pub text: String,
    /// How many of the cluster's agents were recognised.
    pub recognised: usize,
}

/// The nodes whose pods [`propose`] should be given. It needs no others.
pub fn nodes_to_sample(fleet: &Fleet) -> Vec<Name> {
    let has_gpus = |node: &&Node| known::gpu_resources().any(|name| gpu::count(node, name) > 0);
    let (with_gpus, others): (Vec<_>, Vec<_>) = fleet.nodes().partition(has_gpus);
    let step = |nodes: &[&Node]| nodes.len().div_ceil(SAMPLED_NODES).max(1);
    let sampled = [&with_gpus, &others].into_iter().flat_map(|nodes| nodes.iter().step_by(step(nodes)));
    sampled.map(|node| node.name.clone()).collect()
}

pub fn propose(fleet: &Fleet) -> Init {
    let found = Found::all(fleet);
    let mut agents = agents::propose(&found, fleet);
    agents.truncate(MAX_AGENTS);

    let mut yaml = Yaml::default();
    yaml.comment("Proposed by `fleetwarden init`. Read it, and then run `fleetwarden check FILE --cluster`.");
    yaml.line("apiVersion: fleetwarden.io/v1alpha1").gap();
    yaml.comment("Nothing is written to nodes or pods until this is false.").line("dryRun: true").gap();
    if fleet.nodes().all(|node| node.labels.get(Node::ZONE_LABEL).is_none()) {
        yaml.comment("No node has a zone. Name the label of your racks here, so that each gets a brake of its own.");
        yaml.line("failureDomains: []").gap();
    }
    pools::write(&mut yaml, fleet);
    if agents.iter().any(|agent| agent.evict.is_some()) {
        yaml.comment("Evict a Ready pod only if its replacement fits on a healthy node.");
        yaml.line("arbiter: {room: check}").gap();
    }

    yaml.line("agents:");
    if agents.is_empty() {
        yaml.nested(|yaml| {
            yaml.comment("No well-known agent was recognised. This one only observes; replace it with your own.");
            yaml.line("- name: node-ready").line("  condition: {type: Ready, healthy: \"True\"}").gap();
        });
    }
    yaml.nested(|yaml| agents.iter().for_each(|agent| agent.write(yaml)));
    write_tolerations(&mut yaml, &agents, fleet);

    let (idle, running): (Vec<_>, Vec<_>) = found.iter().partition(|found| found.nodes.is_empty());
    let others = fleet.daemon_sets().filter(|set| found.iter().all(|found| found.set.name != set.name));
    write_list(&mut yaml, "These DaemonSets run on no node now, so they are left out:", idle.iter().map(|it| it.set));
    write_list(&mut yaml, "These DaemonSets were not recognised. Add those that your pods depend on:", others);
    Init { text: yaml.finish(), recognised: running.len() }
}

fn write_tolerations(yaml: &mut Yaml, agents: &[Proposal<'_>], fleet: &Fleet) {
    let (mut keys, mut sets) = (BTreeSet::new(), Vec::new());
    for set in fleet.daemon_sets() {
        let lacking: Vec<Taint> = agents.iter().filter_map(|agent| agent.taint_that_keeps_off(set, fleet)).collect();
        sets.extend((!lacking.is_empty()).then_some(set));
        keys.extend(lacking.into_iter().map(|taint| taint.key));
    }
    if !sets.is_empty() {
        yaml.comment("A DaemonSet cannot replace its pod on a tainted node unless it has these tolerations:");
        for key in keys {
            yaml.comment(format_args!("  - {{key: {key}, operator: Exists, effect: {}}}", TaintEffect::NoSchedule));
        }
        write_list(yaml, "Add them to:", sets);
    }
}

fn write_list<'f>(yaml: &mut Yaml, heading: &str, sets: impl IntoIterator<Item = &'f DaemonSet>) {
    let sets: Vec<_> = sets.into_iter().collect();
    if sets.is_empty() {
        return;
    }
    yaml.comment(heading);
    for set in sets.iter().take(MAX_LISTED) {
        yaml.comment(format_args!("  {}", set.name));
    }
    if sets.len() > MAX_LISTED {
        yaml.comment(format_args!("  and {} more", sets.len() - MAX_LISTED));
    }
    yaml.gap();
}

/// `wanted`, or else the first of `wanted-2`, `wanted-3` and so on that is not taken.
fn unique_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names = [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}

#[cfg(test)]
mod tests;
