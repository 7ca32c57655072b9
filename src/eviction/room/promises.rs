//! Follows each evicted pod until its replacement has a node. A Job or a StatefulSet creates the replacement only after
//! the pod is gone, and until then the room must not be given to another pod.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    model::{Fleet, Pod, Time, Uid},
    pass::Pass,
};

/// A Job waits for up to six minutes before it replaces a pod. Some replacements never come.
const LIFETIME: Duration = Duration::from_mins(10);
const MAX_PROMISES: usize = 1000;

pub struct Promise {
    pub pod: Arc<Pod>,
    /// A placeholder has held room for the replacement.
    pub is_reserved: bool,
    until: Time,
}

/// Replacements have new names, so they can only be counted, for each owner.
#[derive(Default)]
struct Owed {
    /// How many pods with a node the owner had before the evictions.
    size: usize,
    /// The oldest first.
    promises: Vec<Promise>,
}

#[derive(Default)]
pub struct Promises(BTreeMap<Uid, Owed>);

fn is_still_there(pod: &Pod, fleet: &Fleet) -> bool {
    fleet.pod_with_uid(&pod.name, &pod.uid).is_some_and(|seen| seen.is_active())
}

impl Promises {
    /// Call just before the pod's removal is sent.
    pub fn add(&mut self, pod: &Arc<Pod>, is_reserved: bool, pass: Pass<'_>) {
        let is_new = self.iter().all(|promise| promise.pod.uid != pod.uid) && self.iter().count() < MAX_PROMISES;
        let Some(owner) = pod.owner_uid().filter(|_| is_new) else { return };
        let owed = self.0.entry(owner.clone()).or_default();
        owed.size = owed.size.max(pass.fleet.census(owner).scheduled + usize::from(!pod.is_active()));
        owed.promises.push(Promise { pod: pod.clone(), is_reserved, until: pass.now + LIFETIME });
    }

    /// Ends the promises that are kept or too old, and those of pods whose removal was refused.
    pub fn update(&mut self, is_sent: impl Fn(&Uid) -> bool, pass: Pass<'_>) {
        let Pass { fleet, now, .. } = pass;
        self.0.retain(|owner, Owed { size, promises }| {
            promises.retain(|it| now < it.until && (is_sent(&it.pod.uid) || !is_still_there(&it.pod, fleet)));
            let leaving = promises.iter().filter(|promise| is_still_there(&promise.pod, fleet)).count();
            let wanted = fleet.workload(owner).map_or(*size, |workload| workload.replicas.min(*size));
            let missing = (wanted + leaving).saturating_sub(fleet.census(owner).scheduled);
            promises.drain(..promises.len().saturating_sub(missing));
            !promises.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Promise> {
        self.0.values().flat_map(|owed| &owed.promises)
    }
}

impl Promise {
    /// Whether the replacement exists, and waits for the scheduler.
    pub fn is_due(&self, fleet: &Fleet) -> bool {
        let census = self.pod.owner_uid().map(|owner| fleet.census(owner)).unwrap_or_default();
        census.active > census.scheduled && !is_still_there(&self.pod, fleet)
    }
}
