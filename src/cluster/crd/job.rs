//! The PodMigrationJob resource. Its doc comments are what `kubectl explain` shows.

use std::ops::Not;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{JobPhase, JobStatus, RoomPolicy};

/// Which pod to evict, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "fleetwarden.io",
    version = "v1alpha1",
    kind = "PodMigrationJob",
    doc = "Asks fleetwarden to evict one pod of this namespace, within the arbiter's limits and the pod's budgets.",
    namespaced,
    status = "PodMigrationJobStatus",
    category = "fleetwarden",
    printcolumn = r#"{"name": "Pod", "type": "string", "jsonPath": ".spec.podRef.name"}"#,
    printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".status.node"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PodMigrationJobSpec {
    /// The pod, in the job's own namespace. It cannot be changed.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "podRef cannot be changed; create another job",
    }]))]
    pub pod_ref: PodRef,
    /// Replaces the pod's own grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX), extend("x-kubernetes-validations" = [{
        "rule": "self >= 0",
        "message": "gracePeriodSeconds cannot be negative",
    }]))]
    pub grace_period_seconds: Option<i32>,
    /// How long after its creation the job gives up, such as 90s, 30m or 1h30m. The default is 30m.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?$') && self.matches('[1-9]')",
        "message": "ttl must be a duration above zero in whole hours, minutes and seconds, such as 90s, 30m or 1h30m",
    }]))]
    pub ttl: Option<String>,
    /// Keeps the job from starting. Its ttl still runs.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub paused: bool,
    /// Evicts the pod even if it has a hostPath volume or a disk-backed emptyDir.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub include_local_storage: bool,
    /// Evicts the pod even if no controller would recreate it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub include_bare_pods: bool,
    /// Evicts a Ready pod even if that fails its batch Job for good.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub include_last_attempt: bool,
    /// With check, the pod goes only if its replacement fits. With reserve, a placeholder secures the room first. If the
    /// controller's arbiter.room is more careful, that applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("enum" = ["ignore", "check", "reserve"]))]
    pub room: Option<RoomPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodRef {
    /// The pod's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Spares a later pod of the same name. Without it, the job means the pod that it first finds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub uid: Option<String>,
}

/// What has become of the job. Every field is always written, so that a patch clears the unset ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(description = "What has become of the job.")]
pub struct PodMigrationJobStatus {
    /// Pending while it waits, Running while the pod is being removed, then Succeeded or Failed.
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["Pending", "Running", "Succeeded", "Failed"]))]
    pub phase: JobPhase,
    /// Why the job is in this phase, in one CamelCase word.
    #[serde(default)]
    pub reason: String,
    /// The reason as a sentence, with names and numbers.
    #[serde(default)]
    pub message: String,
    /// The pod that the job means, recorded before acting.
    pub pod_uid: Option<String>,
    /// The node that the pod was on.
    pub node: Option<String>,
    /// When the job succeeded or failed.
    #[schemars(extend("format" = "date-time"))]
    pub finished_at: Option<String>,
}

impl From<&JobStatus> for PodMigrationJobStatus {
    fn from(status: &JobStatus) -> Self {
        Self {
            phase: status.phase,
            reason: status.reason.clone(),
            message: status.message.clone(),
            pod_uid: status.pod_uid.clone().map(Into::into),
            node: status.node.as_deref().map(Into::into),
            finished_at: status.finished_at.map(|time| time.to_string()),
        }
    }
}
