//! The `daemonSet` handler: its pod should be Ready on each node that its template suits.

use std::borrow::Cow;

use super::{
    Assessment, Certainty, HealthCheck, Look,
    pods::{VIRTUAL_NODE, add_live_reads, agent_pods, assess_pods},
};
use crate::{
    model::{DaemonSet, Fleet, Name, Node, ObjectName, Pod, Taint, claim::Claim},
    pass::Recheck,
};

const REVISION: &str = "controller-revision-hash";
const OS_LABEL: &str = "kubernetes.io/os";
/// Users put taints of their own under this prefix too, so the prefix alone says nothing.
const KUBERNETES_TAINTS: [&str; 8] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.kubernetes.io/out-of-service",
];

pub struct DaemonSetCheck<'a> {
    pub name: &'a ObjectName,
}

/// Whether the taint comes and goes with a node's troubles, so that it must not excuse a missing agent.
pub fn is_transient(taint: &Taint) -> bool {
    taint.is_ours() || KUBERNETES_TAINTS.contains(&&*taint.key) || Claim::by_taint(taint).is_some()
}

/// Whether the DaemonSet wants a pod on this node, and could have one there.
pub fn would_run_on(set: &DaemonSet, node: &Node, fleet: &Fleet) -> bool {
    // A namespace's default node selector is added to each pod as it is created, so only a pod shows it.
    let pods_suit = || {
        let waiting = fleet.pods_unscheduled_for(&node.name).iter().map(AsRef::as_ref);
        let mut pods = waiting.filter(|pod| belongs_to(pod, set)).chain(current_pod(set, fleet));
        pods.all(|pod| pod.spec.placement.node_selector.matches(&node.labels))
    };
    set.placement.suits(node, is_transient) && pods_suit()
}

/// A template that names no operating system is nearly always one for Linux.
fn may_be_for_another_os(set: &DaemonSet, node: &Node) -> bool {
    node.labels.get(OS_LABEL) == Some("windows") && !set.placement.mentions(OS_LABEL)
}

/// Compares names and not UIDs, because a DaemonSet that was recreated adopts its predecessor's pods.
pub fn belongs_to(pod: &Pod, set: &DaemonSet) -> bool {
    pod.name.namespace == set.name.namespace
        && match &pod.spec.owner {
            Some(owner) => owner.name == set.name.name && owner.is_daemon_set(),
            None => !set.selector.requirements.is_empty() && set.selector.matches(&pod.labels),
        }
}

impl DaemonSetCheck<'_> {
    fn set<'f>(&self, fleet: &'f Fleet) -> Option<&'f DaemonSet> {
        fleet.daemon_set(self.name).filter(|set| !set.deleting)
    }
}

impl HealthCheck for DaemonSetCheck<'_> {
    fn assess(&self, Look { node, fleet, remembered, .. }: Look<'_>, _: bool) -> Assessment {
        let Some(set) = self.set(fleet) else { return Assessment::Unknown };
        let pods = agent_pods(self, node, fleet);
        // A pod that is leaving a node which no longer suits it is no failure.
        let expected = pods.iter().any(|pod| pod.is_active()) || would_run_on(set, node, fleet);
        match assess_pods(&pods, node) {
            _ if !expected => Assessment::NotExpected,
            Assessment::Failing { cause, since, .. } if may_be_for_another_os(set, node) => {
                let cause = format!("{cause}, and its DaemonSet may not be meant for Windows");
                if remembered.was_expected {
                    Assessment::failing(Certainty::Doubtful, cause, since)
                } else {
                    Assessment::NotExpected
                }
            }
            assessment => assessment,
        }
    }

    fn why_not_expected(&self, node: &Node) -> String {
        if node.is_virtual() {
            VIRTUAL_NODE.into()
        } else {
            format!("DaemonSet {} does not run on this node", self.name)
        }
    }

    fn add_live_reads(&self, node: &Node, fleet: &Fleet, recheck: &mut Recheck) {
        recheck.daemon_sets.push(self.name.clone());
        add_live_reads(&agent_pods(self, node, fleet), &self.name.namespace, recheck);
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
            None => {
                self.set(fleet).filter(|set| would_run_on(set, node, fleet)).and_then(|set| next_revision(set, fleet))
            }
        }
    }
}

/// The revision that a missing pod would have. A bad template may make pods that are never scheduled, or none at all.
/// Only a pod shows a revision's hash, so until one exists the template's generation names the revision.
fn next_revision<'f>(set: &DaemonSet, fleet: &'f Fleet) -> Option<Cow<'f, str>> {
    Some(match current_pod(set, fleet) {
        Some(pod) => pod.labels.get(REVISION)?.into(),
        None => format!("generation-{}", set.template_generation.as_deref()?).into(),
    })
}

/// Any pod that was made from the DaemonSet's present template.
fn current_pod<'f>(set: &DaemonSet, fleet: &'f Fleet) -> Option<&'f Pod> {
    let generation = set.template_generation.as_deref()?;
    pods_of(set, fleet).find(|pod| pod.labels.get("pod-template-generation") == Some(generation))
}

fn pods_of<'f>(set: &DaemonSet, fleet: &'f Fleet) -> impl Iterator<Item = &'f Pod> {
    // Kubernetes cuts a long name before it adds a pod's suffix.
    let prefix = ObjectName::new(set.name.namespace.clone(), &set.name.name[..set.name.name.floor_char_boundary(50)]);
    fleet.pods_starting_with(prefix).map(AsRef::as_ref).filter(|pod| belongs_to(pod, set))
}

/// Whether a pod of the DaemonSet's present template shows another revision than this one.
pub fn is_replaced(set: &DaemonSet, revision: &str, fleet: &Fleet) -> bool {
    current_pod(set, fleet).is_some_and(|pod| pod.labels.get(REVISION) != Some(revision))
}

/// A revision that has no pod can only be the template's.
pub fn revision_images(set: &DaemonSet, revision: &str, fleet: &Fleet) -> Option<Name> {
    let pod = pods_of(set, fleet).find(|pod| pod.labels.get(REVISION) == Some(revision));
    pod.map_or(&set.image_names, |pod| &pod.spec.image_names).clone()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TaintEffect;

    #[test]
    fn each_taint_that_kubernetes_sets_is_transient_and_a_users_under_its_prefix_is_not() {
        let taint = |name| Taint::new(format!("node.kubernetes.io/{name}"), "", TaintEffect::NoSchedule);
        let names = "not-ready unreachable unschedulable network-unavailable out-of-service \
                     memory-pressure disk-pressure pid-pressure";
        names.split(' ').for_each(|name| assert!(is_transient(&taint(name)), "{name}"));
        assert!(!is_transient(&taint("dedicated")));
    }
}
