//! The next hour, if the controller went live now and no agent failed or healed.

use std::time::Duration;

use serde::Serialize;

use crate::{
    config::{Config, ConfigError},
    controller::{BlockedNodes, BlockedPods},
    model::{Object, Time},
    sim::{self, Cluster, Moment, Script},
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub nodes_tainted: usize,
    pub nodes_drained: usize,
    pub pods_removed: usize,
    /// What would be done to nodes and pods, each with its time in seconds from now.
    pub actions: Vec<Moment>,
    /// What would still wait at the end.
    pub blocked_nodes: Vec<BlockedNodes>,
    pub blocked_pods: Vec<BlockedPods>,
}

impl Forecast {
    pub(super) fn play(config: &Config, objects: Vec<Object>, now: Time) -> Result<Self, ConfigError> {
        // A running controller is past its first cooldown, and the simulator's clock starts a few passes in.
        let sync_period = Duration::from_secs(1);
        let config = Config { cooldown: Duration::ZERO, sync_period, ..config.clone() };
        let quiet_hour = Script { duration: Duration::from_hours(1), ..Script::default() };
        let mut cluster = Cluster::new(objects, now);
        config.agents.iter().for_each(|agent| cluster.keep_pods_failing(&agent.handlers.first));
        let mut record = sim::play(cluster, &config, &quiet_hour)?;
        record.timeline.retain(|moment| moment.event.node().is_some());
        Ok(Self {
            nodes_tainted: record.totals.nodes_tainted,
            nodes_drained: record.totals.nodes_drained,
            pods_removed: record.totals.pods_evicted + record.totals.pods_deleted,
            actions: record.timeline,
            blocked_nodes: record.blocked_nodes,
            blocked_pods: record.blocked_pods,
        })
    }
}
