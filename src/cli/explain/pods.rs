//! What a drain does, or would do, to each pod of a node.

use serde::Serialize;

use crate::{
    config::Agent,
    controller::{AgentOnNode, AgentStatus, NodeReport},
    eviction::{eligibility, would_wait},
    model::{Ineligible, Method, ObjectName, Pod, PodProgress, Refusal},
    pass::Pass,
};

const LEAVING: [PodProgress; 3] = [PodProgress::InFlight, PodProgress::Terminating, PodProgress::Stuck];

#[derive(Debug, Serialize)]
pub struct PodVerdict {
    pub pod: ObjectName,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub why: Option<Refusal>,
}

/// In the order that they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Waits,
    Leaving,
    #[strum(serialize = "would wait")]
    WouldWait,
    #[strum(serialize = "would move")]
    WouldMove,
    #[strum(serialize = "would be deleted")]
    WouldBeDeleted,
    Stays,
}

pub fn verdicts(node: &str, detail: &NodeReport, pass: Pass<'_>) -> Vec<PodVerdict> {
    // While some agents are unwell, only their rules matter; on a healthy node, any might.
    let is_troubled = detail.agents.iter().any(|here| here.status != AgentStatus::Healthy);
    let matters = |here: &AgentOnNode| here.status != AgentStatus::Healthy || !is_troubled;
    let applies = |agent: &&Agent| detail.agents.iter().any(|here| here.agent == agent.name && matters(here));
    let agents: Vec<_> = pass.config.agents.iter().filter(applies).collect();
    let verdict_on = |pod: &Pod| {
        let reported = detail.pods.iter().find(|reported| reported.pod == pod.name).map(|reported| &reported.state);
        let (verdict, why) = match reported {
            Some(state) if LEAVING.into_iter().any(|it| state.is(it)) => (Verdict::Leaving, Some(state.clone())),
            _ if pod.deletion.is_some() => (Verdict::Leaving, Some(PodProgress::Terminating.into())),
            Some(state) if state.is(PodProgress::DryRun) => (Verdict::WouldMove, Some(state.clone())),
            Some(state) => (Verdict::Waits, Some(state.clone())),
            // Only the leader knows whether a workload's pods have come back.
            None => match detail.pods_left.iter().find(|left| left.pod == pod.name) {
                Some(left) => (Verdict::Stays, Some(left.state.clone())),
                None => predict(pod, &agents, pass),
            },
        };
        PodVerdict { pod: pod.name.clone(), verdict, why }
    };
    let mut verdicts: Vec<_> = pass.fleet.pods_on(node).iter().map(|pod| verdict_on(pod)).collect();
    verdicts.sort_by(|a, b| (a.verdict, &a.pod).cmp(&(b.verdict, &b.pod)));
    verdicts
}

fn predict(pod: &Pod, agents: &[&Agent], pass: Pass<'_>) -> (Verdict, Option<Refusal>) {
    let answers = || agents.iter().map(|agent| (agent, eligibility::for_health(pod, agent, pass)));
    let taking = answers().filter(|(_, answer)| answer.is_ok());
    let Some(method) = taking.filter_map(|(agent, _)| agent.evict.as_ref()).map(|rule| rule.method).min() else {
        let refusals = answers().filter_map(|(_, answer)| answer.err());
        let most_telling = refusals.min_by_key(|refusal| refusal.is(Ineligible::NotSelected));
        return (Verdict::Stays, most_telling);
    };
    match would_wait(pod, method, pass.fleet) {
        Some(refusal) => (Verdict::WouldWait, Some(refusal)),
        None if method == Method::Delete => (Verdict::WouldBeDeleted, None),
        None => (Verdict::WouldMove, None),
    }
}
