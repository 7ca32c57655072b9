//! What tests ask about the cluster, the requests that were sent, and the leader's reports.

use std::collections::BTreeSet;

use crate::{
    controller::{AgentOnNode, NodeReport, Report},
    tests::{
        checker::{Reached, marks_on},
        prelude::*,
    },
};

/// The number that ends a node's name.
pub fn index(node: &str) -> usize {
    node.trim_start_matches(|c: char| !c.is_ascii_digit()).parse().expect("a numbered node")
}

/// A node's name, or the index of a node that was there at the start.
pub trait NodeRef {
    fn name_in(self, env: &TestEnv) -> Name;
}

impl NodeRef for usize {
    fn name_in(self, env: &TestEnv) -> Name {
        env.name(self)
    }
}

impl NodeRef for &str {
    fn name_in(self, _: &TestEnv) -> Name {
        self.into()
    }
}

impl TestEnv {
    pub fn name(&self, node: usize) -> Name {
        self.nodes[node].clone()
    }

    pub fn node(&self, name: &str) -> Node {
        self.cluster.objects().node(name).unwrap().clone()
    }

    pub fn pod(&self, name: &str) -> Pod {
        Pod::clone(self.cluster.objects().pod(&app(name)).unwrap())
    }

    pub fn job(&self, name: &str) -> Option<MigrationJob> {
        self.cluster.objects().jobs().find(|job| &*job.name.name == name).cloned()
    }

    /// The nodes whose Node object has a taint of ours.
    pub fn tainted_names(&self) -> Vec<&str> {
        let ours = |node: &&Node| node.taints.iter().any(Taint::is_ours);
        self.cluster.objects().nodes().filter(ours).map(|node| &*node.name).collect()
    }

    pub fn tainted(&self) -> Vec<usize> {
        self.tainted_names().into_iter().map(index).collect()
    }

    pub fn ever_tainted(&self) -> Vec<usize> {
        let added = self.taints.iter().filter(|(.., added)| *added);
        added.map(|(_, node, ..)| index(node)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// When a taint was added (true) to this node or removed.
    pub fn taint_history(&self, node: usize) -> Vec<(Time, bool)> {
        self.taints.iter().filter(|(_, name, ..)| index(name) == node).map(|(at, .., added)| (*at, *added)).collect()
    }

    /// When a node got its taint, which must be the only change of its taints.
    #[track_caller]
    pub fn tainted_once_at(&self, node: usize) -> Time {
        let [(at, true)] = self.taint_history(node)[..] else { panic!("{:?}", self.taints) };
        at
    }

    pub fn taint_keys(&self, node: &str) -> Vec<String> {
        self.node(node).taints.iter().map(|taint| taint.key.to_string()).collect()
    }

    /// The nodes that have lost a pod to the controller.
    pub fn drained(&self) -> Vec<usize> {
        let nodes = self.evictions.iter().filter_map(|(_, pod)| pod.node.as_deref()).map(index);
        nodes.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The names of the pods on a node that belong to no DaemonSet.
    pub fn pods_on(&self, node: usize) -> Vec<&str> {
        let is_daemon = |pod: &Pod| pod.spec.owner.as_ref().is_some_and(|owner| owner.is_daemon_set());
        let pods = self.cluster.objects().pods_on(&self.nodes[node]).iter();
        pods.filter(|pod| !is_daemon(pod)).map(|pod| &*pod.name.name).collect()
    }

    /// Every eviction and delete that was requested, whatever its outcome.
    pub fn removals(&self) -> Vec<(Time, &RemovePod)> {
        let removals = self.requests.iter().filter_map(|(at, request)| match request {
            Request::RemovePod(removal) => Some((*at, removal)),
            _ => None,
        });
        removals.collect()
    }

    /// The name of the pod in each of [`Self::removals`].
    pub fn removed_pods(&self) -> Vec<&str> {
        self.removals().into_iter().map(|(_, removal)| &*removal.pod.name).collect()
    }

    pub fn report(&self) -> Report {
        self.controller().report(self.now())
    }

    pub fn explain(&self, node: impl NodeRef) -> NodeReport {
        self.controller().explain(&node.name_in(self), self.now()).expect("a node in scope")
    }

    pub fn holds(&self, action: Action) -> Vec<Reason> {
        self.report().queue(action).holds.iter().map(|hold| hold.reason).collect()
    }

    /// The first agent that is expected on a node.
    pub fn agent(&self, node: impl NodeRef) -> Option<AgentOnNode> {
        self.controller().explain(&node.name_in(self), self.now())?.agents.into_iter().next()
    }

    pub fn status(&self, node: impl NodeRef) -> Option<AgentStatus> {
        self.agent(node).map(|agent| agent.status)
    }

    /// What is in the way of the first agent's next step.
    pub fn blocked(&self, node: impl NodeRef) -> Option<Reason> {
        Some(self.agent(node)?.next?.blocked?.reason)
    }

    pub fn waits_for(&self, pod: &str) -> Option<Refusal> {
        let pods = self.controller().explain(&self.pod(pod).node?, self.now())?.pods;
        pods.into_iter().find(|report| &*report.pod.name == pod).map(|report| report.state)
    }

    pub fn state_of(&self, pod: &str) -> Option<Reason> {
        self.waits_for(pod).map(|state| state.reason)
    }

    /// The restarts and steps that have taken effect on a node, by name.
    pub fn remedies_on(&self, node: impl NodeRef) -> Vec<&str> {
        let node = node.name_in(self);
        let names = self.remedies.iter().filter(|(_, own, _)| *own == node).map(|(.., remedy)| match remedy {
            Remedy::Restart => "restart",
            Remedy::Step(name) => name.as_deref().unwrap_or_default(),
        });
        names.collect()
    }

    /// The annotations, labels, conditions and objects that repairs have left anywhere.
    pub fn repair_marks(&self) -> Vec<String> {
        let on =
            |node: &Node| marks_on(node).into_iter().map(|mark| format!("{mark} on {}", node.name)).collect::<Vec<_>>();
        let objects = self.cluster.repairers.objects.keys().map(ToString::to_string);
        self.cluster.objects().nodes().flat_map(on).chain(objects).collect()
    }

    /// Whether a pod of this one's owner was evicted from its node and another has come, all under unbroken taints of ours.
    pub fn has_come_back(&self, pod: &Pod) -> bool {
        let (mut keys, mut since) = (BTreeSet::new(), Time::NEVER);
        for (at, _, key, added) in self.taints.iter().filter(|(_, node, ..)| pod.node.as_ref() == Some(node)) {
            if keys.is_empty() {
                since = *at;
            }
            if *added {
                keys.insert(key)
            } else {
                keys.remove(key)
            };
        }
        let is_sibling = |other: &Pod| (&other.node, other.owner_uid()) == (&pod.node, pod.owner_uid());
        let evicted = self.evictions.iter().find(|(at, victim)| since <= *at && is_sibling(victim));
        // A creation time is cut to whole seconds.
        let is_new = |other: &Pod| evicted.is_some_and(|(at, _)| *at < other.created + seconds(1));
        self.cluster.objects().pods().any(|other| is_sibling(other) && is_new(other))
    }

    pub fn reached(&self) -> &BTreeSet<Reached> {
        &self.checker.reached
    }

    pub fn count_notices(&self, reason: &str) -> usize {
        self.notices.iter().filter(|notice| notice.reason == reason).count()
    }
}
