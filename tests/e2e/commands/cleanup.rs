//! `cleanup`: exactly our marks go, with or without a controller.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Fault, Fleetwarden, NAMESPACE, Object, Proxy, objects, until};

use super::Operator;
use crate::{
    BINARY,
    fleet::{node_path, quick_agent, quick_config},
};

const KATALYST: &str = "node.katalyst.kubewharf.io";
const STAMP: &str = "2026-01-01T00:00:00Z";

async fn set_taints(cluster: &Cluster, node: &str, taints: Value) -> Result<()> {
    cluster.patch(&node_path(node), json!({"spec": {"taints": taints}})).await.map(drop)
}

async fn taints(cluster: &Cluster, node: &str) -> Result<Value> {
    Ok(cluster.node(node).await?["spec"]["taints"].take())
}

async fn break_kernel(cluster: &Cluster, node: &str) -> Result<()> {
    let status = json!({"status": {"conditions": [{"type": "KernelDeadlock", "status": "True"}]}});
    cluster.patch_strategic(&format!("{}/status", node_path(node)), status).await.map(drop)
}

#[tokio::test]
async fn an_uninstall_with_three_nodes_tainted_removes_exactly_our_marks() -> Result<()> {
    let cluster = Cluster::start().await?;
    let healthy = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": "False"}]}});
    cluster.create_all(objects::nodes(10, 1).map(|node| node.with(healthy.clone()))).await?;
    let theirs = json!([
        {"key": "dedicated", "value": "fleetwarden", "effect": "NoSchedule"},
        {"key": "example.com/busy", "effect": "NoExecute", "timeAdded": STAMP},
    ]);
    set_taints(&cluster, "node-0", theirs.clone()).await?;
    cluster.patch(&node_path("node-1"), json!({"spec": {"unschedulable": true}})).await?;

    let agent = quick_agent("kernel").with(
        json!({"condition": {"type": "KernelDeadlock", "healthy": "False"}, "taint": {"key": "example.com/kernel"}}),
    );
    let proxy = Proxy::start(&cluster, &cluster.controller).await?;
    let config = quick_config([agent]).to_string();
    let mut controller = Fleetwarden::new(BINARY, &proxy.identity).config(&config).start().await?;
    break_kernel(&cluster, "node-0").await?;
    break_kernel(&cluster, "node-1").await?;
    cluster.await_tainted(&["node-0", "node-1"]).await?;

    let operator = Operator::new(&cluster.admin);
    operator.expect("cleanup --dry-run", 0, &["2 taints would be removed"]).await?;
    assert_eq!(operator.json("status", 0).await?["paused"], Value::Null);

    // The third taint is on its way when the cleanup starts.
    let late = proxy.inject(Fault::Delay(Duration::from_secs(3)), |call| call.is_write() && call.touches("nodes"));
    break_kernel(&cluster, "node-2").await?;
    until("the write is in flight", async || Ok(late.hits() > 0)).await?;
    operator.expect("cleanup", 0, &["Removed 3 taints", "Node node-2 example.com/kernel"]).await?;
    operator
        .await_words("status", &["PAUSED", ": cleanup (", "ago, acknowledged)", "3 nodes to taint for kernel Paused"])
        .await?;
    assert_eq!(taints(&cluster, "node-0").await?, theirs);
    assert_eq!([taints(&cluster, "node-1").await?, taints(&cluster, "node-2").await?], [Value::Null, Value::Null]);
    assert_eq!(cluster.node("node-1").await?["spec"]["unschedulable"], true);

    controller.terminate().await?;
    marks_of_every_kind_go_with_no_controller(&cluster, &operator).await?;
    another_writers_taint_survives_a_race(&cluster).await?;
    a_lease_is_waited_out_whatever_its_holders_clock_says(&cluster, &operator).await?;
    a_refused_write_is_a_failure_and_a_missing_namespace_is_not(&cluster, &operator).await?;
    a_failing_server_stops_the_cleanup_and_what_remains_is_counted(&cluster).await
}

fn ours() -> Value {
    json!({"key": "fleetwarden.io/gone", "value": "fleetwarden", "effect": "NoSchedule", "timeAdded": STAMP})
}

async fn marks_of_every_kind_go_with_no_controller(cluster: &Cluster, operator: &Operator) -> Result<()> {
    let registered = json!({"key": "example.com/kernel", "value": "fleetwarden", "effect": "NoSchedule"});
    set_taints(cluster, "node-3", json!([registered])).await?;
    cluster.install_crd(objects::loose_crd(KATALYST, "CustomNodeResource", "Cluster", json!({}))).await?;
    let unknown = json!({"key": "busy", "effect": "NoScheduleForReclaimedTasks", "weight": 3});
    let taints_of_both = json!({"spec": {"taints": [ours().with(json!({"qosLevel": "reclaimed_cores"})), unknown]}});
    let custom = objects::object(&format!("{KATALYST}/v1alpha1"), "CustomNodeResource", "", "node-4");
    let custom = cluster.create(custom.with(taints_of_both)).await?;
    let webhook =
        objects::object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", "fleetwarden");
    let webhook = cluster.apply(webhook).await?;

    operator.expect("cleanup", 0, &["Removed 2 taints", "ValidatingWebhookConfiguration fleetwarden"]).await?;
    assert_eq!(taints(cluster, "node-3").await?, Value::Null);
    assert_eq!(cluster.get(&custom.path()).await?["spec"]["taints"], json!([unknown]));
    assert!(!cluster.exists(&webhook.path()).await?);
    Ok(())
}

async fn another_writers_taint_survives_a_race(cluster: &Cluster) -> Result<()> {
    set_taints(cluster, "node-5", json!([ours()])).await?;
    let proxy = Proxy::start(cluster, &cluster.admin).await?;
    let slow =
        proxy.inject_times(1, Fault::Delay(Duration::from_secs(2)), |call| call.is_write() && call.touches("nodes"));
    let theirs = json!({"key": "example.com/new", "effect": "NoSchedule"});
    let overtake = async {
        until("the write is in flight", async || Ok(slow.hits() > 0)).await?;
        set_taints(cluster, "node-5", json!([ours(), theirs])).await
    };
    let operator = Operator::new(&proxy.identity);
    tokio::try_join!(operator.expect("cleanup", 0, &["Removed 1 taint;"]), overtake)?;
    assert_eq!(taints(cluster, "node-5").await?, json!([theirs]));
    Ok(())
}

async fn a_refused_write_is_a_failure_and_a_missing_namespace_is_not(
    cluster: &Cluster,
    admin: &Operator,
) -> Result<()> {
    set_taints(cluster, "node-6", json!([ours()])).await?;
    set_taints(cluster, "node-7", json!([ours()])).await?;
    let proxy = Proxy::start(cluster, &cluster.admin).await?;
    proxy.inject(Fault::Status(403), |call| call.is_write() && call.touches("node-6"));
    let phrases = ["Node node-6 is still tainted", "Removed 1 taint, but the cleanup is NOT complete"];
    Operator::new(&proxy.identity).expect("cleanup", 1, &phrases).await?;
    admin.expect("cleanup -n deleted", 0, &["namespace deleted is gone", "Removed 1 taint;"]).await?;
    assert_eq!(taints(cluster, "node-6").await?, Value::Null);
    Ok(())
}

async fn a_lease_is_waited_out_whatever_its_holders_clock_says(cluster: &Cluster, operator: &Operator) -> Result<()> {
    operator.expect("resume", 0, &["No leader is running"]).await?;
    let state = objects::object("v1", "ConfigMap", NAMESPACE, "fleetwarden-state").path();
    let report = json!({"at": "2020-01-01T00:00:00Z", "leader": "slow"});
    cluster.patch(&state, json!({"data": {"report.json": report.to_string()}})).await?;
    let lease = objects::object("coordination.k8s.io/v1", "Lease", NAMESPACE, "fleetwarden").path();
    let spec =
        json!({"holderIdentity": "slow", "renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 60});
    cluster.patch(&lease, json!({"spec": spec})).await?;
    operator.expect("cleanup --timeout 500ms", 1, &["leader slow did not acknowledge"]).await?;
    cluster.patch(&lease, json!({"spec": {"leaseDurationSeconds": 1}})).await?;
    operator.expect("cleanup", 0, &["none of ours is left"]).await.map(drop)
}

async fn a_failing_server_stops_the_cleanup_and_what_remains_is_counted(cluster: &Cluster) -> Result<()> {
    for index in 0..10 {
        set_taints(cluster, &format!("node-{index}"), json!([ours()])).await?;
    }
    let proxy = Proxy::start(cluster, &cluster.admin).await?;
    let later = proxy.inject(Fault::Status(503), |call| {
        ["node-8", "node-9", "customnoderesources"].into_iter().any(|segment| call.touches(segment))
    });
    proxy.inject(Fault::Status(503), |call| call.path.contains("/nodes/"));
    let outcome = Operator::new(&proxy.identity).json("cleanup", 1).await?;
    assert_eq!((&outcome["remaining"], later.hits()), (&json!(10), 0));
    assert!(outcome["failures"].to_string().contains("stopped with 10 Nodes still tainted"), "{outcome}");
    Ok(())
}
