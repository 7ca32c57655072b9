//! One agent on one node.

use std::sync::Arc;

use super::{
    lockout::Obstacle,
    phase::{Phase, Trigger},
    record::HealthRecord,
    remedies::Remedies,
};
use crate::{
    config::{Agent, Config},
    model::{Action, Mode, Name, NodeWait, Reason, Refusal, Scope, Time},
};

/// An agent's configured name, which is unique. The ledger, the report and the metrics use the same id.
pub type AgentId = Name;

#[derive(Clone, Debug, Default)]
pub struct AgentState {
    pub config: Arc<Agent>,
    pub record: HealthRecord,
    pub remedies: Remedies,
    phase: Phase,
    /// The first of the agent's actions that is a dry run on this node. Those after it are dry runs too.
    dry_run_from: Option<Action>,
    /// The actions in whose shared brakes the agent counts. See [`Config::shares_brakes`].
    pub(super) shared_brakes: [Option<Action>; Action::ALL.len()],
    /// The scope of the agent's revision. It keeps its last value while the handler cannot tell the revision.
    pub revision: Option<Scope>,
    /// Why the agent's taint cannot be on this node.
    pub obstacle: Option<Obstacle>,
    pub pods: SelectedPods,
    /// The action that is due, and why the last pass to visit the node did not start it.
    pub blocked: Option<(Action, Refusal)>,
    /// While the action is blocked for want of a token: until when no pass needs to ask for it again.
    pub skipped_until: Option<Time>,
    /// The last pass at which the action had a planned wait, which does not count as a long one.
    pub(super) planned_wait_at: Time,
    pub(super) announced: Announced,
    /// The history has been told of the present failure.
    pub(super) is_recorded: bool,
}

/// The pods that this agent's drain selects. They are counted only while the node has the agent's taint.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SelectedPods {
    pub active: usize,
    pub terminating: usize,
}

/// What the Events have already said of the present failure.
#[derive(Clone, Debug, Default)]
pub struct Announced {
    pub failure: bool,
    pub blocked: Option<Reason>,
    pub needs_person: bool,
}

impl AgentState {
    pub(super) fn new(config: &Arc<Agent>) -> Self {
        Self { config: config.clone(), ..Self::default() }
    }

    pub fn id(&self) -> &AgentId {
        &self.config.name
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn step(&mut self, trigger: Trigger, now: Time) {
        self.phase = self.phase.next(trigger, &self.record, &self.remedies, &self.config, now);
    }

    pub fn mode(&self, action: Action) -> Mode {
        Mode::dry_if(self.dry_run_from.is_some_and(|first| first <= action))
    }

    /// Takes over what the configuration says of this agent in the node's pools.
    pub(super) fn configure(&mut self, config: &Config, pools: [Option<&Name>; 2], now: Time) {
        let (agent, earlier) = (&*self.config, Action::ALL.map(|action| self.mode(action)));
        let is_dry_run =
            |action: &Action| pools.iter().any(|pool| config.mode(*action, *pool, Some(agent)).is_dry_run());
        self.dry_run_from = Action::ALL.into_iter().find(is_dry_run);
        self.shared_brakes = Action::ALL.map(|action| config.shares_brakes(action, agent).then_some(action));
        // An action that began in one mode needs a new token in the other.
        if Action::ALL
            .into_iter()
            .zip(earlier)
            .any(|(action, mode)| self.phase.has_token_for(action) && self.mode(action) != mode)
        {
            self.step(Trigger::Stopped, now);
        }
    }

    /// Since when the agent has needed a token of this action's queue, if it needs one now.
    pub fn queued_since(&self, action: Action, now: Time) -> Option<Time> {
        match (action, self.phase) {
            (Action::Taint, Phase::Failing { taint_at }) => taint_at.filter(|at| *at <= now),
            (Action::Evict, Phase::DrainDue { since }) if self.pods.active > 0 => Some(since),
            (Action::Restart, Phase::RestartDue { at }) if at <= now => Some(at),
            (Action::Repair, Phase::RepairDue { since }) => Some(since),
            _ => None,
        }
    }

    /// When a pass must next visit this agent, if neither the node nor the holds change.
    pub(super) fn deadline(&self) -> Option<Time> {
        use NodeWait::{AgentDisrupted, Claimed, DomainDisrupted, NodeDeleting, PoolDisrupted, Unreachable};
        match self.blocked.as_ref().map(|(_, refusal)| refusal.reason) {
            // The taint cap counts our taints in every pass, and any pass with a stale watch restarts a recovery.
            _ if self.record.has_taint || self.record.is_recovering() => Some(Time::ALWAYS),
            // Time alone ends none of these.
            Some(
                Reason::Hold(_)
                | Reason::NodeWait(
                    AgentDisrupted | PoolDisrupted | DomainDisrupted | Unreachable | NodeDeleting | Claimed,
                ),
            ) => None,
            Some(_) if self.skipped_until.is_some() => self.skipped_until,
            _ => self.phase.deadline(),
        }
    }

    pub fn block(&mut self, action: Action, refusal: Refusal, now: Time) {
        if refusal.reason.is_planned_wait() {
            self.planned_wait_at = now;
        }
        (self.blocked, self.skipped_until) = (Some((action, refusal)), None);
    }

    pub fn is_moving_pods(&self) -> bool {
        // Pods that are already terminating need no token, so their drain goes on after a restart or a hold.
        match self.pods {
            SelectedPods { active: 0, terminating } => terminating > 0 && self.phase.is_drain_due(),
            _ => self.phase.is_draining(),
        }
    }

    pub fn has_nothing_to_drain(&self) -> bool {
        self.pods == SelectedPods::default()
    }
}
