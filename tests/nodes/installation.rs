//! The cluster that the cases share: an agent on each node, a workload under a budget, and fleetwarden.

use std::{ops::Deref, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{
    AuditEntry, BUSYBOX_IMAGE, Chart, Fleetwarden, Guest, NAMESPACE, Object, RealNodes, eventually, objects,
};

/// Longer than the kubelet takes to report a pod Ready again after its own restart.
pub const TAINT_AFTER: Duration = Duration::from_secs(20);
pub const WEB_REPLICAS: usize = 4;
pub const BUDGET: &str = "/apis/fleetwarden.io/v1alpha1/namespaces/default/podunavailablebudgets/web";
/// What a web pod leaves as its termination message, if it is given the time.
pub const LAST_WORDS: &str = "stopped gracefully";

const SERVICE_ACCOUNT: &str = "system:serviceaccount:fleetwarden:fleetwarden";

/// Ready while `/var/agent/healthy` exists on its node. Like a CNI's agent, it uses the host's network.
fn agent() -> Value {
    objects::daemon_set("kube-system", "agent").with_pod(json!({"spec": {
        "hostNetwork": true,
        "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "state", "hostPath": {"path": "/var/agent"}}],
        "containers": [{
            "name": "agent",
            "image": BUSYBOX_IMAGE,
            "args": ["exec httpd -f -p 8099 -h /state"],
            "volumeMounts": [{"name": "state", "mountPath": "/state"}],
            "readinessProbe": {"httpGet": {"path": "/healthy", "port": 8099}, "periodSeconds": 2, "timeoutSeconds": 5},
        }],
    }}))
}

fn web() -> Value {
    let script = format!("trap 'sleep 2; echo -n {LAST_WORDS} >/dev/termination-log; exit' TERM; sleep 365d & wait");
    objects::deployment("default", "web", WEB_REPLICAS).with_pod(json!({"spec": {
        "terminationGracePeriodSeconds": 10,
        "containers": [{"name": "web", "image": BUSYBOX_IMAGE, "args": [script]}],
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": {"matchLabels": {"app": "web"}},
        }],
    }}))
}

/// Only the timings are shortened. The image, the replicas and their placement are the chart's defaults.
pub fn values() -> Value {
    json!({
        // With `Fail`, a call that the webhook does not answer is an error and cannot go unnoticed.
        "budgets": {"enabled": true, "failurePolicy": "Fail"},
        "config": {
            "dryRun": false,
            "cooldown": "3s",
            "taint": {"nodesPerSecond": 1},
            "evict": {"nodesPerSecond": 1, "maxNodesPerHour": "unlimited"},
            "agents": [{
                "name": "agent",
                "daemonSet": "kube-system/agent",
                "recoverAfter": "3s",
                "taint": {"after": format!("{}s", TAINT_AFTER.as_secs())},
                "evict": {"after": "2s"},
            }],
        },
    })
}

pub struct Installation(RealNodes);

impl Deref for Installation {
    type Target = RealNodes;

    fn deref(&self) -> &RealNodes {
        &self.0
    }
}

impl Installation {
    pub async fn start() -> Result<Self> {
        // The build comes first: the guests' probes would time out beside it.
        let image = image_builder::build(image_builder::DEFAULT_NAME)?;
        let installation = Self(RealNodes::start(image).await?);
        match installation.install().await {
            Ok(()) => Ok(installation),
            Err(error) => Err(error.context(installation.diagnosis().await)),
        }
    }

    async fn install(&self) -> Result<()> {
        for guest in &self.guests {
            heal_agent(guest).await?;
        }
        self.create_all([agent(), web()]).await?;
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        self.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), restricted).await?;
        Chart::install(self, &["--wait"], &values()).await?;
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let budget = objects::object("fleetwarden.io/v1alpha1", "PodUnavailableBudget", "default", "web");
        self.create(budget.with(json!({"spec": {"targetRef": target, "maxUnavailable": 2}}))).await?;
        self.await_healthy().await
    }

    /// Waits until every pod is Ready, the budget is enforced, and the leader would act on a failure.
    pub async fn await_healthy(&self) -> Result<()> {
        self.await_ready_pods("kube-system", "agent", 2).await?;
        self.await_ready_pods("default", "web", WEB_REPLICAS).await?;
        eventually("two replicas, an enforced budget, and a status of OK", async || {
            let ready = self.replicas().await?.iter().filter(|pod| pod.is_available()).count();
            ensure!(ready == 2, "{ready} replicas are ready");
            let budget = self.get(BUDGET).await?;
            ensure!(budget.has_condition("Protecting"), "{}", budget["status"]);
            let status = self.cli(&["status"]).await?;
            ensure!(status.starts_with("OK: no agent is failing on 2 nodes"), "{status}");
            Ok(())
        })
        .await
    }

    pub async fn put_a_web_pod_on(&self, guest: &Guest) -> Result<()> {
        if self.pods_on("default", &guest.name).await?.is_empty() {
            // The workload is spread over the nodes, so the replacement of any pod goes to the empty one.
            let pod = self.await_ready_pods("default", "web", WEB_REPLICAS).await?.remove(0);
            self.delete(&format!("/api/v1/namespaces/default/pods/{}", pod.name())).await?;
            self.await_healthy().await?;
        }
        Ok(())
    }

    /// Runs an operator's command from the host.
    pub async fn cli(&self, args: &[&str]) -> Result<String> {
        Fleetwarden::new(env!("CARGO_BIN_EXE_fleetwarden"), &self.admin).cli(args).await?.success()
    }

    pub async fn replicas(&self) -> Result<Vec<Value>> {
        self.list(&format!(
            "/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component%3Dcontroller"
        ))
        .await
    }

    /// The pod that holds the Lease.
    pub async fn leader(&self) -> Result<Value> {
        let lease =
            self.get(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/fleetwarden")).await?;
        let (pod, _) = lease.text("/spec/holderIdentity").rsplit_once('_').context("nobody leads")?;
        self.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}")).await
    }

    /// Every write to a node or a pod that the replicas have attempted.
    pub fn actions(&self) -> Result<Vec<AuditEntry>> {
        self.audit_where(|entry| entry.user == SERVICE_ACCOUNT && entry.writes_node_or_pod())
    }

    /// What a person needs to understand a failed case.
    pub async fn diagnosis(&self) -> String {
        let mut parts = Vec::new();
        for args in [
            "get nodes,pods,podunavailablebudgets --all-namespaces --output=wide",
            "get events --all-namespaces --field-selector=type=Warning",
            "logs --namespace=fleetwarden --selector=app.kubernetes.io/name=fleetwarden --prefix --tail=30",
        ] {
            let output = self.admin.kubectl(&args.split(' ').collect::<Vec<_>>()).await;
            parts.push(output.map_or_else(|error| format!("{error:#}"), |output| output.to_string()));
        }
        for guest in &self.guests {
            parts.push(guest.logs().await);
        }
        parts.join("\n")
    }
}

pub async fn break_agent(guest: &Guest) -> Result<()> {
    guest.run("rm /var/agent/healthy").await.map(drop)
}

pub async fn heal_agent(guest: &Guest) -> Result<()> {
    guest.run("mkdir -p /var/agent && touch /var/agent/healthy").await.map(drop)
}
