//! What a pod's status says of one container.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

use super::{
    quantity::Quantity,
    requests::{Amounts, Resources},
};

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
pub struct ContainerStatus {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    state: State,
    #[prost(message, required, tag = "3")]
    #[serde(rename = "lastState")]
    last_state: State,
    #[prost(bool, tag = "4")]
    ready: bool,
    #[prost(int32, tag = "5")]
    #[serde(rename = "restartCount")]
    pub restart_count: i32,
    #[prost(string, tag = "6")]
    image: String,
    #[prost(string, tag = "7")]
    #[serde(rename = "imageID")]
    image_id: String,
    #[prost(string, tag = "8")]
    #[serde(rename = "containerID")]
    pub container_id: String,
    #[prost(btree_map = "string, message", tag = "10")]
    #[serde(rename = "allocatedResources")]
    allocated_resources: BTreeMap<String, Quantity>,
    #[prost(message, required, tag = "11")]
    resources: Resources,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct State {
    #[prost(message, optional, tag = "1")]
    waiting: Option<Waiting>,
    #[prost(message, optional, tag = "3")]
    terminated: Option<Terminated>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct Waiting {
    #[prost(string, tag = "1")]
    reason: String,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    #[prost(int32, tag = "1")]
    exit_code: i32,
    #[prost(string, tag = "3")]
    reason: String,
}

impl ContainerStatus {
    /// What the container holds on its node, which differs from its spec during a resize.
    pub fn held(&self) -> Amounts<'_> {
        Amounts::from(&self.allocated_resources).or_more((&self.resources.requests).into())
    }

    /// Why the container is not ready, such as `container a: CrashLoopBackOff, OOMKilled (exit 137), 14 restarts`.
    pub fn trouble(&self) -> Option<String> {
        if self.ready {
            return None;
        }
        let Self { name, state, last_state, restart_count, .. } = self;
        let present = match &state.waiting {
            Some(waiting) => Some(waiting.reason.clone()),
            None => state.terminated.is_none().then(|| "running, but not ready".into()),
        };
        let exit = state.terminated.as_ref().or(last_state.terminated.as_ref());
        let exit = exit.map(|exit| format!("{} (exit {})", exit.reason, exit.exit_code));
        let restarts = (*restart_count > 0)
            .then(|| format!("{restart_count} restart{}", if *restart_count == 1 { "" } else { "s" }));
        let parts: Vec<String> = [present, exit, restarts].into_iter().flatten().collect();
        Some(format!("container {name}: {}", parts.join(", ")))
    }

    /// False where the runtime's report cannot be compared with `wanted`.
    pub fn runs_other_than(&self, wanted: &str) -> bool {
        if let Some((_, digest)) = wanted.split_once('@') {
            return self.image_id.contains('@') && !self.image_id.ends_with(digest) && !self.image.ends_with(digest);
        }
        let is_tag = !self.image.is_empty() && !self.image.contains("sha256:");
        is_tag && short_name(&self.image) != short_name(wanted)
    }
}

/// Runtimes add the registry, `library/` and `:latest`.
fn short_name(image: &str) -> &str {
    let name = image.rsplit_once('/').map_or(image, |(_, name)| name);
    name.strip_suffix(":latest").unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::cluster::decode::pod;

    #[test]
    fn an_unready_pods_trouble_names_the_container_its_wait_its_last_exit_and_its_restarts() {
        let oom = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        let crashing = json!({"name": "a", "state": waiting("CrashLoopBackOff"), "lastState": oom, "restartCount": 14});
        let (ready, blocked) =
            (json!({"name": "b", "ready": true}), json!({"name": "c", "state": waiting("PodInitializing")}));
        for (init, containers, expected) in [
            (
                json!([ready]),
                json!([ready, crashing]),
                Some("container a: CrashLoopBackOff, OOMKilled (exit 137), 14 restarts"),
            ),
            (
                json!([{"name": "i", "state": waiting("ErrImagePull")}]),
                json!([blocked]),
                Some("container i: ErrImagePull"),
            ),
            (json!([]), json!([{"name": "a", "state": {"running": {}}}]), Some("container a: running, but not ready")),
            (json!([]), json!([ready]), None),
        ] {
            let json = json!({"status": {"initContainerStatuses": init, "containerStatuses": containers}});
            assert_eq!(pod(json.to_string().as_bytes()).unwrap().trouble.as_deref(), expected);
        }
    }
}
