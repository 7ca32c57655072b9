//! One control plane: etcd and kube-apiserver, and on request the controller manager and scheduler.

use std::{fs, io::Read, ops::Deref, path::Path, sync::Mutex};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    Api, AuditEntry, Certificate, Chart, Identity, Object, Port, Process, Signal, audit, binary, command, http_get,
    objects, process::Scratch,
};

/// Where fleetwarden keeps its own objects. It exists from the start.
pub const NAMESPACE: &str = "fleetwarden";
/// The name that admission rules know Kubernetes' controllers by.
const SYSTEM_USER: &str = "system:kube-controller-manager";

/// The node lifecycle controller is left out: with no kubelets, it would find every node dead.
const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,replicationcontroller,daemonset,statefulset,job,\
    disruption,garbagecollector,podgc,namespace,serviceaccount,clusterrole-aggregation";

static RUNNING: Semaphore = Semaphore::const_new(4);
/// A start takes most of a core; more at once only slow the clusters that are already under test.
static STARTING: Semaphore = Semaphore::const_new(2);

#[derive(Clone, Default)]
pub struct Options {
    controllers: Option<String>,
    scheduler: bool,
    without_audit: bool,
    api_server_flags: Vec<String>,
    etcd_flags: Vec<String>,
    without_chart: bool,
    chart_values: Option<Value>,
    pub(crate) node_support: NodeSupport,
}

/// What the control plane needs for its kind of nodes. The default suits the stand-in kubelet.
#[derive(Clone)]
pub(crate) struct NodeSupport {
    /// Further addresses at which clients reach the API server.
    pub addresses: &'static [&'static str],
    /// The names and groups of the nodes' users. Their requests stay out of the audit log.
    pub users: &'static [(&'static str, &'static str)],
    /// The names and contents of the files that the flags refer to.
    pub files: &'static [(&'static str, &'static str)],
    pub api_server_flags: &'static [&'static str],
    pub controller_manager_flags: &'static [&'static str],
}

impl Default for NodeSupport {
    fn default() -> Self {
        Self {
            addresses: &[],
            users: &[],
            files: &[],
            api_server_flags: &[
                "--advertise-address=127.0.0.1",
                // Endpoints may not hold a loopback address.
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
                "--service-cluster-ip-range=10.0.0.0/16",
                // Each of these admission plugins needs a controller that may not be running.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            ],
            controller_manager_flags: &[],
        }
    }
}

impl Options {
    /// Adds Kubernetes' workload, disruption and garbage controllers, and its scheduler.
    pub fn with_workloads(self) -> Self {
        self.with_scheduler().with_controllers(WORKLOAD_CONTROLLERS)
    }

    pub fn with_scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Adds kube-controller-manager with only these controllers, comma-separated.
    pub fn with_controllers(mut self, controllers: &str) -> Self {
        self.controllers = Some(controllers.into());
        self
    }

    /// For a test that installs fleetwarden itself. Until it does, `controller` is the administrator.
    pub fn without_chart(mut self) -> Self {
        self.without_chart = true;
        self
    }

    /// Merges these into the values that the chart is installed with.
    pub fn with_chart_values(mut self, values: Value) -> Self {
        self.chart_values = Some(values);
        self
    }

    pub fn without_audit(mut self) -> Self {
        self.without_audit = true;
        self
    }

    pub fn api_server_flag(mut self, flag: &str) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    pub fn etcd_flag(mut self, flag: &str) -> Self {
        self.etcd_flags.push(flag.into());
        self
    }

    pub async fn start(self) -> Result<Cluster> {
        let slot = RUNNING.acquire().await?;
        let _turn = STARTING.acquire().await?;
        let mut cluster = Cluster::prepare(self, slot).await?;
        cluster.start_etcd().await?;
        cluster.start_api_server().await?;
        cluster.create(objects::namespace(NAMESPACE)).await?;
        if !cluster.options.without_chart {
            let values = Chart::values_for_any_test().with(cluster.options.chart_values.clone().unwrap_or(json!({})));
            Chart::install(&cluster, &["--skip-crds"], &values).await?;
            cluster.controller = Chart::controller(&cluster).await?;
        }
        cluster.start_controllers().await?;
        Ok(cluster)
    }
}

/// Dereferences to the administrator's [`Api`].
pub struct Cluster {
    pub admin: Identity,
    /// The chart's ServiceAccount and arguments. Its rights are those of ClusterRole and Role
    /// `fleetwarden`, which a test may edit. The chart's CRDs are not installed.
    pub controller: Identity,
    pub certificate: Certificate,
    pub(crate) system: Api,
    system_identity: Identity,
    /// One for each of [`NodeSupport::users`].
    pub(crate) node_users: Vec<Identity>,
    api: Api,
    options: Options,
    audit_log: Mutex<audit::AuditLog>,
    // Fields drop in order: the processes go before their ports and their folder.
    components: Vec<Process>,
    api_server: Option<Process>,
    etcd: Option<Process>,
    pub(crate) api_port: Port,
    etcd_port: Port,
    etcd_peer_port: Port,
    scratch: Scratch,
    _slot: SemaphorePermit<'static>,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Cluster {
    pub fn options() -> Options {
        Options::default()
    }

    /// Starts etcd and the API server alone.
    pub async fn start() -> Result<Self> {
        Self::options().start().await
    }

    /// A folder that goes with the cluster, and holds its components' logs.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.api_port.address)
    }

    pub fn etcd_url(&self) -> String {
        format!("http://{}", self.etcd_port.address)
    }

    /// Every recorded request so far, oldest first.
    pub fn audit(&self) -> Result<Vec<AuditEntry>> {
        self.audit_where(|_| true)
    }

    pub fn audit_of(&self, identity: &Identity) -> Result<Vec<AuditEntry>> {
        self.audit_where(|entry| entry.user == identity.user)
    }

    pub fn audit_where(&self, wanted: impl Fn(&AuditEntry) -> bool) -> Result<Vec<AuditEntry>> {
        crate::lock(&self.audit_log).read(&self.dir().join("audit.log"), wanted)
    }

    /// Acts as an existing ServiceAccount, with whatever rights it has.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Identity> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let granted = self.post(&path, json!({"spec": {"expirationSeconds": 86400}})).await?;
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Identity::new(&user, granted.text("/status/token"), &self.url(), &self.admin.ca_bundle, self.dir())
    }

    /// A user of its own in the audit log, with the rights and arguments of `controller`.
    pub async fn new_replica(&self, name: &str) -> Result<Identity> {
        let account = self.create(objects::object("v1", "ServiceAccount", NAMESPACE, name)).await?;
        let subject = json!({"kind": account["kind"], "namespace": NAMESPACE, "name": name});
        for (kind, namespace) in [("ClusterRole", ""), ("Role", NAMESPACE)] {
            let binding = objects::object("rbac.authorization.k8s.io/v1", &format!("{kind}Binding"), namespace, name);
            let grant = json!({"roleRef": {"kind": kind, "name": "fleetwarden"}, "subjects": [subject]});
            self.create(binding.with(grant)).await?;
        }
        Chart::bound_account(self, name, self.controller.args.clone()).await
    }

    /// A further all-powerful user. For a controller, take [`Self::new_replica`].
    pub async fn new_user(&self, name: &str) -> Result<Identity> {
        self.create(objects::object("v1", "ServiceAccount", NAMESPACE, name)).await?;
        let identity = self.service_account(NAMESPACE, name).await?;
        self.create(objects::cluster_role_binding(&identity.user, "cluster-admin")).await?;
        let api = identity.api().await?;
        crate::eventually("the new user's rights", async || api.get("/api/v1/namespaces/default").await).await?;
        Ok(identity)
    }

    /// Kills the API server. Its port and its data stay.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server, in place of any that runs, and waits until it is ready.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let mut flags = vec![
            format!("--etcd-servers={}", self.etcd_url()),
            format!("--secure-port={}", self.api_port.address.port()),
        ];
        flags.extend(
            [
                "--bind-address=127.0.0.1",
                "--tls-cert-file=tls.crt",
                "--tls-private-key-file=tls.key",
                "--token-auth-file=tokens.csv",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=tls.crt",
                "--service-account-signing-key-file=tls.key",
                "--allow-privileged",
            ]
            .map(String::from),
        );
        flags.extend(self.options.node_support.api_server_flags.iter().map(ToString::to_string));
        if !self.options.without_audit {
            flags.extend(["--audit-policy-file=audit-policy.json", "--audit-log-path=audit.log"].map(String::from));
        }
        flags.extend_from_slice(&self.options.api_server_flags);
        let mut server = self.spawn("kube-apiserver", &flags).await?;
        let is_ready = async |_: &Process| {
            self.get("/readyz").await?;
            self.get("/api/v1/namespaces/default").await?;
            self.get("/api/v1/namespaces/kube-system").await
        };
        server.wait_for("the API server to be ready", is_ready).await?;
        self.api_server = Some(server);
        Ok(())
    }

    /// Copies etcd's data. etcd is frozen meanwhile, so that the copy is of one moment.
    pub async fn back_up_etcd(&mut self) -> Result<()> {
        let mut copy = command("cp", self.dir());
        copy.args(["-R", "etcd", "etcd-backup"]).current_dir(self.dir());
        let etcd = self.etcd.as_mut().context("etcd is not running")?;
        etcd.signal(Signal::STOP)?;
        let copied = crate::run(copy, "").await;
        etcd.signal(Signal::CONT)?;
        copied?.success().map(drop)
    }

    /// Restarts etcd on the last backup, with the revision that it had then, and restarts the API server.
    pub async fn restore_etcd(&mut self) -> Result<()> {
        (self.api_server, self.etcd) = (None, None);
        fs::remove_dir_all(self.dir().join("etcd"))?;
        fs::rename(self.dir().join("etcd-backup"), self.dir().join("etcd"))?;
        self.start_etcd().await?;
        self.start_api_server().await
    }

    /// Starts one of the test bed's programs in the cluster's folder.
    pub async fn spawn(&self, name: &str, flags: &[String]) -> Result<Process> {
        let mut command = command(binary(name).await?, self.dir());
        command.args(flags).current_dir(self.dir());
        Process::spawn(&mut command, self.dir().join(format!("{name}.log")))
    }

    async fn prepare(options: Options, slot: SemaphorePermit<'static>) -> Result<Self> {
        let scratch = Scratch::new()?;
        let dir = scratch.path();
        let api_port = Port::reserve()?;
        let certificate = Certificate::for_loopback_and(options.node_support.addresses)?;
        let server = format!("https://{}", api_port.address);
        let identity = |user| Identity::new(user, &random_token()?, &server, &certificate.ca_bundle(), dir);
        let (admin, system) = (identity("admin")?, identity(SYSTEM_USER)?);
        let token_line = |Identity { token, user, .. }: &Identity, group| format!("{token},{user},{user},{group}\n");
        let mut tokens = [&admin, &system].map(|identity| token_line(identity, "system:masters")).concat();
        let mut unrecorded = vec![SYSTEM_USER, "system:apiserver"];
        let mut node_users = Vec::new();
        for (user, group) in options.node_support.users {
            let node_user = identity(user)?;
            tokens += &token_line(&node_user, group);
            unrecorded.push(user);
            node_users.push(node_user);
        }
        for (name, content) in options.node_support.files {
            fs::write(dir.join(name), content)?;
        }
        fs::write(dir.join("tokens.csv"), tokens)?;
        fs::write(dir.join("tls.crt"), &certificate.pem)?;
        fs::write(dir.join("tls.key"), &certificate.key_pem)?;
        fs::write(dir.join("audit-policy.json"), audit::policy(&unrecorded).to_string())?;
        Ok(Self {
            api: admin.api().await?,
            system: system.api().await?,
            system_identity: system,
            node_users,
            controller: admin.clone(),
            admin,
            certificate,
            options,
            audit_log: Mutex::default(),
            components: Vec::new(),
            api_server: None,
            etcd: None,
            api_port,
            etcd_port: Port::reserve()?,
            etcd_peer_port: Port::reserve()?,
            scratch,
            _slot: slot,
        })
    }

    async fn start_etcd(&mut self) -> Result<()> {
        let (url, peer) = (self.etcd_url(), format!("http://{}", self.etcd_peer_port.address));
        let mut flags = vec![
            "--data-dir=etcd".into(),
            "--unsafe-no-fsync".into(),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ];
        flags.extend_from_slice(&self.options.etcd_flags);
        let mut etcd = self.spawn("etcd", &flags).await?;
        etcd.wait_for("etcd to answer", async |_| http_get(self.etcd_port.address, "/health").await).await?;
        self.etcd = Some(etcd);
        Ok(())
    }

    async fn start_controllers(&mut self) -> Result<()> {
        let mut flags = vec![format!("--kubeconfig={}", self.system_identity.kubeconfig.display())];
        flags.extend(
            ["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"].map(String::from),
        );
        if self.options.scheduler {
            self.components.push(self.spawn("kube-scheduler", &flags).await?);
        }
        let Some(controllers) = &self.options.controllers else {
            return Ok(());
        };
        // The controller manager has started once it has made the default ServiceAccount of a namespace.
        flags.push(format!("--controllers={controllers},serviceaccount"));
        flags.extend(self.options.node_support.controller_manager_flags.iter().map(ToString::to_string));
        let mut manager = self.spawn("kube-controller-manager", &flags).await?;
        let has_started = async |_: &Process| self.get("/api/v1/namespaces/default/serviceaccounts/default").await;
        manager.wait_for("the controller manager to start", has_started).await?;
        self.components.push(manager);
        Ok(())
    }
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 18];
    fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
