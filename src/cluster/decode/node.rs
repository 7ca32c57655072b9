//! Nodes and CustomNodeResources. Only JSON keeps the fields of a taint that we do not know.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{meta::Wire, quantity::Quantity};
use crate::model::{self, CustomNodeResource, Name, Node, NodeResource, Object, Taint, Time, brief};

const MAX_DETAIL_BYTES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Option<Vec<Taint>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    capacity: BTreeMap<String, Quantity>,
    allocatable: BTreeMap<String, Quantity>,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    last_heartbeat_time: Option<Time>,
    last_transition_time: Option<Time>,
}

impl Condition {
    fn detail(&self) -> Option<Name> {
        let parts: Vec<&str> =
            [&self.reason, &self.message].into_iter().map(|part| part.trim()).filter(|it| !it.is_empty()).collect();
        (!parts.is_empty()).then(|| brief(parts.join(": "), MAX_DETAIL_BYTES).into())
    }

    /// The kubelet has no reason of its own for a graceful shutdown, only this message.
    fn reports_shutdown(&self) -> bool {
        match (&*self.kind, &*self.status) {
            ("Ready", "False") => self.message.contains("node is shutting down"),
            ("GracefulNodeShutdownInProgress", "True") => true,
            _ => false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

pub fn node(json: &[u8]) -> Result<Object> {
    let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_slice(json)?;
    let condition = |condition: &Condition| model::Condition {
        kind: condition.kind.as_str().into(),
        status: condition.status.parse().unwrap_or(model::Status::Unknown),
        since: condition.last_transition_time,
        heartbeat: Some(condition.last_heartbeat_time.or(condition.last_transition_time).unwrap_or_default()),
        detail: condition.detail(),
    };
    let resource = |(name, capacity): (&String, &Quantity)| NodeResource {
        name: name.as_str().into(),
        capacity: capacity.amount(),
        allocatable: status.allocatable.get(name).map_or(0.0, Quantity::amount),
    };
    let annotation = |key: &&str| Some(((*key).into(), metadata.annotations.get(*key)?.as_str().into()));
    Ok(Object::Node(Node {
        annotations: Node::KEPT_ANNOTATIONS.iter().filter_map(annotation).collect(),
        shutting_down: status.conditions.iter().any(Condition::reports_shutdown),
        created: metadata.created(),
        deleting: metadata.is_deleting(),
        finalizers: metadata.finalizers.iter().map(|name| name.as_str().into()).collect(),
        name: metadata.name.into(),
        uid: metadata.uid.into(),
        version: metadata.resource_version.into(),
        unschedulable: spec.unschedulable,
        boot_id: status.node_info.boot_id.as_str().into(),
        labels: metadata.labels.iter().collect(),
        taints: spec.taints.unwrap_or_default(),
        conditions: status.conditions.iter().map(condition).collect(),
        resources: status.capacity.iter().map(resource).collect(),
    }))
}

/// Fails on a taint that we could not write back as it was.
pub fn custom_node(json: &[u8]) -> Result<Object> {
    let Wire::<Spec> { metadata, spec, .. } = serde_json::from_slice(json).context("unknown kind of taint")?;
    Ok(Object::CustomNodeResource(CustomNodeResource {
        name: metadata.name.into(),
        uid: metadata.uid.into(),
        version: metadata.resource_version.into(),
        taints: spec.taints.unwrap_or_default(),
    }))
}
