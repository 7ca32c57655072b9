//! Places pods on the nodes that suit them and have room, in turn.

use std::{
    collections::BTreeSet,
    mem,
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
    time::Duration,
};

use super::{Cluster, Timer};
use crate::model::{
    Fleet, Milli, Name, Node, NodeTerm, Object, ObjectName, Pod, PodPhase, PodSpec, Requests, Status, Taint, Uid,
    milli, selector::Operator,
};

/// How long after a node's change the pending pods are tried again.
const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Scheduler {
    pub(super) nodes: BTreeSet<Name>,
    last_used: Name,
    pending: Vec<(ObjectName, Uid)>,
    retry_is_set: bool,
    has_placeholders: bool,
}

impl Scheduler {
    pub fn new(fleet: &Fleet) -> Self {
        Self { nodes: fleet.nodes().map(|node| node.name.clone()).collect(), ..Self::default() }
    }
}

impl Cluster {
    pub(super) fn schedule(&mut self, pod: Pod) {
        match self.next_node(|node| self.accepts(node, &pod, |_| true)).or_else(|| self.preempt_for(&pod)) {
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

    fn next_node(&self, accepts: impl Fn(&str) -> bool) -> Option<Name> {
        let Scheduler { nodes, last_used, .. } = &self.scheduler;
        let later = nodes.range::<Name, _>((Excluded(last_used), Unbounded));
        let earlier = nodes.range::<Name, _>((Unbounded, Included(last_used)));
        later.chain(earlier).find(|node| accepts(node)).cloned()
    }

    /// Only placeholders are ever preempted.
    fn preempt_for(&mut self, pod: &Pod) -> Option<Name> {
        if !self.scheduler.has_placeholders || pod.is_placeholder() {
            return None;
        }
        let node = self.next_node(|node| self.accepts(node, pod, |other| !other.is_placeholder()))?;
        for victim in self.objects.pods_on(&node).to_vec() {
            if victim.is_placeholder() && !self.accepts(&node, pod, |_| true) {
                self.remove_pod(&victim);
            }
        }
        Some(node)
    }

    pub(super) fn create_placeholder(&mut self, name: &ObjectName, of: &Pod) {
        let PodSpec { mut placement, requests, volumes, qos_level, .. } = PodSpec::clone(&of.spec);
        for term in placement.affinity.get_or_insert_with(|| vec![NodeTerm::default()]) {
            term.names.push(Operator::NotIn(Vec::from_iter(of.node.clone())));
        }
        self.scheduler.has_placeholders = true;
        let uid = self.fresh_id();
        self.schedule(Pod {
            name: name.clone(),
            uid: uid.into(),
            created: self.now.whole_seconds(),
            labels: [(Pod::PLACEHOLDER_LABEL, "true")].into_iter().collect(),
            spec: Arc::new(PodSpec { placement, requests, volumes, qos_level, ..PodSpec::default() }),
            ..Pod::default()
        });
    }

    /// A node that lists no limit on its pods has room for all. `counts` picks the pods that take up room.
    fn has_room(&self, node: &Node, pod: &Pod, counts: impl Fn(&Pod) -> bool) -> bool {
        let others = self.objects.pods_on(&node.name).iter().filter(|it| it.phase != PodPhase::Finished && counts(it));
        let fits = |(resource, amount): (&str, Milli)| {
            let needed =
                others.clone().map(|other| other.spec.requests.need_of(resource)).fold(amount, Milli::saturating_add);
            node.resource(resource).is_some_and(|listed| needed <= milli(listed.allocatable))
        };
        node.resource(Requests::PODS).is_none() || pod.spec.requests.needs().all(fits)
    }

    fn accepts(&self, node: &str, pod: &Pod, counts: impl Fn(&Pod) -> bool) -> bool {
        let placement = &pod.spec.placement;
        let repels = |taint: &Taint| taint.qos_level == pod.spec.qos_level && placement.is_kept_off_by(taint);
        self.objects.custom_node(node).is_none_or(|custom| !custom.taints.iter().any(repels))
            && self.objects.node(node).is_some_and(|node| {
                let ready = node.condition("Ready").is_none_or(|ready| ready.status == Status::True);
                !node.unschedulable
                    && !node.deleting
                    && ready
                    && pod.spec.suits(node)
                    && self.has_room(node, pod, counts)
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
