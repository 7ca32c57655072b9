//! PodMigrationJobs, from creation to their last phase.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Object, Pods, eventually, objects, until};

use crate::fleet::{Fleet, apply_manifest, draining_agent, quick_config};

const JOBS: &str = "/apis/fleetwarden.io/v1alpha1/namespaces/default/podmigrationjobs";

fn job(name: &str, pod: &str) -> Value {
    objects::object("fleetwarden.io/v1alpha1", "PodMigrationJob", "default", name)
        .with(json!({"spec": {"podRef": {"name": pod}}}))
}

async fn await_status(fleet: &Fleet, name: &str, phase: &str, reason: &str) -> Result<Value> {
    eventually(&format!("job {name} to be {phase}, {reason}"), async || {
        let status = fleet.get(&format!("{JOBS}/{name}")).await?["status"].take();
        ensure!(status["phase"] == phase && status["reason"] == reason, "{status}");
        Ok(status)
    })
    .await
}

async fn deploy(fleet: &Fleet, app: &str, replicas: usize) -> Result<Vec<Value>> {
    fleet.create(objects::deployment("default", app, replicas)).await?;
    fleet.await_ready_pods("default", app, replicas).await
}

#[tokio::test]
async fn jobs_run_wait_and_fail_with_a_reason_beside_a_malformed_one() -> Result<()> {
    let fleet = Fleet::start(3).await?;
    let fleetwarden = fleet.fleetwarden(&quick_config([draining_agent()]));
    let _controller = fleetwarden.start().await?;

    // A laxer schema, as of another version, lets in jobs that the shipped schema would refuse.
    let lax = objects::loose_crd("fleetwarden.io", "PodMigrationJob", "Namespaced", json!({"status": {}}));
    fleet.install_crd(lax).await?;
    fleet.create(job("malformed", "none").with(json!({"spec": {"ttl": "soon", "podRef": {"name": 7}}}))).await?;
    await_status(&fleet, "malformed", "Failed", "InvalidJob").await?;
    apply_manifest(&fleet, &fleetwarden.cli(&["crds"]).await?.success()?).await?;

    tokio::try_join!(
        a_paused_job_waits_and_then_runs_until_its_pod_is_gone(&fleet),
        a_job_behind_a_pdb_expires(&fleet),
        jobs_for_the_wrong_pods_fail(&fleet),
        an_owner_of_another_kind_is_sized_through_scale(&fleet),
    )?;
    let finished = format!("{JOBS}/patient");
    fleet.patch(&format!("{finished}/status"), json!({"status": {"finishedAt": "2020-01-01T00:00:00Z"}})).await?;
    until("the long-finished job is swept", async || Ok(!fleet.exists(&finished).await?)).await?;
    assert!(fleet.exists(&format!("{JOBS}/move-web")).await?);
    assert!(fleet.requests("delete", "pods")?.is_empty());
    assert!(fleet.requests("patch", "nodes")?.is_empty());
    Ok(())
}

async fn a_paused_job_waits_and_then_runs_until_its_pod_is_gone(fleet: &Fleet) -> Result<()> {
    let pod = deploy(fleet, "web", 2).await?.remove(0);
    fleet.kubelet.keep_terminating(Pods::Named(pod.name().into()));
    let spec = json!({"spec": {"paused": true, "gracePeriodSeconds": 600}});
    let path = fleet.create(job("move-web", pod.name()).with(spec)).await?.path();
    await_status(fleet, "move-web", "Pending", "JobPaused").await?;
    assert!(fleet.evictions("web")?.is_empty());

    fleet.patch(&path, json!({"spec": {"paused": false}})).await?;
    let pod_path = format!("/api/v1/namespaces/default/pods/{}", pod.name());
    let await_grace = async |seconds: u32| {
        until(&format!("the pod has {seconds} s to stop"), async || {
            Ok(fleet.get(&pod_path).await?["metadata"]["deletionGracePeriodSeconds"] == seconds)
        })
        .await
    };
    await_grace(600).await?;
    until("the job runs", async || Ok(fleet.get(&path).await?["status"]["phase"] == "Running")).await?;
    fleet.create(job("hurry-web", pod.name()).with(json!({"spec": {"gracePeriodSeconds": 300}}))).await?;
    await_grace(300).await?;

    fleet.delete(&format!("{pod_path}?gracePeriodSeconds=0")).await?;
    await_status(fleet, "move-web", "Succeeded", "PodGone").await?;
    await_status(fleet, "hurry-web", "Succeeded", "PodGone").await?;
    fleet.await_event("move-web", &["Succeeded"]).await?;
    assert_eq!(fleet.evictions("web")?.len(), 2);
    Ok(())
}

async fn a_job_behind_a_pdb_expires(fleet: &Fleet) -> Result<()> {
    let pod = deploy(fleet, "guarded", 1).await?.remove(0);
    fleet.protect("keep-all", "guarded", 0).await?;
    let path = fleet.create(job("patient", pod.name())).await?.path();
    let status = await_status(fleet, "patient", "Pending", "DisruptionBudget").await?;
    assert!(status.text("/message").contains("keep-all"), "{status}");
    fleet.patch(&path, json!({"spec": {"ttl": "1s"}})).await?;
    await_status(fleet, "patient", "Failed", "Expired").await?;
    assert_eq!(fleet.await_ready_pods("default", "guarded", 1).await?[0].uid(), pod.uid());
    Ok(())
}

async fn jobs_for_the_wrong_pods_fail(fleet: &Fleet) -> Result<()> {
    let bare = fleet.create(objects::pod("default", "bare", "bare", "node-0")).await?;
    let namesake = deploy(fleet, "namesake", 1).await?.remove(0);
    let agent = fleet.pods("kube-system", "cni").await?.remove(0);
    let reach_out = json!({"spec": {"podRef": {"namespace": "kube-system"}, "method": "delete"}});
    fleet.create(job("for-bare", bare.name())).await?;
    fleet.create(job("for-earlier", namesake.name()).with(json!({"spec": {"podRef": {"uid": bare.uid()}}}))).await?;
    fleet.create(job("for-elsewhere", agent.name()).with(reach_out)).await?;
    let status = await_status(fleet, "for-bare", "Failed", "ForbiddenMigratePod").await?;
    assert!(status.text("/message").contains("BarePod"), "{status}");
    await_status(fleet, "for-earlier", "Failed", "PodNotFound").await?;
    await_status(fleet, "for-elsewhere", "Failed", "PodNotFound").await?;
    for pod in [&bare, &namesake, &agent] {
        assert!(fleet.evictions(pod.name())?.is_empty());
    }
    Ok(())
}

/// Five replicas allow two unavailable. With only four pods, one is spent already.
async fn an_owner_of_another_kind_is_sized_through_scale(fleet: &Fleet) -> Result<()> {
    let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    fleet.install_crd(objects::loose_crd("example.com", "Herd", "Namespaced", scale)).await?;
    let herd =
        objects::object("example.com/v1alpha1", "Herd", "default", "herd").with(json!({"spec": {"replicas": 5}}));
    let herd = fleet.create(herd).await?;
    let member =
        |index: usize| objects::owned_by(objects::pod("default", &format!("herd-{index}"), "herd", "node-1"), &herd);
    fleet.create_all((0..4).map(member)).await?;
    fleet.await_ready_pods("default", "herd", 4).await?;

    fleet.create(job("first", "herd-0")).await?;
    await_status(fleet, "first", "Succeeded", "PodGone").await?;
    fleet.create(job("second", "herd-1")).await?;
    await_status(fleet, "second", "Pending", "WorkloadUnavailable").await?;
    assert!(!fleet.requests("get", "herds/scale")?.is_empty());
    fleet.create(member(4)).await?;
    await_status(fleet, "second", "Succeeded", "PodGone").await.map(drop)
}
