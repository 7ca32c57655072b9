//! One cluster, on which either release's controller and commands can run.

use std::{ops::Deref, path::PathBuf};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};
use testbed::{Controller, Fleetwarden, Object, Port, eventually, until};

use crate::{
    BINARY,
    fleet::{Fleet, apply_manifest, node_path},
    operator::Operator,
};

pub const STATE: &str = "/api/v1/namespaces/fleetwarden/configmaps/fleetwarden-state";
pub const JOBS: &str = "/apis/fleetwarden.io/v1alpha1/namespaces/default/podmigrationjobs";
pub const BUDGETS: &str = "/apis/fleetwarden.io/v1alpha1/namespaces/default/podunavailablebudgets";

#[derive(Clone, Copy)]
pub enum Release {
    First,
    This,
}

pub struct Installation {
    running: Option<Controller>,
    first_binary: PathBuf,
    webhook: Port,
    fleet: Fleet,
}

impl Deref for Installation {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl Installation {
    pub async fn start(first_binary: PathBuf) -> Result<Self> {
        Ok(Self { running: None, first_binary, webhook: Port::reserve()?, fleet: Fleet::start(10).await? })
    }

    fn binary(&self, release: Release) -> PathBuf {
        match release {
            Release::First => self.first_binary.clone(),
            Release::This => BINARY.into(),
        }
    }

    pub fn operator(&self, release: Release) -> Operator {
        Operator(Fleetwarden::new(self.binary(release), &self.admin))
    }

    pub async fn apply_crds(&self, release: Release) -> Result<()> {
        apply_manifest(self, &self.operator(release).0.cli(&["crds"]).await?.success()?).await?;
        for path in [JOBS, BUDGETS] {
            eventually(path, async || self.list(path).await).await?;
        }
        Ok(())
    }

    /// Replaces the controller as a rolling update does, and waits until the new one has saved the state.
    pub async fn run(&mut self, release: Release, config: &Value) -> Result<()> {
        if let Some(mut controller) = self.running.take() {
            ensure!(controller.terminate().await?.success(), "the controller did not stop cleanly");
        }
        let earlier = self.stored("report.json").await.unwrap_or_default();
        let address = self.webhook.address;
        let flags = [&*format!("--webhook-listen={address}"), &*format!("--webhook-url=https://{address}/validate")];
        let fleetwarden = Fleetwarden::new(self.binary(release), &self.controller);
        self.running = Some(fleetwarden.config(&config.to_string()).args(&flags).start().await?);
        until("the new leader has saved the state", async || {
            Ok(self.stored("report.json").await?["leader"] != earlier["leader"])
        })
        .await
    }

    /// One key of the state ConfigMap.
    pub async fn stored(&self, key: &str) -> Result<Value> {
        let state = self.get(STATE).await?;
        Ok(serde_json::from_str(state["data"][key].as_str().with_context(|| format!("the state has no {key}"))?)?)
    }

    /// Waits until the leader reports that the node's next step has this value at `pointer`.
    pub async fn await_next(&self, node: &str, pointer: &str, value: &str) -> Result<()> {
        eventually(&format!("{value} in the next step of {node}"), async || {
            let report = self.stored("report.json").await?;
            let details = report.items("/details").iter().find(|details| details["name"] == node);
            let agents = details.map_or(&[][..], |details| details.items("/agents"));
            ensure!(agents.iter().any(|agent| agent["next"].text(pointer) == value), "{}", json!(details));
            Ok(())
        })
        .await
    }

    pub async fn await_blocked(&self, node: &str, reason: &str) -> Result<()> {
        self.await_next(node, "/blocked/reason", reason).await
    }

    pub async fn await_job(&self, name: &str, phase: &str, reason: &str) -> Result<()> {
        eventually(&format!("job {name} to be {phase}, {reason}"), async || {
            let status = self.get(&format!("{JOBS}/{name}")).await?["status"].take();
            ensure!(status["phase"] == phase && status["reason"] == reason, "{status}");
            Ok(())
        })
        .await
    }

    /// Waits until the webhook refuses to let a pod of this workload go.
    pub async fn await_protected(&self, app: &str) -> Result<()> {
        let pod = self.await_ready_pods("default", app, 1).await?.remove(0);
        let dry_run = format!("/api/v1/namespaces/default/pods/{}?dryRun=All", pod.name());
        until("the budget is enforced", async || {
            let reply = self.request(Method::DELETE, &dry_run, None).await?;
            let budget = self.get(&format!("{BUDGETS}/{app}")).await?;
            let is_denied = reply.code == 429 && reply.body.text("/message").contains("PodUnavailableBudget");
            Ok(is_denied && budget.has_condition("Protecting"))
        })
        .await
    }

    pub async fn set_condition(&self, node: &str, kind: &str, status: &str) -> Result<()> {
        let patch = json!({"status": {"conditions": [{"type": kind, "status": status}]}});
        self.patch_strategic(&format!("{}/status", node_path(node)), patch).await.map(drop)
    }

    pub async fn set_boot_id(&self, node: &str, id: &str) -> Result<()> {
        let patch = json!({"status": {"nodeInfo": {"bootID": id}}});
        self.patch(&format!("{}/status", node_path(node)), patch).await.map(drop)
    }

    /// The workload of each pod that a controller has tried to evict, sorted.
    pub fn evicted(&self) -> Result<Vec<String>> {
        let workload = |name: &str| name.split('-').next().unwrap_or_default().to_owned();
        let mut workloads: Vec<_> = self.evictions("")?.iter().map(|entry| workload(&entry.name)).collect();
        workloads.sort();
        Ok(workloads)
    }

    /// What no change of release may alter while a pause is in force.
    pub async fn lasting(&self) -> Result<Value> {
        let (state, ledger) = (self.get(STATE).await?, self.stored("ledger.json").await?);
        let marks = |node: &Value| json!([node["spec"], node["metadata"]["labels"], node["metadata"]["annotations"]]);
        let job = |job: &Value| json!([job.uid(), job["spec"], job["status"]["phase"], job["status"]["podUid"]]);
        let budget = |budget: &Value| json!([budget.uid(), budget["spec"], budget["status"]["unavailableAllowed"]]);
        let drain = |drain: &Value| json!([drain["node"], drain["agents"], drain["at"]]);
        let writes = self.audit_where(|entry| entry.user == self.controller.user && entry.writes_node_or_pod())?;
        Ok(json!({
            "nodes": Value::from_iter(self.list("/api/v1/nodes").await?.iter().map(marks)),
            "jobs": Value::from_iter(self.list(JOBS).await?.iter().map(job)),
            "budgets": Value::from_iter(self.list(BUDGETS).await?.iter().map(budget)),
            "pauses": state["metadata"]["annotations"],
            "releases": [state["data"]["releases.json"], state["data"]["narrow-releases.json"]],
            "drains": Value::from_iter(ledger.items("/drains").iter().map(drain)),
            "flights": ledger["flights"],
            "writesToNodesAndPods": writes.len(),
        }))
    }
}
