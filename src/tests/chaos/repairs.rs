//! Random restarts and repair steps, and repairers that hang, fail or lie. Every third seed has them.

use fastrand::Rng;

use super::{
    faults::{Fault, some_handler},
    levels::{self, sometimes},
    setup::{one_in, pick, seconds},
};
use crate::{
    config::{EvictLimits, RepairLimits, RepairQueue, RepairRule, RestartRule, Step},
    tests::prelude::*,
};

const FINALIZER: &str = "karpenter.sh/termination";

pub const FAULTS: [(&str, u8, Fault); 4] = [
    ("a repairer misbehaves", 4, |env, node| {
        let behaviour = pick(&mut env.random, [Behaviour::Hangs, Behaviour::Fails, Behaviour::Lies, Behaviour::Bricks]);
        env.cluster.repairers.behaviours.insert(node.clone(), behaviour);
        Some(Box::new(move |env| env.cluster.repairers.behaviours.retain(|own, _| *own != node)))
    }),
    ("a remedy would help", 4, |env, node| {
        let cure = (node, some_handler(env), pick(&mut env.random, [Remedy::Restart, Remedy::Step(None)]));
        env.cluster.repairers.cures.push(cure);
        None
    }),
    ("reset", 1, |env, node| {
        env.reset_node(&node);
        None
    }),
    ("uncordon", 2, |env, node| {
        env.cluster.edit_node(&node, |node| node.unschedulable = false);
        None
    }),
];

pub fn enable(env: &mut TestEnv) {
    let random = &mut env.random.fork();
    env.cluster.repairers.downtime = seconds(random, [5, 20, 60]);
    for node in env.cluster.objects().nodes().map(|node| node.name.clone()).collect::<Vec<_>>() {
        env.cluster.edit_node(&node, |node| node.finalizers.extend((!one_in(random, 3)).then(|| FINALIZER.into())));
    }
    env.configure(|config| {
        // Few nodes would get as far as a step past random limits on the taint and on the drain.
        if !one_in(random, 5) {
            levels::let_drains_through(config);
        }
        draw_missing(random, config);
        // Few nodes get a restart or a step, so most pools have a rate for these. Restarts go at the rate of `evict`.
        for pool in config.pools.iter_mut().filter(|_| !one_in(random, 4)) {
            pool.evict.nodes_per_second.get_or_insert(0.2);
            pool.repair.nodes_per_second.get_or_insert(0.1);
        }
    });
}

/// The usual downtime is longer than these runs could wait for.
pub fn are_enabled(env: &TestEnv) -> bool {
    env.cluster.repairers.downtime != Cluster::default().repairers.downtime
}

/// Gives restarts, steps and limits to the parts of the configuration that have none.
pub fn draw_missing(random: &mut Rng, config: &mut Config) {
    for agent in config.agents.iter_mut().filter(|agent| agent.restart.is_none() && agent.repair.is_none()) {
        let has_pod =
            matches!(agent.handlers.first, Handler::DaemonSet(_) | Handler::Pods { .. }) && agent.taint.is_some();
        let (after, own) = (seconds(random, [0, 3]), levels::taint_limits(random));
        let is_before_drain = agent.evict.as_ref().is_none_or(|evict| after < evict.after);
        agent.restart = (has_pod && is_before_drain && random.bool()).then_some(RestartRule {
            after,
            nodes_per_second: own.nodes_per_second,
            burst: own.burst,
            disruption_threshold: own.disruption_threshold,
            dry_run: own.dry_run,
        });
        agent.repair = agent.evict.is_some().then(|| RepairRule { steps: steps(random), limits: limits(random) });
    }
    if config.repair == RepairQueue::default() {
        let cap =
            |random: &mut Rng| pick(random, [Limit::Count(1), Limit::Count(2), Limit::Unlimited, Limit::Unlimited]);
        config.repair = RepairQueue {
            nodes_per_second: pick(random, [0.03, 0.5, 5.0]),
            burst: random.u32(1..3),
            disruption_threshold: Share::percent(pick(random, [20, 60, 80])),
            max_nodes: cap(random),
            max_nodes_per_hour: cap(random),
            windows: levels::windows(random),
            dry_run: one_in(random, 12),
        };
        config.pools.iter_mut().for_each(|pool| pool.repair = limits(random));
    }
}

fn limits(random: &mut Rng) -> RepairLimits {
    let EvictLimits { nodes_per_second, burst, disruption_threshold, max_nodes_per_hour, windows, .. } =
        levels::evict_limits(random);
    let (max_nodes, dry_run) = (sometimes(random, Limit::Count(1)), one_in(random, 10));
    let own =
        RepairLimits { nodes_per_second, burst, disruption_threshold, max_nodes, max_nodes_per_hour, windows, dry_run };
    if random.bool() { own } else { RepairLimits::default() }
}

fn steps(random: &mut Rng) -> Vec<Step> {
    let mut steps = every_kind_of_step();
    random.shuffle(&mut steps);
    steps.truncate(random.usize(1..=3));
    steps.iter_mut().for_each(|step| step.timeout = seconds(random, [15, 40, 90]));
    steps
}

fn every_kind_of_step() -> Vec<Step> {
    let steps = ["reboot", "fence", "cloud", "hand-over", "replace"].map(step);
    config(json!({"agent": {"repair": {"steps": steps}}})).agents[0].steps().to_vec()
}
