//! The configuration. Whatever [`Config::parse`] returns is valid, and small enough that no
//! arithmetic on it overflows.
//!
//! A key is one field of the structs below. `#[default]` gives its default, and `deserialize_with` names
//! its reader in [`values`]; a `bool`, enum, [`Limit`], [`Share`] or section needs none. The check for
//! unknown keys and the list of settings follow from the field. Rules that span keys are in `agent.rs`
//! and `pool.rs`.

mod agent;
mod changes;
mod deserializer;
mod error;
mod handler;
mod level;
mod limit;
mod pod_filter;
mod pool;
mod scope;
mod source;
mod step;
mod taint;
pub mod values;
mod window;
pub mod yaml;

use std::time::Duration;

pub use error::ConfigError;
pub use handler::{Expect, Handler, Handlers, ResourceRule};
pub use level::Limits;
pub use limit::{Limit, Share};
pub use pod_filter::{IncludeLocalStorage, PodFilter};
pub use scope::OutOfScope;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
pub use source::{CONFIG_MAP_KEY, Loaded, MAX_BYTES, read, read_text};
pub use step::{Manifest, Step, StepAction};
pub use values::parse_duration;
pub use window::Windows;
pub use yaml::{Documents, Field, Parsed};

use crate::model::{Kind, Method, Name, Node, ObjectName, QosLevel, RoomPolicy, Selector, TaintEffect, TaintTarget};

pub const MAX_AGENTS: usize = 32;
pub const MAX_POOLS: usize = 32;

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub dry_run: bool,
    #[default(Duration::from_secs(1))]
    #[serde(deserialize_with = "values::sync_period")]
    pub sync_period: Duration,
    #[default(Duration::from_secs(60))]
    #[serde(deserialize_with = "values::stale_after")]
    pub stale_after: Duration,
    #[default(Duration::from_mins(2))]
    #[serde(deserialize_with = "values::duration")]
    pub cooldown: Duration,
    #[serde(deserialize_with = "values::selector", serialize_with = "changes::quoted")]
    pub node_selector: Selector,
    #[default(vec![Node::ZONE_LABEL.into()])]
    #[serde(deserialize_with = "values::failure_domains")]
    pub failure_domains: Vec<Name>,
    #[default(true)]
    pub history: bool,
    pub taint: TaintQueue,
    pub evict: EvictQueue,
    pub repair: RepairQueue,
    pub arbiter: Arbiter,
    /// A node belongs to the first that matches, or to none.
    #[serde(skip)]
    pub pools: Vec<Pool>,
    #[serde(skip)]
    pub agents: Vec<Agent>,
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintQueue {
    #[default(0.2)]
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: f64,
    #[default(1)]
    #[serde(deserialize_with = "values::burst")]
    pub burst: u32,
    #[default(Share::percent(20))]
    pub disruption_threshold: Share,
    #[default(Limit::Unlimited)]
    pub max_nodes: Limit,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictQueue {
    #[default(0.1)]
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: f64,
    #[default(1)]
    #[serde(deserialize_with = "values::burst")]
    pub burst: u32,
    #[default(Share::percent(20))]
    pub disruption_threshold: Share,
    #[default(Limit::Share(Share::percent(10)))]
    pub max_nodes_per_hour: Limit,
    pub windows: Windows,
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairQueue {
    #[default(0.02)]
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: f64,
    #[default(1)]
    #[serde(deserialize_with = "values::burst")]
    pub burst: u32,
    #[default(Share::percent(20))]
    pub disruption_threshold: Share,
    #[default(Limit::Share(Share::percent(5)))]
    pub max_nodes: Limit,
    #[default(Limit::Share(Share::percent(5)))]
    pub max_nodes_per_hour: Limit,
    pub windows: Windows,
    pub dry_run: bool,
}

/// `name` is required, and `pool.rs` reads it in place of its default.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pool {
    #[serde(skip)]
    pub name: Name,
    #[serde(deserialize_with = "values::selector", serialize_with = "changes::quoted")]
    pub node_selector: Selector,
    pub dry_run: bool,
    pub taint: TaintLimits,
    pub evict: EvictLimits,
    pub repair: RepairLimits,
}

/// The keys of [`TaintQueue`] for a pool or an agent. A key that is not given adds no limit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintLimits {
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: Option<f64>,
    #[serde(deserialize_with = "values::burst")]
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    pub max_nodes: Option<Limit>,
    pub dry_run: bool,
}

/// The keys of [`EvictQueue`] for a pool or an agent. A key that is not given adds no limit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictLimits {
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: Option<f64>,
    #[serde(deserialize_with = "values::burst")]
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    pub max_nodes_per_hour: Option<Limit>,
    pub windows: Windows,
    pub dry_run: bool,
}

/// The keys of [`RepairQueue`] for a pool or an agent. A key that is not given adds no limit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairLimits {
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: Option<f64>,
    #[serde(deserialize_with = "values::burst")]
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    pub max_nodes: Option<Limit>,
    pub max_nodes_per_hour: Option<Limit>,
    pub windows: Windows,
    pub dry_run: bool,
}

/// Limits on pods in flight.
#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Arbiter {
    #[default(Limit::Count(100))]
    pub max_migrating: Limit,
    #[default(Limit::Count(2))]
    pub max_migrating_per_node: Limit,
    #[default(Limit::Unlimited)]
    pub max_migrating_per_namespace: Limit,
    #[default(Limit::Auto)]
    #[serde(deserialize_with = "values::workload_limit")]
    pub max_migrating_per_workload: Limit,
    #[default(Limit::Auto)]
    #[serde(deserialize_with = "values::workload_limit")]
    pub max_unavailable_per_workload: Limit,
    #[serde(deserialize_with = "values::duration")]
    pub workload_interval: Duration,
    #[default(Duration::from_mins(1))]
    #[serde(deserialize_with = "values::duration")]
    pub stuck_after: Duration,
    pub node_fit: bool,
    pub room: RoomPolicy,
    #[serde(deserialize_with = "values::gang_labels")]
    pub gang_labels: Vec<Name>,
}

/// `name` and a handler are required, and `agent.rs` reads them in place of their defaults.
#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Agent {
    #[serde(skip)]
    pub name: Name,
    #[default(Handler::DaemonSet(ObjectName::default()).into())]
    #[serde(rename = "handler", skip_deserializing, serialize_with = "changes::displayed")]
    pub handlers: Handlers,
    #[serde(deserialize_with = "values::repairers")]
    pub repaired_by: Vec<ObjectName>,
    #[serde(deserialize_with = "values::selector", serialize_with = "changes::quoted")]
    pub node_selector: Selector,
    #[default(Duration::from_mins(10))]
    #[serde(deserialize_with = "values::duration")]
    pub startup_grace: Duration,
    #[default(Duration::from_secs(30))]
    #[serde(deserialize_with = "values::duration")]
    pub recover_after: Duration,
    pub dry_run: bool,
    pub taint: Option<TaintRule>,
    /// Present only beside a taint, and a handler that reads pods.
    pub restart: Option<RestartRule>,
    /// Present only beside a `NoSchedule` taint.
    pub evict: Option<EvictRule>,
    /// Present only beside `evict`.
    pub repair: Option<RepairRule>,
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintRule {
    #[default(Duration::from_mins(1))]
    #[serde(deserialize_with = "values::duration")]
    pub after: Duration,
    /// If the file gives none, `agent.rs` sets `fleetwarden.io/<agent>`.
    #[serde(deserialize_with = "values::key")]
    pub key: Name,
    #[default(TaintEffect::NoSchedule)]
    #[serde(deserialize_with = "values::effect")]
    pub effect: TaintEffect,
    #[default(TaintTarget::Node)]
    pub target: TaintTarget,
    /// Present exactly when the target is a CustomNodeResource.
    pub qos_level: Option<QosLevel>,
    /// Its keys stand among this struct's own. See [`deserializer::INLINE`].
    #[serde(rename = "...")]
    pub limits: TaintLimits,
}

#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictRule {
    #[default(Duration::from_mins(10))]
    #[serde(deserialize_with = "values::duration")]
    pub after: Duration,
    #[default(Method::Evict)]
    pub method: Method,
    /// Whole seconds. With `None`, the pod's own grace period applies.
    #[serde(deserialize_with = "values::grace_period")]
    pub grace_period: Option<Duration>,
    /// From the time at which the drain is due.
    #[serde(deserialize_with = "values::duration")]
    pub await_completion: Duration,
    pub pods: PodFilter,
    /// Its keys stand among this struct's own. See [`deserializer::INLINE`].
    #[serde(rename = "...")]
    pub limits: EvictLimits,
}

/// The fleet and the pools pace and brake restarts by their `evict` keys, so only an agent has keys for them.
#[derive(Clone, Debug, PartialEq, SmartDefault, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestartRule {
    /// From the taint. It is less than `evict.after`.
    #[default(Duration::from_mins(2))]
    #[serde(deserialize_with = "values::duration")]
    pub after: Duration,
    #[serde(deserialize_with = "values::rate")]
    pub nodes_per_second: Option<f64>,
    #[serde(deserialize_with = "values::burst")]
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairRule {
    /// At least one, and no two with the same name.
    #[serde(deserialize_with = "step::steps")]
    pub steps: Vec<Step>,
    /// Its keys stand among this struct's own. See [`deserializer::INLINE`].
    #[serde(rename = "...")]
    pub limits: RepairLimits,
}

impl Config {
    /// Whether this configuration cannot be carried out without reading objects of this kind.
    pub fn needs(&self, kind: Kind) -> bool {
        let uses = |agent: &Agent| match kind {
            Kind::CustomNodeResource => {
                agent.taint.as_ref().is_some_and(|rule| rule.target == TaintTarget::CustomNodeResource)
            }
            _ => agent.handlers.iter().any(|handler| handler.kind() == Some(kind)),
        };
        !Kind::OPTIONAL.contains(&kind) || self.agents.iter().any(uses)
    }
}

#[cfg(test)]
mod tests;
