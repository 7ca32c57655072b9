//! Says what changes in the cluster and in the controller's metrics. It does not know the script.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use testbed::{Object, eventually};

use crate::scene::{REBOOT_LABEL, Scene};

pub struct View {
    pub tainted: BTreeSet<String>,
    pub cordoned: BTreeSet<String>,
    /// The nodes with the label that asks for a reboot.
    pub rebooting: BTreeSet<String>,
    restarts: usize,
    /// Due for a taint, but held by the fleet's brake.
    pub held_nodes: usize,
    failing_agents: usize,
    /// Nodes a second, for taints and for drains.
    rates: (f64, f64),
    hold: Option<&'static str>,
    /// The node of each ready workload pod.
    serving: BTreeMap<String, String>,
    replicas: usize,
}

impl View {
    async fn of(scene: &Scene) -> Result<Self> {
        let metrics = scene.controller.metrics().await?;
        let pods = scene.cluster.list("/api/v1/namespaces/default/pods").await?;
        let serving = pods.iter().filter(|pod| pod.is_available());
        let deployments = scene.cluster.list("/apis/apps/v1/namespaces/default/deployments").await?;
        let rate = |action| metrics.sum("fleetwarden_queue_rate", &[("action", action)]);
        let nodes = scene.cluster.list("/api/v1/nodes").await?;
        let nodes_with =
            |has: fn(&Value) -> bool| nodes.iter().filter(|it| has(it)).map(|it| it.name().into()).collect();
        let held = [("action", "taint"), ("reason", "FleetDisrupted")];
        Ok(Self {
            tainted: scene.cluster.tainted_nodes().await?.into_iter().collect(),
            cordoned: nodes_with(|node| node["spec"]["unschedulable"] == true),
            rebooting: nodes_with(|node| node["metadata"]["labels"][REBOOT_LABEL] == "true"),
            restarts: metrics.sum("fleetwarden_restarts_total", &[("result", "success")]) as usize,
            held_nodes: metrics.sum("fleetwarden_blocked_nodes", &held) as usize,
            failing_agents: metrics.sum("fleetwarden_agent_nodes", &[("status", "failing")]) as usize,
            rates: (rate("taint"), rate("evict")),
            hold: ["Paused", "StaleWatch", "FleetDisrupted", "Cooldown"]
                .into_iter()
                .find(|reason| metrics.sum("fleetwarden_hold", &[("reason", reason)]) > 0.0),
            serving: serving.map(|pod| (pod.name().into(), pod.node_name().into())).collect(),
            replicas: deployments.iter().filter_map(|each| each["spec"]["replicas"].as_u64()).sum::<u64>() as usize,
        })
    }

    pub fn is_acting(&self) -> bool {
        self.rates.0 > 0.0 && self.rates.1 > 0.0
    }

    pub fn is_drained(&self, node: &str) -> bool {
        self.serving.len() == self.replicas && self.serving.values().all(|each| each != node)
    }

    pub fn busiest_node(&self) -> Result<String> {
        let load = |node: &&String| self.serving.values().filter(|each| each == node).count();
        self.serving.values().max_by_key(load).cloned().context("no pod is running")
    }

    fn changes_since(&self, old: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.failing_agents != old.failing_agents {
            lines.push(format!("failing agents: {}", self.failing_agents));
        }
        if (self.rates, self.hold) != (old.rates, old.hold) {
            let (taint, evict) = self.rates;
            let hold = self.hold.map_or("no hold".into(), |reason| format!("hold {reason}"));
            lines.push(format!("{hold}: taint rate {taint} nodes/s, drain rate {evict} nodes/s"));
        }
        if self.held_nodes > old.held_nodes {
            lines.push(format!("due for a taint, but held by the brake: {}", self.held_nodes));
        }
        lines.extend(self.tainted.difference(&old.tainted).map(|node| format!("{node} is tainted")));
        lines.extend(old.tainted.difference(&self.tainted).map(|node| format!("{node} is no longer tainted")));
        lines.extend((self.restarts > old.restarts).then(|| "the agent's pod is deleted, to restart it".into()));
        lines.extend(self.cordoned.difference(&old.cordoned).map(|node| format!("{node} is cordoned for a repair")));
        lines.extend(self.rebooting.difference(&old.rebooting).map(|node| format!("{node} gets label {REBOOT_LABEL}")));
        lines.extend(old.cordoned.difference(&self.cordoned).map(|node| format!("{node} is back in service")));
        let left = old.serving.iter().filter(|(pod, _)| !self.serving.contains_key(*pod));
        lines.extend(left.map(|(pod, node)| format!("pod {pod} leaves {node}")));
        let arrived = self.serving.iter().filter(|(pod, _)| !old.serving.contains_key(*pod));
        lines.extend(arrived.map(|(pod, node)| format!("pod {pod} is ready on {node}")));
        lines
    }
}

pub struct Narrator<'a> {
    scene: &'a Scene,
    view: View,
    start: Instant,
}

impl<'a> Narrator<'a> {
    pub async fn new(scene: &'a Scene) -> Result<Self> {
        Ok(Self { scene, view: View::of(scene).await?, start: Instant::now() })
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn act(&self, title: &str) {
        println!("\n{title}");
    }

    pub fn say(&self, line: &str) {
        println!("{:5.1}s  {line}", self.start.elapsed().as_secs_f64());
    }

    pub async fn look(&mut self) -> Result<()> {
        let view = View::of(self.scene).await?;
        view.changes_since(&self.view).iter().for_each(|line| self.say(line));
        self.view = view;
        Ok(())
    }

    pub async fn follow_until(&mut self, what: &str, done: impl Fn(&View) -> bool) -> Result<()> {
        let outcome = eventually(what, async || {
            self.look().await?;
            ensure!(done(&self.view), "it has not happened");
            Ok(())
        })
        .await;
        outcome.with_context(|| format!("the controller's log ends:\n{}\n", self.scene.controller.log_tail()))
    }
}
