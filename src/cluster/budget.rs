//! PodUnavailableBudgets on the API server, and the objects that their webhook needs.

pub mod probe;
pub mod registration;

use kube::Client;
use serde_json::json;

use super::{Failure, PODS, UNAVAILABLE_BUDGETS, api};
use crate::{
    model::{Object, ObjectName, Pod, UnavailableBudget},
    pass::WriteBudget,
};

pub async fn read(client: &Client, name: &ObjectName) -> Result<Option<UnavailableBudget>, Failure> {
    let found = UNAVAILABLE_BUDGETS.within(&name.namespace).get(client, &name.name).await?;
    Ok(if let Some(Object::UnavailableBudget(budget)) = found { Some(budget) } else { None })
}

pub async fn read_pod(client: &Client, name: &ObjectName) -> Result<Option<Pod>, Failure> {
    let found = PODS.within(&name.namespace).get(client, &name.name).await?;
    Ok(if let Some(Object::Pod(pod)) = found { Some(pod) } else { None })
}

/// Replaces the whole status by compare-and-swap. A merge patch would keep expired reservations.
pub async fn swap_status(client: &Client, write: &WriteBudget) -> Result<(), Failure> {
    let url = UNAVAILABLE_BUDGETS.within(&write.budget.namespace).url_of(&write.budget.name) + "/status";
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": write.version},
        {"op": "add", "path": "/status", "value": write.status},
    ]);
    match api::patch(client, &url, api::JSON_PATCH, &patch, UNAVAILABLE_BUDGETS.decode).await? {
        Object::UnavailableBudget(stored) if stored.status == write.status => Ok(()),
        _ => Err(Failure::status_not_stored()),
    }
}
