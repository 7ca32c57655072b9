//! The shipped configurations, beside DaemonSets that are named and placed as their upstreams ship them.

use super::*;
use crate::{
    cluster::snapshot,
    preflight::{Preflight, Severity},
};

/// What breaks one agent on `n0`, and the key of the taint that should follow.
type Failure = (fn(&mut TestEnv), &'static str);

struct Example {
    config: &'static str,
    /// What the upstreams install by default.
    daemon_sets: fn() -> Vec<Value>,
    failures: &'static [Failure],
}

const GPU: Example = Example {
    config: include_str!("../../../config/gpu.yaml"),
    daemon_sets: gpu_pool,
    failures: &[(lose_a_gpu, "fleetwarden.io/gpu"), (hang_the_kernel, "fleetwarden.io/kernel")],
};

const KATALYST: Example = Example {
    config: include_str!("../../../config/katalyst.yaml"),
    daemon_sets: katalyst,
    failures: &[(|env| make_unready(env, "katalyst-colocation-katalyst-agent"), "fleetwarden.io/katalyst-agent")],
};

fn examples() -> Vec<Example> {
    const CILIUM: Failure = (|env| make_unready(env, "cilium"), "fleetwarden.io/cni");
    const EBS: Failure = (|env| make_unready(env, "ebs-csi-node"), "fleetwarden.io/csi");
    vec![
        GPU,
        KATALYST,
        Example { config: include_str!("../../../config/minimal.yaml"), daemon_sets: aws, failures: &[CILIUM] },
        Example { config: include_str!("../../../config/reboot.yaml"), daemon_sets: aws, failures: &[CILIUM] },
        Example { config: include_str!("../../../config/cni-csi.yaml"), daemon_sets: aws, failures: &[CILIUM, EBS] },
    ]
}

fn manifest(namespace: &str, name: &str, app: &str, node_selector: Value, tolerations: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": namespace, "name": name, "uid": format!("uid-{name}")},
        "spec": {
            "selector": {"matchLabels": {"app": app}},
            "template": {
                "metadata": {"labels": {"app": app}},
                "spec": {"nodeSelector": node_selector, "tolerations": tolerations},
            },
        },
    })
}

fn on_every_linux_node(name: &str, tolerations: Value) -> Value {
    manifest("kube-system", name, name, json!({"kubernetes.io/os": "linux"}), tolerations)
}

/// Cilium and the EBS CSI driver tolerate every taint.
fn aws() -> Vec<Value> {
    ["cilium", "cilium-envoy", "ebs-csi-node"]
        .map(|name| on_every_linux_node(name, json!([{"operator": "Exists"}])))
        .into()
}

/// Each of gpu-operator's DaemonSets, with the end of the node label that places it.
const OPERANDS: [(&str, &str); 8] = [
    ("nvidia-driver-daemonset", "driver"),
    ("nvidia-container-toolkit-daemonset", "container-toolkit"),
    ("nvidia-operator-validator", "operator-validator"),
    ("nvidia-device-plugin-daemonset", "device-plugin"),
    ("nvidia-device-plugin-mps-control-daemon", "device-plugin"),
    ("nvidia-mig-manager", "mig-manager"),
    ("gpu-feature-discovery", "gpu-feature-discovery"),
    ("nvidia-dcgm-exporter", "dcgm-exporter"),
];

fn deploy_label(operand: &str) -> String {
    format!("nvidia.com/gpu.deploy.{operand}")
}

fn gpu_pool() -> Vec<Value> {
    let only_gpu = json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    let operand =
        |(name, label)| manifest("gpu-operator", name, name, json!({deploy_label(label): "true"}), only_gpu.clone());
    let any_key =
        json!([{"operator": "Exists", "effect": "NoSchedule"}, {"operator": "Exists", "effect": "NoExecute"}]);
    OPERANDS.map(operand).into_iter().chain([on_every_linux_node("node-problem-detector", any_key)]).collect()
}

fn katalyst() -> Vec<Value> {
    let any_key = json!([{"operator": "Exists", "effect": "NoSchedule"}]);
    vec![
        manifest("katalyst-system", "katalyst-colocation-katalyst-agent", "katalyst-agent", json!({}), any_key),
        manifest("malachite-system", "malachite", "malachite", json!({}), json!([])),
    ]
}

fn healthy_node(name: &str) -> Node {
    let mut labels = json!({
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": "a",
        "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.count": "8",
    });
    OPERANDS.iter().for_each(|(_, operand)| labels[deploy_label(operand)] = "true".into());
    let gpus = json!({"nvidia.com/gpu": "8", "pods": "110"});
    let conditions = json!([{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": "False"}]);
    let json = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "uid": format!("uid-{name}"), "labels": labels},
        "status": {"capacity": gpus, "allocatable": gpus, "conditions": conditions, "nodeInfo": {"bootID": "first"}},
    });
    let Ok(Some(Object::Node(node))) = snapshot::decode_object(&json) else { panic!("{json} is no Node") };
    // No kubelet renews the heartbeats here.
    let conditions = node.conditions.iter().map(|it| Condition { heartbeat: None, ..it.clone() }).collect();
    Node { conditions, ..node }
}

fn pod_of(set: &DaemonSet, node: &str) -> Pod {
    let pod = agent_pod(&set.name.name, node);
    let name = ObjectName::new(set.name.namespace.clone(), pod.name.name.clone());
    Pod { name, labels: set.template_labels.clone(), ..pod }
}

fn lose_a_gpu(env: &mut TestEnv) {
    env.edit_node("n0", |node| node.resources[0].allocatable = 7.0);
}

fn hang_the_kernel(env: &mut TestEnv) {
    env.edit_node("n0", |node| {
        node.conditions.iter_mut().find(|it| &*it.kind == "KernelDeadlock").unwrap().status = Status::True;
    });
}

fn make_unready(env: &mut TestEnv, daemon_set: &str) {
    let set = env.controller().fleet().daemon_sets().find(|set| &*set.name.name == daemon_set).unwrap();
    env.put(Object::Pod(Pod { ready: false, ..pod_of(set, "n0") }));
}

impl Example {
    fn config(&self) -> Config {
        Config { dry_run: false, ..Config::parse(self.config).unwrap() }
    }

    fn daemon_sets(&self) -> Vec<DaemonSet> {
        let decoded = |json: &Value| match snapshot::decode_object(json) {
            Ok(Some(Object::DaemonSet(set))) => set,
            other => panic!("{other:?}"),
        };
        (self.daemon_sets)().iter().map(decoded).collect()
    }

    /// Ten healthy nodes. On `n0` runs an offline pod that uses a GPU.
    fn cluster(&self) -> Vec<Object> {
        let (sets, mut objects) = (self.daemon_sets(), Vec::new());
        for name in (0..10).map(|index| format!("n{index}")) {
            objects.push(Object::Node(healthy_node(&name)));
            objects
                .push(Object::CsiNode(CsiNode { name: name.as_str().into(), drivers: vec!["ebs.csi.aws.com".into()] }));
            objects.extend(sets.iter().map(|set| Object::Pod(pod_of(set, &name))));
        }
        let mut offline = pod("offline-0", "n0", owner("StatefulSet", "offline"));
        offline.annotations = annotation("katalyst.kubewharf.io/qos_level", "reclaimed_cores");
        Arc::make_mut(&mut offline.spec).requests = [("nvidia.com/gpu", 1000)].into_iter().collect();
        objects.extend([workload("StatefulSet", "offline", 1, None), Object::Pod(offline)]);
        objects.into_iter().chain(sets.into_iter().map(Object::DaemonSet)).collect()
    }

    fn env(&self) -> TestEnv {
        let mut env = TestEnv::passive(0, json!({}));
        env.configure(|config| *config = self.config());
        self.cluster().into_iter().for_each(|object| env.put(object));
        env.run(seconds(200));
        env
    }
}

#[test]
fn no_example_keeps_a_recreated_pod_of_its_upstream_off_a_tainted_node() {
    for example in examples() {
        for (fail, key) in example.failures {
            let mut env = example.env();
            assert_eq!(env.tainted(), [0; 0], "{key}");
            fail(&mut env);
            env.run(seconds(360));
            for set in example.daemon_sets() {
                assert_eq!(env.taint_keys("n0"), [*key], "before {} was recreated", set.name);
                let pod = Object::Pod(Pod::clone(env.controller().fleet().pod(&pod_of(&set, "n0").name).unwrap()));
                env.delete(pod.clone());
                env.run(seconds(5));
                assert!(set.placement.suits(&env.node("n0"), |_| false), "{key} keeps {} off", set.name);
                env.put(pod);
                env.run(seconds(30));
            }
        }
    }
}

#[test]
fn with_the_tolerations_that_an_example_advises_the_preflight_finds_nothing() {
    for example in examples() {
        let advised =
            |key: &&str| example.config.contains(&format!("{{key: {key}, operator: Exists, effect: NoSchedule}}"));
        let keys = example.failures.iter().map(|(_, key)| *key).filter(advised);
        let tolerations: Vec<_> = keys.map(|key| Toleration { key: key.into(), ..Toleration::default() }).collect();
        let mut objects = example.cluster();
        for object in &mut objects {
            if let Object::DaemonSet(set) = object {
                set.placement.tolerations.extend(tolerations.clone());
            }
        }
        assert_eq!(Preflight::run(&example.config(), objects, EPOCH).unwrap().findings, []);
    }
}

#[test]
fn without_those_tolerations_the_preflight_asks_for_them_and_for_nothing_else() {
    for example in [GPU, KATALYST] {
        let preflight = Preflight::run(&example.config(), example.cluster(), EPOCH).unwrap();
        assert!(preflight.count(Severity::Problem) > 0);
        assert!(preflight.findings.iter().all(|it| it.check.to_string() == "LockOut"), "{:#?}", preflight.findings);
    }
}

#[test]
fn the_katalyst_example_moves_only_offline_pods_and_needs_no_custom_resource() {
    let mut env = KATALYST.env();
    env.deploy("online", &["n0"]);
    KATALYST.failures[0].0(&mut env);
    env.run(seconds(960));
    assert_eq!(env.removed_pods(), ["offline-0"]);
}
