//! `drain`, through a real controller.

use anyhow::{Context, Result};
use serde_json::json;
use testbed::{Object, Process, Signal, objects, until};

use super::Operator;
use crate::fleet::{Fleet, apply_manifest, draining_agent, quick_config};

const JOBS: &str = "/apis/fleetwarden.io/v1alpha1/podmigrationjobs";

async fn is_cordoned(fleet: &Fleet, node: &str) -> Result<bool> {
    Ok(fleet.node(node).await?["spec"]["unschedulable"] == true)
}

async fn unfinished_jobs(fleet: &Fleet) -> Result<usize> {
    let jobs = fleet.list(JOBS).await?;
    Ok(jobs.iter().filter(|job| !matches!(job.text("/status/phase"), "Succeeded" | "Failed")).count())
}

#[tokio::test]
async fn a_drain_moves_what_may_move_and_leaves_no_job_when_it_ends_early() -> Result<()> {
    let fleet = Fleet::start(3).await?;
    let operator = Operator::new(&fleet.admin);
    fleet.place(objects::deployment("default", "web", 3), &["node-0"], &["node-2"]).await?;
    fleet.place(objects::deployment("default", "db", 2), &["node-1"], &["node-2"]).await?;
    let budget = fleet.protect("db", "db", 0).await?;
    let scratch = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
    fleet.place(objects::deployment("default", "cache", 1).with_pod(scratch), &["node-0"], &["node-2"]).await?;
    fleet.create(objects::pod("default", "debug", "debug", "node-0")).await?;

    operator.expect("drain node-0", 1, &["nothing was changed", "fleetwarden crds | kubectl apply"]).await?;
    apply_manifest(&fleet, &operator.0.cli(&["crds"]).await?.success()?).await?;
    until("jobs are served", async || fleet.exists(JOBS).await).await?;
    operator.expect("drain node-0", 1, &["nothing was changed", "no leader is running"]).await?;

    let config = quick_config([draining_agent()]);
    let controller = fleet.fleetwarden(&config.clone().with(json!({"dryRun": true}))).start().await?;
    operator.await_words("status", &["Dry run:"]).await?;
    operator.expect("drain node-0", 1, &["nothing was changed", "the controller is in dry run"]).await?;
    controller.rewrite_config(&config.to_string())?;
    until("the controller is live", async || Ok(operator.json("status", 0).await?["dryRun"] == false)).await?;

    let phrases = ["would wait DisruptionBudget", "skipped DaemonSetPod", "2 pods would move and 0 would stay"];
    operator.await_words("drain node-1 --dry-run", &phrases).await?;
    assert!(!is_cordoned(&fleet, "node-0").await? && !is_cordoned(&fleet, "node-1").await?);
    assert!(fleet.list(JOBS).await?.is_empty());

    pods_that_would_lose_something_move_only_when_asked(&fleet, &operator).await?;
    a_timeout_and_ctrl_c_withdraw_the_jobs(&fleet, &operator).await?;

    fleet.patch(&budget.path(), json!({"spec": {"maxUnavailable": 1}})).await?;
    operator.expect("drain node-1", 0, &["node-1 is drained: 2 pods moved"]).await?;
    assert!(fleet.pods_on("default", "node-1").await?.is_empty());
    Ok(())
}

async fn pods_that_would_lose_something_move_only_when_asked(fleet: &Fleet, operator: &Operator) -> Result<()> {
    let phrases = ["3 pods moved, 2 left", "stays LocalStorage", "stays BarePod", "drain node-0 --include-bare-pods"];
    operator.expect("drain node-0", 1, &phrases).await?;
    assert!(is_cordoned(fleet, "node-0").await?);
    assert_eq!(fleet.pods_on("default", "node-0").await?.len(), 2);

    let result = operator.json("drain node-0 --include-bare-pods --include-local-storage --grace-period 7s", 0).await?;
    let results: Vec<_> = result.items("/pods").iter().map(|pod| pod.text("/result")).collect();
    assert_eq!(results, ["moved", "moved", "skipped"]);
    assert_eq!(fleet.evictions("debug")?[0].body["deleteOptions"]["gracePeriodSeconds"], 7);
    assert!(fleet.pods_on("default", "node-0").await?.is_empty());
    Ok(())
}

async fn a_timeout_and_ctrl_c_withdraw_the_jobs(fleet: &Fleet, operator: &Operator) -> Result<()> {
    operator
        .expect("drain node-1 --timeout 3s", 1, &["Timed out. node-1 is NOT drained: 0 pods moved, 2 left"])
        .await?;
    assert_eq!(unfinished_jobs(fleet).await?, 0);

    let mut drain =
        Process::spawn(&mut operator.0.command(&["drain", "node-1", "--timeout=10m"]), fleet.dir().join("drain.log"))?;
    until("the budget is named", async || Ok(drain.logs().contains("default/db needs 2 healthy pods"))).await?;
    let jobs = fleet.list(JOBS).await?;
    for pod in fleet.pods_on("default", "node-1").await? {
        let job = jobs.iter().find(|job| job.text("/spec/podRef/uid") == pod.uid()).context("a pod has no job")?;
        let ttl: u32 = job.text("/spec/ttl").trim_end_matches('s').parse()?;
        assert!((540..=602).contains(&ttl), "{job}");
    }
    drain.signal(Signal::INT)?;
    assert_eq!(drain.exited().await?.code(), Some(1));
    assert!(drain.logs().contains("Interrupted. node-1 is NOT drained"), "{}", drain.logs());
    assert_eq!(unfinished_jobs(fleet).await?, 0);
    assert!(fleet.evictions("db")?.is_empty());
    Ok(())
}
