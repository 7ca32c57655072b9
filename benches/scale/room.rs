//! What `room: check` costs while pods wait for room. The running controller is reconfigured, which saves a start.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::{Cluster, NAMESPACE, Object, objects, until};
use tokio::time::{Instant, sleep};

use crate::{controller::Run, fleet, report, templates, usage};

const WAITING_PODS: usize = 100;
const WINDOW: Duration = Duration::from_secs(10);
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
/// It drains only the pods that are added here, so the fleet stays as it was loaded.
const AGENT: &str = "  - name: disk
    condition: {type: DiskPressure, healthy: 'False'}
    startupGrace: 0s
    recoverAfter: 1s
    taint: {after: 0s}
    evict: {after: 0s, pods: {selector: app=large}}
";

/// Leaves `room: check` switched on.
pub async fn measure(cluster: &Cluster, run: &Run, config: &str) -> Result<()> {
    let Run { nodes, window, .. } = *run;
    // This node's pool has no maintenance window.
    let (controller, node) = (&run.controller, fleet::node_name(1));
    let configure = async |config: &str| cluster.apply(objects::config_map(NAMESPACE, "fleetwarden", config)).await;
    let report_pressure = async |status: &str| {
        let patch = json!({"status": {"conditions": [{"type": "DiskPressure", "status": status}]}});
        cluster.patch_strategic(&format!("/api/v1/nodes/{node}/status"), patch).await
    };
    let ignoring = format!("{config}{AGENT}");
    configure(&ignoring).await?;
    let owner = add_large_pods(cluster, &node).await?;
    let healthy = [("agent", "disk"), ("status", "healthy")];
    controller.await_metric("fleetwarden_agent_nodes", &healthy, nodes as f64).await?;
    let without = usage::resident_mib(controller.pid())?;

    configure(&ignoring.replace("arbiter: {", "arbiter: {room: check, ")).await?;
    controller.await_log(&["arbiter.room", "-> check"]).await?;
    report_pressure("True").await?;
    controller.await_metric("fleetwarden_blocked_pods", &[("reason", "NoRoom")], WAITING_PODS as f64).await?;
    let (before, end, mut with) = (controller.metrics().await?, Instant::now() + window.min(WINDOW), 0.0);
    while Instant::now() < end {
        with = usage::resident_mib(controller.pid())?.max(with);
        sleep(SAMPLE_EVERY).await;
    }
    run.report_passes(&format!("{WAITING_PODS} pods waiting for room"), &before, 25.0).await?;
    let measured = format!("{with:.1} MiB, {:+.1}% on {without:.1} MiB", 100.0 * (with / without - 1.0));
    report::target("memory with room: check", measured, "+15%", with <= 1.15 * without);

    report_pressure("False").await?;
    controller.await_metric("fleetwarden_agent_nodes", &healthy, nodes as f64).await?;
    until("the taint to be lifted", async || Ok(cluster.node(&node).await?.our_taints().is_empty())).await?;
    ensure!(cluster.pods("default", "large").await?.iter().all(Object::is_available), "a pod without room was evicted");
    cluster.delete("/api/v1/namespaces/default/pods?labelSelector=app%3Dlarge&gracePeriodSeconds=0").await?;
    cluster.delete(&owner).await.map(drop)
}

/// Every node suits these pods and lacks the CPU, so each search visits the whole fleet. No two have the same size.
/// Returns the path of their ReplicaSet.
async fn add_large_pods(cluster: &Cluster, node: &str) -> Result<String> {
    let owner = cluster.create(objects::replica_set("default", "large", WAITING_PODS)).await?;
    let pod = |index| {
        let requests = json!({"cpu": format!("{}m", 60_000 + index), "memory": "1Gi"});
        let containers = json!([{"name": "main", "image": "large:1", "resources": {"requests": requests}}]);
        let pod = objects::pod("default", &format!("large-{index}"), "large", node);
        objects::owned_by(pod.with(json!({"spec": {"containers": containers}})), &owner)
    };
    for pod in cluster.create_all((0..WAITING_PODS).map(pod)).await? {
        cluster.patch(&format!("{}/status", pod.path()), templates::pod_status(&pod)).await?;
    }
    Ok(owner.path())
}
