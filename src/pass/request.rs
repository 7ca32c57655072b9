//! What the core asks of the outside world, and the replies that it gets.
//!
//! Every [`Request`] gets exactly one [`Reply`] within [`REPLY_DEADLINE`], and the edge never
//! retries: a retry goes through the next sync, so that holds cover it.

use std::{sync::Arc, time::Duration};

use super::{RepairAnswer, RepairRequest, WritePlaceholder};
use crate::model::{
    Bindings, BudgetStatus, ClaimKind, JobStatus, Kind, Method, Name, Object, ObjectName, Owner, Pod, Refusal,
    RequestError, Taint, TaintTarget, Uid,
};

/// The longest that the edge may take over one request.
pub const REPLY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    SetTaints(SetTaints),
    Recheck(Recheck),
    RemovePod(RemovePod),
    ReadScale(ReadScale),
    ReadClaims(ReadClaims),
    WritePlaceholder(WritePlaceholder),
    WriteJob(WriteJob),
    ReadJobPod(ReadJobPod),
    WriteBudget(WriteBudget),
    ReadReserved(ReadReserved),
    Repair(Box<RepairRequest>),
}

/// Each reply hands its request back.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    SetTaints(SetTaints, Outcome),
    /// The objects that exist, as read just now. One that is not among them does not exist.
    Recheck(Recheck, Result<Vec<Object>, Outcome>),
    RemovePod(RemovePod, Outcome),
    /// Desired replicas, or `None` if the owner exists and its kind has no `/scale`.
    /// An owner that is gone, or has another UID, is `Err(Outcome::Gone)`.
    ReadScale(ReadScale, Result<Option<usize>, Outcome>),
    ReadClaims(ReadClaims, Result<Arc<Bindings>, Outcome>),
    WritePlaceholder(WritePlaceholder, Outcome),
    WriteJob(WriteJob, Outcome),
    /// The pod of that name, whatever its UID.
    ReadJobPod(ReadJobPod, Result<Option<Pod>, Outcome>),
    WriteBudget(WriteBudget, Outcome),
    /// The pod of that name, whatever its UID.
    ReadReserved(ReadReserved, Result<Option<Pod>, Outcome>),
    Repair(Box<RepairRequest>, Result<RepairAnswer, Outcome>),
}

impl Request {
    /// The reply if the request gets this outcome and no data.
    pub fn reply_with(self, outcome: Outcome) -> Reply {
        match self {
            Self::SetTaints(request) => Reply::SetTaints(request, outcome),
            Self::Recheck(request) => Reply::Recheck(request, Err(outcome)),
            Self::RemovePod(request) => Reply::RemovePod(request, outcome),
            Self::ReadScale(request) => Reply::ReadScale(request, Err(outcome)),
            Self::ReadClaims(request) => Reply::ReadClaims(request, Err(outcome)),
            Self::WritePlaceholder(request) => Reply::WritePlaceholder(request, outcome),
            Self::WriteJob(request) => Reply::WriteJob(request, outcome),
            Self::ReadJobPod(request) => Reply::ReadJobPod(request, Err(outcome)),
            Self::WriteBudget(request) => Reply::WriteBudget(request, outcome),
            Self::ReadReserved(request) => Reply::ReadReserved(request, Err(outcome)),
            Self::Repair(request) => Reply::Repair(request, Err(outcome)),
        }
    }
}

impl Reply {
    /// `None` for a read that succeeded.
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::SetTaints(_, outcome)
            | Self::RemovePod(_, outcome)
            | Self::WritePlaceholder(_, outcome)
            | Self::WriteJob(_, outcome)
            | Self::WriteBudget(_, outcome) => Some(outcome),
            Self::Recheck(_, result) => result.as_ref().err(),
            Self::ReadScale(_, result) => result.as_ref().err(),
            Self::ReadClaims(_, result) => result.as_ref().err(),
            Self::Repair(_, result) => result.as_ref().err(),
            Self::ReadJobPod(_, result) | Self::ReadReserved(_, result) => result.as_ref().err(),
        }
    }
}

/// Replaces an object's taints, if it still has this resourceVersion.
#[derive(Clone, Debug, PartialEq)]
pub struct SetTaints {
    pub target: TaintTarget,
    pub node: Name,
    pub version: Name,
    pub taints: Vec<Taint>,
}

/// A live read, just before a batch of evictions from one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recheck {
    pub id: u64,
    /// Read by name, like `custom_node`, `daemon_sets`, `pods`, `jobs` and `batch_jobs`.
    pub node: Option<Name>,
    pub custom_node: Option<Name>,
    /// The kinds by which `node` shows its drivers.
    pub drivers: Vec<Kind>,
    pub daemon_sets: Vec<ObjectName>,
    pub pods: Vec<ObjectName>,
    pub jobs: Vec<ObjectName>,
    pub batch_jobs: Vec<ObjectName>,
    /// Finds agent pods on `node` that our watch has not shown yet. A pod that is also in `pods`
    /// is reported as its read by name found it.
    pub searches: Vec<PodSearch>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodSearch {
    /// Empty for every namespace.
    pub namespace: Name,
    /// A consistent list scans the namespace, so it is asked for only when there is no pod to
    /// read by name. Otherwise the API server's cache will do.
    pub consistent: bool,
}

/// Evicts or deletes exactly this pod. A delete first sets its `DisruptionTarget` condition.
#[derive(Clone, Debug, PartialEq)]
pub struct RemovePod {
    pub pod: ObjectName,
    pub uid: Uid,
    pub method: Method,
    /// With `None`, the pod keeps its own grace period.
    pub grace_seconds: Option<u32>,
    /// Why, in a sentence.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReadScale {
    pub namespace: Name,
    pub owner: Owner,
}

/// Finds out what this pod's claims of one kind are bound to.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadClaims {
    pub pod: ObjectName,
    pub uid: Uid,
    pub kind: ClaimKind,
}

/// Conditional on the job's resourceVersion.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteJob {
    pub job: ObjectName,
    pub uid: Uid,
    pub version: Name,
    /// `None` deletes the job.
    pub status: Option<JobStatus>,
}

/// A live read of a pod that our watch does not show, before its job may end.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadJobPod {
    pub job: Uid,
    pub pod: ObjectName,
}

/// Replaces a PodUnavailableBudget's status, if it still has this resourceVersion.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteBudget {
    pub budget: ObjectName,
    pub version: Name,
    pub status: BudgetStatus,
}

/// A live read of a pod, by name, before its reservation in a budget may expire.
#[derive(Clone, Debug, PartialEq)]
pub struct ReadReserved {
    pub budget: ObjectName,
    pub pod: ObjectName,
    pub id: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// 404.
    Gone,
    /// 409: the object has another resourceVersion or UID.
    Conflict,
    /// The server said no, and changed nothing. The reason is `DisruptionBudget`,
    /// `BudgetNotObserved`, `OverlappingBudgets`, `UnavailableBudget`, `WebhookDenied`,
    /// `Forbidden`, `Throttled`, `ApiError`, or `NotLeader` for a write that was never sent.
    /// The exception is `WriteNotStored`, where the server has stored something other than what we sent.
    Refused {
        refusal: Refusal,
        retry_after: Option<Duration>,
    },
    /// No reply, or a server error that may have followed the write.
    Unknown(Name),
}

impl Outcome {
    /// The reason to give for a request that did not succeed, and the server's Retry-After.
    pub fn refusal(&self) -> (Refusal, Option<Duration>) {
        match self {
            Self::Refused { refusal, retry_after } => (refusal.clone(), *retry_after),
            Self::Unknown(error) => (RequestError::ApiError.because(error), None),
            Self::Gone => (RequestError::ApiError.because("not found"), None),
            Self::Conflict | Self::Done => (RequestError::ApiError.because("the object has changed"), None),
        }
    }
}
