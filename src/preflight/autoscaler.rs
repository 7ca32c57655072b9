//! Taint keys that an autoscaler of this cluster would misread.

use super::finding::{Check, Finding};
use crate::{
    config::{Agent, Config},
    model::{Fleet, TaintEffect, TaintTarget},
};

/// Cluster Autoscaler copies a running node as the template for new ones, with all taints but these.
const UNCOPIED: [&str; 3] = [
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
];

/// A cloud provider may run the autoscaler outside the cluster, so that only its taints show.
fn has_cluster_autoscaler(fleet: &Fleet) -> bool {
    fleet.pods().any(|pod| pod.is_active() && pod.name.name.contains("cluster-autoscaler"))
        || fleet.nodes().flat_map(|node| &node.taints).any(|taint| taint.key.ends_with("ClusterAutoscaler"))
}

fn has_karpenter(fleet: &Fleet) -> bool {
    fleet.nodes().any(|node| node.labels.get("karpenter.sh/nodepool").is_some())
}

pub fn findings(config: &Config, fleet: &Fleet) -> Vec<Finding> {
    let (cluster_autoscaler, karpenter) = (has_cluster_autoscaler(fleet), has_karpenter(fleet));
    let finding = |agent: &Agent| {
        let rule = agent.taint.as_ref().filter(|rule| rule.target == TaintTarget::Node)?;
        let (name, key) = (&agent.name, &rule.key);
        let copied = rule.effect == TaintEffect::NoSchedule && !UNCOPIED.iter().any(|prefix| key.starts_with(prefix));
        if karpenter && key.starts_with("karpenter.sh/") {
            let message = format!("agent {name}: Karpenter would take {key} for a taint of its own");
            Some(Check::MisleadsAutoscaler.problem(message, "remove taint.key, to use the default"))
        } else if cluster_autoscaler && copied {
            let message = format!(
                "agent {name}: Cluster Autoscaler may expect {key} on the new nodes of a tainted node's group, and not grow it"
            );
            Some(Check::MisleadsAutoscaler.problem(message, format!("set taint.key to {}{name}", UNCOPIED[0])))
        } else {
            None
        }
    };
    config.agents.iter().filter_map(finding).collect()
}
