//! The kubelets: they start and stop pods, and report what is broken on their node.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use super::{
    Cluster, Timer,
    controllers::is_of_a_condition,
    faults::{NodeFaults, is_pod_of},
    repairers::remove_marks,
};
use crate::{
    config::{Handler, ResourceRule},
    model::{Condition, Deletion, ImageMismatch, Name, Node, Object, ObjectName, Pod, PodPhase, Status, Time, Uid},
};

const START_TIME: Duration = Duration::from_secs(5);
/// How long a pod takes to exit, if its grace period allows.
const STOP_TIME: Duration = Duration::from_secs(5);
const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Default)]
pub struct Kubelets(pub BTreeMap<Name, Problems>);

#[derive(Default)]
pub struct Problems {
    /// The broken agents. An agent appears once for each of its overlapping failures.
    pub agents: Vec<Handler>,
    pub faults: NodeFaults,
    pods_hang: bool,
    disconnected: bool,
    /// The pods that a fault keeps from starting.
    waiting: Vec<(ObjectName, Uid)>,
    next_report: Option<Time>,
}

/// What the API shows of a pod after its deletion time, in this order. Until the first step the pod is still Ready.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StopStep {
    Unready,
    Succeeded,
    Gone,
}

impl Cluster {
    /// Whether the node shows any sign of this agent.
    pub fn runs(&self, node: &Node, agent: &Handler) -> bool {
        match agent {
            Handler::Condition { kind, .. } => node.condition(kind).is_some(),
            Handler::Resource(rule) => node.resource(&rule.name).is_some(),
            Handler::CsiDriver(_) | Handler::DeviceDriver(_) => {
                self.drivers.get(&node.name).is_some_and(|all| all.contains(agent))
            }
            _ => self.objects.pods_on(&node.name).iter().any(|pod| is_pod_of(agent, pod)),
        }
    }

    /// Begins or ends one failure of an agent.
    pub fn set_broken(&mut self, node: &Name, agent: &Handler, broken: bool) {
        let Some(mut reported) = self.objects.node(node).cloned() else { return };
        let Problems { agents, faults, .. } = self.kubelets.0.entry(node.clone()).or_default();
        if broken {
            agents.push(agent.clone());
        } else if let Some(index) = agents.iter().position(|listed| listed == agent) {
            agents.remove(index);
        }
        report_agent(&mut reported, agent, agents.contains(agent), self.now);
        faults.hide_devices(&mut reported.resources, self.now);
        let harmed: Vec<Uid> = self
            .objects
            .pods_on(node)
            .iter()
            .filter(|pod| self.loss.makes_unready(pod))
            .map(|pod| pod.uid.clone())
            .collect();
        if !agents.contains(agent) {
            self.loss.end_harms(node, agent);
        }
        self.loss.recount_node(node, &self.objects, self.now);
        self.edit_node(node, |node| *node = reported);
        self.report_drivers(node);
        self.report_pods(node, |pod| is_pod_of(agent, pod) || harmed.contains(&pod.uid));
    }

    /// Breaks the agent wherever it has pods and none is Ready. Otherwise any new pod would cure a real fleet's failure.
    pub fn keep_pods_failing(&mut self, agent: &Handler) {
        for node in self.objects.nodes() {
            let mut pods = self.objects.pods_on(&node.name).iter().filter(|pod| is_pod_of(agent, pod)).peekable();
            if pods.peek().is_some() && !pods.any(|pod| pod.ready) {
                self.kubelets.0.entry(node.name.clone()).or_default().agents.push(agent.clone());
            }
        }
    }

    /// A copy of a node, as it would be with nothing broken.
    pub fn healthy_copy(&self, node: &str) -> Option<Node> {
        let mut copy = self.objects.node(node)?.clone();
        if let Some(problems) = self.kubelets.0.get(node) {
            problems.faults.restore_devices(&mut copy.resources);
            problems.agents.iter().for_each(|agent| report_agent(&mut copy, agent, false, self.now));
        }
        set_condition(&mut copy, "Ready", Status::True, self.now);
        remove_marks(&mut copy);
        copy.taints.retain(|taint| !taint.has_our_value() && !is_of_a_condition(taint));
        Some(Node { deleting: false, unschedulable: false, ..copy })
    }

    /// Whether terminating pods stay, as they do when their volumes cannot be unmounted.
    pub fn set_pods_hang(&mut self, node: &Name, hang: bool) {
        self.kubelets.0.entry(node.clone()).or_default().pods_hang = hang;
        self.report_pods(node, |pod| pod.deletion.is_some());
    }

    pub fn set_reachable(&mut self, node: &str, reachable: bool) {
        if self.objects.node(node).is_some() {
            self.kubelets.0.entry(node.into()).or_default().disconnected = !reachable;
            self.report_node(node);
        }
    }

    /// Brings the status of a node and of its pods in line with what is wrong there now.
    pub fn report_node(&mut self, name: &str) {
        self.report_node_with(name, |_| {});
    }

    /// Like [`Self::report_node`], with `edit` as part of the one write to the node.
    pub fn report_node_with(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let Some(mut node) = self.objects.node(name).cloned() else { return };
        let (problems, now) = (self.kubelets.0.entry(node.name.clone()).or_default(), self.now);
        problems.faults.expire(now);
        edit(&mut node);
        if let Some(status) = problems.disconnected.then_some(Status::Unknown).or(problems.faults.node_readiness(now)) {
            set_condition(&mut node, "Ready", status, now);
        }
        if !problems.faults.is_powered_off() {
            problems.faults.restore_devices(&mut node.resources);
            problems.agents.iter().for_each(|agent| report_agent(&mut node, agent, true, now));
            problems.faults.hide_devices(&mut node.resources, now);
        }
        let startable = if problems.faults.blocks_pod_start() { Vec::new() } else { mem::take(&mut problems.waiting) };
        let next = problems.faults.next_change(now);
        if mem::replace(&mut problems.next_report, next) != next
            && let Some(at) = next
        {
            self.after(at.since(now), Timer::ReportNode(node.name.clone()));
        }
        self.edit_node(name, |stored| *stored = node);
        self.report_drivers(&name.into());
        self.report_pods(name, |_| true);
        startable.into_iter().for_each(|(pod, uid)| self.after(START_TIME, Timer::Started(pod, uid)));
    }

    fn report_pods(&mut self, node: &str, wanted: impl Fn(&Pod) -> bool) {
        let pods: Vec<_> = self.objects.pods_on(node).iter().filter(|pod| wanted(pod)).cloned().collect();
        for pod in pods {
            match (pod.deletion, pod.phase) {
                (Some(_), _) => self.begin_stop(&pod, STOP_TIME),
                (None, PodPhase::Running) => self.report_readiness(Pod::clone(&pod)),
                (None, PodPhase::Pending | PodPhase::Finished) => {}
            }
        }
    }

    fn report_readiness(&mut self, pod: Pod) {
        let (problems, reachable) = (self.problems(&pod), self.is_reachable(&pod));
        // It is Kubernetes, and not the kubelet, that marks the pods of an unreachable node unready.
        if reachable && problems.is_some_and(|problems| problems.faults.freezes_pods()) {
            return;
        }
        let broken = problems.is_some_and(|problems| {
            problems.agents.iter().any(|agent| is_pod_of(agent, &pod)) || problems.faults.makes_unready(&pod, self.now)
        });
        let updating = problems.and_then(|problems| problems.faults.runs_old_image(&pod, self.now));
        let was_updating = pod.image_mismatch.is_some();
        let (ready, updating) =
            (reachable && !broken && !self.loss.makes_unready(&pod), updating.unwrap_or(was_updating));
        if (pod.phase, pod.ready, was_updating) != (PodPhase::Running, ready, updating) {
            let ready_changed = if pod.ready == ready { pod.ready_changed } else { Some(self.now.whole_seconds()) };
            let mut pod = Pod { phase: PodPhase::Running, ready, ready_changed, ..pod };
            if !updating {
                pod.image_mismatch = None;
            } else if !was_updating {
                change_image(&mut pod);
            }
            self.put(Object::Pod(pod));
        }
    }

    fn problems(&self, pod: &Pod) -> Option<&Problems> {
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
        let Some(pod) = self.pod(name, uid).filter(Pod::is_active) else { return };
        match pod.node.as_ref().and_then(|node| self.kubelets.0.get_mut(node)) {
            Some(problems) if problems.faults.blocks_pod_start() => problems.waiting.push((pod.name, pod.uid)),
            _ => self.report_readiness(pod),
        }
    }

    /// Deletes a pod gracefully. A second deletion can only shorten the grace period.
    pub fn terminate(&mut self, name: &ObjectName, grace_seconds: Option<u32>) {
        let Some(pod) = self.objects.pod(name).map(|pod| Pod::clone(pod)) else { return };
        let grace_seconds = grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        if grace_seconds == 0 || pod.node.is_none() || pod.phase == PodPhase::Finished {
            return self.remove_pod(&pod);
        }
        if pod.deletion.is_some_and(|deletion| deletion.grace_seconds <= grace_seconds) {
            return;
        }
        let grace = Duration::from_secs(grace_seconds.into());
        let deletion = Some(Deletion { deadline: self.now.whole_seconds() + grace, grace_seconds });
        self.begin_stop(&pod, STOP_TIME.min(grace));
        self.put(Object::Pod(Pod { deletion, ..pod.clone() }));
        if pod.deletion.is_none() {
            self.notice_terminating(&pod);
        }
    }

    fn begin_stop(&mut self, pod: &Pod, takes: Duration) {
        for (step, fifths) in [(StopStep::Unready, 1), (StopStep::Succeeded, 4), (StopStep::Gone, 5)] {
            self.after(takes * fifths / 5, Timer::Stopping(pod.name.clone(), pod.uid.clone(), step));
        }
    }

    /// A step that cannot be taken is dropped. The stop begins again when the node's fault ends.
    pub(super) fn continue_stop(&mut self, name: &ObjectName, uid: &Uid, step: StopStep) {
        let Some(pod) = self.pod(name, uid).filter(|pod| self.is_reachable(pod)) else { return };
        let frozen = self.problems(&pod).is_some_and(|problems| problems.faults.freezes_pods());
        let hangs = self.problems(&pod).is_some_and(|problems| problems.pods_hang || problems.faults.blocks_pod_stop());
        let finished = pod.phase == PodPhase::Finished;
        match step {
            StopStep::Unready if pod.ready && !frozen => {
                self.put(Object::Pod(Pod { ready: false, ready_changed: Some(self.now.whole_seconds()), ..pod }));
            }
            StopStep::Succeeded if !pod.ready && !finished && !hangs => {
                self.put(Object::Pod(Pod { phase: PodPhase::Finished, ..pod }));
            }
            StopStep::Gone if finished && !hangs => self.remove_pod(&pod),
            _ => {}
        }
    }
}

pub(super) fn set_condition(node: &mut Node, kind: &str, status: Status, now: Time) {
    if node.condition(kind).is_none_or(|condition| condition.status != status) {
        node.conditions.retain(|condition| &*condition.kind != kind);
        node.conditions.push(Condition::new(kind, status, Some(now.whole_seconds())));
    }
}

fn report_agent(node: &mut Node, agent: &Handler, broken: bool, now: Time) {
    match agent {
        Handler::Condition { kind, healthy, .. } => {
            let sick = if *healthy == Status::True { Status::False } else { Status::True };
            set_condition(node, kind, if broken { sick } else { *healthy }, now);
        }
        Handler::Resource(ResourceRule { name, .. }) => {
            for resource in node.resources.iter_mut().filter(|resource| resource.name == *name) {
                resource.allocatable = if broken { (resource.capacity - 1.0).max(0.0) } else { resource.capacity };
            }
        }
        _ => {}
    }
}

/// The spec names a new image, and the status still names the old one.
fn change_image(pod: &mut Pod) {
    Arc::make_mut(&mut pod.spec).images = pod.spec.images.wrapping_add(1);
    let grace = Duration::from_secs(DEFAULT_GRACE_SECONDS.into());
    pod.image_mismatch =
        Some(Arc::new(ImageMismatch { containers: vec![pod.spec.images], spec_was_edited: true, grace }));
}
