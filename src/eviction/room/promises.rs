//! Follows each evicted pod until its replacement has a node. A Job or a StatefulSet creates the replacement only after
//! the pod is gone, and until then the room must not be given to another pod.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::{
    model::{Fleet, Owner, Pod, PodWait, Refusal, RoomPolicy, Time, Uid},
    pass::Pass,
    state::Ledger,
};

/// A Job waits for up to six minutes before it replaces a pod. Some replacements never come.
const LIFETIME: Duration = Duration::from_mins(10);
/// A gang may restart with new owners, whose pods we cannot tell for replacements. They come within this time.
const RECREATION: Duration = Duration::from_mins(1);
const MAX_PROMISES: usize = 1000;

pub struct Promise {
    pub pod: Arc<Pod>,
    /// How sure of the room we were.
    pub policy: RoomPolicy,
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
pub struct Promises {
    by_owner: BTreeMap<Uid, Owed>,
    /// Until when an earlier leader had promised room. The pods may be gone, so their size is not known.
    inherited_until: Time,
}

fn is_still_there(pod: &Pod, fleet: &Fleet) -> bool {
    fleet.pod_with_uid(&pod.name, &pod.uid).is_some_and(|seen| seen.is_active())
}

impl Promises {
    /// Call just before the pod's removal is sent.
    pub fn add(&mut self, pod: &Arc<Pod>, policy: RoomPolicy, Pass { fleet, now, .. }: Pass<'_>) {
        let is_new = self.iter().all(|promise| promise.pod.uid != pod.uid) && self.iter().count() < MAX_PROMISES;
        let Some(owner) = pod.owner_uid().filter(|_| is_new) else { return };
        let Owed { size, promises } = self.by_owner.entry(owner.clone()).or_default();
        promises.push(Promise { pod: pod.clone(), policy, until: now + LIFETIME });
        let gone = promises.iter().filter(|promise| !is_still_there(&promise.pod, fleet)).count();
        *size = (fleet.census(owner).scheduled + gone).max(*size);
    }

    /// Ends the promises that are kept or too old, and those of pods whose removal was refused.
    pub fn update(&mut self, is_sent: impl Fn(&Uid) -> bool, pass: Pass<'_>) {
        let Pass { fleet, now, .. } = pass;
        self.by_owner.retain(|owner, Owed { size, promises }| {
            promises.iter_mut().for_each(|promise| promise.follow(pass));
            promises.retain(|it| now < it.until && (is_sent(&it.pod.uid) || !is_still_there(&it.pod, fleet)));
            let leaving = promises.iter().filter(|promise| is_still_there(&promise.pod, fleet)).count();
            let wanted = fleet.workload(owner).map_or(*size, |workload| workload.replicas.min(*size));
            let missing = (wanted + leaving).saturating_sub(fleet.census(owner).scheduled);
            promises.drain(..promises.len().saturating_sub(missing));
            !promises.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Promise> {
        self.by_owner.values().flat_map(|owed| &owed.promises)
    }

    /// Refuses while nobody can tell how much room is free.
    pub fn check_inherited(&self, now: Time) -> Result<(), Refusal> {
        let until = self.inherited_until.whole_seconds();
        let why = format_args!("the last leader has promised room to other pods until {until}");
        if now < until { Err(PodWait::NoRoom.because(why)) } else { Ok(()) }
    }

    pub fn save(&self, now: Time, ledger: &mut Ledger) {
        let assured = self.iter().filter(|promise| promise.policy != RoomPolicy::Ignore).map(|promise| promise.until);
        ledger.room_promised_until = assured.chain([self.inherited_until]).max().filter(|until| now < *until);
    }

    pub fn restore(&mut self, ledger: &Ledger, now: Time) {
        self.inherited_until = ledger.room_promised_until.unwrap_or_default().min(now + LIFETIME);
    }
}

impl Promise {
    /// The wait for a replacement begins when the pod's grace period ends.
    fn follow(&mut self, Pass { fleet, now, .. }: Pass<'_>) {
        let is_orphan = |owner: &Owner| owner.is_watched() && fleet.workload(&owner.uid).is_none();
        match fleet.pod_with_uid(&self.pod.name, &self.pod.uid).map(|seen| seen.deletion) {
            Some(deletion) => self.until = deletion.map_or(self.until, |deletion| deletion.deadline + LIFETIME),
            None if self.pod.spec.owner.as_ref().is_some_and(is_orphan) => {
                self.until = self.until.min(now + RECREATION)
            }
            None => {}
        }
    }

    /// Whether the replacement exists, and waits for the scheduler.
    pub fn is_due(&self, fleet: &Fleet) -> bool {
        let census = self.pod.owner_uid().map(|owner| fleet.census(owner)).unwrap_or_default();
        census.active > census.scheduled && !is_still_there(&self.pod, fleet)
    }
}
