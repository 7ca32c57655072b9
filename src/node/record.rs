//! The history of one agent on one node: verdicts in, periods of failure out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    config::Agent,
    health::{Memory, Verdict},
    model::{Name, Time, claim::Maintenance},
};

const RELAPSE_WINDOW: Duration = Duration::from_hours(1);
/// Doubt that lasts this long restarts the countdown to a drain. A kubelet's restart causes less.
const LASTING_DOUBT: Duration = Duration::from_mins(1);
const LONGEST_RECOVERY: Duration = Duration::from_mins(10);

/// The agent at this moment. A failure outlasts `Failing`, until health has been unbroken for a while.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    NotExpected,
    Unknown,
    Starting(Name),
    Failing(Name),
    Healthy,
}

/// [`Health`] as the report gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AgentStatus {
    Healthy,
    Failing,
    /// Healthy now, but its failure has not ended.
    Recovering,
    Starting,
    Unknown,
}

/// One look at the node.
pub struct Observation {
    pub verdict: Verdict,
    pub capacity: u64,
    pub unreachable: bool,
    /// When the node became unreachable, if it says so.
    pub unreachable_since: Option<Time>,
    pub maintenance: Maintenance,
    pub maintenance_since: Option<Time>,
    pub created: Time,
    /// The node's creation or last reboot.
    pub started: Time,
    /// The agent's taint is on the node, and the configuration selects the node for it.
    pub marked: bool,
    /// The `timeAdded` of the agent's taint.
    pub stamp: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthRecord {
    pub health: Health,
    /// The start of a failure that has not ended.
    pub failing_since: Option<Time>,
    /// Known only if we saw it become healthy, or it is recovering.
    pub healthy_since: Option<Time>,
    /// When the agent's taint was put on; never earlier than the truth.
    pub tainted_at: Option<Time>,
    /// The present evidence of failure is doubtful.
    pub doubtful: bool,
    pub memory: Memory,
    pub relapses: u8,
    /// The maintenance that began before the present failure, and so may explain it.
    pub excuse: Maintenance,
    /// What the last leader knew of `excuse`. It is needed for the first observation only.
    pub inherited_excuse: Option<Maintenance>,
    /// As last seen.
    maintenance: Maintenance,
    /// Since when the evidence of this failure has been firm, brief doubts aside.
    pub firm_since: Option<Time>,
    /// Since when the evidence has been doubtful without a break.
    doubtful_since: Option<Time>,
    recovered_at: Option<Time>,
    stamp: Option<Time>,
    /// `None` until the first observation.
    started: Option<Time>,
    /// It has been healthy since the node started, which ends its startup grace.
    proven: bool,
}

impl HealthRecord {
    pub fn observe(&mut self, observation: Observation, agent: &Agent, now: Time) {
        let first = self.started.is_none();
        let grace_ends = observation.started + agent.startup_grace;
        if self.started.replace(observation.started) != Some(observation.started) {
            // Our taint, put on since the start, shows that the grace was already over.
            self.proven = first && observation.stamp.is_some_and(|stamp| stamp > observation.started);
        }
        let in_grace = !self.proven && now < grace_ends;
        self.observe_stamp(observation.stamp, first, now);
        if let Some(stamp) = observation.stamp.filter(|stamp| first && (*stamp > observation.created || !in_grace)) {
            // An earlier leader's failure: it ends like any other, however the agent looks now.
            self.failing_since = Some(stamp.min(now));
            if !matches!(observation.verdict, Verdict::Failing { doubtful: true, .. }) {
                self.firm_since = self.firm_since.max(self.failing_since);
            }
        }
        self.observe_maintenance(&observation, first, now);

        match observation.verdict {
            Verdict::NotExpected => {
                // A node that registers with our taint does so before it reports its devices and conditions.
                let registered =
                    observation.marked && observation.stamp.is_none_or(|stamp| stamp <= observation.created);
                let awaited = (registered && in_grace).then(|| Health::Starting("it has not appeared yet".into()));
                *self = Self {
                    health: awaited.unwrap_or_default(),
                    started: self.started,
                    proven: self.proven,
                    ..Self::default()
                };
                return;
            }
            Verdict::Unknown => return self.suspend(Health::Unknown),
            _ if observation.unreachable => self.fail("the node is unreachable".into(), now),
            Verdict::Healthy => {
                // Health that merely lasts through a reboot proves nothing: it is not yet reported anew.
                if self.health != Health::Healthy {
                    self.healthy_since = Some(now).filter(|_| !first || self.failing_since.is_some());
                    self.proven = true;
                }
                self.health = Health::Healthy;
            }
            Verdict::Failing { cause, .. } if in_grace => self.suspend(Health::Starting(cause)),
            Verdict::Failing { cause, since, doubtful } => {
                // Once we have watched the node, what we saw counts and its clock does not.
                let hint = since.filter(|_| first).map_or(now, |since| since.max(grace_ends).min(now));
                self.weigh_evidence(doubtful, if self.is_failure() { now } else { hint }, now);
                self.fail(cause, hint);
            }
        }
        self.memory = Memory { was_expected: true, capacity: self.memory.capacity.max(observation.capacity) };
    }

    /// Maintenance excuses only the failures that begin after it. Otherwise, cordoning the nodes of
    /// an outage would take them out of the brake.
    fn observe_maintenance(&mut self, observation: &Observation, first: bool, now: Time) {
        let present = observation.maintenance;
        // If the agent fails now, this holds the time at which it says that it began.
        let failure = match observation.verdict {
            _ if observation.unreachable => Some(observation.unreachable_since),
            Verdict::Failing { since, .. } => Some(since),
            _ => None,
        };
        let has_changed = std::mem::replace(&mut self.maintenance, present) != present;
        if first && (failure.is_some() || self.is_failure()) {
            // We did not see which came first. Without both times, the failure counts.
            let began = failure.flatten().filter(|since| *since <= now).into_iter().chain(self.failing_since).min();
            let came_first = observation.maintenance_since.zip(began).is_some_and(|(since, began)| since < began);
            self.excuse = self.inherited_excuse.unwrap_or(if came_first { present } else { Maintenance::None });
        } else if has_changed && !self.is_failure() {
            // An agent in a crash loop may read healthy just as a new process first sees it.
            self.excuse = self.inherited_excuse.filter(|_| first).unwrap_or(present);
        }
        // An agent that is recovering keeps its excuse, as the mark usually goes before the wait is over.
        if failure.is_some() {
            self.excuse = self.excuse.min(present);
        }
    }

    fn observe_stamp(&mut self, stamp: Option<Time>, first: bool, now: Time) {
        if stamp != self.stamp || self.tainted_at.is_none() {
            // `timeAdded` is cut to whole seconds; rounding up keeps the countdown whole.
            self.tainted_at = stamp.map(|stamp| if first { now.min(stamp + Duration::from_secs(1)) } else { now });
            self.stamp = stamp;
        }
    }

    /// Neither healthy nor failing. Only a failure that has a taint to keep stays open.
    fn suspend(&mut self, health: Health) {
        self.health = health;
        self.healthy_since = None;
        if self.stamp.is_none() {
            self.end_failure();
        }
    }

    /// `since` is when this evidence, if it is firm and the first such, appeared.
    fn weigh_evidence(&mut self, doubtful: bool, since: Time, now: Time) {
        self.doubtful = doubtful;
        if doubtful {
            self.doubtful_since.get_or_insert(now);
        } else if self.doubtful_since.take().is_some_and(|began| now >= began + LASTING_DOUBT) {
            self.firm_since = Some(now);
        } else {
            self.firm_since.get_or_insert(since);
        }
    }

    fn end_failure(&mut self) {
        (self.failing_since, self.firm_since, self.doubtful_since, self.doubtful) = (None, None, None, false);
    }

    fn fail(&mut self, cause: Name, since: Time) {
        self.health = Health::Failing(cause);
        self.healthy_since = None;
        if self.failing_since.is_none() {
            let relapsed = self.recovered_at.is_some_and(|at| since < at + RELAPSE_WINDOW);
            // With no recovery seen, a count can only be an earlier leader's, of this very failure.
            let inherited = if self.recovered_at.is_none() { self.relapses } else { 0 };
            self.relapses = if relapsed { self.relapses.saturating_add(1) } else { inherited };
            self.failing_since = Some(since);
        }
    }

    /// Lets time pass. Health that we could not see does not count as unbroken.
    pub fn advance(&mut self, agent: &Agent, blind: bool, now: Time) {
        if blind && self.recovers_at(agent).is_some() {
            self.healthy_since = Some(now);
        } else if self.recovers_at(agent).is_some_and(|at| now >= at) {
            self.end_failure();
            self.recovered_at = Some(now);
        }
    }

    /// It is still taken to be starting, and needs another look.
    pub fn has_outrun_grace(&self, agent: &Agent, now: Time) -> bool {
        matches!(self.health, Health::Starting(_)) && self.grace_ends(agent).is_some_and(|end| now >= end)
    }

    pub fn grace_ends(&self, agent: &Agent) -> Option<Time> {
        self.started.map(|started| started + agent.startup_grace)
    }

    /// The unbroken health that ends the present failure.
    pub fn recovery_wait(&self, agent: &Agent) -> Duration {
        let doubled = agent.recover_after.saturating_mul(1 << self.relapses.min(24));
        doubled.min(LONGEST_RECOVERY).max(agent.recover_after)
    }

    pub fn recovers_at(&self, agent: &Agent) -> Option<Time> {
        self.failing_since.and(self.healthy_since).map(|since| since + self.recovery_wait(agent))
    }

    /// `None` where the agent is not expected.
    pub fn status(&self) -> Option<AgentStatus> {
        Some(match self.health {
            Health::NotExpected => return None,
            Health::Unknown => AgentStatus::Unknown,
            Health::Starting(_) => AgentStatus::Starting,
            Health::Failing(_) => AgentStatus::Failing,
            Health::Healthy if self.is_failure() => AgentStatus::Recovering,
            Health::Healthy => AgentStatus::Healthy,
        })
    }

    pub fn is_failure(&self) -> bool {
        self.failing_since.is_some()
    }

    /// Whether the brake counts this node among the agent's.
    pub fn is_counted(&self) -> bool {
        self.is_failure() || self.health == Health::Healthy
    }

    /// Nothing is wrong, and nothing is in doubt.
    pub fn is_well(&self) -> bool {
        !self.is_failure() && matches!(self.health, Health::Healthy | Health::NotExpected)
    }

    pub fn taint_due(&self, agent: &Agent) -> Option<Time> {
        let since = self.failing_since.filter(|_| self.tainted_at.is_none())?;
        Some(since + agent.taint.as_ref()?.after)
    }

    pub fn drain_due(&self, agent: &Agent) -> Option<Time> {
        // A node that registered with our taint has carried it for longer than it has failed.
        let since = self.tainted_at?.max(self.failing_since?);
        // Time that passed under doubtful evidence alone does not count towards an eviction.
        Some(since.max(self.firm_since.unwrap_or(since)) + agent.evict.as_ref()?.after)
    }
}
