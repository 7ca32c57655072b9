//! The `daemonSet` handler: its pod should be Ready on each node that its template suits.

use std::borrow::Cow;

use super::{
    Probe, Verdict,
    pods::{agent_pods, gather, judge},
};
use crate::{
    decide::io::Recheck,
    model::{DaemonSet, Fleet, Node, ObjectName, Pod, Taint},
};

const REVISION: &str = "controller-revision-hash";

pub struct DaemonSetProbe<'a> {
    pub name: &'a ObjectName,
}

/// Our taints and Kubernetes' own come and go with a node's troubles, and must not excuse a missing agent.
pub fn is_passing(taint: &Taint) -> bool {
    taint.is_ours() || taint.key.starts_with("node.kubernetes.io/")
}

/// Whether the DaemonSet wants a pod on this node.
pub fn would_run_on(set: &DaemonSet, node: &Node) -> bool {
    set.placement.suits(node, is_passing)
}

/// By name and not by UID: a DaemonSet that was replaced still has its predecessor's pods.
pub fn belongs_to(pod: &Pod, set: &DaemonSet) -> bool {
    pod.name.namespace == set.name.namespace
        && match &pod.spec.owner {
            Some(owner) => owner.name == set.name.name && owner.is_daemon_set(),
            None => !set.selector.requirements.is_empty() && set.selector.matches(&pod.labels),
        }
}

impl DaemonSetProbe<'_> {
    fn set<'f>(&self, fleet: &'f Fleet) -> Option<&'f DaemonSet> {
        fleet.daemon_set(self.name).filter(|set| !set.deleting)
    }
}

impl Probe for DaemonSetProbe<'_> {
    fn assess(&self, node: &Node, fleet: &Fleet, _: bool) -> Verdict {
        let Some(set) = self.set(fleet) else { return Verdict::Unknown };
        let pods = agent_pods(self, node, fleet);
        // A pod that is leaving a node which no longer suits it is no failure.
        let expected = pods.iter().any(|pod| pod.is_active()) || would_run_on(set, node);
        if expected { judge(&pods) } else { Verdict::NotExpected }
    }

    fn gather(&self, node: &Node, fleet: &Fleet, recheck: &mut Recheck) {
        recheck.daemon_sets.push(self.name.clone());
        gather(&agent_pods(self, node, fleet), &self.name.namespace, recheck);
    }

    fn is_agent(&self, pod: &Pod, fleet: &Fleet) -> bool {
        pod.name.namespace == self.name.namespace && self.set(fleet).is_some_and(|set| belongs_to(pod, set))
    }

    fn daemon_sets<'f>(&self, fleet: &'f Fleet) -> Vec<&'f DaemonSet> {
        self.set(fleet).into_iter().collect()
    }

    fn revision<'f>(&self, node: &Node, fleet: &'f Fleet) -> Option<Cow<'f, str>> {
        let pods = agent_pods(self, node, fleet);
        match pods.iter().max_by_key(|pod| (pod.is_available(), pod.is_active(), pod.created, &pod.name)) {
            Some(pod) => pod.labels.get(REVISION).map(Cow::Borrowed),
            None => self.set(fleet).filter(|set| would_run_on(set, node)).and_then(|set| next_revision(set, fleet)),
        }
    }
}

/// The revision that a missing pod would have: a bad template may make pods that are never
/// scheduled, or none at all. Until one exists to tell its hash, its generation names it.
fn next_revision<'f>(set: &DaemonSet, fleet: &'f Fleet) -> Option<Cow<'f, str>> {
    let generation = set.template_generation.as_deref()?;
    // Kubernetes cuts a long name before it adds a pod's suffix.
    let prefix = ObjectName::new(set.name.namespace.clone(), &set.name.name[..set.name.name.floor_char_boundary(50)]);
    let mut own = fleet.pods_starting_with(prefix).filter(|pod| belongs_to(pod, set));
    Some(match own.find(|pod| pod.labels.get("pod-template-generation") == Some(generation)) {
        Some(pod) => pod.labels.get(REVISION)?.into(),
        None => format!("generation-{generation}").into(),
    })
}
