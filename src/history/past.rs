//! Puts stored entries together, so that each failure and each event appears once.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Checkpoint, Entry, Event, Failure};
use crate::model::{Name, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Past {
    /// Both are in the order of time.
    pub failures: Vec<Failure>,
    pub events: Vec<Event>,
}

/// The failures that have not ended yet, by node and agent.
type Open = HashMap<(Name, Name), Failure>;

impl Past {
    /// The entries must be in the order in which they were written.
    pub fn of(entries: impl IntoIterator<Item = Entry>) -> Self {
        let (mut past, mut open) = (Self::default(), Open::new());
        for entry in entries {
            match entry {
                Entry::Failure(failure) => past.add(failure, &mut open),
                Entry::Event(event) => past.events.push(event),
                Entry::Checkpoint(checkpoint) => past.check(checkpoint, &mut open),
            }
        }
        past.failures.extend(open.into_values());
        // A batch is written twice if the reply to the first write was lost, and two leaders may record one failure.
        past.failures.sort_unstable_by(|a, b| (&a.node, &a.agent, a.start).cmp(&(&b.node, &b.agent, b.start)));
        past.failures.dedup_by(absorb);
        past.failures.sort_unstable();
        let mut seen = HashSet::new();
        past.events.retain(|event| seen.insert(event.clone()));
        past.events.sort_by_key(|event| event.at);
        past
    }

    /// A new leader may date a failure later than the last one did, so the earlier start counts.
    fn add(&mut self, mut failure: Failure, open: &mut Open) {
        let key = (failure.node.clone(), failure.agent.clone());
        // A former leader may write an old failure late, and that must not end a newer one.
        if open.get(&key).is_some_and(|known| failure.end.is_none_or(|end| end >= known.start)) {
            failure.start = open.remove(&key).map_or(failure.start, |known| known.start.min(failure.start));
        }
        if failure.end.is_some() { self.failures.push(failure) } else { drop(open.insert(key, failure)) }
    }

    fn check(&mut self, Checkpoint { at, open: listed, is_whole }: Checkpoint, open: &mut Open) {
        let keys: HashSet<(&Name, &Name)> = listed.iter().map(|failure| (&failure.node, &failure.agent)).collect();
        let ended = open.extract_if(|(node, agent), it| is_whole && it.start <= at && !keys.contains(&(node, agent)));
        self.failures.extend(ended.map(|(_, failure)| Failure { end: Some(at), end_is_bound: true, ..failure }));
        listed.into_iter().for_each(|failure| self.add(failure, open));
    }

    /// Keeps what happened at or after this time, and the failures that lasted into it.
    pub fn keep_since(&mut self, since: Time) {
        self.failures.retain(|failure| failure.end.is_none_or(|end| end >= since));
        self.events.retain(|event| event.at >= since);
    }

    /// Keeps what concerns this node, and the holds and changes that concern every node.
    pub fn keep_node(&mut self, node: &str) {
        self.failures.retain(|failure| *failure.node == *node);
        self.events.retain(|event| event.node.as_deref().is_none_or(|own| own == node));
    }
}

/// If the two records overlap, they are of one failure, and the first takes the better end.
fn absorb(later: &mut Failure, first: &mut Failure) -> bool {
    let overlaps = later.start == first.start || first.end.is_some_and(|end| later.start < end && !first.end_is_bound);
    let is_same = (&later.node, &later.agent) == (&first.node, &first.agent) && overlaps;
    let quality = |it: &Failure| (it.end.is_some(), !it.end_is_bound, it.end);
    if is_same && quality(later) > quality(first) {
        (first.end, first.end_is_bound) = (later.end, later.end_is_bound);
    }
    is_same
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(node: &str, start: i64, end: Option<i64>) -> Failure {
        let (start, end) = (Time::from_secs(start), end.map(Time::from_secs));
        Failure { node: node.into(), agent: "cni".into(), start, end, ..Failure::default() }
    }

    #[test]
    fn a_failure_appears_once_across_leaders_and_repeated_batches() {
        let checkpoint = Checkpoint { at: Time::from_secs(50), open: vec![failure("a", 45, None)], is_whole: true };
        let event = Entry::Event(Event::default());
        let first = [Entry::Failure(failure("a", 10, None)), Entry::Failure(failure("b", 20, None)), event];
        let last = [Entry::Failure(failure("a", 45, Some(70))), Entry::Failure(failure("a", 90, None))];
        let past = Past::of([&first[..], &first, &[Entry::Checkpoint(checkpoint)], &last].concat());
        let unseen = Failure { end_is_bound: true, ..failure("b", 20, Some(50)) };
        assert_eq!(past.failures, [failure("a", 10, Some(70)), unseen, failure("a", 90, None)]);
        assert_eq!(past.events.len(), 1);
    }

    #[test]
    fn a_late_record_and_a_repeated_checkpoint_end_no_newer_failure() {
        let checkpoint = Entry::Checkpoint(Checkpoint { at: Time::from_secs(50), open: vec![], is_whole: true });
        let [old, open, late] =
            [failure("a", 10, Some(20)), failure("a", 60, None), failure("a", 11, Some(21))].map(Entry::Failure);
        let past = Past::of([old, checkpoint.clone(), open.clone(), checkpoint, open, late]);
        assert_eq!(past.failures, [failure("a", 10, Some(21)), failure("a", 60, None)]);
    }
}
