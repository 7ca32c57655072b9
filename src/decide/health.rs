//! One agent on one node: not expected here, healthy, or failing and why.
//!
//! A new kind of handler is one file that implements [`Probe`], and one line in [`probe`].

mod condition;
mod daemon_set;
mod pods;
mod record;
mod resource;

use std::borrow::Cow;

pub use daemon_set::{belongs_to, is_passing, would_run_on};
pub use record::{Health, Record, Sighting};

use super::io::Recheck;
use crate::{
    config::Handler,
    model::{DaemonSet, Fleet, Name, Node, Pod, Time},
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
    },
}

impl Verdict {
    fn failing(cause: impl Into<Name>, since: Option<Time>) -> Self {
        Self::Failing { cause: cause.into(), since }
    }
}

pub trait Probe {
    /// `was_expected` says whether the agent was expected on this node before.
    fn assess(&self, node: &Node, fleet: &Fleet, was_expected: bool) -> Verdict;

    /// Adds what a live read needs, besides the node, to repeat [`Probe::assess`].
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

pub fn probe(handler: &Handler) -> Box<dyn Probe + '_> {
    match handler {
        Handler::DaemonSet(name) => Box::new(daemon_set::DaemonSetProbe { name }),
        Handler::Pods { namespace, selector } => Box::new(pods::PodsProbe { namespace, selector }),
        Handler::Condition { kind, healthy } => Box::new(condition::ConditionProbe { kind, healthy: *healthy }),
        Handler::Resource(name) => Box::new(resource::ResourceProbe { name }),
    }
}
