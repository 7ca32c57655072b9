//! Removes the placeholder pods, by the same request as the controller.

use std::sync::Arc;

use crate::{
    cluster::{Cluster, Failure, PODS, api, execute::placeholder, list, retry::retry},
    model::{Object, Pod},
    pass::{PlaceholderOp, REPLY_DEADLINE, WritePlaceholder},
};

/// Lists consistently, because the API server's cache may not show the leader's last write.
pub async fn find(cluster: &Cluster) -> Result<Vec<Pod>, Failure> {
    let source = PODS.within(&cluster.namespace).consistent(true);
    let objects = retry(Failure::is_busy, async || list::collect(&cluster.client, &source).await).await?;
    let pods = objects.into_iter().filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None });
    Ok(pods.filter(Pod::is_placeholder).collect())
}

pub async fn remove(cluster: &Cluster, pod: &Pod) -> Result<(), Failure> {
    let op = PlaceholderOp::Delete(pod.uid.clone());
    let request = WritePlaceholder { name: pod.name.clone(), op, settings: Arc::default() };
    let attempt = async || api::within(REPLY_DEADLINE, placeholder::write(&cluster.client, &request)).await;
    api::existed(retry(Failure::is_outage, attempt).await).map(drop)
}
