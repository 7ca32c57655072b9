//! The main path: taint, drain, brake and recover, first for real and then in a dry run.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Controller, NAMESPACE, Object, objects, throughout, until};

use crate::fleet::{AGENT, Fleet, draining_agent, node_names, node_path, quick_config};

const TAINT_AFTER: Duration = Duration::from_secs(3);
const EVICT_AFTER: Duration = Duration::from_secs(2);

fn config() -> Value {
    let waits = json!({
        "taint": {"after": format!("{}s", TAINT_AFTER.as_secs())},
        "evict": {"after": format!("{}s", EVICT_AFTER.as_secs())},
    });
    let threshold = json!({"disruptionThreshold": "20%"});
    quick_config([draining_agent().with(waits)]).with(json!({"cooldown": "2s", "taint": threshold, "evict": threshold}))
}

#[tokio::test]
async fn one_sick_node_is_drained_a_wide_outage_is_left_alone_and_recovery_lifts_only_our_marks() -> Result<()> {
    let fleet = Fleet::start(20).await?;
    let doomed = fleet.place(objects::deployment("default", "web", 3), &["node-0"], &["node-19"]).await?;
    fleet.place(objects::deployment("default", "api", 4), &node_names(1..5), &["node-19"]).await?;
    let theirs = json!([{"key": "example.com/maintenance", "effect": "NoSchedule"}]);
    fleet.patch(&node_path("node-0"), json!({"spec": {"unschedulable": true, "taints": theirs}})).await?;
    let mut controller = fleet.fleetwarden(&config()).start().await?;
    assert_eq!(controller.get("/healthz").await?.0, 200);

    one_node_is_tainted_and_then_drained(&fleet, &controller, &doomed).await?;
    sixteen_more_are_left_alone(&fleet, &controller).await?;

    fleet.kubelet.heal_agent("node-0", AGENT);
    fleet.await_tainted(&[]).await?;
    let spec = &fleet.node("node-0").await?["spec"];
    assert_eq!((&spec["unschedulable"], &spec["taints"]), (&json!(true), &theirs));
    controller.await_metric("fleetwarden_queue_rate", &[("action", "taint")], 0.0).await?;

    for node in node_names(2..17) {
        fleet.kubelet.heal_agent(&node, AGENT);
    }
    fleet.await_tainted(&["node-1"]).await?;
    fleet.await_drained("node-1").await?;
    let patches = fleet.requests("patch", "nodes")?;
    assert!(patches.iter().all(|patch| ["node-0", "node-1"].contains(&patch.name.as_str())), "{patches:#?}");

    assert_eq!(controller.terminate().await?.code(), Some(0));
    let lease = fleet.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/fleetwarden")).await?;
    assert_eq!(lease.text("/spec/holderIdentity"), "", "a clean stop gives the Lease up");
    assert_eq!(fleet.tainted_nodes().await?, ["node-1"], "a stop is not a recovery");
    let mut forbidden = fleet.audit_of(&fleet.controller)?;
    forbidden.retain(|entry| entry.code == 403);
    assert!(forbidden.is_empty(), "the chart's roles are too narrow: {forbidden:#?}");
    Ok(())
}

async fn one_node_is_tainted_and_then_drained(fleet: &Fleet, controller: &Controller, pods: &[Value]) -> Result<()> {
    fleet.kubelet.break_agent("node-0", AGENT);
    fleet.await_tainted(&["node-0"]).await?;
    let node = fleet.node("node-0").await?;
    let taint = node.items("/spec/taints").iter().find(|taint| taint["key"] == "fleetwarden.io/cni");
    assert!(taint.is_some_and(|taint| taint["effect"] == "NoSchedule" && taint["timeAdded"].is_string()), "{node:#}");

    fleet.await_drained("node-0").await?;
    fleet.await_ready_pods("default", "web", 3).await?;
    controller.await_metric("fleetwarden_evictions_total", &[("agent", AGENT), ("result", "success")], 3.0).await?;
    controller.await_metric("fleetwarden_tainted_nodes", &[("agent", AGENT)], 1.0).await?;
    fleet.await_event("node-0", &["Tainted", AGENT]).await?;
    for pod in pods {
        fleet.await_event(pod.name(), &["Evict", AGENT]).await?;
        let evictions = fleet.evictions(pod.name())?;
        assert_eq!(evictions.len(), 1, "{evictions:#?}");
        let options = &evictions[0].body["deleteOptions"];
        assert_eq!(options["preconditions"]["uid"], pod.uid());
        assert_eq!(options.get("gracePeriodSeconds"), None, "the pod keeps its own grace period");
    }
    // `timeAdded` has whole seconds, which may shorten the wait by up to one.
    let waited = fleet.evictions("")?[0].at.duration_since(fleet.requests("patch", "nodes")?[0].at);
    assert!(waited.as_secs_f64() >= EVICT_AFTER.as_secs_f64() - 1.0, "{waited:?}");
    assert_eq!(fleet.evictions("")?.len(), 3, "the agent's own pod stays");
    Ok(())
}

async fn sixteen_more_are_left_alone(fleet: &Fleet, controller: &Controller) -> Result<()> {
    for node in node_names(1..17) {
        fleet.kubelet.break_agent(&node, AGENT);
    }
    for action in ["taint", "evict"] {
        let state = [("action", action), ("scope", "fleet"), ("state", "PartialDisruption")];
        controller.await_metric("fleetwarden_disruption_state", &state, 1.0).await?;
        controller.await_metric("fleetwarden_queue_rate", &[("action", action)], 0.0).await?;
    }
    let held = [("action", "taint"), ("reason", "FleetDisrupted")];
    controller.await_metric("fleetwarden_blocked_nodes", &held, 16.0).await?;
    let lines = controller.logs().lines().count();
    throughout(Duration::from_secs(1), "only the first node is tainted", async || {
        Ok(fleet.tainted_nodes().await? == ["node-0"])
    })
    .await?;
    assert_eq!(fleet.evictions("")?.len(), 3);
    assert!(controller.logs().lines().count() < lines + 20, "the log records changes, not every sync");
    Ok(())
}

#[tokio::test]
async fn a_dry_run_writes_to_no_node_or_pod_and_only_a_good_edit_of_the_file_takes_effect() -> Result<()> {
    let fleet = Fleet::start(4).await?;
    fleet.place(objects::deployment("default", "web", 2), &["node-0", "node-1"], &["node-3"]).await?;
    let live = quick_config([draining_agent()]);
    let dry = live.clone().with(json!({"dryRun": true}));
    let controller = fleet.fleetwarden(&dry).args(&["--log-format", "json"]).start().await?;
    let would = async |op, times| {
        controller.await_metric("fleetwarden_taints_total", &[("op", op), ("result", "dry_run")], times).await
    };

    fleet.kubelet.break_agent("node-0", AGENT);
    fleet.kubelet.break_agent("node-1", AGENT);
    would("add", 2.0).await?;
    until("evictions are counted", async || {
        Ok(controller.metrics().await?.sum("fleetwarden_evictions_total", &[("result", "dry_run")]) > 0.0)
    })
    .await?;
    fleet.kubelet.heal_agent("node-1", AGENT);
    would("remove", 1.0).await?;
    let observer = json!({"name": "kubelet", "condition": {"type": "Ready", "healthy": "True"}});
    controller.rewrite_config(&dry.clone().with(json!({"agents": [observer]})).to_string())?;
    controller.await_log(&["WouldUntaint", "node-0"]).await?;

    controller.rewrite_config(&live.clone().with(json!({"dryRum": true})).to_string())?;
    controller.await_metric("fleetwarden_config_valid", &[], 0.0).await?;
    controller.await_log(&["dryRum", "dryRun"]).await?;
    fleet.await_event("fleetwarden-state", &["dryRum"]).await?;
    controller.await_metric("fleetwarden_dry_run", &[], 1.0).await?;
    let mut writes = fleet.audit_of(&fleet.controller)?;
    writes.retain(|entry| entry.writes_node_or_pod());
    assert!(writes.is_empty(), "{writes:#?}");

    controller.rewrite_config(&live.to_string())?;
    controller.await_metric("fleetwarden_config_valid", &[], 1.0).await?;
    fleet.await_tainted(&["node-0"]).await?;
    fleet.await_drained("node-0").await?;

    controller.rewrite_config(&live.with(json!({"agents": [observer]})).to_string())?;
    fleet.await_tainted(&[]).await?;
    for line in controller.logs().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "not JSON: {line}");
    }
    Ok(())
}
