//! How far the response to one agent's failure on one node has got.
//!
//! ```text
//! Idle, Starting ─▶ Failing ─▶ Tainted ─▶ DrainDue ◀─▶ Draining
//!    ▲                 │          └──────────┴─────┬──────┘
//!    └─────────────────┴─────────── Recovered ◀────┘
//! ```

use super::record::{Health, HealthRecord};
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
    /// We have tainted the node. `drain_at` is `None` for an agent that does not evict.
    Tainted { drain_at: Option<Time> },
    /// The drain is due. It needs a token before it may move a pod.
    DrainDue { since: Time },
    /// The drain has had its token, and moves every pod that it selects, late arrivals too.
    Draining { since: Time },
    /// The agent is healthy and has no open failure, so its taint should be removed.
    Recovered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trigger {
    /// The node has changed, or time has passed.
    Observed,
    /// The evict queue has given the node a token.
    DrainStarted,
    /// The policy no longer allows the drain.
    DrainStopped,
}

impl Phase {
    /// The only transition function. The record determines the phase, except for whether a drain has had its token.
    /// So a new leader finds the right phase again, and the phase goes back if somebody removes our taint.
    pub fn next(self, trigger: Trigger, record: &HealthRecord, agent: &Agent, now: Time) -> Self {
        let Some(failing_since) = record.failing_since else {
            return match (&record.health, record.grace_ends(agent)) {
                (Health::Starting(_), Some(until)) => Self::Starting { until },
                (Health::Healthy, _) if record.has_taint => Self::Recovered,
                _ => Self::Idle,
            };
        };
        let Some(tainted_at) = record.tainted_at else {
            return Self::Failing { taint_at: agent.taint.as_ref().map(|rule| failing_since + rule.after) };
        };
        // A node that registered with our taint has carried it for longer than it has failed, and time under
        // doubtful evidence does not count towards an eviction. So the countdown runs from the latest of the three.
        let start = tainted_at.max(failing_since).max(record.firm_since.unwrap_or_default());
        let drain_at = agent.evict.as_ref().map(|rule| start + rule.after);
        match (drain_at.filter(|at| *at <= now), self, trigger) {
            (None, ..) => Self::Tainted { drain_at },
            (Some(since), Self::DrainDue { .. }, Trigger::DrainStarted)
            | (Some(since), Self::Draining { .. }, Trigger::Observed) => Self::Draining { since },
            (Some(since), ..) => Self::DrainDue { since },
        }
    }

    /// The action that comes next or is under way, and the time from which it is due.
    pub fn action(self) -> Option<(Action, Time)> {
        match self {
            Self::Idle | Self::Starting { .. } | Self::Recovered => None,
            Self::Failing { taint_at } => Some((Action::Taint, taint_at?)),
            Self::Tainted { drain_at } => Some((Action::Evict, drain_at?)),
            Self::DrainDue { since } | Self::Draining { since } => Some((Action::Evict, since)),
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

    pub fn is_draining(self) -> bool {
        matches!(self, Self::Draining { .. })
    }

    pub fn is_drain_due(self) -> bool {
        matches!(self, Self::DrainDue { .. } | Self::Draining { .. })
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
            *phase = phase.next(*trigger, &record, &config.agents[0], AT(*now));
            Some(*phase)
        };
        steps.iter().scan(Idle, step).collect()
    }

    #[test]
    fn a_drain_needs_its_time_and_a_token_and_another_token_after_a_stop() {
        let (tainted, since) = (Tainted { drain_at: Some(AT(150)) }, AT(150));
        let (due, draining) = (DrainDue { since }, Draining { since });
        assert_eq!(
            phases(&[(Observed, 149), (DrainStarted, 149), (Observed, 150), (Observed, 900)]),
            [tainted, tainted, due, due]
        );
        assert_eq!(
            phases(&[(Observed, 150), (DrainStarted, 150), (Observed, 151), (DrainStopped, 152), (Observed, 153)]),
            [due, draining, draining, due, due]
        );
    }
}
