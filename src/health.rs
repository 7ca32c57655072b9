//! The handlers. Each looks at one agent on one node, and finds it not expected there, healthy, or failing and why.
//!
//! A handler keeps no state. What must be remembered between two looks is kept in the `node` module.

mod agent;
mod condition;
mod daemon_set;
mod driver;
mod pods;
mod resource;

use std::{borrow::Cow, fmt::Display};

pub use self::{
    agent::{AgentCheck, missing_daemon_set, why_unknown},
    daemon_set::{belongs_to, is_replaced, is_transient, revision_images, would_run_on},
};
use crate::{
    config::{Handler, Handlers},
    model::{DaemonSet, Fleet, Name, Node, Pod, Time, brief},
    pass::Recheck,
};

/// A cause quotes the cluster, and is copied into Events and the report.
const MAX_CAUSE_BYTES: usize = 240;

#[derive(Clone, Debug, PartialEq)]
pub enum Assessment {
    NotExpected,
    /// The handler has nothing to go by, as when its DaemonSet does not exist.
    Unknown,
    Healthy,
    Failing {
        cause: Name,
        /// By the node's clock, which may be wrong.
        since: Option<Time>,
        certainty: Certainty,
    },
}

/// The variants are in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The evidence may have a harmless cause. It is enough for a taint, but never for an eviction.
    Doubtful,
    /// A kubelet's restart looks the same for some seconds, so the evidence is doubtful until it has outlasted one.
    FirmIfItLasts,
    Firm,
}

/// What earlier looks at the node have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Remembered {
    pub was_expected: bool,
    pub was_healthy: bool,
    /// The highest capacity of the agent's resource so far.
    pub capacity: u64,
    /// The condition's last heartbeat by the node's clock, and when it is out of date by ours.
    pub heartbeat: Option<(Time, Time)>,
}

/// All that a handler goes by.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub node: &'a Node,
    pub fleet: &'a Fleet,
    pub now: Time,
    pub remembered: Remembered,
}

impl Remembered {
    /// Call when an agent's handlers are edited.
    pub fn forget_what_differs(&mut self, old: &Handlers, new: &Handlers) {
        let keeps = |key: &str| old.iter().find(|it| it.key() == key) == new.iter().find(|it| it.key() == key);
        if old.resource().map(|rule| &rule.name) != new.resource().map(|rule| &rule.name) {
            self.capacity = 0;
        }
        self.heartbeat = self.heartbeat.filter(|_| keeps("condition"));
        self.was_healthy &= keeps("csiDriver") && keeps("deviceDriver");
    }
}

impl Assessment {
    fn failing(certainty: Certainty, cause: impl Display, since: Option<Time>) -> Self {
        Self::Failing { cause: brief(cause, MAX_CAUSE_BYTES).into(), since, certainty }
    }

    pub fn certainty(&self) -> Option<Certainty> {
        if let Self::Failing { certainty, .. } = self { Some(*certainty) } else { None }
    }
}

pub trait HealthCheck {
    /// `has_pod` says that the agent's `daemonSet` or `pods` handler expects it on this node.
    fn assess(&self, look: Look<'_>, has_pod: bool) -> Assessment;

    /// Why [`HealthCheck::assess`] does not expect the agent on this node, for `explain`.
    fn why_not_expected(&self, node: &Node) -> String;

    /// Notes what this and later looks need to know of the node as it is now.
    fn remember(&self, _node: &Node, _now: Time, _remembered: &mut Remembered) {}

    /// Adds what a live read needs, besides the node, to repeat [`HealthCheck::assess`].
    fn add_live_reads(&self, _node: &Node, _fleet: &Fleet, _recheck: &mut Recheck) {}

    /// Whether this pod is the agent itself.
    fn is_agent(&self, _pod: &Pod, _fleet: &Fleet) -> bool {
        false
    }

    /// The DaemonSets that run the agent.
    fn daemon_sets<'f>(&self, _fleet: &'f Fleet) -> Vec<&'f DaemonSet> {
        Vec::new()
    }

    /// The revision of the agent on this node.
    fn revision<'f>(&self, _node: &Node, _fleet: &'f Fleet) -> Option<Cow<'f, str>> {
        None
    }
}

pub fn check_for(handler: &Handler) -> Box<dyn HealthCheck + '_> {
    match handler {
        Handler::DaemonSet(name) => Box::new(daemon_set::DaemonSetCheck { name }),
        Handler::Pods { namespace, selector } => Box::new(pods::PodsCheck { namespace, selector }),
        Handler::Condition { kind, healthy, max_age } => {
            Box::new(condition::ConditionCheck { kind, healthy: *healthy, max_age: *max_age })
        }
        Handler::Resource(rule) => Box::new(resource::ResourceCheck(rule)),
        Handler::CsiDriver(name) => Box::new(driver::DriverCheck::Csi(name)),
        Handler::DeviceDriver(name) => Box::new(driver::DriverCheck::Device(name)),
    }
}
