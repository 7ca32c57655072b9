//! What a pod's volumes and devices tie it to. No watch shows this, so it is looked up for one pod at a time.

use std::sync::Arc;

use strum::Display;

use super::{Name, Node, NodeTerm};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum ClaimKind {
    /// PersistentVolumeClaims, and the volumes that a pod names directly.
    #[strum(serialize = "volumes")]
    Volume,
    /// The ResourceClaims of Dynamic Resource Allocation (DRA).
    #[strum(serialize = "devices")]
    Device,
}

/// A pod's claims of one kind. They cannot change while the pod runs, so they are read once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Claims {
    #[default]
    None,
    Unread,
    Read(Arc<Bindings>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bindings {
    pub drivers: Vec<Name>,
    /// For each volume that only some nodes can reach, the terms of which a node must match one.
    pub node_affinity: Vec<Vec<NodeTerm>>,
}

impl ClaimKind {
    pub const ALL: [Self; 2] = [Self::Volume, Self::Device];
}

impl Claims {
    /// Unread claims may use any driver.
    pub fn may_use(&self, driver: &Name) -> bool {
        match self {
            Self::None => false,
            Self::Unread => true,
            Self::Read(bindings) => bindings.drivers.contains(driver),
        }
    }

    /// Whether the node can reach every volume, as far as they have been read.
    pub fn are_reachable_from(&self, node: &Node) -> bool {
        let Self::Read(bindings) = self else { return true };
        bindings.node_affinity.iter().all(|terms| terms.iter().any(|term| term.matches(node)))
    }
}
