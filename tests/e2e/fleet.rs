//! The usual cluster: nodes in two zones, an agent on each, and a controller with only the chart's rights.

use std::ops::Deref;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{AuditEntry, Cluster, Fleetwarden, Kubelet, Object, objects, until};

use crate::BINARY;

pub const AGENT: &str = "cni";

pub struct Fleet {
    pub kubelet: Kubelet,
    cluster: Cluster,
}

impl Deref for Fleet {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Fleet {
    /// With Kubernetes' own controllers, and DaemonSet `kube-system/cni` ready everywhere.
    pub async fn start(nodes: usize) -> Result<Self> {
        let fleet = Self::on(Cluster::options().with_workloads().start().await?, nodes).await?;
        fleet.create(objects::daemon_set("kube-system", AGENT)).await?;
        fleet.await_ready_pods("kube-system", AGENT, nodes).await?;
        Ok(fleet)
    }

    pub async fn on(cluster: Cluster, nodes: usize) -> Result<Self> {
        cluster.create_all(objects::nodes(nodes, 2)).await?;
        Ok(Self { kubelet: Kubelet::start(&cluster), cluster })
    }

    pub fn fleetwarden(&self, config: &Value) -> Fleetwarden {
        Fleetwarden::new(BINARY, &self.controller).config(&config.to_string())
    }

    /// Creates a workload whose pods all start on `nodes`, and whose later pods may also go to `spares`.
    pub async fn place(
        &self,
        workload: Value,
        nodes: &[impl AsRef<str>],
        spares: &[impl AsRef<str>],
    ) -> Result<Vec<Value>> {
        let pool = json!({format!("pool/{}", workload.name()): "yes"});
        let join = async |node: &str| self.patch(&node_path(node), json!({"metadata": {"labels": pool}})).await;
        for node in nodes {
            join(node.as_ref()).await?;
        }
        let workload = self.create(workload.with_pod(json!({"spec": {"nodeSelector": pool}}))).await?;
        let replicas = workload["spec"]["replicas"].as_u64().context("no replicas")?;
        let pods = self.await_ready_pods("default", workload.name(), replicas.try_into()?).await?;
        for node in spares {
            join(node.as_ref()).await?;
        }
        Ok(pods)
    }

    /// Creates a PDB and waits until Kubernetes has counted its pods.
    pub async fn protect(&self, name: &str, app: &str, max_unavailable: usize) -> Result<Value> {
        let pdb = self.create(objects::pdb("default", name, app, max_unavailable)).await?;
        until("the PDB is counted", async || Ok(self.get(&pdb.path()).await?["status"]["observedGeneration"] == 1))
            .await?;
        Ok(pdb)
    }

    /// The controller's requests of one kind, refused ones included.
    pub fn requests(&self, verb: &str, resource: &str) -> Result<Vec<AuditEntry>> {
        self.audit_where(|entry| entry.user == self.controller.user && entry.is(verb, resource))
    }

    /// The controller's attempts to evict pods whose names start with `prefix`.
    pub fn evictions(&self, prefix: &str) -> Result<Vec<AuditEntry>> {
        let mut entries = self.requests("create", "pods/eviction")?;
        entries.retain(|entry| entry.name.starts_with(prefix));
        Ok(entries)
    }
}

pub async fn apply_manifest(cluster: &Cluster, manifest: &str) -> Result<()> {
    let args = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"];
    cluster.admin.tool("kubectl", &args, manifest).await?.success().map(drop)
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub fn node_names(indexes: impl IntoIterator<Item = usize>) -> Vec<String> {
    indexes.into_iter().map(|index| format!("node-{index}")).collect()
}

/// An agent whose failure is tainted at once. The caller adds the handler.
pub fn quick_agent(name: &str) -> Value {
    json!({"name": name, "startupGrace": "0s", "recoverAfter": "200ms", "taint": {"after": "0s"}})
}

/// Watches DaemonSet `kube-system/cni`, and drains as soon as it has tainted.
pub fn draining_agent() -> Value {
    quick_agent(AGENT).with(json!({"daemonSet": "kube-system/cni", "evict": {"after": "0s"}}))
}

/// Fast queues, no cap, and a brake that only a total outage trips.
pub fn quick_config(agents: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "syncPeriod": "100ms",
        "cooldown": "300ms",
        "taint": {"nodesPerSecond": 20, "disruptionThreshold": "100%"},
        "evict": {"nodesPerSecond": 20, "disruptionThreshold": "100%", "maxNodesPerHour": "unlimited"},
        "agents": agents.into_iter().collect::<Value>(),
    })
}
