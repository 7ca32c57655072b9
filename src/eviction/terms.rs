//! The terms on which a demand moves its pod. They make a pod wait while an eviction would leave its workload worse off.

use std::time::Duration;

use super::{eligibility::Purpose, gang::gang_of};
use crate::{
    config::{Config, EvictRule},
    model::{ClaimKind, Fleet, JobRequest, Owner, Pod, PodWait, Refusal, RoomPolicy, Time},
    pass::Pass,
};

/// A kubelet's restart makes pods unready for a few seconds, so only a longer time shows that a pod does no work.
pub const UNREADY_FOR: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// The claims that must be read to know whether the pod depends on the failing agent.
    pub depends_on: Vec<ClaimKind>,
    /// Until when the working pods of Jobs and gangs are left to finish.
    pub awaits_completion_until: Time,
    pub include_last_attempt: bool,
    pub room: RoomPolicy,
}

impl Terms {
    /// `due` is when the drain became due.
    pub fn of_drain(rule: &EvictRule, purpose: Purpose, due: Time, config: &Config) -> Self {
        Self {
            depends_on: rule.pods.claim_kinds().filter(|_| purpose == Purpose::Drain).collect(),
            awaits_completion_until: due + rule.await_completion,
            include_last_attempt: rule.pods.include_last_attempt,
            room: config.arbiter.room,
        }
    }

    /// A job may ask for more care than the configuration takes, but not for less.
    pub fn of_job(request: &JobRequest, config: &Config) -> Self {
        let room = request.room.max(config.arbiter.room);
        Self { include_last_attempt: request.include_last_attempt, room, ..Self::default() }
    }

    /// For a working pod. `with` is how many other pods of its Job are being evicted.
    pub fn check_work(&self, pod: &Pod, with: usize, pass: Pass<'_>) -> Result<(), Refusal> {
        let until = self.awaits_completion_until;
        if pass.now < until && completes(pod, pass.config) {
            return Err(PodWait::AwaitingCompletion.because(format_args!("until {}", until.whole_seconds())));
        }
        self.check_attempts(pod, with, pass.fleet)
    }

    pub fn check_attempts(&self, pod: &Pod, with: usize, fleet: &Fleet) -> Result<(), Refusal> {
        let job = pod.owner_uid().and_then(|uid| fleet.workload(uid)).filter(|_| !self.include_last_attempt);
        let Some((job, left)) = job.and_then(|job| Some((&job.identity, job.retries.left_for(pod)?))) else {
            return Ok(());
        };
        match left {
            0 => Err(PodWait::LastAttempt.because(format_args!("{job} has no retry left"))),
            _ if left <= with => {
                let pods = with + 1;
                Err(PodWait::LastAttempt.because(format_args!("{job} would lose {pods} pods, and can retry {left}")))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the pod has something to lose by moving: it is Ready, or was so until a moment ago.
pub fn is_working(pod: &Pod, now: Time) -> bool {
    pod.ready || now < pod.ready_changed.unwrap_or(pod.created) + UNREADY_FOR
}

/// Whether the pod's work comes to an end, as that of a Job or a gang does.
pub fn completes(pod: &Pod, config: &Config) -> bool {
    pod.spec.owner.as_ref().is_some_and(Owner::is_job) || gang_of(pod, config).is_some()
}
