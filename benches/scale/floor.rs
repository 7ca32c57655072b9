//! The floors: what fleetwarden must receive and send at the least, in the same encodings, thrown away unread.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::{TryStreamExt, future::try_join_all};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{Client, client::Body};
use serde_json::json;
use testbed::{Cluster, Identity, Object, objects};
use tokio::{runtime::Builder, task::spawn_blocking, time::timeout};

use crate::usage;

const PODS: &str = "/api/v1/pods";
const NODES: &str = "/api/v1/nodes";
/// As often as fleetwarden renews its Lease.
const RENEW_EVERY: Duration = Duration::from_secs(2);

pub const LISTS: [&str; 11] = [
    PODS,
    NODES,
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

/// Fetches the lists that fleetwarden starts with.
pub async fn download(cluster: &Cluster) -> Result<Download> {
    let began = Instant::now();
    let sizes = LISTS.map(async |path| discard(open(&cluster.client(), path, "resourceVersion=0").await?).await);
    let bytes = timeout(testbed::PATIENCE, try_join_all(sizes)).await??.iter().sum();
    Ok(Download { seconds: began.elapsed().as_secs_f64(), bytes })
}

/// The percentage of one core that it takes, during the next `window`, to renew a Lease and to watch pods and nodes.
pub async fn cpu_percent(cluster: &Cluster, window: Duration) -> Result<f64> {
    let user = cluster.admin.clone();
    // A thread and a client of its own keep the rest of the benchmark out of the figure.
    spawn_blocking(move || Builder::new_current_thread().enable_all().build()?.block_on(stand_by(user, window))).await?
}

async fn stand_by(user: Identity, window: Duration) -> Result<f64> {
    let api = user.api().await?;
    let watch = async |path: &str| {
        let list = api.get(&format!("{path}?limit=1")).await?;
        open(&api.client(), path, &format!("watch=true&resourceVersion={}", list.text("/metadata/resourceVersion")))
            .await
    };
    let watches = try_join_all([discard(watch(PODS).await?), discard(watch(NODES).await?)]);
    let lease = api.apply(objects::object("coordination.k8s.io/v1", "Lease", "default", "floor")).await?.path();
    let (before, began) = (usage::thread_cpu_seconds()?, Instant::now());
    let renew = async {
        while began.elapsed() < window {
            tokio::time::sleep(RENEW_EVERY).await;
            api.patch(&lease, json!({"spec": {"renewTime": format!("{:.6}", Timestamp::now())}})).await?;
        }
        Ok(100.0 * (usage::thread_cpu_seconds()? - before) / began.elapsed().as_secs_f64())
    };
    tokio::select! {
        percent = renew => percent,
        ended = watches => bail!("the floor's watches ended: {ended:?}"),
    }
}

async fn open(client: &Client, path: &str, query: &str) -> Result<Body> {
    let accept = if path == PODS { "application/vnd.kubernetes.protobuf" } else { "application/json" };
    let request = http::Request::get(format!("{path}?{query}")).header("accept", accept);
    let answer = client.send(request.body(Body::empty())?).await?;
    ensure!(answer.status().is_success(), "{path}: {}", answer.status());
    Ok(answer.into_body())
}

/// Returns the number of bytes.
async fn discard(body: Body) -> Result<usize> {
    Ok(body.into_data_stream().try_fold(0, async |size, chunk| Ok(size + chunk.len())).await?)
}
