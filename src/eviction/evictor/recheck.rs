//! The live read before each batch. The same handlers and filters judge it as judged the cache.

use std::{collections::BTreeSet, time::Duration};

use super::removal::Removal;
use crate::{
    config::Agent,
    eviction::{
        candidate::{Candidate, Demand, Source},
        eligibility,
    },
    health::{Memory, Verdict, probe},
    model::{Fleet, JobRequest, Object, ObjectName, Pod, Refusal, RequestError, TaintTarget, Time, Uid, claim::Claim},
    pass::{Pass, Recheck},
};

/// How long after it was asked for a read still counts as "just before".
const FRESH_FOR: Duration = Duration::from_secs(5);
/// Any number of jobs may name one pod, and one is enough to move it.
const MAX_JOBS_PER_POD: usize = 4;

/// The pods of one node that are checked together.
pub struct Batch {
    asked_at: Time,
    /// The agents that the read can speak for.
    agents: BTreeSet<usize>,
    /// The agent pods that we believe are there. If one is not, the read missed its successor.
    witnesses: Vec<(ObjectName, Uid)>,
}

pub struct Evidence {
    batch: Batch,
    live: Fleet,
}

fn unconfirmed(why: impl std::fmt::Display) -> Refusal {
    RequestError::RecheckFailed.because(why)
}

/// Those with the shortest grace, which is the one that is sent.
fn jobs_to_read(candidate: &Candidate) -> impl Iterator<Item = ObjectName> {
    let job = |demand: &Demand| match &demand.source {
        Source::Job { name, .. } => Some((demand.grace_seconds.unwrap_or(u32::MAX), name.clone())),
        Source::Agent(_) => None,
    };
    let jobs: BTreeSet<_> = candidate.demands.iter().filter_map(job).collect();
    jobs.into_iter().take(MAX_JOBS_PER_POD).map(|(_, name)| name)
}

impl Batch {
    pub fn new(id: u64, candidates: &[&Candidate], pass: Pass<'_>) -> (Self, Recheck) {
        let agent = |demand: &Demand| match demand.source {
            Source::Agent(index) => Some(index),
            Source::Job { .. } => None,
        };
        let agents: BTreeSet<_> =
            candidates.iter().flat_map(|candidate| &candidate.demands).filter_map(agent).collect();
        let mut recheck = Recheck { id, ..Recheck::default() };
        if let Some(node) = candidates.first().and_then(|first| pass.fleet.node(first.pod.node.as_ref()?)) {
            for agent in agents.iter().filter_map(|index| pass.config.agents.get(*index)) {
                recheck.node = Some(node.name.clone());
                if agent.taint.as_ref().is_some_and(|rule| rule.target == TaintTarget::CustomNodeResource) {
                    recheck.custom_node = Some(node.name.clone());
                }
                probe(&agent.handler).gather(node, pass.fleet, &mut recheck);
            }
        }
        let known = recheck.pods.iter().filter_map(|name| pass.fleet.pod(name));
        let witnesses = known.map(|pod| (pod.name.clone(), pod.uid.clone())).collect();
        // An eviction with the wrong UID is refused only after it has spent the budget's allowance.
        recheck.pods.extend(candidates.iter().map(|candidate| candidate.pod.name.clone()));
        recheck.jobs.extend(candidates.iter().copied().flat_map(jobs_to_read));
        (Self { asked_at: pass.now, agents, witnesses }, recheck)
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
        self.live.pod(name).map(AsRef::as_ref).filter(|pod| pod.uid == *uid && pod.is_active())
    }

    /// The removal, on behalf of the demands that the live read bears out.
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
                Source::Agent(index) => {
                    match pass.config.agents.get(*index).filter(|_| self.batch.agents.contains(index)) {
                        Some(agent) => self.confirm_failure(pod, agent, pass),
                        None => continue,
                    }
                }
            };
            match grounds {
                Ok(grounds) => confirmed.push((demand, grounds)),
                Err(why) => refusal = why,
            }
        }
        Removal::new(candidate, confirmed, pass).ok_or(refusal)
    }

    fn confirm_job(
        &self,
        pod: &Pod,
        name: &ObjectName,
        uid: &Uid,
        request: &JobRequest,
        pass: Pass<'_>,
    ) -> Result<String, Refusal> {
        // The request that we know is not paused, so a pause is a change.
        let stands = self.live.job(name).is_some_and(|job| {
            job.uid == *uid && !job.status.phase.is_finished() && job.request.as_ref() == Ok(request)
        });
        if !stands {
            return Err(unconfirmed(format_args!("PodMigrationJob {} is gone, finished or changed", name.name)));
        }
        eligibility::for_request(pod, request, Pass { fleet: &self.live, ..pass })?;
        Ok(format!("PodMigrationJob {} asks for it", name.name))
    }

    fn confirm_failure(&self, pod: &Pod, agent: &Agent, pass: Pass<'_>) -> Result<String, Refusal> {
        let name = pod.node.as_deref().unwrap_or_default();
        let (node, cached) =
            self.live.node(name).zip(pass.fleet.node(name)).ok_or_else(|| unconfirmed("the node is gone"))?;
        let in_scope = !node.is_exempt()
            && pass.config.node_selector.matches(&node.labels)
            && agent.node_selector.matches(&node.labels);
        // A dry run has put no taint on.
        let tainted = pass.config.dry_run
            || agent.taint.as_ref().is_some_and(|rule| {
                let live = self.live.taints_of(name, rule.target).map(|(_, taints)| taints).unwrap_or_default();
                let known = pass.fleet.taints_of(name, rule.target).map(|(_, taints)| taints).unwrap_or_default();
                live.iter().any(|taint| rule.matches(taint) && known.contains(taint))
            });
        let objections = [
            (node.uid != cached.uid || node.boot_id != cached.boot_id, "the node was replaced or rebooted"),
            (node.deleting || node.is_unreachable(), "the node is unreachable or being deleted"),
            (Claim::of(node).is_some(), "another system has claimed the node"),
            (eligibility::of_node(node).is_err(), "the node is marked not to be disrupted"),
            (!in_scope, "the node is out of scope"),
            (!tainted, "our taint is not on the node"),
            (
                self.batch.witnesses.iter().any(|(name, uid)| self.active(name, uid).is_none()),
                "the agent's pod has changed",
            ),
        ];
        if let Some((_, objection)) = objections.iter().find(|(raised, _)| *raised) {
            return Err(unconfirmed(objection));
        }
        let verdict =
            probe(&agent.handler).assess(node, &self.live, Memory { was_expected: true, ..Memory::default() });
        let Verdict::Failing { cause, doubtful: false, .. } = verdict else {
            return Err(unconfirmed(format_args!("agent {} is not failing beyond doubt", agent.name)));
        };
        eligibility::for_health(pod, agent, Pass { fleet: &self.live, ..pass })?;
        Ok(format!("agent {} is failing on node {name}: {cause}", agent.name))
    }
}
