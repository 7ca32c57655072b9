//! What the cluster cannot tell us, as ConfigMap `fleetwarden-state` stores it.
//!
//! These are stored formats: add fields with defaults, and never change the name under which one is stored.

mod controls;
mod pools;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::{
    controls::{Controls, Pause, Release, Released, Reset, ResetTarget},
    pools::{PoolRenames, SavedPool},
};
use crate::model::{
    Action, Fingerprints, Name, ObjectName, Scope, Time, Uid,
    claim::Maintenance,
    repair::{AgentRef, TriedStep},
};

/// What the next leader must know. Each list is bounded, and with names of usual length the whole
/// stays under 700 KiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub drains: Vec<SpentDrain>,
    #[serde(rename = "flights")]
    pub in_flight: Vec<SavedEviction>,
    pub paced: Vec<PacedWorkload>,
    /// Until when an evicted pod's replacement may still need the room that it was promised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room_promised_until: Option<Time>,
    pub brakes: Vec<SavedBrake>,
    /// The brakes of pools, restarts and repairs, which the first release could not read among `brakes`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more_brakes: Vec<SavedBrake>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<SavedPool>,
    pub relapses: Vec<SavedRelapses>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent_taints: Vec<SavedTaints>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<SavedResource>,
    /// Pods whose eviction was refused, and which must never be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Uid>,
    /// Set once `refused` has overflowed: every pod created until then counts as refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_created_until: Option<Time>,
    #[serde(rename = "excuses", skip_serializing_if = "Vec::is_empty")]
    pub in_maintenance: Vec<SavedMaintenance>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<SavedDoubt>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evicted_workloads: Vec<EvictedWorkload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boots: Option<SavedBoots>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repairs: Vec<SpentDrain>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tried_steps: Vec<SavedSteps>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub step_failures: Vec<StepFailures>,
    /// The time of the last reset that the relapses and resources above already show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reset_until: Option<Time>,
}

impl Ledger {
    /// The format of the state ConfigMap.
    pub const VERSION: u32 = 1;

    /// How many drains or repairs the ledger has room for.
    pub fn most_per_hour(action: Action) -> usize {
        if action == Action::Repair { 500 } else { 1500 }
    }
}

/// A node whose drain or repair began within the last hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpentDrain {
    pub node: Uid,
    pub agents: Vec<Name>,
    /// The pools whose cap it counts towards, wherever the node is now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<Name>,
    pub at: Time,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

/// A pod that was admitted, and whose removal may have been sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedEviction {
    pub pod: ObjectName,
    pub uid: Uid,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<Uid>,
    /// The pod was admitted for a delete, so no eviction of it can have been refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes: bool,
}

/// A workload's last eviction, kept for `workloadInterval`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PacedWorkload {
    pub workload: Uid,
    pub at: Time,
}

/// A disrupted scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedBrake {
    pub action: Action,
    #[serde(flatten)]
    pub scope: Scope,
    /// The longest recovery that one of its failures needs.
    #[serde(rename = "linger", with = "humantime_serde")]
    pub recovery_wait: Duration,
    /// Until then, a new leader would mistake the failures on young nodes for slow starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starting_until: Option<Time>,
}

/// How often a failing agent has relapsed, which sets its wait for recovery.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedRelapses {
    pub node: Uid,
    pub agent: Name,
    pub count: u8,
}

/// When a node was last tainted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedTaints {
    pub node: Name,
    pub uid: Uid,
    pub at: Vec<Time>,
    /// A taint has been removed since the last of those times.
    pub is_lifted: bool,
}

/// A resource that a failing node is expected to have, even if its capacity has fallen since.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedResource {
    pub node: Uid,
    pub resource: Name,
    /// The highest capacity that the node had. `None` means only that it had some.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<u64>,
}

/// A failure that began after its node was cordoned or claimed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedMaintenance {
    pub node: Uid,
    pub agent: Name,
    pub by: Maintenance,
}

/// A tainted node whose countdown to a drain does not run from its taint, as the evidence was doubtful.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedDoubt {
    pub node: Uid,
    pub agent: Name,
    /// `None` while the evidence is still doubtful.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firm_since: Option<Time>,
}

/// A workload that a node's drain has begun to evict, with the pods of it that the drain may still take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvictedWorkload {
    pub node: Uid,
    pub workload: Name,
    pub pods: Vec<Uid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedBoots {
    /// Each node's UID together with its boot ID.
    pub ids: Fingerprints,
    /// A node that was created later is not among the `ids`.
    pub created_until: Time,
    /// The reboots whose startup grace may not have ended.
    pub reboots: Vec<SavedReboot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedReboot {
    pub node: Uid,
    pub at: Time,
}

/// The repair steps that a node has had lately, so that a relapse resumes at the next one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SavedSteps {
    pub node: Uid,
    pub tried: Vec<TriedStep>,
}

/// The nodes that one step has failed to heal since it last healed one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepFailures {
    #[serde(flatten)]
    pub agent: AgentRef,
    pub step: Name,
    pub nodes: Vec<Uid>,
    /// The results until then no longer count.
    pub cleared_at: Time,
}

/// The state ConfigMap as it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredState {
    /// Its resourceVersion.
    pub version: u64,
    pub controls: Controls,
    /// An error, such as a later format, holds everything, and the ConfigMap is left untouched.
    pub ledger: Result<Ledger, String>,
}
