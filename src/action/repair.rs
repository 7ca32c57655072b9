//! Restarts agents and repairs nodes.
//!
//! All that must outlive a leader is in the node's [`RepairRecord`](crate::model::repair::RepairRecord). Each pass looks at that record and asks for the one
//! request that comes next, so a new leader carries on wherever the last one stopped.

mod failures;
mod notices;
mod obstacles;
mod progress;
mod restart;
pub mod step;
mod steps;
mod task;

use std::collections::BTreeMap;

use smart_default::SmartDefault;

pub use self::failures::FailedSteps;
use self::{progress::Progress, task::Task};
use super::spent::SpentNodes;
use crate::{
    eviction::Room,
    model::{
        Action, CapKind, Mode, Name, Node, Refusal, RepairWait, Uid,
        repair::{Stage, StepResult, TriedStep},
    },
    node::{AgentState, NodeIndex, NodeState, Phase, Trigger},
    pass::{Outbox, Outcome, Pass, RepairAnswer, RepairRequest},
    policy::{Holds, Policy, Queue, Turn},
};

const MAX_UNANSWERED: usize = 16;

#[derive(SmartDefault)]
pub struct Repairer {
    #[default([Action::Restart, Action::Repair].map(Queue::new))]
    pub queues: [Queue; 2],
    #[default(SpentNodes::new(Action::Repair))]
    pub spent: SpentNodes,
    pub failed_steps: FailedSteps,
    /// By the node's UID.
    progress: BTreeMap<Uid, Progress>,
}

fn is_involved(node: &NodeState) -> bool {
    let has_token = |agent: &AgentState| matches!(agent.phase(), Phase::Restarting { .. } | Phase::Repairing { .. });
    node.repair.has_marks() || node.agents.iter().any(has_token)
}

impl Repairer {
    /// Takes note of what the nodes' records show: the steps that have begun, and those that have ended.
    pub fn observe(&mut self, nodes: &NodeIndex, holds: &Holds, pass: Pass<'_>, outbox: &mut Outbox) {
        self.failed_steps.update(&holds.resets, pass.config);
        for node in nodes.active().filter(|node| is_involved(node)) {
            self.progress.entry(node.uid.clone()).or_insert_with(|| Progress::new(node, pass.now));
            node.repair.record().tried.iter().for_each(|tried| self.failed_steps.note(&node.uid, tried, outbox));
            let began = node.agents.iter().filter_map(|agent| Some((agent, agent.remedies.step_began?)));
            for (agent, at) in began.filter(|(agent, _)| agent.mode(Action::Repair) == Mode::Live) {
                self.spent.start(node, agent, at.min(pass.now));
            }
        }
        self.progress.retain(|uid, progress| match nodes.get(&progress.node).filter(|node| node.uid == *uid) {
            Some(node) => progress.observe(node, pass) || is_involved(node),
            None => {
                // A node that is replaced counts as healed. Kubernetes deletes the objects that the Node owned.
                if let Some(step) = progress.running_step() {
                    let healed = TriedStep { result: Some(StepResult::Healed), at: pass.now, ..step };
                    self.failed_steps.note(uid, &healed, outbox);
                    notices::replaced(&progress.node, &healed, outbox);
                }
                false
            }
        });
    }

    /// Adds the obstacles and the failing requests, and counts the nodes towards the caps.
    pub fn restrict(&mut self, policy: &mut Policy, nodes: &NodeIndex, holds: &Holds, pass: Pass<'_>) {
        for action in [Action::Restart, Action::Repair] {
            let restrictions = policy.of_mut(action);
            let backing_off =
                self.progress.values().filter_map(|it| Some((it.node.clone(), it.backing_off(pass.now)?)));
            (restrictions.failing_writes, restrictions.throttled) = (backing_off.collect(), holds.throttled);
        }
        let restrictions = policy.of_mut(Action::Repair);
        self.spent.count_towards(&mut restrictions.caps, pass);
        let is_healthy = |node: &Node| nodes.is_healthy(node, pass.config);
        let room = Room::new(pass.fleet, &is_healthy);
        for node in nodes.active() {
            let (progress, holds_slot) = (self.progress.get(&node.uid), holds_slot(node, pass));
            for agent in &node.agents {
                let has_token = agent.has_live_token_for(Action::Repair);
                let may_have_begun = has_token || progress.is_some_and(|it| it.may_have_begun_for(agent.id()));
                if agent.remedies.stage.is_some() && holds_slot {
                    restrictions.caps.spend_on(CapKind::AtOnce, Mode::Live, &node.uid, node.levels(agent.id()));
                } else if may_have_begun && agent.remedies.stage.is_none() {
                    restrictions.caps.spend(Mode::Live, &node.uid, node.levels(agent.id()));
                }
                if agent.phase().action().is_some_and(|(action, _)| action == Action::Repair) {
                    let gave_up = progress.and_then(|progress| progress.gave_up(pass.now));
                    let obstacle = obstacles::check(node, agent, &self.failed_steps, &room, pass).err().or(gave_up);
                    restrictions.obstacles.extend(obstacle.map(|why| ((node.name.clone(), agent.id().clone()), why)));
                }
            }
            // The agent of a step may have left the configuration.
            if let Some(current) = node.repair.current().filter(|_| holds_slot) {
                restrictions.caps.spend_on(CapKind::AtOnce, Mode::Live, &node.uid, node.levels(&current.agent.name));
            }
        }
    }

    /// Stops what the policy no longer allows, and gives tokens to the restarts and the repairs that may start.
    pub fn plan(&mut self, nodes: &mut NodeIndex, policy: &mut Policy, pass: Pass<'_>) -> Vec<(Action, Turn)> {
        let mut turns = Vec::new();
        for queue in &mut self.queues {
            queue.stop_forbidden(nodes, policy, pass.now);
            let mut waiting = queue.list(nodes, policy, pass);
            // The requests for one node are made one after another, so one agent's turn is enough.
            waiting.retain(|turn| nodes.get(&turn.node).is_some_and(|node| !has_live_token(node)));
            for turn in &mut waiting {
                turn.agents.truncate(1);
                // A node whose requests fail goes to the back, or it could take every token of a slow queue.
                let progress = nodes.get(&turn.node).and_then(|node| self.progress.get(&node.uid));
                turn.due = turn.due.max(progress.map(Progress::last_retry).unwrap_or_default());
            }
            let served = queue.serve(waiting, nodes, policy, pass, |tokens| tokens.take(pass.now));
            for turn in served {
                let agent = nodes.get_mut(&turn.node).and_then(|node| node.agent_mut(turn.agents.first()?));
                agent.into_iter().for_each(|agent| agent.step(Trigger::Started, pass.now));
                turns.push((queue.action, turn));
            }
        }
        turns
    }

    /// Reports what a dry run would do with its turn. It rehearses only the first step, whose result it cannot know.
    pub fn rehearse(&mut self, action: Action, turn: &Turn, node: &mut NodeState, pass: Pass<'_>, outbox: &mut Outbox) {
        let Some(agent) = turn.agents.first().and_then(|id| node.agent(id)) else { return };
        if action == Action::Repair {
            self.spent.start(node, agent, pass.now);
            return notices::would_repair(node, agent, pass, outbox);
        }
        notices::would_restart(node, agent, restart::pod_to_delete(node, agent, pass), outbox);
        let id = agent.id().clone();
        node.agent_mut(&id).into_iter().for_each(|agent| agent.remedies.rehearsed_restart = Some(pass.now));
    }

    /// Sends the next request for each node that needs one. Only a new restart or step needs a token, so no hold
    /// keeps a mark on a node that has recovered.
    pub fn send(&mut self, nodes: &NodeIndex, pass: Pass<'_>, outbox: &mut Outbox) {
        let mut room = MAX_UNANSWERED.saturating_sub(self.progress.values().filter(|it| it.is_unanswered()).count());
        let in_repair = self.progress.len();
        for state in nodes.active().filter(|node| is_involved(node) && node.repair.unreadable.is_none()) {
            let Some(node) = pass.fleet.node(&state.name) else { continue };
            let progress = self.progress.entry(node.uid.clone()).or_insert_with(|| Progress::new(state, pass.now));
            if room == 0 || is_left_alone(state, pass) || !progress.is_ready(pass.now) {
                continue;
            }
            let mut task = Task { node, state, progress, failed_steps: &self.failed_steps, in_repair, pass };
            let op = match state.repair.current() {
                Some(current) => task.continue_step(current),
                None => task.tidy().or_else(|| task.restart()).or_else(|| task.begin_step()),
            };
            if let Some(op) = op {
                room -= 1;
                progress.send(RepairRequest::new(node, op), outbox);
            }
        }
    }

    pub fn answer(
        &mut self,
        request: &RepairRequest,
        result: Result<RepairAnswer, Outcome>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        if let Some(progress) = self.progress.get_mut(&request.uid) {
            progress.answer(request, result, pass, outbox);
        }
    }

    /// Whether a request that starts the action on a node has no reply yet.
    pub fn is_sending(&self, action: Action) -> bool {
        self.progress.values().any(|progress| progress.is_sending(action))
    }

    /// Why the node's last request failed, until one succeeds.
    pub fn last_error(&self, node: &Uid) -> Option<&Refusal> {
        self.progress.get(node)?.last_error()
    }

    /// The nodes on which a mark cannot be written or removed, by the agent of their step.
    pub fn failing_writes<'s>(&'s self, nodes: &'s NodeIndex) -> impl Iterator<Item = Name> + 's {
        let failing = self
            .progress
            .values()
            .filter(|it| it.last_error().is_some_and(|why| why.is(RepairWait::RepairWriteFailed)));
        // A node with a blocked agent is counted already.
        let nodes = failing
            .filter_map(|it| nodes.get(&it.node))
            .filter(|node| node.agents.iter().all(|it| it.blocked.is_none()));
        nodes.map(|node| node.repair.current().map(|current| current.agent.name.clone()).unwrap_or_default())
    }

    /// What this replica found out is valid only for the configuration and the leadership that it was found under.
    pub fn forget_answers(&mut self) {
        self.progress.values_mut().for_each(Progress::forget_answers);
    }
}

/// Where even taints are a dry run, nothing at all is written to the node.
fn is_left_alone(node: &NodeState, pass: Pass<'_>) -> bool {
    pass.config.mode(Action::Taint, node.pool.as_ref(), None).is_dry_run()
}

/// A step whose marks stay, because we cannot or may not remove them, must not keep other nodes waiting for ever.
fn holds_slot(node: &NodeState, pass: Pass<'_>) -> bool {
    node.repair.current().is_some_and(|current| match current.stage {
        Stage::Ended(_) => pass.now < current.since + steps::PREPARATION,
        _ => !is_left_alone(node, pass) || pass.now < current.since + current.timeout,
    })
}

fn has_live_token(node: &NodeState) -> bool {
    node.agents
        .iter()
        .any(|agent| agent.has_live_token_for(Action::Restart) || agent.has_live_token_for(Action::Repair))
}
