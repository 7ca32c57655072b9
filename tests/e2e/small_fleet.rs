//! A cluster with agent `cni` on each node and bare pods to evict, for the tests of availability
//! and faults. It needs no controller manager, so it starts quickly.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::{
    AuditEntry, Cluster, Controller, Fleetwarden, Identity, Kubelet, NAMESPACE, Object, eventually, objects, until,
};

use crate::BINARY;

pub const STATE: &str = "/api/v1/namespaces/fleetwarden/configmaps/fleetwarden-state";

/// Taints at once, and evicts `evict_after` later. `settings` are further top-level keys.
pub fn config(evict_after: &str, settings: &str) -> String {
    format!(
        "\
syncPeriod: 200ms
cooldown: 1s
agents:
  - name: cni
    pods: {{namespace: kube-system, selector: app=cni}}
    startupGrace: 0s
    recoverAfter: 1s
    taint: {{after: 0s}}
    evict: {{after: {evict_after}, pods: {{includeBarePods: true}}}}
{settings}
"
    )
}

/// Settings under which no rate or cap is in the way.
pub const BRISK: &str = "taint: {nodesPerSecond: 10}\nevict: {nodesPerSecond: 10, maxNodesPerHour: unlimited}";

pub fn replica(identity: &Identity, config: &str) -> Fleetwarden {
    Fleetwarden::new(BINARY, identity).config(config)
}

/// With no election, so that a restart need not wait for the Lease.
pub fn sole_replica(identity: &Identity, config: &str) -> Fleetwarden {
    replica(identity, config).args(&["--leader-elect=false"])
}

pub async fn await_leading(controller: &Controller, leading: bool) -> Result<()> {
    controller.await_metric("fleetwarden_leader", &[], leading.into()).await
}

pub async fn await_hold(controller: &Controller, reason: &str) -> Result<()> {
    controller.await_metric("fleetwarden_hold", &[("action", "evict"), ("reason", reason)], 1.0).await
}

/// Waits for passes enough to outlast the cooldown, so that what was going to happen has.
pub async fn await_many_passes(controller: &Controller) -> Result<()> {
    let passes = async || anyhow::Ok(controller.metrics().await?.sum("fleetwarden_sync_duration_seconds_count", &[]));
    let before = passes().await?;
    until("fifteen more passes", async || Ok(passes().await? >= before + 15.0)).await
}

pub struct SmallFleet {
    pub kubelet: Kubelet,
    pub cluster: Cluster,
}

impl SmallFleet {
    pub async fn start(nodes: usize) -> Result<Self> {
        let cluster = Cluster::start().await?;
        let kubelet = Kubelet::start(&cluster);
        cluster.create_all(objects::nodes(nodes, 1)).await?;
        let agent = |index| objects::pod("kube-system", &format!("cni-{index}"), "cni", &format!("node-{index}"));
        cluster.create_all((0..nodes).map(agent)).await?;
        cluster.await_ready_pods("kube-system", "cni", nodes).await?;
        Ok(Self { kubelet, cluster })
    }

    pub async fn add_pods(&self, node: &str, count: usize) -> Result<()> {
        let pod = |index| objects::pod("default", &format!("{node}-web-{index}"), node, node);
        self.cluster.create_all((0..count).map(pod)).await?;
        self.cluster.await_ready_pods("default", node, count).await.map(drop)
    }

    pub fn break_nodes(&self, indices: impl IntoIterator<Item = usize>) {
        indices.into_iter().for_each(|index| self.kubelet.break_agent(&format!("node-{index}"), "cni"));
    }

    /// The evictions that reached the API server, accepted or not. No pod may have been removed in
    /// another way, or without its UID.
    pub fn evictions(&self) -> Result<Vec<AuditEntry>> {
        let mut writes = self.cluster.audit()?;
        writes.retain(|entry| entry.is_write() && entry.resource.starts_with("pods") && entry.user != "admin");
        for write in &writes {
            ensure!(write.is("create", "pods/eviction"), "a pod was written, not evicted: {write:?}");
            ensure!(!write.body.text("/deleteOptions/preconditions/uid").is_empty(), "no UID in {write:?}");
        }
        Ok(writes)
    }

    /// The writes of `identity` that only a leader may make, the Lease apart.
    pub fn leader_writes(&self, identity: &Identity) -> Result<Vec<AuditEntry>> {
        let mut entries = self.cluster.audit_of(identity)?;
        entries.retain(|entry| entry.writes_node_or_pod() || (entry.is_write() && entry.resource == "configmaps"));
        Ok(entries)
    }

    pub fn lease_writes(&self, identity: &Identity) -> Result<Vec<AuditEntry>> {
        let mut entries = self.cluster.audit_of(identity)?;
        entries.retain(|entry| entry.is_write() && entry.succeeded() && entry.resource == "leases");
        entries.retain(|entry| entry.namespace == NAMESPACE);
        Ok(entries)
    }

    /// Waits until `check` accepts a JSON key of the state ConfigMap, and returns that key.
    pub async fn await_stored(&self, key: &str, what: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{key} to show {what}"), async || {
            let state = self.cluster.get(STATE).await?;
            let value = serde_json::from_str(state["data"][key].as_str().context("there is no such key")?)?;
            ensure!(check(&value), "it is {value}");
            Ok(value)
        })
        .await
    }
}
