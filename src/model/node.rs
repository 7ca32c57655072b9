//! Nodes, and Katalyst's companion object.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Labels, Name, Taint, Time, Uid};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    /// The resourceVersion, on which a taint write is conditional.
    pub version: Name,
    pub created: Time,
    pub deleting: bool,
    pub unschedulable: bool,
    pub boot_id: Name,
    pub labels: Labels,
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
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| &*condition.kind == kind)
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
