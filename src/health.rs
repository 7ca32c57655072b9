//! The handlers. Each looks at one agent on one node, and finds it not expected there, healthy, or failing and why.
//!
//! A handler keeps no state. What must be remembered between two looks is kept in the `node` module.

mod condition;
mod daemon_set;
mod pods;
mod resource;

use std::borrow::Cow;

pub use self::daemon_set::{belongs_to, is_replaced, is_transient, revision_images, would_run_on};
use crate::{
    config::{Agent, Handler},
    model::{DaemonSet, Fleet, Name, Node, ObjectName, Pod, Time},
    pass::Recheck,
};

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
        /// The evidence may have a harmless cause. It is enough for a taint, but never for an eviction.
        doubtful: bool,
    },
}

/// What earlier looks at the node have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Remembered {
    pub was_expected: bool,
    /// The highest [`HealthCheck::capacity`] so far.
    pub capacity: u64,
}

impl Assessment {
    fn failing(cause: impl Into<Name>, since: Option<Time>) -> Self {
        Self::Failing { cause: cause.into(), since, doubtful: false }
    }

    fn doubtful(cause: impl Into<Name>, since: Option<Time>) -> Self {
        Self::Failing { cause: cause.into(), since, doubtful: true }
    }
}

pub trait HealthCheck {
    fn assess(&self, node: &Node, fleet: &Fleet, remembered: Remembered) -> Assessment;

    /// Why [`HealthCheck::assess`] does not expect the agent on this node, for `explain`.
    fn why_not_expected(&self, node: &Node) -> String;

    /// How many devices the agent provides on the node, for a handler that counts them.
    fn capacity(&self, _node: &Node) -> u64 {
        0
    }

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
        Handler::Condition { kind, healthy } => Box::new(condition::ConditionCheck { kind, healthy: *healthy }),
        Handler::Resource(name) => Box::new(resource::ResourceCheck { name }),
    }
}

/// The DaemonSet that the agent's handler names, if it does not exist.
pub fn missing_daemon_set<'a>(agent: &'a Agent, fleet: &Fleet) -> Option<&'a ObjectName> {
    match &agent.handler {
        Handler::DaemonSet(name) if check_for(&agent.handler).daemon_sets(fleet).is_empty() => Some(name),
        _ => None,
    }
}
