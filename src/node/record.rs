//! The health of one agent on one node over time. It turns single assessments into failures with a start and an end.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    config::Agent,
    health::{Assessment, Certainty, Remembered},
    model::{Name, Time, claim::Maintenance},
};

const RELAPSE_WINDOW: Duration = Duration::from_hours(1);
/// Doubt that lasts this long restarts the countdown to a drain. A kubelet's restart causes a shorter doubt.
const LASTING_DOUBT: Duration = Duration::from_mins(1);
/// A kubelet that has restarted has its drivers and devices back within this time. It is less than [`LASTING_DOUBT`].
const KUBELET_RESTART: Duration = Duration::from_secs(45);
const LONGEST_RECOVERY: Duration = Duration::from_mins(10);

/// The agent at this moment. A failure goes on after `Failing`, until the agent has been healthy for long enough.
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
    /// The agent is healthy now, but its failure has not ended.
    Recovering,
    Starting,
    Unknown,
}

/// One look at the node.
pub struct Observation {
    pub assessment: Assessment,
    /// With what the handlers have noted in this look.
    pub remembered: Remembered,
    pub unreachable: bool,
    /// When the node became unreachable, if it says so.
    pub unreachable_since: Option<Time>,
    pub maintenance: Maintenance,
    pub maintenance_since: Option<Time>,
    pub created: Time,
    /// The node's creation or last reboot.
    pub started: Time,
    /// The agent's taint is on the node, and the configuration selects the node for it.
    pub has_taint: bool,
    /// The `timeAdded` of the agent's taint.
    pub time_added: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthRecord {
    pub health: Health,
    /// The start of a failure that has not ended.
    pub failing_since: Option<Time>,
    /// The cause with which that failure began. It may have passed before a pass looks.
    pub first_cause: Option<Name>,
    /// Known only if we saw the agent become healthy, or if it is recovering.
    pub healthy_since: Option<Time>,
    /// The agent's taint is on the node, whether we added it or the node registered with it.
    pub has_taint: bool,
    /// When we added the agent's taint. It is never earlier than the true time.
    pub tainted_at: Option<Time>,
    /// The present evidence of failure is doubtful.
    pub doubtful: bool,
    pub remembered: Remembered,
    pub relapses: u8,
    /// The maintenance that began before the present failure, and so may explain it.
    pub maintenance_before: Maintenance,
    /// What the last leader knew of `maintenance_before`. Only the first observation needs it.
    pub inherited_maintenance: Option<Maintenance>,
    /// This process has seen the agent well under the present cordon. The last leader may have seen it fail earlier.
    was_well_under_cordon: bool,
    /// The maintenance that the last observation showed.
    maintenance: Maintenance,
    /// Since when the evidence of this failure has been firm. A brief doubt does not restart it.
    pub firm_since: Option<Time>,
    /// Since when the evidence has been doubtful without a break.
    doubtful_since: Option<Time>,
    /// When the present evidence will have outlasted a kubelet's restart, if it is of a kind that has to.
    firm_at: Option<Time>,
    recovered_at: Option<Time>,
    time_added: Option<Time>,
    /// The node's creation or last reboot. It is `None` until the first observation.
    started: Option<Time>,
    /// The agent has been healthy at some time since the node started, which ends its startup grace.
    has_been_healthy: bool,
}

impl HealthRecord {
    /// From when the time to a restart and to a drain is counted. A node that registered with our taint has carried it
    /// for longer than it has failed, and time under doubtful evidence does not count towards an eviction.
    pub fn countdown_start(&self) -> Option<Time> {
        Some(self.tainted_at?.max(self.failing_since?).max(self.firm_since.unwrap_or_default()))
    }

    pub fn observe(&mut self, observation: Observation, agent: &Agent, now: Time) {
        let first = self.started.is_none();
        let grace_ends = observation.started + agent.startup_grace;
        if self.started.replace(observation.started) != Some(observation.started) {
            // A taint that we added after the node's start shows that the grace was already over.
            self.has_been_healthy =
                first && observation.time_added.is_some_and(|time_added| time_added > observation.started);
        }
        let in_grace = !self.has_been_healthy && now < grace_ends;
        self.has_taint = observation.has_taint;
        self.observe_taint(observation.time_added, first, now);
        if let Some(time_added) =
            observation.time_added.filter(|time_added| first && (*time_added > observation.created || !in_grace))
        {
            // An earlier leader saw this failure. It needs a full recovery, even if the agent is healthy now.
            self.failing_since = Some(time_added.min(now));
            if observation.assessment.certainty() != Some(Certainty::Doubtful) {
                self.firm_since = self.firm_since.max(self.failing_since);
            }
        }
        self.observe_maintenance(&observation, first, now);
        let has_to_last = observation.assessment.certainty() == Some(Certainty::FirmIfItLasts);
        self.firm_at = has_to_last.then(|| self.firm_at.unwrap_or(now + KUBELET_RESTART));

        match observation.assessment {
            Assessment::NotExpected => {
                // A node that registers with our taint does so before it reports its devices and conditions.
                let registered = observation.has_taint
                    && observation.time_added.is_none_or(|time_added| time_added <= observation.created);
                let awaited = (registered && in_grace).then(|| Health::Starting("it has not appeared yet".into()));
                *self = Self {
                    has_taint: awaited.is_some(),
                    health: awaited.unwrap_or_default(),
                    started: self.started,
                    has_been_healthy: self.has_been_healthy,
                    ..Self::default()
                };
                return;
            }
            Assessment::Unknown => return self.suspend(Health::Unknown),
            _ if observation.unreachable => self.fail("the node is unreachable".into(), now),
            Assessment::Healthy => {
                // Just after a reboot the status is still the old one, so only a change to healthy ends the grace.
                if self.health != Health::Healthy {
                    self.healthy_since = Some(now).filter(|_| !first || self.failing_since.is_some());
                    self.has_been_healthy = true;
                }
                self.health = Health::Healthy;
            }
            Assessment::Failing { cause, .. } if in_grace => self.suspend(Health::Starting(cause)),
            Assessment::Failing { cause, since, certainty } => {
                let doubtful = certainty == Certainty::Doubtful || self.firm_at.is_some_and(|at| now < at);
                // The node's clock is trusted only for a failure that began before we watched the node.
                let hint = since.filter(|_| first).map_or(now, |since| since.max(grace_ends).min(now));
                self.weigh_evidence(doubtful, if self.is_failure() { now } else { hint }, now);
                self.fail(cause, hint);
            }
        }
        let was_healthy = observation.remembered.was_healthy || self.health == Health::Healthy;
        self.remembered = Remembered { was_expected: true, was_healthy, ..observation.remembered };
    }

    /// When time alone will next change what the evidence says.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        self.firm_at
            .into_iter()
            .chain(self.remembered.heartbeat.map(|(_, expires)| expires))
            .filter(|at| now < *at)
            .min()
    }

    /// Maintenance explains only the failures that begin after it. Otherwise, cordoning the nodes of
    /// an outage would take them out of the brake.
    fn observe_maintenance(&mut self, observation: &Observation, first: bool, now: Time) {
        let present = observation.maintenance;
        // `Some` if the agent fails now, with the time at which the cluster says that the failure began.
        let failure = match observation.assessment {
            _ if observation.unreachable => Some(observation.unreachable_since),
            Assessment::Failing { since, .. } => Some(since),
            _ => None,
        };
        let has_changed = std::mem::replace(&mut self.maintenance, present) != present;
        if first && (failure.is_some() || self.is_failure()) {
            // We did not see which came first. Unless both times are known, the failure counts towards the brake.
            let began = failure.flatten().filter(|since| *since <= now).into_iter().chain(self.failing_since).min();
            let came_first = observation.maintenance_since.zip(began).is_some_and(|(since, began)| since < began);
            self.maintenance_before =
                self.inherited_maintenance.unwrap_or(if came_first { present } else { Maintenance::None });
        } else if has_changed && !self.is_failure() {
            // An agent in a crash loop may read healthy just as a new process first sees it.
            self.maintenance_before = self.inherited_maintenance.filter(|_| first).unwrap_or(present);
            self.was_well_under_cordon = present == Maintenance::Cordoned;
        }
        // Maintenance usually ends before the recovery does, so its end matters only if the agent still fails.
        if failure.is_some() {
            self.maintenance_before = self.maintenance_before.min(present);
            self.was_well_under_cordon &= present == Maintenance::Cordoned;
        }
    }

    /// Whether the failure counts among the cordoned nodes. If a new leader cannot tell, it counts in the usual scopes too.
    pub fn may_follow_cordon(&self) -> bool {
        self.maintenance_before == Maintenance::Cordoned || self.was_well_under_cordon
    }

    fn observe_taint(&mut self, time_added: Option<Time>, first: bool, now: Time) {
        if time_added != self.time_added || self.tainted_at.is_none() {
            // `timeAdded` is cut to whole seconds. Rounding up ensures that the countdown to a drain is never short.
            self.tainted_at =
                time_added.map(|time_added| if first { now.min(time_added + Duration::from_secs(1)) } else { now });
            self.time_added = time_added;
        }
    }

    /// For an agent that is neither healthy nor failing. Its failure stays open only if we have tainted the node.
    fn suspend(&mut self, health: Health) {
        self.health = health;
        self.healthy_since = None;
        if self.time_added.is_none() {
            self.end_failure();
        }
    }

    /// `since` is when this evidence appeared. It is used only for the failure's first firm evidence.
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
        self.first_cause = None;
    }

    fn fail(&mut self, cause: Name, since: Time) {
        self.first_cause.get_or_insert_with(|| cause.clone());
        self.health = Health::Failing(cause);
        self.healthy_since = None;
        if self.failing_since.is_none() {
            let relapsed = self.recovered_at.is_some_and(|at| since < at + RELAPSE_WINDOW);
            // If we have seen no recovery, the count came from the ledger and already includes this failure.
            let inherited = if self.recovered_at.is_none() { self.relapses } else { 0 };
            self.relapses = if relapsed { self.relapses.saturating_add(1) } else { inherited };
            self.failing_since = Some(since);
        }
    }

    /// Ends a failure whose recovery is complete. A stale watch may have hidden a relapse, so it restarts the recovery.
    pub fn advance(&mut self, agent: &Agent, was_stale: bool, now: Time) {
        if was_stale && self.recovers_at(agent).is_some() {
            self.healthy_since = Some(now);
        } else if self.recovers_at(agent).is_some_and(|at| now >= at) {
            self.end_failure();
            self.recovered_at = Some(now);
        }
    }

    /// Forgets the relapses, and the devices that the node once had.
    pub fn reset(&mut self) {
        (self.relapses, self.recovered_at, self.remembered) = (0, None, Remembered::default());
    }

    pub fn grace_ends(&self, agent: &Agent) -> Option<Time> {
        self.started.map(|started| started + agent.startup_grace)
    }

    /// How long the agent must stay healthy to end the present failure. Each relapse doubles it.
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

    /// Whether the agent is healthy or not expected, and has no open failure.
    pub fn is_well(&self) -> bool {
        !self.is_failure() && matches!(self.health, Health::Healthy | Health::NotExpected)
    }

    pub fn is_recovering(&self) -> bool {
        self.is_failure() && self.health == Health::Healthy
    }

    /// What is wrong with the agent at this moment.
    pub fn cause(&self) -> Option<&Name> {
        match &self.health {
            Health::Failing(cause) | Health::Starting(cause) => Some(cause),
            _ => None,
        }
    }
}
