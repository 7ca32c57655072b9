//! What tests do to the cluster, and to the requests that reach it.

use crate::{state::Controls, tests::prelude::*};

impl TestEnv {
    pub fn put(&mut self, object: Object) {
        self.cluster.put(object);
        self.broadcast();
    }

    pub fn delete(&mut self, object: Object) {
        self.cluster.delete(object);
        self.broadcast();
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.node(name);
        edit(&mut node);
        self.put(Object::Node(node));
    }

    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.pod(name);
        edit(&mut pod);
        self.put(Object::Pod(pod));
    }

    /// A StatefulSet with pods `NAME-0`... on these nodes.
    pub fn deploy(&mut self, name: &str, nodes: &[&str]) {
        self.put(workload("StatefulSet", name, nodes.len(), None));
        for (index, node) in nodes.iter().enumerate() {
            self.put(Object::Pod(pod(&format!("{name}-{index}"), node, owner("StatefulSet", name))));
        }
    }

    /// Writes the pod of DaemonSet `system/cni` on a node of a passive cluster, as its kubelet would.
    pub fn set_ready(&mut self, node: &str, ready: bool) {
        self.put(Object::Pod(Pod { ready, ready_changed: Some(self.now()), ..agent_pod("cni", node) }));
    }

    pub fn set_broken(&mut self, agent: usize, nodes: impl IntoIterator<Item = usize>, broken: bool) {
        for node in nodes {
            if self.cluster.passive {
                self.set_ready(&self.name(node), !broken);
            } else {
                self.cluster.set_broken(&self.nodes[node], &self.config.agents[agent].handlers.first, broken);
            }
        }
    }

    pub fn fail(&mut self, nodes: impl IntoIterator<Item = usize>) {
        self.set_broken(0, nodes, true);
    }

    pub fn heal(&mut self, nodes: impl IntoIterator<Item = usize>) {
        self.set_broken(0, nodes, false);
    }

    pub fn heal_node(&mut self, node: &Name) {
        for agent in self.cluster.broken_agents(node) {
            self.cluster.set_broken(node, &agent, false);
        }
    }

    /// Replaces the configuration by [`config`] with these changes.
    pub fn reconfigure(&mut self, changes: Value) {
        self.configure(|old| *old = config(changes));
    }

    pub fn edit_controls(&mut self, edit: impl FnOnce(&mut Controls)) {
        self.cluster.edit_controls(edit);
        self.broadcast();
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.cluster.edit_controls(|controls| controls.paused = paused.then(|| "by a test".into()));
    }

    pub fn pause(&mut self, pause: Pause) {
        self.cluster.edit_controls(|controls| controls.set_pauses([controls.all_pauses(), vec![pause]].concat()));
    }

    /// Ends the pauses of this name, or the unnamed ones.
    pub fn resume(&mut self, id: Option<&str>) {
        self.cluster.edit_controls(|controls| {
            let others = controls.all_pauses().into_iter().filter(|pause| pause.id.as_deref() != id);
            controls.set_pauses(others.collect());
        });
    }

    /// Does what `fleetwarden reset` does.
    pub fn reset(&mut self, target: ResetTarget) {
        if let ResetTarget::Node { uid, .. } = &target {
            self.checker.note_reset(uid);
        }
        let reset = Reset { target, at: self.now(), by: None };
        self.cluster.edit_controls(|controls| controls.resets.push(reset));
    }

    pub fn reset_node(&mut self, node: &str) {
        self.reset(ResetTarget::Node { node: node.into(), uid: self.node(node).uid });
    }

    /// Adds a pod that is bound to the node, whatever its taints. Its workload has no other pod.
    pub fn add_bound_pod(&mut self, node: &str) {
        let name = format!("bound-{}", self.cluster.fresh_id());
        let labels = label("workload", "returning");
        self.cluster.put(Object::Pod(Pod { labels, ..pod(&name, node, owner("Rollout", &name)) }));
    }

    /// Sets a label, or with `None` removes it.
    pub fn label(&mut self, node: &str, key: &str, value: Option<&str>) {
        self.cluster.edit_node(node, |node| {
            let others = node.labels.iter().filter(|(other, _)| *other != key);
            node.labels = others.chain(value.map(|value| (key, value))).collect();
        });
    }

    /// Adds or removes a taint that is not ours, though it has our value.
    pub fn toggle_foreign_taint(&mut self, node: &str) {
        let taint = Taint::new("dedicated", Taint::OUR_VALUE, TaintEffect::PreferNoSchedule);
        self.cluster.edit_node(node, |node| match node.taints.iter().position(|other| *other == taint) {
            Some(position) => drop(node.taints.remove(position)),
            None => node.taints.push(taint),
        });
    }

    /// The watch of this kind goes on delivering events, but stops confirming that it is current.
    pub fn stop_heartbeats(&mut self, kind: Kind) {
        self.faults.no_heartbeat = Some(kind);
    }

    pub fn resume_heartbeats(&mut self) {
        self.faults.no_heartbeat = None;
        self.next_tick = self.now();
    }

    pub fn intercept(&mut self, interceptor: impl FnMut(&mut Cluster, &Request) -> Option<Reply> + 'static) {
        self.interceptor = Some(Box::new(interceptor));
    }

    /// Gives this outcome to each request that `applies` picks, and keeps the request from the cluster.
    pub fn answer(&mut self, outcome: Outcome, mut applies: impl FnMut(&Request) -> bool + 'static) {
        self.intercept(move |_, request| applies(request).then(|| request.clone().reply_with(outcome.clone())));
    }

    pub fn answer_removals(&mut self, pod: &'static str, outcome: Outcome) {
        self.answer(
            outcome,
            move |request| matches!(request, Request::RemovePod(removal) if &*removal.pod.name == pod),
        );
    }
}
