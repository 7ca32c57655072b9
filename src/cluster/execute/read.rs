//! Reads that go to the API server, for decisions that must not rely on the watch cache.

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::autoscaling::v1::Scale, apimachinery::pkg::apis::meta::v1::APIResourceList};
use kube::Client;
use serde::de::DeserializeOwned;

use crate::{
    cluster::{
        BATCH_JOBS, CUSTOM_NODES, DAEMON_SETS, Failure, MIGRATION_JOBS, NODES, PODS, Served, api, drivers_on, list,
        source::group_path,
    },
    model::{Object, ObjectName},
    pass::{Outcome, ReadScale, Recheck},
};

const CONCURRENT_READS: usize = 8;

pub async fn recheck(client: &Client, request: &Recheck) -> Result<Vec<Object>, Failure> {
    // Searches may be slow. The reads by name come last, so that they are the freshest.
    let mut objects = search(client, request).await?;
    let mut reads = Vec::new();
    reads.extend(request.node.iter().map(|name| (NODES.everywhere(), name.clone())));
    reads.extend(request.custom_node.iter().map(|name| (CUSTOM_NODES.everywhere(), name.clone())));
    reads.extend(request.daemon_sets.iter().map(|set| (DAEMON_SETS.within(&set.namespace), set.name.clone())));
    reads.extend(request.pods.iter().map(|pod| (PODS.within(&pod.namespace), pod.name.clone())));
    let reads: Vec<_> = reads.iter().map(|(source, name)| source.get(client, name)).collect();
    let jobs: Vec<_> = (request.jobs.iter().map(|name| job(client, MIGRATION_JOBS, name)))
        .chain(request.batch_jobs.iter().map(|name| job(client, BATCH_JOBS, name)))
        .collect();
    let (found, jobs): (Vec<_>, Vec<_>) = tokio::try_join!(
        stream::iter(reads).buffered(CONCURRENT_READS).try_collect(),
        stream::iter(jobs).buffered(CONCURRENT_READS).try_concat(),
    )?;
    objects.extend(found.into_iter().flatten().chain(jobs));
    Ok(objects)
}

/// The controller's role may list both kinds of job but not get them. The API server serves a list of one name as it would a get.
async fn job(client: &Client, kind: Served, name: &ObjectName) -> Result<Vec<Object>, Failure> {
    let source = kind.within(&name.namespace).with_field("metadata.name", &name.name).consistent(true);
    list::collect(client, &source).await
}

async fn search(client: &Client, request: &Recheck) -> Result<Vec<Object>, Failure> {
    let mut found = Vec::new();
    let Some(node) = &request.node else { return Ok(found) };
    for search in &request.searches {
        let pods = if search.namespace.is_empty() { PODS.everywhere() } else { PODS.within(&search.namespace) };
        let source = pods.with_field("spec.nodeName", node).consistent(search.consistent);
        found.extend(list::collect(client, &source).await?);
    }
    for kind in &request.drivers {
        found.extend(list::collect(client, &drivers_on(*kind, node).consistent(true)).await?);
    }
    found.retain(|object| !matches!(object, Object::Pod(pod) if request.pods.contains(&pod.name)));
    Ok(found)
}

/// The controller's role may read only an owner's scale subresource, so an owner without one is assumed to exist.
pub async fn scale(client: &Client, request: &ReadScale) -> Result<Result<Option<usize>, Outcome>, Failure> {
    const GONE: Result<Option<usize>, Outcome> = Err(Outcome::Gone);
    let ReadScale { namespace, owner } = request;
    // Whoever creates a pod writes its owner reference, so these names cannot be trusted in a URL.
    if !api::is_name(&owner.name) || !owner.api_version.splitn(2, '/').all(api::is_name) {
        return Ok(GONE);
    }
    let group = group_path(&owner.api_version);
    let Some(APIResourceList { resources, .. }) = get(client, &group).await? else { return Ok(GONE) };
    let Some(resource) = resources.iter().find(|it| it.kind == *owner.kind && !it.name.contains('/')) else {
        return Ok(GONE);
    };
    if !resources.iter().any(|it| it.name.strip_suffix("/scale") == Some(&resource.name)) {
        return Ok(Ok(None));
    }
    let url = format!("{group}/namespaces/{namespace}/{}/{}/scale", resource.name, api::escape(&owner.name));
    let scale = get::<Scale>(client, &url).await?.filter(|scale| scale.metadata.uid == Some(owner.uid.to_string()));
    let Some(scale) = scale else { return Ok(GONE) };
    let replicas = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0);
    Ok(Ok(Some(replicas.try_into().map_err(Failure::unanswered)?)))
}

pub(super) async fn get<T: DeserializeOwned>(client: &Client, url: &str) -> Result<Option<T>, Failure> {
    let body = api::get(client, url).await?;
    body.map(|body| serde_json::from_slice(&body).map_err(Failure::unanswered)).transpose()
}
