//! Which of a tainted node's pods a drain takes, and which it has to leave behind.

use super::{AgentState, NodeState};
use crate::{
    config::{Agent, Config},
    eviction::{eligibility, eligibility::is_expected_to_stay},
    model::{Ineligible, Pod, Refusal},
    pass::{Notice, Outbox, Pass},
};

impl NodeState {
    /// Whether a drain for `agent` takes this pod of the node.
    pub fn selects(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> bool {
        !self.dry_run.evicted.contains(&pod.uid) && self.eligibility(agent, pod, pass).is_ok()
    }

    fn eligibility(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
        eligibility::for_health(pod, agent, pass).and_then(|()| self.replacements.check(pod, pass.fleet))
    }

    pub(super) fn survey_pods(&mut self, pass: Pass<'_>) {
        let pods = pass.fleet.pods_on(&self.name);
        let tainted = self.agents.iter().any(|standing| standing.marked);
        self.dry_run.evicted.retain(|uid| tainted && pods.iter().any(|pod| pod.uid == *uid));
        self.replacements.originals.retain(|_, _| tainted || !self.orphans.is_empty());
        self.replacements.observe(pods, pass.fleet);

        let mut draining_agents = Vec::new();
        for (index, agent) in pass.config.agents.iter().enumerate() {
            let drains = self.agents[index].record.tainted_at.is_some() && agent.evict.is_some();
            let selects =
                |active| drains && pods.iter().any(|pod| pod.is_active() == active && self.selects(agent, pod, pass));
            (self.agents[index].has_movable, self.agents[index].has_leaving) = (selects(true), selects(false));
            draining_agents.extend(drains.then_some(agent));
        }
        let active = pods.iter().filter(|pod| !draining_agents.is_empty() && pod.is_active());
        let left = |pod: &Pod| Some((pod.name.clone(), self.why_left(&draining_agents, pod, pass)?));
        self.pods_left = active.clone().filter_map(|pod| left(pod)).collect();
        self.pods_left.sort_by(|(a, _), (b, _)| a.cmp(b));
        let opt_outs_end = active.map(|pod| pod.do_not_disrupt_until).filter(|until| pass.now < *until);
        self.reassess_at = self.reassess_at.into_iter().chain(opt_outs_end).min();
    }

    /// Why none of these agents' drains takes the pod, unless that is only to be expected.
    fn why_left(&self, agents: &[&Agent], pod: &Pod, pass: Pass<'_>) -> Option<Refusal> {
        let refusals: Option<Vec<_>> = agents.iter().map(|agent| self.eligibility(agent, pod, pass).err()).collect();
        refusals?.into_iter().find(|refusal| !is_expected_to_stay(refusal.reason))
    }

    /// Whether a drain is due, and has no pod left to move or to wait for.
    pub fn has_finished_draining(&self) -> bool {
        let mut due = self.agents.iter().filter(|standing| standing.drain_is_due).peekable();
        due.peek().is_some() && due.all(AgentState::has_nothing_to_drain)
    }

    /// Says how a drain has ended, and again whenever the number of pods that are left changes.
    pub(super) fn announce_end_of_drain(&mut self, config: &Config, outbox: &mut Outbox) {
        let left = self.has_finished_draining().then_some(self.pods_left.len());
        if std::mem::replace(&mut self.announced_pods_left, left) == left {
            return;
        }
        let (warning, reason, message) = match (left, self.pods_left.first()) {
            (Some(count), Some((pod, why))) => {
                // The pod that a loop brings back matters most, as nothing else tells of the loop.
                let returned = self.pods_left.iter().find(|(_, why)| why.is(Ineligible::ReplacementReturned));
                let (pod, why) = returned.map_or((pod, why), |(pod, why)| (pod, why));
                let pods = if count == 1 { "pod" } else { "pods" };
                (true, "PodsLeft", format!("{count} {pods} left on the node; {pod} stays ({}), as {why}", why.reason))
            }
            (Some(_), None) if !config.dry_run => (false, "Drained", "no pod that should move is left".into()),
            _ => return,
        };
        outbox.notify_limited(|| Notice { subject: self.subject(), warning, reason, message });
    }
}
