//! Which of a tainted node's pods a drain takes, and which it has to leave behind.

use super::{
    agent::{AgentState, SelectedPods},
    state::NodeState,
};
use crate::{
    config::Agent,
    eviction::eligibility::{self, is_expected_to_stay},
    model::{Action, Pod, Refusal},
    pass::Pass,
};

impl NodeState {
    /// Whether a drain for `agent` takes this pod of the node.
    pub fn selects(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> bool {
        let is_gone = self.dry_run.as_ref().is_some_and(|dry_run| dry_run.evicted.contains(&pod.uid))
            && self.agent(&agent.name).is_some_and(|agent| agent.mode(Action::Evict).is_dry_run());
        !is_gone && self.eligibility(agent, pod, pass).is_ok()
    }

    pub fn eligibility(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
        eligibility::for_health(pod, agent, pass).and_then(|()| self.replacements.check(pod, pass.fleet))
    }

    pub(super) fn observe_pods(&mut self, pass: Pass<'_>) {
        let pods = pass.fleet.pods_on(&self.name);
        let tainted = self.agents.iter().any(|agent| agent.record.has_taint);
        if let Some(dry_run) = &mut self.dry_run {
            dry_run.evicted.retain(|uid| tainted && pods.iter().any(|pod| pod.uid == *uid));
        }
        self.replacements.originals.retain(|_, _| tainted || !self.orphans.is_empty());
        self.replacements.observe(pods, pass.fleet);

        let drains = |agent: &&AgentState| agent.record.tainted_at.is_some() && agent.config.evict.is_some();
        let evicting: Vec<_> = self.agents.iter().filter(drains).map(|agent| agent.config.clone()).collect();
        self.agents.iter_mut().for_each(|agent| agent.pods = SelectedPods::default());
        for config in &evicting {
            let selected = pods.iter().filter(|pod| self.selects(config, pod, pass));
            let (active, terminating): (Vec<_>, Vec<_>) = selected.partition(|pod| pod.is_active());
            if let Some(agent) = self.agent_mut(&config.name) {
                agent.pods = SelectedPods { active: active.len(), terminating: terminating.len() };
            }
        }

        // A pod is left behind if every drain refuses it. Pods that always stay, such as a DaemonSet's, do not count.
        let why_left = |pod: &Pod| {
            let refusals: Option<Vec<_>> =
                evicting.iter().map(|agent| self.eligibility(agent, pod, pass).err()).collect();
            refusals?.into_iter().find(|refusal| !is_expected_to_stay(refusal.reason))
        };
        let active = pods.iter().filter(|pod| !evicting.is_empty() && pod.is_active());
        self.pods_left = active.clone().filter_map(|pod| Some((pod.name.clone(), why_left(pod)?))).collect();
        self.pods_left.sort_by(|(a, _), (b, _)| a.cmp(b));
        let opt_outs_end = active.map(|pod| pod.do_not_disrupt_until).filter(|until| pass.now < *until);
        self.reassess_at = self.reassess_at.into_iter().chain(opt_outs_end).min();
    }

    /// Whether a drain is due, and has no pod left to move or to wait for.
    pub fn has_finished_draining(&self) -> bool {
        let mut due = self.agents.iter().filter(|agent| agent.phase().is_drain_due()).peekable();
        due.peek().is_some() && due.all(AgentState::has_nothing_to_drain)
    }
}
