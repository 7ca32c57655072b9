//! PodMigrationJobs: evictions that somebody asked for.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Name, ObjectName, RoomPolicy, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct MigrationJob {
    pub name: ObjectName,
    pub uid: Uid,
    pub version: Name,
    pub created: Time,
    /// The spec, or why it cannot be read.
    pub request: Result<JobRequest, String>,
    pub status: JobStatus,
}

/// A job names no namespace and no method: it evicts, and only in its own namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobRequest {
    pub pod: Name,
    pub pod_uid: Option<Uid>,
    pub grace_seconds: Option<u32>,
    /// From the job's creation; [`MigrationJob::DEFAULT_TTL`] if absent.
    pub ttl: Option<Duration>,
    pub paused: bool,
    pub include_local_storage: bool,
    pub include_bare_pods: bool,
    pub include_last_attempt: bool,
    pub room: RoomPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct JobStatus {
    pub phase: JobPhase,
    pub reason: String,
    pub message: String,
    /// The pod that the job means, recorded before acting so that a later pod of the same name is spared.
    pub pod_uid: Option<Uid>,
    pub node: Option<Name>,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum JobPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl MigrationJob {
    /// A forgotten job must not evict its pod days later.
    pub const DEFAULT_TTL: Duration = Duration::from_mins(30);
}

impl JobRequest {
    pub fn expiry(&self, created: Time) -> Time {
        created + self.ttl.unwrap_or(MigrationJob::DEFAULT_TTL)
    }
}

impl JobPhase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}
