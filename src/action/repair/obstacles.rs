//! What keeps an agent's next repair step from a node, apart from the holds, brakes and caps.

use super::{failures::FailedSteps, step};
use crate::{
    eviction::{Room, eligibility::Purpose, would_wait},
    model::{Method, Pod, Refusal, RepairWait},
    node::{AgentState, NodeState},
    pass::Pass,
};

fn blocks(pod: &Pod, why: &Refusal) -> Refusal {
    RepairWait::PodBlocksRepair.because(format_args!("{} stays ({}), as {why}", pod.name, why.reason))
}

/// The obstacles that are worth giving up a cordon and a slot for.
pub fn check_lasting(
    node: &NodeState,
    agent: &AgentState,
    failed: &FailedSteps,
    pass: Pass<'_>,
) -> Result<(), Refusal> {
    let (Some(next), Some(object)) = (agent.next_step(), pass.fleet.node(&node.name)) else { return Ok(()) };
    if failed.held(&agent.config).any(|held| *held == next.name) {
        return Err(RepairWait::StepHeld.because(format_args!("step {}", next.name)));
    }
    step::check(next, object)?;
    node.workloads(&agent.config, pass).filter(|pod| pod.is_active()).try_for_each(|pod| {
        node.eligibility_for(Purpose::Repair, &agent.config, pod, pass).map_err(|why| blocks(pod, &why))
    })
}

pub fn check(
    node: &NodeState,
    agent: &AgentState,
    failed: &FailedSteps,
    room: &Room<'_>,
    pass: Pass<'_>,
) -> Result<(), Refusal> {
    check_lasting(node, agent, failed, pass)?;
    let terms = agent.terms(Purpose::Repair, pass.config).unwrap_or_default();
    node.workloads(&agent.config, pass).try_for_each(|pod| {
        if !pod.is_active() {
            return Err(RepairWait::PodsTerminating.because(&pod.name));
        }
        would_wait(pod, Method::Evict, &terms, Some(room), pass).map_or(Ok(()), |why| Err(blocks(pod, &why)))
    })
}
