//! What a drain does, or would do, to each pod of a node.

use serde::Serialize;

use crate::{
    cli::span,
    config::Agent,
    controller::{AgentOnNode, AgentStatus, NodeReport},
    eviction::{
        eligibility::{self, Purpose},
        gang::gang_of,
        terms::{Terms, completes, is_working},
        would_wait,
    },
    model::{Claims, Ineligible, Method, ObjectName, Pod, PodProgress, Refusal, RoomPolicy},
    pass::Pass,
};

const LEAVING: [PodProgress; 3] = [PodProgress::InFlight, PodProgress::Terminating, PodProgress::Stuck];

#[derive(Debug, Serialize)]
pub struct PodVerdict {
    pub pod: ObjectName,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub why: Option<Refusal>,
    /// What the verdict rests on, and cannot be seen from this node alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proviso: Option<String>,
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
        let is_open = matches!(verdict, Verdict::Waits | Verdict::WouldMove | Verdict::WouldBeDeleted);
        let proviso = proviso(pod, verdict, &agents, pass).filter(|_| is_open);
        PodVerdict { pod: pod.name.clone(), verdict, why, proviso }
    };
    let mut verdicts: Vec<_> = pass.fleet.pods_on(node).iter().map(|pod| verdict_on(pod)).collect();
    verdicts.sort_by(|a, b| (a.verdict, &a.pod).cmp(&(b.verdict, &b.pod)));
    verdicts
}

fn predict(pod: &Pod, agents: &[&Agent], pass: Pass<'_>) -> (Verdict, Option<Refusal>) {
    let answers = || agents.iter().map(|agent| (agent, eligibility::for_health(pod, agent, pass)));
    let taking = answers().filter(|(_, answer)| answer.is_ok()).filter_map(|(agent, _)| agent.evict.as_ref());
    let Some(rule) = taking.min_by_key(|rule| (rule.method, !rule.pods.include_last_attempt)) else {
        let refusals = answers().filter_map(|(_, answer)| answer.err());
        let most_telling = refusals.min_by_key(|refusal| refusal.is(Ineligible::NotSelected));
        return (Verdict::Stays, most_telling);
    };
    // The wait for completion ends by itself, so it is left to the proviso.
    let terms = Terms::of_drain(rule, Purpose::Drain, pass.now - rule.await_completion, pass.config);
    match would_wait(pod, rule.method, &terms, None, pass) {
        Some(refusal) => (Verdict::WouldWait, Some(refusal)),
        None if rule.method == Method::Delete => (Verdict::WouldBeDeleted, None),
        None => (Verdict::WouldMove, None),
    }
}

fn proviso(pod: &Pod, verdict: Verdict, agents: &[&Agent], pass: Pass<'_>) -> Option<String> {
    let in_gang = gang_of(pod, pass.config).is_some();
    let needs_room = is_working(pod, pass.now) && pass.config.arbiter.room.for_pod(in_gang) != RoomPolicy::Ignore;
    let mut parts = Vec::new();
    if verdict != Verdict::Waits {
        let rules = || agents.iter().flat_map(|agent| &agent.evict);
        let unread =
            rules().flat_map(|rule| rule.pods.claim_kinds()).find(|kind| *pod.spec.claims(*kind) == Claims::Unread);
        let awaited = rules().map(|rule| rule.await_completion).min().filter(|time| !time.is_zero());
        let awaited = awaited.filter(|_| is_working(pod, pass.now) && completes(pod, pass.config));
        parts.extend(unread.map(|kind| format!("if its {kind} use the driver")));
        parts.extend(awaited.map(|time| format!("after {} to finish", span(time))));
        parts.extend(needs_room.then(|| "if its replacement has room".to_owned()));
    }
    parts.extend(
        pod.spec.unmodelled_need.filter(|_| needs_room && !in_gang).map(|need| format!("not checked: its {need}")),
    );
    (!parts.is_empty()).then(|| parts.join("; "))
}
