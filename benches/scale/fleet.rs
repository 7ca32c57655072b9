//! The fleet under test: for each node, three agents and one Deployment's worth of pods.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{Cluster, Fleetwarden, Object, eventually_within, objects};

use crate::{
    BINARY,
    etcd::{Etcd, Mould, Record},
    floor, report,
    templates::{self, NODE, POD, POOL, TEAM, WORKLOAD, ZONE},
};

pub const AGENTS: [&str; 3] = ["cni", "csi", "colocation"];
pub const REPLICAS: usize = 27;
pub const WORKLOADS_PER_TEAM: usize = 50;
pub const POOLS: usize = 32;
const ZONES: usize = 5;
/// Of every other team's workloads, one in this many has a PodUnavailableBudget.
const BUDGET_EVERY: usize = 10;

/// Which copy of an object to make.
#[derive(Clone, Copy, Default)]
struct Place {
    node: usize,
    workload: usize,
    /// Unique among the pods.
    pod: usize,
}

impl Place {
    fn numbers(self) -> [(&'static str, String); 6] {
        let (zone, pool, team) = (self.node % ZONES, self.node % POOLS, self.workload / WORKLOADS_PER_TEAM);
        [(NODE, self.node), (ZONE, zone), (POOL, pool), (TEAM, team), (WORKLOAD, self.workload), (POD, self.pod)]
            .map(|(placeholder, number)| (placeholder, format!("{number:0width$}", width = placeholder.len())))
    }

    fn fill(self, text: &str) -> String {
        self.numbers().iter().fold(text.into(), |text, (placeholder, number)| text.replace(placeholder, number))
    }
}

fn team() -> String {
    format!("team-{TEAM}")
}

fn service() -> String {
    format!("service-{WORKLOAD}")
}

fn workload_pod() -> String {
    format!("{}-7d9c6b5f84-{POD}", service())
}

pub fn node_name(node: usize) -> String {
    Place { node, ..Place::default() }.fill(&templates::node_name())
}

/// The value of label `pool` on the nodes of one pool.
pub fn pool_name(pool: usize) -> String {
    Place { node: pool, ..Place::default() }.fill(&format!("pool-{POOL}"))
}

pub fn agent_pod_path(agent: &str, node: usize) -> String {
    Place { node, ..Place::default() }.fill(&format!("/api/v1/namespaces/kube-system/pods/{agent}-{NODE}"))
}

/// The namespace and name of a workload's first pod.
pub fn first_pod(workload: usize) -> (String, String) {
    let place = Place { workload, pod: workload * REPLICAS, node: 0 };
    (place.fill(&team()), place.fill(&workload_pod()))
}

/// Changes a pod's Ready condition, as its kubelet would.
pub async fn report_readiness(cluster: &Cluster, pod_path: &str, ready: bool) -> Result<()> {
    let (status, time) = (if ready { "True" } else { "False" }, format!("{:.0}", Timestamp::now()));
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": time}]}});
    cluster.patch_strategic(&format!("{pod_path}/status"), patch).await.map(drop)
}

/// A stored object whose UID, and its owner's, are placeholders too.
struct Original {
    mould: Mould,
    uids: [String; 2],
}

impl Original {
    async fn take(etcd: &Etcd, resource: &str, object: &Value) -> Result<Self> {
        let key = [resource, object.text("/metadata/namespace"), object.name()].join("/").replace("//", "/");
        let owner = Some(object.text("/metadata/ownerReferences/0/uid")).filter(|_| !is_agent(object));
        let uids = [object.uid(), owner.filter(|uid| !uid.is_empty()).unwrap_or(object.uid())].map(String::from);
        let placeholders = [NODE, ZONE, POOL, TEAM, WORKLOAD, POD, &uids[1], &uids[0]];
        Ok(Self { mould: Mould::new(etcd.take(&key).await?, &placeholders), uids })
    }

    /// `serial` tells this copy's UID from the others'. An owner's serial is its workload.
    fn copy(&self, serial: usize, place: Place) -> Record {
        let uid = |original: &str, serial: usize| format!("{}{serial:012}", &original[..24]);
        let mut fillings = place.numbers().map(|(_, number)| number).to_vec();
        fillings.extend([uid(&self.uids[1], place.workload), uid(&self.uids[0], serial)]);
        self.mould.cast(&fillings)
    }
}

fn is_agent(pod: &Value) -> bool {
    pod.text("/metadata/ownerReferences/0/kind") == "DaemonSet"
}

/// Returns the nodes' Leases as etcd stores them.
pub async fn load(cluster: &mut Cluster, nodes: usize) -> Result<Vec<Record>> {
    let began = Instant::now();
    install_crds(cluster).await?;
    let etcd = Etcd::of(cluster)?;
    let Originals { per_node, lease, per_workload, team, disruption_budget, pod } =
        create_originals(cluster, &etcd).await?;
    cluster.stop_api_server();
    let on_node = |node| Place { node, pod: node, workload: 0 };
    let of_workload = |workload| Place { workload, ..Place::default() };
    for original in &per_node {
        etcd.put_all((0..nodes).map(|node| original.copy(node, on_node(node)))).await?;
    }
    let leases: Vec<Record> = (0..nodes).map(|node| lease.copy(node, on_node(node))).collect();
    etcd.put_all(leases.iter().cloned()).await?;
    let every = [(&team, WORKLOADS_PER_TEAM), (&disruption_budget, 2), (&per_workload[0], 1), (&per_workload[1], 1)];
    for (original, step) in every {
        etcd.put_all((0..nodes).step_by(step).map(|workload| original.copy(workload, of_workload(workload)))).await?;
    }
    let places = (0..nodes * REPLICAS).map(|pod| Place { pod, workload: pod / REPLICAS, node: pod % nodes });
    etcd.put_all(places.map(|place| pod.copy(place.pod, place))).await?;
    restart(cluster).await?;
    let guarded = (0..nodes).step_by(BUDGET_EVERY).filter(|workload| (workload / WORKLOADS_PER_TEAM).is_multiple_of(2));
    let budgets = cluster.create_all(guarded.map(|workload| unavailable_budget(of_workload(workload)))).await?.len();

    let (namespace, name) = first_pod(0);
    let bytes = cluster.get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).await?.to_string().len();
    let (pods, took) = (nodes * (REPLICAS + AGENTS.len()), began.elapsed());
    report::figure(
        "fleet",
        format!("{nodes} nodes, {pods} pods of {bytes} bytes, {budgets} PodUnavailableBudgets, loaded in {took:.0?}"),
    );
    Ok(leases)
}

/// Starts the API server anew, and waits until its caches hold the fleet.
pub async fn restart(cluster: &mut Cluster) -> Result<()> {
    cluster.start_api_server().await?;
    for path in floor::LISTS {
        let from_cache = format!("{path}?resourceVersion=0&fieldSelector=metadata.name=none");
        eventually_within(Duration::from_mins(10), path, async || cluster.get(&from_cache).await).await?;
    }
    Ok(())
}

async fn install_crds(cluster: &Cluster) -> Result<()> {
    let ours = Fleetwarden::new(BINARY, &cluster.admin).cli(&["crds"]).await?.success()?;
    for crd in serde_saphyr::from_multiple(&ours)?.into_iter().chain([templates::custom_node_crd()]) {
        cluster.install_crd(crd).await?;
    }
    Ok(())
}

struct Originals {
    per_node: Vec<Original>,
    lease: Original,
    per_workload: [Original; 2],
    team: Original,
    disruption_budget: Original,
    pod: Original,
}

/// Has the API server store one object of each kind, with all its defaults and managed fields.
async fn create_originals(cluster: &Cluster, etcd: &Etcd) -> Result<Originals> {
    let take = async |resource, object: &Value| Original::take(etcd, resource, object).await;
    let start_pod = async |owner: &Value, name: &str| {
        let pod = cluster.create(templates::pod(owner, name)).await?;
        take("pods", &cluster.patch(&format!("{}/status", pod.path()), templates::pod_status(&pod)).await?).await
    };
    let custom_node = cluster.create(templates::custom_node()).await?;
    let mut per_node = vec![
        take("minions", &cluster.create(templates::node()).await?).await?,
        take("node.katalyst.kubewharf.io/customnoderesources", &custom_node).await?,
    ];
    for agent in AGENTS {
        let set = objects::daemon_set("kube-system", agent).with_pod(templates::pod_template(agent));
        per_node.push(start_pod(&cluster.create(set).await?, &format!("{agent}-{NODE}")).await?);
    }

    let (team, service) = (team(), service());
    let namespace = cluster.create(objects::namespace(&team)).await?;
    let template = templates::pod_template(&service);
    let deployment = cluster.create(objects::deployment(&team, &service, REPLICAS).with_pod(template.clone())).await?;
    let replica_set = objects::replica_set(&team, &service, REPLICAS).with_pod(template);
    let replica_set = cluster.create(objects::owned_by(replica_set, &deployment)).await?;
    let budget = cluster.create(objects::pdb(&team, &service, &service, 1)).await?;
    cluster.patch(&format!("{}/status", budget.path()), templates::disruption_budget_status(REPLICAS)).await?;
    Ok(Originals {
        per_node,
        lease: take("leases", &cluster.create(templates::node_lease()).await?).await?,
        pod: start_pod(&replica_set, &workload_pod()).await?,
        per_workload: [take("deployments", &deployment).await?, take("replicasets", &replica_set).await?],
        disruption_budget: take("poddisruptionbudgets", &budget).await?,
        team: take("namespaces", &namespace).await?,
    })
}

fn unavailable_budget(place: Place) -> Value {
    let name = place.fill(&service());
    objects::object("fleetwarden.io/v1alpha1", "PodUnavailableBudget", &place.fill(&team()), &name)
        .with(json!({"spec": {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": 2}}))
}
