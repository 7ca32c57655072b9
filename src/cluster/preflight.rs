//! The preflight's questions to the API server: has the controller its rights, and would its objects be accepted?
//!
//! A configuration that needs no further right asks nothing.

mod placeholder;
mod rights;

use kube::Client;
use serde_json::{Value, json};

use super::{
    Cluster, Failure, api,
    execute::repair::{self, object},
};
use crate::{
    config::Config,
    model::RoomPolicy,
    pass::{ObjectSource, REPLY_DEADLINE, RepairOp, StepCall},
    preflight::{Check, Finding, StepTrial, Trials},
};

pub async fn findings(cluster: &Cluster, config: &Config, trials: &Trials) -> Vec<Finding> {
    let mut findings = Vec::new();
    for trial in &trials.steps {
        let result = api::within(REPLY_DEADLINE, dry_run(&cluster.client, trial)).await;
        findings.extend(result.err().map(|failure| refused(&trial.place, &failure)));
    }
    findings.extend(rights::findings(cluster, config, trials).await);
    if config.arbiter.room == RoomPolicy::Reserve {
        findings.extend(placeholder::finding(cluster, trials.movable_pod.as_ref()).await);
    }
    findings
}

async fn dry_run(client: &Client, StepTrial { request, .. }: &StepTrial) -> Result<(), Failure> {
    repair::execute(client, request).await?;
    match &request.op {
        RepairOp::Probe(StepCall { source: Some(ObjectSource::Manifest(job)), .. }) if job["kind"] == "Job" => {
            dry_run_pod_of(client, job).await
        }
        _ => Ok(()),
    }
}

/// Pod Security accepts any Job, and refuses only its pod.
async fn dry_run_pod_of(client: &Client, job: &Value) -> Result<(), Failure> {
    let namespace = api::escape(job["metadata"]["namespace"].as_str().unwrap_or_default());
    let spec = &job["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "fleetwarden-"}, "spec": spec});
    object::post(client, &format!("/api/v1/namespaces/{namespace}/pods"), &pod, true).await
}

/// Whether the failure comes from an outage or from the user's own lack of rights, and so says nothing of the object.
fn is_inconclusive(failure: &Failure) -> bool {
    failure.is_outage() || (failure.code() == Some(403) && failure.to_string().contains(" cannot "))
}

fn refused(place: &str, failure: &Failure) -> Finding {
    if is_inconclusive(failure) {
        let remedy = "run the check again as a user who may create the step's object";
        Check::NotChecked.warning(format!("{place}: its object was not validated: {failure}"), remedy)
    } else {
        Check::StepRefused.problem(format!("{place}: {failure}"), "correct the step, or install what it needs")
    }
}
