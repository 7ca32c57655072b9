//! Stops a drain from evicting one workload in a loop, whatever brings its pods back to the node.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{Fleet, Ineligible, Name, Pod, Refusal, Uid};

/// What one node's drain has seen of the workloads that it evicts. It is kept for as long as our taint stays.
#[derive(Debug, Default)]
pub struct Replacements {
    /// For each workload, the pods that it had on the node when the drain first took one, and that
    /// are still there. Only these may be evicted. Once any other arrives, the list is emptied.
    pub originals: BTreeMap<Name, Vec<Uid>>,
}

/// Gives a name and not a UID, since an operator may recreate the owner each time. A CronJob makes a new Job each
/// time, so the owner's own owner is named. Pods with no owner count as one workload.
pub fn workload_name(pod: &Pod, fleet: &Fleet) -> Name {
    let namespace = &pod.name.namespace;
    let Some(owner) = &pod.spec.owner else { return format!("bare pods in {namespace}").into() };
    let top = fleet.workload(&owner.uid).and_then(|workload| workload.owner.as_ref()).unwrap_or(owner);
    format!("{} {namespace}/{}", top.kind, top.name).into()
}

fn active_pods_of(workload: &Name, pods: &[Arc<Pod>], fleet: &Fleet) -> Vec<Uid> {
    let own = pods.iter().filter(|pod| pod.is_active() && workload_name(pod, fleet) == *workload);
    own.map(|pod| pod.uid.clone()).collect()
}

impl Replacements {
    /// `pods` are all the pods of the node.
    pub fn note_eviction(&mut self, pod: &Pod, pods: &[Arc<Pod>], fleet: &Fleet) {
        let entry = self.originals.entry(workload_name(pod, fleet));
        entry.or_insert_with_key(|workload| active_pods_of(workload, pods, fleet));
    }

    pub fn observe(&mut self, pods: &[Arc<Pod>], fleet: &Fleet) {
        for (workload, originals) in self.originals.iter_mut().filter(|(_, originals)| !originals.is_empty()) {
            let present = active_pods_of(workload, pods, fleet);
            *originals = if present.iter().all(|uid| originals.contains(uid)) { present } else { Vec::new() };
        }
    }

    pub fn check(&self, pod: &Pod, fleet: &Fleet) -> Result<(), Refusal> {
        if self.originals.is_empty() || !pod.is_active() {
            return Ok(());
        }
        let workload = workload_name(pod, fleet);
        match self.originals.get(&workload) {
            Some(originals) if !originals.contains(&pod.uid) => Err(Ineligible::ReplacementReturned.because(workload)),
            _ => Ok(()),
        }
    }
}
