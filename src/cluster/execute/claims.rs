//! Follows a pod's claims to their drivers, and its volumes to the nodes that can reach them.

use std::sync::Arc;

use kube::Client;
use serde_json::{Value, json};

use super::read::get;
use crate::{
    cluster::{Failure, PODS, api, decode},
    model::{Bindings, ClaimKind, Name, Node, ObjectName, Uid},
    pass::ReadClaims,
};

/// The volume types that Kubernetes hands to a CSI driver.
const MIGRATED: [(&str, &str); 7] = [
    ("awsElasticBlockStore", "ebs.csi.aws.com"),
    ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    ("azureDisk", "disk.csi.azure.com"),
    ("azureFile", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("vsphereVolume", "csi.vsphere.vmware.com"),
    ("portworxVolume", "pxd.portworx.com"),
];

/// The labels by which an older volume names its zones and regions, each with the label that nodes have today.
const TOPOLOGY_LABELS: [(&str, &str); 4] = [
    (Node::ZONE_LABEL, Node::ZONE_LABEL),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", Node::ZONE_LABEL),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Default)]
pub struct Volumes {
    drivers: Vec<Name>,
    /// For each volume that only some nodes can reach, its node selector terms.
    pub node_affinity: Vec<Vec<Value>>,
}

pub async fn read(client: &Client, request: &ReadClaims) -> Result<Arc<Bindings>, Failure> {
    let pod = read_pod(client, &request.pod, &request.uid).await?;
    let Volumes { drivers, node_affinity } = match request.kind {
        ClaimKind::Volume => volumes(client, &pod).await?,
        ClaimKind::Device => Volumes { drivers: device_drivers(client, &pod).await?, ..Volumes::default() },
    };
    let node_affinity = node_affinity.iter().map(|terms| decode::node_terms(terms)).collect::<Result<_, _>>();
    Ok(Arc::new(Bindings { drivers, node_affinity: node_affinity.map_err(Failure::unanswered)? }))
}

pub async fn read_pod(client: &Client, name: &ObjectName, uid: &Uid) -> Result<Value, Failure> {
    let pod = get::<Value>(client, &PODS.within(&name.namespace).url_of(&name.name)).await?;
    pod.filter(|pod| pod["metadata"]["uid"] == uid.to_string())
        .ok_or_else(|| Failure::Impossible("the pod is gone".into()))
}

pub async fn volumes(client: &Client, pod: &Value) -> Result<Volumes, Failure> {
    let claims = format!("/api/v1/namespaces/{}/persistentvolumeclaims", namespace_of(pod));
    let mut volumes = Volumes::default();
    for volume in items(&pod["spec"]["volumes"]) {
        volumes.drivers.extend(driver_of(volume));
        let is_ephemeral = volume["ephemeral"].is_object();
        let of_its_own = || format!("{}-{}", text(&pod["metadata"]["name"]), text(&volume["name"]));
        let named = volume["persistentVolumeClaim"]["claimName"].as_str().map(String::from);
        let Some(name) = named.or_else(|| is_ephemeral.then(of_its_own)) else { continue };
        let claim = require(client, &claims, &name).await?;
        let bound = claim["spec"]["volumeName"].as_str();
        let bound = bound.ok_or_else(|| Failure::Impossible(format!("claim {name} is not bound")))?;
        let stored = require(client, "/api/v1/persistentvolumes", bound).await?;
        volumes.drivers.extend(driver_of(&stored["spec"]));
        // The replacement gets a new ephemeral volume, wherever it lands.
        volumes.node_affinity.extend(node_affinity(&stored).filter(|_| !is_ephemeral));
    }
    Ok(volumes)
}

/// `source` is a pod's volume, or the spec of a PersistentVolume.
fn driver_of(source: &Value) -> Option<Name> {
    let migrated = || MIGRATED.iter().find(|(field, _)| source[field].is_object()).map(|(_, driver)| *driver);
    source["csi"]["driver"].as_str().or_else(migrated).map(Name::from)
}

fn node_affinity(volume: &Value) -> impl Iterator<Item = Vec<Value>> {
    let by_label = |(label, key): &(&str, &str)| {
        let values: Vec<&str> = volume["metadata"]["labels"][label].as_str()?.split("__").collect();
        Some(vec![json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]})])
    };
    let required = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"].as_array().cloned();
    required.into_iter().chain(TOPOLOGY_LABELS.iter().filter_map(by_label))
}

async fn device_drivers(client: &Client, pod: &Value) -> Result<Vec<Name>, Failure> {
    let claims = format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims", namespace_of(pod));
    let references = items(&pod["spec"]["resourceClaims"]).iter().chain(items(&pod["status"]["resourceClaimStatuses"]));
    let references = references.chain([&pod["status"]["extendedResourceClaimStatus"]]);
    let mut drivers = Vec::new();
    for name in Vec::from_iter(references.filter_map(|reference| reference["resourceClaimName"].as_str())) {
        let claim = require(client, &claims, name).await?;
        let devices = items(&claim["status"]["allocation"]["devices"]["results"]);
        drivers.extend(devices.iter().filter_map(|device| device["driver"].as_str()).map(Name::from));
    }
    drivers.dedup();
    Ok(drivers)
}

/// Whoever creates a pod names its claims, so a name cannot be trusted in a URL.
async fn require(client: &Client, collection: &str, name: &str) -> Result<Value, Failure> {
    let found =
        if api::is_name(name) { get(client, &format!("{collection}/{}", api::escape(name))).await? } else { None };
    let resource = collection.rsplit('/').next().unwrap_or_default();
    found.ok_or_else(|| Failure::Impossible(format!("{resource} \"{name}\" not found")))
}

fn namespace_of(pod: &Value) -> String {
    api::escape(text(&pod["metadata"]["namespace"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
