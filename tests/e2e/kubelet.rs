//! The stand-in kubelet shows what a real one does, in the same order. Each case has a node of its own.

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use kube::core::WatchEvent;
use serde_json::{Value, json};
use testbed::{Cluster, Object, PATIENCE, Pods, objects, until};
use tokio::time::timeout;

use crate::fleet::{Fleet, node_path};

const GPU: &str = "example.com/gpu";
const LONG_AGO: &str = "2020-01-01T00:00:00Z";

#[tokio::test]
async fn the_stand_in_kubelet_shows_each_sequence_of_a_real_one() -> Result<()> {
    let fleet = Fleet::on(Cluster::options().without_chart().without_audit().start().await?, 0).await?;
    tokio::try_join!(
        an_evicted_pod_is_ready_then_unready_then_succeeded_then_gone(&fleet),
        a_crash_looping_pod_stays_running_and_is_ready_between_back_offs(&fleet),
        a_restart_resets_probed_pods_and_extended_resources(&fleet),
        a_quick_reboot_changes_the_boot_id_and_not_the_ready_condition(&fleet),
        a_slow_reboot_goes_from_unknown_straight_to_ready(&fleet),
        without_the_cni_binary_an_evicted_pod_stays(&fleet),
        without_the_cni_configuration_only_the_node_is_not_ready(&fleet),
        without_containerd_the_status_of_pods_freezes(&fleet),
        a_dead_device_plugin_keeps_its_capacity_at_first(&fleet),
        a_pod_is_ready_on_its_old_image_before_it_restarts(&fleet),
        the_status_names_the_first_tag_and_debugging_raises_the_generation(&fleet),
    )?;
    Ok(())
}

/// Every change of one object, in order, as short descriptions.
struct History {
    changes: BoxStream<'static, Result<WatchEvent<Value>>>,
    describe: fn(&Value) -> String,
    last: String,
}

impl History {
    async fn watch(fleet: &Fleet, collection: &str, name: &str, describe: fn(&Value) -> String) -> Result<Self> {
        let (objects, changes) = fleet.watch(&format!("{collection}?fieldSelector=metadata.name%3D{name}")).await?;
        Ok(Self { changes: changes.boxed(), describe, last: describe(objects.first().context("no such object")?) })
    }

    /// Requires these to be the next changes, with no other between them.
    async fn expect(&mut self, expected: &[&str]) -> Result<()> {
        let mut seen = Vec::new();
        while seen.len() < expected.len() {
            let change = timeout(PATIENCE, self.changes.try_next()).await;
            let description = match change.with_context(|| format!("saw only {seen:?} of {expected:?}"))?? {
                Some(WatchEvent::Modified(object)) => (self.describe)(&object),
                Some(WatchEvent::Deleted(_)) => "gone".into(),
                other => bail!("{other:?}"),
            };
            if description != self.last {
                self.last.clone_from(&description);
                seen.push(description);
            }
        }
        assert_eq!(seen, expected);
        Ok(())
    }
}

fn describe_pod(pod: &Value) -> String {
    let container = &pod["status"]["containerStatuses"][0];
    let words = [
        if pod.is_terminating() { "terminating" } else { "" },
        pod.text("/status/phase"),
        if pod.has_condition("Ready") { "Ready" } else { "unready" },
        container.text("/state/waiting/reason"),
        &container["restartCount"]
            .as_u64()
            .filter(|count| *count > 0)
            .map_or(String::new(), |n| format!("restart {n}")),
    ];
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(", ")
}

fn describe_node(node: &Value) -> String {
    let [allocatable, capacity] = ["allocatable", "capacity"].map(|list| node["status"][list][GPU].text(""));
    let rebooted = if node.text("/status/nodeInfo/bootID") == "first" { "" } else { ", rebooted" };
    format!("{}, {allocatable} of {capacity}{rebooted}", node.text("/status/conditions/0/status"))
}

/// Makes a node with eight GPUs and a Ready pod with a probe, both of this name. Returns their histories.
async fn node_with_pod(fleet: &Fleet, name: &str) -> Result<(History, History)> {
    let status = json!({
        "capacity": {GPU: "8"},
        "allocatable": {GPU: "8"},
        "nodeInfo": {"bootID": "first"},
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO}],
    });
    fleet.create(objects::node(name, "zone-0").with(json!({"status": status}))).await?;
    let container = json!({"name": "main", "image": "web:1", "readinessProbe": {"exec": {"command": ["true"]}}});
    start(fleet, objects::pod("default", name, name, name).with(json!({"spec": {"containers": [container]}}))).await?;
    Ok((
        History::watch(fleet, "/api/v1/nodes", name, describe_node).await?,
        watch_pod(fleet, name, describe_pod).await?,
    ))
}

async fn watch_pod(fleet: &Fleet, name: &str, describe: fn(&Value) -> String) -> Result<History> {
    History::watch(fleet, "/api/v1/namespaces/default/pods", name, describe).await
}

async fn start(fleet: &Fleet, pod: Value) -> Result<Value> {
    let path = fleet.create(pod).await?.path();
    until(&format!("{path} is Ready"), async || Ok(fleet.get(&path).await?.is_available())).await?;
    fleet.get(&path).await
}

async fn pod_now(fleet: &Fleet, name: &str) -> Result<String> {
    Ok(describe_pod(&fleet.get(&format!("/api/v1/namespaces/default/pods/{name}")).await?))
}

/// Takes a pod on another node from its creation to its deletion, which is time enough for any step that is due
/// elsewhere.
async fn let_the_kubelet_work(fleet: &Fleet, case: &str) -> Result<()> {
    let name = format!("{case}-bystander");
    let path = start(fleet, objects::pod("default", &name, &name, "elsewhere")).await?.path();
    fleet.delete(&path).await?;
    until("the bystander is gone", async || Ok(!fleet.exists(&path).await?)).await
}

async fn ready_since(fleet: &Fleet, node: &str) -> Result<String> {
    Ok(fleet.get(&node_path(node)).await?.text("/status/conditions/0/lastTransitionTime").into())
}

const TERMINATION: [&str; 4] =
    ["terminating, Running, Ready", "terminating, Running, unready", "terminating, Succeeded, unready", "gone"];

async fn an_evicted_pod_is_ready_then_unready_then_succeeded_then_gone(fleet: &Fleet) -> Result<()> {
    let (_, mut pod) = node_with_pod(fleet, "eviction").await?;
    fleet.evict("default", "eviction").await?;
    pod.expect(&TERMINATION).await
}

async fn a_crash_looping_pod_stays_running_and_is_ready_between_back_offs(fleet: &Fleet) -> Result<()> {
    let (_, mut pod) = node_with_pod(fleet, "crash").await?;
    fleet.kubelet.crash_loop(Pods::Named("crash".into()));
    pod.expect(&[
        "Running, unready, CrashLoopBackOff",
        "Running, unready, restart 1",
        "Running, Ready, restart 1",
        "Running, unready, CrashLoopBackOff, restart 1",
    ])
    .await?;
    fleet.kubelet.heal(&Pods::Named("crash".into()));
    pod.expect(&["Running, unready, restart 2", "Running, Ready, restart 2"]).await
}

async fn a_restart_resets_probed_pods_and_extended_resources(fleet: &Fleet) -> Result<()> {
    let (mut node, mut pod) = node_with_pod(fleet, "restart").await?;
    let unprobed = start(fleet, objects::pod("default", "unprobed", "unprobed", "restart")).await?;
    fleet.kubelet.restart("restart").await?;
    node.expect(&["True, 0 of 0", "True, 8 of 8"]).await?;
    pod.expect(&["Running, unready", "Running, Ready"]).await?;
    assert_eq!(fleet.get(&unprobed.path()).await?, unprobed);
    Ok(())
}

async fn a_quick_reboot_changes_the_boot_id_and_not_the_ready_condition(fleet: &Fleet) -> Result<()> {
    let (mut node, mut pod) = node_with_pod(fleet, "quick").await?;
    fleet.kubelet.power_off("quick");
    let_the_kubelet_work(fleet, "quick").await?;
    assert_eq!(pod_now(fleet, "quick").await?, "Running, Ready");
    fleet.kubelet.boot("quick").await?;
    node.expect(&["True, 0 of 0, rebooted", "True, 8 of 8, rebooted"]).await?;
    assert_eq!(ready_since(fleet, "quick").await?, LONG_AGO);
    pod.expect(&["Running, unready, restart 1", "Running, Ready, restart 1"]).await
}

async fn a_slow_reboot_goes_from_unknown_straight_to_ready(fleet: &Fleet) -> Result<()> {
    let (mut node, mut pod) = node_with_pod(fleet, "slow").await?;
    fleet.kubelet.power_off("slow");
    fleet.kubelet.mark_unreachable("slow").await?;
    let_the_kubelet_work(fleet, "slow").await?;
    fleet.kubelet.boot("slow").await?;
    node.expect(&["Unknown, 8 of 8", "True, 0 of 0, rebooted", "True, 8 of 8, rebooted"]).await?;
    assert_ne!(ready_since(fleet, "slow").await?, LONG_AGO);
    pod.expect(&["Running, unready", "Running, unready, restart 1", "Running, Ready, restart 1"]).await
}

async fn without_the_cni_binary_an_evicted_pod_stays(fleet: &Fleet) -> Result<()> {
    let (_, mut pod) = node_with_pod(fleet, "binary").await?;
    fleet.kubelet.remove_cni_binary("binary");
    fleet.evict("default", "binary").await?;
    pod.expect(&TERMINATION[..2]).await?;
    let_the_kubelet_work(fleet, "binary").await?;
    assert_eq!(pod_now(fleet, "binary").await?, TERMINATION[1]);
    assert_eq!(describe_node(&fleet.node("binary").await?), "True, 8 of 8");
    fleet.kubelet.repair("binary").await?;
    pod.expect(&TERMINATION[2..]).await
}

async fn without_the_cni_configuration_only_the_node_is_not_ready(fleet: &Fleet) -> Result<()> {
    let (mut node, _) = node_with_pod(fleet, "config").await?;
    fleet.kubelet.remove_cni_config("config").await?;
    fleet.create(objects::pod("default", "late", "late", "config")).await?;
    let mut late = watch_pod(fleet, "late", describe_pod).await?;
    start(fleet, objects::pod("default", "host", "host", "config").with(json!({"spec": {"hostNetwork": true}})))
        .await?;
    let_the_kubelet_work(fleet, "config").await?;
    assert_eq!(pod_now(fleet, "config").await?, "Running, Ready");
    assert_eq!(pod_now(fleet, "late").await?, "Pending, unready");
    fleet.kubelet.repair("config").await?;
    node.expect(&["False, 8 of 8", "True, 8 of 8"]).await?;
    late.expect(&["Running, Ready"]).await
}

async fn without_containerd_the_status_of_pods_freezes(fleet: &Fleet) -> Result<()> {
    let (mut node, mut pod) = node_with_pod(fleet, "containerd").await?;
    fleet.kubelet.stop_containerd("containerd").await?;
    fleet.kubelet.fail(Pods::Named("containerd".into()));
    let_the_kubelet_work(fleet, "containerd").await?;
    assert_eq!(pod_now(fleet, "containerd").await?, "Running, Ready");
    fleet.kubelet.repair("containerd").await?;
    node.expect(&["False, 8 of 8", "True, 8 of 8"]).await?;
    pod.expect(&["Running, unready"]).await
}

async fn a_dead_device_plugin_keeps_its_capacity_at_first(fleet: &Fleet) -> Result<()> {
    let (mut node, _) = node_with_pod(fleet, "plugin").await?;
    fleet.kubelet.kill_device_plugin("plugin", GPU).await?;
    fleet.kubelet.restart("plugin").await?;
    fleet.kubelet.repair("plugin").await?;
    node.expect(&["True, 0 of 8", "True, 0 of 0", "True, 8 of 8"]).await
}

fn describe_images(pod: &Value) -> String {
    let (wanted, running) = (pod.text("/spec/containers/0/image"), pod.text("/status/containerStatuses/0/image"));
    format!("wants {wanted}, runs {running}, {}", describe_pod(pod))
}

async fn a_pod_is_ready_on_its_old_image_before_it_restarts(fleet: &Fleet) -> Result<()> {
    let path = start(fleet, objects::pod("default", "image", "image", "elsewhere")).await?.path();
    let mut pod = watch_pod(fleet, "image", describe_images).await?;
    fleet.patch_strategic(&path, json!({"spec": {"containers": [{"name": "main", "image": "image:2"}]}})).await?;
    pod.expect(&[
        "wants image:2, runs image:1, Running, Ready",
        "wants image:2, runs image:2, Running, unready, restart 1",
        "wants image:2, runs image:2, Running, Ready, restart 1",
    ])
    .await
}

async fn the_status_names_the_first_tag_and_debugging_raises_the_generation(fleet: &Fleet) -> Result<()> {
    fleet.kubelet.tag_image("tags:stable", "tags:1");
    let before = start(fleet, objects::pod("default", "tags", "tags", "elsewhere")).await?;
    fleet.kubelet.debug("default", "tags").await?;
    let_the_kubelet_work(fleet, "tags").await?;
    let after = fleet.get(&before.path()).await?;
    assert_eq!(describe_images(&after), "wants tags:1, runs tags:stable, Running, Ready");
    assert_eq!(after.items("/spec/ephemeralContainers").len(), 1);
    // Before Kubernetes 1.33 a pod has no generation.
    let [before, after] = [before, after].map(|pod| pod["metadata"]["generation"].as_u64());
    assert_eq!(after, before.map(|generation| generation + 1));
    Ok(())
}
