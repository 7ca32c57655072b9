//! `room: reserve`, with the real scheduler, only the chart's rights, and a namespace that admits only restricted pods.

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use testbed::{Chart, Cluster, Controller, NAMESPACE, Object, PATIENCE, eventually, objects, until};

use crate::{
    fleet::{Fleet, apply_manifest, node_path, quick_agent, quick_config},
    operator::Operator,
    small_fleet::{await_leading, await_many_passes},
};

const OUR_PODS: &str = "/api/v1/namespaces/fleetwarden/pods";
const CLEANUP: &str = "fleetwarden-cleanup";

fn values() -> Value {
    json!({"rbac": {"placeholders": true, "allowPodDelete": false, "readVolumes": false}, "budgets": {"enabled": false}})
}

fn in_rack() -> Value {
    json!({"metadata": {"labels": {"rack": "a"}}})
}

/// The agent is a node condition, so that a node is healthy from the moment that it is added.
fn config(room: &str) -> Value {
    let watching = json!({"condition": {"type": "KernelDeadlock", "healthy": "False"}, "evict": {"after": "0s"}});
    quick_config([quick_agent("kernel").with(watching)]).with(json!({"arbiter": {"room": room}}))
}

fn kernel_deadlock(status: &str) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, {"type": "KernelDeadlock", "status": status}]}})
}

fn node(name: &str) -> Value {
    objects::node(name, "zone-0").with(kernel_deadlock("False"))
}

/// Three nodes, each filled by one pod whose volume only the rack's nodes can reach.
async fn full_cluster() -> Result<Fleet> {
    let fleet = Fleet::on(Cluster::options().with_workloads().with_chart_values(values()).start().await?, 0).await?;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    fleet.patch(&objects::namespace(NAMESPACE).path(), restricted).await?;
    fleet.create_all(["node-0", "node-1", "node-2"].map(|name| node(name).with(in_rack()))).await?;
    let [volume, claim] = objects::bound_volume("default", "data", "disk.example.com");
    let terms = json!([{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]);
    let volume = volume.with(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}}));
    let container = json!({"name": "main", "image": "web:1", "resources": {"requests": {"cpu": "40"}}});
    let spec = json!({"containers": [container], "volumes": [objects::claimed_volume("data")]});
    let web = objects::deployment("default", "web", 3).with_pod(json!({"spec": spec}));
    fleet.create_all([volume, claim, web]).await?;
    fleet.await_ready_pods("default", "web", 3).await?;
    Ok(fleet)
}

#[tokio::test]
async fn a_pod_is_evicted_only_once_a_placeholder_holds_room_for_it() -> Result<()> {
    let fleet = full_cluster().await?;
    let operator = Operator::new(&fleet.admin);
    apply_manifest(&fleet, &operator.0.cli(&["crds"]).await?.success()?).await?;
    let mut controller = fleet.fleetwarden(&config("reserve")).start().await?;
    let check = format!("check {} --cluster", controller.config_path().display());
    operator.expect(&check, 0, &["0 problems, 0 warnings"]).await?;

    fleet.patch(&format!("{}/status", node_path("node-0")), kernel_deadlock("True")).await?;
    operator
        .await_words("explain node-0", &["ReservingRoom", "needs 40 cpu; the most free on a healthy node is 24"])
        .await?;
    moves_once_a_node_is_added(&fleet, &controller, "node-0", "node-3").await?;
    fleet.delete(&node_path("node-0")).await?;
    controller.terminate().await?;

    // From here on, only the command or the job asks for a reservation.
    let mut controller = fleet.fleetwarden(&config("ignore")).start().await?;
    await_leading(&controller, true).await?;
    await_many_passes(&controller).await?;
    tokio::try_join!(
        operator.expect("drain node-1 --room reserve --timeout 2m", 0, &[]),
        moves_once_a_node_is_added(&fleet, &controller, "node-1", "node-4"),
    )?;

    let pod = web_on(&fleet, "node-2").await?;
    let job = objects::object("fleetwarden.io/v1alpha1", "PodMigrationJob", "default", "move");
    fleet.create(job.with(json!({"spec": {"podRef": {"name": pod.name()}, "room": "reserve"}}))).await?;
    let placeholder = await_unschedulable_placeholder(&fleet, &pod).await?;
    controller.terminate().await?;
    the_uninstall_hook_removes_only_the_placeholder(&fleet, &placeholder).await?;
    assert_eq!(fleet.evictions("web")?.len(), 2);
    the_preflight_names_what_keeps_placeholders_out(&fleet, &check).await
}

async fn web_on(fleet: &Fleet, node: &str) -> Result<Value> {
    fleet.pods_on("default", node).await?.pop().with_context(|| format!("{node} has no pod"))
}

async fn await_unschedulable_placeholder(fleet: &Fleet, pod: &Value) -> Result<Value> {
    eventually("a placeholder that the scheduler has refused", async || {
        let placeholder = fleet.get(&format!("{OUR_PODS}/fleetwarden-placeholder-{}", pod.uid())).await?;
        ensure!(placeholder.text("/status/conditions/0/reason") == "Unschedulable", "{placeholder}");
        Ok(placeholder)
    })
    .await
}

async fn moves_once_a_node_is_added(fleet: &Fleet, controller: &Controller, from: &str, to: &str) -> Result<()> {
    let pod = web_on(fleet, from).await?;
    let placeholder = await_unschedulable_placeholder(fleet, &pod).await?;
    // This node has room, and cannot reach the volume.
    fleet.create(node(&format!("{to}-elsewhere"))).await?;
    controller.await_metric("fleetwarden_blocked_pods", &[("reason", "ReservingRoom")], 1.0).await?;
    await_many_passes(controller).await?;
    assert!(fleet.evictions(pod.name())?.is_empty());

    let (_, changes) = fleet.watch(OUR_PODS).await?;
    fleet.create(node(to).with(in_rack())).await?;
    let removal = async {
        let mut changes = std::pin::pin!(changes);
        while let Some(change) = changes.try_next().await? {
            if let WatchEvent::Deleted(removed) = change {
                return Ok(removed);
            }
        }
        bail!("the watch has ended")
    };
    let removed = tokio::time::timeout(PATIENCE, removal).await.context("the placeholder stays")??;
    assert_eq!((removed.uid(), removed.node_name()), (placeholder.uid(), to));
    fleet.await_drained(from).await?;
    until("the replacement is Ready in that room", async || Ok(web_on(fleet, to).await?.is_available())).await?;
    assert_eq!(fleet.evictions(pod.name())?.len(), 1);
    assert_eq!(fleet.list(OUR_PODS).await?, [Value::Null; 0]);
    Ok(())
}

async fn the_uninstall_hook_removes_only_the_placeholder(fleet: &Fleet, placeholder: &Value) -> Result<()> {
    let labelled = json!({"metadata": {"labels": placeholder["metadata"]["labels"]}, "spec": placeholder["spec"]});
    let other = fleet.create(objects::object("v1", "Pod", NAMESPACE, "other").with(labelled)).await?;
    let manifest =
        Chart::template(&["--show-only", "templates/cleanup.yaml"], &values().to_string()).await?.success()?;
    let hook: Vec<Value> = serde_saphyr::from_multiple(&manifest)?;
    fleet.create_all(hook.into_iter().filter(|object| object["kind"] != "Job")).await?;
    let account = fleet.service_account(NAMESPACE, CLEANUP).await?;
    let (api, hook) = (account.api().await?, Operator::new(&account));
    eventually("the hook's rights", async || api.list(OUR_PODS).await.and(api.list("/api/v1/nodes").await)).await?;

    let listed = json!([{"kind": "Pod", "name": placeholder.name()}]);
    assert_eq!(hook.json("cleanup --dry-run", 0).await?["removed"], listed);
    assert!(fleet.exists(&placeholder.path()).await?);
    hook.expect("cleanup", 0, &[&format!("Pod {} the whole object", placeholder.name())]).await?;
    assert!(!fleet.exists(&placeholder.path()).await? && fleet.exists(&other.path()).await?);
    Ok(())
}

async fn the_preflight_names_what_keeps_placeholders_out(fleet: &Fleet, check: &str) -> Result<()> {
    let operator = Operator::new(&fleet.admin);
    let finds = async |words: &[&str]| eventually(check, async || operator.expect(check, 1, words).await).await;
    let limits = json!({"spec": {"limits": [{"type": "Pod", "max": {"cpu": "1"}}]}});
    fleet.create(objects::object("v1", "LimitRange", NAMESPACE, "small").with(limits)).await?;
    finds(&["problem PlaceholderRefused", "a placeholder for default/web-", "maximum cpu usage"]).await?;

    Chart::install(fleet, &["--skip-crds"], &json!({"replicas": 0, "existingConfigMap": "fleetwarden"})).await?;
    finds(&[
        "PriorityClass fleetwarden-placeholder does not exist",
        "may not create, delete pods in namespace fleetwarden",
        "rbac.placeholders: true",
        "arbiter.room: the controller may not get persistentvolumeclaims, get persistentvolumes",
    ])
    .await
    .map(drop)
}
