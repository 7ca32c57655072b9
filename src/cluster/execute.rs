//! Sends each of the core's requests to the API server once, with a deadline.

pub mod claims;
mod outcome;
pub mod placeholder;
mod read;
pub mod repair;
mod taints;

use http::Method as Verb;
use kube::Client;
pub(super) use outcome::classify;
use serde_json::{Value, json};

use super::{
    Failure, MIGRATION_JOBS, PODS,
    api::{self, MERGE_PATCH, STRATEGIC_PATCH},
    budget,
    crd::job::PodMigrationJobStatus,
};
use crate::{
    model::{Method, Object, Time, inert},
    pass::{Outcome, REPLY_DEADLINE, RemovePod, Reply, Request, WriteJob},
};

pub async fn execute(client: &Client, request: Request) -> Reply {
    match request {
        Request::SetTaints(request) => {
            let outcome = outcome_of(taints::set(client, &request)).await;
            Reply::SetTaints(request, outcome)
        }
        Request::RemovePod(request) => {
            let outcome = outcome_of(remove_pod(client, &request)).await;
            Reply::RemovePod(request, outcome)
        }
        Request::WriteJob(request) => {
            let outcome = outcome_of(write_job(client, &request)).await;
            Reply::WriteJob(request, outcome)
        }
        Request::ReadJobPod(request) => {
            let pod = with_deadline(budget::read_pod(client, &request.pod)).await;
            Reply::ReadJobPod(request, pod)
        }
        Request::WriteBudget(request) => {
            let outcome = outcome_of(budget::swap_status(client, &request)).await;
            Reply::WriteBudget(request, outcome)
        }
        Request::ReadReserved(request) => {
            let pod = with_deadline(budget::read_pod(client, &request.pod)).await;
            Reply::ReadReserved(request, pod)
        }
        Request::Recheck(request) => {
            let objects = with_deadline(read::recheck(client, &request)).await;
            Reply::Recheck(request, objects)
        }
        Request::Repair(request) => {
            let answer = with_deadline(repair::execute(client, &request)).await;
            Reply::Repair(request, answer)
        }
        Request::ReadClaims(request) => {
            let bindings = with_deadline(claims::read(client, &request)).await;
            Reply::ReadClaims(request, bindings)
        }
        Request::WritePlaceholder(request) => {
            let outcome = outcome_of(placeholder::write(client, &request)).await;
            Reply::WritePlaceholder(request, outcome)
        }
        Request::ReadScale(request) => {
            let replicas = with_deadline(read::scale(client, &request)).await.flatten();
            Reply::ReadScale(request, replicas)
        }
    }
}

async fn with_deadline<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Outcome> {
    api::within(REPLY_DEADLINE, call).await.map_err(classify)
}

async fn outcome_of(call: impl Future<Output = Result<(), Failure>>) -> Outcome {
    with_deadline(call).await.err().unwrap_or(Outcome::Done)
}

async fn remove_pod(client: &Client, request: &RemovePod) -> Result<(), Failure> {
    let url = PODS.within(&request.pod.namespace).url_of(&request.pod.name);
    match request.method {
        Method::Evict => {
            api::write(client, Verb::POST, &format!("{url}/eviction"), api::JSON, &eviction(request)).await
        }
        Method::Delete => {
            let patch = disruption_target(request);
            api::write(client, Verb::PATCH, &format!("{url}/status"), STRATEGIC_PATCH, &patch).await?;
            api::write(client, Verb::DELETE, &url, api::JSON, &delete_options(request)).await
        }
    }
}

pub(super) fn eviction(request: &RemovePod) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": request.pod.namespace, "name": request.pod.name},
        "deleteOptions": delete_options(request),
    })
}

fn delete_options(request: &RemovePod) -> Value {
    json!({"preconditions": {"uid": request.uid}, "gracePeriodSeconds": request.grace_seconds})
}

/// Builds the condition that an eviction would set, which Job failure policies read. The UID protects a new pod with
/// the same name.
fn disruption_target(request: &RemovePod) -> Value {
    json!({
        "metadata": {"uid": request.uid},
        "status": {"conditions": [{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "DeletionByFleetwarden",
            "message": inert(&request.message),
            "lastTransitionTime": Time::from(jiff::Timestamp::now()).whole_seconds(),
        }]},
    })
}

async fn write_job(client: &Client, request: &WriteJob) -> Result<(), Failure> {
    let url = MIGRATION_JOBS.within(&request.job.namespace).url_of(&request.job.name);
    let unchanged = json!({"uid": request.uid, "resourceVersion": request.version});
    match &request.status {
        Some(status) => {
            let patch = json!({"metadata": unchanged, "status": PodMigrationJobStatus::from(status)});
            match api::patch(client, &format!("{url}/status"), MERGE_PATCH, &patch, MIGRATION_JOBS.decode).await? {
                Object::MigrationJob(stored) if stored.status == *status => Ok(()),
                _ => Err(Failure::status_not_stored()),
            }
        }
        None => api::write(client, Verb::DELETE, &url, api::JSON, &json!({"preconditions": unchanged})).await,
    }
}
