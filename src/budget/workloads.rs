//! The workloads whose replicas make up a selector's total.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::scan::{Group, Scan};
use crate::model::{Owner, Uid, UnavailableBudget};

/// A workload stays in the total while it has no pod at all. Were it to leave with its last pod,
/// that pod's loss would cost nothing, and single replicas could all go, one after another.
#[derive(Default)]
pub struct Workloads {
    generation: i64,
    owners: BTreeMap<Uid, Owner>,
    /// Every workload that the last update looked at, whether or not it stayed in the total.
    consulted: BTreeSet<Uid>,
}

impl Workloads {
    /// Each workload, and whether one of its active pods matches.
    pub fn update(&mut self, budget: &UnavailableBudget, covered: &[Rc<Group>], scan: &mut Scan) -> Vec<(Owner, bool)> {
        if std::mem::replace(&mut self.generation, budget.generation) != budget.generation {
            self.owners.clear();
        }
        self.consulted = self.owners.keys().cloned().collect();
        let fleet = scan.fleet;
        let mut matched = BTreeSet::new();
        for pod in covered.iter().map(|group| group.sample) {
            let Some(owner) = fleet.workload_of(pod) else { continue };
            self.consulted.extend(pod.owner_uid().into_iter().chain([&owner.uid]).cloned());
            // A ReplicaSet stood for itself if we counted before we knew its owner.
            if let Some(direct) = pod.owner_uid().filter(|direct| **direct != owner.uid) {
                self.owners.remove(direct);
            }
            self.owners.entry(owner.uid.clone()).or_insert_with(|| owner.clone());
            matched.extend(pod.is_active().then_some(&owner.uid));
        }
        // One that has active pods, none of which match, is no longer this budget's.
        if matched.len() < self.owners.len() {
            let active = scan.groups(&budget.name.namespace).iter().filter(|group| group.sample.is_active());
            for owner in active.filter_map(|group| fleet.workload_of(group.sample)) {
                if !matched.contains(&owner.uid) {
                    self.owners.remove(&owner.uid);
                }
            }
        }
        self.owners.values().map(|owner| (owner.clone(), matched.contains(&owner.uid))).collect()
    }

    pub fn depends_on(&self, workload: &Owner) -> bool {
        self.consulted.contains(&workload.uid)
    }

    pub fn forget(&mut self, workload: &Owner) {
        self.owners.remove(&workload.uid);
    }
}
