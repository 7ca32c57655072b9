//! The controllers that own pods, and their PodDisruptionBudgets.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    meta::{Meta, Wire},
    placement::LabelSelector,
    pod,
};
use crate::model::{DaemonSet, DisruptionBudget, Kind, Object, Owner, Placement, Retries, Workload};

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    selector: LabelSelector,
    template: Wire<pod::Spec>,
}

pub fn daemon_set(json: &[u8]) -> Result<Object> {
    let Wire::<DaemonSetSpec> { metadata, spec: DaemonSetSpec { selector, template }, .. } =
        serde_json::from_slice(json)?;
    Ok(Object::DaemonSet(DaemonSet {
        name: metadata.object_name(),
        deleting: metadata.is_deleting(),
        template_generation: metadata
            .annotations
            .get("deprecated.daemonset.template.generation")
            .map(|text| text.as_str().into()),
        uid: metadata.uid.into(),
        selector: selector.into(),
        template_labels: template.metadata.labels.iter().collect(),
        image_names: template.spec.image_names(),
        placement: Placement { node_name: template.spec.node(), ..template.spec.placement() },
    }))
}

/// The pod template of a workload other than a DaemonSet, of which only `nodeName` is needed.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    spec: TemplateSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TemplateSpec {
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReplicatedSpec {
    replicas: Option<usize>,
    template: Template,
}

/// A Deployment, ReplicaSet or StatefulSet. The items of a list do not say their kind.
pub fn replicated(kind: Kind, json: &[u8]) -> Result<Object> {
    let Wire::<ReplicatedSpec> { metadata, spec, .. } = serde_json::from_slice(json)?;
    Ok(Object::Workload(workload("apps/v1", kind, metadata, spec.replicas.unwrap_or(1), &spec.template)))
}

pub fn workload(api_version: &str, kind: Kind, metadata: Meta, replicas: usize, template: &Template) -> Workload {
    Workload {
        owner: metadata.controller(),
        deleting: metadata.is_deleting(),
        namespace: metadata.namespace.into(),
        identity: Owner {
            api_version: api_version.into(),
            kind: <&str>::from(kind).into(),
            name: metadata.name.into(),
            uid: metadata.uid.into(),
        },
        replicas,
        sets_node_name: !template.spec.node_name.is_empty(),
        retries: Retries::default(),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
    current_healthy: i32,
    desired_healthy: i32,
    expected_pods: i32,
    disrupted_pods: BTreeMap<String, IgnoredAny>,
}

pub fn disruption_budget(json: &[u8]) -> Result<Object> {
    let Wire::<BudgetSpec, BudgetStatus> { metadata, spec, status } = serde_json::from_slice(json)?;
    Ok(Object::DisruptionBudget(DisruptionBudget {
        name: metadata.object_name(),
        uid: metadata.uid.into(),
        selector: spec.selector.map(Into::into),
        always_allow_unhealthy: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        observed: status.observed_generation >= metadata.generation,
        allowed: status.disruptions_allowed,
        current_healthy: status.current_healthy,
        desired_healthy: status.desired_healthy,
        expected_pods: status.expected_pods,
        disrupted: status.disrupted_pods.into_keys().map(Into::into).collect(),
    }))
}
