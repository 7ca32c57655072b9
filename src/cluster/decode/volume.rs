//! A pod's volumes, as far as the pod itself tells of them.

use std::collections::BTreeMap;

use prost::Message;
use serde::Deserialize;

use super::meta::Present;

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
pub struct Volume {
    #[prost(string, tag = "1")]
    #[serde(default)]
    name: String,
    #[prost(message, required, tag = "2")]
    #[serde(flatten)]
    source: Source,
}

/// The sources that the kubelet provides itself.
#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(rename_all = "camelCase")]
struct Source {
    #[prost(message, optional, tag = "1")]
    host_path: Option<Present>,
    #[prost(message, optional, tag = "2")]
    empty_dir: Option<EmptyDir>,
    #[prost(message, optional, tag = "6")]
    secret: Option<Present>,
    #[prost(message, optional, tag = "16")]
    #[serde(rename = "downwardAPI")]
    downward_api: Option<Present>,
    #[prost(message, optional, tag = "19")]
    config_map: Option<Present>,
    #[prost(message, optional, tag = "26")]
    projected: Option<Present>,
    #[prost(message, optional, tag = "30")]
    image: Option<Present>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct EmptyDir {
    #[prost(string, tag = "1")]
    medium: String,
}

impl Volume {
    pub fn is_local(&self) -> bool {
        let on_disk = |dir: &EmptyDir| dir.medium != "Memory" && !dir.medium.starts_with("HugePages");
        self.source.host_path.is_some() || self.source.empty_dir.as_ref().is_some_and(on_disk)
    }

    pub fn may_need_driver(&self) -> bool {
        let Source { host_path, empty_dir, secret, downward_api, config_map, projected, image } = &self.source;
        empty_dir.is_none()
            && [host_path, secret, downward_api, config_map, projected, image].iter().all(|it| it.is_none())
    }

    /// Whether the autoscaler's annotations on the pod allow this volume's data to be lost.
    pub fn is_disposable(&self, annotations: &BTreeMap<String, String>) -> bool {
        let names = annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes");
        annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict").is_some_and(|value| value == "true")
            || names.is_some_and(|names| names.split(',').any(|name| name.trim() == self.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::{cluster::decode::pod, model::Claims};

    #[test]
    fn local_storage_is_disposable_only_if_all_of_it_is_marked() {
        let volumes =
            json!([{"name": "a", "emptyDir": {}}, {"name": "b", "hostPath": {}}, {"name": "c", "secret": {}}]);
        for (key, value, expected) in [
            ("safe-to-evict", "true", true),
            ("safe-to-evict", "false", false),
            ("safe-to-evict-local-volumes", "b, a", true),
            ("safe-to-evict-local-volumes", "a,c", false),
        ] {
            let annotations = json!({format!("cluster-autoscaler.kubernetes.io/{key}"): value});
            let json = json!({"metadata": {"annotations": annotations}, "spec": {"volumes": volumes}});
            let spec = pod(json.to_string().as_bytes()).unwrap().spec.clone();
            assert_eq!((spec.local_storage_is_disposable, &spec.volumes), (expected, &Claims::None), "{key}={value}");
        }
    }
}
