//! PodMigrationJobs: turns each into a demand for its pod, and the pod's state into its status.

mod returns;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::returns::Returns;
use super::{
    candidate::{Demand, EvictionPlan, Source, leaving},
    eligibility,
    evictor::Evictor,
};
use crate::{
    model::{
        Action, JobPhase, JobReason, JobRequest, JobStatus, Method, MigrationJob, Name, NodeWait, ObjectName, Pod,
        PodProgress, Reason, Refusal, Time, Uid,
    },
    pass::{
        Notice, Outbox, Outcome, Pass, ReadJobPod, Request, Subject, WriteJob,
        backoff::{Backoff, RevertCount},
    },
    policy::gate::Gate,
};

const KEEP_FINISHED: Duration = Duration::from_hours(1);
/// The watch of jobs may run ahead of the watch of pods. A pod is awaited this long before each live read.
const WAIT_FOR_POD: Duration = Duration::from_secs(5);
/// A status that differs only in its numbers is not rewritten more often than this.
const REWORD_AFTER: Duration = Duration::from_secs(10);
const MAX_UNANSWERED: usize = 32;
/// How long a reply may wait for the next pass. Many jobs must not keep passes running back to back.
pub const PASS_AFTER_REPLY: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Memory {
    /// When the job was first seen, or a live read last found the pod that our watch lacks.
    awaited_since: Time,
    /// The pod to read live, as this pass has found.
    missing: Option<ObjectName>,
    /// What that read found under the pod's name.
    live: Option<Option<Box<Pod>>>,
    /// A live read has found the pod that the job means.
    seen_live: bool,
    /// The pod that the job means.
    pod: Option<Arc<Pod>>,
    returns: Returns,
    /// Final from the moment it is decided, however long the write takes.
    ending: Option<JobStatus>,
    /// Why it makes no demand in this pass.
    waiting: Option<Refusal>,
    unanswered: bool,
    /// When its last request was sent, whatever came of it.
    asked_at: Option<Time>,
    /// The version that our last write replaced, and when.
    written: Option<(Name, Time)>,
    backoff: Option<Backoff>,
    /// The status of our last write, until the watch shows another in its place.
    stored: Option<JobStatus>,
    revert_count: RevertCount,
    present: bool,
}

#[derive(Default)]
pub struct Jobs {
    memories: BTreeMap<Uid, Memory>,
    unanswered: usize,
}

enum Ruling {
    Demand,
    Wait(Refusal),
    End(JobPhase, Refusal),
    Forbid(Refusal),
}

/// Whether the job gets on without this request. It cannot without its pod, its recorded UID or its ending.
fn can_wait(request: &Request) -> bool {
    let Request::WriteJob(write) = request else { return false };
    let recording: &str = JobReason::Recording.into();
    write.status.as_ref().is_none_or(|status| !status.phase.is_finished() && status.reason != recording)
}

impl Jobs {
    pub fn demand(&mut self, plan: &mut EvictionPlan, evictor: &Evictor, gate: &Gate<'_>, pass: Pass<'_>) {
        for job in pass.fleet.jobs() {
            let memory = self
                .memories
                .entry(job.uid.clone())
                .or_insert_with(|| Memory { awaited_since: pass.now, ..Memory::default() });
            (memory.present, memory.waiting, memory.missing) = (true, None, None);
            if job.status.phase.is_finished() || memory.ending.is_some() {
                continue;
            }
            match memory.rule(job, evictor, gate, pass) {
                Ruling::Demand => {
                    if let (Some(pod), Ok(request)) = (&memory.pod, &job.request) {
                        let (name, uid) = (job.name.clone(), job.uid.clone());
                        let source = Source::Job { name, uid, created: job.created, request: request.clone() };
                        plan.demand(
                            pod,
                            Demand { source, method: Method::Evict, grace_seconds: request.grace_seconds },
                        );
                    }
                }
                Ruling::Wait(refusal) => memory.waiting = Some(refusal),
                Ruling::End(phase, refusal) => memory.ending = Some(memory.status(job, phase, &refusal, pass.now)),
                Ruling::Forbid(refusal) => {
                    let status = memory.status(job, JobPhase::Failed, &refusal, pass.now);
                    let message = format!("{}: {refusal}", refusal.reason);
                    memory.ending = Some(JobStatus { reason: "ForbiddenMigratePod".to_owned(), message, ..status });
                }
            }
        }
        self.memories.retain(|_, memory| std::mem::take(&mut memory.present));
    }

    /// Writes the statuses that have changed, and sweeps the jobs that finished long ago. What cannot
    /// wait goes first, and then the job that has gone longest without a request.
    pub fn publish(
        &mut self,
        plan: &mut EvictionPlan,
        evictor: &Evictor,
        may_write: bool,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let mut due = Vec::new();
        for job in pass.fleet.jobs() {
            let Some(memory) = self.memories.get_mut(&job.uid) else { continue };
            memory.notice_undoing(job, pass.now, outbox);
            let Some(request) = memory.next_request(job, plan, evictor, pass) else { continue };
            let mut backoffs = memory.backoff.iter().chain(memory.revert_count.backoff());
            let rested = backoffs.all(|backoff| backoff.check(pass.now).is_ok());
            if may_write && rested && !memory.unanswered {
                due.push(((can_wait(&request), memory.asked_at), &job.uid, request));
            }
        }
        due.sort_by_key(|(turn, ..)| *turn);
        for (_, job, request) in due.into_iter().take(MAX_UNANSWERED.saturating_sub(self.unanswered)) {
            let Some(memory) = self.memories.get_mut(job) else { continue };
            (memory.unanswered, memory.asked_at, memory.stored) = (true, Some(pass.now), None);
            self.unanswered += 1;
            outbox.requests.push(request);
        }
    }

    /// Frees the request's place. Returns the job's memory if the request succeeded.
    fn settle(&mut self, job: &Uid, outcome: &Outcome, now: Time) -> Option<&mut Memory> {
        self.unanswered = self.unanswered.saturating_sub(1);
        let memory = self.memories.get_mut(job)?;
        memory.unanswered = false;
        memory.backoff = (*outcome != Outcome::Done).then(|| {
            let (refusal, retry_after) = outcome.refusal();
            Backoff::after(memory.backoff.as_ref(), refusal, retry_after, now)
        });
        memory.backoff.is_none().then_some(memory)
    }

    pub fn found(&mut self, request: &ReadJobPod, result: Result<Option<Pod>, Outcome>, now: Time) {
        if let Some(memory) = self.settle(&request.job, result.as_ref().err().unwrap_or(&Outcome::Done), now) {
            memory.live = result.ok().map(|pod| pod.map(Box::new));
        }
    }

    pub fn answer(&mut self, request: &WriteJob, outcome: &Outcome, now: Time, outbox: &mut Outbox) {
        let subject = Subject::Job { name: request.job.clone(), uid: request.uid.clone() };
        if let Outcome::Refused { refusal, .. } = outcome
            && refusal.is(NodeWait::WriteNotStored)
            && self.memories.get(&request.uid).is_some_and(|memory| memory.backoff.is_none())
        {
            outbox.notify_limited(|| Notice::warning(subject.clone(), refusal));
        }
        let Some(memory) = self.settle(&request.uid, outcome, now) else { return };
        (memory.written, memory.stored) = (Some((request.version.clone(), now)), request.status.clone());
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

impl Memory {
    fn notice_undoing(&mut self, job: &MigrationJob, now: Time, outbox: &mut Outbox) {
        let is_shown = self.written.as_ref().is_some_and(|(replaced, _)| *replaced != job.version);
        if self.stored.take_if(|stored| is_shown && *stored != job.status).is_some() {
            let refusal = NodeWait::WriteUndone.because("the job's status");
            if self.revert_count.note(refusal.clone(), now) {
                outbox.notify_limited(|| {
                    Notice::warning(Subject::Job { name: job.name.clone(), uid: job.uid.clone() }, &refusal)
                });
            }
        }
    }

    fn rule(&mut self, job: &MigrationJob, evictor: &Evictor, gate: &Gate<'_>, pass: Pass<'_>) -> Ruling {
        let hold = gate.holds(Action::Evict).first();
        if let Some(hold) = hold.filter(|_| !gate.in_charge) {
            return Ruling::Wait(hold.clone());
        }
        let request = match &job.request {
            Ok(request) => request,
            Err(error) => return Ruling::End(JobPhase::Failed, JobReason::InvalidJob.because(error)),
        };
        let pod = match self.find_pod(job, request, pass) {
            Ok(pod) => pod,
            Err(ruling) => return ruling,
        };
        let state = leaving(&pod, pass.config.arbiter.stuck_after, pass.now);
        let under_way = state.is_some() || evictor.is_committed(&pod.uid);
        let expired = pass.now >= request.expiry(job.created);
        let forbidden = eligibility::for_request(&pod, request, pass).err();
        if let Some(refusal) = self.returns.check(&pod, job.created, pass.fleet).err().filter(|_| !under_way) {
            return Ruling::End(JobPhase::Failed, refusal);
        }
        match (state, forbidden, hold) {
            (Some(state), ..) if state.is(PodProgress::Stuck) => Ruling::End(JobPhase::Failed, state),
            // What was sent cannot be called back; the job only follows it to its end.
            (_, forbidden, hold)
                if under_way && (expired || request.paused || forbidden.is_some() || hold.is_some()) =>
            {
                Ruling::Wait(PodProgress::Terminating.into())
            }
            (_, Some(refusal), _) => Ruling::Forbid(refusal),
            _ if expired => {
                let last = format_args!("it last waited for {}: {}", job.status.reason, job.status.message);
                let refusal = if job.status.reason.is_empty() {
                    JobReason::Expired.into()
                } else {
                    JobReason::Expired.because(last)
                };
                Ruling::End(JobPhase::Failed, refusal)
            }
            _ if request.paused => Ruling::Wait(JobReason::JobPaused.into()),
            (_, _, Some(hold)) => Ruling::Wait(hold.clone()),
            // Only this record tells a later leader that the pod existed, and that the job's UID is no mistake.
            _ if job.status.pod_uid.is_none() => Ruling::Wait(JobReason::Recording.into()),
            _ => Ruling::Demand,
        }
    }

    fn find_pod(&mut self, job: &MigrationJob, request: &JobRequest, pass: Pass<'_>) -> Result<Arc<Pod>, Ruling> {
        let name = ObjectName::new(job.name.namespace.clone(), request.pod.clone());
        let uid = request.pod_uid.as_ref().or(job.status.pod_uid.as_ref()).or(self.pod.as_ref().map(|pod| &pod.uid));
        // Without a UID, a pod that is younger than the job is a namesake of the one that was meant.
        let is_meant = |pod: &Pod| uid.map_or(pod.created <= job.created, |uid| *uid == pod.uid);
        if let Some(pod) = pass.fleet.pod(&name).filter(|pod| is_meant(pod)) {
            self.pod = Some(pod.clone());
            return Ok(pod.clone());
        }
        // Our watch can tell that a pod has gone only if it has shown that pod. It may be behind.
        let live = self.live.take();
        let exists = live.as_ref().map(|live| live.as_deref().is_some_and(is_meant));
        self.seen_live |= exists == Some(true);
        if self.pod.is_none() && exists != Some(false) {
            if exists == Some(true) {
                self.awaited_since = pass.now;
                if pass.now >= request.expiry(job.created) {
                    let why = format_args!("our watch never showed {name}");
                    return Err(Ruling::End(JobPhase::Failed, JobReason::Expired.because(why)));
                }
            }
            let waiting = JobReason::PodNotFound.because(format_args!("{name}, as far as our watch shows"));
            self.missing = (pass.now >= self.awaited_since + WAIT_FOR_POD).then_some(name);
            return Err(Ruling::Wait(waiting));
        }
        let was_seen = self.pod.is_some() || self.seen_live || job.status.pod_uid.as_ref() == uid;
        let mistake = match (uid, live.flatten()) {
            (None, _) => Some(format!("{name}, when the job was created")),
            (Some(_), _) if was_seen => None,
            (Some(uid), Some(other)) => Some(format!("{name} has the UID {}, and the job asks for {uid}", other.uid)),
            (Some(uid), None) => (pass.fleet.pods().any(|pod| pod.uid == *uid))
                .then(|| format!("{name}; the UID {uid} belongs to a pod of another name or namespace")),
        };
        Err(match mistake {
            Some(detail) => Ruling::End(JobPhase::Failed, JobReason::PodNotFound.because(detail)),
            None => Ruling::End(JobPhase::Succeeded, JobReason::PodGone.into()),
        })
    }

    fn next_request(
        &mut self,
        job: &MigrationJob,
        plan: &mut EvictionPlan,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Option<Request> {
        if let Some(pod) = self.missing.clone() {
            return Some(Request::ReadJobPod(ReadJobPod { job: job.uid.clone(), pod }));
        }
        let status = if !job.status.phase.is_finished() {
            Some(self.next_status(job, plan, evictor, pass)?)
        } else if pass.now < job.status.finished_at.unwrap_or(job.created) + KEEP_FINISHED {
            return None;
        } else {
            None
        };
        // A write that changes nothing makes no new version, so this wait needs an end.
        let unseen =
            self.written.as_ref().is_some_and(|(version, at)| *version == job.version && pass.now < *at + REWORD_AFTER);
        let (name, uid, version) = (job.name.clone(), job.uid.clone(), job.version.clone());
        (!unseen).then_some(Request::WriteJob(WriteJob { job: name, uid, version, status }))
    }

    fn next_status(
        &mut self,
        job: &MigrationJob,
        plan: &mut EvictionPlan,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Option<JobStatus> {
        if self.ending.is_some() {
            return self.ending.clone();
        }
        let pod = self.pod.as_ref();
        let under_way = pod.is_some_and(|pod| pod.deletion.is_some() || evictor.is_committed(&pod.uid));
        let ruled = pod.and_then(|pod| plan.states.get(&pod.uid)).map(|(_, state)| state.clone());
        if let (None, Some(pod), Some(waiting)) = (&ruled, pod, &self.waiting) {
            plan.set_state(pod, waiting.clone());
        }
        let state = self.waiting.clone().or(ruled).unwrap_or_else(|| PodProgress::Terminating.into());
        if state.is(PodProgress::DryRun) {
            self.ending = Some(self.status(job, JobPhase::Failed, &state, pass.now));
            return self.ending.clone();
        }
        let status = self.status(job, if under_way { JobPhase::Running } else { JobPhase::Pending }, &state, pass.now);
        let reworded_lately = self.written.as_ref().is_some_and(|(_, at)| pass.now < *at + REWORD_AFTER);
        let only_reworded = JobStatus { message: job.status.message.clone(), ..status.clone() } == job.status;
        (status != job.status && !(only_reworded && reworded_lately)).then_some(status)
    }

    fn status(&self, job: &MigrationJob, phase: JobPhase, state: &Refusal, now: Time) -> JobStatus {
        let pod = self.pod.as_ref();
        JobStatus {
            phase,
            reason: state.reason.to_string(),
            message: state.to_string(),
            pod_uid: pod.map(|pod| pod.uid.clone()).or_else(|| job.status.pod_uid.clone()),
            node: pod.and_then(|pod| pod.node.clone()).or_else(|| job.status.node.clone()),
            finished_at: phase.is_finished().then(|| now.whole_seconds()),
        }
    }
}
