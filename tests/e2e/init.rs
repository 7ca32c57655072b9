//! `init` and the shipped examples, beside DaemonSets with the names, labels and tolerations of their upstreams.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Chart, Cluster, Object, objects, repository};

use crate::{
    drivers::csi_node,
    fleet::{Fleet, node_path},
    operator::Operator,
};

const NODES: usize = 8;
const GPU_NODES: usize = 3;

/// `name` is `NAMESPACE/NAME`.
fn daemon_set(name: &str, labels: Value, image: &str, placement: &Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or_default();
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}});
    objects::daemon_set(namespace, name).with_pod(pod).with_pod(json!({"spec": placement}))
}

fn daemon_sets() -> Vec<Value> {
    let everywhere = json!({"nodeSelector": {"kubernetes.io/os": "linux"}});
    let gpu = json!([{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]);
    let by_operator = json!({"nodeSelector": {"nvidia.com/gpu.present": "true"}, "tolerations": gpu});
    let windows = json!({"nodeSelector": {"kubernetes.io/os": "windows"}});
    let mut sets = vec![
        daemon_set("kube-system/cilium", json!({"k8s-app": "cilium"}), "example.org/cni:1", &everywhere),
        daemon_set("kube-system/proxy", json!({}), "example.org/kube-proxy:v1.34.0", &everywhere),
        daemon_set("kube-system/ebs-csi-node", json!({}), "example.org/aws-ebs-csi-driver:1", &everywhere),
        daemon_set("kube-system/ebs-csi-node-windows", json!({}), "example.org/aws-ebs-csi-driver:1", &windows),
        daemon_set("kube-system/node-problem-detector", json!({}), "example.org/detector:1", &everywhere),
        daemon_set("default/logs", json!({}), "example.org/logs:1", &json!({"tolerations": []})),
    ];
    let of_operator = "nvidia-driver-daemonset nvidia-container-toolkit-daemonset nvidia-operator-validator \
        nvidia-device-plugin-daemonset nvidia-device-plugin-mps-control-daemon nvidia-mig-manager \
        gpu-feature-discovery nvidia-dcgm-exporter";
    for name in of_operator.split(' ') {
        let has_plugins_image = name.contains("device-plugin") || name.contains("discovery");
        let image =
            if has_plugins_image { "example.org/nvidia/k8s-device-plugin:1" } else { "example.org/nvidia/other:1" };
        sets.push(daemon_set(&format!("gpu-operator/{name}"), json!({}), image, &by_operator));
    }
    sets
}

async fn fill(fleet: &Fleet) -> Result<()> {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    for (index, node) in (0..NODES).map(|index| (index, format!("node-{index}"))) {
        let mut labels = json!({"kubernetes.io/os": "linux", "eks.amazonaws.com/nodegroup": "true"});
        let mut status =
            json!({"conditions": [{"type": "KernelDeadlock", "status": "False", "lastHeartbeatTime": now}]});
        if index < GPU_NODES {
            let of_gpus = json!({"eks.amazonaws.com/nodegroup": "gpu", "nvidia.com/gpu.present": "true", "nvidia.com/gpu.count": "8"});
            let gpus = json!({"nvidia.com/gpu": "8"});
            (labels, status) = (labels.with(of_gpus), status.with(json!({"capacity": gpus, "allocatable": gpus})));
        }
        fleet.patch(&node_path(&node), json!({"metadata": {"labels": labels}})).await?;
        fleet.patch_strategic(&format!("{}/status", node_path(&node)), json!({"status": status})).await?;
        fleet.create(csi_node(&node, "ebs.csi.aws.com")).await?;
    }
    fleet.create(objects::namespace("gpu-operator")).await?;
    for set in fleet.create_all(daemon_sets()).await? {
        let (namespace, on_windows) = (set.text("/metadata/namespace"), set.name().ends_with("windows"));
        let pods = if namespace == "gpu-operator" { GPU_NODES } else { NODES * usize::from(!on_windows) };
        fleet.await_ready_pods(namespace, set.name(), pods).await?;
    }
    let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    fleet
        .create(objects::deployment("default", "trainer", 1).with_pod(json!({"spec": {"containers": [container]}})))
        .await?;
    fleet.await_ready_pods("default", "trainer", 1).await?;
    let volumes = json!([{"name": "data", "csi": {"driver": "ebs.csi.aws.com"}}]);
    let spec = json!({"nodeSelector": {"eks.amazonaws.com/nodegroup": "true"}, "volumes": volumes});
    fleet.create(objects::deployment("default", "db", 1).with_pod(json!({"spec": spec}))).await?;
    fleet.await_ready_pods("default", "db", 1).await.map(drop)
}

/// Runs `init`, and requires the preflight to pass on what it prints.
async fn init(fleet: &Fleet, operator: &Operator, phrases: &[&str]) -> Result<Value> {
    let (text, file) = (operator.expect("init", 0, phrases).await?, fleet.dir().join("config.yaml"));
    std::fs::write(&file, &text)?;
    Operator::new(&fleet.admin)
        .expect(&format!("check {} --cluster", file.display()), 0, &["Dry run", "0 problems"])
        .await?;
    Ok(serde_saphyr::from_str(&text)?)
}

#[tokio::test]
async fn init_proposes_what_passes_the_preflight_and_the_examples_pass_it_too() -> Result<()> {
    let fleet = Fleet::on(Cluster::options().with_workloads().start().await?, NODES).await?;
    let user = fleet.new_user("newcomer").await?;
    let operator = Operator::new(&user);
    init(&fleet, &operator, &["no well-known DaemonSet was recognised", "name: node-ready"]).await?;

    fill(&fleet).await?;
    let phrases = [
        "- {key: fleetwarden.io/nvidia-gpu, operator: Exists, effect: NoSchedule}",
        "run on no node now, so they are left out: # kube-system/ebs-csi-node-windows",
        "Add those that your pods depend on: # default/logs",
    ];
    let config = init(&fleet, &operator, &phrases).await?;
    let names = |list: &str| config.items(list).iter().map(|it| it.text("/name")).collect::<Vec<_>>();
    assert_eq!(names("/agents"), ["cilium", "kube-proxy", "ebs-csi", "nvidia-gpu", "problem-detector", "kernel"]);
    assert_eq!(names("/pools"), ["gpu", "true"]);
    let (gpu, kernel) = (&config["agents"][3], &config["agents"][5]);
    assert_eq!(
        (config.text("/agents/2/csiDriver"), kernel.text("/condition/type")),
        ("ebs.csi.aws.com", "KernelDeadlock")
    );
    assert_eq!(
        (&gpu["resource"]["expect"], gpu.items("/repairedBy").len()),
        (&json!({"label": "nvidia.com/gpu.count"}), 8)
    );
    assert_eq!((gpu.text("/taint/effect"), &gpu["evict"]), ("PreferNoSchedule", &Value::Null));

    // With the tolerations added, the GPU agent may keep pods away and evict.
    for set in fleet.list("/apis/apps/v1/namespaces/gpu-operator/daemonsets").await? {
        let pod = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
        let spec = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}, "template": pod});
        fleet
            .patch(&format!("/apis/apps/v1/namespaces/gpu-operator/daemonsets/{}", set.name()), json!({"spec": spec}))
            .await?;
    }
    let config = init(&fleet, &operator, &["usingResource: nvidia.com/gpu"]).await?;
    assert_eq!((config.text("/agents/3/evict/awaitCompletion"), config.text("/arbiter/room")), ("24h", "check"));
    assert_eq!(config["agents"][0]["evict"]["pods"]["usingPodNetwork"], true);
    assert_eq!(config.text("/agents/2/evict/pods/usingCsiDriver"), "ebs.csi.aws.com");

    let values = operator.expect("init --helm", 0, &[]).await?;
    let manifests = Chart::template(&[], &values).await?.success()?;
    let checked = testbed::run(operator.0.command(&["check", "-"]), &manifests).await?.success()?;
    assert!(checked.contains("pool true") && manifests.contains("csinodes"), "{checked}");
    assert!(manifests.contains("persistentvolumes"));
    assert!(!fleet.audit_of(&user)?.iter().any(|request| request.is_write()));

    let check = async |example: &str, code, phrases| {
        let line = format!("check {} --cluster", repository(&format!("config/{example}.yaml")).display());
        Operator::new(&fleet.admin).expect(&line, code, phrases).await
    };
    for example in ["minimal", "cni-csi", "gpu"] {
        check(example, 0, &["0 problems"]).await?;
    }
    for index in 0..GPU_NODES {
        fleet.delete(&node_path(&format!("node-{index}"))).await?;
    }
    check("gpu", 0, &["0 problems", "scaled to zero"]).await?;
    let line = format!("check {} --cluster", fleet.dir().join("config.yaml").display());
    Operator::new(&fleet.admin).expect(&line, 0, &["0 problems", "scaled to zero"]).await.map(drop)
}
