//! How a virtual node's faults begin and end, and how the node boots.

use std::time::Duration;

use super::{
    Cluster,
    faults::{ActiveFault, NodeFault, is_extended},
};

/// How long after a boot a node's pods are unready, and its devices read 0 of 0.
const AFTER_BOOT: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(25)];

impl Cluster {
    pub fn boot(&mut self, node: &str) {
        self.remove_fault(node, &NodeFault::PoweredOff);
        self.start_kubelet(node, AFTER_BOOT);
        let boot_id = self.fresh_id();
        self.report_node_with(node, |node| node.boot_id = boot_id);
    }

    pub fn start_kubelet(&mut self, node: &str, [pods_unready, devices_missing]: [Duration; 2]) {
        self.add_fault(node, NodeFault::PodsNotProbed, Some(pods_unready));
        self.add_fault(node, NodeFault::DevicesNotRegistered, Some(devices_missing));
    }

    pub fn add_fault(&mut self, node: &str, kind: NodeFault, lasts: Option<Duration>) {
        let (Some(node), now) = (self.objects().node(node).cloned(), self.now()) else { return };
        let faults = &mut self.kubelets.0.entry(node.name).or_default().faults;
        if faults.devices.is_empty() {
            faults.devices = node.resources.iter().filter(|resource| is_extended(resource)).cloned().collect();
        }
        faults.active.push(ActiveFault { kind, since: now, until: lasts.map(|lasts| now + lasts) });
    }

    pub fn remove_fault(&mut self, node: &str, kind: &NodeFault) {
        if let Some(problems) = self.kubelets.0.get_mut(node) {
            problems.faults.active.retain(|fault| fault.kind != *kind);
        }
    }
}
