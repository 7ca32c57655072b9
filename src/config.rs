//! The configuration. Whatever [`Config::parse`] returns is valid, and small enough that no
//! arithmetic on it overflows.

mod action;
mod agent;
mod changes;
mod error;
mod limit;
mod root;
mod scope;
mod source;
mod taint;
pub mod values;
pub mod yaml;

use std::{collections::BTreeMap, time::Duration};

pub use error::ConfigError;
pub use limit::{Limit, Share};
pub use scope::OutOfScope;
pub use source::{CONFIG_MAP_KEY, Loaded, MAX_BYTES, read, read_text};
pub use values::parse_duration;

use crate::model::{Kind, Method, Name, ObjectName, QosLevel, Selector, Status, TaintEffect, TaintTarget};

pub const MAX_AGENTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub dry_run: bool,
    pub sync_period: Duration,
    pub stale_after: Duration,
    pub cooldown: Duration,
    pub node_selector: Selector,
    pub failure_domains: Vec<Name>,
    pub taint: TaintQueue,
    pub evict: EvictQueue,
    pub arbiter: Arbiter,
    pub agents: Vec<Agent>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaintQueue {
    pub nodes_per_second: f64,
    pub burst: u32,
    pub disruption_threshold: Share,
    pub max_nodes: Limit,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EvictQueue {
    pub nodes_per_second: f64,
    pub burst: u32,
    pub disruption_threshold: Share,
    pub max_nodes_per_hour: Limit,
}

/// Limits on pods in flight.
#[derive(Clone, Debug, PartialEq)]
pub struct Arbiter {
    pub max_migrating: Limit,
    pub max_migrating_per_node: Limit,
    pub max_migrating_per_namespace: Limit,
    pub max_migrating_per_workload: Limit,
    pub max_unavailable_per_workload: Limit,
    pub workload_interval: Duration,
    pub stuck_after: Duration,
    pub node_fit: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub name: Name,
    pub handler: Handler,
    pub repaired_by: Vec<ObjectName>,
    pub node_selector: Selector,
    pub startup_grace: Duration,
    pub recover_after: Duration,
    pub taint: Option<TaintRule>,
    /// Present only beside a `NoSchedule` taint.
    pub evict: Option<EvictRule>,
}

/// Where an agent's health is read.
#[derive(Clone, Debug, PartialEq)]
pub enum Handler {
    DaemonSet(ObjectName),
    Pods { namespace: Name, selector: Selector },
    Condition { kind: Name, healthy: Status },
    Resource(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaintRule {
    pub after: Duration,
    pub key: Name,
    pub effect: TaintEffect,
    pub target: TaintTarget,
    /// Present exactly when the target is a CustomNodeResource.
    pub qos_level: Option<QosLevel>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EvictRule {
    pub after: Duration,
    pub method: Method,
    /// Whole seconds. `None` leaves the pod its own.
    pub grace_period: Option<Duration>,
    pub pods: PodFilter,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFilter {
    pub selector: Selector,
    pub annotations: BTreeMap<String, String>,
    /// Empty means every namespace.
    pub namespaces: Vec<Name>,
    pub exclude_namespaces: Vec<Name>,
    pub using_resource: Option<Name>,
    pub only_unready: bool,
    pub include_local_storage: bool,
    pub include_bare_pods: bool,
}

impl Config {
    /// Whether this configuration cannot be carried out without reading objects of this kind.
    pub fn needs(&self, kind: Kind) -> bool {
        let mut rules = self.agents.iter().filter_map(|agent| agent.taint.as_ref());
        kind != Kind::CustomNodeResource || rules.any(|rule| rule.target == TaintTarget::CustomNodeResource)
    }
}

/// Every default, and no agent.
impl Default for Config {
    fn default() -> Self {
        Self {
            dry_run: false,
            sync_period: Duration::from_secs(1),
            stale_after: Duration::from_secs(60),
            cooldown: Duration::from_mins(2),
            node_selector: Selector::default(),
            failure_domains: vec!["topology.kubernetes.io/zone".into()],
            taint: TaintQueue {
                nodes_per_second: 0.2,
                burst: 1,
                disruption_threshold: Share::percent(20),
                max_nodes: Limit::Unlimited,
            },
            evict: EvictQueue {
                nodes_per_second: 0.1,
                burst: 1,
                disruption_threshold: Share::percent(20),
                max_nodes_per_hour: Limit::Share(Share::percent(10)),
            },
            arbiter: Arbiter {
                max_migrating: Limit::Count(100),
                max_migrating_per_node: Limit::Count(2),
                max_migrating_per_namespace: Limit::Unlimited,
                max_migrating_per_workload: Limit::Auto,
                max_unavailable_per_workload: Limit::Auto,
                workload_interval: Duration::ZERO,
                stuck_after: Duration::from_mins(1),
                node_fit: false,
            },
            agents: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests;
