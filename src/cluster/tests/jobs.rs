use std::time::Duration;

use super::*;
use crate::{
    cluster::{MIGRATION_JOBS, execute, list},
    model::{JobPhase, JobRequest, JobStatus, MigrationJob, Time},
    pass::{Outcome, Recheck, Reply, Request, WriteJob},
};

#[tokio::test]
async fn migration_jobs_are_validated_read_and_written() -> Result<()> {
    let cluster = Cluster::start().await?;
    let client = client_of(&cluster.controller).await?;
    a_job_stored_without_validation_disturbs_no_other(&cluster, &client).await?;
    the_schema_refuses_what_could_not_be_carried_out(&cluster).await?;
    a_recheck_reads_just_the_named_jobs_with_the_controllers_rights(&client).await?;
    status_is_written_and_a_job_deleted_only_as_last_seen(&cluster, &client).await
}

fn spec(extra: Value) -> Value {
    json!({"podRef": {"name": "web-0"}}).with(extra)
}

async fn read(client: &Client, name: &str) -> Result<MigrationJob> {
    let listed = list::collect(client, &MIGRATION_JOBS.everywhere().consistent(true)).await?;
    let named = |object| match object {
        Object::MigrationJob(job) if &*job.name.name == name => Some(job),
        _ => None,
    };
    listed.into_iter().find_map(named).with_context(|| format!("no job {name}"))
}

async fn a_job_stored_without_validation_disturbs_no_other(cluster: &Cluster, client: &Client) -> Result<()> {
    cluster.install_crd(objects::loose_crd("fleetwarden.io", "PodMigrationJob", "Namespaced", json!({}))).await?;
    let malformed = [
        (job("bad-ttl", spec(json!({"ttl": "soon"}))), "spec.ttl"),
        (job("bad-grace", spec(json!({"gracePeriodSeconds": -1}))), "spec.gracePeriodSeconds"),
        (job("no-pod", json!({})), "podRef"),
        (job("bad-status", spec(json!({}))).with(json!({"status": {"phase": "Done"}})), "status"),
    ];
    cluster.create_all(malformed.iter().map(|(job, _)| job.clone())).await?;
    let everything = json!({
        "podRef": {"uid": "abc"}, "gracePeriodSeconds": 0, "ttl": "1h30m",
        "paused": true, "includeLocalStorage": true, "includeBarePods": true, "includeLastAttempt": true, "room": "reserve",
    });
    cluster.create(job("sound", spec(everything))).await?;
    for (job, cause) in &malformed {
        let request = read(client, job.name()).await?.request;
        assert!(request.as_ref().is_err_and(|error| error.contains(cause)), "{}: {request:?}", job.name());
    }
    let expected = JobRequest {
        pod: "web-0".into(),
        pod_uid: Some("abc".into()),
        grace_seconds: Some(0),
        ttl: Some(Duration::from_mins(90)),
        paused: true,
        include_local_storage: true,
        include_bare_pods: true,
        include_last_attempt: true,
        room: crate::model::RoomPolicy::Reserve,
    };
    assert_eq!(read(client, "sound").await?.request, Ok(expected));
    Ok(())
}

async fn the_schema_refuses_what_could_not_be_carried_out(cluster: &Cluster) -> Result<()> {
    cluster.apply(job_crd()?).await?;
    let url = "/apis/fleetwarden.io/v1alpha1/namespaces/default/podmigrationjobs?dryRun=All&fieldValidation=Strict";
    let refusal = async |extra| cluster.post(url, job("trial", spec(extra))).await.err().map(|error| error.to_string());
    testbed::until("the schema", async || Ok(refusal(json!({"podRef": null})).await.is_some())).await?;
    let refused = [
        (json!({"podRef": null}), "spec.podRef: Required"),
        (json!({"podRef": {"name": ""}}), "spec.podRef.name"),
        (json!({"podRef": {"namespace": "kube-system"}}), "unknown field"),
        (json!({"method": "delete"}), "unknown field"),
        (json!({"gracePeriodSeconds": -1}), "cannot be negative"),
        (json!({"gracePeriodSeconds": 1_u64 << 40}), "gracePeriodSeconds"),
    ];
    let bad_ttls = ["", "30", "5M", "0s", "-5m", "soon", "999999999999h"];
    for (extra, cause) in refused.into_iter().chain(bad_ttls.map(|ttl| (json!({"ttl": ttl}), "ttl must be"))) {
        let refusal = refusal(extra.clone()).await;
        assert!(refusal.as_ref().is_some_and(|refusal| refusal.contains(cause)), "{extra}: {refusal:?}");
    }
    for ttl in ["90s", "30m", "1h30m", "1h0m0s", "99999h"] {
        assert_eq!(refusal(json!({"ttl": ttl, "gracePeriodSeconds": 0})).await, None);
        humantime::parse_duration(ttl)?;
    }
    let path = job("sound", json!({})).path();
    for other in [json!({"name": "web-1"}), json!({"uid": null})] {
        let refusal = cluster.patch(&path, json!({"spec": {"podRef": other}})).await.err().context("it was changed")?;
        assert!(refusal.to_string().contains("podRef cannot be changed"), "{refusal}");
    }
    cluster.patch(&path, json!({"spec": {"paused": false}})).await.map(drop)
}

async fn a_recheck_reads_just_the_named_jobs_with_the_controllers_rights(client: &Client) -> Result<()> {
    let jobs = ["sound", "withdrawn"].map(|name| ObjectName::new(NAMESPACE, name)).into();
    let recheck = Recheck { jobs, ..Recheck::default() };
    let expected = Reply::Recheck(recheck.clone(), Ok(vec![Object::MigrationJob(read(client, "sound").await?)]));
    assert_eq!(execute(client, Request::Recheck(recheck)).await, expected);
    Ok(())
}

async fn status_is_written_and_a_job_deleted_only_as_last_seen(cluster: &Cluster, client: &Client) -> Result<()> {
    let write = async |job: &MigrationJob, status: Option<&JobStatus>| {
        let (name, uid, version) = (job.name.clone(), job.uid.clone(), job.version.clone());
        let request = WriteJob { job: name, uid, version, status: status.cloned() };
        match execute(client, Request::WriteJob(request)).await {
            Reply::WriteJob(_, outcome) => outcome,
            other => panic!("{other:?}"),
        }
    };
    let finished = JobStatus {
        phase: JobPhase::Failed,
        reason: "Expired".into(),
        message: "too late".into(),
        pod_uid: Some("abc".into()),
        node: Some("node-0".into()),
        finished_at: Some(Time::from_millis(1_700_000_000_123)),
    };
    let before = read(client, "sound").await?;
    assert_eq!(write(&before, Some(&finished)).await, Outcome::Done);
    let after = read(client, "sound").await?;
    assert_eq!(after.status, finished);
    let table = cluster.admin.kubectl(&["get", "podmigrationjob", "sound", "--no-headers"]).await?.success()?;
    assert_eq!(table.split_whitespace().take(5).collect::<Vec<_>>(), ["sound", "web-0", "node-0", "Failed", "Expired"]);

    assert_eq!(write(&before, Some(&JobStatus::default())).await, Outcome::Conflict);
    assert_eq!(write(&before, None).await, Outcome::Conflict);
    assert_eq!(write(&after, Some(&JobStatus::default())).await, Outcome::Done);
    let last = read(client, "sound").await?;
    assert_eq!(last.status, JobStatus::default());
    assert_eq!(write(&last, None).await, Outcome::Done);
    assert_eq!(write(&last, None).await, Outcome::Gone);
    Ok(())
}
