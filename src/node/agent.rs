//! One agent on one node, as the stages after health need it.

use super::{Health, HealthRecord, lockout};
use crate::{
    config::Agent,
    model::{Action, Hold, Name, Node, NodeWait, Reason, Refusal, Taint, TaintTarget},
    pass::{Notice, Outbox, Pass, Subject},
};

#[derive(Clone, Debug, Default)]
pub struct AgentState {
    pub record: HealthRecord,
    /// The name of its revision scope, which stays as it was while the handler cannot tell.
    pub revision: Option<Name>,
    /// Its taint is on the node, whether we put it there or the node registered with it.
    pub marked: bool,
    /// Why its taint cannot be on this node.
    pub obstacle: Option<Refusal>,
    /// Its taint wedges the node.
    pub wedging: bool,
    /// It is tainted, and selects a pod that is still active.
    pub has_movable: bool,
    /// The same, for a pod that is already terminating.
    pub has_leaving: bool,
    /// Its drain was due in the last pass.
    pub drain_is_due: bool,
    /// It has had its turn in the evict queue.
    pub draining: bool,
    /// The action that is due, and what was in its way when a pass last visited the node.
    pub blocked: Option<(Action, Refusal)>,
    announced_failure: bool,
    announced_block: Option<Reason>,
}

impl AgentState {
    /// `ours` are all our taints on the node's objects.
    pub(super) fn find_obstacle(&mut self, agent: &Agent, ours: &[(TaintTarget, Taint)], node: &Node, pass: Pass<'_>) {
        (self.obstacle, self.wedging) = (None, false);
        let Some(rule) = agent.taint.as_ref().filter(|_| !self.record.is_well()) else { return };
        let mark = (rule.target == TaintTarget::Node).then(|| rule.taint());
        let on_node: Vec<_> =
            ours.iter().filter(|(target, _)| *target == TaintTarget::Node).map(|(_, taint)| taint).collect();
        if let Some(lockout) = lockout::check(agent, mark.as_ref(), &on_node, node, pass) {
            (self.obstacle, self.wedging) = (Some(lockout.refusal), lockout.lift);
        } else if let Some((_, present)) = pass.fleet.taints_of(&node.name, rule.target) {
            let foreign = present.iter().find(|taint| rule.collides_with(taint) && !taint.has_our_value());
            self.obstacle = foreign.map(|taint| NodeWait::ForeignTaint.because(taint));
        } else {
            self.obstacle = Some(NodeWait::NoCustomNodeResource.into());
        }
    }

    /// Says what changed: the failure, and what the last pass found in the way.
    pub(super) fn announce(&mut self, subject: impl Fn() -> Subject, agent: &Agent, outbox: &mut Outbox) {
        let mut remark = |warning, reason, message: &dyn Fn() -> String| {
            outbox.notify_limited(|| Notice { subject: subject(), warning, reason, message: message() });
        };
        let name = &agent.name;
        match &self.record.health {
            Health::Failing(cause) if !self.announced_failure => {
                remark(true, "AgentFailing", &|| format!("agent {name} is failing: {cause}"));
                self.announced_failure = true;
            }
            health if self.announced_failure && !self.record.is_failure() => {
                if *health == Health::Healthy {
                    remark(false, "AgentRecovered", &|| format!("agent {name} has recovered"));
                }
                (self.announced_failure, self.announced_block, self.blocked) = (false, None, None);
            }
            _ => {}
        }
        // Waiting in line, and a flapping agent's good moments, are not news.
        let routine = |reason| {
            matches!(
                reason,
                Reason::NodeWait(NodeWait::RateLimited | NodeWait::Recovering) | Reason::Hold(Hold::NotLeader)
            )
        };
        if let Some((action, refusal)) = self.blocked.as_ref().filter(|(_, refusal)| !routine(refusal.reason))
            && self.announced_block.replace(refusal.reason) != Some(refusal.reason)
        {
            remark(true, refusal.reason.into(), &|| format!("will not {action} for agent {name} now: {refusal}"));
        }
    }

    /// Whether every pass would find the same, until the node or the holds change.
    pub(super) fn can_rest(&self, agent: &Agent) -> bool {
        use NodeWait::*;
        let lasts = |(_, refusal): &(Action, Refusal)| {
            matches!(refusal.reason, Reason::Hold(_))
                || matches!(
                    refusal.reason,
                    Reason::NodeWait(AgentDisrupted | DomainDisrupted | Unreachable | NodeDeleting | Claimed)
                )
        };
        match self.record.health {
            _ if self.marked || self.drain_is_due => false,
            Health::Starting(_) => false,
            Health::Failing(_) => agent.taint.is_none() || self.blocked.as_ref().is_some_and(lasts),
            Health::Healthy | Health::NotExpected | Health::Unknown => !self.record.is_failure(),
        }
    }

    pub fn is_moving_pods(&self) -> bool {
        // Pods that are still terminating need no token, so their drain goes on after a restart or a hold.
        if self.has_movable { self.draining } else { self.has_leaving && self.drain_is_due }
    }

    pub fn has_nothing_to_drain(&self) -> bool {
        !self.has_movable && !self.has_leaving
    }

    pub fn cause(&self) -> Option<&Name> {
        match &self.record.health {
            Health::Failing(cause) | Health::Starting(cause) => Some(cause),
            _ => None,
        }
    }
}
