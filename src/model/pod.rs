//! Pods. What replicas have in common is in [`PodSpec`], which the fleet stores once.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{
    Annotations, ClaimKind, Claims, Labels, Name, Node, ObjectName, Owner, Placement, QosLevel, Requests, Time, Uid,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: ObjectName,
    pub uid: Uid,
    /// `None` until the pod is scheduled.
    pub node: Option<Name>,
    pub created: Time,
    pub phase: PodPhase,
    pub ready: bool,
    /// When the Ready condition last changed, by the node's clock.
    pub ready_changed: Option<Time>,
    /// The pod's Ready condition is false, although all its containers and readiness gates are ready.
    pub unready_without_cause: bool,
    /// What the containers of an unready pod report.
    pub trouble: Option<Name>,
    /// Until when Karpenter's `do-not-disrupt` annotation protects the pod. Without one, it is a time long past.
    pub do_not_disrupt_until: Time,
    pub image_mismatch: Option<Arc<ImageMismatch>>,
    pub deletion: Option<Deletion>,
    /// The annotation `controller.kubernetes.io/pod-deletion-cost`.
    pub deletion_cost: i32,
    pub labels: Labels,
    pub annotations: Annotations,
    pub spec: Arc<PodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSpec {
    /// The owner reference that is marked as the pod's controller.
    pub owner: Option<Owner>,
    pub mirror: bool,
    pub priority: i32,
    pub qos_class: QosClass,
    /// Katalyst's level: `shared_cores` without the annotation, `None` for a value we do not know.
    pub qos_level: Option<QosLevel>,
    /// A hostPath volume, or an emptyDir that is not in memory.
    pub local_storage: bool,
    /// The autoscaler's annotations say that all of that storage may be lost.
    pub local_storage_is_disposable: bool,
    pub host_network: bool,
    pub requests: Requests,
    pub volumes: Claims,
    pub devices: Claims,
    /// The pod group that an annotation or the spec names.
    pub pod_group: Option<Name>,
    /// Something that the scheduler requires of a node for this pod, and that we do not check.
    pub unmodelled_need: Option<&'static str>,
    /// A hash of the images of its containers and sidecars, which tells that one has changed.
    pub images: u64,
    /// Only for a DaemonSet's pod: the images of its containers, by which people know a revision.
    pub image_names: Option<Name>,
    /// A DaemonSet's pod has its affinity left out. It only names the node, and would keep pods from sharing a spec.
    pub placement: Placement,
}

/// The status names another image than the spec does. Either an in-place update is under way, or the
/// image has two tags on the node.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageMismatch {
    /// A hash for each such container, which changes with its image in the spec and with each restart.
    pub containers: Vec<u64>,
    /// The pod's generation shows an edit that `kubectl debug` does not explain.
    pub spec_was_edited: bool,
    /// How long the pod's containers may take to stop.
    pub grace: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    /// Running, or Unknown.
    Running,
    /// Succeeded or Failed.
    Finished,
}

/// The variants are in the order in which pods are moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QosClass {
    #[default]
    BestEffort,
    Burstable,
    Guaranteed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// `deletionTimestamp`: when the grace period ends.
    pub deadline: Time,
    pub grace_seconds: u32,
}

/// How a pod is removed. The gentler one sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Method {
    Evict,
    Delete,
}

/// How sure we must be that a replacement has room. The more careful one sorts last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RoomPolicy {
    #[default]
    Ignore,
    Check,
    Reserve,
}

impl RoomPolicy {
    /// Evicting one member of a gang restarts them all, so a member always needs room.
    pub fn for_pod(self, in_gang: bool) -> Self {
        if in_gang { self.max(Self::Check) } else { self }
    }
}

impl PodSpec {
    pub fn claims(&self, kind: ClaimKind) -> &Claims {
        if kind == ClaimKind::Volume { &self.volumes } else { &self.devices }
    }

    pub fn claims_mut(&mut self, kind: ClaimKind) -> &mut Claims {
        if kind == ClaimKind::Volume { &mut self.volumes } else { &mut self.devices }
    }

    /// Whether the pod's selectors, tolerations and volumes allow this node.
    pub fn suits(&self, node: &Node) -> bool {
        self.placement.suits(node, |_| false) && self.volumes.are_reachable_from(node)
    }
}

impl Pod {
    /// A placeholder's name is this, followed by the UID of the pod that it reserves room for.
    pub const PLACEHOLDER_PREFIX: &str = "fleetwarden-placeholder-";
    pub const PLACEHOLDER_LABEL: &str = "fleetwarden.io/placeholder";

    pub fn is_placeholder(&self) -> bool {
        self.name.name.starts_with(Self::PLACEHOLDER_PREFIX) && self.labels.get(Self::PLACEHOLDER_LABEL).is_some()
    }

    pub fn with_claims(&self, kind: ClaimKind, claims: Claims) -> Self {
        let mut pod = self.clone();
        *Arc::make_mut(&mut pod.spec).claims_mut(kind) = claims;
        pod
    }

    /// Neither finished nor terminating.
    pub fn is_active(&self) -> bool {
        self.phase != PodPhase::Finished && self.deletion.is_none()
    }

    pub fn is_available(&self) -> bool {
        self.is_active() && self.ready
    }

    /// The node that the pod runs on, or that a DaemonSet made the pod for.
    pub fn intended_node(&self) -> Option<&Name> {
        self.node.as_ref().or(self.spec.placement.node_name.as_ref())
    }

    pub fn owner_uid(&self) -> Option<&Uid> {
        self.spec.owner.as_ref().map(|owner| &owner.uid)
    }
}
