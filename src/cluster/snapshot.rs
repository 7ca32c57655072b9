//! One-shot reads for the commands. Lists come from the API server's cache, unless said otherwise.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, api::ListParams};
use serde_json::Value;

use super::{
    CSI_NODES, CUSTOM_NODES, DAEMON_SETS, DISRUPTION_BUDGETS, FLEET, Failure, NODES, PODS, Served, Source,
    UNAVAILABLE_BUDGETS, api, drivers_on, execute::claims, list, retry::retry,
};
use crate::{
    config::Config,
    model,
    model::{Claims, Kind, Name, Object, Owner, Selector},
    pass::{REPLY_DEADLINE, ReadClaims},
};

const CONCURRENT_LISTS: usize = 8;
const NODE_DEADLINE: Duration = Duration::from_secs(30);

/// Lists every kind of the fleet. A kind counts as empty if its CRD is not installed, or if it is forbidden and none of
/// `configs` needs it.
pub async fn fleet(client: &Client, configs: &[&Config]) -> Result<Vec<Object>> {
    let is_needed = |served: &Served| configs.iter().any(|config| config.needs(served.kind));
    let wanted = FLEET.iter().filter(|served| is_needed(served) || !served.kind.is_of_drivers());
    read(client, wanted.map(|served| served.everywhere().needed(is_needed(served))).collect()).await
}

/// The objects by which one node shows the drivers that the configuration names.
pub async fn drivers(client: &Client, node: &str, config: &Config) -> Result<Vec<Object>> {
    let kinds = Kind::OPTIONAL.into_iter().filter(|kind| kind.is_of_drivers() && config.needs(*kind));
    read(client, kinds.map(|kind| drivers_on(kind, node)).collect()).await
}

/// Looks up the claims that the configuration's filters ask about. A pod whose claims the user may not read stays as it is.
pub async fn read_claims(client: &Client, objects: &mut [Object], config: &Config) {
    let rules = config.agents.iter().flat_map(|agent| &agent.evict);
    for kind in BTreeSet::from_iter(rules.flat_map(|rule| rule.pods.claim_kinds())) {
        let look_up = async |object: &mut Object| {
            if let Object::Pod(pod) = object
                && *pod.spec.claims(kind) == Claims::Unread
                && let request = (ReadClaims { pod: pod.name.clone(), uid: pod.uid.clone(), kind })
                && let Ok(bindings) = api::within(REPLY_DEADLINE, claims::read(client, &request)).await
            {
                *pod = pod.with_claims(kind, Claims::Read(bindings));
            }
        };
        stream::iter(&mut *objects).for_each_concurrent(CONCURRENT_LISTS, look_up).await;
    }
}

/// The nodes and the DaemonSets, and the CSINodes if the user may list them.
pub async fn without_pods(client: &Client) -> Result<Vec<Object>> {
    read(client, vec![NODES.everywhere(), DAEMON_SETS.everywhere(), CSI_NODES.everywhere().needed(false)]).await
}

/// The pods of these nodes, or none if the user may not list them.
pub async fn pods_on(client: &Client, nodes: &[Name]) -> Result<Vec<Object>> {
    read(client, nodes.iter().map(|node| PODS.everywhere().with_field("spec.nodeName", node).needed(false)).collect())
        .await
}

/// A node, its CustomNodeResource and pods, their namespaces' budgets of both kinds, their owners, and every DaemonSet.
pub async fn node(client: &Client, name: &str) -> Result<Vec<Object>> {
    read_node(client, name, false).await
}

/// As [`node`], with the pods as they are now, which may cost the server a scan of all pods.
pub async fn live_node(client: &Client, name: &str) -> Result<Vec<Object>> {
    read_node(client, name, true).await
}

/// One node alone, as it is now.
pub async fn get_node(client: &Client, name: &str) -> Result<Option<model::Node>, Failure> {
    Ok(get(client, NODES.everywhere(), name).await?.and_then(Object::into_node))
}

/// Decodes one object as kubectl prints it. Returns `None` for a kind that the fleet does not hold.
pub fn decode_object(json: &Value) -> Result<Option<Object>> {
    let served = FLEET
        .iter()
        .find(|served| json["apiVersion"] == served.api_version && json["kind"] == <&str>::from(served.kind));
    served.map(|served| (served.decode)(&serde_json::to_vec(json)?)).transpose()
}

async fn read_node(client: &Client, name: &str, consistent: bool) -> Result<Vec<Object>> {
    let node = async { get(client, NODES.everywhere(), name).await.context("cannot read the node") };
    let around = vec![
        PODS.everywhere().with_field("spec.nodeName", name).consistent(consistent),
        CUSTOM_NODES.everywhere().with_field("metadata.name", name).needed(false),
        DAEMON_SETS.everywhere(),
    ];
    let (node, mut objects) = tokio::try_join!(node, read(client, around))?;
    let (mut namespaces, mut owners) = (BTreeSet::new(), HashSet::new());
    for object in &objects {
        if let Object::Pod(pod) = object {
            namespaces.insert(&pod.name.namespace);
            owners.extend(pod.spec.owner.iter().filter(|it| it.is_watched()).map(|it| (&pod.name.namespace, it)));
        }
    }
    let kinds = [DISRUPTION_BUDGETS, UNAVAILABLE_BUDGETS];
    let budgets = namespaces.into_iter().flat_map(|namespace| kinds.map(|kind| kind.within(namespace))).collect();
    let owners = stream::iter(owners).map(|(namespace, owner)| read_owner(client, namespace, owner));
    let owners = owners.buffer_unordered(CONCURRENT_LISTS).try_collect::<Vec<_>>();
    let (budgets, owners) = tokio::try_join!(read(client, budgets), owners)?;
    objects.extend(budgets.into_iter().chain(owners.into_iter().flatten()).chain(node));
    Ok(objects)
}

/// Only a pod's owner shows whether the pod is pinned by `nodeName`. The controller checks that
/// itself, so a user who may not read the owner still gets an answer.
async fn read_owner(client: &Client, namespace: &str, owner: &Owner) -> Result<Option<Object>> {
    let Some(served) = FLEET.iter().find(|served| <&str>::from(served.kind) == &*owner.kind) else { return Ok(None) };
    match get(client, served.within(namespace), &owner.name).await {
        Err(failure) if failure.code() == Some(403) => Ok(None),
        answer => answer.with_context(|| format!("cannot read {owner}")),
    }
}

async fn get(client: &Client, source: Source<Object>, name: &str) -> Result<Option<Object>, Failure> {
    retry(Failure::is_busy, async || api::within(NODE_DEADLINE, source.get(client, name)).await).await
}

async fn read(client: &Client, sources: Vec<Source<Object>>) -> Result<Vec<Object>> {
    let lists = stream::iter(sources).map(|source| async move {
        match retry(Failure::is_busy, async || list::collect(client, &source).await).await {
            Err(failure) if failure.code() == Some(403) && !source.needed => Ok(Vec::new()),
            listed => listed.with_context(|| format!("cannot list {}", source.path)),
        }
    });
    // Unordered, so that a finished list makes room while the pods still stream.
    lists.buffer_unordered(CONCURRENT_LISTS).try_concat().await
}

pub async fn count_nodes(client: &Client, selector: &Selector) -> Result<usize> {
    let (nodes, params) =
        (Api::<Node>::all(client.clone()), ListParams::default().labels(&selector.to_string()).match_any());
    Ok(api::call(nodes.list_metadata(&params)).await.context("cannot list the nodes")?.items.len())
}
