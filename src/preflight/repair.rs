//! What the fleet shows of an agent's repair steps.

use super::{
    coverage::Coverage,
    finding::{Check, Finding, some_of},
};
use crate::{
    action::repair::step,
    config::Step,
    model::Time,
    pass::{RepairOp, RepairRequest},
};

/// A dry run of the object that a step would create for one of the agent's nodes.
#[derive(Debug)]
pub struct StepTrial {
    /// Names the agent and the step.
    pub place: String,
    pub request: RepairRequest,
}

pub fn trials(Coverage { agent, nodes }: &Coverage<'_>, now: Time) -> Vec<StepTrial> {
    let trial = |step: &Step| {
        let (node, call) = nodes.iter().find_map(|node| Some((node, step::call(step, node, now).ok()?)))?;
        call.mark.object()?;
        let place = format!("agent {}, step {}", agent.name, step.name);
        Some(StepTrial { place, request: RepairRequest::new(node, RepairOp::Probe(call)) })
    };
    agent.steps().iter().filter_map(trial).collect()
}

/// The steps that could not be sent to some of the agent's nodes.
pub fn findings(Coverage { agent, nodes }: &Coverage<'_>) -> Vec<Finding> {
    let finding = |step: &Step| {
        let refusals = nodes.iter().filter_map(|node| Some((&node.name, step::check(step, node).err()?)));
        let (names, mut why): (Vec<_>, Vec<_>) = refusals.unzip();
        let message =
            format!("agent {}, step {} cannot be sent to {}: {}", agent.name, step.name, some_of(names), why.pop()?);
        let remedy =
            "a repair waits at this step on such a node, so put the step last or narrow the agent's nodeSelector";
        Some(Check::StepRefused.warning(message, remedy))
    };
    agent.steps().iter().filter_map(finding).collect()
}
