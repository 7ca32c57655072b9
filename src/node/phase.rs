//! How far the response to one agent's failure on one node has got.
//!
//! ```text
//! Idle, Starting ─▶ Failing ─▶ RestartDue ◀─▶ Restarting
//!    ▲                              ▼
//!    │                           Tainted ─▶ DrainDue ◀─▶ Draining
//!    │                                         ▲▼
//!    │                        NeedsPerson ◀─ RepairDue ◀─▶ Repairing ─▶ StepRunning ─▶ the next step
//!    └── Recovered ◀── healthy again, in any phase
//! ```
//!
//! An agent passes over the phases of the actions that it lacks.

use super::{
    record::{Health, HealthRecord},
    remedies::Remedies,
};
use crate::{
    config::Agent,
    model::{Action, Time},
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// The agent is healthy, is not expected here, or cannot be assessed.
    #[default]
    Idle,
    /// The agent is not healthy yet, and the node's startup grace has not ended.
    Starting { until: Time },
    /// A failure has begun. `taint_at` is `None` for an agent that is only observed.
    Failing { taint_at: Option<Time> },
    /// We have tainted the node, and the agent's pod is deleted from this time on.
    RestartDue { at: Time },
    /// The restart has had its token.
    Restarting { at: Time },
    /// We have tainted the node. `drain_at` is `None` for an agent that does not evict.
    Tainted { drain_at: Option<Time> },
    /// The drain is due. It needs a token before it may move a pod.
    DrainDue { since: Time },
    /// The drain has had its token, and moves every pod that it selects, late arrivals too.
    Draining { since: Time },
    /// The drain has no pod left to move, and the next repair step needs a token.
    RepairDue { since: Time },
    /// The step has had its token. The node is cordoned, and the step is recorded and sent.
    Repairing { since: Time },
    /// The step was sent, and has not ended or still has marks to remove.
    StepRunning,
    /// No step is left.
    NeedsPerson,
    /// The agent is healthy and has no open failure, so its taint should be removed.
    Recovered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// The node has changed, or time has passed.
    Observed,
    /// The queue of the action that is due has given the node a token.
    Started,
    /// The policy no longer allows the action that is under way.
    Stopped,
}

impl Phase {
    /// The only transition function. The record and the remedies determine the phase, except for whether an action
    /// has had its token. So a new leader finds the right phase again, and the phase goes back if somebody removes
    /// our taint.
    pub fn next(self, trigger: Trigger, record: &HealthRecord, remedies: &Remedies, agent: &Agent, now: Time) -> Self {
        let Some(failing_since) = record.failing_since else {
            return match (&record.health, record.grace_ends(agent)) {
                (Health::Starting(_), Some(until)) => Self::Starting { until },
                (Health::Healthy, _) if record.has_taint => Self::Recovered,
                _ => Self::Idle,
            };
        };
        let Some(mut start) = record.countdown_start() else {
            return Self::Failing { taint_at: agent.taint.as_ref().map(|rule| failing_since + rule.after) };
        };
        if remedies.stage.is_some_and(|stage| !stage.is_before_effect()) {
            return Self::StepRunning;
        }
        let has_token = |action| match trigger {
            Trigger::Observed => self.has_token_for(action),
            Trigger::Started => {
                self.action().is_some_and(|(due, at)| due == action && at <= now)
                    && !matches!(self, Self::Tainted { .. })
            }
            Trigger::Stopped => false,
        };
        if let Some(rule) = agent.restart.as_ref().filter(|_| remedies.stage.is_none() && !remedies.has_tried_step) {
            let at = start + rule.after;
            match remedies.restarted_at {
                None if has_token(Action::Restart) => return Self::Restarting { at },
                None => return Self::RestartDue { at },
                // A late restart delays the drain, so that the new pod gets its full time to start.
                Some(restarted_at) => start = start.max(restarted_at - rule.after),
            }
        }
        let drain_at = agent.evict.as_ref().map(|rule| start + rule.after);
        let Some(since) = drain_at.filter(|at| *at <= now) else { return Self::Tainted { drain_at } };
        if agent.repair.is_none() || !remedies.is_drained {
            return if has_token(Action::Evict) { Self::Draining { since } } else { Self::DrainDue { since } };
        }
        let since = match self {
            Self::RepairDue { since } | Self::Repairing { since } => since,
            _ => remedies.step_began.map_or(now, |began| began.min(now)),
        };
        match remedies.next_step {
            None => Self::NeedsPerson,
            Some(_) if has_token(Action::Repair) => Self::Repairing { since },
            Some(_) => Self::RepairDue { since },
        }
    }

    /// The action that comes next or is under way, and the time from which it is due.
    pub fn action(self) -> Option<(Action, Time)> {
        match self {
            Self::Idle | Self::Starting { .. } | Self::StepRunning | Self::NeedsPerson | Self::Recovered => None,
            Self::Failing { taint_at } => Some((Action::Taint, taint_at?)),
            Self::RestartDue { at } | Self::Restarting { at } => Some((Action::Restart, at)),
            Self::Tainted { drain_at } => Some((Action::Evict, drain_at?)),
            Self::DrainDue { since } | Self::Draining { since } => Some((Action::Evict, since)),
            Self::RepairDue { since } | Self::Repairing { since } => Some((Action::Repair, since)),
        }
    }

    /// When the phase next needs attention if nothing changes. A time in the past means in every pass.
    pub fn deadline(self) -> Option<Time> {
        match self {
            Self::Starting { until } => Some(until),
            Self::Recovered => Some(Time::ALWAYS),
            _ => self.action().map(|(_, due)| due),
        }
    }

    pub fn has_token_for(self, action: Action) -> bool {
        matches!(
            (action, self),
            (Action::Restart, Self::Restarting { .. })
                | (Action::Evict, Self::Draining { .. })
                | (Action::Repair, Self::Repairing { .. })
        )
    }

    pub fn is_draining(self) -> bool {
        self.has_token_for(Action::Evict)
    }

    /// Whether the time for the drain has come. It may be over, and a repair may have followed.
    pub fn is_drain_due(self) -> bool {
        use Phase::*;
        matches!(
            self,
            DrainDue { .. } | Draining { .. } | RepairDue { .. } | Repairing { .. } | StepRunning | NeedsPerson
        )
    }
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, Trigger::*, *};
    use crate::config::Config;

    const AT: fn(i64) -> Time = Time::from_secs;

    /// The phases that an agent, failing from 100 s and tainted at 120 s, passes through.
    fn phases(steps: &[(Trigger, i64)]) -> Vec<Phase> {
        let config =
            Config::parse("agents: [{name: gpu, resource: a.io/gpu, taint: {}, evict: {after: 30s}}]").unwrap();
        let mut record = HealthRecord::default();
        (record.failing_since, record.tainted_at) = (Some(AT(100)), Some(AT(120)));
        let step = |phase: &mut Phase, (trigger, now): &(Trigger, i64)| {
            *phase = phase.next(*trigger, &record, &Remedies::default(), &config.agents[0], AT(*now));
            Some(*phase)
        };
        steps.iter().scan(Idle, step).collect()
    }

    #[test]
    fn a_drain_needs_its_time_and_a_token_and_another_token_after_a_stop() {
        let (tainted, since) = (Tainted { drain_at: Some(AT(150)) }, AT(150));
        let (due, draining) = (DrainDue { since }, Draining { since });
        assert_eq!(
            phases(&[(Observed, 149), (Started, 149), (Observed, 150), (Observed, 900)]),
            [tainted, tainted, due, due]
        );
        assert_eq!(
            phases(&[(Observed, 150), (Started, 150), (Observed, 151), (Stopped, 152), (Observed, 153)]),
            [due, draining, draining, due, due]
        );
    }
}
