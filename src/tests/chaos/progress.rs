//! With every default, one sick node is handled on time under mild faults that never stop.

use std::collections::VecDeque;

use super::chosen_seeds;
use crate::tests::{checker::promise, prelude::*};

const DROP: Duration = Duration::from_secs(4);
/// How late each step may be. Any hold that ends in a cooldown takes longer.
const MAX_DELAY: Duration = Duration::from_secs(110);

/// A cluster in which connections keep dropping and an autoscaler keeps replacing nodes.
struct BusyCluster {
    env: TestEnv,
    second: u64,
    /// The second of each minute at which the connections drop.
    drops_at: u64,
    /// The autoscaler's batches of nodes, oldest first.
    batches: VecDeque<Vec<Name>>,
    /// The node that new ones are copies of.
    model: Node,
}

impl BusyCluster {
    fn new(seed: u64) -> Self {
        let mut env = TestEnv::with_defaults("");
        env.random.seed(seed);
        env.faults = Faults { reset: 0.05, latency: Duration::from_millis(200), lag: seconds(2), ..Faults::default() };
        let model = env.cluster.healthy_copy(&env.name(0)).expect("a node");
        Self { drops_at: env.random.u64(..60), second: 0, batches: VecDeque::new(), model, env }
    }

    /// Returns when `done` first held, and fails if that is not by `due` plus [`MAX_DELAY`].
    fn run_until(&mut self, due: Time, what: &str, done: impl Fn(&TestEnv) -> bool) -> Result<Time, Violation> {
        while !done(&self.env) {
            let now = self.env.now();
            promise!(3, now, now < due + MAX_DELAY, "the sick node is not {what}: {:?}", self.env.report());
            self.second += 1;
            if self.second % 60 == self.drops_at {
                self.env.faults.disconnected_until = now + DROP;
            }
            self.autoscale();
            self.env.try_run(seconds(1))?;
        }
        Ok(self.env.now())
    }

    /// Every 45 s, three nodes of one zone join and the three oldest leave: each is tainted, loses its agent, and
    /// is deleted.
    fn autoscale(&mut self) {
        let agent = self.env.config().agents[0].handlers.first.clone();
        let cluster = &mut self.env.cluster;
        let leaving = self.batches.front().filter(|_| self.batches.len() > 1).cloned().unwrap_or_default();
        match self.second % 45 {
            0 => {
                let batch: Vec<Name> =
                    (0..3).map(|index| format!("spare-{}", 100 + self.second + index).into()).collect();
                batch.iter().for_each(|name| cluster.register(Node { name: name.clone(), ..self.model.clone() }));
                self.batches.push_back(batch);
            }
            5 => {
                let mark = Taint::new("ToBeDeletedByClusterAutoscaler", "1", TaintEffect::NoSchedule);
                leaving.iter().for_each(|name| cluster.edit_node(name, |node| node.taints.push(mark.clone())));
            }
            10 => {
                for name in &leaving {
                    cluster.set_broken(name, &agent, true);
                }
            }
            40 if !leaving.is_empty() => {
                leaving.iter().for_each(|name| cluster.remove_node(name));
                self.batches.pop_front();
            }
            _ => {}
        }
    }
}

fn handle_one_sick_node(seed: u64, trace: bool) -> Result<(), Violation> {
    let mut run = BusyCluster::new(seed);
    run.env.trace = trace;
    let fails_at = run.env.now() + minutes(1) + seconds(run.env.random.u64(..90));
    run.run_until(fails_at, "due to fail", |env| env.now() >= fails_at)?;
    let sick = run.env.random.usize(..20);
    run.env.fail([sick]);

    let tainted = run.run_until(fails_at + minutes(1), "tainted", |env| env.tainted() == [sick])?;
    let drained = run.run_until(tainted + minutes(10), "drained", |env| env.pods_on(sick).is_empty())?;
    run.env.heal([sick]);
    let end = run.run_until(drained + seconds(30), "untainted", |env| env.tainted().is_empty())?;
    let touched = (run.env.ever_tainted(), run.env.drained());
    let only_sick = touched == (vec![sick], vec![sick]);
    promise!(2, end, only_sick, "tainted and drained were {touched:?}, and only {sick} was sick");
    Ok(())
}

#[test]
fn one_sick_node_is_handled_on_time_under_resets_dropped_connections_and_an_autoscaler() {
    // A run lasts a virtual quarter of an hour, so only every tenth seed is played.
    let seeds = chosen_seeds();
    let trace = seeds.clone().count() == 1;
    for seed in seeds.step_by(10) {
        if let Err(violation) = handle_one_sick_node(seed, trace) {
            panic!("FLEETWARDEN_SEEDS={seed}: {violation}");
        }
    }
}
