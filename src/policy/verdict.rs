//! The one verdict on whether an action may start on a node. The queues, the report, `explain` and the preflight all
//! ask it, so they cannot disagree.

use std::collections::BTreeMap;

use super::{brake::Brake, cap::Cap};
use crate::{
    config::Config,
    model::{Action, Hold, Name, NodeWait, Refusal, RequestError, Time, claim::Maintenance},
    node::{AgentState, Health, NodeState, Presence},
    state::Scope,
};

/// What stops every action, whatever the state of the fleet.
pub struct Holds {
    /// The most important first.
    pub all: Vec<Refusal>,
    /// The API server has asked the whole client to wait.
    pub throttled: bool,
    /// A watch was stale at some time since the last pass, so we may have missed something.
    pub was_stale: bool,
}

impl Holds {
    /// Whether this replica leads and its watches are current.
    pub fn is_in_charge(&self) -> bool {
        !self.all.iter().any(|hold| hold.is(Hold::NotLeader) || hold.is(Hold::StaleWatch))
    }

    /// Whether a request may be sent. This is all that the removal of a taint needs.
    pub fn may_send(&self) -> bool {
        self.is_in_charge() && !self.throttled
    }
}

/// Everything that can stand in the way of one action.
#[derive(Default)]
pub struct Restrictions {
    /// What holds the whole queue, the most important first.
    pub holds: Vec<Refusal>,
    /// The scopes whose brake is on.
    pub brakes: BTreeMap<Scope, Refusal>,
    /// The nodes on which writes of our taint fail or are reverted.
    pub failing_writes: BTreeMap<Name, Refusal>,
    /// The action begins with a request, and the API server has asked us to wait.
    pub throttled: bool,
    pub cap: Cap,
}

impl Restrictions {
    pub fn new(holds: &Holds, brake: &Brake, config: &Config) -> Self {
        let brakes: BTreeMap<_, _> = brake.held_scopes().collect();
        let rate_zero = (config.limits(brake.action).nodes_per_second <= 0.0).then(|| Hold::RateZero.into());
        let mut holds: Vec<_> = holds.all.iter().chain(brakes.get(&Scope::fleet())).cloned().chain(rate_zero).collect();
        // A cooldown passes by itself, so whatever else holds the queue is the better answer.
        holds.sort_by_key(|hold| hold.is(Hold::Cooldown));
        let cap = Cap::new(brake.action, config, |scope| brake.total(scope));
        Self { holds, brakes, cap, ..Self::default() }
    }

    /// The first brake within the fleet that holds this node for this agent.
    fn brake_on(&self, node: &NodeState, agent: &AgentState) -> Option<&Refusal> {
        self.brakes.first_key_value()?;
        let cordoned_first = agent.record.maintenance_before == Maintenance::Cordoned;
        node.scopes(agent, cordoned_first).find_map(|scope| self.brakes.get(&scope))
    }

    fn has_brake_missing_from(&self, other: &Self) -> bool {
        self.brakes.keys().any(|scope| !other.brakes.contains_key(scope))
    }
}

/// The facts that a verdict rests on. Each pass draws them up anew.
#[derive(Default)]
pub struct Policy {
    pub taint: Restrictions,
    pub evict: Restrictions,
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
        refuse_for(restrictions.holds.first())?;
        refuse_for(self.brake_on(action, node, agent))?;
        // The remaining reasons may be gone by the due time, so they are not given before it.
        if agent.phase().action().is_none_or(|(_, due)| now < due) {
            return Ok(());
        }
        refuse_for(restrictions.failing_writes.get(&node.name))?;
        if restrictions.throttled {
            return Err(RequestError::Throttled.into());
        }
        // A drain that is under way is already counted, and a cap that shrinks does not stop it.
        if agent.phase().is_draining() { Ok(()) } else { restrictions.cap.check(&node.uid, agent.id()) }
    }

    /// The brake that holds the action on this node. The action's own brake on the fleet is among its `holds`.
    pub fn brake_on(&self, action: Action, node: &NodeState, agent: &AgentState) -> Option<&Refusal> {
        match action {
            Action::Taint => self.taint.brake_on(node, agent),
            Action::Evict => self.brake_on_drain(node),
        }
    }

    /// A node that is held for any of its failing agents is not drained for another. The evict brake covers an agent
    /// that evicts, and the taint brake covers one that never evicts or still waits for its taint.
    fn brake_on_drain(&self, node: &NodeState) -> Option<&Refusal> {
        node.agents.iter().filter(|agent| agent.record.is_failure()).find_map(|agent| {
            let (taints, evicts) = (agent.config.has(Action::Taint), agent.config.has(Action::Evict));
            let by_taint = || self.taint.brakes.get(&Scope::fleet()).or_else(|| self.taint.brake_on(node, agent));
            let by_evict = evicts.then(|| self.evict.brake_on(node, agent)).flatten();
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
        earlier.taint.has_brake_missing_from(&self.taint) || earlier.of(action).has_brake_missing_from(self.of(action))
    }

    /// Whether a node that was blocked in the `earlier` pass could now be blocked for another reason, or not at all.
    pub fn differs_from(&self, earlier: &Self) -> bool {
        let first_hold = |of: &Restrictions| of.holds.first().map(|hold| hold.reason);
        let mut pairs = Action::ALL.into_iter().map(|action| (self.of(action), earlier.of(action)));
        pairs.any(|(new, old)| first_hold(new) != first_hold(old) || !new.brakes.keys().eq(old.brakes.keys()))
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
