//! One agent on one node: not expected here, healthy, or failing and why.
//!
//! A new kind of handler is one file that implements [`HealthCheck`], and one line in [`probe`].

mod condition;
mod daemon_set;
mod pods;
mod resource;

use std::borrow::Cow;

pub use self::daemon_set::{belongs_to, is_passing, would_run_on};
use crate::{
    config::Handler,
    model::{DaemonSet, Fleet, Name, Node, Pod, Time},
    pass::Recheck,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    NotExpected,
    /// The handler has nothing to judge by.
    Unknown,
    Healthy,
    /// `since` is by the node's clock, so only a hint.
    Failing {
        cause: Name,
        since: Option<Time>,
        /// The evidence may have a harmless cause. It is enough for a taint, but never for an eviction.
        doubtful: bool,
    },
}

/// What earlier looks at the node have shown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    pub was_expected: bool,
    /// The highest [`HealthCheck::capacity`] so far.
    pub capacity: u64,
}

impl Verdict {
    fn failing(cause: impl Into<Name>, since: Option<Time>) -> Self {
        Self::Failing { cause: cause.into(), since, doubtful: false }
    }

    fn doubtful(cause: impl Into<Name>, since: Option<Time>) -> Self {
        Self::Failing { cause: cause.into(), since, doubtful: true }
    }
}

pub trait HealthCheck {
    fn assess(&self, node: &Node, fleet: &Fleet, memory: Memory) -> Verdict;

    /// How many devices the agent provides on the node, for a handler that counts them.
    fn capacity(&self, _node: &Node) -> u64 {
        0
    }

    /// Adds what a live read needs, besides the node, to repeat [`HealthCheck::assess`].
    fn gather(&self, _node: &Node, _fleet: &Fleet, _recheck: &mut Recheck) {}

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

pub fn probe(handler: &Handler) -> Box<dyn HealthCheck + '_> {
    match handler {
        Handler::DaemonSet(name) => Box::new(daemon_set::DaemonSetCheck { name }),
        Handler::Pods { namespace, selector } => Box::new(pods::PodsCheck { namespace, selector }),
        Handler::Condition { kind, healthy } => Box::new(condition::ConditionCheck { kind, healthy: *healthy }),
        Handler::Resource(name) => Box::new(resource::ResourceCheck { name }),
    }
}
