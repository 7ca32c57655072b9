//! PodUnavailableBudgets: one allowance for evictions, deletes and in-place updates.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use super::{Fleet, Method, Name, ObjectName, Owner, Pod, Selector, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct UnavailableBudget {
    pub name: ObjectName,
    pub uid: Uid,
    pub version: Name,
    pub generation: i64,
    /// The spec, or why it cannot be read. An unreadable budget covers no pod.
    pub rule: Result<BudgetRule, String>,
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetRule {
    pub subject: BudgetSubject,
    pub bound: BudgetBound,
    pub protects: Vec<PodOperation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BudgetSubject {
    Selector(Selector),
    /// A `targetRef` names its workload, so the UID is empty.
    Target(Owner),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetBound {
    MaxUnavailable(PodAmount),
    MinAvailable(PodAmount),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAmount {
    Count(i32),
    Percent(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum PodOperation {
    Evict,
    Delete,
    Update,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BudgetStatus {
    /// The generation that was counted. The budget allows nothing until this is the present one.
    pub observed_generation: i64,
    /// How many pods the workloads ask for.
    pub total_replicas: i32,
    /// How many pods must stay available.
    pub desired_available: i32,
    /// Pods that are Ready, not terminating, not mid-update and not reserved.
    pub current_available: i32,
    /// How many more pods may be disrupted now.
    pub unavailable_allowed: i32,
    /// Pods whose eviction or deletion was admitted lately, by name.
    pub disrupted_pods: BTreeMap<Name, Reservation>,
    /// Pods whose in-place update was admitted lately, by name.
    pub unavailable_pods: BTreeMap<Name, Reservation>,
    /// Up to 20 of the pods that do not count as available, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_available: Vec<UnavailablePod>,
    /// `Protecting` is False when the budget needs attention.
    pub conditions: Vec<BudgetCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnavailablePod {
    pub name: Name,
    pub uid: Uid,
    /// Updating: still Ready on a replaced image. Reserved: its disruption was admitted lately.
    pub reason: Unavailability,
}

// The status lists pods in this order. Updates come first, because the next leader reads them back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Unavailability {
    Updating,
    NotReady,
    Reserved,
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub uid: Uid,
    /// When the pod was created, which tells its predecessors from its successors.
    #[schemars(with = "String")]
    pub pod_created: Time,
    /// When the request was admitted.
    #[schemars(with = "String")]
    pub at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[schemars(with = "String")]
    pub last_transition_time: Time,
}

impl UnavailableBudget {
    pub fn covers(&self, pod: &Pod, fleet: &Fleet) -> bool {
        self.name.namespace == pod.name.namespace
            && self.rule.as_ref().is_ok_and(|rule| match &rule.subject {
                BudgetSubject::Selector(selector) => selector.matches(&pod.labels),
                BudgetSubject::Target(target) => controls(target, pod, fleet),
            })
    }

    pub fn protects(&self, operation: PodOperation) -> bool {
        self.rule.as_ref().is_ok_and(|rule| rule.protects.contains(&operation))
    }

    pub fn is_counted(&self) -> bool {
        self.status.observed_generation == self.generation
    }
}

fn controls(target: &Owner, pod: &Pod, fleet: &Fleet) -> bool {
    let Some(owner) = &pod.spec.owner else { return false };
    if owner.is_replica_set() && !target.is_replica_set() && fleet.workload(&owner.uid).is_none() {
        // Our watch has not shown the ReplicaSet yet, but it is named for its owner and a hash.
        return owner.name.rsplit_once('-').is_some_and(|(above, _)| above == &*target.name);
    }
    target.names(owner) || fleet.workload_of(pod).is_some_and(|workload| target.names(workload))
}

impl Owner {
    /// Whether both have one group, kind and name, whatever their versions and UIDs.
    pub fn names(&self, other: &Owner) -> bool {
        let [group, other_group] = [self, other].map(|owner| owner.api_version.split_once('/').map(|parts| parts.0));
        self.name == other.name && self.kind == other.kind && group == other_group
    }
}

impl PodAmount {
    /// Shares round up.
    pub fn of(self, total: i32) -> i32 {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => {
                i32::try_from((i64::from(total) * i64::from(percent) + 99) / 100).unwrap_or(i32::MAX)
            }
        }
    }
}

impl PodOperation {
    pub const ALL: [PodOperation; 3] = [Self::Evict, Self::Delete, Self::Update];
}

impl From<Method> for PodOperation {
    fn from(method: Method) -> Self {
        match method {
            Method::Evict => Self::Evict,
            Method::Delete => Self::Delete,
        }
    }
}

impl BudgetStatus {
    /// The reservations under this pod's name, which may belong to another pod that had or has that name.
    pub fn reservations_named(&self, pod: &Pod) -> impl Iterator<Item = &Reservation> {
        let name = &pod.name.name;
        self.disrupted_pods.get(name).into_iter().chain(self.unavailable_pods.get(name))
    }

    /// Whether an in-place update of this very pod was admitted lately, or was under way at the last count.
    pub fn records_update_of(&self, pod: &Pod) -> bool {
        self.unavailable_pods.get(&pod.name.name).is_some_and(|reservation| reservation.uid == pod.uid)
            || self.not_available.iter().any(|it| it.uid == pod.uid && it.reason == Unavailability::Updating)
    }

    /// Whether this very pod has a reservation, and so is already subtracted from the allowance.
    pub fn reserves(&self, pod: &Pod) -> bool {
        self.reservations_named(pod).any(|reservation| reservation.uid == pod.uid)
    }
}

impl Reservation {
    /// Whether a pod of its name must not count as available: it is the reserved pod, or an
    /// earlier pod of that name that only a lagging cache still shows.
    pub fn holds(&self, pod: &Pod) -> bool {
        self.uid == pod.uid || pod.created < self.pod_created
    }
}
