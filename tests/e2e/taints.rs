//! Each health handler and taint target, and what stands in the way of a taint.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Controller, Fault, Fleetwarden, Object, Proxy, objects, throughout, until};

use crate::{
    BINARY,
    fleet::{AGENT, Fleet, draining_agent, node_names, node_path, quick_agent, quick_config},
};

const GPU: &str = "example.com/gpu";
const KATALYST: &str = "node.katalyst.kubewharf.io";

#[tokio::test]
async fn conditions_resources_and_selected_pods_each_lead_to_their_own_taint() -> Result<()> {
    let fleet = Fleet::on(Cluster::start().await?, 4).await?;
    let report =
        async |status: Value| fleet.patch_strategic("/api/v1/nodes/node-0/status", json!({"status": status})).await;
    let deadlock = |status| json!({"conditions": [{"type": "KernelDeadlock", "status": status}]});
    let gpus = |allocatable| json!({"capacity": {GPU: "8"}, "allocatable": {GPU: allocatable}});
    for node in node_names(0..4) {
        fleet.create(objects::pod("kube-system", &format!("colocation-{node}"), "colocation", &node)).await?;
    }
    fleet.await_ready_pods("kube-system", "colocation", 4).await?;
    let config = quick_config([
        quick_agent("kernel").with(json!({"condition": {"type": "KernelDeadlock", "healthy": "False"}})),
        quick_agent("gpu").with(json!({"resource": GPU, "taint": {"effect": "PreferNoSchedule"}})),
        quick_agent("colocation").with(json!({
            "pods": {"namespace": "kube-system", "selector": "app=colocation"},
            "taint": {"target": "CustomNodeResource", "key": "node.kubernetes.io/unschedulable", "qosLevel": "reclaimed_cores"},
            "evict": {"after": "0s", "pods": {"includeBarePods": true}},
        })),
    ]);
    let controller = fleet.fleetwarden(&config).start().await?;
    let await_taints = async |keys: &[&str]| {
        until(&format!("node-0 has {keys:?}"), async || {
            let node = fleet.node("node-0").await?;
            let ours = node.our_taints();
            Ok(ours.len() == keys.len() && keys.iter().all(|key| ours.contains(key)))
        })
        .await
    };

    report(deadlock("Unknown").with(gpus("7"))).await?;
    await_taints(&["fleetwarden.io/kernel", "fleetwarden.io/gpu"]).await?;
    assert_eq!(fleet.tainted_nodes().await?, ["node-0"], "the other nodes report neither");
    report(deadlock("False")).await?;
    await_taints(&["fleetwarden.io/gpu"]).await?;
    assert_eq!(fleet.node("node-0").await?["spec"]["taints"][0]["effect"], "PreferNoSchedule");
    report(gpus("8")).await?;
    await_taints(&[]).await?;

    a_custom_node_resource_is_tainted_once_it_exists(&fleet, &controller).await
}

/// The part of Katalyst's schema that a taint must satisfy.
fn custom_node_resource_crd() -> Value {
    let text = json!({"type": "string"});
    let taint = json!({
        "type": "object",
        "required": ["key", "effect", "qosLevel"],
        "properties": {
            "key": text,
            "value": text,
            "effect": text,
            "timeAdded": {"type": "string", "format": "date-time"},
            "qosLevel": {"type": "string", "enum": ["reclaimed_cores", "shared_cores", "dedicated_cores", "system_cores"]},
        },
    });
    let spec = json!({"type": "object", "properties": {"taints": {"type": "array", "items": taint}}});
    let mut crd = objects::loose_crd(KATALYST, "CustomNodeResource", "Cluster", json!({}));
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    crd
}

async fn a_custom_node_resource_is_tainted_once_it_exists(fleet: &Fleet, controller: &Controller) -> Result<()> {
    let level = json!({"metadata": {"annotations": {"katalyst.kubewharf.io/qos_level": "reclaimed_cores"}}});
    let reclaimed = fleet.create(objects::pod("default", "reclaimed", "batch", "node-1").with(level)).await?;
    fleet.create(objects::pod("default", "shared", "web", "node-1")).await?;
    fleet.kubelet.break_agent("node-1", "colocation");
    controller.await_metric("fleetwarden_blocked_nodes", &[("reason", "NoCustomNodeResource")], 1.0).await?;

    fleet.install_crd(custom_node_resource_crd()).await?;
    let theirs = json!({"key": "example.com/busy", "effect": "NoSchedule", "qosLevel": "dedicated_cores"});
    let resource = objects::object(&format!("{KATALYST}/v1alpha1"), "CustomNodeResource", "", "node-1");
    let path = fleet.create(resource.with(json!({"spec": {"taints": [theirs]}}))).await?.path();
    until("the reclaimed pod is evicted", async || Ok(!fleet.exists(&reclaimed.path()).await?)).await?;
    let resource = fleet.get(&path).await?;
    assert_eq!(resource.our_taints(), ["node.kubernetes.io/unschedulable"]);
    assert_eq!(resource["spec"]["taints"][1]["qosLevel"], "reclaimed_cores");
    assert!(fleet.tainted_nodes().await?.is_empty());

    fleet.kubelet.heal_all();
    until("only their taint is left", async || Ok(fleet.get(&path).await?["spec"]["taints"] == json!([theirs])))
        .await?;
    assert!(fleet.evictions("shared")?.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_taint_never_overwrites_another_locks_an_agent_out_or_is_taken_for_granted() -> Result<()> {
    let fleet = Fleet::start(4).await?;
    let intolerant = json!({"spec": {"tolerations": null}});
    fleet.create(objects::daemon_set("kube-system", "csi").with_pod(intolerant)).await?;
    fleet.await_ready_pods("kube-system", "csi", 4).await?;
    let proxy = Proxy::start(&fleet, &fleet.controller).await?;
    let config = quick_config([
        draining_agent(),
        quick_agent("csi").with(json!({"daemonSet": "kube-system/csi"})),
        quick_agent("misspelt").with(json!({"daemonSet": "kube-system/absent"})),
    ]);
    let controller = Fleetwarden::new(BINARY, &proxy.identity).config(&config.to_string()).start().await?;
    controller.await_metric("fleetwarden_agent_unknown", &[("agent", "misspelt")], 1.0).await?;

    a_racing_writer_keeps_its_taint(&fleet, &controller, &proxy).await?;
    an_agent_that_lacks_our_toleration_can_return(&fleet).await?;
    nothing_is_evicted_while_node_patches_are_denied(&fleet, &controller).await
}

async fn a_racing_writer_keeps_its_taint(fleet: &Fleet, controller: &Controller, proxy: &Proxy) -> Result<()> {
    let is_node_patch = |call: &testbed::Call| call.is_write() && call.touches("nodes");
    let held = proxy.inject_times(1, Fault::Withhold, is_node_patch);
    fleet.kubelet.break_agent("node-0", AGENT);
    until("our patch is on its way", async || Ok(held.hits() == 1)).await?;
    let theirs = json!([{"key": "example.com/maintenance", "effect": "NoSchedule"}]);
    fleet.patch(&node_path("node-0"), json!({"spec": {"taints": theirs}})).await?;
    held.lift();
    fleet.await_tainted(&["node-0"]).await?;
    controller.await_metric("fleetwarden_taints_total", &[("op", "add"), ("result", "conflict")], 1.0).await?;

    // These conflicts come with no change to the node, so no event prompts the retry.
    let conflicts = proxy.inject_times(3, Fault::Status(409), is_node_patch);
    fleet.kubelet.heal_all();
    fleet.await_tainted(&[]).await?;
    assert_eq!(conflicts.hits(), 3);
    assert_eq!(fleet.node("node-0").await?["spec"]["taints"], theirs);
    Ok(())
}

async fn an_agent_that_lacks_our_toleration_can_return(fleet: &Fleet) -> Result<()> {
    let pod_on_node = async || {
        let pods = fleet.pods("kube-system", "csi").await?;
        anyhow::Ok(pods.into_iter().find(|pod| pod.node_name() == "node-1" && !pod.is_terminating()))
    };
    fleet.kubelet.break_agent("node-1", "csi");
    fleet.await_tainted(&["node-1"]).await?;
    let old = pod_on_node().await?.unwrap_or_default();
    fleet.delete(&format!("/api/v1/namespaces/kube-system/pods/{}", old.name())).await?;
    until("a new agent pod is on the node", async || Ok(pod_on_node().await?.is_some())).await?;
    fleet.await_event("node-1", &["kube-system/csi", "off the node"]).await?;
    fleet.await_tainted(&["node-1"]).await?;
    fleet.kubelet.heal_all();
    fleet.await_tainted(&[]).await
}

async fn nothing_is_evicted_while_node_patches_are_denied(fleet: &Fleet, controller: &Controller) -> Result<()> {
    fleet.place(objects::deployment("default", "web", 1), &["node-2"], &["node-3"]).await?;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/fleetwarden";
    let granted = fleet.get(role).await?["rules"].take();
    let mut rules = granted.items("").to_vec();
    for rule in rules.iter_mut().filter(|rule| rule["resources"] == json!(["nodes"])) {
        rule["verbs"] = json!(["get", "list", "watch"]);
    }
    fleet.patch(role, json!({"rules": rules})).await?;
    let api = fleet.controller.api().await?;
    until("patches are denied", async || Ok(api.patch(&node_path("node-2"), json!({})).await.is_err())).await?;

    fleet.kubelet.break_agent("node-2", AGENT);
    controller.await_metric("fleetwarden_blocked_nodes", &[("reason", "TaintWriteFailed")], 1.0).await?;
    fleet.await_event("node-2", &["forbidden"]).await?;
    throughout(Duration::from_secs(1), "nothing is evicted", async || Ok(fleet.evictions("")?.is_empty())).await?;

    fleet.patch(role, json!({"rules": granted})).await?;
    fleet.await_drained("node-2").await?;
    assert_eq!(fleet.tainted_nodes().await?, ["node-2"]);
    Ok(())
}
