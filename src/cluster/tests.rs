//! Tests of this module against a real API server.

mod decoding;
mod events;
mod jobs;
mod requests;
mod scheduler;
mod selectors;
mod verdicts;
mod watching;

use anyhow::{Context, Result};
use kube::{Client, CustomResourceExt};
use serde_json::{Value, json};
use testbed::{Cluster, Identity, Object as _, objects};

use super::{Target, connect, crd::job::PodMigrationJob};
use crate::{
    model::{Method, Object, ObjectName, Pod},
    pass::RemovePod,
};

const NAMESPACE: &str = "default";

async fn client_of(identity: &Identity) -> Result<Client> {
    Ok(connect(&Target { kubeconfig: Some(identity.kubeconfig.clone()), ..Target::default() }).await?.client)
}

fn pick<T: Clone>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn job_crd() -> Result<Value> {
    Ok(serde_json::to_value(PodMigrationJob::crd())?)
}

fn job(name: &str, spec: Value) -> Value {
    objects::object("fleetwarden.io/v1alpha1", "PodMigrationJob", NAMESPACE, name).with(json!({"spec": spec}))
}

fn custom_node_crd() -> Value {
    objects::loose_crd("node.katalyst.kubewharf.io", "CustomNodeResource", "Cluster", json!({}))
}

fn custom_node(name: &str, taints: Value) -> Value {
    objects::object("node.katalyst.kubewharf.io/v1alpha1", "CustomNodeResource", "", name)
        .with(json!({"spec": {"taints": taints}}))
}

async fn create_with_status(cluster: &Cluster, object: Value, status: Value) -> Result<Value> {
    let created = cluster.create(object).await?;
    cluster.patch(&format!("{}/status", created.path()), json!({"status": status})).await
}

fn running(ready: &str) -> Value {
    let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": "2024-01-02T03:04:05Z"});
    json!({"phase": "Running", "conditions": [condition]})
}

fn name_of(object: &Value) -> ObjectName {
    ObjectName::new(object.text("/metadata/namespace"), object.name())
}

fn remove_pod(pod: &Value, method: Method) -> RemovePod {
    RemovePod {
        pod: name_of(pod),
        uid: pod.uid().into(),
        method,
        grace_seconds: None,
        message: "its agent failed".into(),
    }
}

fn pods(objects: &[Object]) -> impl Iterator<Item = &Pod> {
    objects.iter().filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
}

fn pod_named<'a>(objects: &'a [Object], name: &str) -> Result<&'a Pod> {
    pods(objects).find(|pod| &*pod.name.name == name).with_context(|| format!("no pod {name}"))
}
