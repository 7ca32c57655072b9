//! CustomNodeResources: needed only while an agent targets them, and not always stored as they are sent.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Fault, Fleetwarden, Object, Proxy, objects, until};

use crate::{BINARY, small_fleet::*};

const GROUP: &str = "node.katalyst.kubewharf.io";
const PLURAL: &str = "customnoderesources";

fn crd() -> Value {
    objects::loose_crd(GROUP, "CustomNodeResource", "Cluster", json!({}))
}

fn custom_node() -> Value {
    objects::object(&format!("{GROUP}/v1alpha1"), "CustomNodeResource", "", "node-0").with(json!({"spec": {}}))
}

fn tainting_custom_nodes() -> String {
    config("0s", BRISK)
        .replace("taint: {after: 0s}", "taint: {after: 0s, target: CustomNodeResource, qosLevel: shared_cores}")
}

async fn taints(cluster: &Cluster) -> Result<usize> {
    Ok(cluster.get(&custom_node().path()).await?.items("/spec/taints").len())
}

#[tokio::test]
async fn katalysts_kind_is_needed_only_while_an_agent_targets_it_and_its_orphans_are_lifted() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    cluster.install_crd(crd()).await?;
    cluster.create(custom_node()).await?;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    let forbidden = proxy.inject(Fault::Status(403), |call| call.touches(PLURAL));
    let program = sole_replica(&proxy.identity, &config("1h", BRISK));
    let mut controller = program.start().await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;
    assert_eq!(forbidden.hits(), 1);

    let operators = Proxy::start(cluster, &cluster.admin).await?;
    operators.inject(Fault::Status(403), |call| call.touches(PLURAL));
    let operator = Fleetwarden::new(BINARY, &operators.identity);
    let file = controller.config_path().display().to_string();
    let scenario = cluster.dir().join("scenario.yaml");
    std::fs::write(&scenario, "duration: 5s\nsteps: [{fail: {at: 1s, nodes: 1}}]")?;
    let scenario = &scenario.display().to_string();
    let commands: [&[&str]; 5] = [
        &["explain", "node-0"],
        &["drain", "node-1", "--dry-run"],
        &["check", &file, "--cluster"],
        &["simulate", scenario, "--cluster", "--config", &file],
        &["cleanup", "--dry-run"],
    ];
    for command in commands {
        let output = operator.cli(command).await?;
        assert!(output.stderr.is_empty() && !output.stdout.contains("403"), "{command:?}: {output}");
    }

    controller.rewrite_config(&tainting_custom_nodes())?;
    controller.await_metric("fleetwarden_watch_stale", &[("kind", "CustomNodeResource")], 1.0).await?;
    assert_eq!(controller.get("/readyz").await?.0, 200);
    assert!(operator.cli(&["check", &file, "--cluster"]).await?.stderr.contains(PLURAL));
    forbidden.lift();
    until("the CustomNodeResource is tainted", async || Ok(taints(cluster).await? == 1)).await?;

    controller.kill();
    let _controller = program.start().await?;
    until("the orphan is lifted", async || Ok(taints(cluster).await? == 0)).await
}

#[tokio::test]
async fn a_crd_that_would_prune_our_taint_gets_none_and_is_named() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let text = json!({"type": "string"});
    let taint = object(json!({"key": text, "value": text, "effect": text}));
    let mut old = crd();
    old["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        object(json!({"spec": object(json!({"taints": {"type": "array", "items": taint}}))}));
    cluster.install_crd(old.clone()).await?;
    // An earlier release has left this behind.
    let pruned = json!({"key": "fleetwarden.io/cni", "value": "fleetwarden", "effect": "NoSchedule"});
    cluster.create(custom_node().with(json!({"spec": {"taints": [pruned, pruned]}}))).await?;
    fleet.add_pods("node-0", 1).await?;
    fleet.break_nodes([0]);
    let controller = sole_replica(&cluster.controller, &tainting_custom_nodes()).start().await?;

    controller.await_metric("fleetwarden_blocked_nodes", &[("reason", "WriteNotStored")], 1.0).await?;
    cluster.await_event("node-0", &["WriteNotStored", "qosLevel"]).await?;
    await_many_passes(&controller).await?;
    assert_eq!((taints(cluster).await?, fleet.evictions()?.len()), (0, 0));
    let patches = cluster.audit_where(|entry| entry.user == cluster.controller.user && entry.is("patch", PLURAL))?;
    assert!(patches.len() <= 4, "{patches:?}");

    cluster.patch(&old.path(), json!({"spec": crd()["spec"]})).await?;
    until("the taint is stored", async || Ok(taints(cluster).await? == 1)).await
}
