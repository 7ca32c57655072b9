//! The restart and the reboot of config/reboot.yaml, against faults that only they can cure.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{BOOT_PATIENCE, BUSYBOX_IMAGE, Chart, Object, eventually, eventually_within, objects, until};

use crate::installation::{Installation, values};

const JOBS: &str = "/apis/batch/v1/namespaces/fleetwarden-repair/jobs";

/// The shipped example's steps and rights, with short times and an image that the guests have.
async fn enable_repairs(cluster: &Installation, evict_after: &str) -> Result<()> {
    let example = include_str!("../../config/reboot.yaml").replace("busybox:1.37", BUSYBOX_IMAGE);
    let repair = serde_saphyr::from_str::<Value>(&example)?["agents"][0]["repair"].take();
    let times = json!({"taint": {"after": "2s"}, "restart": {"after": "1s"}, "evict": {"after": evict_after}});
    let agent = values()["config"]["agents"][0].take().with(times).with(json!({"repair": repair}));
    let config = json!({"agents": [agent], "repair": {"nodesPerSecond": 1}, "arbiter": {"stuckAfter": "2s"}});
    let jobs = json!({"apiGroup": "batch", "resource": "jobs", "namespace": "fleetwarden-repair"});
    let rbac = json!({"restartIn": ["kube-system"], "repair": {"create": [jobs]}});

    let privileged = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    cluster.apply(objects::namespace("fleetwarden-repair").with(privileged)).await?;
    Chart::install(cluster, &[], &values().with(json!({"config": config, "rbac": rbac}))).await?;
    until("the leader has the new configuration", async || {
        let state = cluster.get("/api/v1/namespaces/fleetwarden/configmaps/fleetwarden-state").await?;
        Ok(state["data"].to_string().contains(&format!("after: {evict_after}")))
    })
    .await?;
    cluster.await_healthy().await
}

async fn await_back_in_service(cluster: &Installation, node: &str) -> Result<()> {
    eventually_within(BOOT_PATIENCE, "the node to lose every mark", async || {
        let node = cluster.node(node).await?;
        let marks = json!([node["spec"], node["metadata"]["annotations"]]).to_string();
        ensure!(!marks.contains("fleetwarden") && !marks.contains("unschedulable"), "{marks}");
        ensure!(cluster.list(JOBS).await?.is_empty(), "the Job is still there");
        Ok(())
    })
    .await?;
    cluster.await_healthy().await
}

pub async fn a_restart_heals_a_hung_agent_and_no_workload_is_evicted(cluster: &Installation) -> Result<()> {
    let sick = &cluster.guests[1];
    enable_repairs(cluster, "10m").await?;
    cluster.put_a_web_pod_on(sick).await?;
    let before = cluster.actions()?.len();

    sick.run("killall -STOP httpd").await?;
    cluster.await_event(&sick.name, &["Restarted"]).await?;
    await_back_in_service(cluster, &sick.name).await?;
    let actions = cluster.actions()?.split_off(before);
    let on_pods: Vec<_> = actions.iter().filter(|it| it.resource.starts_with("pods")).collect();
    ensure!(
        matches!(on_pods[..], [only] if only.is("delete", "pods") && only.namespace == "kube-system"),
        "{on_pods:#?}"
    );
    Ok(())
}

pub async fn a_reboot_heals_a_dead_cni_though_the_controller_is_killed_half_way(cluster: &Installation) -> Result<()> {
    let [healthy, sick] = &cluster.guests;
    enable_repairs(cluster, "3s").await?;
    cluster.put_a_web_pod_on(sick).await?;
    let victims = cluster.pods_on("default", &sick.name).await?;
    let boots = async || anyhow::Ok(sick.run("cat /var/log/boots").await?.lines().count());
    let earlier = boots().await?;

    // Both faults live in the kernel's memory, so they survive a new agent pod and end with a reboot.
    sick.run("mount --bind /dev/null /usr/lib/cni/bridge && iptables -I INPUT -p tcp --dport 8099 -j DROP").await?;
    until("the Job exists", async || Ok(!cluster.list(JOBS).await?.is_empty())).await?;
    let killed = cluster.leader().await?;
    healthy.run("killall -KILL fleetwarden").await?;
    for pod in victims {
        let evicted = cluster.actions()?.iter().any(|it| it.is("create", "pods/eviction") && it.name == pod.name());
        ensure!(evicted, "the step was sent before {} was evicted", pod.name());
    }

    await_back_in_service(cluster, &sick.name).await?;
    cluster.await_event(&sick.name, &["Repaired", "step reboot"]).await?;
    let replica = cluster.replicas().await?.into_iter().find(|it| it.uid() == killed.uid()).context("it is gone")?;
    ensure!(replica["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0), "the leader was not killed");
    ensure!(boots().await? == earlier + 1, "the node did not boot exactly once");
    eventually("a new pod to run on the node", async || cluster.put_a_web_pod_on(sick).await).await?;
    // Replicas that have just started would give the node its whole startup grace in the next case.
    let agent = values()["config"]["agents"][0].take().with(json!({"startupGrace": "0s"}));
    Chart::install(cluster, &[], &values().with(json!({"config": {"agents": [agent]}}))).await.map(drop)
}
