//! Takes each admitted pod through the ledger, a live recheck and its removal, and follows it
//! until it is gone or stuck. Waiting occupies nothing but the pod's own slot in the arbiter.

mod recheck;
mod refused;
mod removal;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::{
    recheck::{Batch, Evidence},
    refused::Refused,
    removal::Removal,
};
use super::{
    arbiter::{Arbiter, Traffic},
    candidate::{Candidate, EvictionPlan, leaving},
};
use crate::{
    model::{Fleet, Method, Name, Object, Pod, PodProgress, Refusal, RequestError, Time, Uid},
    node::NodeIndex,
    pass::{Outbox, Outcome, Pass, REPLY_DEADLINE, Recheck, RemovePod, Request, WriteResult, backoff::Backoff},
    state::{Ledger, SavedFlight},
};

/// For removals, and again for rechecks.
const MAX_UNANSWERED: usize = 10;
/// How long a removal with no reply may still turn out to have happened.
const DOUBT: Duration = Duration::from_secs(15);
const FORGET_FAILURES: Duration = Duration::from_hours(1);

enum Stage {
    /// Waits until the ledger holds this many admissions.
    Admitted(u64),
    Checking(u64),
    Checked(Arc<Evidence>),
    Sent(Removal),
    /// Holds its slot until the pod is gone or stuck, or until this time if it never terminates.
    Leaving(Time),
}

struct PodEviction {
    /// As the watch last showed it.
    pod: Arc<Pod>,
    stage: Stage,
    /// The grace of the accepted request.
    grace_seconds: Option<u32>,
    /// It has been admitted for a delete only.
    deletes: bool,
}

impl PodEviction {
    fn is_committed(&self) -> bool {
        matches!(self.stage, Stage::Sent(_) | Stage::Leaving(_))
    }
}

struct Failure {
    pod: Arc<Pod>,
    backoff: Backoff,
}

#[derive(Default)]
pub struct Evictor {
    flights: BTreeMap<Uid, PodEviction>,
    failures: BTreeMap<Uid, Failure>,
    refused: Refused,
    batches: BTreeMap<u64, Batch>,
    last_batch: u64,
    admissions: u64,
    recorded: u64,
}

fn current<'f>(pod: &Pod, pass: Pass<'f>) -> Option<&'f Arc<Pod>> {
    pass.fleet.pod(&pod.name).filter(|seen| seen.uid == pod.uid)
}

impl Evictor {
    /// Ends the flights that are over, and keeps from the arbiter the candidates that are already
    /// on their way or must back off.
    pub fn screen(&mut self, plan: &mut EvictionPlan, may_send: bool, pass: Pass<'_>, outbox: &mut Outbox) -> Traffic {
        self.failures.retain(|_, failure| {
            current(&failure.pod, pass).is_some() && pass.now < failure.backoff.until + FORGET_FAILURES
        });
        if may_send {
            self.refused.forget_gone(pass);
        }
        self.flights.retain(|_, flight| {
            let Some(pod) = current(&flight.pod, pass) else { return matches!(flight.stage, Stage::Sent(_)) };
            flight.pod = pod.clone();
            let Stage::Leaving(until) = flight.stage else { return true };
            leaving(pod, pass.config.arbiter.stuck_after, pass.now)
                .map_or(pass.now < until, |state| state.reason != PodProgress::Stuck.into())
        });

        let mut traffic = Traffic::default();
        let mut escalations = Vec::new();
        for (uid, flight) in &self.flights {
            if !flight.is_committed() {
                traffic.reserved.push(uid.clone());
                continue;
            }
            traffic.committed.push(flight.pod.clone());
            traffic.unanswered.extend(matches!(flight.stage, Stage::Sent(_)).then(|| flight.pod.clone()));
            let state = if flight.pod.deletion.is_some() { PodProgress::Terminating } else { PodProgress::InFlight };
            plan.set_state(&flight.pod, state);
            let candidate = plan.candidates.remove(uid).filter(|_| matches!(flight.stage, Stage::Leaving(_)));
            escalations
                .extend(candidate.and_then(|candidate| Removal::escalation(&candidate, flight.grace_seconds, pass)));
        }
        for removal in escalations {
            let rested =
                self.failures.get(&removal.pod.uid).is_none_or(|failure| failure.backoff.check(pass.now).is_ok());
            if may_send && rested && !pass.config.dry_run && self.unanswered() < MAX_UNANSWERED {
                self.send(removal, outbox);
            }
        }

        plan.candidates.retain(|_, candidate| candidate.pod.deletion.is_none());
        for candidate in plan.candidates.values_mut().filter(|candidate| self.refused.covers(&candidate.pod)) {
            candidate.demands.iter_mut().for_each(|demand| demand.method = Method::Evict);
        }
        for (uid, failure) in &self.failures {
            let Some(candidate) = plan.candidates.get(uid) else { continue };
            if let Err(refusal) = failure.backoff.check(pass.now) {
                let pod = candidate.pod.clone();
                plan.candidates.remove(uid);
                plan.set_state(&pod, refusal);
            }
        }
        traffic
    }

    /// Moves each admitted pod on by one stage. A pod that was not admitted again loses its place,
    /// which is how a hold stops whatever has not been sent. Returns what a dry run would have removed.
    pub fn advance(
        &mut self,
        admitted: &[Candidate],
        plan: &mut EvictionPlan,
        may_send: bool,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Vec<Arc<Pod>> {
        self.flights
            .retain(|uid, flight| flight.is_committed() || admitted.iter().any(|candidate| candidate.pod.uid == *uid));
        let mut unchecked: BTreeMap<Option<&Name>, Vec<&Candidate>> = BTreeMap::new();
        let mut pretended = Vec::new();
        for candidate in admitted {
            let pod = &candidate.pod;
            plan.set_state(
                pod,
                if may_send { Refusal::from(PodProgress::InFlight) } else { RequestError::Throttled.into() },
            );
            let deletes = candidate.method() == Method::Delete;
            // The ledger must know of an eviction before it can be refused, so this one is admitted anew.
            if !deletes && self.flights.get(&pod.uid).is_some_and(|flight| flight.deletes) {
                self.flights.remove(&pod.uid);
            }
            let flight = self.flights.entry(pod.uid.clone()).or_insert_with(|| {
                self.admissions += 1;
                PodEviction { pod: pod.clone(), stage: Stage::Admitted(self.admissions), grace_seconds: None, deletes }
            });
            if matches!(&flight.stage, Stage::Checked(evidence) if !evidence.is_fresh(pass.now)) {
                flight.stage = Stage::Admitted(0);
            }
            match &flight.stage {
                Stage::Admitted(number) if may_send && *number <= self.recorded => {
                    unchecked.entry(pod.node.as_ref()).or_default().push(candidate);
                }
                Stage::Checked(evidence) if may_send => match evidence.confirm(candidate, pass) {
                    Err(refusal) => {
                        plan.set_state(pod, refusal.clone());
                        self.fail(pod, refusal, None, pass.now);
                    }
                    Ok(removal) if pass.config.dry_run => {
                        flight.stage = Stage::Leaving(pass.now + pass.config.sync_period);
                        removal.announce(WriteResult::DryRun, outbox);
                        plan.set_state(pod, PodProgress::DryRun);
                        pretended.push(pod.clone());
                    }
                    Ok(removal) if self.unanswered() < MAX_UNANSWERED => self.send(removal, outbox),
                    Ok(_) => {}
                },
                _ => {}
            }
        }
        for candidates in unchecked.values().take(MAX_UNANSWERED.saturating_sub(self.batches.len())) {
            self.last_batch += 1;
            let (batch, recheck) = Batch::new(self.last_batch, candidates, pass);
            for candidate in candidates {
                self.flights
                    .entry(candidate.pod.uid.clone())
                    .and_modify(|flight| flight.stage = Stage::Checking(recheck.id));
            }
            self.batches.insert(recheck.id, batch);
            outbox.requests.push(Request::Recheck(recheck));
        }
        pretended
    }

    fn send(&mut self, removal: Removal, outbox: &mut Outbox) {
        if let Some(flight) = self.flights.get_mut(&removal.pod.uid) {
            outbox.requests.push(Request::RemovePod(removal.request()));
            flight.stage = Stage::Sent(removal);
        }
    }

    /// Frees the pod's slot, so that a refusal never blocks another pod.
    fn fail(&mut self, pod: &Arc<Pod>, refusal: Refusal, retry_after: Option<Duration>, now: Time) {
        self.flights.remove(&pod.uid);
        let previous = self.failures.get(&pod.uid);
        let backoff = Backoff::after(previous.map(|failure| &failure.backoff), refusal, retry_after, now);
        self.failures.insert(pod.uid.clone(), Failure { pod: pod.clone(), backoff });
    }

    pub fn answer_recheck(&mut self, request: &Recheck, result: Result<Vec<Object>, Outcome>, now: Time) {
        let Some(batch) = self.batches.remove(&request.id) else { return };
        let evidence = result
            .map_err(|outcome| outcome.refusal())
            .and_then(|objects| batch.evidence(objects, now).map_err(|refusal| (refusal, None)));
        let evidence = evidence.map(Arc::new);
        let mut failed = Vec::new();
        for flight in
            self.flights.values_mut().filter(|flight| matches!(flight.stage, Stage::Checking(id) if id == request.id))
        {
            match &evidence {
                Ok(evidence) => flight.stage = Stage::Checked(evidence.clone()),
                Err(failure) => failed.push((flight.pod.clone(), failure)),
            }
        }
        for (pod, (refusal, retry_after)) in failed {
            self.fail(&pod, refusal.clone(), *retry_after, now);
        }
    }

    pub fn answer_removal(
        &mut self,
        request: &RemovePod,
        outcome: &Outcome,
        arbiter: &mut Arbiter,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let Some(PodEviction { pod, stage: Stage::Sent(removal), grace_seconds, deletes }) =
            self.flights.remove(&request.uid)
        else {
            return;
        };
        removal.announce(outcome.result(), outbox);
        arbiter.asked(&pod);
        let flight = |until, grace_seconds| PodEviction {
            pod: pod.clone(),
            stage: Stage::Leaving(until),
            grace_seconds,
            deletes,
        };
        // By then the watch has either shown the deletion or been declared stale.
        let seen_by = pass.now + pass.config.stale_after + REPLY_DEADLINE;
        if request.method == Method::Evict && !matches!(outcome, Outcome::Done | Outcome::Gone) {
            self.refused.insert(&pod);
        }
        let (refusal, retry_after) = outcome.refusal();
        let kept = match outcome {
            Outcome::Done | Outcome::Gone => Some(flight(seen_by, request.grace_seconds)),
            Outcome::Unknown(_) => {
                // Backing off starts when the doubt ends, which leaves others a turn at the slot.
                self.fail(&pod, refusal, retry_after, pass.now + DOUBT);
                Some(flight(pass.now + DOUBT, grace_seconds))
            }
            Outcome::Conflict | Outcome::Refused { .. } => {
                self.fail(&pod, refusal, retry_after, pass.now);
                pod.deletion.map(|_| flight(seen_by, grace_seconds))
            }
        };
        if let Some(flight) = kept {
            arbiter.evicted(&pod, pass);
            self.flights.insert(request.uid.clone(), flight);
        }
    }

    /// Removals that were sent and have no reply yet.
    pub fn unanswered(&self) -> usize {
        self.flights.values().filter(|flight| matches!(flight.stage, Stage::Sent(_))).count()
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len()
    }

    pub fn is_committed(&self, pod: &Uid) -> bool {
        self.flights.get(pod).is_some_and(PodEviction::is_committed)
    }

    /// Evidence and admissions hold only for the configuration and the leadership they were made under.
    pub fn withdraw_unsent(&mut self) {
        self.flights.retain(|_, flight| flight.is_committed());
    }

    /// Counts admissions; a ledger saved now holds all of them.
    pub fn admissions(&self) -> u64 {
        self.admissions
    }

    pub fn has_unrecorded(&self) -> bool {
        self.flights.values().any(|flight| matches!(flight.stage, Stage::Admitted(number) if number > self.recorded))
    }

    pub fn recorded(&mut self, admissions: u64) {
        self.recorded = admissions;
    }

    pub fn save(&self, fleet: &Fleet, ledger: &mut Ledger) {
        let saved = |flight: &PodEviction| SavedFlight {
            pod: flight.pod.name.clone(),
            uid: flight.pod.uid.clone(),
            workload: fleet.workload_of(&flight.pod).map(|workload| workload.uid.clone()),
            deletes: flight.deletes,
        };
        ledger.flights = self.flights.values().map(saved).collect();
        self.refused.save(ledger);
    }

    /// An earlier leader may have sent any of these just before it stopped.
    pub fn restore(&mut self, ledger: &Ledger, arbiter: &mut Arbiter, pass: Pass<'_>) {
        self.refused.restore(ledger, pass);
        for saved in &ledger.flights {
            let Some(pod) = pass.fleet.pod(&saved.pod).filter(|pod| pod.uid == saved.uid) else { continue };
            arbiter.evicted(pod, pass);
            let flight = PodEviction {
                pod: pod.clone(),
                stage: Stage::Leaving(pass.now + DOUBT),
                grace_seconds: None,
                deletes: saved.deletes,
            };
            self.flights.entry(saved.uid.clone()).or_insert(flight);
        }
    }
}

/// Makes a dry run's removals count, so that each pod is reported once.
pub fn pretend_removed(pods: &[Arc<Pod>], nodes: &mut NodeIndex, arbiter: &mut Arbiter, pass: Pass<'_>) {
    for pod in pods {
        arbiter.evicted(pod, pass);
        if let Some(node) = &pod.node
            && let Some(member) = nodes.get_mut(node)
        {
            member.dry_run.evicted.insert(pod.uid.clone());
            nodes.assess(node, pass);
        }
    }
}
