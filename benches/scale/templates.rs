//! One realistic object of each kind. Runs of one letter are placeholders for numbers.

use serde_json::{Value, json};
use testbed::{Object, objects};

pub const NODE: &str = "nnnnn";
pub const ZONE: &str = "zzz";
pub const POOL: &str = "vvv";
pub const TEAM: &str = "qqq";
pub const WORKLOAD: &str = "jjjjj";
pub const POD: &str = "xxxxxx";

const LONG_AGO: &str = "2024-01-01T00:00:00Z";

pub fn node_name() -> String {
    format!("ip-10-0-{NODE}.eu-west-1.compute.internal")
}

fn digest(seed: usize) -> String {
    format!("{:016x}", seed.wrapping_add(1).wrapping_mul(0x9e37_79b9)).repeat(4)
}

pub fn node() -> Value {
    let resources = json!({
        "cpu": "64", "memory": "263921384Ki", "ephemeral-storage": "524275692Ki", "pods": "110",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0", "nvidia.com/gpu": "8",
    });
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "KernelDeadlock", "Ready"].map(|kind| {
        json!({
            "type": kind, "status": if kind == "Ready" { "True" } else { "False" }, "reason": "KubeletIsWell",
            "message": "kubelet is posting its status", "lastHeartbeatTime": LONG_AGO, "lastTransitionTime": LONG_AGO,
        })
    });
    let image = |index| {
        let name = format!("registry.example.com/platform/image-{index}");
        json!({"names": [format!("{name}@sha256:{}", digest(index)), format!("{name}:1.2.3")], "sizeBytes": 123_456_789})
    };
    objects::node(&node_name(), &format!("zone-{ZONE}")).with(json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64", "kubernetes.io/arch": "amd64",
                "node.kubernetes.io/instance-type": "large", "topology.kubernetes.io/region": "eu-west-1",
                "pool": format!("pool-{POOL}"),
            },
            "annotations": {"node.alpha.kubernetes.io/ttl": "0", "volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"providerID": format!("example:///zone-{ZONE}/i-0123456789ab{NODE}")},
        "status": {
            "capacity": resources, "allocatable": resources, "conditions": conditions,
            "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}, {"type": "Hostname", "address": node_name()}],
            "images": (0..20).map(image).collect::<Vec<_>>(),
            "nodeInfo": {
                "bootID": format!("8b1f6c1e-5d0a-4c55-9f0e-0000000{NODE}"), "kernelVersion": "6.1.0", "osImage": "Linux",
                "containerRuntimeVersion": "containerd://2.0.0", "kubeletVersion": "v1.34.3",
                "operatingSystem": "linux", "architecture": "amd64",
            },
        },
    }))
}

pub fn node_lease() -> Value {
    objects::object("coordination.k8s.io/v1", "Lease", "kube-node-lease", &node_name())
        .with(json!({"spec": {"holderIdentity": node_name(), "leaseDurationSeconds": 40}}))
}

pub fn custom_node_crd() -> Value {
    let name = "customnoderesources.node.katalyst.kubewharf.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    objects::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", name).with(json!({"spec": {
        "group": "node.katalyst.kubewharf.io",
        "scope": "Cluster",
        "names": {"kind": "CustomNodeResource", "plural": "customnoderesources"},
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
    }}))
}

pub fn custom_node() -> Value {
    objects::object("node.katalyst.kubewharf.io/v1alpha1", "CustomNodeResource", "", &node_name())
        .with(json!({"spec": {}, "status": {"resources": {"allocatable": {"cpu": "12", "memory": "48Gi"}}}}))
}

pub fn pod_template(app: &str) -> Value {
    let variable = |index| json!({"name": format!("SETTING_{index}"), "value": format!("value-{index}-of-{app}")});
    json!({
        "metadata": {
            "labels": {"app": app, "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "7d9c6b5f84"},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": digest(0)},
        },
        "spec": {
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "volumes": [{"name": "config", "configMap": {"name": app}}],
            "containers": [{
                "name": "main",
                "image": format!("registry.example.com/{app}:1.2.3"),
                "env": (0..3).map(variable).collect::<Vec<_>>(),
                "ports": [{"name": "http", "containerPort": 8080}],
                "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
                "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
                "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}],
            }],
        },
    })
}

/// A pod of a ReplicaSet or a DaemonSet, as its controller would make it.
pub fn pod(owner: &Value, name: &str) -> Value {
    let pod = objects::object("v1", "Pod", owner.text("/metadata/namespace"), name)
        .with(owner["spec"]["template"].clone())
        .with(
            json!({"metadata": {"annotations": {"cni.example.com/sandbox": POD}}, "spec": {"nodeName": node_name()}}),
        );
    let pod = objects::owned_by(pod, owner);
    if owner["kind"] != "DaemonSet" {
        return pod;
    }
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name()]}]}]);
    pod.with(json!({
        "metadata": {"labels": {"controller-revision-hash": "5f6d7c8b9"}},
        "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}},
    }))
}

pub fn pod_status(pod: &Value) -> Value {
    let kinds = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let image = pod.text("/spec/containers/0/image");
    json!({"status": {
        "phase": "Running", "hostIP": "10.0.0.1", "podIP": "10.1.0.1", "startTime": LONG_AGO,
        "conditions": kinds.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": LONG_AGO})),
        "containerStatuses": [{
            "name": "main", "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": LONG_AGO}},
            "image": image, "imageID": format!("{image}@sha256:{}", digest(1)),
            "containerID": format!("containerd://{}{POD}", &digest(2)[POD.len()..]),
        }],
    }})
}

/// As the disruption controller would count it, which leaves the peer nothing to write.
pub fn disruption_budget_status(replicas: usize) -> Value {
    json!({"status": {
        "observedGeneration": 1, "disruptionsAllowed": 1,
        "expectedPods": replicas, "currentHealthy": replicas, "desiredHealthy": replicas - 1,
        "conditions": [{
            "type": "DisruptionAllowed", "status": "True", "reason": "SufficientPods", "message": "",
            "observedGeneration": 1, "lastTransitionTime": LONG_AGO,
        }],
    }})
}
