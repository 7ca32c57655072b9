//! The handlers that see past a Ready pod, on real CSINodes, ResourceSlices and pod statuses.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Object, objects};

use crate::{
    fleet::{AGENT, Fleet, draining_agent, node_names, quick_agent, quick_config},
    operator::Operator,
};

pub fn csi_node(node: &str, driver: &str) -> Value {
    let drivers = json!([{"name": driver, "nodeID": node}]);
    objects::object("storage.k8s.io/v1", "CSINode", "", node).with(json!({"spec": {"drivers": drivers}}))
}

fn slice(node: &str) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.example.com", "nodeName": node, "pool": pool, "devices": [{"name": "gpu-0"}]});
    objects::object("resource.k8s.io/v1", "ResourceSlice", "", &format!("{node}-gpu")).with(json!({"spec": spec}))
}

#[tokio::test]
async fn a_missing_driver_is_seen_named_and_read_again_before_an_eviction() -> Result<()> {
    let fleet = Fleet::start(6).await?;
    let nodes = node_names(0..6);
    fleet.create_all(nodes.iter().flat_map(|node| [csi_node(node, "disk.example.com"), slice(node)])).await?;
    let web = fleet.place(objects::deployment("default", "web", 1), &["node-0"], &["node-5"]).await?;
    let controller = fleet.fleetwarden(&quick_config([draining_agent()])).start().await?;
    let reads = || {
        fleet.audit_where(|it| {
            it.user == fleet.controller.user && ["csinodes", "resourceslices"].contains(&&*it.resource)
        })
    };
    assert!(reads()?.is_empty());

    let agent = draining_agent().with(json!({"csiDriver": "disk.example.com", "deviceDriver": "gpu.example.com"}));
    controller.rewrite_config(&quick_config([agent]).to_string())?;
    controller.await_metric("fleetwarden_watch_stale", &[("kind", "ResourceSlice")], 0.0).await?;
    fleet.patch(&csi_node("node-0", "").path(), json!({"spec": {"drivers": []}})).await?;
    fleet.delete(&slice("node-1").path()).await?;
    fleet.await_tainted(&["node-0", "node-1"]).await?;
    let operator = Operator::new(&fleet.admin);
    operator.await_words("explain node-0", &["the node's CSINode lacks driver disk.example.com"]).await?;
    operator.await_words("explain node-1", &["no ResourceSlice of driver gpu.example.com"]).await?;
    operator.expect("explain node-2", 0, &["node-2 is healthy"]).await?;

    // The stand-in kubelet writes the same status as a real one.
    fleet.kubelet.crash_loop(testbed::Pods::Agent { node: "node-0".into(), app: AGENT.into() });
    fleet.await_drained("node-0").await?;
    assert_eq!(fleet.evictions(web[0].name())?.len(), 1);
    let is_live = |uri: &str| uri.contains("node-0") && !uri.contains("resourceVersion=");
    assert_eq!(
        ["csinodes", "resourceslices"]
            .map(|kind| reads().is_ok_and(|all| all.iter().any(|it| it.resource == kind && is_live(&it.uri)))),
        [true, true]
    );
    operator.await_words("explain node-0", &["is not Ready: container", "CrashLoopBackOff"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_cluster_without_dra_gets_a_message_and_no_taint() -> Result<()> {
    let cluster = Cluster::options().api_server_flag("--runtime-config=resource.k8s.io/v1=false").start().await?;
    let fleet = Fleet::on(cluster, 3).await?;
    let config = quick_config([quick_agent("gpu").with(json!({"deviceDriver": "gpu.example.com"}))]);
    let controller = fleet.fleetwarden(&config).start().await?;
    let (operator, why) = (Operator::new(&fleet.admin), "the cluster serves no ResourceSlices");
    operator.await_words("status", &["BLIND: agent gpu cannot be assessed", why]).await?;
    operator.expect(&format!("check {} --cluster", controller.config_path().display()), 1, &[why]).await?;
    assert!(fleet.tainted_nodes().await?.is_empty());
    Ok(())
}
