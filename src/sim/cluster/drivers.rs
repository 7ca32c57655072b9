//! The CSINodes and ResourceSlices of the virtual nodes.

use std::collections::BTreeMap;

use super::Cluster;
use crate::{
    config::Handler,
    model::{CsiNode, Fleet, Name, Object, ResourceSlice},
};

/// The drivers that are registered on each node that has any.
pub fn installed(fleet: &Fleet) -> BTreeMap<Name, Vec<Handler>> {
    let on = |node: &Name| {
        let csi = fleet.csi_node(node).into_iter().flat_map(|it| it.drivers.clone()).map(Handler::CsiDriver);
        csi.chain(fleet.slices_on(node).map(|slice| Handler::DeviceDriver(slice.driver.clone()))).collect::<Vec<_>>()
    };
    fleet.nodes().map(|node| (node.name.clone(), on(&node.name))).filter(|(_, drivers)| !drivers.is_empty()).collect()
}

/// The objects of a node on which the drivers among these handlers are registered.
pub fn objects_for<'h>(node: &Name, handlers: impl IntoIterator<Item = &'h Handler>) -> Vec<Object> {
    let (mut drivers, mut objects) = (Vec::new(), Vec::new());
    for handler in handlers {
        match handler {
            Handler::CsiDriver(driver) => drivers.push(driver.clone()),
            Handler::DeviceDriver(driver) => {
                let (name, node, driver) = (format!("{node}-{driver}").into(), node.clone(), driver.clone());
                objects.push(Object::ResourceSlice(ResourceSlice { name, node, driver }));
            }
            _ => {}
        }
    }
    objects.extend((!drivers.is_empty()).then(|| Object::CsiNode(CsiNode { name: node.clone(), drivers })));
    objects
}

impl Cluster {
    /// Brings the node's objects in line with the drivers that work now. A node that is gone has none.
    pub(super) fn report_drivers(&mut self, node: &Name) {
        let Some(drivers) = self.drivers.get(node) else { return };
        let problems = self.kubelets.0.get(node);
        let works = |driver: &&Handler| {
            let is_down = problems.is_some_and(|it| it.agents.contains(driver) || it.faults.hides(driver));
            self.objects.node(node).is_some() && !is_down
        };
        let (old, new) =
            (Vec::from_iter(self.objects.drivers_on(node)), objects_for(node, drivers.iter().filter(works)));
        new.iter().filter(|object| !old.contains(object)).for_each(|object| self.put(object.clone()));
        let is_replaced =
            |old: &Object| matches!(old, Object::CsiNode(_)) && matches!(new.last(), Some(Object::CsiNode(_)));
        old.into_iter().filter(|old| !new.contains(old) && !is_replaced(old)).for_each(|object| self.delete(object));
    }

    /// A new node gets the drivers of its namesake, or else of any node.
    pub(super) fn install_drivers(&mut self, node: &Name) {
        if let Some(drivers) = self.drivers.get(node).or(self.drivers.values().next()).cloned() {
            self.drivers.insert(node.clone(), drivers);
            self.report_drivers(node);
        }
    }
}
