//! The promises under faults between the controller and the API server, checked against the audit log.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Call, Fault, Object, Pods, Proxy, objects, until};
use tokio::time::sleep;

use crate::small_fleet::*;

fn evicted(fleet: &SmallFleet) -> Result<Vec<String>> {
    let mut pods: Vec<_> = fleet.evictions()?.into_iter().map(|eviction| eviction.name).collect();
    pods.sort();
    Ok(pods)
}

fn pods_of(node: &str, count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{node}-web-{index}")).collect()
}

#[tokio::test]
async fn it_carries_on_after_an_api_server_restart_and_an_expired_resource_version() -> Result<()> {
    let mut fleet = SmallFleet::start(10).await?;
    fleet.add_pods("node-1", 2).await?;
    let proxy = Proxy::start(&fleet.cluster, &fleet.cluster.controller).await?;
    let controller = replica(&proxy.identity, &config("0s", &format!("{BRISK}\nstaleAfter: 6s"))).start().await?;
    fleet.break_nodes([0]);
    fleet.cluster.await_tainted(&["node-0"]).await?;

    fleet.cluster.stop_api_server();
    controller.await_metric("fleetwarden_watch_stale", &[("kind", "Node")], 1.0).await?;
    assert_eq!(controller.get("/healthz").await?.0, 200);
    fleet.cluster.start_api_server().await?;
    fleet.break_nodes([1]);
    fleet.cluster.await_drained("node-1").await?;
    let cluster = &fleet.cluster;
    let writes = fleet.leader_writes(&cluster.controller)?;
    let to_first_node = writes.iter().filter(|write| write.name == "node-0" && write.succeeded());
    assert_eq!(to_first_node.count(), 1, "its taint was never lifted");

    // With every watch turned away, only a new list can show these changes.
    let expired = proxy.inject(Fault::Expired, Call::is_watch);
    until("the watches to come back", async || Ok(expired.hits() > 0)).await?;
    cluster.delete("/api/v1/nodes/node-9").await?;
    fleet.kubelet.heal_all();
    controller.await_metric("fleetwarden_nodes", &[], 9.0).await?;
    expired.lift();
    cluster.await_tainted(&[]).await?;
    assert_eq!(evicted(&fleet)?, pods_of("node-1", 2));
    Ok(())
}

#[tokio::test]
async fn nothing_is_evicted_on_the_word_of_a_watch_that_has_gone_silent() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    fleet.add_pods("node-0", 2).await?;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    let settings = format!("{BRISK}\nstaleAfter: 8s");
    let controller = sole_replica(&proxy.identity, &config("1h", &settings)).start().await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;

    // The agent recovers unseen, and its node falls due before the silence is noticed.
    let silence = proxy.inject(Fault::Silence, |call| call.is_watch() && call.touches("pods"));
    fleet.kubelet.heal_all();
    cluster.await_ready_pods("kube-system", "cni", 10).await?;
    controller.rewrite_config(&config("0s", &settings))?;
    await_hold(&controller, "StaleWatch").await?;
    controller.await_metric("fleetwarden_watch_stale", &[("kind", "Pod")], 1.0).await?;

    silence.lift();
    cluster.await_tainted(&[]).await?;
    fleet.break_nodes([1]);
    cluster.await_tainted(&["node-1"]).await?;
    assert!(fleet.evictions()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn storms_of_429_and_500_are_met_with_backoff_and_never_with_a_delete() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    let controller = sole_replica(&proxy.identity, &config("0s", BRISK)).start().await?;

    for (index, fault) in [Fault::Throttle, Fault::Status(500)].into_iter().enumerate() {
        let node = format!("node-{index}");
        fleet.add_pods(&node, 2).await?;
        let on_taints = proxy.inject(fault, |call| call.is_write() && call.touches("nodes"));
        let on_evictions = proxy.inject(fault, |call| call.touches("eviction"));
        fleet.break_nodes([index]);
        until("the taint to be tried again", async || Ok(on_taints.hits() >= 2)).await?;
        assert_eq!(on_evictions.hits(), 0, "no eviction without the taint");
        on_taints.lift();
        until("an eviction to be tried", async || Ok(on_evictions.hits() > 0)).await?;

        let (on_everything, began) = (proxy.inject(fault, |_| true), Instant::now());
        let earlier = on_evictions.hits();
        await_many_passes(&controller).await?;
        let (requests, seconds) = (on_everything.hits() + on_evictions.hits() - earlier, began.elapsed().as_secs_f64());
        assert!(requests as f64 <= 12.0 + 4.0 * seconds, "{requests} requests in {seconds} s");
        assert!(!evicted(&fleet)?.iter().any(|pod| pod.starts_with(&node)));
        proxy.lift_all();
        fleet.cluster.await_drained(&node).await?;
    }
    assert_eq!(evicted(&fleet)?, [pods_of("node-0", 2), pods_of("node-1", 2)].concat());
    let metrics = controller.metrics().await?;
    for result in ["throttled", "error"] {
        assert!(metrics.sum("fleetwarden_api_requests_total", &[("result", result)]) >= 3.0, "{metrics}");
    }
    Ok(())
}

/// Six pods on node-0, of which two are evicted and stay Terminating, which fills the node's limit.
async fn await_mid_drain(fleet: &SmallFleet) -> Result<()> {
    fleet.add_pods("node-0", 6).await?;
    fleet.kubelet.keep_terminating(Pods::All);
    fleet.break_nodes([0]);
    until("two evictions", async || Ok(fleet.evictions()?.len() == 2)).await
}

#[tokio::test]
async fn a_standby_finishes_the_drain_of_a_leader_that_is_cut_off() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let other = cluster.new_replica("standby").await?;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    let config = config("0s", BRISK);
    let leader = replica(&proxy.identity, &config).start().await?;
    await_leading(&leader, true).await?;
    let standby = replica(&other, &config).start().await?;
    await_mid_drain(&fleet).await?;

    let cut = proxy.inject(Fault::Cut, |_| true);
    await_leading(&standby, true).await?;
    assert_eq!(leader.metrics().await?.get("fleetwarden_leader", &[]), Some(0.0));
    // The old leader comes back while there is still work that it had planned.
    cut.lift();
    leader.await_log(&["standing by"]).await?;
    fleet.kubelet.finish_terminating();
    fleet.cluster.await_drained("node-0").await?;

    let acquired = fleet.lease_writes(&other)?[0].at;
    assert!(fleet.leader_writes(&cluster.controller)?.pop().context("no write")?.at < acquired);
    assert_eq!(evicted(&fleet)?, pods_of("node-0", 6));
    Ok(())
}

#[tokio::test]
async fn a_kill_in_mid_drain_frees_no_slot_and_evicts_no_pod_twice() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    let settings = "taint: {nodesPerSecond: 10}\nevict: {nodesPerSecond: 10, maxNodesPerHour: 1}";
    let program = sole_replica(&proxy.identity, &config("0s", settings));
    let mut controller = program.start().await?;
    // The controller dies without having learnt that the second eviction went through.
    proxy.inject_times(1, Fault::Delay(Default::default()), |call| call.touches("eviction"));
    proxy.inject_times(1, Fault::LostReply, |call| call.touches("eviction"));
    await_mid_drain(&fleet).await?;
    controller.kill();

    let controller = program.start().await?;
    controller.await_metric("fleetwarden_draining_nodes", &[], 1.0).await?;
    await_many_passes(&controller).await?;
    assert_eq!(fleet.evictions()?.len(), 2);

    fleet.kubelet.finish_terminating();
    fleet.cluster.await_drained("node-0").await?;
    assert_eq!(evicted(&fleet)?, pods_of("node-0", 6));
    assert_eq!(controller.metrics().await?.get("fleetwarden_cap_used", &[("action", "evict")]), Some(1.0));
    Ok(())
}

#[tokio::test]
async fn a_sick_node_is_drained_with_no_hold_while_requests_are_reset_and_connections_drop() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    fleet.add_pods("node-0", 3).await?;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    // The drain is due only after `staleAfter`, so every quiet watch has to confirm in between that it is current.
    let controller = replica(&proxy.identity, &config("40s", &format!("{BRISK}\nstaleAfter: 30s"))).start().await?;
    controller.await_log(&["HoldEnded", "Cooldown"]).await?;
    let holds = || controller.logs().matches("everything is held").count();
    let holds_before = holds();

    let requests = AtomicUsize::new(0);
    let resets = proxy.inject(Fault::Reset, move |_| requests.fetch_add(1, Ordering::Relaxed).is_multiple_of(20));
    let state = proxy.inject_times(2, Fault::LostReply, |call| call.is_write() && call.touches("configmaps"));
    let drops = async {
        loop {
            sleep(Duration::from_secs(18)).await;
            let cut = proxy.inject(Fault::Cut, |_| true);
            sleep(Duration::from_secs(2)).await;
            cut.lift();
        }
    };
    fleet.break_nodes([0]);
    let drained = async {
        until("a first eviction", async || Ok(!fleet.evictions()?.is_empty())).await?;
        cluster.await_drained("node-0").await
    };
    tokio::select! {
        drained = drained => drained?,
        scaled = scale_up_and_down(&fleet) => scaled?,
        () = drops => {}
    }
    assert!(resets.hits() >= 3 && state.hits() == 2);
    assert_eq!(holds(), holds_before, "{}", controller.logs());
    assert_eq!((cluster.tainted_nodes().await?, evicted(&fleet)?), (vec!["node-0".into()], pods_of("node-0", 3)));
    Ok(())
}

/// Adds a node and removes it again as the cluster autoscaler does, without end.
async fn scale_up_and_down(fleet: &SmallFleet) -> Result<()> {
    let cluster = &fleet.cluster;
    for index in 0.. {
        let name = format!("spare-{index}");
        let agent = cluster.create(objects::pod("kube-system", &name, "cni", &name)).await?;
        until("the agent is Ready", async || Ok(cluster.get(&agent.path()).await?.has_condition("Ready"))).await?;
        let node = cluster.create(objects::node(&name, "zone-0")).await?;
        let taint = json!({"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"});
        cluster.patch(&node.path(), json!({"spec": {"taints": [taint]}})).await?;
        sleep(Duration::from_secs(1)).await;
        cluster.delete(&agent.path()).await?;
        sleep(Duration::from_secs(1)).await;
        cluster.delete(&node.path()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn two_installations_that_undo_each_others_taints_back_off_and_say_so() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    cluster.create(objects::namespace("second")).await?;
    let second_user = cluster.new_user("second").await?;
    let observing = "syncPeriod: 200ms\nagents: [{name: other, pods: {namespace: kube-system, selector: app=cni}}]";
    let _second = sole_replica(&second_user, observing).args(&["--namespace=second"]).start().await?;
    let first = sole_replica(&cluster.controller, &config("1h", BRISK)).start().await?;
    fleet.break_nodes([0]);

    cluster.await_event("node-0", &["WriteUndone", "is removed after we add it"]).await?;
    first.await_metric("fleetwarden_blocked_nodes", &[("reason", "WriteUndone")], 1.0).await?;
    await_many_passes(&first).await?;
    let patches = cluster.audit_where(|entry| entry.is("patch", "nodes") && entry.user != "admin")?;
    assert!(patches.len() <= 8, "{patches:?}");
    Ok(())
}
