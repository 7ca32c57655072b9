//! The `pods` handler: some pod that matches a selector should be Ready on each node.

use super::{HealthCheck, Memory, Verdict};
use crate::{
    model::{DaemonSet, Fleet, Name, Node, Pod, Selector},
    pass::{PodSearch, Recheck},
};

pub struct PodsCheck<'a> {
    pub namespace: &'a Name,
    pub selector: &'a Selector,
}

impl HealthCheck for PodsCheck<'_> {
    fn assess(&self, node: &Node, fleet: &Fleet, _: Memory) -> Verdict {
        judge(&agent_pods(self, node, fleet), node)
    }

    fn gather(&self, node: &Node, fleet: &Fleet, recheck: &mut Recheck) {
        gather(&agent_pods(self, node, fleet), self.namespace, recheck);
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

pub fn agent_pods<'f>(probe: &impl HealthCheck, node: &Node, fleet: &'f Fleet) -> Vec<&'f Pod> {
    fleet.pods_on(&node.name).iter().map(AsRef::as_ref).filter(|pod| probe.is_agent(pod, fleet)).collect()
}

/// The verdict on an agent that is wanted on the node, from its pods there.
pub fn judge(pods: &[&Pod], node: &Node) -> Verdict {
    if pods.iter().any(|pod| pod.is_available()) {
        return Verdict::Healthy;
    }
    match pods.iter().max_by_key(|pod| (pod.is_active(), pod.created, &pod.name)) {
        _ if node.is_virtual() => Verdict::NotExpected,
        None => Verdict::failing("its pod is missing", None),
        Some(pod) if pod.deletion.is_some() => Verdict::failing(format!("pod {} is terminating", pod.name), None),
        Some(pod) => {
            let since = pod.ready_changed.map_or(pod.created, |changed| changed.max(pod.created));
            if pod.unready_without_cause {
                // Kubernetes marks an unreachable node's pods unready, and a kubelet may fail to undo that.
                Verdict::doubtful(format!("pod {} is not Ready, though all its containers are", pod.name), Some(since))
            } else {
                Verdict::failing(format!("pod {} is not Ready", pod.name), Some(since))
            }
        }
    }
}

pub fn gather(pods: &[&Pod], namespace: &Name, recheck: &mut Recheck) {
    let active: Vec<_> = pods.iter().filter(|pod| pod.is_active()).map(|pod| pod.name.clone()).collect();
    recheck.searches.push(PodSearch { namespace: namespace.clone(), consistent: active.is_empty() });
    recheck.pods.extend(active);
}
