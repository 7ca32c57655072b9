//! The workloads whose replicas make up a selector's total.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Fleet, Owner, Phase, Uid, UnavailableBudget};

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
    pub fn update(&mut self, budget: &UnavailableBudget, fleet: &Fleet) -> Vec<(Owner, bool)> {
        if std::mem::replace(&mut self.generation, budget.generation) != budget.generation {
            self.owners.clear();
        }
        self.consulted = self.owners.keys().cloned().collect();
        // By workload with active pods: whether any of them matches.
        let mut matched: BTreeMap<&Uid, bool> = BTreeMap::new();
        for pod in fleet.pods_in(&budget.name.namespace).filter(|pod| pod.phase != Phase::Finished) {
            let Some(owner) = fleet.workload_of(pod) else { continue };
            let covered = budget.covers(pod, fleet);
            if covered {
                self.consulted.extend(pod.owner_uid().into_iter().chain([&owner.uid]).cloned());
                self.owners.entry(owner.uid.clone()).or_insert_with(|| owner.clone());
            }
            if pod.is_active() {
                *matched.entry(&owner.uid).or_default() |= covered;
            }
        }
        self.owners.retain(|uid, _| matched.get(uid) != Some(&false));
        self.owners.values().map(|owner| (owner.clone(), matched.contains_key(&owner.uid))).collect()
    }

    pub fn depends_on(&self, workload: &Owner) -> bool {
        self.consulted.contains(&workload.uid)
    }

    pub fn forget(&mut self, workload: &Owner) {
        self.owners.remove(&workload.uid);
    }
}
