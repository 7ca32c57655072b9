//! One-shot reads for the commands. Lists come from the API server's cache, unless said otherwise.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;

use super::{
    api,
    call::insist,
    list,
    source::{CUSTOM_NODES, DAEMON_SETS, DISRUPTION_BUDGETS, FLEET, NODES, PODS, Source, UNAVAILABLE_BUDGETS},
};
use crate::model::Object;

const CONCURRENT_LISTS: usize = 8;
const NODE_DEADLINE: Duration = Duration::from_secs(30);

/// A custom resource that is not installed has no objects.
pub async fn fleet(client: &Client) -> Result<Vec<Object>> {
    read(client, FLEET.iter().map(|served| served.everywhere()).collect()).await
}

/// A node, its CustomNodeResource and pods, their namespaces' budgets of both kinds, and every DaemonSet.
pub async fn node(client: &Client, name: &str) -> Result<Vec<Object>> {
    read_node(client, name, false).await
}

/// As [`node`], with the pods as they are now, which may cost the server a scan of all pods.
pub async fn live_node(client: &Client, name: &str) -> Result<Vec<Object>> {
    read_node(client, name, true).await
}

async fn read_node(client: &Client, name: &str, consistent: bool) -> Result<Vec<Object>> {
    let nodes = NODES.everywhere();
    let node = async {
        insist(async || api::within(NODE_DEADLINE, nodes.get(client, name)).await).await.context("cannot read the node")
    };
    let around = vec![
        PODS.everywhere().with_field("spec.nodeName", name).consistent(consistent),
        CUSTOM_NODES.everywhere().with_field("metadata.name", name),
        DAEMON_SETS.everywhere(),
    ];
    let (node, mut objects) = tokio::try_join!(node, read(client, around))?;
    let mut namespaces = BTreeSet::new();
    for object in &objects {
        if let Object::Pod(pod) = object {
            namespaces.insert(&pod.name.namespace);
        }
    }
    let kinds = [DISRUPTION_BUDGETS, UNAVAILABLE_BUDGETS];
    let budgets = namespaces.into_iter().flat_map(|namespace| kinds.map(|kind| kind.within(namespace))).collect();
    objects.extend(read(client, budgets).await?);
    objects.extend(node);
    Ok(objects)
}

async fn read(client: &Client, sources: Vec<Source<Object>>) -> Result<Vec<Object>> {
    let lists = stream::iter(sources).map(|source| async move {
        insist(async || list::collect(client, &source).await)
            .await
            .with_context(|| format!("cannot list {}", source.path))
    });
    // Unordered, so that a finished list makes room while the pods still stream.
    lists.buffer_unordered(CONCURRENT_LISTS).try_concat().await
}
