//! The objects that repair steps create, which may be of any kind.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::Client;
use serde_json::{Value, json};

use super::{lease, now, query};
use crate::{
    cluster::{
        Failure,
        api::{self, JSON, MERGE_PATCH},
        execute::read::get,
        source::group_path,
    },
    model::{
        brief,
        repair::{ObjectRef, StepObject},
    },
    pass::{ObjectSource, RepairRequest, StepReport},
};

/// Where the API server keeps one kind.
pub struct Resource {
    pub plural: String,
    pub is_namespaced: bool,
}

/// `None` if the cluster does not serve the kind.
pub async fn discover(client: &Client, object: &ObjectRef) -> Result<Option<Resource>, Failure> {
    // A node's record may have been written by its kubelet, so these names cannot be trusted in a URL.
    if !object.api_version.splitn(2, '/').all(api::is_name) {
        return Ok(None);
    }
    let list: Option<APIResourceList> = get(client, &group_path(&object.api_version)).await?;
    let mut resources = list.into_iter().flat_map(|list| list.resources);
    let found = resources.find(|it| it.kind == *object.kind && !it.name.contains('/'));
    Ok(found.map(|it| Resource { plural: it.name, is_namespaced: it.namespaced }))
}

/// The URLs of an object's collection and of the object itself.
struct Urls {
    collection: String,
    object: String,
}

async fn locate(client: &Client, object: &ObjectRef) -> Result<Urls, Failure> {
    let (ObjectRef { api_version, kind, name }, impossible) = (object, |why| Err(Failure::Impossible(why)));
    let Some(Resource { plural, is_namespaced }) = discover(client, object).await? else {
        return impossible(format!("the cluster serves no kind {kind} in {api_version}; its CRD may not be installed"));
    };
    let within = match (is_namespaced, &*name.namespace) {
        _ if !api::is_name(&name.name) => return impossible(format!("{object} has no valid name")),
        (false, "") => String::new(),
        (false, _) => return impossible(format!("a {kind} has no namespace")),
        (true, namespace) if api::is_name(namespace) => format!("/namespaces/{}", api::escape(namespace)),
        (true, _) => return impossible(format!("a {kind} needs metadata.namespace")),
    };
    let collection = format!("{}{within}/{plural}", group_path(api_version));
    Ok(Urls { object: format!("{collection}/{}", api::escape(&name.name)), collection })
}

fn is_ours(found: &Value, made: &StepObject, request: &RepairRequest) -> bool {
    let labels = &found["metadata"]["labels"];
    labels[StepObject::ID_LABEL] == *made.id && labels[StepObject::NODE_LABEL] == request.uid.to_string()
}

/// The object that this step made for this node, with its URL.
async fn find(client: &Client, made: &StepObject, request: &RepairRequest) -> Result<Option<(String, Value)>, Failure> {
    let url = match locate(client, &made.object).await {
        Err(Failure::Impossible(_)) => return Ok(None),
        urls => urls?.object,
    };
    Ok(get(client, &url).await?.filter(|found| is_ours(found, made, request)).map(|found| (url, found)))
}

/// The Node owns the object, so that Kubernetes deletes the object if the node is replaced.
pub(super) fn owner(request: &RepairRequest) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": request.node, "uid": request.uid})
}

pub(super) async fn create(
    client: &Client,
    made: &StepObject,
    source: &ObjectSource,
    request: &RepairRequest,
    dry_run: bool,
) -> Result<(), Failure> {
    let urls = locate(client, &made.object).await?;
    match get(client, &urls.object).await? {
        Some(found) if is_ours(&found, made, request) => return Ok(()),
        Some(_) => return Err(Failure::Impossible(format!("{} exists already, and is not this step's", made.object))),
        None => {}
    }
    let mut body = match source {
        ObjectSource::Manifest(manifest) => manifest.clone(),
        ObjectSource::Template { template, .. } => remediation(client, template, made, request).await?,
    };
    let metadata = &mut body["metadata"];
    (metadata["name"], metadata["ownerReferences"]) = (json!(made.object.name.name), json!([owner(request)]));
    metadata["labels"][StepObject::ID_LABEL] = json!(made.id);
    metadata["labels"][StepObject::NODE_LABEL] = json!(request.uid);

    if let (Some(lease), ObjectSource::Template { lease_for, .. }) = (&made.lease, source) {
        lease::acquire(client, lease, *lease_for, request, dry_run).await?;
    }
    post(client, &urls.collection, &body, dry_run).await?;
    if dry_run {
        // The object does not exist, so these fail with a 404 only if we have the right to make them.
        api::existed(api::write(client, Method::DELETE, &urls.object, JSON, &json!({"dryRun": ["All"]})).await)?;
        if made.lease.is_some() {
            api::existed(
                api::write(client, Method::PATCH, &(urls.object + query(true)), MERGE_PATCH, &json!({})).await,
            )?;
        }
    }
    Ok(())
}

pub async fn post(client: &Client, collection: &str, body: &Value, dry_run: bool) -> Result<(), Failure> {
    match api::write(client, Method::POST, &format!("{collection}{}", query(dry_run)), JSON, body).await {
        // The message names what is missing or in the way, which is not the object that we asked for.
        Err(Failure::Refused { status, .. }) if matches!(status.code, 404 | 409) => {
            Err(Failure::Impossible(status.message))
        }
        result => result,
    }
}

/// The object that NodeHealthCheck would make of this template.
async fn remediation(
    client: &Client,
    template: &ObjectRef,
    made: &StepObject,
    request: &RepairRequest,
) -> Result<Value, Failure> {
    let found: Option<Value> = get(client, &locate(client, template).await?.object).await?;
    let found = found.ok_or_else(|| Failure::Impossible(format!("{template} does not exist")))?;
    Ok(json!({
        "apiVersion": made.object.api_version,
        "kind": made.object.kind,
        "metadata": {"annotations": {"remediation.medik8s.io/node-name": request.node}},
        "spec": found.pointer("/spec/template/spec").unwrap_or(&json!({})),
    }))
}

pub(super) async fn read(client: &Client, made: &StepObject, request: &RepairRequest) -> Result<StepReport, Failure> {
    Ok(find(client, made, request).await?.map_or(StepReport::Absent, |(_, found)| report(&found["status"])))
}

/// Reads the status of a Job, a Pod, a medik8s remediation, or NVSentinel's RebootNode or TerminateNode.
fn report(status: &Value) -> StepReport {
    let conditions = status["conditions"].as_array().into_iter().flatten();
    let find = |kind: &str, value: &str| conditions.clone().find(|it| it["type"] == kind && it["status"] == value);
    // NVSentinel's conditions are also false while it is still at work.
    let is_complete = status["completionTime"].is_string();
    let mut unmet = ["SignalSent", "NodeReady", "NodeTerminated"].into_iter().filter(|_| is_complete);
    let failure = (find("Failed", "True").or(find("Succeeded", "False")))
        .or_else(|| unmet.find_map(|kind| find(kind, "False")))
        .or(Some(status).filter(|_| status["phase"] == "Failed"));
    let is_done = is_complete
        || status["phase"] == "Succeeded"
        || find("Succeeded", "True").or(find("Complete", "True")).is_some();
    match failure {
        Some(failure) => {
            let words: Vec<_> = ["reason", "message"].iter().filter_map(|key| failure[key].as_str()).collect();
            StepReport::Failed(brief(words.join(": "), 200).into())
        }
        None if is_done => StepReport::Done,
        None => StepReport::Working,
    }
}

pub(super) async fn time_out(client: &Client, made: &StepObject, request: &RepairRequest) -> Result<(), Failure> {
    let Some((url, found)) = find(client, made, request).await? else { return Ok(()) };
    let annotations = json!({"remediation.medik8s.io/nhc-timed-out": now()});
    let patch = json!({"metadata": {"uid": found["metadata"]["uid"], "annotations": annotations}});
    api::existed(api::write(client, Method::PATCH, &url, MERGE_PATCH, &patch).await).map(drop)
}

pub(super) async fn delete(client: &Client, made: &StepObject, request: &RepairRequest) -> Result<(), Failure> {
    if let Some((url, found)) = find(client, made, request).await? {
        // Without a policy, a Job's pods would be left behind and could still reboot the node.
        let options = json!({"preconditions": {"uid": found["metadata"]["uid"]}, "propagationPolicy": "Background"});
        api::existed(api::write(client, Method::DELETE, &url, JSON, &options).await)?;
    }
    match &made.lease {
        Some(lease) => lease::release(client, lease, request).await,
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_repairers_status_is_read_as_working_done_or_failed() {
        let with = |kind: &str, value: &str| json!({"conditions": [{"type": kind, "status": value, "reason": "Why"}]});
        let completed = |mut status: Value| {
            status["completionTime"] = "2026-01-01T00:00:00Z".into();
            status
        };
        let failed = StepReport::Failed("Why".into());
        for (status, expected) in [
            (Value::Null, StepReport::Working),
            (json!({"conditions": "none"}), StepReport::Working),
            (with("Succeeded", "Unknown"), StepReport::Working),
            (with("Succeeded", "True"), StepReport::Done),
            (with("Succeeded", "False"), failed.clone()),
            (with("Complete", "True"), StepReport::Done),
            (with("Failed", "True"), failed.clone()),
            (json!({"phase": "Failed", "reason": "Why"}), failed.clone()),
            (with("NodeReady", "False"), StepReport::Working),
            (completed(with("NodeReady", "True")), StepReport::Done),
            (completed(with("NodeReady", "False")), failed),
        ] {
            assert_eq!(report(&status), expected, "{status}");
        }
    }
}
