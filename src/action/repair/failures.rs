//! Holds a step that heals nobody, since its failures then say more about the step than about the nodes.

use crate::{
    config::{Agent, Config},
    model::{
        Name, RepairWait, Uid,
        repair::{StepResult, TriedStep},
    },
    pass::{Notice, Outbox, Subject},
    state::{Reset, ResetTarget, StepFailures},
};

const FAILURES_TO_HOLD: usize = 3;

/// One entry for each configured step.
#[derive(Default)]
pub struct FailedSteps(Vec<StepFailures>);

impl FailedSteps {
    /// Follows the configuration, and carries out the resets of agents.
    pub(super) fn update(&mut self, resets: &[Reset], config: &Config) {
        let earlier = std::mem::take(&mut self.0);
        for (agent, step) in config.agents.iter().flat_map(|agent| agent.steps().iter().map(move |step| (agent, step)))
        {
            let id = agent.to_ref();
            let alike = earlier.iter().filter(|it| it.agent.is(&id) && it.step == step.name);
            let known = alike.max_by_key(|it| it.agent.name == id.name);
            let (mut nodes, mut cleared_at) = known.map(|it| (it.nodes.clone(), it.cleared_at)).unwrap_or_default();
            for reset in resets.iter().filter(|reset| reset.target == ResetTarget::Agent { agent: agent.name.clone() })
            {
                if reset.at > cleared_at {
                    (nodes, cleared_at) = (Vec::new(), reset.at);
                }
            }
            self.0.push(StepFailures { agent: id, step: step.name.clone(), nodes, cleared_at });
        }
    }

    /// A node shows the same result in many passes, and it counts once.
    pub(super) fn note(&mut self, node: &Uid, tried: &TriedStep, outbox: &mut Outbox) {
        let alike = self.0.iter_mut().filter(|it| it.agent.is(&tried.agent) && it.step == tried.step);
        let entry = alike.max_by_key(|it| it.agent.name == tried.agent.name);
        let Some(entry) = entry.filter(|it| tried.at > it.cleared_at && it.nodes.len() < FAILURES_TO_HOLD) else {
            return;
        };
        match tried.result {
            Some(StepResult::Healed) => (entry.nodes, entry.cleared_at) = (Vec::new(), tried.at),
            Some(StepResult::Failed | StepResult::TimedOut) if !entry.nodes.contains(node) => {
                entry.nodes.push(node.clone())
            }
            _ => {}
        }
        if entry.nodes.len() == FAILURES_TO_HOLD {
            let (agent, step) = (&entry.agent.name, &entry.step);
            let why = RepairWait::StepHeld.because(format_args!("step {step} of agent {agent}"));
            outbox.notices.push(Notice::warning(Subject::Controller, &why));
        }
    }

    /// The names of the agent's steps that are held.
    pub fn held<'s>(&'s self, agent: &'s Agent) -> impl Iterator<Item = &'s Name> {
        let held = self.0.iter().filter(|it| it.agent.name == agent.name && it.nodes.len() >= FAILURES_TO_HOLD);
        held.map(|it| &it.step)
    }

    pub fn save(&self) -> Vec<StepFailures> {
        self.0.iter().filter(|it| !it.nodes.is_empty() || it.cleared_at != Default::default()).cloned().collect()
    }

    /// The nodes' records add whatever the last leader had not saved yet.
    pub fn restore(&mut self, saved: &[StepFailures]) {
        self.0 = saved.to_vec();
    }
}
