//! What the stand-in knows: the pods that it has seen, and the faults that the test has asked for.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use serde_json::{Map, Value};

use super::{Pods, status::restart_count};
use crate::Object;

#[derive(Default)]
pub struct State {
    pub by_uid: HashMap<String, Tracked>,
    pub by_node: HashMap<String, NodeFaults>,
    pub failing: HashSet<Pods>,
    pub crashing: HashSet<Pods>,
    pub stuck: HashSet<Pods>,
    /// Maps an image's second tag to its first.
    pub first_tags: HashMap<String, String>,
    pub start_delay: Duration,
}

pub struct Tracked {
    pub pod: Value,
    /// When the pod was first seen, or its containers last restarted.
    pub started: Instant,
    /// When its containers, their status or its deletion time last changed.
    pub changed: Instant,
    /// A reboot sets this above the pod's restart count, which makes its containers restart.
    pub min_restarts: u64,
    /// When to compare the pod with the rules again.
    pub due: Option<Instant>,
}

#[derive(Default)]
pub struct NodeFaults {
    pub powered_off: bool,
    pub containerd_down: bool,
    pub cni_binary_gone: bool,
    pub cni_config_gone: bool,
    /// The kubelet has just restarted, and has not run any readiness probe yet.
    pub probes_pending: bool,
    /// The capacity that each dead device plugin had.
    pub dead_devices: Map<String, Value>,
}

impl NodeFaults {
    pub fn freezes_pods(&self) -> bool {
        self.powered_off || self.containerd_down
    }

    pub fn lacks_pod_network(&self) -> bool {
        self.cni_binary_gone || self.cni_config_gone
    }
}

impl State {
    pub fn see(&mut self, pod: Value) {
        let now = Instant::now();
        let mut new = Tracked { pod, started: now, changed: now, min_restarts: 0, due: Some(now) };
        if let Some(old) = self.by_uid.get(new.pod.uid()) {
            new.min_restarts = old.min_restarts;
            if restart_count(&old.pod) == restart_count(&new.pod) {
                new.started = old.started;
            }
            let parts = ["/spec/containers", "/status/containerStatuses", "/metadata/deletionTimestamp"];
            if parts.iter().all(|part| old.pod.pointer(part) == new.pod.pointer(part)) {
                new.changed = old.changed;
            }
        }
        self.by_uid.insert(new.pod.uid().into(), new);
    }

    /// Takes in a new list of all pods.
    pub fn see_only(&mut self, pods: Vec<Value>) {
        let listed: HashSet<&str> = pods.iter().map(Object::uid).collect();
        self.by_uid.retain(|uid, _| listed.contains(uid.as_str()));
        pods.into_iter().for_each(|pod| self.see(pod));
    }

    pub fn faults(&mut self, node: &str) -> &mut NodeFaults {
        self.by_node.entry(node.into()).or_default()
    }
}
