//! Failures that people have met with tools of this kind, and some that follow from our own design.
//!
//! Unless a case says otherwise: twenty nodes, two zones, one agent, and every default. So a node is
//! tainted a minute after it fails, and drained ten minutes after that.

mod brakes;
mod evictions;
mod health;
mod kubelet;
mod replays;
mod restarts;
mod scenarios;
mod taints;

use super::prelude::*;
use crate::{
    controller::Controller,
    sim::{
        Record, Scenario, Script, Workloads,
        play::{Player, play},
    },
};

fn fleet(nodes: usize, config: &Config) -> Cluster {
    fleet_running(Workloads::default(), nodes, config)
}

fn fleet_running(workloads: Workloads, nodes: usize, config: &Config) -> Cluster {
    Cluster::new(generate(Shape { nodes, zones: 10, pods_per_node: 1, replicas: 10, workloads }, &[config]), EPOCH)
}

/// Plays a scenario as `simulate` does, for fleets too large to check at every step.
fn played(nodes: usize, config: &str, scenario: &str) -> Record {
    let config = Config::parse(config).unwrap();
    let scenario = Scenario::read(scenario.as_bytes()).unwrap();
    let cluster = fleet_running(scenario.workloads, nodes, &config);
    let script = Script::new(&scenario, &config, &[], &cluster).unwrap();
    play(cluster, &config, &script).unwrap()
}

/// Replaces the pods, nodes and revisions of a fleet of forty for this long. Returns the controller and the time.
pub fn after_churn(duration: &str) -> (Controller, Time) {
    let config = Config::parse(&format!("syncPeriod: 20s\n{BUILT_IN_CONFIG}")).unwrap();
    let step = "churn: {podsPerHour: 3000, nodesPerHour: 120, revisionsPerHour: 12}";
    let scenario = Scenario::read(format!("{{duration: {duration}, steps: [{step}]}}").as_bytes()).unwrap();
    let cluster = fleet(40, &config);
    let script = Script::new(&scenario, &config, &[], &cluster).unwrap();
    let end = EPOCH + config.cooldown + script.duration + minutes(2);
    let mut player = Player::new(cluster, &config, script.duration);
    player.perform(&script);
    // The cluster is dropped here, so that memory which it shared with the controller counts as the controller's.
    (player.controller.unwrap(), end)
}

/// A pod for a workload of this name, in namespace `shop`.
fn pod_of(workload: &str) -> Pod {
    Pod { name: ObjectName::new("shop", ""), labels: [("workload", workload)].into_iter().collect(), ..Pod::default() }
}

/// The default environment with these objects added.
fn defaults_with(extra: impl FnOnce(&[Name]) -> Vec<Object>) -> TestEnv {
    TestEnv::generated(20, 2, BUILT_IN_CONFIG, extra)
}
