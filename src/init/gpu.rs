//! What a GPU agent should expect of its nodes, and which pods it should move.

use std::collections::BTreeMap;

use super::agents::Proposal;
use crate::{
    config::{Agent, Config, EvictRule, PodFilter, TaintRule},
    eviction::eligibility,
    model::{DaemonSet, Fleet, Node, TaintEffect, Time},
    pass::Pass,
};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

pub fn count(node: &Node, resource: &str) -> u64 {
    node.resource(resource).map_or(0, |found| found.capacity as u64)
}

/// The most GPUs that a node of each instance type has.
fn usual_counts<'f>(nodes: &[&'f Node], resource: &str) -> BTreeMap<&'f str, u64> {
    let mut usual = BTreeMap::new();
    for (node, kind) in nodes.iter().filter_map(|node| Some((node, node.labels.get(INSTANCE_TYPE)?))) {
        let most = usual.entry(kind).or_default();
        *most = count(node, resource).max(*most);
    }
    usual
}

pub fn complete<'f>(mut agent: Proposal<'f>, set: &'f DaemonSet, resource: &str, fleet: &'f Fleet) -> Proposal<'f> {
    // A node that has lost GPUs should have as many as the others of its instance type.
    let usual = usual_counts(&agent.nodes, resource);
    let should_have = |node: &Node| {
        let of_its_type = node.labels.get(INSTANCE_TYPE).and_then(|kind| usual.get(kind));
        of_its_type.copied().unwrap_or_else(|| count(node, resource))
    };
    if agent.nodes.iter().all(|node| should_have(node) == 0) {
        agent.why.push(format!("Only observe: no node has {resource} now."));
        return agent;
    }
    if agent.nodes.iter().any(|node| should_have(node) == 0) {
        // The plugin also runs on nodes without GPUs, so it cannot say where GPUs are expected.
        (agent.handlers, agent.own, agent.repaired_by) = (Vec::new(), None, vec![set]);
        agent.nodes = fleet.nodes().filter(|node| node.resource(resource).is_some()).collect();
    }

    let (label, first) = (format!("{resource}.count"), agent.nodes.first().map_or(0, |node| should_have(node)));
    let is_labelled =
        |node: &&Node| node.labels.get(&label).and_then(|count| count.parse().ok()) == Some(should_have(node));
    agent.handlers.push(if first > 0 && agent.nodes.iter().all(|node| should_have(node) == first) {
        format!("resource: {{name: {resource}, expect: {first}}}")
    } else if agent.nodes.iter().all(is_labelled) {
        format!("resource: {{name: {resource}, expect: {{label: {label}}}}}")
    } else {
        format!("resource: {resource} # The nodes differ in their number of GPUs, so none is expected.")
    });

    // An operator installs the driver and the runtime beside the plugin, and the plugin waits for them.
    let vendor = resource.split('.').next().unwrap_or_default();
    let is_needed = |other: &&DaemonSet| {
        let is_beside = other.name.namespace == set.name.namespace && other.name != set.name && !other.deleting;
        is_beside && (other.name.name.starts_with(vendor) || other.name.name.starts_with("gpu-"))
    };
    agent.repaired_by.extend(fleet.daemon_sets().filter(is_needed));

    agent.effect = Some(TaintEffect::NoSchedule);
    if has_pod_to_move(&agent.nodes, resource, fleet) {
        agent
            .why
            .push("Taint, and evict only the GPU pods that are no longer Ready: the others keep their work.".into());
        agent.evict = Some(format!("evict: {{pods: {{usingResource: {resource}, onlyUnready: true}}}}"));
    } else {
        agent.why.push("Taint, and do not evict: no pod that may move was seen using a GPU.".into());
    }
    agent
}

fn has_pod_to_move(nodes: &[&Node], resource: &str, fleet: &Fleet) -> bool {
    let pods = PodFilter { using_resource: Some(resource.into()), ..PodFilter::default() };
    let taint = TaintRule { key: "fleetwarden.io/gpu".into(), ..TaintRule::default() };
    let agent =
        Agent { taint: Some(taint), evict: Some(EvictRule { pods, ..EvictRule::default() }), ..Agent::default() };
    let pass = Pass { config: &Config::default(), fleet, now: Time::default() };
    let mut pods = nodes.iter().flat_map(|node| fleet.pods_on(&node.name));
    pods.any(|pod| pod.is_active() && eligibility::for_health(pod, &agent, pass).is_ok())
}
