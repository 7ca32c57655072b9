//! Whether an evicted pod would have another node to go to. Free resources are not considered.

use std::collections::HashMap;

use super::{agent::AgentState, index::NodeIndex, state::NodeState};
use crate::{
    config::Config,
    model::{Claims, Name, Node, Placement, Pod, Status},
    pass::Pass,
};

/// Remembers its answers, so it must not outlive one pass.
pub struct NodeFit<'a> {
    nodes: &'a NodeIndex,
    pass: Pass<'a>,
    /// Replicas share a placement. Two hosts are enough, as at most one of them is the pod's own node.
    hosts: HashMap<(Placement, Claims), Vec<&'a Name>>,
}

impl<'a> NodeFit<'a> {
    pub fn new(nodes: &'a NodeIndex, pass: Pass<'a>) -> Self {
        Self { nodes, pass, hosts: HashMap::new() }
    }

    /// Whether another node is healthy, and suits the pod's selectors, tolerations and volumes.
    pub fn fits_elsewhere(&mut self, pod: &Pod) -> bool {
        let Pass { fleet, config, .. } = self.pass;
        let hosts = fleet.nodes().filter(|node| pod.spec.suits(node) && self.nodes.is_healthy(node, config));
        let entry = self.hosts.entry((pod.spec.placement.clone(), pod.spec.volumes.clone()));
        let hosts = entry.or_insert_with(|| hosts.map(|node| &node.name).take(2).collect());
        hosts.iter().any(|host| Some(*host) != pod.node.as_ref())
    }
}

impl NodeIndex {
    /// Whether a pod would be better off on this node.
    pub fn is_healthy(&self, node: &Node, config: &Config) -> bool {
        // An agent that is wholly in dry run must not hold up the drains of a live one.
        let works =
            |it: &AgentState| it.config.is_wholly_dry_run() || (it.record.cause().is_none() && !it.record.is_failure());
        let agents_work = |state: &NodeState| state.agents.iter().all(works);
        !node.unschedulable
            && !node.deleting
            && node.condition("Ready").is_some_and(|ready| ready.status == Status::True)
            && !node.taints.iter().any(|taint| config.owns_taint(taint))
            && self.get(&node.name).is_some_and(agents_work)
    }
}
