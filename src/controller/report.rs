//! What the controller is doing and why not. It feeds the metrics, `status` and `explain`.
//!
//! A stored format, and the JSON output: add fields with defaults, and never rename one.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Action, Fingerprints, Kind, Name, ObjectName, Reason, Refusal, Scope, Selector, Time, Uid,
        repair::{Stage, StepResult},
    },
    node::Summary,
};
pub use crate::{node::AgentStatus, policy::brake::Disruption};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub at: Time,
    pub leader: Name,
    /// Every action is a dry run, everywhere. `levels` has the narrower ones.
    pub dry_run: bool,
    /// Why the latest configuration was refused; the last good one is in force.
    pub config_error: Option<String>,
    /// Why the API server cannot call the budget webhook, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_error: Option<Name>,
    /// Why the history cannot be written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_error: Option<String>,
    /// The nodes that have been tainted three times within a day.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub relapsing: Vec<Name>,
    /// The pause annotation's value, once no taint or eviction is left in flight.
    pub pause_acknowledged: Option<String>,
    /// The end of each release that the leader knows, by which `release` recognises its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub releases_acknowledged: Vec<Time>,
    pub stale: Vec<Kind>,
    /// Nodes in scope.
    pub nodes: usize,
    /// Of those, the nodes that other systems are working on.
    pub claimed: Vec<ClaimedNodes>,
    /// Nodes that were shut down long ago. They are in no other count.
    pub parked_nodes: usize,
    /// In a dry run, the nodes that still carry a real taint of ours.
    pub really_tainted_nodes: usize,
    pub taint: QueueReport,
    pub evict: QueueReport,
    /// These two are present if some agent has the action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<QueueReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<QueueReport>,
    /// The time of the last reset that the leader has carried out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_acknowledged: Option<Time>,
    /// Held scopes first, then the fleet, agents and pools, then by failing share; at most [`Report::MAX_SCOPES`].
    pub scopes: Vec<ScopeReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outage: Option<Outage>,
    pub agents: Vec<AgentReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolReport>,
    /// For each action, the pools and agents that have limits of their own, and the fleet if it has windows or is
    /// in dry run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<LevelReport>,
    /// Nodes that are due and not acted on.
    pub blocked: Vec<BlockedNodes>,
    /// Nodes that keep a taint which we have tried to remove.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blocked_untaints: Vec<BlockedUntaints>,
    pub draining_nodes: usize,
    pub pods_in_flight: usize,
    pub blocked_pods: Vec<BlockedPods>,
    /// The workloads' pods that drains have had to leave behind, and on how many nodes.
    pub pods_left: Vec<BlockedPods>,
    pub nodes_with_pods_left: usize,
    /// Nodes with a failing or starting agent, a taint of ours or a job. Draining nodes come first, then tainted
    /// ones, then the oldest failures. The list ends at [`Report::MAX_NODES`] nodes or [`Report::MAX_DETAIL_BYTES`].
    pub details: Vec<NodeReport>,
    /// Nodes that did not fit in `details`.
    pub omitted_nodes: usize,
    /// Every agent that is not healthy on a node, in few bytes. `explain` uses it for the omitted nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outlines: Vec<Outline>,
}

impl Report {
    pub const MAX_SCOPES: usize = 200;
    pub const MAX_NODES: usize = Summary::MAX_LISTED;
    /// The most nodes in all `outlines` together. Each takes eight bytes.
    pub const MAX_OUTLINED: usize = 10_000;
    pub const MAX_DETAIL_BYTES: usize = 256 * 1024;

    /// The queues of the actions that are configured.
    pub fn queues(&self) -> impl Iterator<Item = (Action, &QueueReport)> + Clone {
        let all = [Some(&self.taint), self.restart.as_ref(), Some(&self.evict), self.repair.as_ref()];
        Action::ALL.into_iter().zip(all).filter_map(|(action, queue)| Some((action, queue?)))
    }

    /// The holds of every queue in turn.
    pub fn holds(&self) -> impl Iterator<Item = &Refusal> {
        self.queues().flat_map(|(_, queue)| &queue.holds)
    }

    pub fn has_queue(&self, action: Action) -> bool {
        self.queues().any(|(own, _)| own == action)
    }

    /// An action that is not configured has an empty queue.
    pub fn queue(&self, action: Action) -> &QueueReport {
        static EMPTY: LazyLock<QueueReport> = LazyLock::new(QueueReport::default);
        self.queues().find(|(own, _)| *own == action).map_or(&EMPTY, |(_, queue)| queue)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapReport {
    pub used: usize,
    /// `None` is unlimited.
    pub limit: Option<usize>,
}

impl AgentReport {
    /// An earlier release's report has only `daemon_set_missing`.
    pub fn why_unknown(&self) -> Option<&str> {
        self.unknown_because.as_deref().or(self.daemon_set_missing.then_some("its DaemonSet does not exist"))
    }
}

impl CapReport {
    pub fn is_reached(&self) -> bool {
        self.limit.is_some_and(|limit| self.used >= limit)
    }
}

impl QueueReport {
    /// In the order of [`Action::caps`].
    pub fn caps(&self) -> Vec<CapReport> {
        [CapReport { used: self.cap_used, limit: self.cap_limit }].into_iter().chain(self.hourly_cap).collect()
    }
}

impl LevelReport {
    /// In the order of [`Action::caps`].
    pub fn caps(&self) -> Vec<CapReport> {
        [CapReport { used: self.cap_used, limit: self.cap_limit }].into_iter().chain(self.hourly_cap).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueReport {
    /// Everything that holds the whole queue, the most important first.
    pub holds: Vec<Refusal>,
    /// Nodes per second in force now.
    pub rate: f64,
    pub configured_rate: f64,
    pub threshold: f64,
    /// Nodes that are due.
    pub depth: usize,
    /// When the node that has waited longest fell due. A drain waits until no pod that may move is left.
    /// Time outside the maintenance windows does not count.
    pub oldest_due: Option<Time>,
    pub cap_used: usize,
    /// `None` is unlimited.
    pub cap_limit: Option<usize>,
    /// Only for repairs, whose other cap counts the nodes in repair at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hourly_cap: Option<CapReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScopeReport {
    pub action: Action,
    #[serde(flatten)]
    pub scope: Scope,
    pub state: Disruption,
    pub failing: usize,
    pub total: usize,
    /// Disrupted or cooling down, and not released.
    pub held: bool,
    pub cooling_until: Option<Time>,
    pub released_until: Option<Time>,
    /// Present if it differs from the queue's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threshold: Option<f64>,
}

/// The narrowest scope that explains why the brakes are on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    #[serde(flatten)]
    pub scope: Scope,
    pub failing: usize,
    pub total: usize,
    /// Selects a domain's nodes, or else a few of the failing ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<Selector>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionReport {
    pub daemon_set: ObjectName,
    pub images: Option<Name>,
    /// The DaemonSet's template has moved on, as after a rollback.
    pub replaced: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolReport {
    pub name: Name,
    pub nodes: usize,
    pub failing: usize,
    pub tainted: usize,
    pub draining: usize,
}

/// The limits of one action at one level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LevelReport {
    pub action: Action,
    #[serde(flatten)]
    pub scope: Scope,
    /// This level's own keys say so.
    pub dry_run: bool,
    pub nodes_per_second: Option<f64>,
    pub cap_used: usize,
    pub cap_limit: Option<usize>,
    /// Only for repairs, whose other cap counts the nodes in repair at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hourly_cap: Option<CapReport>,
    pub has_windows: bool,
    /// When the next window opens. It is `None` while one is open.
    pub next_window: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentReport {
    pub name: Name,
    pub healthy: usize,
    /// Nodes whose failure has not ended.
    pub failing: usize,
    pub starting: usize,
    pub unknown: usize,
    pub tainted: usize,
    pub oldest_taint: Option<Time>,
    pub daemon_set_missing: bool,
    /// What the cluster lacks, if the agent cannot be assessed anywhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unknown_because: Option<String>,
    /// Present if the agent has `repair`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<AgentRepairs>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentRepairs {
    /// Nodes that are cordoned for a step, or whose step is running.
    pub in_repair: usize,
    /// Failing nodes with no step left.
    pub need_person: usize,
    pub held_steps: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedNodes {
    pub action: Action,
    pub agent: Name,
    pub reason: Reason,
    pub nodes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimedNodes {
    pub system: Name,
    pub nodes: usize,
}

/// The nodes on which one agent has the same status and waits for the same reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub agent: Name,
    pub status: AgentStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Reason>,
    /// By UID.
    pub nodes: Fingerprints,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedUntaints {
    /// Empty for an orphaned taint.
    pub agent: Name,
    pub reason: Reason,
    pub nodes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedPods {
    pub reason: Reason,
    pub pods: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeReport {
    pub name: Name,
    pub uid: Uid,
    /// Without the usual zone label, it is the node's first failure domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Name>,
    /// The agents that are expected on the node.
    pub agents: Vec<AgentOnNode>,
    /// Our taints that belong to no agent, as `key=value:effect`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<String>,
    /// Why removing the orphans has not worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans_blocked: Option<Refusal>,
    /// In a dry run, our taints that are really on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub real_taints: Vec<String>,
    /// The system that is working on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_by: Option<Name>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub parked: bool,
    /// The pods that are being moved or wait to be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodReport>,
    /// The workloads' pods that a drain of this tainted node leaves behind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pods_left: Vec<PodReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<NodeRepair>,
}

/// A node's restarts and repair steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRepair {
    /// The node's cordon is ours.
    pub cordoned: bool,
    pub current: Option<StepUnderWay>,
    /// The steps of this failure, and of the earlier ones that it is a relapse of.
    pub tried: Vec<PastStep>,
    /// Why the last request for the node failed.
    pub error: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepUnderWay {
    pub agent: Name,
    pub step: Name,
    pub stage: Stage,
    /// The object, label or condition, in words.
    pub mark: String,
    /// Present once the step is running.
    pub times_out_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastStep {
    pub agent: Name,
    pub step: Name,
    pub at: Time,
    /// `None` while it runs.
    pub result: Option<StepResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentOnNode {
    pub agent: Name,
    pub status: AgentStatus,
    /// When the failure began; for a healthy agent, when it became so, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// How the agent is failing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<NextStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NextStep {
    pub step: Step,
    /// The name of the repair step, for `Repair` and `Repairing`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// When the step is or was due.
    pub at: Time,
    /// What is in the way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Refusal>,
    /// The step is only reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    Taint,
    Restart,
    Drain,
    /// The drain is under way.
    Draining,
    /// No pod that should move is left.
    Drained,
    /// The drain has done what it can, and has left pods behind.
    #[serde(rename = "podsLeft")]
    #[strum(serialize = "pods left")]
    PodsLeft,
    Repair,
    /// A repair step was sent, and `at` is when it times out.
    Repairing,
    /// No repair step is left.
    #[serde(rename = "needsPerson")]
    #[strum(serialize = "needs a person")]
    NeedsPerson,
    Untaint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodReport {
    pub pod: ObjectName,
    /// `InFlight`, `Terminating`, `Stuck`, or why it waits or stays.
    #[serde(flatten)]
    pub state: Refusal,
}
