//! The `resource` handler: a device plugin's resource, all of which should be allocatable.

use super::{
    Assessment,
    Certainty::{Doubtful, Firm, FirmIfItLasts},
    HealthCheck, Look, Remembered,
};
use crate::{
    config::{Expect, ResourceRule},
    model::{Node, NodeResource, Time},
};

pub struct ResourceCheck<'a>(pub &'a ResourceRule);

impl ResourceCheck<'_> {
    fn capacity(&self, node: &Node) -> u64 {
        node.resource(&self.0.name).map_or(0, |resource| resource.capacity.ceil() as u64)
    }

    /// A count alone must not make a failure of every node that has no such devices by design.
    fn expected(&self, node: &Node, should_have_any: bool) -> Option<u32> {
        match self.0.expect.as_ref()? {
            Expect::Count(count) => Some(*count).filter(|_| should_have_any),
            Expect::Label(key) => node.labels.get(key)?.parse().ok(),
        }
    }
}

impl HealthCheck for ResourceCheck<'_> {
    fn assess(&self, Look { node, remembered, .. }: Look<'_>, has_pod: bool) -> Assessment {
        let (name, present, remembered) = (&self.0.name, self.capacity(node), remembered.capacity);
        let found = node.resource(name);
        let expected = self.expected(node, has_pod || found.is_some() || remembered > 0);
        let (certainty, cause) = match (found, expected) {
            (Some(NodeResource { capacity, allocatable, .. }), _) if allocatable < capacity => {
                (Firm, format!("{allocatable} of {capacity} {name} allocatable"))
            }
            // A kubelet that has just started reports 0 of 0, until the plugin has registered again.
            (_, Some(expected)) if present < expected.into() => {
                (if present == 0 { FirmIfItLasts } else { Firm }, format!("{present} {name}, expected {expected}"))
            }
            // The count says what is right, so a capacity that was once higher means nothing. A label may have fallen
            // along with the capacity.
            (_, Some(_)) if matches!(self.0.expect, Some(Expect::Count(_))) => return Assessment::Healthy,
            // Somebody may have repartitioned the devices or retired the plugin on purpose.
            (None, _) if remembered > 0 => (Doubtful, format!("{name} has left the node's capacity")),
            _ if present < remembered => {
                (Doubtful, format!("the capacity of {name} has fallen from {remembered} to {present}"))
            }
            _ if present > 0 => return Assessment::Healthy,
            // Some plugins also run on the nodes that have no devices.
            (_, None) if has_pod => (Doubtful, format!("the node has no {name}")),
            // The kubelet goes on listing a retired resource, with a capacity of zero.
            _ => return Assessment::NotExpected,
        };
        Assessment::failing(certainty, cause, None)
    }

    fn remember(&self, node: &Node, _: Time, remembered: &mut Remembered) {
        remembered.capacity = remembered.capacity.max(self.capacity(node));
    }

    fn why_not_expected(&self, _: &Node) -> String {
        format!("the node's capacity does not list {} above zero", self.0.name)
    }
}
