//! How many pods a workload wants: from the watches, or else through its `/scale`.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{Fleet, Name, Owner, PodWait, Refusal, Time, Uid},
    pass::{Outbox, Outcome, ReadScale, Request},
};

const REFRESH_AFTER: Duration = Duration::from_secs(5);
const TRUST_FOR: Duration = Duration::from_secs(20);
const MAX_UNANSWERED: usize = 16;

#[derive(Default)]
struct Entry {
    answer: Option<(Time, Result<Option<usize>, Outcome>)>,
    asking: bool,
}

/// Holds only the owners that were asked about lately.
#[derive(Default)]
pub struct Scales {
    entries: BTreeMap<Uid, Entry>,
    unanswered: usize,
}

impl Scales {
    /// Desired replicas; `None` for a kind that has no `/scale`. A failed lookup is a refusal.
    pub fn size(
        &mut self,
        namespace: &Name,
        owner: &Owner,
        fleet: &Fleet,
        now: Time,
        outbox: &mut Outbox,
    ) -> Result<Option<usize>, Refusal> {
        let unknown = |why: &dyn std::fmt::Display| PodWait::WorkloadUnknown.because(format_args!("{owner}: {why}"));
        if owner.is_watched() {
            return fleet
                .workload(&owner.uid)
                .map(|workload| Some(workload.replicas))
                .ok_or_else(|| unknown(&"not found"));
        }
        let entry = self.entries.entry(owner.uid.clone()).or_default();
        let younger_than = |age| entry.answer.as_ref().filter(|(at, _)| now < *at + age);
        let answer = younger_than(TRUST_FOR).map(|(_, answer)| answer.clone());
        if younger_than(REFRESH_AFTER).is_none() && !entry.asking && self.unanswered < MAX_UNANSWERED {
            entry.asking = true;
            self.unanswered += 1;
            outbox.requests.push(Request::ReadScale(ReadScale { namespace: namespace.clone(), owner: owner.clone() }));
        }
        answer.ok_or_else(|| unknown(&"reading its scale"))?.map_err(|outcome| unknown(&outcome.refusal().0))
    }

    /// Whether [`Self::size`] is refused only because its read has not been answered yet.
    pub fn is_awaited(&self, owner: &Owner, now: Time) -> bool {
        let is_unanswered = |entry: &Entry| entry.answer.as_ref().is_none_or(|(at, _)| now >= *at + TRUST_FOR);
        self.entries.get(&owner.uid).is_some_and(is_unanswered)
    }

    /// Whether a read is due, and had no room among the unanswered ones.
    pub fn is_queued(&self, owner: &Owner, now: Time) -> bool {
        let is_due = |entry: &Entry| entry.answer.as_ref().is_none_or(|(at, _)| now >= *at + REFRESH_AFTER);
        self.entries.get(&owner.uid).is_some_and(|entry| !entry.asking && is_due(entry))
    }

    /// Whether [`Self::size`] is refused because the workload does not exist.
    pub fn is_gone(&self, owner: &Owner, fleet: &Fleet, now: Time) -> bool {
        if owner.is_watched() {
            return fleet.workload(&owner.uid).is_none();
        }
        let answer = self.entries.get(&owner.uid).and_then(|entry| entry.answer.as_ref());
        answer.is_some_and(|(at, answer)| now < *at + TRUST_FOR && *answer == Err(Outcome::Gone))
    }

    pub fn answer(&mut self, request: &ReadScale, result: Result<Option<usize>, Outcome>, now: Time) {
        if let Some(entry) = self.entries.get_mut(&request.owner.uid).filter(|entry| entry.asking) {
            self.unanswered -= 1;
            *entry = Entry { answer: Some((now, result)), asking: false };
        }
    }

    pub fn expire(&mut self, now: Time) {
        self.entries
            .retain(|_, entry| entry.asking || entry.answer.as_ref().is_some_and(|(at, _)| now < *at + TRUST_FOR));
    }
}
