//! The counters of taints, restarts, evictions and repair steps.
//!
//! Each series starts at 0, or `increase()` would miss its first step. A series is removed with its agent.

use std::mem;

use metrics::{counter, describe_counter};
use strum::IntoEnumIterator;

use crate::{
    config::{Agent, Config},
    model::{Name, repair::StepResult},
    pass::{Attempt, TaintOp, WriteResult},
};

#[derive(Default)]
pub struct Attempts(Vec<(Attempt, u64)>);

impl Attempts {
    pub fn configure(&mut self, config: &Config) {
        let before = Self(mem::take(&mut self.0));
        let agents = config.agents.iter().map(|agent| agent.name.clone()).chain([Name::default()]);
        for attempt in agents.flat_map(series_of).chain(config.agents.iter().flat_map(remedy_series)) {
            let count = before.position(&attempt).map_or(0, |index| before.0[index].1);
            self.0.push((attempt, count));
        }
    }

    /// A late taint or eviction for an agent that has left the configuration is counted with an empty `agent` label.
    pub fn add(&mut self, mut attempt: Attempt) {
        let index = self.position(&attempt).or_else(|| {
            let (Attempt::Taint { agent, .. } | Attempt::Eviction { agent, .. }) = &mut attempt else { return None };
            *agent = Name::default();
            self.position(&attempt)
        });
        if let Some(index) = index {
            self.0[index].1 += 1;
        }
    }

    fn position(&self, wanted: &Attempt) -> Option<usize> {
        self.0.iter().position(|(attempt, _)| attempt == wanted)
    }

    pub(super) fn record(&self) {
        describe_counter!("fleetwarden_taints_total", "Attempts to add or remove a taint.");
        describe_counter!("fleetwarden_evictions_total", "Attempts to evict or delete a pod.");
        describe_counter!("fleetwarden_restarts_total", "Attempts to delete a failing agent's pod.");
        describe_counter!("fleetwarden_repair_steps_total", "Attempts to send a repair step.");
        describe_counter!("fleetwarden_repair_results_total", "Repair steps that have ended, by how.");
        for (attempt, count) in &self.0 {
            let series = match attempt.clone() {
                Attempt::Taint { agent, op, result } => counter!(
                    "fleetwarden_taints_total", "agent" => agent, "op" => op.to_string(), "result" => result.to_string()
                ),
                Attempt::Restart { agent, result } => {
                    counter!("fleetwarden_restarts_total", "agent" => agent, "result" => result.to_string())
                }
                Attempt::Step { agent, step, result } => {
                    counter!("fleetwarden_repair_steps_total", "agent" => agent, "step" => step, "result" => result.to_string())
                }
                Attempt::StepEnded { agent, step, result } => {
                    counter!("fleetwarden_repair_results_total", "agent" => agent, "step" => step, "result" => result.to_string())
                }
                Attempt::Eviction { agent, result } => {
                    counter!("fleetwarden_evictions_total", "agent" => agent, "result" => result.to_string())
                }
            };
            series.absolute(*count);
        }
    }
}

fn series_of(agent: Name) -> impl Iterator<Item = Attempt> {
    WriteResult::iter().flat_map(move |result| {
        let taint = |op| Attempt::Taint { agent: agent.clone(), op, result };
        [taint(TaintOp::Add), taint(TaintOp::Remove), Attempt::Eviction { agent: agent.clone(), result }]
    })
}

/// An agent has these series only if it has the action.
fn remedy_series(agent: &Agent) -> Vec<Attempt> {
    let name = || agent.name.clone();
    let restarts = WriteResult::iter().filter(|_| agent.restart.is_some());
    let mut series: Vec<_> = restarts.map(|result| Attempt::Restart { agent: name(), result }).collect();
    for step in agent.steps().iter().map(|step| &step.name) {
        series.extend(WriteResult::iter().map(|result| Attempt::Step { agent: name(), step: step.clone(), result }));
        series.extend(StepResult::iter().map(|result| Attempt::StepEnded {
            agent: name(),
            step: step.clone(),
            result,
        }));
    }
    series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::metrics::rendered;

    fn config(second: &str) -> Config {
        Config::parse(&format!("agents: [{{name: cni, daemonSet: a/b}}, {{name: {second}, daemonSet: a/c}}]")).unwrap()
    }

    #[test]
    fn counters_start_at_zero_survive_an_edit_and_leave_with_their_agent() {
        let evicted = |agent: &str| Attempt::Eviction { agent: agent.into(), result: WriteResult::Success };
        let mut attempts = Attempts::default();
        attempts.configure(&config("old"));
        attempts.add(evicted("cni"));
        attempts.configure(&config("new"));
        attempts.add(evicted("old"));

        let text = rendered(|| attempts.record());
        for (agent, count) in [("cni", 1), ("new", 0), ("", 1)] {
            let line = format!("fleetwarden_evictions_total{{agent=\"{agent}\",result=\"success\"}} {count}\n");
            assert!(text.contains(&line), "{line} in {text}");
        }
        assert!(!text.contains("\"old\""));
    }
}
