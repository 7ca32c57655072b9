//! The `resource` handler: a device plugin's resource, all of which should be allocatable.

use super::{Assessment, HealthCheck, Remembered};
use crate::model::{Fleet, Node, NodeResource};

pub struct ResourceCheck<'a> {
    pub name: &'a str,
}

impl ResourceCheck<'_> {
    fn find<'n>(&self, node: &'n Node) -> Option<&'n NodeResource> {
        node.resources.iter().find(|resource| &*resource.name == self.name)
    }
}

impl HealthCheck for ResourceCheck<'_> {
    fn assess(&self, node: &Node, _: &Fleet, earlier: Remembered) -> Assessment {
        let (name, present, remembered) = (self.name, self.capacity(node), earlier.capacity);
        match self.find(node) {
            Some(NodeResource { capacity, allocatable, .. }) if allocatable < capacity => {
                Assessment::failing(format!("{allocatable} of {capacity} {name} allocatable"), None)
            }
            // Somebody may have repartitioned the devices or retired the plugin on purpose.
            None if remembered > 0 => Assessment::doubtful(format!("{name} has left the node's capacity"), None),
            Some(_) if present < remembered => {
                Assessment::doubtful(format!("the capacity of {name} has fallen from {remembered} to {present}"), None)
            }
            Some(_) if present > 0 => Assessment::Healthy,
            // The kubelet goes on listing a retired resource, with a capacity of zero.
            _ => Assessment::NotExpected,
        }
    }

    fn why_not_expected(&self, _: &Node) -> String {
        format!("the node's capacity does not list {} above zero", self.name)
    }

    fn capacity(&self, node: &Node) -> u64 {
        self.find(node).map_or(0, |resource| resource.capacity.ceil() as u64)
    }
}
