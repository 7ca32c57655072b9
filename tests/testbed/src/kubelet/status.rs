//! The status of a pod, as a kubelet writes it.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use crate::Object;

const BACK_OFF_REASON: &str = "CrashLoopBackOff";

/// The state that all containers of a pod share.
#[derive(Clone, Copy, PartialEq)]
pub enum Containers {
    Ready,
    Unready,
    BackingOff,
    Exited,
}

pub fn restart_count(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0)
}

pub fn is_backing_off(pod: &Value) -> bool {
    pod.text("/status/containerStatuses/0/state/waiting/reason") == BACK_OFF_REASON
}

/// A strategic merge patch of the pod's status. `images` are in the order of its containers.
pub fn patch(pod: &Value, containers: Containers, images: &[&str], restarts: u64) -> Value {
    let now = Time(Timestamp::now());
    let ready = containers == Containers::Ready;
    let state = match containers {
        Containers::Ready | Containers::Unready => json!({"running": {"startedAt": now}}),
        Containers::BackingOff => json!({"waiting": {"reason": BACK_OFF_REASON}}),
        Containers::Exited => json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}}),
    };
    let container = |(spec, image): (&Value, &&str)| {
        json!({
            "name": spec["name"],
            "image": image,
            "imageID": image,
            "ready": ready,
            "started": state["running"].is_object(),
            "restartCount": restarts,
            "state": state,
        })
    };
    let conditions =
        ["Ready", "ContainersReady"].map(|kind| condition(pod, kind, if ready { "True" } else { "False" }));
    json!({
        // A write based on an old view conflicts, and the newer view brings its own.
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": {
            "phase": if containers == Containers::Exited { "Succeeded" } else { "Running" },
            "conditions": conditions,
            "containerStatuses": pod.items("/spec/containers").iter().zip(images).map(container).collect::<Value>(),
        },
    })
}

/// One condition of a pod or a node, for a strategic merge patch. Its transition time moves only if its status does.
pub fn condition(object: &Value, kind: &str, status: &str) -> Value {
    let condition = json!({"type": kind, "status": status});
    if object.items("/status/conditions").iter().any(|old| old["type"] == kind && old["status"] == status) {
        condition
    } else {
        condition.with(json!({"lastTransitionTime": Time(Timestamp::now())}))
    }
}
