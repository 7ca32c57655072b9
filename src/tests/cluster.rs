//! Faults and repairs of the virtual cluster that only tests cause.

use super::prelude::*;
use crate::sim::cluster::controllers::REVISION_LABEL;

/// How long after a kubelet's start its pods are unready, and its devices read 0 of 0.
const AFTER_RESTART: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(10)];

impl Cluster {
    /// The fault lasts until [`Self::end_fault`], or for [`NodeFault::PoweredOff`] until [`Self::boot`].
    pub fn begin_fault(&mut self, node: &str, kind: NodeFault) {
        self.add_fault(node, kind, None);
        self.report_node(node);
    }

    pub fn end_fault(&mut self, node: &str, kind: &NodeFault) {
        self.remove_fault(node, kind);
        self.report_node(node);
    }

    /// The model of a pod has no probes, so every pod is taken to have one.
    pub fn restart_kubelet(&mut self, node: &str) {
        self.start_kubelet(node, AFTER_RESTART);
        self.report_node(node);
    }

    pub fn broken_agents(&self, node: &str) -> Vec<Handler> {
        self.kubelets.0.get(node).map(|problems| problems.agents.clone()).unwrap_or_default()
    }

    /// Leaves a DaemonSet with one revision, and with a pod wherever it can have one.
    pub fn finish_rollout(&mut self, set: &ObjectName) {
        self.controllers.revisions.insert(set.clone(), "initial".into());
        let of_set = |pod: &Pod| pod.spec.owner.as_ref().is_some_and(|owner| owner.name == set.name);
        let pods = self.objects().pods_in(&set.namespace).filter(|pod| of_set(pod)).cloned();
        let (current, behind): (Vec<_>, Vec<_>) =
            pods.partition(|pod| pod.labels.get(REVISION_LABEL) == Some("initial"));
        // The controller uses the generation to find the revision of a pod that a taint keeps from coming back.
        if let Some(old) = self.objects().daemon_set(set).cloned() {
            self.put(Object::DaemonSet(DaemonSet { template_generation: Some("1".into()), ..old }));
        }
        for pod in current {
            let labels = pod.labels.iter().chain([("pod-template-generation", "1")]).collect();
            self.put(Object::Pod(Pod { labels, ..Pod::clone(&pod) }));
        }
        behind.iter().for_each(|pod| self.remove_pod(pod));
        let nodes: Vec<Name> = self.objects().nodes().map(|node| node.name.clone()).collect();
        for node in &nodes {
            if !self.objects().pods_on(node).iter().any(|pod| of_set(pod)) {
                self.controllers.owed.entry(node.clone()).or_default().insert(set.clone());
                self.create_daemon_pods(node);
            }
        }
    }

    pub fn remove_tolerations(&mut self, set: &ObjectName) {
        let mut set = self.objects().daemon_set(set).expect("the DaemonSet").clone();
        set.placement.tolerations.clear();
        self.put(Object::DaemonSet(set));
    }
}
