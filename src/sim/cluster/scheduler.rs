//! Places pods on the nodes that suit them, in turn. Every node has room.

use std::{
    collections::BTreeSet,
    mem,
    ops::Bound::{Excluded, Included, Unbounded},
    time::Duration,
};

use super::{Cluster, Timer};
use crate::model::{Fleet, Name, Object, ObjectName, Pod, Status, Taint, Uid};

/// How long after a node's change the pending pods are tried again.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Scheduler {
    pub(super) nodes: BTreeSet<Name>,
    last_used: Name,
    pending: Vec<(ObjectName, Uid)>,
    retry_is_set: bool,
}

impl Scheduler {
    pub fn new(fleet: &Fleet) -> Self {
        Self { nodes: fleet.nodes().map(|node| node.name.clone()).collect(), ..Self::default() }
    }
}

impl Cluster {
    pub(super) fn schedule(&mut self, pod: Pod) {
        let Scheduler { nodes, last_used, .. } = &self.scheduler;
        let later = nodes.range::<Name, _>((Excluded(last_used), Unbounded));
        let earlier = nodes.range::<Name, _>((Unbounded, Included(last_used)));
        match later.chain(earlier).find(|node| self.accepts(node, &pod)).cloned() {
            Some(node) => {
                self.scheduler.last_used = node.clone();
                self.start(Pod { node: Some(node), ..pod });
            }
            None => {
                self.scheduler.pending.push((pod.name.clone(), pod.uid.clone()));
                if self.pod(&pod.name, &pod.uid).is_none() {
                    self.put(Object::Pod(pod));
                }
            }
        }
    }

    fn accepts(&self, node: &str, pod: &Pod) -> bool {
        let placement = &pod.spec.placement;
        let repels = |taint: &Taint| taint.qos_level == pod.spec.qos_level && placement.is_kept_off_by(taint);
        self.objects.custom_node(node).is_none_or(|custom| !custom.taints.iter().any(repels))
            && self.objects.node(node).is_some_and(|node| {
                let ready = node.condition("Ready").is_none_or(|ready| ready.status == Status::True);
                !node.unschedulable && !node.deleting && ready && placement.suits(node, |_| false)
            })
    }

    pub(super) fn wake_scheduler(&mut self) {
        if !self.scheduler.pending.is_empty() && !mem::replace(&mut self.scheduler.retry_is_set, true) {
            self.after(RETRY, Timer::Schedule);
        }
    }

    pub(super) fn schedule_pending(&mut self) {
        self.scheduler.retry_is_set = false;
        for (name, uid) in mem::take(&mut self.scheduler.pending) {
            if let Some(pod) = self.pod(&name, &uid) {
                self.schedule(pod);
            }
        }
    }
}
