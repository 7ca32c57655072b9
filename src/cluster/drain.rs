//! The calls behind `fleetwarden drain`: the cordon, and the PodMigrationJobs of one run.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    Failure, PODS, api,
    crd::job::{PodMigrationJob, PodMigrationJobSpec, PodMigrationJobStatus, PodRef},
    list,
    retry::{retry, retry_idempotent},
};
use crate::model::{JobRequest, Node, Object, Pod, RoomPolicy, repair::RepairRecord};

const RUN_LABEL: &str = "fleetwarden.io/drain";

/// The patch names the UID, so that a new node with the same name is not cordoned.
pub async fn cordon(client: &Client, node: &Node) -> Result<()> {
    let api = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone());
    // This takes over a repair's cordon, which the controller then no longer lifts.
    let not_ours = json!({RepairRecord::CORDON_ANNOTATION: null});
    let patch =
        Patch::Merge(json!({"metadata": {"uid": node.uid, "annotations": not_ours}, "spec": {"unschedulable": true}}));
    let cordoned =
        retry_idempotent(async || api.patch_metadata(&node.name, &PatchParams::default(), &patch).await).await;
    cordoned.map(drop).with_context(|| format!("cannot cordon {}", node.name))
}

/// The pods of a node, from the API server's cache.
pub async fn pods_on(client: &Client, node: &str) -> Result<Vec<Pod>, Failure> {
    let objects = list::collect(client, &PODS.everywhere().with_field("spec.nodeName", node)).await?;
    Ok(objects.into_iter().filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None }).collect())
}

/// Whether a creation was refused because its namespace is being deleted, or has been by now.
pub fn is_namespace_terminating(failure: &Failure) -> bool {
    let Failure::Refused { status, .. } = failure else { return false };
    status.details.as_ref().is_some_and(|details| {
        details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
            || (failure.is_not_found() && details.kind == "namespaces")
    })
}

/// The jobs of one run of `drain`. They share a label, so that two runs never delete each other's jobs.
pub struct Jobs {
    client: Client,
    run: String,
}

impl Jobs {
    /// Fails if the CRD is not installed, or the user may not list jobs.
    pub async fn open(client: &Client) -> Result<Self> {
        let jobs = Self { client: client.clone(), run: format!("{:08x}", fastrand::u32(..)) };
        match retry(Failure::is_busy, async || jobs.statuses().await).await {
            Err(failure) if failure.is_not_found() => bail!(
                "the PodMigrationJob resource is not installed; install it with: fleetwarden crds | kubectl apply --server-side -f -"
            ),
            listed => listed.context("cannot list PodMigrationJobs").map(|_| jobs),
        }
    }

    pub fn selector(&self) -> String {
        format!("{RUN_LABEL}={}", self.run)
    }

    /// The name is fixed, so a repeat after a lost reply makes no second job.
    pub async fn create(&self, pod: &Pod, request: &JobRequest, ttl: Duration) -> Result<(), Failure> {
        self.post(pod, request, ttl, &PostParams::default()).await
    }

    /// Finds out by creating a job in a dry run, which needs no right to read namespaces.
    pub async fn is_namespace_terminating(&self, pod: &Pod) -> bool {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let answer = self.post(pod, &JobRequest::default(), Duration::ZERO, &dry_run).await;
        answer.is_err_and(|failure| is_namespace_terminating(&failure))
    }

    async fn post(&self, pod: &Pod, request: &JobRequest, ttl: Duration, params: &PostParams) -> Result<(), Failure> {
        let spec = PodMigrationJobSpec {
            pod_ref: PodRef { name: pod.name.name.to_string(), uid: Some(pod.uid.to_string()) },
            grace_period_seconds: request.grace_seconds.map(|seconds| seconds.try_into().unwrap_or(i32::MAX)),
            ttl: Some(format!("{}s", ttl.as_millis().div_ceil(1000).max(1))),
            paused: false,
            include_local_storage: request.include_local_storage,
            include_bare_pods: request.include_bare_pods,
            include_last_attempt: request.include_last_attempt,
            room: Some(request.room).filter(|room| *room != RoomPolicy::Ignore),
        };
        let mut job = PodMigrationJob::new(&self.name(pod), spec);
        job.labels_mut().insert(RUN_LABEL.to_owned(), self.run.clone());
        let api = self.api_for(pod);
        retry_idempotent(async || match api.create(params, &job).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            created => created.map(drop),
        })
        .await
    }

    /// Each job's status, by its pod's UID.
    pub async fn statuses(&self) -> Result<HashMap<String, PodMigrationJobStatus>, Failure> {
        let api = Api::<PodMigrationJob>::all(self.client.clone());
        let jobs = api::call(api.list(&ListParams::default().labels(&self.selector()))).await?;
        Ok(jobs.into_iter().filter_map(|job| Some((job.spec.pod_ref.uid?, job.status.unwrap_or_default()))).collect())
    }

    pub async fn withdraw(&self, pod: &Pod) -> Result<(), Failure> {
        let (api, name) = (self.api_for(pod), self.name(pod));
        api::existed(retry_idempotent(async || api.delete(&name, &DeleteParams::default()).await).await).map(drop)
    }

    fn name(&self, pod: &Pod) -> String {
        format!("drain-{}-{}", self.run, pod.uid)
    }

    fn api_for(&self, pod: &Pod) -> Api<PodMigrationJob> {
        Api::namespaced(self.client.clone(), &pod.name.namespace)
    }
}
