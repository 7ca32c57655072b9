//! Keeps each budget's status up to date. A budget costs nothing until something about it changes.

use std::{collections::BTreeMap, time::Duration};

use super::{
    admit::Denial,
    count::{Enforcement, EnforcementState, NoSize, count, count_available},
    lapse::{Context, DISRUPTION_TERM, Terms},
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
    pass::{Notice, Outbox, Outcome, ReadReserved, ReadScale, Request, Subject, WriteBudget, backoff::Backoff},
};

/// The kinds that a count is made from.
pub const INPUTS: [Kind; 6] =
    [Kind::Pod, Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::Job, Kind::PodUnavailableBudget];

/// Changes that come within this time of a recount share the next one.
const BATCH: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
/// Nothing tells us when a workload that is not watched is scaled.
const SCALE_POLL: Duration = Duration::from_secs(5);
/// A status that differs only in the pods that it names is not written more often than this.
const RENAME_AFTER: Duration = Duration::from_secs(5);
const MAX_WRITES: usize = 16;

#[derive(Default)]
pub struct Budgets {
    tracks: BTreeMap<ObjectName, Track>,
    /// The earliest `due` of any track.
    due: Option<Time>,
    last_pass: Time,
    /// As of the last sync.
    counting: bool,
    /// The API server has asked the whole client to wait.
    pub throttled: bool,
    enforcement: Enforcement,
    newest_pod: Time,
    updates: Updates,
    /// Pods are being listed into a fleet that had none. The end of the list wakes every budget.
    filling: bool,
    last_read: u64,
}

#[derive(Default)]
struct Track {
    due: Option<Time>,
    terms: Terms,
    workloads: Workloads,
    /// What to announce if the write that is in flight lands.
    writing: Option<Vec<Notice>>,
    /// The version that our last write replaced or lost to. Until this time, we wait for the watch to
    /// bring the next.
    superseded: Option<(Name, Time)>,
    /// The pods that our last write named as not available, and when. Unset if that write did not land.
    named: Option<(Vec<UnavailablePod>, Time)>,
    failing: bool,
    /// It needs a read of `/scale` that had no room.
    queued: bool,
    /// Its recount was put off or not written, so its status may allow too much.
    behind: bool,
}

impl Budgets {
    /// Call before the fleet applies the change.
    pub fn observe(&mut self, change: &Change, fleet: &Fleet, now: Time) {
        let (object, exists) = match change {
            Change::Put(object) => (object, true),
            Change::Delete(object) => (object, false),
            // A relist is different: counting goes on, and must not wait for its end to see a loss.
            Change::Listing(Kind::Pod) => {
                self.filling |= fleet.pods().next().is_none();
                return;
            }
            Change::Listed(kind) if INPUTS.contains(kind) => {
                self.updates.forget_ended(now);
                self.filling &= *kind != Kind::Pod;
                return self.wake_all(fleet, now);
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
                if self.filling || (exists && old == Some(pod)) {
                    return;
                }
                // A new pod that does not match can take its workload out of a total.
                let grown = fleet.workload_of(pod).filter(|_| old.is_none());
                for budget in fleet.unavailable_budgets_in(&pod.name.namespace) {
                    if budget.covers(pod, fleet)
                        || old.is_some_and(|old| budget.covers(old, fleet))
                        || grown.is_some_and(|workload| self.sums(budget, workload))
                    {
                        self.wake(&budget.name, now);
                    }
                }
            }
            Object::Workload(workload) if !exists || fleet.workload(&workload.identity.uid) != Some(workload) => {
                let former_owner = fleet.workload(&workload.identity.uid).and_then(|old| old.owner.as_ref());
                let changed = [Some(&workload.identity), workload.owner.as_ref(), former_owner];
                for budget in fleet.unavailable_budgets_in(&workload.namespace) {
                    if changed.into_iter().flatten().any(|workload| self.depends_on(budget, workload)) {
                        self.wake(&budget.name, now);
                    }
                }
            }
            Object::UnavailableBudget(budget) => {
                self.wake(&budget.name, now);
                // Its neighbours may begin or cease to overlap with it.
                if !exists || fleet.unavailable_budget(&budget.name).is_none_or(|old| old.rule != budget.rule) {
                    fleet.unavailable_budgets_in(&budget.name.namespace).for_each(|other| self.wake(&other.name, now));
                }
                if !exists {
                    self.tracks.remove(&budget.name);
                }
            }
            _ => {}
        }
    }

    pub fn set_enforcement(&mut self, enforcement: Enforcement, fleet: &Fleet, now: Time) {
        if self.enforcement != enforcement {
            self.enforcement = enforcement;
            self.wake_all(fleet, now);
        }
    }

    /// Why the API server cannot call the webhook, and what to do about it.
    pub fn webhook_error(&self) -> Option<&Name> {
        if let Enforcement::Unreachable(why) = &self.enforcement { Some(why) } else { None }
    }

    /// A workload's size has been read.
    pub fn scale_read(&mut self, read: &ReadScale, fleet: &Fleet, now: Time) {
        for budget in fleet.unavailable_budgets_in(&read.namespace) {
            if self.depends_on(budget, &read.owner) || self.tracks.get(&budget.name).is_some_and(|track| track.queued) {
                self.wake(&budget.name, now);
            }
        }
    }

    pub fn written(&mut self, write: WriteBudget, outcome: &Outcome, now: Time, outbox: &mut Outbox) {
        let Some(track) = self.tracks.get_mut(&write.budget) else { return };
        let notices = track.writing.take().unwrap_or_default();
        let failure = match outcome {
            Outcome::Refused { refusal, .. } => Some(refusal.to_string()),
            Outcome::Unknown(why) => Some(why.to_string()),
            Outcome::Gone => Some("it or its status subresource does not exist".into()),
            Outcome::Done | Outcome::Conflict => None,
        };
        track.named = (*outcome == Outcome::Done).then_some((write.status.not_available, now));
        let (_, retry_after) = outcome.refusal();
        track.behind = failure.is_some() || (track.behind && *outcome == Outcome::Conflict);
        let was_failing = std::mem::replace(&mut track.failing, failure.is_some());
        match failure {
            Some(why) => {
                if !was_failing && *outcome != Outcome::Gone {
                    let message = format!("cannot write the status of PodUnavailableBudget {}: {why}", write.budget);
                    let subject = Subject::Controller;
                    outbox.notify_limited(|| Notice { subject, warning: true, reason: "BudgetUnwritable", message });
                }
                track.due = None;
                self.wake(&write.budget, now + retry_after.unwrap_or_default().clamp(RETRY, Backoff::MAX_RETRY_AFTER));
            }
            None => {
                notices
                    .into_iter()
                    .filter(|_| *outcome == Outcome::Done)
                    .for_each(|notice| outbox.notify_limited(|| notice));
                track.superseded = Some((write.version, now + RETRY));
                self.wake(&write.budget, now);
            }
        }
    }

    pub fn found(&mut self, read: &ReadReserved, live: Result<Option<Pod>, Outcome>, now: Time) {
        let Some(track) = self.tracks.get_mut(&read.budget) else { return };
        track.terms.found(read.id, live.ok(), now);
        self.wake(&read.budget, now);
    }

    /// Our own removals wait for a recount that was put off.
    pub fn check_current(&self, budget: &UnavailableBudget) -> Result<(), Denial> {
        let is_behind = self.tracks.get(&budget.name).is_some_and(|track| track.behind);
        if is_behind { Err(Denial::Behind { budget: budget.name.name.clone() }) } else { Ok(()) }
    }

    pub fn next_sync(&self) -> Option<Time> {
        self.due.filter(|_| self.counting).map(|due| due.max(self.last_pass + BATCH))
    }

    /// Only a leader whose [`INPUTS`] are all listed and current is `counting`. What changes meanwhile stays due.
    pub fn sync(&mut self, counting: bool, fleet: &Fleet, scales: &mut Scales, now: Time, outbox: &mut Outbox) {
        self.counting = counting;
        if !counting {
            self.tracks.values_mut().for_each(|track| track.behind |= track.due.is_some_and(|at| at <= now));
        }
        if self.next_sync().is_none_or(|due| now < due) {
            return;
        }
        self.last_pass = now;
        self.tracks.retain(|name, _| fleet.unavailable_budget(name).is_some());
        let room = MAX_WRITES.saturating_sub(self.tracks.values().filter(|track| track.writing.is_some()).count());
        let mut due: Vec<_> =
            self.tracks.iter_mut().filter(|(_, track)| track.due.is_some_and(|at| at <= now)).collect();
        due.sort_by_key(|(_, track)| track.due);
        let (newest_pod, updates) = (self.newest_pod, &self.updates);
        let mut context = Context { fleet, newest_pod, updates, last_read: &mut self.last_read, outbox, now };
        let (mut writes, mut scan) = (0, Scan::new(fleet));
        for (budget, track) in
            due.into_iter().filter_map(|(name, track)| Some((fleet.unavailable_budget(name)?, track)))
        {
            if writes == room || scan.steps >= MAX_STEPS {
                track.behind = true;
                continue;
            }
            let superseded = track.superseded.as_ref().filter(|(version, _)| *version == budget.version);
            track.due = superseded.map(|(_, until)| *until).filter(|until| now < *until);
            // The reply to a write wakes it again.
            if track.writing.is_none() && track.due.is_none() {
                let Some((status, notices)) = track.recount(budget, &self.enforcement, scales, &mut scan, &mut context)
                else {
                    continue;
                };
                // The webhook answers from the status, so a loss must reach it. The rest can wait.
                if self.throttled && status.unavailable_allowed >= budget.status.unavailable_allowed {
                    track.due = Some(now + RETRY);
                    continue;
                }
                (track.writing, writes) = (Some(notices), writes + 1);
                let write = WriteBudget { budget: budget.name.clone(), version: budget.version.clone(), status };
                context.outbox.requests.push(Request::WriteBudget(write));
            }
        }
        self.due = self.tracks.values().filter_map(|track| track.due).min();
    }

    fn depends_on(&self, budget: &UnavailableBudget, workload: &Owner) -> bool {
        match budget.rule.as_ref().map(|rule| &rule.subject) {
            // A ReplicaSet that the fleet lacks is taken to belong to the workload it is named for.
            Ok(BudgetSubject::Target(target)) => workload.name.starts_with(&*target.name),
            _ => self.sums(budget, workload),
        }
    }

    fn sums(&self, budget: &UnavailableBudget, workload: &Owner) -> bool {
        self.tracks.get(&budget.name).is_some_and(|track| track.workloads.depends_on(workload))
    }

    fn wake(&mut self, budget: &ObjectName, at: Time) {
        let track = self.tracks.entry(budget.clone()).or_default();
        // A budget that cannot be written is retried at its own pace, however busy its pods are.
        if !(track.failing && track.due.is_some()) {
            track.due = track.due.into_iter().chain([at]).min();
        }
        self.due = self.due.into_iter().chain(track.due).min();
    }

    fn wake_all(&mut self, fleet: &Fleet, now: Time) {
        self.tracks.retain(|name, _| fleet.unavailable_budget(name).is_some());
        fleet.unavailable_budgets().for_each(|budget| self.wake(&budget.name, now));
    }
}

impl Track {
    /// The status to write, if any, and what to announce when it lands.
    fn recount(
        &mut self,
        budget: &UnavailableBudget,
        enforcement: &Enforcement,
        scales: &mut Scales,
        scan: &mut Scan,
        context: &mut Context,
    ) -> Option<(BudgetStatus, Vec<Notice>)> {
        let lapsed = self.terms.lapse(budget, context);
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
        let status = count_available(&covered, lapsed.status, |pod| {
            updates.under_way(pod, &budget.status, now).inspect(|end| update_ends.push(*end)).is_some()
        });
        let mut status = count((budget, &covered), status, &mut self.workloads, scan, enforcement, size, now);
        self.due = lapsed.next.into_iter().chain(polls.then(|| now + SCALE_POLL)).chain(update_ends).min();
        self.put_off_names(&mut status, &budget.status, now);
        if status == budget.status || awaited {
            self.failing = false;
            self.behind &= status != budget.status;
            return None;
        }
        let notices = notices(budget, &status, &lapsed.not_deleted);
        Some((status, notices))
    }

    /// Leaves the stored names in `status` if nothing else has changed, and they are not worth a write
    /// now. Each write can cost the webhook a conflict. And Helm upgrades no CRD, so an older one may
    /// drop the names every time that we write them.
    fn put_off_names(&mut self, status: &mut BudgetStatus, stored: &BudgetStatus, now: Time) {
        let Some((named, at)) = &self.named else { return };
        let names = std::mem::replace(&mut status.not_available, stored.not_available.clone());
        let were_dropped = stored.not_available.is_empty() && names == *named;
        if status != stored || (!were_dropped && now >= *at + RENAME_AFTER) {
            status.not_available = names;
        } else if !were_dropped && names != stored.not_available {
            self.due = self.due.into_iter().chain([*at + RENAME_AFTER]).min();
        }
    }
}

fn notices(budget: &UnavailableBudget, status: &BudgetStatus, not_deleted: &[Name]) -> Vec<Notice> {
    let subject = Subject::Budget { name: budget.name.clone(), uid: budget.uid.clone() };
    let warn = |reason, message| Notice { subject: subject.clone(), warning: true, reason, message };
    let mut notices = Vec::new();
    if let [first, others @ ..] = not_deleted {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let term = DISRUPTION_TERM.as_secs();
        let message = format!("pod {first}{others}: still there {term}s after removal was admitted, so counted again");
        notices.push(warn("NotDeleted", message));
    }
    let events = [
        (EnforcementState::NoPods, "NoPods"),
        (EnforcementState::UnknownWorkload, "CalculateExpectedPodCountFailed"),
        (EnforcementState::InvalidSpec, "InvalidSpec"),
        (EnforcementState::Overlap, "Overlap"),
        (EnforcementState::WebhookUnreachable, "WebhookUnreachable"),
    ];
    for (standing, reason) in events {
        let [before, after] =
            [&budget.status, status].map(|it| it.conditions.iter().find(|it| standing.is_reason_of(it)));
        notices.extend(after.filter(|_| before.is_none()).map(|condition| warn(reason, condition.message.clone())));
    }
    notices
}
