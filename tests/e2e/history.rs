//! The history: written under the chart's rights, read with the controller down, and replayed.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{NAMESPACE, Object, objects, until};

use crate::{
    fleet::{AGENT, Fleet, draining_agent, node_names, node_path, quick_config},
    operator::Operator,
};

/// The nodes that had this event in a replay.
fn replayed(simulation: &Value, event: &str) -> BTreeSet<String> {
    let moments = simulation.items("/runs/0/timeline").iter().filter(|moment| moment["event"] == event);
    moments.map(|moment| moment.text("/node").to_owned()).collect()
}

#[tokio::test]
async fn a_runs_own_history_replays_to_the_same_taints_and_drains() -> Result<()> {
    let fleet = Fleet::start(10).await?;
    fleet.place(objects::deployment("default", "web", 6), &node_names(0..3), &node_names(5..10)).await?;
    let mut config = quick_config([draining_agent()]).with(json!({
        "failureDomains": [],
        "taint": {"disruptionThreshold": "20%"},
        "evict": {"disruptionThreshold": "20%", "maxNodesPerHour": 1},
    }));
    let path = |name: &str| fleet.dir().join(name).display().to_string();
    let kinds = "nodes,pods,daemonsets,deployments,replicasets";
    std::fs::write(path("fleet.json"), fleet.admin.kubectl(&["get", kinds, "-A", "-o", "json"]).await?.success()?)?;
    std::fs::write(path("replayed.yaml"), config.to_string())?;
    let (operator, mut controller) = (Operator::new(&fleet.admin), fleet.fleetwarden(&config).start().await?);
    controller.await_metric("fleetwarden_hold", &[], 0.0).await?;

    // The first node is drained, the cap keeps the second from that, and the brake keeps the taint off the third.
    fleet.kubelet.break_agent("node-0", AGENT);
    controller.await_log(&["Drained", "node-0"]).await?;
    for (node, reason) in [("node-1", "HourlyCap"), ("node-2", "FleetDisrupted")] {
        fleet.kubelet.break_agent(node, AGENT);
        controller.await_log(&[reason, node]).await?;
    }
    // The third recovers first, or the end of the brake would let it be tainted.
    fleet.kubelet.heal_agent("node-2", AGENT);
    controller.await_log(&["AgentRecovered", "node-2"]).await?;
    for node in ["node-0", "node-1"] {
        fleet.kubelet.heal_agent(node, AGENT);
        controller.await_log(&["Untainted", node]).await?;
    }
    operator.expect("pause --reason 'a look at the rack'", 0, &[]).await?;
    config["cooldown"] = "7s".into();
    controller.rewrite_config(&config.to_string())?;
    controller.await_log(&["ConfigChanged"]).await?;
    controller.terminate().await?;
    fleet.delete(&node_path("node-0")).await?;

    let summary =
        ["3 failures on 3 nodes", "added 2 taints, began 1 drain", "a look at the rack", "cooldown: 300ms -> 7s"];
    operator.expect("history", 0, &summary).await?;
    operator.expect("history node-0 --since 1h", 0, &["1 failure on node-0", "added taint", "evicted the pod"]).await?;
    let explanation = operator.json("explain node-1", 0).await?;
    assert_eq!(explanation["history"]["failures"][0]["agent"], AGENT);
    operator.expect("history -n default", 1, &["has no history"]).await?;

    std::fs::write(path("failures.csv"), operator.expect("history -o csv", 0, &[]).await?)?;
    let files = ["failures.csv", "replayed.yaml", "fleet.json"].map(path);
    let line = format!("simulate --replay '{}' --config '{}' --fleet '{}'", files[0], files[1], files[2]);
    let simulation = operator.json(&line, 0).await?;
    let patches = fleet.requests("patch", "nodes")?.into_iter().filter(|entry| !entry.body.our_taints().is_empty());
    assert_eq!(replayed(&simulation, "taint"), patches.map(|entry| entry.name).collect());
    assert_eq!((replayed(&simulation, "taint").len(), replayed(&simulation, "evict")), (2, ["node-0".into()].into()));
    let evicted = fleet.evictions("web")?.into_iter().filter(|entry| entry.succeeded()).count();
    assert_eq!(simulation["runs"][0]["totals"]["podsEvicted"], evicted);
    Ok(())
}

#[tokio::test]
async fn a_history_that_cannot_be_written_holds_no_action() -> Result<()> {
    let fleet = Fleet::start(4).await?;
    // The role of the first release has no rule for the history.
    let path = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/fleetwarden");
    let role = fleet.get(&path).await?;
    let rules = role.items("/rules").iter().filter(|rule| !rule.to_string().contains("fleetwarden-history"));
    fleet.patch(&path, json!({"rules": Vec::from_iter(rules)})).await?;

    let controller = fleet.fleetwarden(&quick_config([draining_agent()])).start().await?;
    controller.await_metric("fleetwarden_history_unwritable", &[], 1.0).await?;
    fleet.kubelet.break_agent("node-0", AGENT);
    until("the taint", async || Ok(!fleet.get(&node_path("node-0")).await?.our_taints().is_empty())).await?;
    Operator::new(&fleet.admin).await_words("status", &["History: not written", "forbidden"]).await.map(drop)
}
