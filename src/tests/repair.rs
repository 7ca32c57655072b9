//! Restarts and repairs, on a cluster whose kubelets, controllers and repairers do their work.

mod escalation;
mod limits;
mod planted;
mod preparation;
mod restarts;
mod steps;

use super::{checker::promise, prelude::*};
use crate::controller::Step as Next;

/// Twenty nodes. Agent `cni` is tainted after 10 s and drained 20 s later, and then gets these steps, of five minutes
/// each. `changes` is as for [`config`].
fn fleet(steps: &[&str], changes: Value) -> TestEnv {
    TestEnv::generated_for(with_steps(steps, changes), 20, 1, |_| Vec::new())
}

fn with_steps(steps: &[&str], mut changes: Value) -> Config {
    let timed = |name: &&str| {
        let mut keys = step(name);
        keys["timeout"] = "5m".into();
        keys
    };
    if !steps.is_empty() {
        changes["agent"]["repair"]["steps"] = steps.iter().map(timed).collect();
    }
    changes["agent"]["startupGrace"] = "1m".into();
    if changes["repair"].is_null() {
        changes["repair"] = json!({"nodesPerSecond": 100, "maxNodes": "unlimited", "maxNodesPerHour": "unlimited"});
    }
    config(changes)
}

impl TestEnv {
    /// The first agent fails on the node until this remedy, or `"restart"`, takes effect there.
    fn fail_until(&mut self, node: usize, remedy: &str) {
        let remedy = if remedy == "restart" { Remedy::Restart } else { Remedy::Step(Some(remedy.into())) };
        let cure = (self.name(node), self.config().agents[0].handlers.first.clone(), remedy);
        self.cluster.repairers.cures.push(cure);
        self.fail([node]);
    }

    fn set_repairer(&mut self, node: usize, behaviour: Behaviour) {
        let name = self.name(node);
        self.cluster.repairers.behaviours.insert(name, behaviour);
    }

    fn is_cordoned(&self, node: usize) -> bool {
        self.node(&self.name(node)).unschedulable
    }

    fn next_step(&self, node: usize) -> Option<Next> {
        Some(self.agent(node)?.next?.step)
    }

    #[track_caller]
    fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        let end = self.now() + minutes(60);
        while !done(self) {
            assert!(self.now() < end, "it never happens: {:?}", self.leader().map(|it| it.report(self.now()).details));
            self.run(seconds(1));
        }
    }

    /// Whether the fleet is as it was before any failure.
    fn is_clean(&self) -> bool {
        self.tainted().is_empty()
            && self.repair_marks().is_empty()
            && self.cluster.objects().nodes().all(|node| !node.unschedulable)
    }

    /// Runs until the failure has been noticed, and then until nothing is left of it.
    #[track_caller]
    fn run_until_healed(&mut self) {
        self.run_until(|env| !env.is_clean());
        self.run_until(Self::is_clean);
    }
}

#[test]
fn each_remedy_takes_effect_once_and_in_order_under_crashes_and_lost_replies() {
    const REMEDIES: [&str; 5] = ["restart", "reboot", "fence", "cloud", "hand-over"];
    let play = |seed: u64| {
        let mut env = fleet(&REMEDIES[1..], json!({"syncPeriod": "5s", "agent": {"restart": {"after": "5s"}}}));
        env.random.seed(seed);
        let (cure, crashes) = (env.random.usize(..REMEDIES.len()), [1.0, 0.3][seed as usize % 2]);
        env.faults =
            Faults { lost_reply: 0.1, lost_request: 0.1, latency: seconds(1), lag: seconds(2), ..Faults::default() };
        env.faults.crash_after_repair_write = crashes;
        env.fail_until(0, REMEDIES[cure]);
        let end = env.now() + minutes(90);
        while env.remedies.is_empty() || !env.is_clean() {
            promise!(9, env.now(), env.now() < end, "the node is not back in service: {:?}", env.repair_marks());
            if env.replicas() == 0 {
                env.start_replica();
            }
            env.try_run(seconds(5))?;
        }
        promise!(9, env.now(), env.remedies_on(0) == REMEDIES[..=cure], "{:?} for {cure}", env.remedies);
        Ok::<(), Violation>(())
    };
    for seed in super::chaos::chosen_seeds().step_by(15) {
        play(seed).unwrap_or_else(|violation| panic!("FLEETWARDEN_SEEDS={seed}: {violation}"));
    }
}
