//! The floor: the lists that fleetwarden starts with, in the same encodings, thrown away unread.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{TryStreamExt, future::try_join_all};
use http_body_util::BodyExt;
use kube::client::Body;
use testbed::Cluster;

const PODS: &str = "/api/v1/pods";

pub const LISTS: [&str; 11] = [
    PODS,
    "/api/v1/nodes",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources",
    "/apis/fleetwarden.io/v1alpha1/podmigrationjobs",
    "/apis/fleetwarden.io/v1alpha1/podunavailablebudgets",
];

pub struct Download {
    pub seconds: f64,
    pub bytes: usize,
}

pub async fn download(cluster: &Cluster) -> Result<Download> {
    let began = Instant::now();
    let sizes = LISTS.map(async |path| {
        let accept = if path == PODS { "application/vnd.kubernetes.protobuf" } else { "application/json" };
        let request = http::Request::get(format!("{path}?resourceVersion=0")).header("accept", accept);
        let answer = cluster.client().send(request.body(Body::empty())?).await?;
        ensure!(answer.status().is_success(), "{path}: {}", answer.status());
        Ok(answer.into_body().into_data_stream().try_fold(0, async |size, chunk| Ok(size + chunk.len())).await?)
    });
    let bytes = tokio::time::timeout(testbed::PATIENCE, try_join_all(sizes)).await??.iter().sum();
    Ok(Download { seconds: began.elapsed().as_secs_f64(), bytes })
}
