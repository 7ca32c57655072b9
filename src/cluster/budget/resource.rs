//! The PodUnavailableBudget resource: its schema, and its way into the model.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    cluster::decode::LabelSelector,
    model::{
        BudgetBound, BudgetRule, BudgetStatus, BudgetSubject, Name, Object, ObjectName, Owner, PodAmount, PodOperation,
        UnavailableBudget,
    },
};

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
    selector: Option<PodSelector>,
    /// The pods, by the workload in this namespace that controls them.
    target_ref: Option<TargetRef>,
    /// How many pods may be unavailable: a count, or a share such as "30%", which rounds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount_schema")]
    max_unavailable: Option<IntOrString>,
    /// How many pods must stay available: a count, or a share such as "70%", which rounds up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "amount_schema")]
    min_available: Option<IntOrString>,
    /// The operations that spend the budget.
    #[serde(default = "all_operations")]
    #[schemars(length(min = 1, max = 3), extend("x-kubernetes-list-type" = "set"))]
    protect_operations: Vec<PodOperation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PodSelector {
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
struct TargetRef {
    /// Such as apps/v1.
    #[schemars(length(min = 1, max = 317))]
    api_version: Name,
    /// Deployment, StatefulSet, ReplicaSet, Job, or any kind that has a scale subresource.
    #[schemars(length(min = 1, max = 63))]
    kind: Name,
    #[schemars(length(min = 1, max = 253))]
    name: Name,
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

/// A spec that cannot be read becomes the budget's complaint, and a status that cannot be read
/// counts as none, so that one object never fails a list.
pub fn decode(json: &[u8]) -> anyhow::Result<Object> {
    let object: Value = serde_json::from_slice(json)?;
    let text = |key: &str| Name::from(object["metadata"][key].as_str().unwrap_or_default());
    Ok(Object::UnavailableBudget(UnavailableBudget {
        name: ObjectName::new(text("namespace"), text("name")),
        uid: text("uid"),
        version: text("resourceVersion"),
        generation: object["metadata"]["generation"].as_i64().unwrap_or(1),
        rule: rule(&object["spec"]),
        status: BudgetStatus::deserialize(&object["status"]).unwrap_or_default(),
    }))
}

fn rule(json: &Value) -> Result<BudgetRule, String> {
    let spec = PodUnavailableBudgetSpec::deserialize(json).map_err(|error| error.to_string())?;
    let subject = match (spec.selector, spec.target_ref) {
        (Some(_), None) => {
            let selector = LabelSelector::deserialize(&json["selector"]).map_err(|error| error.to_string())?;
            BudgetSubject::Selector(selector.into())
        }
        (None, Some(TargetRef { api_version, kind, name })) => {
            BudgetSubject::Target(Owner { api_version, kind, name, ..Owner::default() })
        }
        _ => return Err("set exactly one of selector and targetRef".into()),
    };
    let bound = match (spec.max_unavailable, spec.min_available) {
        (Some(most), None) => BudgetBound::MaxUnavailable(amount(most)?),
        (None, Some(least)) => BudgetBound::MinAvailable(amount(least)?),
        _ => return Err("set exactly one of maxUnavailable and minAvailable".into()),
    };
    Ok(BudgetRule { subject, bound, protects: spec.protect_operations })
}

fn amount(value: IntOrString) -> Result<PodAmount, String> {
    let amount = match value {
        IntOrString::Int(count) => (count >= 0).then_some(PodAmount::Count(count)),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%').and_then(|digits| digits.parse().ok());
            percent.filter(|percent| *percent <= 100).map(PodAmount::Percent)
        }
    };
    amount.ok_or_else(|| "the bound must be a count, or a share from 0% to 100%".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decoded(spec: Value) -> UnavailableBudget {
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "1", "generation": 1});
        let json = json!({"metadata": metadata, "spec": spec, "status": {"disruptedPods": 7}}).to_string();
        let Ok(Object::UnavailableBudget(budget)) = decode(json.as_bytes()) else { panic!("{json} was not decoded") };
        budget
    }

    #[test]
    fn every_operation_is_protected_by_default() {
        let rule = decoded(json!({"selector": {}, "maxUnavailable": "30%"})).rule.unwrap();
        assert_eq!(rule.protects, PodOperation::ALL);
        assert_eq!(rule.bound, BudgetBound::MaxUnavailable(PodAmount::Percent(30)));
    }

    #[test]
    fn a_spec_that_escaped_the_schema_is_a_complaint_and_not_a_failed_list() {
        for (spec, complaint) in [
            (json!({"maxUnavailable": 1}), "one of selector and targetRef"),
            (json!({"selector": {}}), "one of maxUnavailable and minAvailable"),
            (json!({"selector": {}, "minAvailable": "101%"}), "0% to 100%"),
            (json!({"selector": {}, "minAvailable": -1}), "0% to 100%"),
            (json!({"selector": 3, "minAvailable": 1}), "invalid type"),
        ] {
            let error = decoded(spec).rule.unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }

    #[test]
    fn a_status_that_cannot_be_read_is_not_counted() {
        assert!(!decoded(json!({"selector": {}, "minAvailable": 1})).is_counted());
    }
}
