//! Reloading, leader election, and what a restart must not forget.

use std::{fs, os::unix::fs::symlink, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Fault, Fleetwarden, NAMESPACE, Object, Proxy, objects, until};

use crate::{BINARY, small_fleet::*};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const STATE_NAME: &str = "fleetwarden-state";

#[tokio::test]
async fn the_last_good_config_map_outlives_a_bad_edit_a_deletion_and_a_restart() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let settings = |text: &str| objects::config_map(NAMESPACE, "fleetwarden", text);
    let run = ["run", "--config-map=fleetwarden", "--leader-elect=false", "--listen=127.0.0.1:0"];
    let program = Fleetwarden::new(BINARY, &cluster.controller).args(&run[1..]);

    let refused = program.cli(&run).await?;
    assert_eq!(refused.code, Some(2), "{refused:?}");
    assert!(refused.stderr.contains("ConfigMap fleetwarden: it does not exist"), "{refused:?}");

    cluster.apply(settings(&config("1h", &format!("{BRISK}\ndryRun: true")))).await?;
    let mut controller = program.start().await?;
    controller.await_metric("fleetwarden_dry_run", &[], 1.0).await?;
    // This configuration is nearly as large as a ConfigMap can be.
    let good = config("1h", BRISK) + &"# one of very many lines of explanation\n".repeat(25_000);
    cluster.apply(settings(&good)).await?;
    cluster.await_event(STATE_NAME, &["ConfigChanged", "dryRun: true -> false"]).await?;
    until("the edit to be kept", async || Ok(cluster.get(STATE).await?["binaryData"].is_object())).await?;
    assert!(cluster.get(STATE).await?.to_string().len() < 100_000);

    cluster.apply(settings(&config("1h", "dryrun: true"))).await?;
    cluster.await_event(STATE_NAME, &["ConfigRefused", "line 10", "did you mean dryRun?"]).await?;
    controller.await_metric("fleetwarden_config_valid", &[], 0.0).await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;

    cluster.delete(&settings("").path()).await?;
    cluster.await_event(STATE_NAME, &["ConfigRefused", "does not exist"]).await?;
    assert!(controller.terminate().await?.success());
    let controller = program.start().await?;
    controller.await_metric("fleetwarden_config_valid", &[], 0.0).await?;
    fleet.break_nodes([1]);
    cluster.await_tainted(&["node-0", "node-1"]).await?;

    cluster.apply(settings(&config("1h", BRISK))).await?;
    cluster.await_event(STATE_NAME, &["ConfigRestored"]).await?;
    controller.await_metric("fleetwarden_config_valid", &[], 1.0).await
}

#[tokio::test]
async fn a_file_is_followed_through_a_swap_of_links_and_a_departed_agent_leaves_no_series() -> Result<()> {
    let fleet = SmallFleet::start(3).await?;
    let dir = tempfile::tempdir()?;
    // The file is replaced in the way that the kubelet updates a mounted ConfigMap.
    let publish = |version: &str, text: &str| {
        fs::create_dir(dir.path().join(version))?;
        fs::write(dir.path().join(version).join("config.yaml"), text)?;
        symlink(version, dir.path().join("..data_tmp"))?;
        fs::rename(dir.path().join("..data_tmp"), dir.path().join("..data"))
    };
    let path = dir.path().join("config.yaml");
    symlink("..data/config.yaml", &path)?;
    let source = format!("--config={}", path.display());
    let run = ["run", &source, "--log-format=json", "--listen=127.0.0.1:0"];
    let program = Fleetwarden::new(BINARY, &fleet.cluster.controller).args(&run[1..]);

    publish("empty", "")?;
    let refused = program.cli(&run).await?;
    assert_eq!(refused.code, Some(2), "{refused:?}");
    assert!(refused.stderr.contains("the configuration is empty"), "{refused:?}");

    publish("first", &config("1h", ""))?;
    let mut controller = program.start().await?;
    controller.await_metric("fleetwarden_agent_nodes", &[("agent", "cni")], 3.0).await?;
    controller.await_metric("fleetwarden_evictions_total", &[("agent", "cni")], 0.0).await?;

    publish("second", &config("1h", "").replace("name: cni", "name: net"))?;
    fleet.cluster.await_event(STATE_NAME, &["ConfigChanged", "agent net added", "agent cni removed"]).await?;
    controller.await_metric("fleetwarden_agent_nodes", &[("agent", "net")], 3.0).await?;
    let metrics = controller.metrics().await?;
    assert!(!metrics.0.contains("\"cni\""), "{metrics}");
    assert!(metrics.sum("fleetwarden_api_requests_total", &[("verb", "watch"), ("result", "success")]) > 0.0);

    fs::remove_file(&path)?;
    controller.await_log(&["ConfigRefused", "cannot be read"]).await?;
    assert_eq!(controller.get("/healthz").await?.0, 200);
    assert!(controller.terminate().await?.success());
    for line in controller.logs().lines() {
        assert!(serde_json::from_str::<Value>(line)?["message"].is_string(), "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn a_standby_is_handed_the_lease_on_a_clean_stop_and_waits_it_out_after_a_kill() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    let [a, b, c] = [cluster.new_replica("a").await?, cluster.new_replica("b").await?, cluster.new_replica("c").await?];
    let config = config("1h", BRISK);
    let mut first = replica(&a, &config).start().await?;
    await_leading(&first, true).await?;
    let mut second = replica(&b, &config).start().await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;
    assert_eq!(second.metrics().await?.get("fleetwarden_tainted_nodes", &[]), None);
    assert!(!cluster.audit_of(&b)?.iter().any(|entry| entry.is_write()), "a standby writes nothing");

    assert!(first.terminate().await?.success());
    await_leading(&second, true).await?;
    let released = fleet.lease_writes(&a)?.pop().context("no write of the Lease")?;
    assert_eq!(released.body.text("/spec/holderIdentity"), "");

    let third = replica(&c, &config).start().await?;
    third.await_log(&["standing by"]).await?;
    second.kill();
    fleet.break_nodes([1]);
    cluster.await_tainted(&["node-0", "node-1"]).await?;
    let last_renewal = fleet.lease_writes(&b)?.pop().context("no renewal")?.at;
    let acquired = fleet.lease_writes(&c)?[0].at;
    assert!(acquired >= last_renewal + LEASE_DURATION, "{last_renewal} {acquired}");
    assert!(fleet.leader_writes(&c)?[0].at > acquired);
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_renewals_hang_stops_writing_before_the_lease_expires() -> Result<()> {
    let fleet = SmallFleet::start(40).await?;
    let cluster = &fleet.cluster;
    let proxy = Proxy::start(cluster, &cluster.controller).await?;
    // The leader gets work for longer than the Lease lasts.
    let config = config("1h", "taint: {nodesPerSecond: 1, disruptionThreshold: 100%}");
    let leader = replica(&proxy.identity, &config).start().await?;
    fleet.break_nodes(0..35);
    until("a first taint", async || Ok(!cluster.tainted_nodes().await?.is_empty())).await?;

    let hang = proxy.inject(Fault::Silence, |call| call.touches("leases"));
    leader.await_log(&["no longer leading"]).await?;
    let expiry = fleet.lease_writes(&cluster.controller)?.pop().context("no renewal")?.at + LEASE_DURATION;
    until("the Lease to have expired", async || Ok(Timestamp::now() > expiry + Duration::from_secs(2))).await?;
    let last_write = fleet.leader_writes(&cluster.controller)?.pop().context("no write")?;
    assert!(last_write.at < expiry, "{last_write:?} is after {expiry}");
    let tainted = cluster.tainted_nodes().await?.len();
    assert!(tainted < 35);
    assert_eq!(leader.get("/healthz").await?.0, 200);

    hang.lift();
    until("it to lead again", async || Ok(cluster.tainted_nodes().await?.len() > tainted)).await
}

#[tokio::test]
async fn a_pause_outlives_a_restart_and_the_deletion_of_the_state() -> Result<()> {
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    fleet.add_pods("node-0", 2).await?;
    let program = |evict_after| sole_replica(&cluster.controller, &config(evict_after, BRISK));
    let mut controller = program("1h").start().await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;

    let annotate = |note: Value| json!({"metadata": {"annotations": {"fleetwarden.io/paused": note}}});
    cluster.patch(STATE, annotate("upgrade".into()).with(json!({"data": {"notes": "not ours"}}))).await?;
    fleet.await_stored("report.json", "the pause", |report| report["pauseAcknowledged"] == "upgrade").await?;
    assert_eq!(cluster.get(STATE).await?["data"]["notes"], "not ours");
    controller.kill();
    let controller = program("0s").start().await?;
    await_hold(&controller, "Paused").await?;

    cluster.delete(STATE).await?;
    fleet.await_stored("report.json", "the pause", |report| report["pauseAcknowledged"] == "upgrade").await?;
    let restored = cluster.get(STATE).await?;
    assert_eq!(restored["metadata"]["annotations"]["fleetwarden.io/paused"], "upgrade");
    assert_eq!(restored["data"]["config.yaml"], config("0s", BRISK));
    await_many_passes(&controller).await?;
    assert!(fleet.evictions()?.is_empty());

    let later = cluster.patch(STATE, annotate(Value::Null).with(json!({"data": {"version": "2"}}))).await?;
    await_hold(&controller, "StateUnwritable").await?;
    await_many_passes(&controller).await?;
    assert_eq!(cluster.get(STATE).await?, later, "a later format is left untouched");
    assert!(fleet.evictions()?.is_empty());

    cluster.patch(STATE, json!({"data": {"version": "1"}})).await?;
    fleet.cluster.await_drained("node-0").await
}

#[tokio::test]
async fn a_restart_keeps_the_countdown_the_spent_cap_and_the_brake() -> Result<()> {
    const COUNTDOWN: Duration = Duration::from_secs(10);
    let fleet = SmallFleet::start(10).await?;
    let cluster = &fleet.cluster;
    fleet.add_pods("node-0", 1).await?;
    fleet.add_pods("node-1", 1).await?;
    let settings = "taint: {nodesPerSecond: 10}\nevict: {nodesPerSecond: 10, maxNodesPerHour: 1}";
    let program = sole_replica(&cluster.controller, &config("10s", settings));
    let mut controller = program.start().await?;
    fleet.break_nodes([0]);
    cluster.await_tainted(&["node-0"]).await?;
    let taints = cluster.node("node-0").await?["spec"]["taints"].take();
    let due = taints.text("/0/timeAdded").parse::<Timestamp>()? + COUNTDOWN;
    fleet.break_nodes([1]);
    cluster.await_tainted(&["node-0", "node-1"]).await?;

    until("late in the countdown", async || Ok(Timestamp::now() > due - COUNTDOWN / 2)).await?;
    controller.kill();
    let mut controller = program.clone().env("POD_NAME", "second").start().await?;
    let is_its_own = |report: &Value| report.text("/leader").starts_with("second_") && report["nodes"] == 10;
    let report = fleet.await_stored("report.json", "the new leader", is_its_own).await?;
    let node =
        report.items("/details").iter().find(|node| node["name"] == "node-0").context("node-0 is not reported")?;
    // Kubernetes keeps whole seconds, so the taint may be up to one younger than it says.
    let tainted_at = node.text("/agents/0/taintedAt").parse::<Timestamp>()?;
    assert!(tainted_at + COUNTDOWN <= due + Duration::from_secs(1), "{node}");
    let capped = [("reason", "HourlyCap")];
    controller.await_metric("fleetwarden_blocked_nodes", &capped, 1.0).await?;
    until("one eviction", async || Ok(fleet.evictions()?.len() == 1)).await?;
    assert!(fleet.evictions()?[0].at >= due);

    // The cap stays spent even if the state is deleted.
    cluster.delete(STATE).await?;
    fleet.await_stored("ledger.json", "the drain", |ledger| ledger.items("/drains").len() == 1).await?;
    controller.kill();
    let mut controller = program.start().await?;
    controller.await_metric("fleetwarden_blocked_nodes", &capped, 1.0).await?;

    controller.kill();
    fleet.break_nodes(2..8);
    cluster.await_ready_pods("kube-system", "cni", 2).await?;
    for _ in 0..2 {
        let controller = program.start().await?;
        await_hold(&controller, "FleetDisrupted").await?;
        await_many_passes(&controller).await?;
    }
    assert_eq!(cluster.tainted_nodes().await?, ["node-0", "node-1"]);
    assert_eq!(cluster.node("node-0").await?["spec"]["taints"], taints);
    assert_eq!(fleet.evictions()?.len(), 1);
    Ok(())
}
