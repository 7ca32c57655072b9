use serde_json::json;

use super::*;
use crate::{
    cluster::snapshot::decode_object,
    config::{Config, Expect},
    model::{CsiNode, Labels, NodeResource, Object, RoomPolicy},
};

const GPU: &str = "nvidia.com/gpu";

fn daemon_set(name: &str, image: &str) -> Object {
    let (namespace, name) = name.split_once('/').unwrap();
    let pod = json!({"containers": [{"image": image}], "tolerations": [{"operator": "Exists"}]});
    let metadata = json!({"namespace": namespace, "name": name});
    let set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": {"template": {"spec": pod}}});
    decode_object(&set).unwrap().unwrap()
}

fn node(index: usize, labels: Labels, gpus: Option<u8>) -> Object {
    let resource =
        gpus.map(|count| NodeResource { name: GPU.into(), capacity: count.into(), allocatable: count.into() });
    Object::Node(Node {
        name: format!("n{index}").into(),
        labels,
        resources: Vec::from_iter(resource),
        ..Node::default()
    })
}

fn proposed(objects: impl IntoIterator<Item = Object>) -> (Config, String) {
    let Init { text, .. } = propose(&Fleet::from_iter(objects));
    let config = Config::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert!(config.dry_run);
    (config, text)
}

#[test]
fn an_image_identifies_an_agent_under_any_name_and_a_near_miss_does_not() {
    for (image, expected) in [
        ("mirror.example:5000/cilium/cilium:v1.18@sha256:aa", "cilium"),
        ("mirror.example:5000/calico/node", "calico"),
        ("example.org/cilium/cilium-envoy:1", "node-ready"),
        ("example.org/other/node:1", "node-ready"),
        ("example.org/sig-storage/csi-node-driver-registrar:v2", "csi"),
    ] {
        let (config, _) = proposed([node(0, Labels::default(), None), daemon_set("net/agent", image)]);
        assert_eq!(&*config.agents[0].name, expected, "{image}");
    }
}

#[test]
fn the_expected_count_is_one_that_no_healthy_node_falls_short_of() {
    let label = Some(Expect::Label("nvidia.com/gpu.count".into()));
    // Each node's instance type, GPUs and label; then what is expected, and whether the DaemonSet says where.
    type Nodes = [(&'static str, Option<u8>, &'static str); 2];
    let cases: [(Nodes, _, _); 7] = [
        ([("a", Some(8), ""), ("a", Some(7), "")], Some(Expect::Count(8)), true),
        ([("a", Some(4), ""), ("a", Some(1), "")], None, true),
        ([("k3s", Some(8), ""), ("k3s", None, "")], Some(Expect::Count(8)), false),
        ([("a", Some(8), ""), ("retired", Some(0), "")], None, false),
        ([("a", Some(8), "8"), ("a", Some(7), "8")], label.clone(), true),
        ([("a", Some(8), "8"), ("b", Some(1), "1")], label, true),
        ([("a", Some(8), "2"), ("b", Some(4), "1")], None, true),
    ];
    for (nodes, expect, has_daemon_set) in cases {
        let objects = nodes.iter().enumerate().map(|(index, (kind, gpus, count))| {
            let labels = [("node.kubernetes.io/instance-type", *kind), ("nvidia.com/gpu.count", count)];
            node(index, labels.into_iter().collect(), *gpus)
        });
        let (config, text) = proposed(objects.chain([daemon_set("gpu/plugin", "nvidia/k8s-device-plugin")]));
        let (handlers, is_narrowed) =
            (&config.agents[0].handlers, !config.agents[0].node_selector.requirements.is_empty());
        assert_eq!(is_narrowed, matches!(expect, Some(Expect::Count(_))), "{text}");
        assert_eq!(
            (&handlers.resource().unwrap().expect, handlers.rest.len() == 1),
            (&expect, has_daemon_set),
            "{text}"
        );
    }
}

#[test]
fn names_stay_text_and_the_output_stays_within_the_configurations_limits() {
    let long = "a".repeat(57) + "-";
    let values = ["true", "No", "1e3", "007", "null", &format!("{long}bcde"), &format!("{long}bcdf"), "", "a: b\n#"];
    let nodes =
        (0..values.len() * 3).map(|index| node(index, [("agentpool", values[index / 3])].into_iter().collect(), None));
    let known = (0..50).map(|index| daemon_set(&format!("{index}/1.{index}"), "cilium"));
    let (config, text) = proposed(nodes.chain(known).chain([daemon_set("a/x\nagents: []", "other")]));
    let names: Vec<_> = config.pools.iter().map(|pool| &*pool.name).collect();
    assert_eq!(names, ["007", "1e3", "No", &long[..57], &format!("{long}2"), "null", "true"]);
    assert!(text.contains("name: \"No\"") && text.contains("#   a/x\\nagents: []"), "{text}");
    assert_eq!(config.agents.len(), MAX_AGENTS);
}

#[test]
fn an_agent_evicts_only_if_a_pod_that_depends_on_it_is_in_sight() {
    let with_claim = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let with_gpu = json!({"hostNetwork": true, "containers": [{"resources": {"requests": {GPU: "1"}}}]});
    for (mut spec, is_registered, expected) in [
        (json!({"hostNetwork": true}), true, [false, false, false]),
        (json!({}), true, [true, false, false]),
        (with_claim.clone(), true, [true, true, false]),
        (with_claim, false, [true, false, false]),
        (with_gpu, true, [false, false, true]),
    ] {
        spec["nodeName"] = "n0".into();
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "a", "controller": true});
        let metadata = json!({"namespace": "default", "name": "a-0", "ownerReferences": [owner]});
        let pod = decode_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        let drivers = Vec::from_iter(is_registered.then(|| "ebs.csi.aws.com".into()));
        let (config, text) = proposed([
            node(0, Labels::default(), Some(8)),
            Object::CsiNode(CsiNode { name: "n0".into(), drivers }),
            daemon_set("net/agent", "cilium"),
            daemon_set("disk/agent", "aws-ebs-csi-driver"),
            daemon_set("gpu/plugin", "nvidia/k8s-device-plugin"),
            pod.unwrap().unwrap(),
        ]);
        let [cni, csi, gpu] = [0, 1, 2].map(|index| config.agents[index].evict.as_ref());
        let evicts = [
            cni.map(|rule| rule.pods.using_pod_network),
            csi.map(|rule| rule.pods.using_csi_driver.is_some()),
            gpu.map(|rule| !rule.await_completion.is_zero()),
        ];
        assert_eq!(evicts, expected.map(|evicts| evicts.then_some(true)), "{text}");
        assert_eq!(config.arbiter.room == RoomPolicy::Check, expected.contains(&true), "{text}");
    }
}
