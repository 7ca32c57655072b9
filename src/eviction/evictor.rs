//! Takes each admitted pod through the ledger, a live recheck and its removal, and follows the pod until it is gone or
//! stuck. A pod that waits occupies nothing but its own slot in the arbiter's limits.

mod recheck;
mod refused;
mod removal;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::refused::Refused;
pub use self::{
    recheck::{Batch, Evidence},
    removal::Removal,
};
use super::candidate::{Candidate, InFlight, PodStatuses, leaving};
use crate::{
    model::{Fleet, Method, Mode, Name, Object, Pod, PodProgress, Refusal, RequestError, Time, Uid},
    pass::{Backoff, Outbox, Outcome, Pass, Recheck, RemovePod, Request},
    state::{Ledger, SavedEviction},
};

/// The bound on unanswered removals, and also the bound on unanswered rechecks.
const MAX_UNANSWERED: usize = 10;
/// How long a removal with no reply may still turn out to have happened.
const UNCERTAIN_FOR: Duration = Duration::from_secs(15);
const FORGET_FAILURES: Duration = Duration::from_hours(1);

enum Stage {
    /// The pod waits until the stored ledger has this many admissions.
    Admitted(u64),
    /// The recheck with this id is under way.
    Checking(u64),
    Checked(Arc<Evidence>),
    Sent(Removal),
    /// The pod keeps its slot until it is gone or stuck, or until this time if it never begins to terminate.
    Terminating(Time),
}

struct PodEviction {
    /// As the watch last showed it.
    pod: Arc<Pod>,
    stage: Stage,
    mode: Mode,
    /// The grace period of the request that the server accepted.
    grace_seconds: Option<u32>,
    /// The pod was admitted for a delete, so no eviction can have been sent for it.
    deletes: bool,
}

impl PodEviction {
    fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_) | Stage::Terminating(_))
    }

    fn is_really_sent(&self) -> bool {
        self.is_sent() && self.mode == Mode::Live
    }
}

/// What [`Evictor::screen`] makes of the candidates.
#[derive(Default)]
pub struct Screened {
    /// The candidates that need the arbiter's admission.
    pub candidates: BTreeMap<Uid, Candidate>,
    pub in_flight: InFlight,
    /// Second requests, with a shorter grace period, for pods that are already terminating.
    pub escalations: Vec<Removal>,
    pub statuses: PodStatuses,
}

/// What became of one removal, for the arbiter to know.
pub struct Answered {
    pub pod: Arc<Pod>,
    pub may_be_removed: bool,
}

#[derive(Default)]
pub struct Evictor {
    evictions: BTreeMap<Uid, PodEviction>,
    failures: BTreeMap<Uid, (Arc<Pod>, Backoff)>,
    refused: Refused,
    batches: BTreeMap<u64, Batch>,
    last_batch: u64,
    /// How many admissions there have been, and how many of them the stored ledger has.
    admissions: u64,
    recorded: u64,
}

impl Evictor {
    /// Ends the evictions that are over, and sets aside the candidates that are already leaving or must back off.
    pub fn screen(&mut self, candidates: BTreeMap<Uid, Candidate>, may_send: bool, pass: Pass<'_>) -> Screened {
        self.forget_finished(may_send, pass);
        // What was begun in one mode is not carried on in the other.
        self.evictions
            .retain(|uid, it| it.is_really_sent() || candidates.get(uid).is_none_or(|new| new.mode == it.mode));
        let mut screened = Screened { candidates, ..Screened::default() };
        let Screened { candidates, in_flight, escalations, statuses } = &mut screened;
        let backoff = |pod: &Uid| self.failures.get(pod).and_then(|(_, backoff)| backoff.check(pass.now).err());
        for (uid, eviction) in &self.evictions {
            let PodEviction { pod, stage, grace_seconds, .. } = eviction;
            if !eviction.is_sent() {
                in_flight.unsent.push(uid.clone());
                continue;
            }
            if eviction.mode.is_dry_run() { &mut in_flight.simulated } else { &mut in_flight.sent }.push(pod.clone());
            statuses.set(pod, if pod.deletion.is_some() { PodProgress::Terminating } else { PodProgress::InFlight });
            let candidate = candidates.remove(uid).filter(|candidate| candidate.mode == Mode::Live);
            if matches!(stage, Stage::Sent(_)) {
                in_flight.unanswered.push(pod.clone());
            } else if may_send && backoff(uid).is_none() {
                escalations.extend(candidate.and_then(|candidate| Removal::escalation(&candidate, *grace_seconds)));
            }
        }
        candidates.retain(|uid, candidate| {
            if self.refused.covers(&candidate.pod) {
                candidate.demands.iter_mut().for_each(|demand| demand.method = Method::Evict);
            }
            candidate.pod.deletion.is_none() && backoff(uid).map(|why| statuses.set(&candidate.pod, why)).is_none()
        });
        screened
    }

    fn forget_finished(&mut self, may_send: bool, pass: Pass<'_>) {
        let current = |pod: &Pod| pass.fleet.pod_with_uid(&pod.name, &pod.uid);
        self.failures.retain(|_, (pod, backoff)| current(pod).is_some() && pass.now < backoff.until + FORGET_FAILURES);
        if may_send {
            self.refused.forget_gone(pass);
        }
        self.evictions.retain(|_, eviction| {
            let Some(pod) = current(&eviction.pod) else { return matches!(eviction.stage, Stage::Sent(_)) };
            eviction.pod = pod.clone();
            let Stage::Terminating(until) = eviction.stage else { return true };
            // A stale watch may still owe us the pod's deletion, so it frees no slot.
            leaving(pod, pass.config.arbiter.stuck_after, pass.now)
                .map_or(pass.now < until || !may_send, |it| !it.is(PodProgress::Stuck))
        });
    }

    /// Tracks the admitted pods, and gives the removals that a fresh recheck confirms. A pod that was not admitted
    /// again loses its place, which is how a hold stops whatever has not been sent.
    pub fn confirm(&mut self, admitted: &[Candidate], may_send: bool, pass: Pass<'_>) -> (Vec<Removal>, PodStatuses) {
        self.evictions.retain(|uid, it| it.is_sent() || admitted.iter().any(|candidate| candidate.pod.uid == *uid));
        let (mut removals, mut statuses) = (Vec::new(), PodStatuses::default());
        for candidate in admitted {
            let pod = &candidate.pod;
            statuses
                .set(pod, if may_send { Refusal::from(PodProgress::InFlight) } else { RequestError::Throttled.into() });
            let deletes = candidate.method() == Method::Delete;
            // The ledger must know of an eviction before the server can refuse it, so the pod is admitted anew.
            if !deletes && self.evictions.get(&pod.uid).is_some_and(|eviction| eviction.deletes) {
                self.evictions.remove(&pod.uid);
            }
            let eviction = self.evictions.entry(pod.uid.clone()).or_insert_with(|| {
                // The next leader need not know of a dry run, so that does not wait for the ledger.
                let (mode, is_live) = (candidate.mode, candidate.mode == Mode::Live);
                self.admissions += u64::from(is_live);
                let stage = Stage::Admitted(if is_live { self.admissions } else { 0 });
                PodEviction { pod: pod.clone(), stage, mode, grace_seconds: None, deletes }
            });
            match &eviction.stage {
                Stage::Checked(evidence) if !evidence.is_fresh(pass.now) => eviction.stage = Stage::Admitted(0),
                Stage::Checked(evidence) if may_send => match evidence.confirm(candidate, pass) {
                    Ok(removal) => removals.push(removal),
                    Err(refusal) => {
                        statuses.set(pod, refusal.clone());
                        self.fail(pod, refusal, None, pass.now);
                    }
                },
                _ => {}
            }
        }
        (removals, statuses)
    }

    /// Asks for one live read for each node that has admitted pods which the stored ledger lists.
    pub fn recheck(&mut self, admitted: &[Candidate], pass: Pass<'_>, outbox: &mut Outbox) {
        let is_recorded = |it: &PodEviction| matches!(it.stage, Stage::Admitted(number) if number <= self.recorded);
        let mut by_node: BTreeMap<Option<&Name>, Vec<&Candidate>> = BTreeMap::new();
        for candidate in admitted.iter().filter(|it| self.evictions.get(&it.pod.uid).is_some_and(is_recorded)) {
            by_node.entry(candidate.pod.node.as_ref()).or_default().push(candidate);
        }
        for candidates in by_node.values().take(MAX_UNANSWERED.saturating_sub(self.batches.len())) {
            self.last_batch += 1;
            let (batch, recheck) = Batch::new(self.last_batch, candidates, pass);
            candidates.iter().for_each(|candidate| self.set_stage(&candidate.pod.uid, Stage::Checking(recheck.id)));
            self.batches.insert(recheck.id, batch);
            outbox.requests.push(Request::Recheck(recheck));
        }
    }

    /// A removal that finds no room among the unanswered ones comes up again in the next pass.
    pub fn send(&mut self, removal: Removal, outbox: &mut Outbox) {
        if self.unanswered() < MAX_UNANSWERED {
            outbox.requests.push(Request::RemovePod(removal.request()));
            self.set_stage(&removal.pod.uid.clone(), Stage::Sent(removal));
        }
    }

    /// Treats the pod as removed without sending anything. The pod keeps its slot until then.
    pub fn assume_removed(&mut self, pod: &Uid, until: Time) {
        self.set_stage(pod, Stage::Terminating(until));
    }

    fn set_stage(&mut self, pod: &Uid, stage: Stage) {
        if let Some(eviction) = self.evictions.get_mut(pod) {
            eviction.stage = stage;
        }
    }

    /// Frees the pod's slot, so that a refusal never blocks another pod.
    fn fail(&mut self, pod: &Arc<Pod>, refusal: Refusal, retry_after: Option<Duration>, now: Time) {
        self.evictions.remove(&pod.uid);
        let backoff = Backoff::after(self.failures.get(&pod.uid).map(|(_, last)| last), refusal, retry_after, now);
        self.failures.insert(pod.uid.clone(), (pod.clone(), backoff));
    }

    pub fn answer_recheck(&mut self, request: &Recheck, result: Result<Vec<Object>, Outcome>, now: Time) {
        let Some(batch) = self.batches.remove(&request.id) else { return };
        let evidence = result
            .map_err(|outcome| outcome.refusal())
            .and_then(|objects| batch.evidence(objects, now).map_err(|refusal| (refusal, None)))
            .map(Arc::new);
        let checked = self.evictions.values().filter(|it| matches!(it.stage, Stage::Checking(id) if id == request.id));
        for pod in checked.map(|eviction| eviction.pod.clone()).collect::<Vec<_>>() {
            match &evidence {
                Ok(evidence) => self.set_stage(&pod.uid, Stage::Checked(evidence.clone())),
                Err((refusal, retry_after)) => self.fail(&pod, refusal.clone(), *retry_after, now),
            }
        }
    }

    pub fn answer_removal(
        &mut self,
        request: &RemovePod,
        outcome: &Outcome,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Option<Answered> {
        let PodEviction { pod, stage: Stage::Sent(removal), mode, grace_seconds, deletes } =
            self.evictions.remove(&request.uid)?
        else {
            return None;
        };
        removal.announce(outcome.result(), outbox);
        if request.method == Method::Evict && !matches!(outcome, Outcome::Done | Outcome::Gone) {
            self.refused.insert(&pod);
        }
        let (refusal, retry_after) = outcome.refusal();
        let leaving = match outcome {
            Outcome::Done | Outcome::Gone => Some((pass.seen_by(), request.grace_seconds)),
            Outcome::Unknown(_) => {
                // The back-off starts when the slot is freed, which gives other pods a turn at the slot.
                self.fail(&pod, refusal, retry_after, pass.now + UNCERTAIN_FOR);
                Some((pass.now + UNCERTAIN_FOR, grace_seconds))
            }
            Outcome::Conflict | Outcome::Refused { .. } => {
                self.fail(&pod, refusal, retry_after, pass.now);
                pod.deletion.map(|_| (pass.seen_by(), grace_seconds))
            }
        };
        if let Some((until, grace_seconds)) = leaving {
            let stage = Stage::Terminating(until);
            let eviction = PodEviction { pod: pod.clone(), stage, mode, grace_seconds, deletes };
            self.evictions.insert(request.uid.clone(), eviction);
        }
        Some(Answered { pod, may_be_removed: leaving.is_some() })
    }

    /// How many removals were sent and have no reply yet.
    pub fn unanswered(&self) -> usize {
        self.evictions.values().filter(|eviction| matches!(eviction.stage, Stage::Sent(_))).count()
    }

    pub fn in_flight(&self) -> usize {
        self.evictions.len()
    }

    /// Whether the pod's removal was sent, or may have been.
    pub fn is_sent(&self, pod: &Uid) -> bool {
        self.evictions.get(pod).is_some_and(PodEviction::is_really_sent)
    }

    /// A recheck and an admission are valid only for the configuration and the leadership that they were made under.
    pub fn withdraw_unsent(&mut self) {
        self.evictions.retain(|_, eviction| eviction.is_sent());
    }

    /// How many admissions there have been. A ledger that is saved now has all of them.
    pub fn admissions(&self) -> u64 {
        self.admissions
    }

    pub fn has_unrecorded(&self) -> bool {
        self.evictions.values().any(|it| matches!(it.stage, Stage::Admitted(number) if number > self.recorded))
    }

    pub fn recorded(&mut self, admissions: u64) {
        self.recorded = admissions;
    }

    pub fn save(&self, fleet: &Fleet, ledger: &mut Ledger) {
        let saved = |PodEviction { pod, deletes, .. }: &PodEviction| SavedEviction {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            workload: fleet.workload_of(pod).map(|workload| workload.uid.clone()),
            deletes: *deletes,
        };
        ledger.in_flight = self.evictions.values().filter(|it| it.mode == Mode::Live).map(saved).collect();
        self.refused.save(ledger);
    }

    /// The last leader may have sent the removal of any admitted pod just before it stopped.
    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        self.refused.restore(ledger, pass);
        for saved in &ledger.in_flight {
            let Some(pod) = pass.fleet.pod_with_uid(&saved.pod, &saved.uid).cloned() else { continue };
            let stage = Stage::Terminating(pass.now + UNCERTAIN_FOR);
            let eviction = PodEviction { pod, stage, mode: Mode::Live, grace_seconds: None, deletes: saved.deletes };
            if self.evictions.get(&saved.uid).is_none_or(|known| known.mode.is_dry_run()) {
                self.evictions.insert(saved.uid.clone(), eviction);
            }
        }
    }
}
