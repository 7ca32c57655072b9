//! The faults go to the second guest where there is a choice, as the API server's calls enter through the first.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use http::Method;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use testbed::{BOOT_PATIENCE, Chart, NAMESPACE, Object, PATIENCE, eventually, eventually_within, throughout, until};
use tokio::time::timeout;

use crate::installation::{
    BUDGET, Installation, LAST_WORDS, TAINT_AFTER, WEB_REPLICAS, break_agent, heal_agent, values,
};

pub async fn a_kubelet_restart_causes_no_action(cluster: &Installation) -> Result<()> {
    let (guest, before) = (&cluster.guests[1], cluster.actions()?.len());
    let starts = async || {
        let events = cluster.events(&guest.name).await?;
        anyhow::Ok(events.iter().filter(|event| event.starts_with("Starting: Starting kubelet")).count())
    };
    let earlier = starts().await?;
    guest.restart_kubelet().await?;
    until("the kubelet has started again", async || Ok(starts().await? > earlier)).await?;

    // A failure that the restart had begun would be due within this span.
    let span = TAINT_AFTER + Duration::from_secs(5);
    throughout(span, "no node or pod is written to", async || Ok(cluster.actions()?.len() == before)).await?;
    cluster.await_healthy().await
}

pub async fn the_standby_takes_over_when_the_leaders_node_loses_its_pod_network(cluster: &Installation) -> Result<()> {
    let leader = cluster.leader().await?;
    let standby = cluster.replicas().await?.into_iter().find(|pod| pod.uid() != leader.uid()).context("no standby")?;
    ensure!(standby.node_name() != leader.node_name(), "the replicas share a node");
    let guest = cluster.guests.iter().find(|guest| guest.name == leader.node_name()).context("no such guest")?;
    cluster.patch(BUDGET, json!({"spec": {"maxUnavailable": 0}})).await?;
    let pod = cluster.await_ready_pods("default", "web", WEB_REPLICAS).await?.remove(0);
    eventually("the budget refuses an eviction", async || is_refused_by_the_budget(cluster, &pod).await).await?;

    guest.cut_pod_network().await?;
    until("the standby leads", async || Ok(cluster.leader().await?.uid() == standby.uid())).await?;
    eventually("only the standby is in the webhook's Service", async || {
        let ready = webhook_endpoints(cluster).await?;
        ensure!(ready == [standby.name()], "ready: {ready:?}");
        Ok(())
    })
    .await?;
    // kube-proxy follows a moment later, and the API server may still hold a connection to the old leader.
    let burst = async || try_join_all((0..10).map(|_| is_refused_by_the_budget(cluster, &pod))).await;
    eventually("the API server has given up on the old leader", burst).await?;
    // Ten calls at once need new connections, so any share of the traffic that went astray would show.
    for _ in 0..3 {
        burst().await?;
    }

    guest.restore_pod_network().await?;
    until("both replicas are in the Service again", async || Ok(webhook_endpoints(cluster).await?.len() == 2)).await?;
    cluster.patch(BUDGET, json!({"spec": {"maxUnavailable": 2}})).await?;
    cluster.await_healthy().await
}

/// A call that hangs ends as a 500 under `failurePolicy: Fail`, so this needs no stopwatch.
async fn is_refused_by_the_budget(cluster: &Installation, pod: &Value) -> Result<()> {
    let path = format!("/api/v1/namespaces/default/pods/{}?dryRun=All", pod.name());
    let reply = cluster.request(Method::DELETE, &path, None).await?;
    ensure!(reply.code == 429 && reply.body.text("/message").contains("web allows no more"), "{}", reply.body);
    Ok(())
}

/// The names of the pods that the webhook's Service sends calls to.
async fn webhook_endpoints(cluster: &Installation) -> Result<Vec<String>> {
    let selector = "labelSelector=kubernetes.io/service-name%3Dfleetwarden-webhook";
    let slices =
        cluster.list(&format!("/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices?{selector}")).await?;
    let endpoints = slices.iter().flat_map(|slice| slice.items("/endpoints"));
    Ok(endpoints.filter(|it| it["conditions"]["ready"] == true).map(|it| it.text("/targetRef/name").into()).collect())
}

pub async fn a_failing_agent_has_its_node_tainted_drained_and_untainted(cluster: &Installation) -> Result<()> {
    let [healthy, sick] = &cluster.guests;
    let web_on_sick_node = format!("/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3D{}", sick.name);
    let (victims, mut changes) = cluster.watch(&web_on_sick_node).await?;
    ensure!(victims.len() == WEB_REPLICAS / 2, "{} web pods run on {}", victims.len(), sick.name);

    break_agent(sick).await?;
    cluster.await_tainted(&[&sick.name]).await?;
    let mut left = victims.len();
    while left > 0 {
        let change = timeout(PATIENCE, changes.try_next()).await.context("the pods do not leave")??;
        if let WatchEvent::Deleted(pod) = change.context("the watch ended")? {
            let state = &pod["status"]["containerStatuses"][0]["state"];
            ensure!(state.text("/terminated/message") == LAST_WORDS, "{} ended as {state}", pod.name());
            let evicted = cluster.actions()?.iter().any(|it| it.is("create", "pods/eviction") && it.name == pod.name());
            ensure!(evicted, "fleetwarden did not evict {}", pod.name());
            left -= 1;
        }
    }
    let web = cluster.await_ready_pods("default", "web", WEB_REPLICAS).await?;
    ensure!(web.iter().all(|pod| pod.node_name() == healthy.name), "a web pod runs on the tainted node");
    // fleetwarden moves its own replica too.
    await_replicas_on(cluster, &healthy.name).await?;

    heal_agent(sick).await?;
    cluster.await_tainted(&[]).await?;
    cluster.await_healthy().await
}

pub async fn a_reboot_causes_no_action(cluster: &Installation) -> Result<()> {
    let (guest, before) = (&cluster.guests[1], cluster.actions()?.len());
    cluster.put_a_web_pod_on(guest).await?;
    let boot_id = async || anyhow::Ok(cluster.node(&guest.name).await?["status"]["nodeInfo"]["bootID"].take());
    let earlier = boot_id().await?;
    guest.reboot().await?;
    eventually_within(BOOT_PATIENCE, "a new boot ID", async || Ok(ensure!(boot_id().await? != earlier))).await?;

    // The pods still read Ready from before the reboot. Only a restart shows that their status is new.
    until("every pod of the node has restarted and is Ready", async || {
        let pods = cluster.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", guest.name)).await?;
        let has_restarted = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0);
        Ok(pods.iter().all(|pod| has_restarted(pod) && pod.is_available()))
    })
    .await?;
    cluster.await_healthy().await?;
    ensure!(cluster.actions()?.len() == before, "{:#?}", cluster.actions()?);
    Ok(())
}

pub async fn an_upgrade_and_an_uninstall_work_while_a_node_is_tainted(cluster: &Installation) -> Result<()> {
    let [healthy, sick] = &cluster.guests;
    // With its CNI gone the node stays Ready and attracts pods, but none of them can start there.
    sick.run("rm /usr/lib/cni/bridge").await?;
    break_agent(sick).await?;
    cluster.await_tainted(&[&sick.name]).await?;

    let old = cluster.replicas().await?;
    Chart::install(cluster, &["--wait"], &values().with(json!({"podAnnotations": {"example.com/upgrade": "1"}})))
        .await?;
    let new = await_replicas_on(cluster, &healthy.name).await?;
    ensure!(new.iter().all(|pod| old.iter().all(|old| old.uid() != pod.uid())), "an old replica still runs");
    // The image has no shell, but its binary is also the operators' command.
    eventually("a new replica reports the failure", async || {
        let exec = ["exec", "--namespace", NAMESPACE, new[0].name(), "--", "fleetwarden", "status"];
        let status = cluster.admin.kubectl(&exec).await?.success()?;
        ensure!(
            status.contains("Failing: agent on 1 node") && new.iter().any(|pod| status.contains(pod.name())),
            "{status}"
        );
        Ok(())
    })
    .await?;
    ensure!(cluster.tainted_nodes().await? == [sick.name.clone()], "the upgrade changed the taints");

    cluster.admin.helm(&["uninstall", "fleetwarden", "--namespace", NAMESPACE]).await?.success()?;
    ensure!(cluster.tainted_nodes().await?.is_empty(), "a taint is left");
    let registration = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/fleetwarden";
    ensure!(!cluster.exists(registration).await?, "the webhook is still registered");
    Ok(())
}

/// Waits until two replicas are Ready on this node and no other is, and returns them.
async fn await_replicas_on(cluster: &Installation, node: &str) -> Result<Vec<Value>> {
    eventually(&format!("both replicas to run on {node}"), async || {
        let mut replicas = cluster.replicas().await?;
        replicas.retain(Object::is_available);
        let nodes: Vec<_> = replicas.iter().map(Object::node_name).collect();
        ensure!(nodes == [node, node], "ready on {nodes:?}");
        Ok(replicas)
    })
    .await
}
