//! Failures that people have met with tools of this kind, and some that follow from our own design.
//!
//! Unless a case says otherwise: twenty nodes, two zones, one agent, and every default. So a node is
//! tainted a minute after it fails, and drained ten minutes after that.

mod brakes;
mod evictions;
mod health;
mod kubelet;
mod restarts;
mod scenarios;
mod taints;

use super::{
    Cluster, EPOCH, Record, Scenario, Script, Shape, generate,
    play::{Player, play},
    rig::{Rig, minutes, refused, seconds},
};
use crate::{
    config::Config,
    controller::Controller,
    model::{Name, Object, ObjectName, Pod, Reason, Time},
    sim::BUILT_IN_CONFIG,
};

fn fleet(nodes: usize, config: &Config) -> Cluster {
    Cluster::new(generate(Shape { nodes, zones: 10, pods_per_node: 1, replicas: 10 }, &[config]), EPOCH)
}

/// Plays a scenario as `simulate` does, for fleets too large to check at every step.
fn played(nodes: usize, config: &str, scenario: &str) -> Record {
    let config = Config::parse(config).unwrap();
    let cluster = fleet(nodes, &config);
    let script = Script::new(&Scenario::read(scenario.as_bytes()).unwrap(), &config, &cluster).unwrap();
    play(cluster, &config, &script).unwrap()
}

/// The controller of forty nodes whose pods, nodes and revisions were replaced for this long, and the time.
pub fn after_churn(duration: &str) -> (Controller, Time) {
    let config = Config::parse(&format!("syncPeriod: 20s\n{BUILT_IN_CONFIG}")).unwrap();
    let step = "churn: {podsPerHour: 3000, nodesPerHour: 120, revisionsPerHour: 12}";
    let scenario = Scenario::read(format!("{{duration: {duration}, steps: [{step}]}}").as_bytes()).unwrap();
    let cluster = fleet(40, &config);
    let script = Script::new(&scenario, &config, &cluster).unwrap();
    let end = EPOCH + config.cooldown + script.duration + minutes(2);
    let mut player = Player::new(cluster, &config, script.duration);
    player.perform(&script);
    // The cluster goes here, so that what it shared with the controller is the controller's alone.
    (player.into_warden().unwrap(), end)
}

/// A pod for a workload of this name, in namespace `shop`.
fn pod_of(workload: &str) -> Pod {
    Pod { name: ObjectName::new("shop", ""), labels: [("workload", workload)].into_iter().collect(), ..Pod::default() }
}

/// The usual rig with these objects added.
fn usual_with(extra: impl FnOnce(&[Name]) -> Vec<Object>) -> Rig {
    Rig::running(20, 2, BUILT_IN_CONFIG, extra)
}
