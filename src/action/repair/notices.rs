//! The Events and the counts of restarts and repairs.

use humantime::format_duration;

use crate::{
    model::{
        Name, Pod,
        repair::{CurrentStep, RepairRecord, Stage, StepResult, TriedStep},
    },
    node::{AgentState, NodeState},
    pass::{
        Attempt, Cordon, NodeWrite, Notice, Outbox, Outcome, Pass, RepairAnswer, RepairOp, RepairRequest, StepReport,
        Subject, WriteResult,
    },
};

/// `before` is the record for which the request was made, and `report` what the step's object last said.
pub fn answered(
    request: &RepairRequest,
    reply: &Result<RepairAnswer, Outcome>,
    before: &RepairRecord,
    report: Option<&StepReport>,
    outbox: &mut Outbox,
) {
    let result = reply.as_ref().err().map_or(WriteResult::Success, Outcome::result);
    let mut said = Vec::new();
    outbox
        .attempts
        .extend(before.current.as_ref().filter(|_| request.op.is_step()).map(|current| sending(current, result)));
    match &request.op {
        RepairOp::RestartPod(pod, uid) => {
            let restart = before.restarts.iter().find(|it| it.pod.as_ref().is_some_and(|(_, own)| own == uid));
            let agent = restart.map(|restart| restart.agent.name.clone()).unwrap_or_default();
            said.push((true, "Restarted", format!("deleted pod {pod}, to restart agent {agent}")));
            outbox.attempts.push(Attempt::Restart { agent, result });
        }

        RepairOp::Write(write) => {
            said = of_write(before, write, report);
            if let Some(CurrentStep { agent, step, stage: Stage::Ended(ended), .. }) = &write.record.current
                && reply.is_ok()
                && before.stage() == Some(Stage::Running)
            {
                outbox.attempts.push(Attempt::StepEnded {
                    agent: agent.name.clone(),
                    step: step.clone(),
                    result: *ended,
                });
            }
        }
        _ => {}
    }
    for (warning, reason, message) in said.into_iter().filter(|_| reply.is_ok()) {
        let subject = Subject::Node { name: request.node.clone(), uid: request.uid.clone() };
        outbox.notices.push(Notice { subject, warning, reason, message });
    }
}

fn sending(current: &CurrentStep, result: WriteResult) -> Attempt {
    Attempt::Step { agent: current.agent.name.clone(), step: current.step.clone(), result }
}

/// Each is whether it is a warning, its reason and its message.
fn of_write(
    before: &RepairRecord,
    write: &NodeWrite,
    report: Option<&StepReport>,
) -> Vec<(bool, &'static str, String)> {
    let skipped = write.record.restarts.iter().filter(|it| it.pod.is_none() && !before.restarts.contains(it));
    let no_pod = |agent| format!("agent {agent} has no pod here that would be replaced, so it is not restarted");
    let mut said: Vec<_> = skipped.map(|it| (false, "RestartSkipped", no_pod(&it.agent.name))).collect();
    let current = write.record.current.as_ref().or(before.current.as_ref());
    if let Some(CurrentStep { agent, step, timeout, mark, .. }) =
        current.filter(|_| before.stage() != write.record.stage())
    {
        let (step, timeout) = (format!("step {step} for agent {}", agent.name), format_duration(*timeout));
        said.extend(match (before.stage(), write.record.stage()) {
            (_, Some(Stage::Emptying)) => {
                Some((true, "Repairing", format!("the node is cordoned, and is emptied for {step}")))
            }
            (_, Some(Stage::Running)) => {
                Some((true, "RepairStepSent", format!("{step} has {timeout} to heal the node: {mark}")))
            }
            (_, Some(Stage::Ended(StepResult::Healed))) => {
                Some((false, "Repaired", format!("the node is healthy after {step}")))
            }
            (_, Some(Stage::Ended(StepResult::TimedOut))) => {
                Some((true, "RepairStepFailed", format!("{step} did not heal the node within {timeout}")))
            }
            (_, Some(Stage::Ended(StepResult::Failed))) => {
                let why = if let Some(StepReport::Failed(why)) = report { why } else { "" };
                Some((true, "RepairStepFailed", format!("{step} has ended early, as {mark} reports a failure: {why}")))
            }
            (_, Some(Stage::Ended(StepResult::Abandoned))) | (Some(Stage::Emptying), None) => {
                Some((false, "RepairAbandoned", format!("{step} is no longer needed, or cannot go ahead")))
            }
            (_, Some(Stage::Recorded) | None) => None,
        });
    }
    said.extend((write.cordon == Cordon::Lift).then(|| (false, "Uncordoned", "lifted our cordon".into())));
    said
}

/// The node is gone, so the Event is the controller's.
pub fn replaced(node: &Name, TriedStep { agent, step, .. }: &TriedStep, outbox: &mut Outbox) {
    let message = format!("node {node} is gone after step {step} for agent {}, which counts as healed", agent.name);
    outbox.notices.push(Notice { subject: Subject::Controller, warning: false, reason: "Repaired", message });
    outbox.attempts.push(Attempt::StepEnded {
        agent: agent.name.clone(),
        step: step.clone(),
        result: StepResult::Healed,
    });
}

pub fn would_restart(node: &NodeState, agent: &AgentState, pod: Option<&Pod>, outbox: &mut Outbox) {
    let (Some(pod), agent) = (pod, agent.id().clone()) else { return };
    let message = format!("dry run: would delete pod {}, to restart agent {agent}", pod.name);
    outbox.notices.push(Notice { subject: node.subject(), warning: true, reason: "WouldRestart", message });
    outbox.attempts.push(Attempt::Restart { agent, result: WriteResult::DryRun });
}

pub fn would_repair(node: &NodeState, agent: &AgentState, pass: Pass<'_>, outbox: &mut Outbox) {
    let (Some(step), pods) = (agent.next_step(), node.workloads(&agent.config, pass).count()) else { return };
    let (agent, name) = (agent.id().clone(), step.name.clone());
    let message = format!(
        "dry run: would cordon the node, evict the workloads that are left ({pods}), and {} as step {name} for agent {agent}",
        step.action
    );
    outbox.notices.push(Notice { subject: node.subject(), warning: true, reason: "WouldRepair", message });
    outbox.attempts.push(Attempt::Step { agent, step: name, result: WriteResult::DryRun });
}
