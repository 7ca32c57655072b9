//! PodUnavailableBudgets.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;

use super::placement::LabelSelector;
use crate::{
    cluster::crd::budget::{PodUnavailableBudgetSpec, TargetRef},
    model::{
        BudgetBound, BudgetRule, BudgetStatus, BudgetSubject, Name, Object, ObjectName, Owner, PodAmount,
        UnavailableBudget,
    },
};

/// An unreadable spec is stored as an error in the budget, and an unreadable status counts as empty, so that one bad
/// object never fails a list.
pub fn unavailable_budget(json: &[u8]) -> anyhow::Result<Object> {
    let object: Value = serde_json::from_slice(json)?;
    let text = |key: &str| Name::from(object["metadata"][key].as_str().unwrap_or_default());
    Ok(Object::UnavailableBudget(UnavailableBudget {
        name: ObjectName::new(text("namespace"), text("name")),
        uid: text("uid").into(),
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
    use crate::model::PodOperation;

    fn decoded(spec: Value) -> UnavailableBudget {
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "1", "generation": 1});
        let json = json!({"metadata": metadata, "spec": spec, "status": {"disruptedPods": 7}}).to_string();
        let Ok(Object::UnavailableBudget(budget)) = unavailable_budget(json.as_bytes()) else {
            panic!("{json} was not decoded")
        };
        budget
    }

    #[test]
    fn every_operation_is_protected_by_default() {
        let rule = decoded(json!({"selector": {}, "maxUnavailable": "30%"})).rule.unwrap();
        assert_eq!(rule.protects, PodOperation::ALL);
        assert_eq!(rule.bound, BudgetBound::MaxUnavailable(PodAmount::Percent(30)));
    }

    #[test]
    fn a_spec_that_escaped_the_schema_marks_the_budget_invalid_and_does_not_fail_the_list() {
        for (spec, cause) in [
            (json!({"maxUnavailable": 1}), "one of selector and targetRef"),
            (json!({"selector": {}}), "one of maxUnavailable and minAvailable"),
            (json!({"selector": {}, "minAvailable": "101%"}), "0% to 100%"),
            (json!({"selector": {}, "minAvailable": -1}), "0% to 100%"),
            (json!({"selector": 3, "minAvailable": 1}), "invalid type"),
        ] {
            let error = decoded(spec).rule.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_status_that_cannot_be_read_is_not_counted() {
        assert!(!decoded(json!({"selector": {}, "minAvailable": 1})).is_counted());
    }
}
