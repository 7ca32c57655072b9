//! Creates and deletes placeholder pods.

use http::Method as Verb;
use kube::Client;
use serde_json::{Map, Value, json};

use super::claims::{self, items};
use crate::{
    cluster::{Failure, PODS, api},
    model::{Fingerprint, Pod, quantity},
    pass::{PlaceholderOp, WritePlaceholder},
};

/// The chart creates this class. Its pods preempt none, and any ordinary pod may preempt them.
pub const PRIORITY_CLASS: &str = "fleetwarden-placeholder";
/// The placeholders for the pods of one owner have the same value.
const SIBLINGS_LABEL: &str = "fleetwarden.io/placeholder-group";
const MAX_TERMS: usize = 256;

pub async fn write(client: &Client, request: &WritePlaceholder) -> Result<(), Failure> {
    let pods = PODS.within(&request.name.namespace);
    match &request.op {
        PlaceholderOp::Create(pod) => {
            let original = claims::read_pod(client, &pod.name, &pod.uid).await?;
            let volumes = claims::volumes(client, &original).await?;
            let placeholder = manifest(request, pod, &original["spec"], &volumes.node_affinity)?;
            api::write(client, Verb::POST, &pods.path, api::JSON, &placeholder).await
        }
        PlaceholderOp::Delete(uid) => {
            // The scheduler frees the room only when the pod is gone, and a placeholder has nothing to shut down.
            let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": 0});
            api::write(client, Verb::DELETE, &pods.url_of(&request.name.name), api::JSON, &options).await
        }
    }
}

/// `spec` is the pod's whole spec, of which only the placement is copied. `volumes` has the terms of each volume.
pub fn manifest(request: &WritePlaceholder, pod: &Pod, spec: &Value, volumes: &[Vec<Value>]) -> Result<Value, Failure> {
    let requests = pod.spec.requests.iter().filter(|(_, amount)| *amount > 0);
    let requests: Map<String, Value> = requests.map(|(name, amount)| (name.into(), quantity(amount).into())).collect();
    let pull_secrets: Vec<Value> = request.settings.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    let siblings = Fingerprint::of_uid(pod.owner_uid().unwrap_or(&pod.uid)).to_string();
    // Replicas that avoid each other cannot share a place, so their placeholders must not either.
    let mut avoided = pod_terms(pod, &spec["affinity"]["podAntiAffinity"]);
    let among_siblings = |term: &Value| json!({"topologyKey": term["topologyKey"], "labelSelector": {"matchLabels": {SIBLINGS_LABEL: siblings}}});
    avoided.extend(Vec::from_iter(avoided.iter().map(among_siblings)));
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": request.name.name,
            "labels": {Pod::PLACEHOLDER_LABEL: "true", SIBLINGS_LABEL: siblings},
            "annotations": {"fleetwarden.io/reserved-for": pod.name.to_string()},
        },
        "spec": {
            "priorityClassName": PRIORITY_CLASS,
            // The API server refuses the pod if the class says otherwise.
            "preemptionPolicy": "Never",
            "activeDeadlineSeconds": WritePlaceholder::LIFETIME.as_secs(),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": pull_secrets,
            "nodeSelector": spec["nodeSelector"],
            "tolerations": spec["tolerations"],
            "affinity": {
                "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": node_terms(pod, spec, volumes)?}},
                "podAffinity": {REQUIRED: pod_terms(pod, &spec["affinity"]["podAffinity"])},
                "podAntiAffinity": {REQUIRED: avoided},
            },
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "placeholder",
                "image": request.settings.image,
                "args": ["placeholder"],
                "resources": {"requests": requests, "limits": limits(&requests)},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        },
    }))
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// Kubernetes demands a limit for each resource that cannot be overcommitted.
fn limits(requests: &Map<String, Value>) -> Map<String, Value> {
    let needs_limit = |name: &str| !matches!(name, "cpu" | "memory" | "ephemeral-storage");
    requests.clone().into_iter().filter(|(name, _)| needs_limit(name)).collect()
}

/// A node must match one term of the pod and one of each volume. A pod can have only one list of terms, so each
/// combination becomes a term.
fn node_terms(pod: &Pod, spec: &Value, volumes: &[Vec<Value>]) -> Result<Vec<Value>, Failure> {
    let elsewhere = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [pod.node]}]});
    let mut terms = vec![elsewhere];
    for choices in spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array().into_iter().chain(volumes)
    {
        if terms.len() * choices.len() > MAX_TERMS {
            return Err(Failure::Impossible(format!("its node affinity would need more than {MAX_TERMS} terms")));
        }
        let both = |a: &Value, b: &Value, key: &str| [items(&a[key]), items(&b[key])].concat();
        let combine = |a, b| json!({"matchExpressions": both(a, b, "matchExpressions"), "matchFields": both(a, b, "matchFields")});
        // An empty term matches no node.
        let choices = choices
            .iter()
            .filter(|it| !(items(&it["matchExpressions"]).is_empty() && items(&it["matchFields"]).is_empty()));
        let combined = choices.flat_map(|choice| terms.iter().map(move |term| combine(term, choice))).collect();
        terms = combined;
    }
    Ok(terms)
}

/// A term that names no namespace means the pod's own, which is not the placeholder's. The API server has already merged
/// `matchLabelKeys` and `mismatchLabelKeys` into the selector.
fn pod_terms(pod: &Pod, affinity: &Value) -> Vec<Value> {
    let copy = |term: &Value| {
        let is_local = items(&term["namespaces"]).is_empty() && term["namespaceSelector"].is_null();
        json!({
            "labelSelector": term["labelSelector"],
            "topologyKey": term["topologyKey"],
            "namespaceSelector": term["namespaceSelector"],
            "namespaces": if is_local { json!([pod.name.namespace]) } else { term["namespaces"].clone() },
        })
    };
    items(&affinity[REQUIRED]).iter().map(copy).collect()
}
