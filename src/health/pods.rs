//! The `pods` handler: some pod that matches a selector should be Ready on each node.

use super::{Assessment, Certainty, HealthCheck, Look};
use crate::{
    model::{DaemonSet, Fleet, Name, Node, Pod, Selector},
    pass::{PodSearch, Recheck},
};

pub const VIRTUAL_NODE: &str = "the node is a virtual one";

pub struct PodsCheck<'a> {
    pub namespace: &'a Name,
    pub selector: &'a Selector,
}

impl HealthCheck for PodsCheck<'_> {
    fn assess(&self, Look { node, fleet, .. }: Look<'_>, _: bool) -> Assessment {
        assess_pods(&agent_pods(self, node, fleet), node)
    }

    fn why_not_expected(&self, node: &Node) -> String {
        if node.is_virtual() { VIRTUAL_NODE } else { "the leader's report does not list it yet" }.into()
    }

    fn add_live_reads(&self, node: &Node, fleet: &Fleet, recheck: &mut Recheck) {
        add_live_reads(&agent_pods(self, node, fleet), self.namespace, recheck);
    }

    fn is_agent(&self, pod: &Pod, _: &Fleet) -> bool {
        pod.name.namespace == *self.namespace && self.selector.matches(&pod.labels)
    }

    fn daemon_sets<'f>(&self, fleet: &'f Fleet) -> Vec<&'f DaemonSet> {
        let makes_agents =
            |set: &&DaemonSet| set.name.namespace == *self.namespace && self.selector.matches(&set.template_labels);
        fleet.daemon_sets().filter(makes_agents).collect()
    }
}

pub fn agent_pods<'f>(check: &impl HealthCheck, node: &Node, fleet: &'f Fleet) -> Vec<&'f Pod> {
    fleet.pods_on(&node.name).iter().map(AsRef::as_ref).filter(|pod| check.is_agent(pod, fleet)).collect()
}

/// Assesses an agent that is expected on the node, from its pods there.
pub fn assess_pods(pods: &[&Pod], node: &Node) -> Assessment {
    if pods.iter().any(|pod| pod.is_available()) {
        return Assessment::Healthy;
    }
    match pods.iter().max_by_key(|pod| (pod.is_active(), pod.created, &pod.name)) {
        _ if node.is_virtual() => Assessment::NotExpected,
        None => Assessment::failing(Certainty::Firm, "its pod is missing", None),
        Some(pod) if pod.deletion.is_some() => {
            Assessment::failing(Certainty::Firm, format_args!("pod {} is terminating", pod.name), None)
        }
        Some(pod) => {
            let since = pod.ready_changed.map_or(pod.created, |changed| changed.max(pod.created));
            let (certainty, detail) = match &pod.trouble {
                // Kubernetes marks an unreachable node's pods unready, and a kubelet may fail to undo that.
                _ if pod.unready_without_cause => (Certainty::Doubtful, ", though all its containers are".into()),
                Some(trouble) => (Certainty::Firm, format!(": {trouble}")),
                None => (Certainty::Firm, String::new()),
            };
            Assessment::failing(certainty, format_args!("pod {} is not Ready{detail}", pod.name), Some(since))
        }
    }
}

/// Reads the known pods by name, and searches the namespace for a replacement that the watch has not shown yet.
pub fn add_live_reads(pods: &[&Pod], namespace: &Name, recheck: &mut Recheck) {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).map(|pod| pod.name.clone()).collect();
    recheck.searches.push(PodSearch { namespace: namespace.clone(), consistent: active.is_empty() });
    recheck.pods.extend(active);
}
