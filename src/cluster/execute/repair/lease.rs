//! The Lease by which the medik8s operators take turns on a node.

use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::Client;
use serde_json::json;

use super::{
    now,
    object::{owner, post},
    query,
};
use crate::{
    cluster::{
        Failure,
        api::{self, JSON, MERGE_PATCH},
        execute::read::get,
        lease::{duration, holder},
    },
    model::{ObjectName, Time},
    pass::RepairRequest,
};

const HOLDER: &str = "fleetwarden";

/// The URLs of the Lease's collection and of the Lease itself. The name is never taken from a node's record.
fn urls(lease: &ObjectName, request: &RepairRequest) -> (String, String) {
    let collection = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", api::escape(&lease.namespace));
    (collection.clone(), format!("{collection}/node-{}", api::escape(&request.node)))
}

pub async fn acquire(
    client: &Client,
    lease: &ObjectName,
    length: Duration,
    request: &RepairRequest,
    dry_run: bool,
) -> Result<(), Failure> {
    let ((collection, url), taken) = (urls(lease, request), MicroTime(Timestamp::now()));
    let mut body = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": lease.name, "ownerReferences": [owner(request)]},
        "spec": {"holderIdentity": HOLDER, "leaseDurationSeconds": length.as_secs(), "acquireTime": taken, "renewTime": taken},
    });
    let Some(Lease { metadata, spec }) = get(client, &url).await? else {
        return post(client, &collection, &body, dry_run).await;
    };
    let spec = spec.unwrap_or_default();
    let until = spec.renew_time.as_ref().map(|renewed| Time::from(renewed.0) + duration(&spec)).unwrap_or_default();
    if let Some(other) = holder(&spec).filter(|holder| *holder != HOLDER && now() < until) {
        return Err(Failure::Impossible(format!("{other} holds Lease {lease} until {}", until.whole_seconds())));
    }
    body["metadata"]["resourceVersion"] = json!(metadata.resource_version);
    api::write(client, Method::PATCH, &(url + query(dry_run)), MERGE_PATCH, &body).await
}

pub async fn release(client: &Client, lease: &ObjectName, request: &RepairRequest) -> Result<(), Failure> {
    let (_, url) = urls(lease, request);
    let found: Option<Lease> = if api::is_name(&lease.namespace) { get(client, &url).await? } else { None };
    let Some(ours) = found.filter(|it| it.spec.as_ref().and_then(holder) == Some(HOLDER)) else { return Ok(()) };
    let options = json!({"preconditions": {"resourceVersion": ours.metadata.resource_version}});
    api::existed(api::write(client, Method::DELETE, &url, JSON, &options).await).map(drop)
}
