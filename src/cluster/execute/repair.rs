//! Sends the requests of restarts and repairs.

mod lease;
pub mod object;

use http::Method;
use kube::Client;
use serde_json::{Value, json};

use super::read;
use crate::{
    cluster::{
        Failure, NODES, PODS,
        api::{self, JSON, MERGE_PATCH, STRATEGIC_PATCH},
    },
    model::{
        Node, Object, Time,
        repair::{Mark, RepairRecord},
    },
    pass::{Cordon, NodeWrite, RepairAnswer, RepairOp, RepairRequest, StepCall},
};

pub async fn execute(client: &Client, request: &RepairRequest) -> Result<RepairAnswer, Failure> {
    match &request.op {
        RepairOp::Recheck(recheck) => return read::recheck(client, recheck).await.map(RepairAnswer::Objects),
        RepairOp::Read(made) => return object::read(client, made, request).await.map(RepairAnswer::Report),
        RepairOp::Write(write) => write_node(client, write, request).await,
        RepairOp::RestartPod(pod, uid) => {
            let url = PODS.within(&pod.namespace).url_of(&pod.name);
            api::write(client, Method::DELETE, &url, JSON, &json!({"preconditions": {"uid": uid}})).await
        }
        RepairOp::Send(call) => send(client, call, request, false).await,
        RepairOp::Probe(call) => send(client, call, request, true).await,
        RepairOp::TimeOut(made) => object::time_out(client, made, request).await,
        RepairOp::Undo(Mark::Object(made)) => object::delete(client, made, request).await,
        RepairOp::Undo(Mark::Condition(kind)) => {
            patch_condition(client, json!({"type": kind, "$patch": "delete"}), request, false).await.map(drop)
        }
        RepairOp::Undo(Mark::Labels(_) | Mark::Deletion) => Ok(()),
    }
    .map(|()| RepairAnswer::Done)
}

fn now() -> Time {
    Time::from(jiff::Timestamp::now()).whole_seconds()
}

/// The query of a create or a patch.
fn query(dry_run: bool) -> &'static str {
    if dry_run { "?fieldValidation=Strict&dryRun=All" } else { "?fieldValidation=Strict" }
}

async fn patch_node(client: &Client, url: &str, content_type: &str, patch: &Value) -> Result<Node, Failure> {
    match api::patch(client, url, content_type, patch, NODES.decode).await? {
        Object::Node(node) => Ok(node),
        _ => Err(Failure::unanswered("the answer is not a Node")),
    }
}

async fn write_node(client: &Client, write: &NodeWrite, request: &RepairRequest) -> Result<(), Failure> {
    let record = write.record.to_annotation();
    let mut patch = json!({"metadata": {"resourceVersion": request.version}});
    patch["metadata"]["annotations"][RepairRecord::ANNOTATION] = json!(record);
    write.labels.iter().for_each(|(key, value)| patch["metadata"]["labels"][&**key] = json!(value));
    let is_added = write.cordon == Cordon::Add;
    if write.cordon != Cordon::Unchanged {
        patch["metadata"]["annotations"][RepairRecord::CORDON_ANNOTATION] = json!(is_added.then_some("true"));
        patch["spec"]["unschedulable"] = json!(is_added.then_some(true));
    }
    let stored = patch_node(client, &NODES.everywhere().url_of(&request.node), MERGE_PATCH, &patch).await?;
    let is_stored = stored.annotation(RepairRecord::ANNOTATION) == record.as_deref()
        && write.labels.iter().all(|(key, value)| stored.labels.get(key) == value.as_deref())
        && (write.cordon == Cordon::Unchanged || stored.unschedulable == is_added);
    let altered = || Failure::NotStored("the server dropped or changed part of our change to the Node".into());
    is_stored.then_some(()).ok_or_else(altered)
}

async fn patch_condition(
    client: &Client,
    condition: Value,
    request: &RepairRequest,
    dry_run: bool,
) -> Result<Node, Failure> {
    let url = format!("{}/status{}", NODES.everywhere().url_of(&request.node), query(dry_run));
    let patch = json!({"metadata": unchanged(request, dry_run), "status": {"conditions": [condition]}});
    patch_node(client, &url, STRATEGIC_PATCH, &patch).await
}

/// A dry run needs no resourceVersion, and would only meet conflicts.
fn unchanged(request: &RepairRequest, dry_run: bool) -> Value {
    if dry_run { json!({"uid": request.uid}) } else { json!({"uid": request.uid, "resourceVersion": request.version}) }
}

async fn send(client: &Client, call: &StepCall, request: &RepairRequest, dry_run: bool) -> Result<(), Failure> {
    match (&call.mark, &call.source) {
        (Mark::Object(made), Some(source)) => object::create(client, made, source, request, dry_run).await,
        (Mark::Condition(kind), _) => {
            let condition = json!({
                "type": kind,
                "status": "True",
                "reason": "RepairRequested",
                "message": "fleetwarden has drained the node, and asks for its repair",
                "lastHeartbeatTime": now(),
                "lastTransitionTime": now(),
            });
            let stored = patch_condition(client, condition, request, dry_run).await?;
            stored
                .condition(kind)
                .map(drop)
                .ok_or_else(|| Failure::NotStored(format!("the server dropped condition {kind}")))
        }
        (Mark::Deletion, _) => {
            let options = json!({"preconditions": unchanged(request, dry_run), "dryRun": dry_run.then_some(["All"])});
            api::write(client, Method::DELETE, &NODES.everywhere().url_of(&request.node), JSON, &options).await
        }
        (Mark::Object(_) | Mark::Labels(_), _) => Ok(()),
    }
}
