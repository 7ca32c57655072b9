//! Keeps each budget's status up to date. A budget costs nothing until something about it changes.

use std::{collections::BTreeMap, time::Duration};

use super::{
    admit::Denial,
    count::{Enforcement, EnforcementState, NoSize, count, count_available},
    expiry::{Context, DISRUPTION_TTL, Timers},
    scale::Scales,
    scan::{MAX_STEPS, Scan},
    updates::Updates,
    workloads::Workloads,
};
use crate::{
    model::{
        BudgetStatus, BudgetSubject, Change, Fleet, Kind, Name, Object, ObjectName, Owner, Pod, Time,
        UnavailableBudget, UnavailablePod,
    },
    pass::{Backoff, Notice, Outbox, Outcome, ReadReserved, ReadScale, Request, Subject, WriteBudget},
};

/// The kinds that a count is made from.
pub const INPUTS: [Kind; 6] =
    [Kind::Pod, Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::Job, Kind::PodUnavailableBudget];

/// Changes that come within this time of a recount share the next one.
const BATCH: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
/// No event shows that a workload of an unwatched kind was scaled, so its `/scale` is polled.
const SCALE_POLL: Duration = Duration::from_secs(5);
/// A status that differs only in the pods that it names is not written more often than this.
const NAMES_INTERVAL: Duration = Duration::from_secs(5);
const MAX_WRITES: usize = 16;

#[derive(Default)]
pub struct Budgets {
    entries: BTreeMap<ObjectName, Entry>,
    /// The earliest `due` of any budget.
    due: Option<Time>,
    last_pass: Time,
    /// Whether the last sync was allowed to count.
    counting: bool,
    /// The API server has asked the whole client to wait.
    pub throttled: bool,
    enforcement: Enforcement,
    newest_pod: Time,
    updates: Updates,
    /// The first list of pods is under way. Every budget is recounted when that list ends.
    is_first_list: bool,
    last_read: u64,
}

#[derive(Default)]
struct Entry {
    due: Option<Time>,
    timers: Timers,
    workloads: Workloads,
    /// The Events to publish if the write that is in flight succeeds.
    writing: Option<Vec<Notice>>,
    /// The resourceVersion that the last write was based on, which is now out of date, and until when the
    /// recount waits for the watch to bring a newer one.
    superseded: Option<(Name, Time)>,
    /// The pods that the last write listed as not available, and when. `None` if that write failed.
    named: Option<(Vec<UnavailablePod>, Time)>,
    failing: bool,
    /// The budget needs a read of `/scale` that is waiting for a free slot.
    queued: bool,
    /// The recount was deferred or not written, so the budget's status may allow too much.
    stale: bool,
}

impl Budgets {
    /// Call before the fleet applies the change.
    pub fn observe(&mut self, change: &Change, fleet: &Fleet, now: Time) {
        let (object, exists) = match change {
            Change::Put(object) => (object, true),
            Change::Delete(object) => (object, false),
            // Only the first list suspends counting. During a relist, a lost pod must be counted at once.
            Change::Listing(Kind::Pod) => {
                self.is_first_list |= fleet.pods().next().is_none();
                return;
            }
            Change::Listed(kind) if INPUTS.contains(kind) => {
                self.updates.forget_ended(now);
                self.is_first_list &= *kind != Kind::Pod;
                return self.schedule_all(fleet, now);
            }
            Change::Listed(_) | Change::Listing(_) => return,
        };
        match object {
            Object::Pod(pod) => {
                self.newest_pod = self.newest_pod.max(pod.created);
                let old = fleet.pod(&pod.name).map(|old| &**old);
                if exists {
                    self.updates.observe(old, pod, now);
                } else {
                    self.updates.forget(pod);
                }
                if self.is_first_list || (exists && old == Some(pod)) {
                    return;
                }
                // A new pod that does not match can take its workload out of a total.
                let grown = fleet.workload_of(pod).filter(|_| old.is_none());
                for budget in fleet.unavailable_budgets_in(&pod.name.namespace) {
                    if budget.covers(pod, fleet)
                        || old.is_some_and(|old| budget.covers(old, fleet))
                        || grown.is_some_and(|workload| self.sums(budget, workload))
                    {
                        self.schedule(&budget.name, now);
                    }
                }
            }
            Object::Workload(workload) if !exists || fleet.workload(&workload.identity.uid) != Some(workload) => {
                let former_owner = fleet.workload(&workload.identity.uid).and_then(|old| old.owner.as_ref());
                let changed = [Some(&workload.identity), workload.owner.as_ref(), former_owner];
                for budget in fleet.unavailable_budgets_in(&workload.namespace) {
                    if changed.into_iter().flatten().any(|workload| self.depends_on(budget, workload)) {
                        self.schedule(&budget.name, now);
                    }
                }
            }
            Object::UnavailableBudget(budget) => {
                self.schedule(&budget.name, now);
                // The namespace's other budgets may begin or cease to overlap with this one.
                if !exists || fleet.unavailable_budget(&budget.name).is_none_or(|old| old.rule != budget.rule) {
                    fleet
                        .unavailable_budgets_in(&budget.name.namespace)
                        .for_each(|other| self.schedule(&other.name, now));
                }
                if !exists {
                    self.entries.remove(&budget.name);
                }
            }
            _ => {}
        }
    }

    pub fn set_enforcement(&mut self, enforcement: Enforcement, fleet: &Fleet, now: Time) {
        if self.enforcement != enforcement {
            self.enforcement = enforcement;
            self.schedule_all(fleet, now);
        }
    }

    /// Why the API server cannot call the webhook, and what to do about it.
    pub fn webhook_error(&self) -> Option<&Name> {
        if let Enforcement::Unreachable(why) = &self.enforcement { Some(why) } else { None }
    }

    /// A workload's size has been read.
    pub fn scale_read(&mut self, read: &ReadScale, fleet: &Fleet, now: Time) {
        for budget in fleet.unavailable_budgets_in(&read.namespace) {
            if self.depends_on(budget, &read.owner) || self.entries.get(&budget.name).is_some_and(|entry| entry.queued)
            {
                self.schedule(&budget.name, now);
            }
        }
    }

    pub fn written(&mut self, write: WriteBudget, outcome: &Outcome, now: Time, outbox: &mut Outbox) {
        let Some(entry) = self.entries.get_mut(&write.budget) else { return };
        let notices = entry.writing.take().unwrap_or_default();
        let failure = match outcome {
            Outcome::Refused { refusal, .. } => Some(refusal.to_string()),
            Outcome::Unknown(why) => Some(why.to_string()),
            Outcome::Gone => Some("it or its status subresource does not exist".into()),
            Outcome::Done | Outcome::Conflict => None,
        };
        entry.named = (*outcome == Outcome::Done).then_some((write.status.not_available, now));
        let (_, retry_after) = outcome.refusal();
        entry.stale = failure.is_some() || (entry.stale && *outcome == Outcome::Conflict);
        let was_failing = std::mem::replace(&mut entry.failing, failure.is_some());
        match failure {
            Some(why) => {
                if !was_failing && *outcome != Outcome::Gone {
                    let message = format!("cannot write the status of PodUnavailableBudget {}: {why}", write.budget);
                    let subject = Subject::Controller;
                    outbox.notify_limited(|| Notice { subject, warning: true, reason: "BudgetUnwritable", message });
                }
                entry.due = None;
                let wait = retry_after.unwrap_or_default().clamp(RETRY, Backoff::MAX_RETRY_AFTER);
                self.schedule(&write.budget, now + wait);
            }
            None => {
                if *outcome == Outcome::Done {
                    notices.into_iter().for_each(|notice| outbox.notify_limited(|| notice));
                }
                entry.superseded = Some((write.version, now + RETRY));
                self.schedule(&write.budget, now);
            }
        }
    }

    pub fn found(&mut self, read: &ReadReserved, live: Result<Option<Pod>, Outcome>, now: Time) {
        let Some(entry) = self.entries.get_mut(&read.budget) else { return };
        entry.timers.found(read.id, live.ok(), now);
        self.schedule(&read.budget, now);
    }

    /// Holds back the controller's own evictions while the budget's recount is deferred.
    pub fn check_current(&self, budget: &UnavailableBudget) -> Result<(), Denial> {
        let stale = self.entries.get(&budget.name).is_some_and(|entry| entry.stale);
        if stale { Err(Denial::Behind { budget: budget.name.name.clone() }) } else { Ok(()) }
    }

    pub fn next_sync(&self) -> Option<Time> {
        self.due.filter(|_| self.counting).map(|due| due.max(self.last_pass + BATCH))
    }

    /// Only a leader whose [`INPUTS`] are all listed and current is `counting`. Otherwise recounts stay due.
    pub fn sync(&mut self, counting: bool, fleet: &Fleet, scales: &mut Scales, now: Time, outbox: &mut Outbox) {
        self.counting = counting;
        if !counting {
            self.entries.values_mut().for_each(|entry| entry.stale |= entry.due.is_some_and(|at| at <= now));
        }
        if self.next_sync().is_none_or(|due| now < due) {
            return;
        }
        self.last_pass = now;
        self.entries.retain(|name, _| fleet.unavailable_budget(name).is_some());
        let room = MAX_WRITES.saturating_sub(self.entries.values().filter(|entry| entry.writing.is_some()).count());
        let mut due: Vec<_> =
            self.entries.iter_mut().filter(|(_, entry)| entry.due.is_some_and(|at| at <= now)).collect();
        due.sort_by_key(|(_, entry)| entry.due);
        let (newest_pod, updates) = (self.newest_pod, &self.updates);
        let mut context = Context { fleet, newest_pod, updates, last_read: &mut self.last_read, outbox, now };
        let (mut writes, mut scan) = (0, Scan::new(fleet));
        for (budget, entry) in
            due.into_iter().filter_map(|(name, entry)| Some((fleet.unavailable_budget(name)?, entry)))
        {
            if writes == room || scan.steps >= MAX_STEPS {
                entry.stale = true;
                continue;
            }
            let superseded = entry.superseded.as_ref().filter(|(version, _)| *version == budget.version);
            entry.due = superseded.map(|(_, until)| *until).filter(|until| now < *until);
            // A budget with a write in flight is skipped, because the reply schedules it again.
            if entry.writing.is_none() && entry.due.is_none() {
                let Some((status, notices)) = entry.recount(budget, &self.enforcement, scales, &mut scan, &mut context)
                else {
                    continue;
                };
                // The webhook answers from the status, so a lower allowance is written even while throttled.
                if self.throttled && status.unavailable_allowed >= budget.status.unavailable_allowed {
                    entry.due = Some(now + RETRY);
                    continue;
                }
                (entry.writing, writes) = (Some(notices), writes + 1);
                let write = WriteBudget { budget: budget.name.clone(), version: budget.version.clone(), status };
                context.outbox.requests.push(Request::WriteBudget(write));
            }
        }
        self.due = self.entries.values().filter_map(|entry| entry.due).min();
    }

    fn depends_on(&self, budget: &UnavailableBudget, workload: &Owner) -> bool {
        match budget.rule.as_ref().map(|rule| &rule.subject) {
            // A ReplicaSet that the fleet lacks is taken to belong to the workload it is named for.
            Ok(BudgetSubject::Target(target)) => workload.name.starts_with(&*target.name),
            _ => self.sums(budget, workload),
        }
    }

    fn sums(&self, budget: &UnavailableBudget, workload: &Owner) -> bool {
        self.entries.get(&budget.name).is_some_and(|entry| entry.workloads.depends_on(workload))
    }

    fn schedule(&mut self, budget: &ObjectName, at: Time) {
        let entry = self.entries.entry(budget.clone()).or_default();
        // A budget that cannot be written is retried at its own pace, however busy its pods are.
        if !(entry.failing && entry.due.is_some()) {
            entry.due = entry.due.into_iter().chain([at]).min();
        }
        self.due = self.due.into_iter().chain(entry.due).min();
    }

    fn schedule_all(&mut self, fleet: &Fleet, now: Time) {
        self.entries.retain(|name, _| fleet.unavailable_budget(name).is_some());
        fleet.unavailable_budgets().for_each(|budget| self.schedule(&budget.name, now));
    }
}

impl Entry {
    /// The status to write, if any, and the Events to publish once it is written.
    fn recount(
        &mut self,
        budget: &UnavailableBudget,
        enforcement: &Enforcement,
        scales: &mut Scales,
        scan: &mut Scan,
        context: &mut Context,
    ) -> Option<(BudgetStatus, Vec<Notice>)> {
        let expiry = self.timers.expire(budget, context);
        let Context { fleet, now, updates, ref mut outbox, .. } = *context;
        let (mut polls, mut awaited) = (false, false);
        self.queued = false;
        let size = |owner: &Owner| {
            polls |= !owner.is_watched();
            let size = scales.size(&budget.name.namespace, owner, fleet, now, outbox);
            awaited |= scales.is_awaited(owner, now);
            self.queued |= scales.is_queued(owner, now);
            let unscalable = || format!("{owner} has no scale, so only a count in minAvailable can bound its pods");
            match size {
                Ok(size) => size.ok_or_else(|| NoSize::Absent(unscalable())),
                Err(refusal) if scales.is_gone(owner, fleet, now) => Err(NoSize::Absent(refusal.to_string())),
                Err(refusal) => Err(NoSize::Unread(refusal.to_string())),
            }
        };
        let (covered, mut update_ends) = (scan.covered_by(budget), Vec::new());
        let status = count_available(&covered, expiry.status, |pod| {
            updates.in_progress(pod, &budget.status, now).inspect(|end| update_ends.push(*end)).is_some()
        });
        let mut status = count((budget, &covered), status, &mut self.workloads, scan, enforcement, size, now);
        self.due = expiry.next.into_iter().chain(polls.then(|| now + SCALE_POLL)).chain(update_ends).min();
        self.defer_names(&mut status, &budget.status, now);
        if status == budget.status || awaited {
            self.failing = false;
            self.stale &= status != budget.status;
            return None;
        }
        let notices = notices(budget, &status, &expiry.not_deleted);
        Some((status, notices))
    }

    /// Keeps the stored list of unavailable pods in `status` if only that list has changed and it was written
    /// recently, because each write can cost the webhook a conflict. The list is also kept if the API server
    /// dropped it: Helm does not upgrade CRDs, and an older CRD would drop the list on every write.
    fn defer_names(&mut self, status: &mut BudgetStatus, stored: &BudgetStatus, now: Time) {
        let Some((named, at)) = &self.named else { return };
        let names = std::mem::replace(&mut status.not_available, stored.not_available.clone());
        let were_dropped = stored.not_available.is_empty() && names == *named;
        if status != stored || (!were_dropped && now >= *at + NAMES_INTERVAL) {
            status.not_available = names;
        } else if !were_dropped && names != stored.not_available {
            self.due = self.due.into_iter().chain([*at + NAMES_INTERVAL]).min();
        }
    }
}

fn notices(budget: &UnavailableBudget, status: &BudgetStatus, not_deleted: &[Name]) -> Vec<Notice> {
    let subject = Subject::Budget { name: budget.name.clone(), uid: budget.uid.clone() };
    let warn = |reason, message| Notice { subject: subject.clone(), warning: true, reason, message };
    let mut notices = Vec::new();
    if let [first, others @ ..] = not_deleted {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let ttl = DISRUPTION_TTL.as_secs();
        let message = format!("pod {first}{others}: still there {ttl}s after removal was admitted, so counted again");
        notices.push(warn("NotDeleted", message));
    }
    let events = [
        (EnforcementState::NoPods, "NoPods"),
        (EnforcementState::UnknownWorkload, "CalculateExpectedPodCountFailed"),
        (EnforcementState::InvalidSpec, "InvalidSpec"),
        (EnforcementState::Overlap, "Overlap"),
        (EnforcementState::WebhookUnreachable, "WebhookUnreachable"),
    ];
    for (state, reason) in events {
        let (before, after) = (state.condition_in(&budget.status), state.condition_in(status));
        notices.extend(after.filter(|_| before.is_none()).map(|condition| warn(reason, condition.message.clone())));
    }
    notices
}
