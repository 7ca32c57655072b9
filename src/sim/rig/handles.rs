//! The short words in which tests set up a fleet, break it, and ask what happened.

use std::{collections::BTreeSet, time::Duration};

use super::Rig;
use crate::{
    config::Config,
    controller::{NodeReport, Report},
    model::{Name, Object, Pod, Reason, Taint, TaintEffect, Time},
    sim::{BUILT_IN_CONFIG, Cluster, EPOCH, Shape, checker::our_marks, generate},
};

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

/// The number that ends a node's name.
fn index(node: &str) -> usize {
    node.rsplit('-').next().and_then(|digits| digits.parse().ok()).expect("a numbered node")
}

impl Rig {
    /// Twenty nodes in two zones, and one agent with every default, below the given settings.
    pub fn usual(settings: &str) -> Self {
        Self::running(20, 2, &format!("{settings}\n{BUILT_IN_CONFIG}"), |_| Vec::new())
    }

    /// Two pods a node, what `extra` makes for these nodes, and a leader that is past its first cooldown.
    pub fn running(nodes: usize, zones: usize, config: &str, extra: impl FnOnce(&[Name]) -> Vec<Object>) -> Self {
        let config = Config::parse(config).expect("a valid configuration");
        let names: Vec<Name> = (0..nodes).map(|index| generate::node_name(index, nodes)).collect();
        let shape = Shape { nodes, zones, pods_per_node: 2, replicas: 10 };
        let cluster = Cluster::new(generate(shape, &[&config]).chain(extra(&names)), EPOCH);
        let mut rig = Self::new(cluster, config, 0);
        rig.start_replica();
        rig.run(rig.config.cooldown + seconds(10));
        rig
    }

    #[track_caller]
    pub fn run(&mut self, duration: Duration) {
        if let Err(violation) = self.try_run(duration) {
            panic!("{violation}");
        }
    }

    pub fn restart(&mut self) {
        self.crash();
        self.start_replica();
    }

    pub fn name(&self, node: usize) -> Name {
        self.nodes[node].clone()
    }

    pub fn set_broken(&mut self, agent: usize, nodes: impl IntoIterator<Item = usize>, broken: bool) {
        for node in nodes {
            self.cluster.set_broken(&self.nodes[node], &self.config.agents[agent].handler, broken);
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

    pub fn set_paused(&mut self, paused: bool) {
        self.cluster.edit_controls(|controls| controls.paused = paused.then(|| "by a test".into()));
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

    pub fn tainted(&self) -> Vec<usize> {
        let fleet = self.cluster.objects();
        fleet
            .nodes()
            .filter(|node| our_marks(fleet, &node.name).next().is_some())
            .map(|node| index(&node.name))
            .collect()
    }

    pub fn ever_tainted(&self) -> Vec<usize> {
        let added = self.taints.iter().filter(|(.., added)| *added);
        added.map(|(_, node, ..)| index(node)).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// When a taint was added (true) to this node or removed.
    pub fn taint_history(&self, node: usize) -> Vec<(Time, bool)> {
        self.taints.iter().filter(|(_, name, ..)| index(name) == node).map(|(at, .., added)| (*at, *added)).collect()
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

    pub fn report(&self) -> Report {
        self.leader().expect("a leader").report(self.now())
    }

    pub fn explain(&self, node: usize) -> NodeReport {
        self.leader().expect("a leader").explain(&self.nodes[node], self.now()).expect("a node in scope")
    }

    /// What is in the way of the first agent's next step.
    pub fn blocked(&self, node: usize) -> Option<Reason> {
        Some(self.explain(node).agents[0].next.as_ref()?.blocked.as_ref()?.reason)
    }
}
