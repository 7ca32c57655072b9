//! The one verdict on whether an action may start on a node. The queues, the report, `explain` and the preflight all
//! ask it, so they cannot disagree.

use super::restrictions::{BrakesOn, Restrictions};
use crate::{
    model::{Action, NodeWait, Refusal, RequestError, Time},
    node::{AgentState, Health, NodeState, Presence},
};

#[derive(Default)]
pub struct Policy {
    pub taint: Restrictions,
    pub evict: Restrictions,
    /// The taint brakes, as they hold drains. Only a release that covers evictions lifts them there.
    pub taint_brakes_on_drains: BrakesOn,
}

impl Policy {
    pub fn of(&self, action: Action) -> &Restrictions {
        match action {
            Action::Taint => &self.taint,
            Action::Evict => &self.evict,
        }
    }

    pub fn of_mut(&mut self, action: Action) -> &mut Restrictions {
        match action {
            Action::Taint => &mut self.taint,
            Action::Evict => &mut self.evict,
        }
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
        refuse_for(restrictions.failing_writes.get(&node.name))?;
        if restrictions.throttled {
            return Err(RequestError::Throttled.into());
        }
        // A drain that is under way is already counted, and a cap that shrinks does not stop it.
        if agent.phase().is_draining() {
            return Ok(());
        }
        restrictions.caps.check(agent.mode(action), &node.uid, node.levels(agent.id()))
    }

    /// The action's own brake on the fleet is among its holds.
    pub fn hold_or_brake_on(&self, action: Action, node: &NodeState, agent: &AgentState) -> Option<&Refusal> {
        self.of(action).hold_on(Some(&node.labels)).or_else(|| match action {
            Action::Taint => self.taint.brakes.on(node, agent),
            Action::Evict => self.brake_on_drain(node, agent),
        })
    }

    /// A node that is held for any of its failing agents is not drained for another. The evict brake covers an agent
    /// that evicts, and the taint brake covers one that never evicts or still waits for its taint.
    fn brake_on_drain(&self, node: &NodeState, draining: &AgentState) -> Option<&Refusal> {
        let may_brake = |agent: &AgentState| !agent.config.is_wholly_dry_run() || draining.config.is_wholly_dry_run();
        let taint_brakes = &self.taint_brakes_on_drains;
        node.agents.iter().filter(|agent| agent.record.is_failure() && may_brake(agent)).find_map(|agent| {
            let (taints, evicts) = (agent.config.has(Action::Taint), agent.config.has(Action::Evict));
            let by_taint = || taint_brakes.on_fleet(node).or_else(|| taint_brakes.on(node, agent));
            let by_evict = evicts.then(|| self.evict.brakes.on(node, agent)).flatten();
            by_evict.or_else(|| (taints && (!evicts || agent.record.tainted_at.is_none())).then(by_taint).flatten())
        })
    }

    /// Whether a visit would find what the last one recorded in the node. Debug builds assert this of skipped nodes.
    pub fn is_recorded_in(&self, node: &NodeState, now: Time) -> bool {
        node.agents.iter().all(|agent| {
            let due = Action::ALL.into_iter().find(|action| agent.queued_since(*action, now).is_some());
            let found = due.map(|action| self.verdict(action, node, agent, now).map_err(|why| why.reason));
            found == agent.blocked.as_ref().map(|(_, why)| Err(why.reason))
        })
    }

    /// Whether a brake that could hold the action has come off since the `earlier` pass.
    pub fn has_released(&self, action: Action, earlier: &Self) -> bool {
        earlier.taint.brakes.has_brake_missing_from(&self.taint.brakes)
            || earlier.of(action).brakes.has_brake_missing_from(&self.of(action).brakes)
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

/// Whether the node and the agent are themselves in a state for the action.
fn check_node(action: Action, node: &NodeState, agent: &AgentState, now: Time) -> Result<(), Refusal> {
    let cause = match (&agent.record.health, node.claim) {
        _ if node.presence == Presence::Deleting => Err(NodeWait::NodeDeleting),
        (_, Some(claim)) => return Err(claim.refusal()),
        _ if node.unreachable_since.is_some() => Err(NodeWait::Unreachable),
        (Health::Unknown | Health::NotExpected, _) => Err(NodeWait::AgentUnknown),
        (Health::Starting(_), _) => Err(NodeWait::Starting),
        (Health::Healthy, _) => Err(NodeWait::Recovering),
        (Health::Failing(_), _) if node.has_just_returned(agent, now) => Err(NodeWait::JustReturned),
        (Health::Failing(cause), _) => Ok(cause),
    }?;
    refuse_for(agent.obstacle.as_ref().map(|obstacle| &obstacle.refusal))?;
    match action {
        Action::Taint => Ok(()),
        Action::Evict if agent.record.doubtful => Err(NodeWait::DoubtfulEvidence.because(cause)),
        Action::Evict => refuse_for(node.opt_out.as_ref()),
    }
}
