//! The PodUnavailableBudget resource. Its doc comments are what `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::model::{BudgetStatus, Name, PodOperation};

/// Which pods to protect, how many may be unavailable, and from what.
#[expect(clippy::duplicated_attributes, reason = "several columns have one type")]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "fleetwarden.io",
    version = "v1alpha1",
    kind = "PodUnavailableBudget",
    doc = "Limits how many pods of a workload evictions, deletes and in-place updates may make unavailable.",
    namespaced,
    shortname = "pub",
    status = "BudgetStatus",
    printcolumn(name = "Allowed", type_ = "integer", json_path = ".status.unavailableAllowed"),
    printcolumn(name = "Available", type_ = "integer", json_path = ".status.currentAvailable"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".status.desiredAvailable"),
    printcolumn(name = "Total", type_ = "integer", json_path = ".status.totalReplicas"),
    printcolumn(name = "Protecting", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.selector) != has(self.targetRef)", "message": "set exactly one of selector and targetRef"},
    {
        "rule": "has(self.maxUnavailable) != has(self.minAvailable)",
        "message": "set exactly one of maxUnavailable and minAvailable"
    },
]))]
pub struct PodUnavailableBudgetSpec {
    /// The pods, by label. An empty selector matches every pod of the namespace.
    pub selector: Option<PodSelector>,
    /// The pods, by the workload in this namespace that controls them.
    pub target_ref: Option<TargetRef>,
    /// How many pods may be unavailable: a count, or a share such as "30%", which rounds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount_schema")]
    pub max_unavailable: Option<IntOrString>,
    /// How many pods must stay available: a count, or a share such as "70%", which rounds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount_schema")]
    pub min_available: Option<IntOrString>,
    /// The operations that spend the budget.
    #[serde(default = "all_operations")]
    #[schemars(length(min = 1, max = 3), extend("x-kubernetes-list-type" = "set"))]
    pub protect_operations: Vec<PodOperation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    #[schemars(extend("maxProperties" = 64))]
    match_labels: Option<BTreeMap<Name, Name>>,
    #[schemars(length(max = 64))]
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none"
}]))]
struct Expression {
    #[schemars(length(min = 1, max = 317))]
    key: Name,
    operator: Relation,
    #[schemars(length(max = 256))]
    values: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
enum Relation {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// Such as apps/v1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: Name,
    /// Deployment, StatefulSet, ReplicaSet, Job, or any kind that has a scale subresource.
    #[schemars(length(min = 1, max = 63))]
    pub kind: Name,
    #[schemars(length(min = 1, max = 253))]
    pub name: Name,
}

fn all_operations() -> Vec<PodOperation> {
    PodOperation::ALL.to_vec()
}

fn amount_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [{
            "rule": "type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^(100|[0-9]{1,2})%$')",
            "message": "must be a count such as 2, without quotes, or a share from 0% to 100%",
        }],
    })
}
