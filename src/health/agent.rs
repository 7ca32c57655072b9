//! One verdict from all of an agent's handlers.

use super::{Assessment, Look, Remembered, check_for};
use crate::{
    config::{Agent, Handler},
    model::{Fleet, Gap, Kind, Node, ObjectName, Time},
    pass::Recheck,
};

pub struct AgentCheck<'a>(pub &'a Agent);

impl AgentCheck<'_> {
    /// The agent fails if any handler does, and the firmest evidence gives the cause.
    pub fn assess(&self, look: Look<'_>) -> Assessment {
        let handlers = &self.0.handlers;
        let (first, has_pod) =
            (check_for(&handlers.first).assess(look, false), handlers.first.pods_namespace().is_some());
        if has_pod && matches!(first, Assessment::NotExpected | Assessment::Unknown) {
            return first;
        }
        // An agent that could be seen to fail, and never to recover, would keep its taint for ever.
        if handlers.iter().filter_map(Handler::kind).any(|kind| look.fleet.gap(kind).is_some()) {
            return Assessment::Unknown;
        }
        let weight = |it: &Assessment| (it.certainty(), *it == Assessment::Healthy);
        let rest = handlers.rest.iter().map(|handler| check_for(handler).assess(look, has_pod));
        rest.fold(first, |worst, next| if weight(&next) > weight(&worst) { next } else { worst })
    }

    pub fn remember(&self, node: &Node, now: Time, mut remembered: Remembered) -> Remembered {
        self.0.handlers.iter().for_each(|handler| check_for(handler).remember(node, now, &mut remembered));
        remembered
    }

    pub fn add_live_reads(&self, node: &Node, fleet: &Fleet, recheck: &mut Recheck) {
        self.0.handlers.iter().for_each(|handler| check_for(handler).add_live_reads(node, fleet, recheck));
    }
}

/// The DaemonSet that the agent's handler names, if it does not exist.
pub fn missing_daemon_set<'a>(agent: &'a Agent, fleet: &Fleet) -> Option<&'a ObjectName> {
    match &agent.handlers.first {
        first @ Handler::DaemonSet(name) if check_for(first).daemon_sets(fleet).is_empty() => Some(name),
        _ => None,
    }
}

/// What the cluster lacks, if that keeps the agent from being assessed anywhere.
pub fn why_unknown(agent: &Agent, fleet: &Fleet) -> Option<String> {
    if let Some(name) = missing_daemon_set(agent, fleet) {
        return Some(format!("DaemonSet {name} does not exist"));
    }
    let mut kinds = agent.handlers.iter().filter_map(Handler::kind);
    Some(match kinds.find(|kind| fleet.gap(*kind) == Some(Gap::NotServed))? {
        Kind::ResourceSlice => {
            "the cluster serves no ResourceSlices of resource.k8s.io/v1, which needs Kubernetes 1.34 with DRA".into()
        }
        kind => format!("the cluster serves no {kind}s"),
    })
}
