//! Small valid objects as JSON. A workload's pods carry its name in label `app`.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// Reading and adjusting an object.
pub trait Object {
    /// Applies a JSON merge patch.
    fn with(self, patch: Value) -> Self;
    /// Merges into the pod, or into the pod template of a workload.
    fn with_pod(self, patch: Value) -> Self;
    /// The string at a JSON pointer; empty if there is none.
    fn text(&self, pointer: &str) -> &str;
    /// The list at a JSON pointer; empty if there is none.
    fn items(&self, pointer: &str) -> &[Value];
    /// Its URL path. Needs `apiVersion` and `kind`, which items of a list lack.
    fn path(&self) -> String;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn node_name(&self) -> &str {
        self.text("/spec/nodeName")
    }

    fn has_condition(&self, kind: &str) -> bool {
        self.items("/status/conditions").iter().any(|each| each["type"] == kind && each["status"] == "True")
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    fn is_available(&self) -> bool {
        self.has_condition("Ready") && !self.is_terminating()
    }

    /// The keys of fleetwarden's taints.
    fn our_taints(&self) -> Vec<&str> {
        let ours = self.items("/spec/taints").iter().filter(|taint| taint["value"] == "fleetwarden");
        ours.map(|taint| taint.text("/key")).collect()
    }
}

impl Object for Value {
    fn with(self, patch: Value) -> Self {
        let Value::Object(patch) = patch else {
            return patch;
        };
        let mut fields = if let Value::Object(fields) = self { fields } else { Default::default() };
        for (key, value) in patch {
            let old = fields.remove(&key).unwrap_or_default();
            if !value.is_null() {
                fields.insert(key, old.with(value));
            }
        }
        fields.into()
    }

    fn with_pod(self, patch: Value) -> Self {
        if self["kind"] == "Pod" { self.with(patch) } else { self.with(json!({"spec": {"template": patch}})) }
    }

    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn path(&self) -> String {
        format!("{}/{}", collection_path(self), self.name())
    }
}

pub(crate) fn collection_path(object: &Value) -> String {
    let api_version = object.text("/apiVersion");
    let root = if api_version == "v1" { "api" } else { "apis" };
    let plural = ApiResource::from_gvk(&GroupVersionKind::gvk("", "", object.text("/kind"))).plural;
    match object.text("/metadata/namespace") {
        "" => format!("/{root}/{api_version}/{plural}"),
        namespace => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

/// Any object. A cluster-scoped one has an empty namespace.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let namespace = (!namespace.is_empty()).then_some(namespace);
    json!({"apiVersion": api_version, "kind": kind}).with(json!({"metadata": {"namespace": namespace, "name": name}}))
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

/// A ConfigMap that holds a fleetwarden configuration.
pub fn config_map(namespace: &str, name: &str, config: &str) -> Value {
    object("v1", "ConfigMap", namespace, name).with(json!({"data": {"config.yaml": config}}))
}

/// A Ready node.
pub fn node(name: &str, zone: &str) -> Value {
    let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
    object("v1", "Node", "", name).with(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", ZONE_LABEL: zone}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }))
}

/// `node-0` and up, dealt in turn to `zone-0` and up.
pub fn nodes(count: usize, zones: usize) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| node(&format!("node-{index}"), &format!("zone-{}", index % zones)))
}

fn pod_template(app: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [{"name": "main", "image": format!("{app}:1")}]},
    })
}

/// A pod with no owner, bound to a node.
pub fn pod(namespace: &str, name: &str, app: &str, node: &str) -> Value {
    object("v1", "Pod", namespace, name).with(pod_template(app)).with(json!({"spec": {"nodeName": node}}))
}

/// Makes `owner`, as the API server returned it, the controller of `object`.
pub fn owned_by(object: Value, owner: &Value) -> Value {
    object.with(json!({"metadata": {"ownerReferences": [{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.name(),
        "uid": owner.uid(),
        "controller": true,
    }]}}))
}

fn workload(kind: &str, namespace: &str, name: &str) -> Value {
    object("apps/v1", kind, namespace, name)
        .with(json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name)}}))
}

/// Tolerates every taint, as agents usually do.
pub fn daemon_set(namespace: &str, name: &str) -> Value {
    workload("DaemonSet", namespace, name).with_pod(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
}

pub fn deployment(namespace: &str, name: &str, replicas: usize) -> Value {
    workload("Deployment", namespace, name).with(json!({"spec": {"replicas": replicas}}))
}

pub fn replica_set(namespace: &str, name: &str, replicas: usize) -> Value {
    workload("ReplicaSet", namespace, name).with(json!({"spec": {"replicas": replicas}}))
}

pub fn stateful_set(namespace: &str, name: &str, replicas: usize) -> Value {
    workload("StatefulSet", namespace, name)
        .with(json!({"spec": {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"}}))
}

/// A PodDisruptionBudget over the pods with label `app`.
pub fn pdb(namespace: &str, name: &str, app: &str, max_unavailable: impl Into<Value>) -> Value {
    object("policy/v1", "PodDisruptionBudget", namespace, name).with(json!({
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": max_unavailable.into()},
    }))
}

/// A PersistentVolume of this CSI driver, and a claim of the same name that the scheduler takes for bound.
pub fn bound_volume(namespace: &str, name: &str, driver: &str) -> [Value; 2] {
    let (modes, size) = (json!(["ReadWriteMany"]), json!({"storage": "1Gi"}));
    let volume =
        json!({"spec": {"accessModes": modes, "capacity": size, "csi": {"driver": driver, "volumeHandle": name}}});
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": name},
    });
    [
        object("v1", "PersistentVolume", "", name).with(volume),
        object("v1", "PersistentVolumeClaim", namespace, name).with(claim),
    ]
}

/// An entry of a pod's `volumes`.
pub fn claimed_volume(claim: &str) -> Value {
    json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
}

/// Binds a ClusterRole to a user, under the user's name.
pub fn cluster_role_binding(user: &str, role: &str) -> Value {
    let group = "rbac.authorization.k8s.io";
    object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", &format!("testbed:{user}")).with(json!({
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
    }))
}

/// A CustomResourceDefinition whose one version, `v1alpha1`, accepts any object.
pub fn loose_crd(group: &str, kind: &str, scope: &str, subresources: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}")).with(
        json!({"spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1alpha1",
                "served": true,
                "storage": true,
                "subresources": subresources,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        }}),
    )
}
