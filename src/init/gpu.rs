//! What a GPU agent should expect of its nodes.

use std::collections::BTreeSet;

use super::{agents::Proposal, evict, yaml::scalar};
use crate::model::{DaemonSet, Fleet, Node, selector::check_value};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

pub fn count(node: &Node, resource: &str) -> u64 {
    node.resource(resource).map_or(0, |found| found.capacity as u64)
}

fn labelled_count(node: &Node, resource: &str) -> Option<u64> {
    node.labels.get(&format!("{resource}.count"))?.parse().ok()
}

/// Machines are built with 1, 2, 4 or 8 GPUs, so a node with 7 has lost one, and a node with 4 may be meant to have 4.
fn is_built_with(count: u64, node: &Node, resource: &str) -> bool {
    let present = self::count(node, resource);
    count > 0 && (present == count || (0 < present && present < count && !present.is_power_of_two()))
}

/// The lines for the `resource` handler. A label comes first, since it is also right for the pools that come later.
fn resource_lines(nodes: &[&Node], resource: &str) -> Vec<String> {
    let is_labelled =
        |node: &&Node| labelled_count(node, resource).is_some_and(|count| is_built_with(count, node, resource));
    if nodes.iter().all(is_labelled) {
        return vec![format!("resource: {{name: {resource}, expect: {{label: {resource}.count}}}}")];
    }
    let most = nodes.iter().map(|node| count(node, resource)).max().unwrap_or(0);
    if !nodes.iter().all(|node| is_built_with(most, node, resource)) {
        return vec![format!("resource: {resource} # The nodes differ in their number of GPUs, so none is expected.")];
    }
    let types: Option<BTreeSet<&str>> = nodes.iter().map(|node| node.labels.get(INSTANCE_TYPE)).collect();
    let caution = match types.filter(|types| types.iter().all(|it| !it.is_empty() && check_value(it).is_ok())) {
        Some(types) => {
            let selector = scalar(format_args!("{INSTANCE_TYPE} in ({})", Vec::from_iter(types).join(",")));
            format!("nodeSelector: {selector} # Another type may have fewer GPUs.")
        }
        None => "# Add a nodeSelector before you add nodes with fewer GPUs.".into(),
    };
    vec![format!("resource: {{name: {resource}, expect: {most}}}"), caution]
}

pub fn complete<'f>(mut agent: Proposal<'f>, set: &'f DaemonSet, resource: &str, fleet: &'f Fleet) -> Proposal<'f> {
    let has_gpus = |node: &&Node| count(node, resource) > 0;
    if !agent.nodes.iter().any(has_gpus) {
        agent.why.push(format!("Only observe: no node has {resource} now."));
        return agent;
    }
    if !agent.nodes.iter().all(has_gpus) {
        // The plugin also runs on nodes without GPUs, so it cannot say where GPUs are expected.
        (agent.handlers, agent.own, agent.repaired_by) = (Vec::new(), None, vec![set]);
        agent.nodes = fleet.nodes().filter(|node| node.resource(resource).is_some()).collect();
    }
    agent.handlers.extend(resource_lines(&agent.nodes, resource));

    // An operator installs the driver and the runtime beside the plugin, and the plugin waits for them.
    let vendor = resource.split('.').next().unwrap_or_default();
    let is_needed = |other: &&DaemonSet| {
        let is_beside = other.name.namespace == set.name.namespace && other.name != set.name && !other.deleting;
        is_beside && (other.name.name.starts_with(vendor) || other.name.name.starts_with("gpu-"))
    };
    agent.repaired_by.extend(fleet.daemon_sets().filter(is_needed));

    evict::for_gpu(&mut agent, resource, fleet);
    agent
}
