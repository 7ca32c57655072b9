//! The workloads whose replicas make up a selector's total.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::scan::{Group, Scan};
use crate::model::{Owner, Uid, UnavailableBudget};

/// A workload stays in the total while it has no pod at all. If it left with its last pod, losing that pod
/// would cost nothing, and every workload with a single replica could be disrupted in turn.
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
            // A ReplicaSet was counted as a workload of its own if its owner was not yet known.
            if let Some(direct) = pod.owner_uid().filter(|direct| **direct != owner.uid) {
                self.owners.remove(direct);
            }
            self.owners.entry(owner.uid.clone()).or_insert_with(|| owner.clone());
            matched.extend(pod.is_active().then_some(&owner.uid));
        }
        // A workload leaves the total if it has active pods and none of them matches.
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
