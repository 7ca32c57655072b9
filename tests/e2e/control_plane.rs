//! Tests of the test bed itself, on which all the other tests depend.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use http::Method;
use kube::core::WatchEvent;
use serde_json::json;
use testbed::{Cluster, Fault, Kubelet, Object, Pods, Proxy, objects, until};
use tokio::time::timeout;

#[tokio::test]
async fn the_test_bed_runs_workloads_injects_faults_and_survives_a_restart() -> Result<()> {
    let mut cluster = Cluster::options().with_workloads().start().await?;
    let kubelet = Kubelet::start(&cluster);
    cluster.create_all(objects::nodes(3, 1)).await?;
    cluster.create(objects::daemon_set("kube-system", "cni")).await?;
    cluster.create(objects::deployment("default", "web", 2)).await?;
    cluster.await_ready_pods("kube-system", "cni", 3).await?;
    pods_stay_terminating_and_restart_on_request(&cluster, &kubelet).await?;
    the_proxy_injects_each_fault(&cluster).await?;

    cluster.stop_api_server();
    assert!(cluster.node("node-0").await.is_err());
    cluster.start_api_server().await?;
    kubelet.break_agent("node-1", "cni");
    let ready = cluster.await_ready_pods("kube-system", "cni", 2).await?;
    assert!(ready.iter().all(|pod| pod.node_name() != "node-1"));
    let listed = cluster.new_user("other").await?.kubectl(&["get", "nodes", "-o", "name"]).await?;
    assert_eq!(listed.success()?.lines().count(), 3);
    Ok(())
}

async fn pods_stay_terminating_and_restart_on_request(cluster: &Cluster, kubelet: &Kubelet) -> Result<()> {
    let web = cluster.await_ready_pods("default", "web", 2).await?;
    let path = |index: usize| format!("/api/v1/namespaces/default/pods/{}", web[index].name());
    kubelet.keep_terminating(Pods::All);
    assert_eq!(cluster.evict("default", web[0].name()).await?.code, 201);
    cluster.await_ready_pods("default", "web", 2).await?;
    assert!(cluster.get(&path(0)).await?.is_terminating());
    kubelet.finish_terminating();
    until("the pod is gone", async || Ok(!cluster.exists(&path(0)).await?)).await?;

    let new_image = json!({"spec": {"containers": [{"name": "main", "image": "web:2"}]}});
    cluster.patch_strategic(&path(1), new_image).await?;
    until("the container has restarted", async || {
        let pod = cluster.get(&path(1)).await?;
        Ok(pod.is_available() && pod["status"]["containerStatuses"][0]["restartCount"] == 1)
    })
    .await
}

async fn the_proxy_injects_each_fault(cluster: &Cluster) -> Result<()> {
    let user = cluster.new_user("proxied").await?;
    let proxy = Proxy::start(cluster, &user).await?;
    let api = proxy.identity.api().await?;
    let nodes = "/api/v1/nodes";
    for (fault, code) in [(Fault::Throttle, 429), (Fault::Status(500), 500), (Fault::Expired, 410)] {
        proxy.inject_times(1, fault, |call| call.touches("nodes"));
        assert_eq!(api.request(Method::GET, nodes, None).await?.code, code);
        assert_eq!(api.list(nodes).await?.len(), 3);
    }
    for (fault, name) in [(Fault::Cut, "cut"), (Fault::LostReply, "lost")] {
        proxy.inject_times(1, fault, |call| call.is_write());
        assert!(api.create(objects::namespace(name)).await.is_err());
    }
    until("only the forwarded write is in the audit log", async || {
        let entries = cluster.audit_of(&user)?;
        Ok(entries.iter().filter(|entry| entry.is_write()).map(|entry| &entry.name).eq(["lost"]))
    })
    .await?;

    let label = |value| cluster.patch("/api/v1/nodes/node-0", json!({"metadata": {"labels": {"step": value}}}));
    let (_, mut changes) = api.watch(nodes).await?;
    label("heard").await?;
    assert!(matches!(changes.next().await, Some(Ok(WatchEvent::Modified(_)))));
    proxy.inject(Fault::Silence, |call| call.is_watch()).lift();
    label("unheard").await?;
    assert!(timeout(Duration::from_millis(500), changes.next()).await.is_err());

    let (_, mut changes) = api.watch(nodes).await?;
    proxy.inject(Fault::Expired, |call| call.is_watch());
    assert!(changes.next().await.is_none());
    let (_, mut changes) = api.watch(nodes).await?;
    assert!(matches!(changes.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
    Ok(())
}
