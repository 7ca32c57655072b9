//! Which of a tainted node's pods a drain takes, and which it has to leave behind.

use super::{
    agent::{AgentState, SelectedPods},
    phase::Phase,
    state::NodeState,
};
use crate::{
    config::{Agent, Config},
    eviction::{
        eligibility::{self, Purpose, is_expected_to_stay},
        leaving,
        terms::Terms,
    },
    model::{Action, Ineligible, Pod, PodProgress, Refusal},
    pass::Pass,
};

impl NodeState {
    /// Whether a drain for `agent` takes this pod of the node.
    pub fn selects(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> bool {
        !self.is_assumed_gone(agent, pod) && self.eligibility(agent, pod, pass).is_ok()
    }

    fn is_assumed_gone(&self, agent: &Agent, pod: &Pod) -> bool {
        self.dry_run.as_ref().is_some_and(|dry_run| dry_run.evicted.contains(&pod.uid))
            && self.agent(&agent.name).is_some_and(|agent| agent.mode(Action::Evict).is_dry_run())
    }

    pub fn eligibility(&self, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
        let is_emptying = self.agent(&agent.name).is_some_and(|agent| agent.remedies.is_emptying());
        self.eligibility_for(if is_emptying { Purpose::Repair } else { Purpose::Drain }, agent, pod, pass)
    }

    pub fn eligibility_for(&self, purpose: Purpose, agent: &Agent, pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
        if self.repair.record().has_made(pod) {
            return Err(Ineligible::NotSelected.because("it belongs to a repair step"));
        }
        eligibility::for_failure(pod, agent, purpose, pass).and_then(|()| self.replacements.check(pod, pass.fleet))
    }

    /// The pods that must be gone before a repair step. `pass` may hold a live read in place of the watches' objects.
    pub fn workloads<'p>(&self, agent: &Agent, pass: Pass<'p>) -> impl Iterator<Item = &'p Pod> {
        let is_stuck = move |pod: &Pod| {
            leaving(pod, pass.config.arbiter.stuck_after, pass.now).is_some_and(|it| it.is(PodProgress::Stuck))
        };
        pass.fleet.pods_on(&self.name).iter().map(AsRef::as_ref).filter(move |pod| {
            eligibility::is_workload(pod, pass)
                && !is_stuck(pod)
                && !self.repair.record().has_made(pod)
                && !self.is_assumed_gone(agent, pod)
        })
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
            let needs_emptying = config.repair.is_some() && self.workloads(config, pass).any(Pod::is_active);
            if let Some(agent) = self.agent_mut(&config.name) {
                agent.remedies.needs_emptying = needs_emptying;
                agent.pods = SelectedPods { active: active.len(), terminating: terminating.len() };
                agent.remedies.is_drained = active.is_empty();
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

    /// Whether nothing more will be done to this tainted node until one of its agents or pods changes.
    pub(super) fn is_drained_for_good(&self) -> bool {
        let is_done = |agent: &AgentState| {
            let has_no_next_action = match agent.phase() {
                Phase::DrainDue { .. } | Phase::Draining { .. } => agent.config.repair.is_none(),
                phase => matches!(phase, Phase::Tainted { drain_at: None } | Phase::NeedsPerson),
            };
            let is_failing = agent.record.cause().is_some() && agent.obstacle.is_none() && agent.blocked.is_none();
            agent.deadline().is_none() || (has_no_next_action && is_failing && agent.has_nothing_to_drain())
        };
        let has_marks = !self.orphans.is_empty() || self.repair.has_marks() || self.dry_run.is_some();
        !has_marks && self.reassess_at.is_none() && self.agents.iter().all(is_done)
    }

    /// Whether a drain is due, and has no pod left to move or to wait for.
    pub fn has_finished_draining(&self) -> bool {
        let mut due = self.agents.iter().filter(|agent| agent.phase().is_drain_due()).peekable();
        due.peek().is_some() && due.all(AgentState::has_nothing_to_drain)
    }
}

impl AgentState {
    /// The terms on which this agent's drain or repair moves pods.
    pub fn terms(&self, purpose: Purpose, config: &Config) -> Option<Terms> {
        let rule = self.config.evict.as_ref()?;
        let earliest = self.record.countdown_start()? + rule.after;
        // A late restart of the agent delays the drain.
        let due = self.phase().action().filter(|(action, _)| *action == Action::Evict).map_or(earliest, |(_, at)| at);
        Some(Terms::of_drain(rule, purpose, due, config))
    }
}
