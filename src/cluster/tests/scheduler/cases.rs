//! Random nodes, volumes and pods. The amounts come from short lists, so that a pod often fits exactly or just fails to.

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::{
    Object,
    objects::{self, ZONE_LABEL},
};

use crate::cluster::tests::{NAMESPACE, pick};

pub const VOLUMES: usize = 40;
const GPU: &str = "example.com/gpu";
const ZONES: [&str; 2] = ["a", "b"];
const EFFECTS: [&str; 3] = ["NoSchedule", "NoExecute", "PreferNoSchedule"];

/// Gives a value in one case of `odds`.
fn sometimes<T>(random: &mut Rng, odds: u8, value: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u8(..odds) == 0).then(|| value(random))
}

fn several<T>(random: &mut Rng, most: usize, mut value: impl FnMut(&mut Rng, usize) -> T) -> Vec<T> {
    (0..random.usize(1..=most)).map(|index| value(random, index)).collect()
}

pub fn runtime_class() -> Value {
    objects::object("node.k8s.io/v1", "RuntimeClass", "", "sandbox")
        .with(json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "500m", "memory": "512Mi"}}}))
}

pub fn node_name(group: usize, index: usize) -> String {
    format!("node-{group}-{index}")
}

pub fn nodes(random: &mut Rng, group: usize) -> Vec<Value> {
    several(random, 3, |random, index| {
        let allocatable = json!({
            "cpu": pick(random, &["2", "2999m", "4", "6"]),
            "memory": pick(random, &["2Gi", "4G", "4194304Ki", "8Gi"]),
            "ephemeral-storage": "10Gi",
            "pods": pick(random, &["1", "2", "110", "110"]),
            GPU: pick(random, &[None, Some("0"), Some("2"), Some("4")]),
        });
        let labels = json!({
            "group": group.to_string(),
            "disk": pick(random, &[None, Some("ssd"), Some("ssd"), Some("hdd")]),
            "cores": pick(random, &["4", "8", "16", "many"]),
            ZONE_LABEL: (random.u8(..20) > 0).then(|| pick(random, &ZONES)),
        });
        let taint = |random: &mut Rng| {
            [json!({"key": "dedicated", "value": pick(random, &["ml", "web"]), "effect": pick(random, &EFFECTS)})]
        };
        objects::node(&node_name(group, index), "").with(json!({
            "metadata": {"labels": labels},
            "spec": {"taints": sometimes(random, 3, taint), "unschedulable": random.u8(..30) == 0},
            "status": {"capacity": allocatable, "allocatable": allocatable},
        }))
    })
}

fn expression(random: &mut Rng) -> Value {
    let (key, operator, values) = match random.u8(..6) {
        0 => (ZONE_LABEL, "In", vec![pick(random, &ZONES)]),
        1 => ("disk", "In", vec!["ssd", "hdd"]),
        2 => ("disk", "NotIn", vec![pick(random, &["ssd", "hdd"])]),
        3 => ("disk", pick(random, &["Exists", "DoesNotExist"]), vec![]),
        _ => ("cores", pick(random, &["Gt", "Lt"]), vec![pick(random, &["4", "8", "16"])]),
    };
    json!({"key": key, "operator": operator, "values": values})
}

fn term(random: &mut Rng) -> Value {
    json!({"matchExpressions": several(random, 2, |random, _| expression(random))})
}

pub fn volume(random: &mut Rng, index: usize) -> [Value; 2] {
    let [volume, claim] = objects::bound_volume(NAMESPACE, &format!("volume-{index}"), "disk.example.com");
    let zone_label = pick(random, &[ZONE_LABEL, "failure-domain.beta.kubernetes.io/zone"]);
    let reach = match random.u8(..4) {
        0 => json!({}),
        1 => json!({"metadata": {"labels": {zone_label: pick(random, &["a", "b", "a__b"])}}}),
        _ => {
            let terms = several(random, 2, |random, _| term(random));
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})
        }
    };
    [volume.with(reach), claim]
}

fn container(random: &mut Rng, name: String, cpus: &[&str]) -> Value {
    let amounts = json!({
        "cpu": pick(random, cpus),
        "memory": pick(random, &[None, Some("256Mi"), Some("0.5Gi"), Some("1Gi"), Some("1e9")]),
        "ephemeral-storage": sometimes(random, 8, |random| pick(random, &["5Gi", "6Gi"])),
    });
    // A limit without a request counts as the request.
    let resources = json!({pick(random, &["requests", "requests", "limits"]): amounts});
    let gpus = json!({"limits": {GPU: sometimes(random, 8, |random| pick(random, &["0", "1", "2"]))}});
    json!({}).with(json!({"name": name, "image": "app:1", "resources": resources.with(gpus)}))
}

fn init_container(random: &mut Rng, index: usize) -> Value {
    let name = format!("init-{index}");
    if random.bool() {
        container(random, name, &["250m", "500m"]).with(json!({"restartPolicy": "Always"}))
    } else {
        container(random, name, &["100m", "1500m", "2"])
    }
}

fn toleration(random: &mut Rng) -> Value {
    let toleration = match random.u8(..3) {
        0 => json!({"operator": "Exists"}),
        1 => json!({"key": pick(random, &["dedicated", "other"]), "operator": "Exists"}),
        _ => json!({"key": "dedicated", "value": pick(random, &["ml", "web"])}),
    };
    toleration.with(json!({"effect": sometimes(random, 2, |random| pick(random, &EFFECTS))}))
}

fn affinity(random: &mut Rng, group: usize) -> Value {
    let terms = several(random, 3, |random, _| match random.u8(..8) {
        0 => json!({}),
        1 | 2 => {
            let (operator, name) = (pick(random, &["In", "NotIn"]), node_name(group, random.usize(..2)));
            json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]})
        }
        _ => term(random),
    });
    json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}})
}

/// A pod that only the nodes of this group can take.
pub fn pod(random: &mut Rng, app: &str, group: usize) -> Value {
    let cpus = ["0", "250m", "0.5", "1"];
    let volumes = |random: &mut Rng| {
        let first = random.usize(..VOLUMES - 1);
        several(random, 2, |_, index| objects::claimed_volume(&format!("volume-{}", first + index)))
    };
    objects::pod(NAMESPACE, &format!("{app}-{group}"), app, "").with(json!({"spec": {
        "containers": several(random, 2, |random, index| container(random, format!("app-{index}"), &cpus)),
        "initContainers": sometimes(random, 2, |random| several(random, 2, init_container)),
        "resources": sometimes(random, 12, |_| json!({"requests": {"cpu": "3"}})),
        "runtimeClassName": sometimes(random, 5, |_| "sandbox"),
        "nodeSelector": {"group": group.to_string(), "disk": sometimes(random, 8, |_| "ssd")},
        "affinity": sometimes(random, 4, |random| affinity(random, group)),
        "tolerations": sometimes(random, 2, |random| several(random, 2, |random, _| toleration(random))),
        "volumes": sometimes(random, 4, volumes),
    }}))
}
