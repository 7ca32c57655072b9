//! Last attempts, `awaitCompletion` and gangs, with Kubernetes' own Job controller.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Controller, Object, Pods, objects, until};

use super::{SICK, agent, in_case};
use crate::{
    fleet::{Fleet, node_path},
    operator::Operator,
};

const SPARE: &str = "node-1";
const GPU: &str = "nvidia.com/gpu";
const GANG: [&str; 2] = ["worker-a", "worker-b"];

pub fn agents(include_last_attempt: bool) -> [Value; 3] {
    [
        agent("plain", json!({})),
        agent("patient", json!({"awaitCompletion": "1h"})),
        agent("last", json!({"pods": {"includeLastAttempt": include_last_attempt}})),
    ]
}

fn job(name: &str, case: &str, spec: Value) -> Value {
    let containers = json!([{"name": "main", "image": "batch:1"}]);
    let pod = json!({"restartPolicy": "Never", "nodeSelector": {"pool": "batch"}, "containers": containers});
    objects::object("batch/v1", "Job", "default", name)
        .with(json!({"spec": spec}))
        .with_pod(json!({"metadata": {"labels": {"app": name}}, "spec": pod}))
        .with_pod(in_case(case))
}

async fn set_gpus(fleet: &Fleet, node: &str, count: u8) -> Result<()> {
    let gpus = json!({GPU: count.to_string()});
    let status = json!({"status": {"capacity": gpus, "allocatable": gpus}});
    fleet.patch(&format!("{}/status", node_path(node)), status).await.map(drop)
}

pub async fn set_up(fleet: &Fleet) -> Result<()> {
    let join = async |node, gpus| {
        set_gpus(fleet, node, gpus).await?;
        fleet.patch(&node_path(node), json!({"metadata": {"labels": {"pool": "batch"}}})).await.map(drop)
    };
    join(SICK, 8).await?;
    let ignore = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    let worker = json!({
        "metadata": {"labels": {"jobset.sigs.k8s.io/jobset-name": "training"}},
        "spec": {"containers": [{"name": "main", "image": "batch:1", "resources": {"limits": {GPU: "4"}}}]},
    });
    let jobs = [
        job("fragile", "last", json!({"backoffLimit": 0})),
        job("tolerant", "plain", json!({"backoffLimit": 0, "podFailurePolicy": ignore})),
        job("finishing", "patient", json!({})),
    ];
    let workers = GANG.map(|name| job(name, "plain", json!({})).with_pod(worker.clone()));
    for job in fleet.create_all(jobs.into_iter().chain(workers)).await? {
        // The stand-in kubelet's containers stop with exit code 0, which would complete the Job.
        fleet.kubelet.keep_terminating(Pods::App(job.name().into()));
        fleet.await_ready_pods("default", job.name(), 1).await?;
    }
    fleet.place(objects::deployment("default", "web", 1).with_pod(in_case("patient")), &[SICK], &[SPARE]).await?;
    join(SPARE, 2).await
}

async fn first_pod(fleet: &Fleet, job: &str) -> Result<Value> {
    let pod = fleet.pods("default", job).await?.into_iter().find(|pod| pod.node_name() == SICK);
    let pod = pod.with_context(|| format!("{job} has no pod on {SICK}"))?;
    Ok(pod.with(json!({"apiVersion": "v1", "kind": "Pod"})))
}

async fn end(fleet: &Fleet, pod: &Value, phase: &str) -> Result<()> {
    let status = json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]}});
    fleet.patch_strategic(&format!("{}/status", pod.path()), status).await.map(drop)
}

/// Waits for the eviction, and then fails the pod, as a kubelet does when SIGTERM ends its process.
async fn await_eviction(fleet: &Fleet, pod: &Value) -> Result<()> {
    until(&format!("{} is evicted", pod.name()), async || Ok(fleet.get(&pod.path()).await?.is_terminating())).await?;
    end(fleet, pod, "Failed").await?;
    fleet.delete(&format!("{}?gracePeriodSeconds=0", pod.path())).await.map(drop)
}

async fn await_condition(fleet: &Fleet, job: &str, condition: &str) -> Result<()> {
    let path = format!("/apis/batch/v1/namespaces/default/jobs/{job}");
    until(&format!("Job {job} is {condition}"), async || Ok(fleet.get(&path).await?.has_condition(condition))).await
}

async fn await_replacement(fleet: &Fleet, job: &str) -> Result<()> {
    assert_eq!(fleet.await_ready_pods("default", job, 1).await?[0].node_name(), SPARE);
    Ok(())
}

pub async fn a_last_attempt_stays_until_it_is_included(
    fleet: &Fleet,
    controller: &Controller,
    including: Value,
) -> Result<()> {
    let pod = first_pod(fleet, "fragile").await?;
    fleet.await_event(pod.name(), &["LastAttempt", "has no retry left"]).await?;
    controller.await_metric("fleetwarden_blocked_pods", &[("reason", "LastAttempt")], 1.0).await?;
    let waits = format!("{} waits LastAttempt", pod.name());
    Operator::new(&fleet.admin).await_words(&format!("explain {SICK}"), &[&waits]).await?;
    assert!(fleet.evictions("fragile")?.is_empty());

    controller.rewrite_config(&including.to_string())?;
    await_eviction(fleet, &pod).await?;
    await_condition(fleet, "fragile", "Failed").await
}

pub async fn a_job_that_ignores_disruptions_survives_on_its_last_attempt(fleet: &Fleet) -> Result<()> {
    await_eviction(fleet, &first_pod(fleet, "tolerant").await?).await?;
    await_replacement(fleet, "tolerant").await
}

pub async fn a_job_is_left_to_complete(fleet: &Fleet) -> Result<()> {
    let pod = first_pod(fleet, "finishing").await?;
    fleet.await_event(pod.name(), &["AwaitingCompletion"]).await?;
    until("the same agent evicts a pod that never completes", async || Ok(fleet.evictions("web")?.len() == 1)).await?;
    end(fleet, &pod, "Succeeded").await?;
    await_condition(fleet, "finishing", "Complete").await?;
    assert!(fleet.evictions("finishing")?.is_empty());
    Ok(())
}

pub async fn a_gang_stays_until_all_of_it_has_room(fleet: &Fleet) -> Result<()> {
    let pods = [first_pod(fleet, GANG[0]).await?, first_pod(fleet, GANG[1]).await?];
    fleet
        .await_event(pods[0].name(), &["NoRoom", "needs 4 nvidia.com/gpu; the most free on a healthy node is 2"])
        .await?;
    set_gpus(fleet, SPARE, 4).await?;
    let short = ["2 pods of its gang must move, and there is room for fewer"];
    Operator::new(&fleet.admin).await_words(&format!("explain {SICK}"), &short).await?;
    assert!(fleet.evictions("worker")?.is_empty());

    set_gpus(fleet, SPARE, 8).await?;
    tokio::try_join!(await_eviction(fleet, &pods[0]), await_eviction(fleet, &pods[1]))?;
    tokio::try_join!(await_replacement(fleet, GANG[0]), await_replacement(fleet, GANG[1])).map(drop)
}
