//! What the controller remembers of one PodMigrationJob, and what it decides for the job in each pass.

use std::{sync::Arc, time::Duration};

use super::replacements::Replacements;
use crate::{
    eviction::{Evictor, PodStatuses, eligibility, leaving},
    model::{
        JobPhase, JobReason, JobRequest, JobStatus, MigrationJob, Name, Node, ObjectName, Pod, PodProgress, Refusal,
        Time, WriteError,
    },
    pass::{Backoff, Notice, Outbox, Pass, ReadJobPod, Request, RevertCount, Subject, WriteJob},
};

const KEEP_FINISHED: Duration = Duration::from_hours(1);
/// The watch of jobs may run ahead of the watch of pods. A pod is awaited this long before each live read.
const WAIT_FOR_POD: Duration = Duration::from_secs(5);
/// A status that differs only in its numbers is not rewritten more often than this.
const REWORD_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct JobState {
    /// The pod that the job means, once the watch has shown it.
    pub pod: Option<Arc<Pod>>,
    /// When the job was first seen, or when a live read last found the pod that the watch lacks.
    pub awaited_since: Time,
    /// The pod that this pass wants read live.
    pub missing: Option<ObjectName>,
    /// What that read found under the pod's name.
    pub live: Option<Option<Box<Pod>>>,
    /// Some live read has found the pod that the job means.
    pub seen_live: bool,
    pub replacements: Replacements,
    /// Why the job makes no demand in this pass.
    pub waiting: Option<Refusal>,
    /// The job's last status. It is final once decided, however long its write takes.
    pub ending: Option<JobStatus>,
    pub unanswered: bool,
    /// When the last request for this job was sent, whatever came of it.
    pub asked_at: Option<Time>,
    pub last_write: Option<LastWrite>,
    pub backoff: Option<Backoff>,
    pub revert_count: RevertCount,
}

/// Our last successful write to a job.
pub struct LastWrite {
    pub replaced_version: Name,
    pub at: Time,
    /// What the job's status should be now. It is cleared by our next request, or once the watch shows another.
    pub status: Option<JobStatus>,
}

pub enum Decision {
    Demand,
    Wait(Refusal),
    End(JobPhase, Refusal),
    Forbid(Refusal),
}

impl JobState {
    /// Notices that another writer has replaced the status that we wrote.
    pub fn detect_revert(&mut self, job: &MigrationJob, now: Time, outbox: &mut Outbox) {
        let shown = self.last_write.as_mut().filter(|write| write.replaced_version != job.version);
        if shown.and_then(|write| write.status.take_if(|status| *status != job.status)).is_some() {
            let refusal = WriteError::WriteUndone.because("the job's status");
            if self.revert_count.note(refusal.clone(), now) {
                outbox.notify_limited(|| {
                    Notice::warning(Subject::Job { name: job.name.clone(), uid: job.uid.clone() }, &refusal)
                });
            }
        }
    }

    pub fn decide(
        &mut self,
        job: &MigrationJob,
        hold_on: &dyn Fn(Option<&Node>) -> Option<Refusal>,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Decision {
        let request = match &job.request {
            Ok(request) => request,
            Err(error) => return Decision::End(JobPhase::Failed, JobReason::InvalidJob.because(error)),
        };
        let pod = match self.find_pod(job, request, pass) {
            Ok(pod) => pod,
            Err(decision) => return decision,
        };
        let state = leaving(&pod, pass.config.arbiter.stuck_after, pass.now);
        let under_way = state.is_some() || evictor.is_sent(&pod.uid);
        let expired = pass.now >= request.expiry(job.created);
        let forbidden = eligibility::for_request(&pod, request, pass).err();
        if let Some(refusal) = self.replacements.check(&pod, job.created, pass.fleet).err().filter(|_| !under_way) {
            return Decision::End(JobPhase::Failed, refusal);
        }
        match (state, forbidden, hold_on(pass.fleet.node_of(&pod))) {
            (Some(state), ..) if state.is(PodProgress::Stuck) => Decision::End(JobPhase::Failed, state),
            // A removal that was sent cannot be called back, so the job only follows the pod to its end.
            (_, forbidden, hold)
                if under_way && (expired || request.paused || forbidden.is_some() || hold.is_some()) =>
            {
                Decision::Wait(PodProgress::Terminating.into())
            }
            (_, Some(refusal), _) => Decision::Forbid(refusal),
            _ if expired => {
                let last = format_args!("it last waited for {}: {}", job.status.reason, job.status.message);
                let refusal = if job.status.reason.is_empty() {
                    JobReason::Expired.into()
                } else {
                    JobReason::Expired.because(last)
                };
                Decision::End(JobPhase::Failed, refusal)
            }
            _ if request.paused => Decision::Wait(JobReason::JobPaused.into()),
            (_, _, Some(hold)) => Decision::Wait(hold),
            // Only this record tells a later leader that the pod existed, and that the job's UID is no mistake.
            _ if job.status.pod_uid.is_none() => Decision::Wait(JobReason::Recording.into()),
            _ => Decision::Demand,
        }
    }

    fn find_pod(&mut self, job: &MigrationJob, request: &JobRequest, pass: Pass<'_>) -> Result<Arc<Pod>, Decision> {
        let name = ObjectName::new(job.name.namespace.clone(), request.pod.clone());
        let uid = request.pod_uid.as_ref().or(job.status.pod_uid.as_ref()).or(self.pod.as_ref().map(|pod| &pod.uid));
        // Without a UID, a pod that is younger than the job has only taken the name of the one that was meant.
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
                    return Err(Decision::End(JobPhase::Failed, JobReason::Expired.because(why)));
                }
            }
            let waiting = JobReason::PodNotFound.because(format_args!("{name}, as far as our watch shows"));
            self.missing = (pass.now >= self.awaited_since + WAIT_FOR_POD).then_some(name);
            return Err(Decision::Wait(waiting));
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
            Some(detail) => Decision::End(JobPhase::Failed, JobReason::PodNotFound.because(detail)),
            None => Decision::End(JobPhase::Succeeded, JobReason::PodGone.into()),
        })
    }

    pub fn next_request(
        &mut self,
        job: &MigrationJob,
        pods: &PodStatuses,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Option<Request> {
        if let Some(pod) = self.missing.clone() {
            return Some(Request::ReadJobPod(ReadJobPod { job: job.uid.clone(), pod }));
        }
        let status = if !job.status.phase.is_finished() {
            Some(self.next_status(job, pods, evictor, pass)?)
        } else if pass.now < job.status.finished_at.unwrap_or(job.created) + KEEP_FINISHED {
            return None;
        } else {
            None
        };
        // Wait for the watch to show our last write, but not for ever: a write that changes nothing makes no new version.
        let unseen = self.recent_write(pass.now).is_some_and(|write| write.replaced_version == job.version);
        let (name, uid, version) = (job.name.clone(), job.uid.clone(), job.version.clone());
        (!unseen).then_some(Request::WriteJob(WriteJob { job: name, uid, version, status }))
    }

    fn next_status(
        &mut self,
        job: &MigrationJob,
        pods: &PodStatuses,
        evictor: &Evictor,
        pass: Pass<'_>,
    ) -> Option<JobStatus> {
        if self.ending.is_some() {
            return self.ending.clone();
        }
        let pod = self.pod.as_ref();
        let under_way = pod.is_some_and(|pod| pod.deletion.is_some() || evictor.is_sent(&pod.uid));
        let progress = || pods.get(&pod?.uid).cloned();
        let state = self.waiting.clone().or_else(progress).unwrap_or_else(|| PodProgress::Terminating.into());
        if state.is(PodProgress::DryRun) {
            self.ending = Some(self.status(job, JobPhase::Failed, &state, pass.now));
            return self.ending.clone();
        }
        let status = self.status(job, if under_way { JobPhase::Running } else { JobPhase::Pending }, &state, pass.now);
        let reworded_lately = self.recent_write(pass.now).is_some();
        let only_reworded = JobStatus { message: job.status.message.clone(), ..status.clone() } == job.status;
        (status != job.status && !(only_reworded && reworded_lately)).then_some(status)
    }

    fn recent_write(&self, now: Time) -> Option<&LastWrite> {
        self.last_write.as_ref().filter(|write| now < write.at + REWORD_AFTER)
    }

    pub fn status(&self, job: &MigrationJob, phase: JobPhase, state: &Refusal, now: Time) -> JobStatus {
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
