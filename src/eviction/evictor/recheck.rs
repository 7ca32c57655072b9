//! The live read just before pods are removed. The same handlers and filters that passed the watch's objects must
//! pass the live ones too.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::removal::Removal;
use crate::{
    config::Agent,
    eviction::{
        Candidate, Demand, Source,
        eligibility::{self, Purpose},
    },
    health::{AgentCheck, Assessment, Certainty, Look, Remembered},
    model::{
        Fleet, JobRequest, Name, Node, Object, ObjectName, Pod, Refusal, RequestError, TaintTarget, Time, Uid,
        Workload,
        claim::Claim,
        repair::{RepairRecord, Stage},
    },
    pass::{Pass, Recheck},
};

/// How long after it was asked for a read still counts as "just before".
const FRESH_FOR: Duration = Duration::from_secs(5);
/// Any number of jobs may name one pod, and one is enough to move it.
const MAX_JOBS_PER_POD: usize = 4;

/// The pods of one node that are checked together.
pub struct Batch {
    asked_at: Time,
    /// The agents whose health the read covers.
    agents: BTreeSet<Name>,
    /// The agent pods that the watch shows. If one of them is gone, the read may have missed a healthy replacement.
    agent_pods: Vec<(ObjectName, Uid)>,
}

pub struct Evidence {
    batch: Batch,
    pub live: Fleet,
}

fn unconfirmed(why: impl std::fmt::Display) -> Refusal {
    RequestError::RecheckFailed.because(why)
}

/// The jobs with the shortest grace period, since that is the one that is sent.
fn jobs_to_read(candidate: &Candidate) -> impl Iterator<Item = ObjectName> {
    let job = |demand: &Demand| match &demand.source {
        Source::Job { name, .. } => Some((demand.grace_seconds.unwrap_or(u32::MAX), name.clone())),
        Source::Agent { .. } => None,
    };
    let jobs: BTreeSet<_> = candidate.demands.iter().filter_map(job).collect();
    jobs.into_iter().take(MAX_JOBS_PER_POD).map(|(_, name)| name)
}

/// The watch of Jobs may not show yet that an earlier eviction has used up a retry.
fn job_with_limit(pod: &Pod, fleet: &Fleet) -> Option<ObjectName> {
    let job = fleet.workload(pod.owner_uid()?).filter(|job| job.retries.left.is_some())?;
    Some(job.name())
}

impl Batch {
    pub fn new(id: u64, candidates: &[&Candidate], pass: Pass<'_>) -> (Self, Recheck) {
        let agents: BTreeMap<_, _> = candidates.iter().flat_map(|it| it.agents()).map(|it| (&it.name, &**it)).collect();
        let node = candidates.first().and_then(|first| pass.fleet.node_of(&first.pod));
        let (batch, mut recheck) = Self::of_agents(&Vec::from_iter(agents.into_values()), node, pass);
        // An eviction with the wrong UID is refused only after it has spent the budget's allowance.
        recheck.pods.extend(candidates.iter().map(|candidate| candidate.pod.name.clone()));
        recheck.jobs.extend(candidates.iter().copied().flat_map(jobs_to_read));
        let batch_jobs: BTreeSet<_> = candidates.iter().filter_map(|it| job_with_limit(&it.pod, pass.fleet)).collect();
        (batch, Recheck { id, batch_jobs: batch_jobs.into_iter().collect(), ..recheck })
    }

    /// The read that shows whether these agents are failing on the node.
    pub fn of_agents(agents: &[&Agent], node: Option<&Node>, pass: Pass<'_>) -> (Self, Recheck) {
        let mut recheck = Recheck::default();
        for (node, agent) in node.into_iter().flat_map(|node| agents.iter().map(move |agent| (node, agent))) {
            recheck.node = Some(node.name.clone());
            if agent.taint.as_ref().is_some_and(|rule| rule.target == TaintTarget::CustomNodeResource) {
                recheck.custom_node = Some(node.name.clone());
            }
            AgentCheck(agent).add_live_reads(node, pass.fleet, &mut recheck);
        }
        let known = recheck.pods.iter().filter_map(|name| pass.fleet.pod(name));
        let agent_pods = known.map(|pod| (pod.name.clone(), pod.uid.clone())).collect();
        let agents = agents.iter().map(|agent| agent.name.clone()).collect();
        (Self { asked_at: pass.now, agents, agent_pods }, recheck)
    }

    pub fn evidence(self, objects: Vec<Object>, now: Time) -> Result<Evidence, Refusal> {
        let evidence = Evidence { batch: self, live: objects.into_iter().collect() };
        if evidence.is_fresh(now) { Ok(evidence) } else { Err(unconfirmed("the API server took too long to answer")) }
    }
}

impl Evidence {
    pub fn is_fresh(&self, now: Time) -> bool {
        now <= self.batch.asked_at + FRESH_FOR
    }

    fn active(&self, name: &ObjectName, uid: &Uid) -> Option<&Pod> {
        self.live.pod_with_uid(name, uid).map(AsRef::as_ref).filter(|pod| pod.is_active())
    }

    /// The removal, on behalf of the demands that the live read confirms.
    pub fn confirm(&self, candidate: &Candidate, pass: Pass<'_>) -> Result<Removal, Refusal> {
        let pod = self
            .active(&candidate.pod.name, &candidate.pod.uid)
            .ok_or_else(|| unconfirmed("it is already gone or going"))?;
        if candidate.pod.ready != pod.ready {
            return Err(unconfirmed("its readiness has changed"));
        }
        let mut refusal = unconfirmed("nothing asks for it");
        let mut confirmed = Vec::new();
        for demand in &candidate.demands {
            let grounds = match &demand.source {
                Source::Job { name, uid, request, .. } => self.confirm_job(pod, name, uid, request, pass),
                Source::Agent { agent, .. } if !self.batch.agents.contains(&agent.name) => continue,
                Source::Agent { purpose: Purpose::Repair, .. } if !self.is_emptied_for_step(pod) => {
                    Err(unconfirmed("the node is no longer being emptied for a repair step"))
                }
                Source::Agent { agent, needs_taint, purpose } => {
                    let node = pod.node.as_deref().unwrap_or_default();
                    let live = Pass { fleet: &self.live, ..pass };
                    let grounds = self.confirm_failure(node, agent, *needs_taint, false, pass);
                    grounds.and_then(|grounds| eligibility::for_failure(pod, agent, *purpose, live).map(|()| grounds))
                }
            };
            let job = demand.terms.guarded_job(pod, candidate.is_working, pass.fleet);
            let has_fewer_retries = |job: &Workload| {
                self.live.workload(&job.identity.uid).is_some_and(|it| it.retries.left < job.retries.left)
            };
            match grounds {
                Ok(_) if job.is_some_and(has_fewer_retries) => {
                    refusal = unconfirmed("its Job has just used up a retry")
                }
                Ok(grounds) => confirmed.push((demand, grounds)),
                Err(why) => refusal = why,
            }
        }
        Removal::new(candidate, confirmed).ok_or(refusal)
    }

    /// A repair moves healthy pods too, which is pointless once its step was sent or given up, or its cordon lifted.
    fn is_emptied_for_step(&self, pod: &Pod) -> bool {
        let cordoned = self.live.node_of(pod).filter(|node| node.unschedulable);
        cordoned.and_then(|node| RepairRecord::of(node).ok()??.stage()).is_some_and(Stage::is_before_effect)
    }

    fn confirm_job(
        &self,
        pod: &Pod,
        name: &ObjectName,
        uid: &Uid,
        request: &JobRequest,
        pass: Pass<'_>,
    ) -> Result<String, Refusal> {
        // A paused job makes no demand, so comparing the requests also catches a pause.
        let is_unchanged = self.live.job(name).is_some_and(|job| {
            job.uid == *uid && !job.status.phase.is_finished() && job.request.as_ref() == Ok(request)
        });
        if !is_unchanged {
            return Err(unconfirmed(format_args!("PodMigrationJob {} is gone, finished or changed", name.name)));
        }
        eligibility::for_request(pod, request, Pass { fleet: &self.live, ..pass })?;
        Ok(format!("PodMigrationJob {} asks for it", name.name))
    }

    /// Confirms that the agent is failing on the node, and says how. `after_step` accepts what one of our repair steps
    /// may have caused.
    pub fn confirm_failure(
        &self,
        name: &str,
        agent: &Agent,
        needs_taint: bool,
        after_step: bool,
        pass: Pass<'_>,
    ) -> Result<String, Refusal> {
        let (node, cached) =
            self.live.node(name).zip(pass.fleet.node(name)).ok_or_else(|| unconfirmed("the node is gone"))?;
        let has_taint = agent.taint.as_ref().is_some_and(|rule| {
            let [live, known] =
                [&self.live, pass.fleet].map(|it| it.taints_of(name, rule.target).map_or(&[][..], |(_, all)| all));
            live.iter().any(|taint| rule.matches(taint) && known.contains(taint))
        });
        let objections = [
            (node.uid != cached.uid || node.boot_id != cached.boot_id, "the node was replaced or rebooted"),
            (
                node.deleting || (node.is_unreachable() && !(after_step && cached.is_unreachable())),
                "the node is unreachable or being deleted",
            ),
            (
                Claim::of(node).is_some_and(|claim| !(after_step && claim.may_follow_repair())),
                "another system has claimed the node",
            ),
            (eligibility::of_node(node).is_err(), "the node is marked not to be disrupted"),
            (!pass.config.selects(agent, node), "the node is out of scope"),
            (pass.config.pool_of(node) != pass.config.pool_of(cached), "the node has moved to another pool"),
            (needs_taint && !has_taint, "our taint is not on the node"),
            (
                self.batch.agent_pods.iter().any(|(name, uid)| self.active(name, uid).is_none()),
                "the agent's pod has changed",
            ),
        ];
        if let Some((_, objection)) = objections.iter().find(|(raised, _)| *raised) {
            return Err(unconfirmed(objection));
        }
        if node.is_unreachable() {
            return Ok(format!("node {name} has been unreachable since a repair step"));
        }
        let check = AgentCheck(agent);
        let timeless = Remembered { was_expected: true, was_healthy: true, ..Remembered::default() };
        let assess = |node, fleet, remembered| check.assess(Look { node, fleet, now: pass.now, remembered });
        let certainty = |node, fleet| assess(node, fleet, check.remember(node, pass.now, timeless)).certainty();
        // Only the watch knows how long the evidence has lasted, and when a heartbeat arrived. It has found the
        // failure firm, so it is enough that the live evidence is no weaker than what the watch has.
        let is_no_weaker = certainty(node, &self.live) >= certainty(cached, pass.fleet);
        let cause = match assess(node, &self.live, timeless) {
            Assessment::Failing { cause, certainty, .. } if certainty > Certainty::Doubtful && is_no_weaker => cause,
            _ => return Err(unconfirmed(format_args!("agent {} is not failing beyond doubt", agent.name))),
        };
        Ok(format!("agent {} is failing on node {name}: {cause}", agent.name))
    }
}
