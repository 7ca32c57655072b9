//! The one verdict on whether an action may start on a node. The queues, the report, `explain` and the preflight all
//! ask it, so they cannot disagree.

use super::restrictions::{BrakesOn, Restrictions};
use crate::{
    model::{Action, NodeWait, Refusal, RepairWait, RequestError, Time},
    node::{AgentState, Health, NodeState, Presence},
};

/// In the order of [`Action::ALL`].
#[derive(Default)]
pub struct Policy([Restrictions; Action::ALL.len()]);

impl Policy {
    pub fn of(&self, action: Action) -> &Restrictions {
        &self.0[action as usize]
    }

    pub fn of_mut(&mut self, action: Action) -> &mut Restrictions {
        &mut self.0[action as usize]
    }

    /// The first reason against the action, for this agent on this node. It changes nothing. An action that passes
    /// still needs a token from its queue.
    pub fn verdict(&self, action: Action, node: &NodeState, agent: &AgentState, now: Time) -> Result<(), Refusal> {
        let restrictions = self.of(action);
        check_node(action, node, agent, now)?;
        let is_due = agent.phase().action().is_some_and(|(_, due)| due <= now);
        // A wait for a window is planned, so it comes first, and no alert blames a brake for it.
        refuse_for(restrictions.closure_of(node.levels(agent.id())).filter(|_| is_due))?;
        refuse_for(self.hold_or_brake_on(action, node, agent))?;
        // The remaining reasons may be gone by the due time, so they are not given before it.
        if !is_due {
            return Ok(());
        }
        if action == Action::Evict && agent.remedies.is_emptying() {
            // These evictions serve only the repair, so they stop whenever it could not follow.
            refuse_for(self.of(Action::Repair).closure_of(node.levels(agent.id())))?;
            refuse_for(self.hold_or_brake_on(Action::Repair, node, agent))?;
        }
        if action == Action::Repair && agent.remedies.needs_emptying {
            // The node would otherwise be cordoned for evictions that cannot be made.
            let evictions = self.of(Action::Evict);
            refuse_for(evictions.closure_of(node.levels(agent.id())))?;
            refuse_for(self.hold_or_brake_on(Action::Evict, node, agent))?;
            evictions.caps.check(agent.mode(Action::Evict), &node.uid, node.levels(agent.id()))?;
        }
        refuse_for(restrictions.obstacles.get(&(node.name.clone(), agent.id().clone())))?;
        refuse_for(restrictions.failing_writes.get(&node.name))?;
        if restrictions.throttled {
            return Err(RequestError::Throttled.into());
        }
        // An action that is under way is already counted, and a cap that shrinks does not stop it.
        if agent.phase().has_token_for(action) {
            return Ok(());
        }
        restrictions.caps.check(agent.mode(action), &node.uid, node.levels(agent.id()))
    }

    /// The action's own brake on the fleet is among its holds.
    pub fn hold_or_brake_on(&self, action: Action, node: &NodeState, agent: &AgentState) -> Option<&Refusal> {
        let restrictions = self.of(action);
        restrictions.hold_on(Some(&node.labels)).or_else(|| match action {
            Action::Taint => restrictions.brakes.on(action, node, agent),
            Action::Evict => brake_on_drain(&restrictions.brakes, node, agent),
            Action::Restart | Action::Repair => {
                let brakes = &restrictions.brakes;
                brakes.on(action, node, agent).or_else(|| brake_on_drain(brakes, node, agent))
            }
        })
    }

    /// Whether a visit would find what the last one recorded in the node. Debug builds assert this of skipped nodes.
    pub fn is_recorded_in(&self, node: &NodeState, now: Time) -> bool {
        node.agents.iter().all(|agent| {
            let due = Action::ALL.into_iter().find(|action| agent.queued_since(*action, now).is_some());
            let found = due.map(|action| self.verdict(action, node, agent, now).map_err(|why| why.reason));
            // Whatever else has come up, a node that waits for a token could not have its turn yet.
            let awaits_token = agent.blocked.is_some() && agent.skipped_until > Some(now);
            awaits_token || found == agent.blocked.as_ref().map(|(_, why)| Err(why.reason))
        })
    }

    /// Whether a brake that could hold the action has come off since the `earlier` pass.
    pub fn has_released(&self, action: Action, earlier: &Self) -> bool {
        earlier.of(action).brakes.has_brake_missing_from(&self.of(action).brakes)
    }

    /// Whether a node that was blocked in the `earlier` pass could now be blocked for another reason, or not at all.
    /// A node that waits to be drained has our taint, so every pass visits it anyway.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        Action::ALL.into_iter().any(|action| self.of(action).differ_from(earlier.of(action)))
    }
}

fn refuse_for(refusal: Option<&Refusal>) -> Result<(), Refusal> {
    refusal.cloned().map_or(Ok(()), Err)
}

/// A node that is held for any of its failing agents is not drained for another. The evict brake covers an agent
/// that evicts, and the taint brake covers one that never evicts or still waits for its taint.
fn brake_on_drain<'b>(brakes: &'b BrakesOn, node: &NodeState, draining: &AgentState) -> Option<&'b Refusal> {
    let may_brake = |agent: &AgentState| !agent.config.is_wholly_dry_run() || draining.config.is_wholly_dry_run();
    node.agents.iter().filter(|agent| agent.record.is_failure() && may_brake(agent)).find_map(|agent| {
        let (taints, evicts) = (agent.config.has(Action::Taint), agent.config.has(Action::Evict));
        let by_taint = || brakes.on_fleet(Action::Taint, node).or_else(|| brakes.on(Action::Taint, node, agent));
        let by_evict = evicts.then(|| brakes.on(Action::Evict, node, agent)).flatten();
        by_evict.or_else(|| (taints && (!evicts || agent.record.tainted_at.is_none())).then(by_taint).flatten())
    })
}

/// Whether the node and the agent are themselves in a state for the action.
fn check_node(action: Action, node: &NodeState, agent: &AgentState, now: Time) -> Result<(), Refusal> {
    // A step that has left the node unreachable or half shut down is what the next step is for.
    let after_step = action == Action::Repair && agent.remedies.has_tried_step;
    let is_unreachable = node.unreachable_since.is_some();
    let cause = match (&agent.record.health, node.claim) {
        _ if node.presence == Presence::Deleting => Err(NodeWait::NodeDeleting),
        _ if let Some(other) = node.repair_in_the_way(action, agent) => {
            return Err(
                RepairWait::UnderRepair.because(format_args!("step {} for agent {}", other.step, other.agent.name))
            );
        }
        (_, Some(claim)) if !(after_step && claim.may_follow_repair()) => return Err(claim.refusal()),
        _ if is_unreachable && !(after_step && agent.remedies.explains_outage) => Err(NodeWait::Unreachable),
        (Health::Unknown | Health::NotExpected, _) => Err(NodeWait::AgentUnknown),
        (Health::Starting(_), _) => Err(NodeWait::Starting),
        (Health::Healthy, _) => Err(NodeWait::Recovering),
        (Health::Failing(_), _) if node.has_just_returned(agent, now) => Err(NodeWait::JustReturned),
        (Health::Failing(cause), _) => Ok(cause),
    }?;
    refuse_for(agent.obstacle.as_ref().map(|obstacle| &obstacle.refusal))?;
    match action {
        Action::Taint => Ok(()),
        _ if agent.record.doubtful && !is_unreachable => Err(NodeWait::DoubtfulEvidence.because(cause)),
        Action::Evict => refuse_for(node.opt_out.as_ref()),
        Action::Restart | Action::Repair => refuse_for(node.opt_out.as_ref().or(node.repair.unreadable.as_ref())),
    }
}
