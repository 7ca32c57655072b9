//! PodMigrationJobs. A job that the schema should have refused is decoded with an error in place of its request.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::meta::Wire;
use crate::{
    cluster::crd::job::PodMigrationJobSpec,
    model::{JobRequest, JobStatus, MigrationJob, Object},
};

pub fn migration_job(json: &[u8]) -> Result<Object> {
    let Wire::<Value, Value> { metadata, spec, status } = serde_json::from_slice(json)?;
    let (request, status) = match Option::<JobStatus>::deserialize(status) {
        Ok(status) => (request(spec).map_err(|error| format!("{error:#}")), status.unwrap_or_default()),
        // A job with an unreadable status may have run already, so it must not run again.
        Err(error) => (Err(format!("status: {error}")), JobStatus::default()),
    };
    Ok(Object::MigrationJob(MigrationJob {
        name: metadata.object_name(),
        created: metadata.created(),
        uid: metadata.uid.into(),
        version: metadata.resource_version.into(),
        request,
        status,
    }))
}

fn request(spec: Value) -> Result<JobRequest> {
    let spec = PodMigrationJobSpec::deserialize(spec).context("spec")?;
    Ok(JobRequest {
        pod: spec.pod_ref.name.into(),
        pod_uid: spec.pod_ref.uid.filter(|uid| !uid.is_empty()).map(Into::into),
        grace_seconds: spec.grace_period_seconds.map(u32::try_from).transpose().context("spec.gracePeriodSeconds")?,
        ttl: spec.ttl.as_deref().map(humantime::parse_duration).transpose().context("spec.ttl")?,
        paused: spec.paused,
        include_local_storage: spec.include_local_storage,
        include_bare_pods: spec.include_bare_pods,
        include_last_attempt: spec.include_last_attempt,
        room: spec.room.unwrap_or_default(),
    })
}
