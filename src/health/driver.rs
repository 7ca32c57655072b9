//! The `csiDriver` and `deviceDriver` handlers: the kubelet should have the driver registered.
//!
//! A driver that has crashed may stay registered, so only its absence proves anything.

use super::{Assessment, Certainty, HealthCheck, Look, pods::VIRTUAL_NODE};
use crate::{
    model::{Fleet, Kind, Name, Node},
    pass::Recheck,
};

pub enum DriverCheck<'a> {
    Csi(&'a Name),
    Device(&'a Name),
}

impl DriverCheck<'_> {
    fn kind(&self) -> Kind {
        match self {
            Self::Csi(_) => Kind::CsiNode,
            Self::Device(_) => Kind::ResourceSlice,
        }
    }

    /// What shows that the driver is not registered.
    fn lack(&self, node: &Node, fleet: &Fleet) -> Option<String> {
        match self {
            Self::Csi(name) if fleet.csi_node(&node.name).is_some_and(|it| it.drivers.contains(name)) => None,
            Self::Csi(name) => Some(format!("the node's CSINode lacks driver {name}")),
            Self::Device(name) if fleet.slices_on(&node.name).any(|slice| slice.driver == **name) => None,
            Self::Device(name) => Some(format!("the node has no ResourceSlice of driver {name}")),
        }
    }
}

impl HealthCheck for DriverCheck<'_> {
    fn assess(&self, Look { node, fleet, remembered, .. }: Look<'_>, has_pod: bool) -> Assessment {
        match self.lack(node, fleet) {
            None => Assessment::Healthy,
            Some(_) if node.is_virtual() => Assessment::NotExpected,

            Some(lack) if has_pod || remembered.was_healthy => {
                Assessment::failing(Certainty::FirmIfItLasts, lack, None)
            }
            // Nothing shows that the driver was ever meant to run here.
            Some(lack) => {
                Assessment::failing(Certainty::Doubtful, format_args!("{lack}, which was never seen here"), None)
            }
        }
    }

    fn why_not_expected(&self, node: &Node) -> String {
        if node.is_virtual() { VIRTUAL_NODE } else { "the leader's report does not list it yet" }.into()
    }

    fn add_live_reads(&self, _: &Node, _: &Fleet, recheck: &mut Recheck) {
        recheck.drivers.extend((!recheck.drivers.contains(&self.kind())).then(|| self.kind()));
    }
}
