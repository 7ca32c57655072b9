//! Two replicas and the balancer in front of them. A test's namespace, workload and budget share one name.

use std::{net::SocketAddr, ops::Deref};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use testbed::{Controller, Fleetwarden, Object, Port, Reply, eventually, objects, until};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::fleet::{Fleet, draining_agent, quick_config};

pub const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/fleetwarden";

pub struct BudgetEnv {
    pub replicas: Vec<Controller>,
    pub fleetwarden: Fleetwarden,
    fleet: Fleet,
    front: SocketAddr,
    ports: [Port; 2],
    _balancer: JoinSet<()>,
}

impl Deref for BudgetEnv {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

impl BudgetEnv {
    pub async fn start(fleet: Fleet, failure_policy: &str) -> Result<Self> {
        let fleetwarden = fleet.fleetwarden(&quick_config([draining_agent()]));
        Self::start_as(fleetwarden, fleet, failure_policy).await
    }

    pub async fn start_as(fleetwarden: Fleetwarden, fleet: Fleet, failure_policy: &str) -> Result<Self> {
        let crds = fleetwarden.cli(&["crds"]).await?.success()?;
        fleet.admin.tool("kubectl", &["create", "--validate=false", "--filename=-"], &crds).await?.success()?;
        for plural in ["podunavailablebudgets", "podmigrationjobs"] {
            eventually(plural, async || fleet.list(&format!("/apis/fleetwarden.io/v1alpha1/{plural}")).await).await?;
        }
        let ports = [Port::reserve()?, Port::reserve()?];
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let front = listener.local_addr()?;
        let mut balancer = JoinSet::new();
        balancer.spawn(balance(listener, ports.each_ref().map(|port| port.address)));
        let mut env = Self { replicas: Vec::new(), fleetwarden, fleet, front, ports, _balancer: balancer };
        env.respawn(failure_policy).await?;
        for replica in &env.replicas {
            until("the replica is ready", async || Ok(replica.get("/readyz").await?.0 == 200)).await?;
        }
        Ok(env)
    }

    /// Replaces the replicas, and does not wait for them to be ready.
    pub async fn respawn(&mut self, failure_policy: &str) -> Result<()> {
        if !std::mem::take(&mut self.replicas).is_empty() {
            // The old leader is dead, so the test need not wait its Lease out.
            self.delete("/apis/coordination.k8s.io/v1/namespaces/fleetwarden/leases/fleetwarden").await?;
        }
        for port in &self.ports {
            let flags = [
                &*format!("--webhook-listen={}", port.address),
                &*format!("--webhook-url=https://{}/validate", self.front),
                &*format!("--webhook-failure-policy={failure_policy}"),
            ];
            self.replicas.push(self.fleetwarden.clone().args(&flags).spawn().await?);
        }
        Ok(())
    }

    /// Starts a Deployment on `node-0` in a new namespace, and waits until its budget is enforced.
    pub async fn protect(&self, name: &str, replicas: usize, max_unavailable: i64) -> Result<Vec<Value>> {
        self.protect_with(name, replicas, max_unavailable, json!({"spec": {"nodeName": "node-0"}})).await
    }

    /// As [`Self::protect`], with these changes to the pod template in place of the node's name.
    pub async fn protect_with(
        &self,
        name: &str,
        replicas: usize,
        max_unavailable: i64,
        pod: Value,
    ) -> Result<Vec<Value>> {
        self.create(objects::namespace(name)).await?;
        self.create(objects::deployment(name, name, replicas).with_pod(pod)).await?;
        let pods = self.await_ready_pods(name, name, replicas).await?;
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        self.create(budget(name, json!({"targetRef": target, "maxUnavailable": max_unavailable}))).await?;
        self.await_enforced(name, max_unavailable).await?;
        Ok(pods)
    }

    pub async fn budget(&self, name: &str) -> Result<Value> {
        self.get(&budget(name, json!({})).path()).await
    }

    pub async fn await_allowed(&self, name: &str, allowed: i64) -> Result<()> {
        eventually(&format!("budget {name} to be enforced and allow {allowed}"), async || {
            let budget = self.budget(name).await?;
            let status = &budget["status"];
            ensure!(budget.has_condition("Protecting") && status["unavailableAllowed"] == allowed, "{status}");
            Ok(())
        })
        .await
    }

    /// The API server learns of a registration a moment after it is written.
    pub async fn await_enforced(&self, name: &str, allowed: i64) -> Result<()> {
        self.await_allowed(name, allowed).await?;
        let is_guarded = json!({"selector": {"matchLabels": {"app": "probe"}}, "minAvailable": 1});
        let probe = self.create(budget(name, is_guarded).with(json!({"metadata": {"name": "probe"}}))).await?;
        let pod = self.create(objects::pod(name, "probe", "probe", "node-0")).await?;
        let dry_run = pod.path() + "?dryRun=All";
        until("the webhook denies", async || Ok(is_denial(&self.request(Method::DELETE, &dry_run, None).await?)))
            .await?;
        self.patch(&pod.path(), json!({"metadata": {"annotations": {"fleetwarden.io/no-protect": "true"}}})).await?;
        self.delete(&pod.path()).await?;
        self.delete(&probe.path()).await.map(drop)
    }

    /// The API server's log of calls to which it applied the failure policy.
    pub fn failed_calls(&self) -> Result<Vec<String>> {
        let log = std::fs::read_to_string(self.dir().join("kube-apiserver.log"))?;
        Ok(log.lines().filter(|line| line.contains("ailed calling webhook")).map(String::from).collect())
    }

    pub async fn change_image(&self, pod: &Value) -> Result<Reply> {
        let container = pod["spec"]["containers"][0].clone().with(json!({"image": "changed:2"}));
        self.request(Method::PATCH, &pod_path(pod), Some(&json!({"spec": {"containers": [container]}}))).await
    }

    /// Posts straight to a replica, trusting what the API server was told to, and returns the raw answer.
    pub async fn post_review(&self, body: &[u8], declared_length: usize) -> Result<String> {
        let registration = self.get(REGISTRATION).await?;
        let authority = BASE64_STANDARD.decode(registration.text("/webhooks/0/clientConfig/caBundle"))?;
        let tls = testbed::tls_client(&authority)?;
        let mut stream = tls.connect(self.front.ip().into(), TcpStream::connect(self.front).await?).await?;
        let head = format!("POST /validate HTTP/1.1\r\nconnection: close\r\ncontent-length: {declared_length}\r\n\r\n");
        stream.write_all(&[head.as_bytes(), body].concat()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }
}

async fn balance(listener: TcpListener, replicas: [SocketAddr; 2]) {
    let mut connections = JoinSet::new();
    for replica in replicas.into_iter().cycle() {
        let Ok((mut near, _)) = listener.accept().await else { return };
        connections.spawn(async move {
            let mut far = TcpStream::connect(replica).await?;
            near.set_nodelay(true).and(far.set_nodelay(true))?;
            copy_bidirectional(&mut near, &mut far).await
        });
    }
}

pub fn budget(name: &str, spec: Value) -> Value {
    objects::object("fleetwarden.io/v1alpha1", "PodUnavailableBudget", name, name).with(json!({"spec": spec}))
}

pub fn pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name())
}

pub fn is_denial(reply: &Reply) -> bool {
    reply.code == 429 && reply.body.text("/message").contains("PodUnavailableBudget")
}
