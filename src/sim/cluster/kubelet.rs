//! The kubelets: they start and stop pods, and report what is broken on their node.

use std::{collections::BTreeMap, time::Duration};

use super::{Cluster, Timer, controllers::is_of_a_condition};
use crate::{
    config::Handler,
    model::{Condition, Deletion, Name, Node, Object, ObjectName, Phase, Pod, Status, Time, Uid},
};

const START_TIME: Duration = Duration::from_secs(5);
/// How long a pod takes to exit, if its grace period allows.
const STOP_TIME: Duration = Duration::from_secs(5);
const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Default)]
pub struct Kubelets(pub(super) BTreeMap<Name, Trouble>);

#[derive(Default)]
pub(super) struct Trouble {
    /// Lists an agent once for each overlapping failure.
    pub(super) agents: Vec<Handler>,
    pods_hang: bool,
}

impl Kubelets {
    pub fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }
}

impl Cluster {
    /// Whether the node shows any sign of this agent.
    pub fn runs(&self, node: &Node, agent: &Handler) -> bool {
        match agent {
            Handler::Condition { kind, .. } => node.condition(kind).is_some(),
            Handler::Resource(name) => node.resources.iter().any(|resource| resource.name == *name),
            _ => self.objects.pods_on(&node.name).iter().any(|pod| is_pod_of(agent, pod)),
        }
    }

    /// Breaks an agent, or undoes one breaking.
    pub fn set_broken(&mut self, node: &Name, agent: &Handler, broken: bool) {
        if self.objects.node(node).is_none() {
            return;
        }
        let agents = &mut self.kubelets.0.entry(node.clone()).or_default().agents;
        if broken {
            agents.push(agent.clone());
        } else if let Some(index) = agents.iter().position(|listed| listed == agent) {
            agents.remove(index);
        }
        let (broken, now) = (agents.contains(agent), self.now);
        self.edit_node(node, |node| report_agent(node, agent, broken, now));
        self.report_pods(node, |pod| is_pod_of(agent, pod));
    }

    /// A copy of a node, as it would be with nothing broken.
    pub fn healthy_copy(&self, node: &str) -> Option<Node> {
        let mut copy = self.objects.node(node)?.clone();
        for agent in self.kubelets.0.get(node).into_iter().flat_map(|trouble| &trouble.agents) {
            report_agent(&mut copy, agent, false, self.now);
        }
        set_condition(&mut copy, "Ready", Status::True, self.now);
        copy.taints.retain(|taint| !taint.has_our_value() && !is_of_a_condition(taint));
        Some(Node { deleting: false, unschedulable: false, ..copy })
    }

    /// Whether terminating pods stay, as they do when their volumes cannot be unmounted.
    pub fn set_pods_hang(&mut self, node: &Name, hang: bool) {
        self.kubelets.0.entry(node.clone()).or_default().pods_hang = hang;
        self.report_pods(node, |pod| pod.deletion.is_some());
    }

    pub fn set_reachable(&mut self, node: &str, reachable: bool) {
        let (status, now) = (if reachable { Status::True } else { Status::Unknown }, self.now);
        self.edit_node(node, |node| set_condition(node, "Ready", status, now));
        self.report_pods(node, |_| true);
    }

    fn report_pods(&mut self, node: &str, wanted: impl Fn(&Pod) -> bool) {
        let pods: Vec<_> = self.objects.pods_on(node).iter().filter(|pod| wanted(pod)).cloned().collect();
        for pod in pods {
            match (pod.deletion, pod.phase) {
                (Some(_), _) => self.after(STOP_TIME, Timer::Stopped(pod.name.clone(), pod.uid.clone())),
                (None, Phase::Running) => self.report_readiness(Pod::clone(&pod)),
                (None, Phase::Pending | Phase::Finished) => {}
            }
        }
    }

    fn report_readiness(&mut self, pod: Pod) {
        let broken = self.trouble(&pod).is_some_and(|trouble| trouble.agents.iter().any(|one| is_pod_of(one, &pod)));
        let ready = !broken && self.is_reachable(&pod);
        if pod.ready != ready || pod.phase != Phase::Running {
            let ready_changed = if pod.ready == ready { pod.ready_changed } else { Some(self.now.whole_seconds()) };
            self.put(Object::Pod(Pod { phase: Phase::Running, ready, ready_changed, ..pod }));
        }
    }

    fn trouble(&self, pod: &Pod) -> Option<&Trouble> {
        self.kubelets.0.get(pod.node.as_ref()?)
    }

    fn is_reachable(&self, pod: &Pod) -> bool {
        !pod.node.as_ref().and_then(|node| self.objects.node(node)).is_some_and(Node::is_unreachable)
    }

    pub(super) fn start(&mut self, pod: Pod) {
        self.after(START_TIME, Timer::Started(pod.name.clone(), pod.uid.clone()));
        self.put(Object::Pod(Pod { ready_changed: Some(self.now.whole_seconds()), ..pod }));
    }

    pub(super) fn finish_start(&mut self, name: &ObjectName, uid: &Uid) {
        if let Some(pod) = self.pod(name, uid).filter(Pod::is_active) {
            self.report_readiness(pod);
        }
    }

    /// Deletes a pod gracefully. A second deletion can only shorten the grace period.
    pub fn terminate(&mut self, name: &ObjectName, grace_seconds: Option<u32>) {
        let Some(pod) = self.objects.pod(name).map(|pod| Pod::clone(pod)) else { return };
        let grace_seconds = grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        if grace_seconds == 0 || pod.node.is_none() || pod.phase == Phase::Finished {
            return self.remove_pod(&pod);
        }
        if pod.deletion.is_some_and(|deletion| deletion.grace_seconds <= grace_seconds) {
            return;
        }
        let grace = Duration::from_secs(grace_seconds.into());
        let deletion = Some(Deletion { deadline: self.now.whole_seconds() + grace, grace_seconds });
        self.after(STOP_TIME.min(grace), Timer::Stopped(pod.name.clone(), pod.uid.clone()));
        self.put(Object::Pod(Pod { deletion, ..pod.clone() }));
        if pod.deletion.is_none() {
            self.notice_terminating(&pod);
        }
    }

    pub(super) fn finish_stop(&mut self, name: &ObjectName, uid: &Uid) {
        let can_stop = |pod: &Pod| self.is_reachable(pod) && !self.trouble(pod).is_some_and(|node| node.pods_hang);
        if let Some(pod) = self.pod(name, uid).filter(can_stop) {
            self.remove_pod(&pod);
        }
    }
}

fn is_pod_of(agent: &Handler, pod: &Pod) -> bool {
    match agent {
        Handler::DaemonSet(set) => {
            let owns = pod.spec.owner.as_ref().is_some_and(|owner| owner.is_daemon_set() && owner.name == set.name);
            owns && pod.name.namespace == set.namespace
        }
        Handler::Pods { namespace, selector } => pod.name.namespace == *namespace && selector.matches(&pod.labels),
        Handler::Condition { .. } | Handler::Resource(_) => false,
    }
}

fn set_condition(node: &mut Node, kind: &str, status: Status, now: Time) {
    if node.condition(kind).is_none_or(|condition| condition.status != status) {
        node.conditions.retain(|condition| &*condition.kind != kind);
        node.conditions.push(Condition { kind: kind.into(), status, since: Some(now.whole_seconds()) });
    }
}

fn report_agent(node: &mut Node, agent: &Handler, broken: bool, now: Time) {
    match agent {
        Handler::Condition { kind, healthy } => {
            let sick = if *healthy == Status::True { Status::False } else { Status::True };
            set_condition(node, kind, if broken { sick } else { *healthy }, now);
        }
        Handler::Resource(name) => {
            for resource in node.resources.iter_mut().filter(|resource| resource.name == *name) {
                resource.allocatable = if broken { (resource.capacity - 1.0).max(0.0) } else { resource.capacity };
            }
        }
        Handler::DaemonSet(_) | Handler::Pods { .. } => {}
    }
}
