//! How far the restarts and repairs of a node have got, from its [`RepairRecord`] and from what we remember.

use std::{sync::Arc, time::Duration};

use super::{agent::AgentState, state::NodeState};
use crate::{
    config::Step,
    model::{
        Action, Mode, Node, Refusal, RepairWait, Time,
        repair::{CurrentStep, RepairRecord, Restart, Stage, TriedStep},
    },
};

/// A node that fails again within this time of a step resumes at the next one.
const RELAPSE_WINDOW: Duration = Duration::from_hours(24);

/// Kubernetes marks a silent node unreachable within this time.
const NOTICED_WITHIN: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub struct RepairState {
    record: Option<Arc<RepairRecord>>,
    /// Why the node's annotation cannot be read, as when a later release wrote it. It is then left untouched.
    pub unreadable: Option<Refusal>,
    pub has_our_cordon: bool,
    /// The steps of the present failure, and of the earlier ones that it is a relapse of.
    pub tried: Vec<TriedStep>,
    /// What was done before this time no longer counts.
    pub reset_at: Time,
}

/// What [`super::Phase`] needs to know of one agent's restart and repair.
#[derive(Clone, Debug, Default)]
pub struct Remedies {
    pub restarted_at: Option<Time>,
    /// When a dry run would have restarted the agent in this failure.
    pub rehearsed_restart: Option<Time>,
    /// The drain has no pod left to move.
    pub is_drained: bool,
    /// The first of the agent's steps that was not tried.
    pub next_step: Option<usize>,
    /// A step has taken effect during the present failure.
    pub has_tried_step: bool,
    /// The node is not unreachable, or became so during such a step.
    pub explains_outage: bool,
    /// Workloads that the drain has left would have to be evicted before a step.
    pub needs_emptying: bool,
    /// These two are present while the node's current step is this agent's.
    pub stage: Option<Stage>,
    pub step_began: Option<Time>,
    is_live: bool,
}

impl Remedies {
    /// Whether the agent's drain takes every workload, to prepare for a step.
    pub fn is_emptying(&self) -> bool {
        self.is_live && self.stage.is_some_and(Stage::is_before_effect)
    }
}

impl RepairState {
    pub fn record(&self) -> &RepairRecord {
        self.record.as_deref().unwrap_or(RepairRecord::EMPTY)
    }

    pub fn current(&self) -> Option<&CurrentStep> {
        self.record().current.as_ref()
    }

    /// Whether the node carries an annotation of ours.
    pub fn has_marks(&self) -> bool {
        self.record.is_some() || self.has_our_cordon || self.unreadable.is_some()
    }

    /// Whether a step may be disturbing the node, which then explains any new failure there.
    pub fn may_be_disturbed(&self) -> bool {
        self.current().is_some_and(|current| current.stage != Stage::Emptying)
    }

    pub fn is_forgotten(&self, at: Time) -> bool {
        at < self.reset_at
    }

    pub fn restart_of(&self, agent: &AgentState) -> Option<&Restart> {
        let mut restarts = self.record().restarts.iter();
        restarts.find(|it| it.agent.is(&agent.config.to_ref()) && !it.done_at.is_some_and(|at| self.is_forgotten(at)))
    }

    pub(super) fn observe(&mut self, node: &Node) {
        let record = RepairRecord::of(node);
        let unreadable =
            |error| RepairWait::RepairWriteFailed.because(format_args!("{}: {error}", RepairRecord::ANNOTATION));
        self.unreadable = record.as_ref().err().map(unreadable);
        self.record = record.ok().flatten().map(Arc::new);
        self.has_our_cordon = node.has_our_cordon();
        self.record.clone().iter().flat_map(|record| &record.tried).for_each(|tried| self.remember(tried));
    }

    /// Keeps the latest attempt at each step.
    pub(super) fn remember(&mut self, new: &TriedStep) {
        let known = self.tried.iter().position(|known| known.agent.is(&new.agent) && known.step == new.step);
        let new = TriedStep { object: None, ..new.clone() };
        match known {
            Some(index) if self.tried[index].at <= new.at => self.tried[index] = new,
            Some(_) => {}
            None => self.tried.push(new),
        }
    }
}

impl AgentState {
    /// Whether the action has had its token, and is no dry run.
    pub fn has_live_token_for(&self, action: Action) -> bool {
        self.phase().has_token_for(action) && self.mode(action) == Mode::Live
    }

    pub fn next_step(&self) -> Option<&Step> {
        self.config.steps().get(self.remedies.next_step?)
    }
}

impl NodeState {
    /// Call after the agents' health is observed.
    pub(super) fn observe_remedies(&mut self, node: &Node, now: Time) {
        self.forget_old_steps(now);
        for index in 0..self.agents.len() {
            let agent = &self.agents[index];
            if agent.config.restart.is_some() || agent.config.repair.is_some() || agent.remedies.stage.is_some() {
                self.agents[index].remedies = self.remedies_of(agent, node);
            }
        }
    }

    fn remedies_of(&self, agent: &AgentState, node: &Node) -> Remedies {
        let (repair, id) = (&self.repair, agent.config.to_ref());
        // Another agent may have the same handler, for other nodes.
        let is_here = agent.record.status().is_some();
        let current =
            repair.current().filter(|current| current.agent.name == id.name || (is_here && current.agent.is(&id)));
        let tried = repair.record().tried.iter().filter(|it| it.agent.is(&id) && !repair.is_forgotten(it.at));
        let (last_step, lost_at) = (tried.map(|it| it.at).max(), node.condition("Ready").and_then(|ready| ready.since));
        let was_tried = |step: &Step| repair.tried.iter().any(|tried| tried.agent.is(&id) && tried.step == step.name);
        let is_rehearsed = agent.record.is_failure() && agent.mode(Action::Restart).is_dry_run();
        let rehearsed_restart = agent.remedies.rehearsed_restart.filter(|_| is_rehearsed);
        Remedies {
            restarted_at: repair.restart_of(agent).and_then(|restart| restart.done_at).or(rehearsed_restart),
            rehearsed_restart,
            is_drained: agent.remedies.is_drained,
            next_step: agent.config.steps().iter().position(|step| !was_tried(step)),
            has_tried_step: last_step.is_some(),
            explains_outage: !node.is_unreachable()
                || lost_at.zip(last_step).is_some_and(|(lost, step)| lost <= step + NOTICED_WITHIN),
            needs_emptying: agent.remedies.needs_emptying,
            stage: current.map(|current| current.stage),
            step_began: current.map(|current| current.began),
            is_live: agent.config.repair.is_some() && agent.mode(Action::Repair) == Mode::Live,
        }
    }

    /// The steps are forgotten together, a day after the last one, unless the node is unwell then.
    fn forget_old_steps(&mut self, now: Time) {
        let reset_at = self.repair.reset_at;
        self.repair.tried.retain(|tried| tried.at >= reset_at);
        let Some(until) = self.repair.tried.iter().map(|tried| tried.at + RELAPSE_WINDOW).max() else { return };
        let is_relapse = |agent: &AgentState| agent.record.failing_since.is_some_and(|since| since < until);
        if now < until {
            self.reassess_at = self.reassess_at.into_iter().chain([until]).min();
        } else if !self.agents.iter().any(is_relapse) && self.repair.record().tried.is_empty() {
            self.repair.tried.clear();
        }
    }

    /// The repair under way that keeps this action from the node. One repair runs at a time, and once its step is
    /// sent, the other agents' troubles may be its doing.
    pub fn repair_in_the_way(&self, action: Action, agent: &AgentState) -> Option<&CurrentStep> {
        let is_own = agent.remedies.stage.is_some();
        let is_in_the_way = !is_own && (!action.is_basic() || self.repair.may_be_disturbed());
        self.repair.current().filter(|_| is_in_the_way)
    }
}
