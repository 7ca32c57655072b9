//! Takes a node's current step through its stages.

use std::time::Duration;

use super::{obstacles, step, task::Task};
use crate::{
    config::Step,
    model::{
        Action, NodeWait, Refusal, RepairWait, Status,
        repair::{CurrentStep, Mark, RepairRecord, Stage, StepResult, TriedStep},
    },
    node::{AgentState, Health},
    pass::{Cordon, NodeWrite, RepairOp, StepCall, StepReport},
};

/// A node gives up its slot and its cordon if its step has not been sent after this long.
pub const PREPARATION: Duration = Duration::from_mins(15);
/// How long a medik8s remediator gets to see that its time is up, before its object is deleted.
const NOTICE_OF_TIMEOUT: Duration = Duration::from_secs(30);

impl<'a> Task<'a> {
    /// The step is tried as a dry run first, so that no pod is evicted for a step that would be refused.
    pub fn begin_step(&mut self) -> Option<RepairOp> {
        let (agent, now) = (self.agent_with_token(Action::Repair)?, self.pass.now);
        let next = agent.next_step()?;
        let call = step::call(next, self.node, now).ok()?;
        if !matches!(call.mark, Mark::Labels(_)) && !self.progress.take_probe() {
            return Some(RepairOp::Probe(call));
        }
        let current = CurrentStep {
            agent: agent.config.to_ref(),
            step: next.name.clone(),
            timeout: next.timeout,
            began: now,
            stage: Stage::Emptying,
            since: now,
            boot_id: self.node.boot_id.clone(),
            mark: call.mark,
            reported_done: false,
        };
        // A cordon that is already there stays its owner's.
        let cordon = if self.node.unschedulable { Cordon::Unchanged } else { Cordon::Add };
        Some(RepairOp::Write(NodeWrite { cordon, ..self.write(|record| record.current = Some(current)) }))
    }

    pub fn continue_step(&mut self, current: &CurrentStep) -> Option<RepairOp> {
        match current.stage {
            Stage::Emptying => self.record_when_empty(current),
            Stage::Recorded => self.send_step(current),
            Stage::Running => self.await_result(current),
            Stage::Ended(result) => self.remove_marks(current, result),
        }
    }

    /// Moves the step on. From `Running` on it is among the tried steps.
    fn enter(&self, stage: Stage, current: &CurrentStep) -> NodeWrite {
        let (CurrentStep { agent, step, mark, .. }, now) = (current.clone(), self.pass.now);
        let result = if let Stage::Ended(result) = stage { Some(result) } else { None };
        let object = mark.object().map(|made| made.object.name.clone());
        self.write(|record: &mut RepairRecord| {
            if stage == Stage::Running || current.stage == Stage::Running {
                record.tried.retain(|tried| !(tried.agent.is(&agent) && tried.step == step));
                record.tried.push(TriedStep { at: now, agent, step, result, object });
            }
            record.current = Some(CurrentStep { stage, since: now, ..current.clone() });
        })
    }

    /// The step's agent and call, unless the step should no longer be sent. If somebody has uncordoned the node, the
    /// step starts over, so that a new cordon has to pass every hold again.
    fn wanted(&self, current: &CurrentStep) -> Option<(&'a AgentState, &'a Step, StepCall)> {
        let agent = self.agent(&current.agent).filter(|it| it.record.is_failure() && it.remedies.is_emptying())?;
        let next = agent.next_step().filter(|next| next.name == current.step && self.node.unschedulable)?;
        obstacles::check_lasting(self.state, agent, self.failed_steps, self.pass).ok()?;
        Some((agent, next, step::call(next, self.node, current.began).ok()?))
    }

    /// Whether the step has been kept from being sent for too long. The node then tries again later.
    fn gives_up(&mut self, current: &CurrentStep, agent: &AgentState) -> bool {
        if self.pass.now < current.since + PREPARATION {
            return false;
        }
        // Whatever blocks the agent also keeps the step from starting again, so it needs no wait of its own.
        let is_passing = |why: &Refusal| why.is(NodeWait::RateLimited) || why.is(RepairWait::PodsTerminating);
        let is_blocked = agent.blocked.as_ref().is_some_and(|(_, why)| !is_passing(why));
        let staying =
            self.state.workloads(&agent.config, self.pass).find(|pod| pod.is_active()).filter(|_| !is_blocked);
        let by_pod =
            staying.map(|pod| RepairWait::PodBlocksRepair.because(format_args!("{} did not leave in time", pod.name)));
        let why = by_pod.or_else(|| self.progress.last_error().filter(|it| it.is(RepairWait::StepNotSent)).cloned());
        why.map(|why| self.progress.give_up(why, self.pass.now + PREPARATION)).is_some() || is_blocked
    }

    fn record_when_empty(&mut self, current: &CurrentStep) -> Option<RepairOp> {
        let Some((agent, next, call)) = self.wanted(current).filter(|(agent, ..)| !self.gives_up(current, agent))
        else {
            return Some(RepairOp::Write(self.write(|record| record.current = None)));
        };

        let is_empty = self.state.workloads(&agent.config, self.pass).next().is_none();
        (is_empty && agent.phase().has_token_for(Action::Repair)).then(|| {
            let (mark, timeout, boot_id) = (call.mark, next.timeout, self.node.boot_id.clone());
            RepairOp::Write(self.enter(Stage::Recorded, &CurrentStep { mark, timeout, boot_id, ..current.clone() }))
        })
    }

    fn has_rebooted(&self, current: &CurrentStep) -> bool {
        self.node.boot_id != current.boot_id && !self.node.boot_id.is_empty()
    }

    fn has_condition(&self, mark: &Mark) -> bool {
        matches!(mark, Mark::Condition(kind) if self.node.condition(kind).is_some_and(|it| it.status == Status::True))
    }

    fn send_step(&mut self, current: &CurrentStep) -> Option<RepairOp> {
        let (has_rebooted, may_have_been_sent) = (self.has_rebooted(current), self.progress.may_have_been_sent());
        let shows = match &current.mark {
            // The object may have deleted itself after it rebooted the node.
            Mark::Object(_) => has_rebooted || self.progress.report().is_some_and(|it| *it != StepReport::Absent),
            Mark::Condition(_) => self.has_condition(&current.mark),
            Mark::Deletion => self.node.deleting,
            Mark::Labels(_) => false,
        };
        if self.progress.is_confirmed() || (may_have_been_sent && shows) {
            return Some(RepairOp::Write(self.enter(Stage::Running, current)));
        }
        let wanted = self.wanted(current).filter(|(.., call)| call.mark == current.mark && !has_rebooted);
        match wanted.filter(|(agent, ..)| !self.gives_up(current, agent)) {
            Some((agent, _, call)) if agent.phase().has_token_for(Action::Repair) => {
                let op = match &call.mark {
                    // One write sets the labels and says so, so a label that its repairer removes is never set twice.
                    Mark::Labels(changes) => {
                        let labels = changes.iter().map(|it| (it.key.clone(), Some(it.value.clone()))).collect();
                        RepairOp::Write(NodeWrite { labels, ..self.enter(Stage::Running, current) })
                    }
                    _ => RepairOp::Send(call),
                };
                self.after_recheck(Action::Repair, agent, op)
            }
            // A late change of the Node cannot follow this write, but a late object can.
            None if !may_have_been_sent || current.mark.object().is_none() => {
                Some(RepairOp::Write(self.enter(Stage::Ended(StepResult::Abandoned), current)))
            }
            _ => self.poll(current).filter(|_| may_have_been_sent),
        }
    }

    /// The more nodes are in repair, the less often each one's object is read.
    fn poll(&self, current: &CurrentStep) -> Option<RepairOp> {
        let period = Duration::from_millis(200).saturating_mul(u32::try_from(self.in_repair).unwrap_or(u32::MAX));
        let is_due = self.pass.now >= self.progress.read_at() + period.max(Duration::from_secs(2));
        current.mark.object().filter(|_| is_due).cloned().map(RepairOp::Read)
    }

    fn await_result(&mut self, current: &CurrentStep) -> Option<RepairOp> {
        let record = self.agent(&current.agent).map(|agent| &agent.record).filter(|record| !record.is_well());
        let is_healthy = self.agent(&current.agent).is_some_and(|agent| agent.record.health == Health::Healthy);
        let has_failed = matches!(self.progress.report(), Some(StepReport::Failed(_)));
        let is_late = self.pass.now >= current.since + current.timeout;
        let result = match record {
            // Until one of these, a reboot may still be on its way.
            None if !(self.has_rebooted(current) || current.reported_done || has_failed || is_late) => None,
            None => Some(if is_healthy { StepResult::Healed } else { StepResult::Abandoned }),
            Some(record) if record.is_recovering() => None,
            Some(_) if has_failed => Some(StepResult::Failed),
            Some(_) => is_late.then_some(StepResult::TimedOut),
        };
        if let Some(result) = result {
            return Some(RepairOp::Write(self.enter(Stage::Ended(result), current)));
        }
        if self.state.repair.has_our_cordon && !self.node.unschedulable {
            // Somebody has uncordoned the node, so our note must not claim the next person's cordon.
            return Some(RepairOp::Write(NodeWrite { cordon: Cordon::Lift, ..self.write(|_| {}) }));
        }
        match &current.mark {
            Mark::Object(_) if self.progress.report() == Some(&StepReport::Done) && !current.reported_done => {
                let current = CurrentStep { reported_done: true, ..current.clone() };
                Some(RepairOp::Write(self.write(|record| record.current = Some(current))))
            }
            // The reboot must not come to a node that may have workloads again, or that we no longer watch.
            Mark::Object(_) if record.is_none() && !(is_healthy && self.node.unschedulable) => self.undo(current),
            // A medik8s remediator keeps its taint until its object is deleted, and that taint can keep the agent away.
            Mark::Object(made) if current.reported_done => self.undo(current).filter(|_| made.lease.is_some()),
            Mark::Object(_) => self.poll(current),
            // A node that is well again must stop asking for a repair.
            _ if record.is_none() => self.undo(current),
            _ => None,
        }
    }

    /// The next request that removes the step's mark, if any of it is left.
    fn undo(&self, current: &CurrentStep) -> Option<RepairOp> {
        let labels = current.mark.labels_to_restore(self.node);
        match &current.mark {
            Mark::Labels(_) if !labels.is_empty() => Some(RepairOp::Write(NodeWrite { labels, ..self.write(|_| {}) })),
            Mark::Object(_) if !self.progress.is_undone() => Some(RepairOp::Undo(current.mark.clone())),
            Mark::Condition(kind) if self.node.condition(kind).is_some() && !self.progress.is_undone() => {
                Some(RepairOp::Undo(current.mark.clone()))
            }
            _ => None,
        }
    }

    fn remove_marks(&mut self, current: &CurrentStep, result: StepResult) -> Option<RepairOp> {
        let remediation = current.mark.object().filter(|made| made.lease.is_some() && result == StepResult::TimedOut);
        match remediation.map(|made| (made, self.progress.timed_out_at())) {
            Some((made, None)) => Some(RepairOp::TimeOut(made.clone())),
            Some((_, Some(at))) if self.pass.now < at + NOTICE_OF_TIMEOUT => None,
            _ => self.undo(current).or_else(|| Some(RepairOp::Write(self.write(|record| record.current = None)))),
        }
    }
}
