//! Writes an object's taints, and checks that the API server stored them as sent.

use kube::Client;
use serde_json::json;

use crate::{
    cluster::{
        Failure, Served,
        api::{self, MERGE_PATCH},
    },
    model::{Object, Taint},
    pass::SetTaints,
};

/// Taints are an atomic list, so the patch carries the resourceVersion. Otherwise it could erase another writer's
/// taint.
pub async fn set(client: &Client, request: &SetTaints) -> Result<(), Failure> {
    let served = Served::of(request.target);
    let patch = json!({"metadata": {"resourceVersion": request.version}, "spec": {"taints": request.taints}});
    // Strict validation refuses a field that the CRD lacks. Otherwise the taint would be stored without that field.
    let url = served.everywhere().url_of(&request.node) + "?fieldValidation=Strict";
    let stored = match api::patch(client, &url, MERGE_PATCH, &patch, served.decode).await.map_err(name_pruned_fields)? {
        Object::Node(node) => node.taints,
        Object::CustomNodeResource(custom) => custom.taints,
        _ => Vec::new(),
    };
    difference(&request.taints, &stored).map_or(Ok(()), |difference| Err(Failure::NotStored(difference)))
}

fn name_pruned_fields(failure: Failure) -> Failure {
    match &failure {
        // The message begins with the whole object, which would leave no room for the fields.
        Failure::Refused { status, .. }
            if let Some((_, fields)) = status.message.rsplit_once("strict decoding error: ") =>
        {
            Failure::NotStored(format!("the CRD's schema is out of date: {fields}"))
        }
        _ => failure,
    }
}

/// Compares only fleetwarden's taints, because a webhook may change other taints freely.
fn difference(sent: &[Taint], stored: &[Taint]) -> Option<String> {
    let lacks = |taints: &[Taint], taint: &Taint| {
        let is_same =
            |other: &Taint| other.is_same(taint) && (other.time_added.is_some() || taint.time_added.is_none());
        taint.has_our_value() && !taints.iter().any(is_same)
    };
    if let Some(taint) = sent.iter().find(|taint| lacks(stored, taint)) {
        return Some(format!("the server dropped or changed taint {taint}"));
    }
    let kept = stored.iter().find(|taint| taint.has_our_value() && !sent.iter().any(|other| other.is_same(taint)))?;
    Some(format!("the server kept or added taint {kept}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{QosLevel, TaintEffect, Time};

    #[test]
    fn a_stored_taint_differs_if_it_lacks_anything_that_we_rely_on() {
        let bare = Taint::new("fleetwarden.io/cni", Taint::OUR_VALUE, TaintEffect::NoSchedule);
        let sent =
            Taint { time_added: Some(Time::from_secs(1)), qos_level: Some(QosLevel::SharedCores), ..bare.clone() };
        let foreign = Taint::new("dedicated", "gpu", TaintEffect::NoSchedule);
        let differs = |stored: &[Taint]| difference(std::slice::from_ref(&sent), stored).is_some();
        assert!(!differs(&[foreign, Taint { time_added: Some(Time::from_secs(2)), ..sent.clone() }]));
        assert!(differs(&[]));
        assert!(differs(&[Taint { time_added: None, ..sent.clone() }]));
        assert!(differs(&[Taint { qos_level: None, ..sent.clone() }]));
        assert!(difference(&[], &[bare]).is_some_and(|text| text.contains("kept")));
    }
}
