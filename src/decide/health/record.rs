//! The history of one agent on one node: verdicts in, periods of failure out.

use std::time::Duration;

use super::Verdict;
use crate::{
    config::Agent,
    model::{Name, Time},
};

const RELAPSE_WINDOW: Duration = Duration::from_hours(1);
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

/// One look at the node.
pub struct Sighting {
    pub verdict: Verdict,
    pub unreachable: bool,
    pub created: Time,
    /// The node's creation or last reboot.
    pub started: Time,
    /// The agent's taint is on the node, and the configuration selects the node for it.
    pub marked: bool,
    /// The `timeAdded` of the agent's taint.
    pub stamp: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub health: Health,
    /// The start of a failure that has not ended.
    pub failing_since: Option<Time>,
    /// Known only if we saw it become healthy, or it is recovering.
    pub healthy_since: Option<Time>,
    /// When the agent's taint was put on; never earlier than the truth.
    pub tainted_at: Option<Time>,
    pub was_expected: bool,
    pub relapses: u8,
    recovered_at: Option<Time>,
    stamp: Option<Time>,
    /// `None` until the first sighting.
    started: Option<Time>,
    /// It has been healthy since the node started, which ends its startup grace.
    proven: bool,
}

impl Record {
    pub fn observe(&mut self, sighting: Sighting, agent: &Agent, now: Time) {
        let first = self.started.is_none();
        let grace_ends = sighting.started + agent.startup_grace;
        if self.started.replace(sighting.started) != Some(sighting.started) {
            // Our taint, put on since the start, shows that the grace was already over.
            self.proven = first && sighting.stamp.is_some_and(|stamp| stamp > sighting.started);
        }
        let in_grace = !self.proven && now < grace_ends;
        self.observe_stamp(sighting.stamp, first, now);
        if let Some(stamp) = sighting.stamp.filter(|stamp| first && (*stamp > sighting.created || !in_grace)) {
            // An earlier leader's failure: it ends like any other, however the agent looks now.
            self.failing_since = Some(stamp.min(now));
        }

        match sighting.verdict {
            Verdict::NotExpected => {
                // A node that registers with our taint does so before it reports its devices and conditions.
                let registered = sighting.marked && sighting.stamp.is_none_or(|stamp| stamp <= sighting.created);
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
            _ if sighting.unreachable => self.fail("the node is unreachable".into(), now),
            Verdict::Healthy => {
                // Health that merely lasts through a reboot proves nothing: it is not yet reported anew.
                if self.health != Health::Healthy {
                    self.healthy_since = Some(now).filter(|_| !first || self.failing_since.is_some());
                    self.proven = true;
                }
                self.health = Health::Healthy;
            }
            Verdict::Failing { cause, .. } if in_grace => self.suspend(Health::Starting(cause)),
            Verdict::Failing { cause, since } => {
                // Once we have watched the node, what we saw counts and its clock does not.
                let hint = since.filter(|_| first).map_or(now, |since| since.max(grace_ends).min(now));
                self.fail(cause, hint);
            }
        }
        self.was_expected = true;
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
            self.failing_since = None;
        }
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
            self.failing_since = None;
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
        Some(self.tainted_at?.max(self.failing_since?) + agent.evict.as_ref()?.after)
    }
}
