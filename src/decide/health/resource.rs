//! The `resource` handler: a device plugin's resource, all of which should be allocatable.

use super::{Probe, Verdict};
use crate::model::{Fleet, Node, NodeResource};

pub struct ResourceProbe<'a> {
    pub name: &'a str,
}

impl Probe for ResourceProbe<'_> {
    fn assess(&self, node: &Node, _: &Fleet, was_expected: bool) -> Verdict {
        match node.resources.iter().find(|resource| &*resource.name == self.name) {
            None if was_expected => Verdict::failing(format!("{} has left the node's capacity", self.name), None),
            None => Verdict::NotExpected,
            Some(NodeResource { capacity, allocatable, .. }) if *allocatable <= 0.0 || allocatable < capacity => {
                Verdict::failing(format!("{allocatable} of {capacity} {} allocatable", self.name), None)
            }
            Some(_) => Verdict::Healthy,
        }
    }
}
