//! Nodes, and Katalyst's companion object.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Labels, Name, Taint, Time, Uid, repair::RepairRecord};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    /// The resourceVersion, on which a taint write is conditional.
    pub version: Name,
    pub created: Time,
    pub deleting: bool,
    pub finalizers: Vec<Name>,
    pub unschedulable: bool,
    pub boot_id: Name,
    pub labels: Labels,
    /// Only those in [`Node::KEPT_ANNOTATIONS`].
    pub annotations: Vec<(Name, Name)>,
    /// The kubelet reports that the machine is shutting down.
    pub shutting_down: bool,
    pub taints: Vec<Taint>,
    pub conditions: Vec<Condition>,
    /// Every resource that the node's capacity lists.
    pub resources: Vec<NodeResource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: Name,
    pub status: Status,
    /// `lastTransitionTime`, by the node's clock.
    pub since: Option<Time>,
    /// `lastHeartbeatTime`, by the node's clock. In a simulation, `None` stands for one that is always recent.
    pub heartbeat: Option<Time>,
    /// The reason and the message, cut to a bounded length.
    pub detail: Option<Name>,
}

impl Condition {
    pub fn new(kind: &str, status: Status, since: Option<Time>) -> Self {
        Self { kind: kind.into(), status, since, heartbeat: None, detail: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString)]
pub enum Status {
    True,
    False,
    Unknown,
}

/// Quantities in whole units; an allocatable that is not listed is zero.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeResource {
    pub name: Name,
    pub capacity: f64,
    pub allocatable: f64,
}

impl Node {
    pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
    pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

    pub const KURED_REBOOT: &str = "weave.works/kured-reboot-in-progress";
    pub const MACHINE_CONFIG_STATE: &str = "machineconfiguration.openshift.io/state";
    pub const MACHINE_CONFIG_CURRENT: &str = "machineconfiguration.openshift.io/currentConfig";
    pub const MACHINE_CONFIG_DESIRED: &str = "machineconfiguration.openshift.io/desiredConfig";
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    /// The annotations that decisions read. A node's others can be large.
    pub const KEPT_ANNOTATIONS: [&str; 7] = [
        RepairRecord::ANNOTATION,
        RepairRecord::CORDON_ANNOTATION,
        Self::KURED_REBOOT,
        Self::MACHINE_CONFIG_STATE,
        Self::MACHINE_CONFIG_CURRENT,
        Self::MACHINE_CONFIG_DESIRED,
        Self::DO_NOT_DISRUPT,
    ];

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.iter().find(|(own, _)| &**own == key).map(|(_, value)| &**value)
    }

    pub fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| &*taint.key == key)
    }

    /// Whether the node stands for a service such as Fargate, and not for a machine that could run an agent.
    pub fn is_virtual(&self) -> bool {
        const LABELS: [(&str, &str); 3] = [
            ("eks.amazonaws.com/compute-type", "fargate"),
            ("type", "virtual-kubelet"),
            ("liqo.io/type", "virtual-node"),
        ];
        LABELS.iter().any(|(key, value)| self.labels.get(key) == Some(value))
            || self.taint("virtual-kubelet.io/provider").is_some()
            || self.taint("eks.amazonaws.com/compute-type").is_some_and(|taint| &*taint.value == "fargate")
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| &*condition.kind == kind)
    }

    pub fn has_our_cordon(&self) -> bool {
        self.annotation(RepairRecord::CORDON_ANNOTATION).is_some()
    }

    pub fn resource(&self, name: &str) -> Option<&NodeResource> {
        self.resources.iter().find(|resource| &*resource.name == name)
    }

    pub fn is_unreachable(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == Status::Unknown)
    }

    pub fn is_exempt(&self) -> bool {
        self.labels.get("fleetwarden.io/exempt") == Some("true")
    }
}

/// Katalyst's CustomNodeResource, which has the name of its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CustomNodeResource {
    pub name: Name,
    pub uid: Uid,
    pub version: Name,
    pub taints: Vec<Taint>,
}
