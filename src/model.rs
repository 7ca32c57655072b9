//! A slim picture of the cluster: only what decisions need, with no Kubernetes types.

mod action;
mod budget;
pub mod claim;
mod disruption_budget;
mod driver;
mod fingerprint;
mod fleet;
mod job;
mod labels;
mod name;
mod node;
mod placement;
mod pod;
mod pod_claims;
mod reason;
pub mod repair;
mod requests;
mod scope;
pub mod selector;
mod taint;
mod text;
mod time;
mod uid;
mod workload;

pub use action::{Action, CapKind, Mode};
pub use budget::{
    BudgetBound, BudgetCondition, BudgetRule, BudgetStatus, BudgetSubject, PodAmount, PodOperation, Reservation,
    Unavailability, UnavailableBudget, UnavailablePod,
};
pub use disruption_budget::DisruptionBudget;
pub use driver::{CsiNode, ResourceSlice};
pub use fingerprint::{Fingerprint, Fingerprints};
pub use fleet::{Census, Change, Fleet, Gap, Kind, Object, Touched};
pub use job::{JobPhase, JobRequest, JobStatus, MigrationJob};
pub use labels::{Annotations, Labels};
pub use name::{Name, ObjectName};
pub use node::{Condition, CustomNodeResource, Node, NodeResource, Status};
pub use placement::{NodeTerm, Placement};
pub use pod::{Deletion, ImageMismatch, Method, Pod, PodPhase, PodSpec, QosClass, RoomPolicy};
pub use pod_claims::{Bindings, ClaimKind, Claims};
pub use reason::{
    Hold, Ineligible, JobReason, NodeWait, PodProgress, PodWait, Reason, Refusal, RepairWait, RequestError, WriteError,
};
pub use requests::{Milli, Requests, milli, quantity};
pub use scope::{Scope, ScopeKind};
pub use selector::Selector;
pub use taint::{QosLevel, Taint, TaintEffect, TaintTarget, Toleration};
pub use text::{brief, inert, inert_json};
pub use time::Time;
pub use uid::Uid;
pub use workload::{DaemonSet, Owner, Retries, Workload};
