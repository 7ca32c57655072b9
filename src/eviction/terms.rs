//! The terms on which a demand moves its pod. They make a pod wait while an eviction would leave its workload worse off.

use std::time::Duration;

use super::{eligibility::Purpose, gang::gang_of};
use crate::{
    config::{Config, EvictRule},
    model::{ClaimKind, Fleet, JobRequest, Owner, Pod, PodWait, Refusal, RoomPolicy, Time, Workload},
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

    /// `with` is how many other pods of its Job are being evicted.
    pub fn check(&self, pod: &Pod, is_working: bool, with: usize, pass: Pass<'_>) -> Result<(), Refusal> {
        let until = self.awaits_completion_until;
        if is_working && pass.now < until && completes(pod, pass.config) {
            return Err(PodWait::AwaitingCompletion.because(format_args!("until {}", until.whole_seconds())));
        }
        let job = self.guarded_job(pod, is_working, pass.fleet);
        let Some((job, left)) = job.and_then(|job| Some((job, job.retries.left_for(pod)?))) else { return Ok(()) };
        let (name, pods) = (&job.identity, with + 1);
        let is_in_set = job.owner.as_ref().is_some_and(|owner| &*owner.kind == "JobSet");
        let hint = if is_in_set { "; if its JobSet would restart it, set includeLastAttempt" } else { "" };
        match left {
            0 => Err(PodWait::LastAttempt.because(format_args!("{name} has no retry left{hint}"))),
            _ if left < pods => {
                Err(PodWait::LastAttempt
                    .because(format_args!("{name} would lose {pods} pods, and can retry {left}{hint}")))
            }
            _ => Ok(()),
        }
    }

    /// The pod's workload, if its failure would cost work. A Job that fails takes its other pods with it.
    pub fn guarded_job<'f>(&self, pod: &Pod, is_working: bool, fleet: &'f Fleet) -> Option<&'f Workload> {
        let owner = pod.owner_uid().filter(|owner| is_working || fleet.census(owner).available > 0)?;
        fleet.workload(owner).filter(|_| !self.include_last_attempt)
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
