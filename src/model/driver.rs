//! The objects by which a node's storage and device drivers make themselves known.

use super::Name;

/// It has the name of its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    pub name: Name,
    pub drivers: Vec<Name>,
}

/// What a driver for Dynamic Resource Allocation (DRA) publishes of its devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceSlice {
    pub name: Name,
    /// Empty for devices that belong to no single node.
    pub node: Name,
    pub driver: Name,
}
