//! Collects the history's entries, and hands them to the edge in batches.

use std::{collections::BTreeMap, mem, time::Duration};

use crate::{
    eviction::PodStatuses,
    history::{Batch, Checkpoint, Entry, Event, Failure},
    model::{Name, Reason, Time, Uid, brief},
    node::NodeIndex,
    pass::{Notice, Subject},
};

const BATCH_PERIOD: Duration = Duration::from_secs(30);
const LONG_WAIT: Duration = Duration::from_mins(5);
const MAX_QUEUED: usize = 20_000;
/// The rest of the queue is kept for our actions.
const MAX_QUEUED_BULK: usize = 15_000;
const MAX_IN_CHECKPOINT: usize = 5000;
const LARGE_OUTAGE: usize = 500;
const MAX_MESSAGE_BYTES: usize = 1000;

/// The history has its own form of these: failures with a start and an end, and only the waits that last.
fn is_recorded_otherwise(notice: &Notice) -> bool {
    match notice.subject {
        Subject::Controller => notice.reason == "NoticesWithheld",
        Subject::Node { .. } | Subject::Pod { .. } => {
            matches!(notice.reason, "AgentFailing" | "AgentRecovered") || Reason::named(notice.reason).is_some()
        }
        Subject::Job { .. } | Subject::Budget { .. } => true,
    }
}

/// One reason, for as long as it has been the reason.
#[derive(Clone, Copy)]
struct Wait {
    reason: Reason,
    since: Time,
    is_recorded: bool,
}

impl Wait {
    /// The wait after this look at it, and whether it has just become long.
    fn after(earlier: Option<Self>, reason: Reason, now: Time) -> (Self, bool) {
        let wait = earlier.filter(|it| it.reason == reason).unwrap_or(Self { reason, since: now, is_recorded: false });
        let is_long = now >= wait.since + LONG_WAIT;
        (Self { is_recorded: is_long, ..wait }, is_long && !wait.is_recorded)
    }
}

struct Open {
    failure: Failure,
    is_queued: bool,
    wait: Option<Wait>,
}

#[derive(Default)]
pub struct Journal {
    /// By node and agent. A standby keeps these too, so that it can carry on from them.
    open: BTreeMap<(Name, Name), Open>,
    pod_waits: BTreeMap<Uid, Wait>,
    queue: Vec<Entry>,
    omitted: usize,
    unanswered: Option<Batch>,
    next_batch: Time,
    /// The day of this leadership's last checkpoint.
    checked_day: Option<i64>,
    /// The most failures that were open since that checkpoint.
    most_open: usize,
    /// Why the last write failed.
    pub error: Option<String>,
}

impl Journal {
    fn push(&mut self, entry: Entry) {
        if self.queue.len() < if entry.is_bulk() { MAX_QUEUED_BULK } else { MAX_QUEUED } {
            self.queue.push(entry);
        } else {
            self.omitted += 1;
        }
    }

    /// Takes the failures that have begun or ended.
    pub fn note_failures(&mut self, failures: impl Iterator<Item = Failure>, is_leader: bool) {
        for failure in failures {
            let key = (failure.node.clone(), failure.agent.clone());
            if failure.end.is_none() {
                self.open.insert(key, Open { failure, is_queued: false, wait: None });
            } else if let Some(open) = self.open.remove(&key).filter(|_| is_leader) {
                self.push(Entry::Failure(Failure { end: failure.end, ..open.failure }));
            }
        }
    }

    pub fn note(&mut self, notice: &Notice, at: Time) {
        let (node, pod) = match &notice.subject {
            _ if is_recorded_otherwise(notice) => return,
            Subject::Node { name, .. } => (Some(name.clone()), None),
            Subject::Pod { name, node, .. } => (node.clone(), Some(name.to_string().into())),
            _ => (None, None),
        };
        let message = brief(&notice.message, MAX_MESSAGE_BYTES).into();
        self.push(Entry::Event(Event { at, node, pod, reason: notice.reason.into(), message }));
    }

    pub fn begin_leadership(&mut self) {
        (self.checked_day, self.next_batch) = (None, Time::ALWAYS);
        // Another leader may have seen the end of what was open when our last leadership ended.
        self.queue.retain(|entry| matches!(entry, Entry::Event(_) | Entry::Failure(Failure { end: Some(_), .. })));
    }

    pub fn is_due(&self, now: Time) -> bool {
        now >= self.next_batch
    }

    /// Looks at what is still open, and returns the next batch if this replica leads and has anything to write.
    pub fn flush(&mut self, nodes: &NodeIndex, pods: &PodStatuses, is_leader: bool, now: Time) -> Option<Batch> {
        self.next_batch = now + BATCH_PERIOD;
        let entries = [self.follow_failures(nodes, now), self.follow_pods(pods, now)].concat();
        if !is_leader {
            (self.checked_day, self.error) = (None, None);
            return None;
        }
        entries.into_iter().for_each(|entry| self.push(entry));
        if self.unanswered.is_some() {
            return None;
        }
        // A day that an outage has filled has no room for the ends of its failures, and a checkpoint stands in for them.
        self.most_open = self.most_open.max(self.open.len());
        let outage_has_ended = self.most_open >= LARGE_OUTAGE && self.open.len() <= self.most_open / 10;
        if self.checked_day.replace(now.day()) != Some(now.day()) || outage_has_ended {
            self.most_open = self.open.len();
            let open = self.open.values().take(MAX_IN_CHECKPOINT).map(|open| open.failure.clone()).collect();
            self.push(Entry::Checkpoint(Checkpoint { at: now, open, is_whole: self.open.len() <= MAX_IN_CHECKPOINT }));
        }
        let batch = Batch { at: now, entries: mem::take(&mut self.queue), omitted: mem::take(&mut self.omitted) };
        self.unanswered = (!batch.entries.is_empty()).then_some(batch);
        self.unanswered.clone()
    }

    fn follow_failures(&mut self, nodes: &NodeIndex, now: Time) -> Vec<Entry> {
        let mut entries = Vec::new();
        self.open.retain(|(node, agent), Open { failure, is_queued, wait }| {
            // Nothing announces the end of a failure whose node or agent is gone.
            let Some(state) = nodes.get(node).and_then(|node| node.agent(agent)).filter(|it| it.record.is_failure())
            else {
                entries.push(Entry::Failure(Failure { end: Some(now), ..failure.clone() }));
                return false;
            };
            state.record.cause().into_iter().for_each(|cause| failure.cause = cause.clone());
            entries.extend((!mem::replace(is_queued, true)).then(|| Entry::Failure(failure.clone())));
            *wait = state.blocked.as_ref().map(|(action, why)| {
                let (wait, became_long) = Wait::after(*wait, why.reason, now);
                let message = || format!("the {action} for agent {agent} waits ({}): {why}", why.reason);
                entries.extend(became_long.then(|| waiting(wait, Some(node.clone()), None, message())));
                wait
            });
            true
        });
        entries
    }

    fn follow_pods(&mut self, pods: &PodStatuses, now: Time) -> Vec<Entry> {
        let (earlier, mut entries) = (mem::take(&mut self.pod_waits), Vec::new());
        for (pod, why) in pods.iter() {
            if why.reason.is_progress() {
                // The server may refuse this attempt too, and then the same wait goes on.
                self.pod_waits.extend(earlier.get(&pod.uid).map(|wait| (pod.uid.clone(), *wait)));
                continue;
            }
            let (wait, became_long) = Wait::after(earlier.get(&pod.uid).copied(), why.reason, now);
            let message = || format!("the pod waits ({}): {why}", why.reason);
            entries.extend(
                became_long.then(|| waiting(wait, pod.node.clone(), Some(pod.name.to_string().into()), message())),
            );
            self.pod_waits.insert(pod.uid.clone(), wait);
        }
        entries
    }

    /// A batch that may not have been written goes first in the next one. Returns the error if it is the first in a row.
    pub fn answer(&mut self, result: Result<(), String>) -> Option<&String> {
        if let Some(batch) = self.unanswered.take().filter(|_| result.is_err()) {
            let later = mem::replace(&mut self.queue, batch.entries);
            self.omitted += batch.omitted;
            later.into_iter().for_each(|entry| self.push(entry));
        }
        let earlier = mem::replace(&mut self.error, result.err().map(|error| brief(error, MAX_MESSAGE_BYTES)));
        self.error.as_ref().filter(|_| earlier.is_none())
    }
}

fn waiting(wait: Wait, node: Option<Name>, pod: Option<Name>, message: String) -> Entry {
    Entry::Event(Event { at: wait.since, node, pod, reason: Event::WAITING.into(), message: message.into() })
}
