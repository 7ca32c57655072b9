//! What a test can do to a whole node.
//!
//! A method returns once the API shows its last effect.
//! A fault that would last on a real node lasts until the test ends it.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::{
    Kubelet,
    status::{condition, restart_count},
};
use crate::{Object, lock, until};

/// How long a passing state shows, so that a controller with a short `syncPeriod` sees it.
const PASSING_STATE: Duration = Duration::from_millis(300);

static BOOTS: AtomicU64 = AtomicU64::new(1);

impl Kubelet {
    /// Restarts the kubelet. The node stays Ready, pods with a readiness probe are unready for a moment, and
    /// extended resources read 0 of 0 for longer.
    pub async fn restart(&self, node: &str) -> Result<()> {
        let devices = self.report_start(node, json!({})).await?;
        for pending in [true, false] {
            self.change(|state| state.faults(node).probes_pending = pending);
            self.let_pods_report(node).await?;
        }
        self.patch_status(node, devices).await
    }

    /// The node and its pods read as they did. [`Self::boot`] then makes it a quick reboot, or after
    /// [`Self::mark_unreachable`] a slow one.
    pub fn power_off(&self, node: &str) {
        self.change(|state| state.faults(node).powered_off = true);
    }

    /// Sets Ready to Unknown and the pods to unready, as the node lifecycle controller does for a silent node.
    /// Call [`Self::power_off`] first, or the pods turn Ready again.
    pub async fn mark_unreachable(&self, node: &str) -> Result<()> {
        self.report_ready(node, "Unknown", "NodeStatusUnknown").await?;
        for pod in self.api.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await? {
            let path = format!("/api/v1/namespaces/{}/pods/{}/status", pod.text("/metadata/namespace"), pod.name());
            self.api
                .patch_strategic(&path, json!({"status": {"conditions": [condition(&pod, "Ready", "False")]}}))
                .await?;
        }
        Ok(())
    }

    /// Reports Ready, a new boot ID and extended resources of 0 of 0 in one write. Then the containers restart,
    /// and last the resources return.
    pub async fn boot(&self, node: &str) -> Result<()> {
        let boot_id = format!("boot-{}", BOOTS.fetch_add(1, Ordering::Relaxed));
        let ready = ready_status(&self.api.node(node).await?, "True", "KubeletReady");
        let devices = self.report_start(node, ready.with(json!({"nodeInfo": {"bootID": boot_id}}))).await?;
        self.change(|state| {
            state.faults(node).powered_off = false;
            let on_node = state.by_uid.values_mut().filter(|tracked| tracked.pod.node_name() == node);
            for tracked in on_node.filter(|tracked| tracked.pod.text("/status/phase") == "Running") {
                tracked.min_restarts = restart_count(&tracked.pod) + 1;
            }
        });
        self.let_pods_report(node).await?;
        self.patch_status(node, devices).await
    }

    /// The node stays Ready, but no pod starts or finishes terminating unless it has `hostNetwork`.
    pub fn remove_cni_binary(&self, node: &str) {
        self.change(|state| state.faults(node).cni_binary_gone = true);
    }

    /// The node turns NotReady, and no pod starts unless it has `hostNetwork`. Running pods stay Ready.
    pub async fn remove_cni_config(&self, node: &str) -> Result<()> {
        self.change(|state| state.faults(node).cni_config_gone = true);
        self.report_ready(node, "False", "KubeletNotReady").await
    }

    /// The status of the node's pods freezes, and the node turns NotReady.
    pub async fn stop_containerd(&self, node: &str) -> Result<()> {
        self.change(|state| state.faults(node).containerd_down = true);
        self.report_ready(node, "False", "KubeletNotReady").await
    }

    /// The resource's allocatable drops to zero. Its capacity stays until the kubelet restarts.
    pub async fn kill_device_plugin(&self, node: &str, resource: &str) -> Result<()> {
        let capacity = self.api.node(node).await?["status"]["capacity"].get(resource).cloned();
        let capacity = capacity.with_context(|| format!("{node} has no {resource}"))?;
        lock(&self.state).faults(node).dead_devices.entry(resource).or_insert(capacity);
        self.patch_status(node, json!({"allocatable": {resource: "0"}})).await
    }

    /// Brings back the node's CNI, containerd and device plugins.
    pub async fn repair(&self, node: &str) -> Result<()> {
        ensure!(!lock(&self.state).faults(node).powered_off, "{node} is powered off, so boot it first");
        let devices = self.change(|state| std::mem::take(state.faults(node))).dead_devices;
        let ready = ready_status(&self.api.node(node).await?, "True", "KubeletReady");
        self.patch_status(node, ready.with(json!({"capacity": devices, "allocatable": devices}))).await
    }

    /// Writes `status` with every extended resource at 0 of 0. Returns the status that the live device plugins
    /// bring back when they register again.
    async fn report_start(&self, node: &str, status: Value) -> Result<Value> {
        let before = self.api.node(node).await?;
        let dead = lock(&self.state).faults(node).dead_devices.clone();
        let extended = |list: &str| {
            let resources = before["status"][list].as_object().cloned().unwrap_or_default();
            resources.into_iter().filter(|(name, _)| name.contains('/'))
        };
        let zeros: Map<_, _> = extended("capacity").map(|(name, _)| (name, "0".into())).collect();
        self.patch_status(node, status.with(json!({"capacity": zeros, "allocatable": zeros}))).await?;
        let live = |list| extended(list).filter(|(name, _)| !dead.contains_key(name)).collect::<Map<_, _>>();
        Ok(json!({"capacity": live("capacity"), "allocatable": live("allocatable")}))
    }

    async fn let_pods_report(&self, node: &str) -> Result<()> {
        until(&format!("the pods of {node} are reported"), async || Ok(lock(&self.state).has_reported(node))).await?;
        sleep(PASSING_STATE).await;
        Ok(())
    }

    async fn report_ready(&self, node: &str, status: &str, reason: &str) -> Result<()> {
        self.patch_status(node, ready_status(&self.api.node(node).await?, status, reason)).await
    }

    async fn patch_status(&self, node: &str, status: Value) -> Result<()> {
        self.api.patch_strategic(&format!("/api/v1/nodes/{node}/status"), json!({"status": status})).await.map(drop)
    }
}

fn ready_status(node: &Value, status: &str, reason: &str) -> Value {
    json!({"conditions": [condition(node, "Ready", status).with(json!({"reason": reason}))]})
}
