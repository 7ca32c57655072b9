//! PodMigrationJobs. Each becomes a demand for its pod, and the pod's progress becomes the job's status.

mod replacements;
mod state;

use std::{collections::BTreeMap, mem, time::Duration};

use self::state::{Decision, JobState, LastWrite};
use super::{
    candidate::{Demand, PodStatuses, Source},
    evictor::Evictor,
    terms::Terms,
};
use crate::{
    model::{Action, JobPhase, JobReason, JobStatus, Method, Node, Pod, Reason, Refusal, Time, Uid, WriteError},
    pass::{Backoff, Notice, Outbox, Outcome, Pass, ReadJobPod, Request, Subject, WriteJob},
};

const MAX_UNANSWERED: usize = 32;

#[derive(Default)]
pub struct Jobs {
    by_uid: BTreeMap<Uid, JobState>,
    unanswered: usize,
}

/// Whether the job can proceed without this request. It cannot without its pod, its recorded UID or its ending.
fn can_wait(request: &Request) -> bool {
    let Request::WriteJob(write) = request else { return false };
    let recording: &str = JobReason::Recording.into();
    write.status.as_ref().is_none_or(|status| !status.phase.is_finished() && status.reason != recording)
}

impl Jobs {
    /// How long a reply may wait for the next pass. Many jobs must not keep passes running back to back.
    pub const PASS_AFTER_REPLY: Duration = Duration::from_millis(500);

    /// `hold_on` gives the evict queue's first hold on a node, or on any. Only a replica that is `in_charge` may end a job.
    pub fn demands(
        &mut self,
        hold_on: &dyn Fn(Option<&Node>) -> Option<Refusal>,
        in_charge: bool,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Vec<Demand> {
        let (mut earlier, mut demands) = (mem::take(&mut self.by_uid), Vec::new());
        for job in pass.fleet.jobs() {
            let state =
                earlier.remove(&job.uid).unwrap_or_else(|| JobState { awaited_since: pass.now, ..JobState::default() });
            let state = self.by_uid.entry(job.uid.clone()).or_insert(state);
            (state.waiting, state.missing) = (None, None);
            if job.status.phase.is_finished() || state.ending.is_some() {
                continue;
            }
            let decision = match hold_on(None) {
                Some(hold) if !in_charge => Decision::Wait(hold),
                _ => state.decide(job, hold_on, evictor, pass),
            };
            match decision {
                Decision::Demand => {
                    let (Some(pod), Ok(request)) = (state.pod.clone(), &job.request) else { continue };
                    let (name, uid) = (job.name.clone(), job.uid.clone());
                    let source = Source::Job { name, uid, created: job.created, request: request.clone() };
                    let pool = pass.fleet.node_of(&pod).and_then(|node| pass.config.pool_of(node));
                    let mode = pass.config.mode(Action::Evict, pool.map(|pool| &pool.name), None);
                    let (grace_seconds, terms) = (request.grace_seconds, Terms::of_job(request, pass.config));
                    demands.push(Demand { pod, source, mode, method: Method::Evict, grace_seconds, terms });
                }
                Decision::Wait(refusal) => state.waiting = Some(refusal),
                Decision::End(phase, refusal) => state.ending = Some(state.status(job, phase, &refusal, pass.now)),
                Decision::Forbid(refusal) => {
                    let status = state.status(job, JobPhase::Failed, &refusal, pass.now);
                    let message = format!("{}: {refusal}", refusal.reason);
                    state.ending = Some(JobStatus { reason: "ForbiddenMigratePod".to_owned(), message, ..status });
                }
            }
        }
        demands
    }

    /// Writes the statuses that have changed, and deletes the jobs that finished long ago. What cannot wait goes first,
    /// and then the job that has gone longest without a request. Returns the status of the pods whose jobs wait.
    pub fn publish(
        &mut self,
        pods: &PodStatuses,
        evictor: &Evictor,
        may_write: bool,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> PodStatuses {
        let (mut due, mut waiting) = (Vec::new(), PodStatuses::default());
        for job in pass.fleet.jobs() {
            let Some(state) = self.by_uid.get_mut(&job.uid) else { continue };
            state.detect_revert(job, pass.now, outbox);
            if let Some((pod, why)) = state.pod.as_ref().zip(state.waiting.clone()) {
                waiting.set(pod, why);
            }
            let Some(request) = state.next_request(job, pods, evictor, pass) else { continue };
            let mut backoffs = state.backoff.iter().chain(state.revert_count.backoff());
            if may_write && !state.unanswered && backoffs.all(|backoff| backoff.check(pass.now).is_ok()) {
                due.push(((can_wait(&request), state.asked_at), &job.uid, request));
            }
        }
        due.sort_by_key(|(turn, ..)| *turn);
        for (_, job, request) in due.into_iter().take(MAX_UNANSWERED.saturating_sub(self.unanswered)) {
            let Some(state) = self.by_uid.get_mut(job) else { continue };
            (state.unanswered, state.asked_at) = (true, Some(pass.now));
            state.last_write.iter_mut().for_each(|write| write.status = None);
            self.unanswered += 1;
            outbox.requests.push(request);
        }
        waiting
    }

    /// Counts the request as answered, and returns the job's state if the request succeeded.
    fn settle(&mut self, job: &Uid, outcome: &Outcome, now: Time) -> Option<&mut JobState> {
        self.unanswered = self.unanswered.saturating_sub(1);
        let state = self.by_uid.get_mut(job)?;
        state.unanswered = false;
        state.backoff = (*outcome != Outcome::Done).then(|| {
            let (refusal, retry_after) = outcome.refusal();
            Backoff::after(state.backoff.as_ref(), refusal, retry_after, now)
        });
        state.backoff.is_none().then_some(state)
    }

    pub fn answer_read(&mut self, request: &ReadJobPod, result: Result<Option<Pod>, Outcome>, now: Time) {
        if let Some(state) = self.settle(&request.job, result.as_ref().err().unwrap_or(&Outcome::Done), now) {
            state.live = result.ok().map(|pod| pod.map(Box::new));
        }
    }

    pub fn answer_write(&mut self, request: &WriteJob, outcome: &Outcome, now: Time, outbox: &mut Outbox) {
        let subject = Subject::Job { name: request.job.clone(), uid: request.uid.clone() };
        if let Outcome::Refused { refusal, .. } = outcome
            && refusal.is(WriteError::WriteNotStored)
            && self.by_uid.get(&request.uid).is_some_and(|state| state.backoff.is_none())
        {
            outbox.notify_limited(|| Notice::warning(subject.clone(), refusal));
        }
        let Some(state) = self.settle(&request.uid, outcome, now) else { return };
        state.last_write =
            Some(LastWrite { replaced_version: request.version.clone(), at: now, status: request.status.clone() });
        let Some(status) = &request.status else { return };
        let reason = match status.phase {
            JobPhase::Succeeded => "Succeeded",
            JobPhase::Failed if status.reason == "ForbiddenMigratePod" => "ForbiddenMigratePod",
            JobPhase::Failed => Reason::named(&status.reason).map_or("Failed", Reason::name),
            JobPhase::Pending | JobPhase::Running => return,
        };
        outbox.notify_limited(|| Notice {
            subject,
            warning: status.phase == JobPhase::Failed,
            reason,
            message: status.message.clone(),
        });
    }
}
