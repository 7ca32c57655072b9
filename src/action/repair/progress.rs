//! One node's requests, which are made one at a time, and what their answers have shown.
//!
//! None of this is stored. A new leader knows less, and so it asks again.

use std::time::Duration;

use super::notices;
use crate::{
    eviction::{Batch, Evidence},
    model::{
        Action, Name, Refusal, RepairWait, RequestError, Time, Uid,
        repair::{RepairRecord, Stage, StepResult, TriedStep},
    },
    node::{AgentId, NodeState},
    pass::{
        Backoff, Outbox, Outcome, Pass, REPLY_DEADLINE, RepairAnswer, RepairOp, RepairRequest, Request, StepReport,
    },
};

/// A conflict means that the watch is about to bring a newer Node.
const CONFLICT_PAUSE: Duration = Duration::from_millis(500);
/// A request that got no reply has either arrived or been dropped after this long.
const IN_TRANSIT: Duration = REPLY_DEADLINE.saturating_mul(2);
const FORGET_FAILURES: Duration = Duration::from_mins(10);

pub struct Progress {
    pub node: Name,
    record: RepairRecord,
    answers: Answers,
    /// The request under way, and the record that it was made for.
    unanswered: Option<(RepairOp, RepairRecord)>,
    unseen: Option<UnseenWrite>,
    /// We recorded the current step ourselves and no request for it can have arrived, or a read has shown as much.
    is_unsent: bool,
    /// Until then an earlier request for the current step may still arrive.
    in_transit_until: Option<Time>,
    backoff: Option<Backoff>,
    /// Why the last step was given up before it was sent, and when the node may try again.
    gave_up: Option<(Refusal, Time)>,
}

/// Valid for as long as the node's record stays the same.
#[derive(Default)]
struct Answers {
    is_probed: bool,
    asked: Option<(AgentId, Batch)>,
    evidence: Option<(AgentId, Evidence)>,
    deleted_pod: Option<Uid>,
    is_confirmed: bool,
    report: Option<StepReport>,
    read_at: Time,
    timed_out_at: Option<Time>,
    is_undone: bool,
    /// The request under way was made for this record, so its answer counts.
    is_awaited: bool,
}

/// A change of the Node that the watch has not shown yet.
struct UnseenWrite {
    replaced: Name,
    busy_until: Time,
    forget_at: Time,
    /// The agent whose step the write may have begun.
    agent: Option<AgentId>,
}

fn step_agent(op: &RepairOp) -> Option<&AgentId> {
    if let RepairOp::Write(write) = op { Some(&write.record.current.as_ref()?.agent.name) } else { None }
}

impl Progress {
    pub fn new(node: &NodeState, now: Time) -> Self {
        Self {
            node: node.name.clone(),
            record: node.repair.record().clone(),
            answers: Answers::default(),
            unanswered: None,
            unseen: None,
            is_unsent: false,
            in_transit_until: Some(now + IN_TRANSIT),
            backoff: None,
            gave_up: None,
        }
    }

    /// Compares with what the watch shows now. Returns whether anything is left to remember.
    pub fn observe(&mut self, node: &NodeState, pass: Pass<'_>) -> bool {
        let (now, version) = (pass.now, pass.fleet.node(&node.name).map(|node| &node.version));
        if self.record != *node.repair.record() {
            (self.record, self.answers) = (node.repair.record().clone(), Answers::default());
            self.is_unsent &= matches!(self.record.stage(), Some(Stage::Recorded | Stage::Ended(_)));
            self.backoff
                .take_if(|backoff| !backoff.refusal.is(RepairWait::StepNotSent) || self.record.current.is_some());
        }
        self.in_transit_until.get_or_insert(now + IN_TRANSIT);
        self.unseen.take_if(|write| Some(&write.replaced) != version || now >= write.forget_at);
        self.backoff.take_if(|backoff| now >= backoff.until + FORGET_FAILURES);
        self.gave_up.take_if(|(_, until)| now >= *until + FORGET_FAILURES || !node.is_failing());
        self.unanswered.is_some() || self.unseen.is_some() || self.backoff.is_some() || self.gave_up.is_some()
    }

    pub fn forget_answers(&mut self) {
        (self.answers, self.is_unsent, self.in_transit_until) = (Answers::default(), false, None);
    }

    pub fn is_ready(&self, now: Time) -> bool {
        let is_busy = self.unseen.as_ref().is_some_and(|write| now < write.busy_until);
        self.unanswered.is_none() && !is_busy && self.backing_off(now).is_none()
    }

    pub fn send(&mut self, request: RepairRequest, outbox: &mut Outbox) {
        (self.unanswered, self.answers.is_awaited) = (Some((request.op.clone(), self.record.clone())), true);
        outbox.requests.push(Request::Repair(request.into()));
    }

    pub fn answer(
        &mut self,
        request: &RepairRequest,
        result: Result<RepairAnswer, Outcome>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let (op, now) = (&request.op, pass.now);
        let Some((_, before)) = self.unanswered.take() else { return };
        notices::answered(request, &result, &before, self.answers.report.as_ref(), outbox);
        let is_refused = matches!(result, Err(Outcome::Refused { .. } | Outcome::Gone | Outcome::Conflict));
        if matches!(op, RepairOp::Send(_)) && !is_refused {
            (self.is_unsent, self.in_transit_until) = (false, Some(now + IN_TRANSIT));
        }
        if op.changes_node() {
            let busy_until = if result.is_ok() { pass.seen_by() } else { now + CONFLICT_PAUSE };
            let (replaced, agent) = (request.version.clone(), step_agent(op).filter(|_| !is_refused).cloned());
            self.unseen = Some(UnseenWrite { replaced, busy_until, forget_at: pass.seen_by(), agent });
        }
        let was_never_sent = self.is_unsent && self.record.stage() == Some(Stage::Ended(StepResult::Abandoned));
        match (op, result) {
            (RepairOp::RestartPod(_, uid), Ok(_) | Err(Outcome::Gone | Outcome::Conflict)) => {
                self.answers.deleted_pod = Some(uid.clone());
            }
            (RepairOp::Write(write), Ok(_)) => {
                self.is_unsent |=
                    [&before, &write.record].map(RepairRecord::stage) == [Some(Stage::Emptying), Some(Stage::Recorded)];
            }
            (_, Ok(answer)) if self.answers.is_awaited => self.accept(op, answer, now),
            (_, Ok(_)) => {}
            (_, Err(Outcome::Conflict)) if op.changes_node() => {}
            // The rights that the step lacked must not keep a node cordoned for an object that does not exist.
            (RepairOp::Undo(_), Err(Outcome::Refused { refusal, .. }))
                if was_never_sent && refusal.is(RequestError::Forbidden) =>
            {
                self.answers.is_undone = true;
            }
            (_, Err(outcome)) => {
                let (refusal, retry_after) = outcome.refusal();
                let reason = match op {
                    RepairOp::RestartPod(..) => RepairWait::RestartFailed,
                    RepairOp::Probe(_) | RepairOp::Send(_) => RepairWait::StepNotSent,
                    RepairOp::Recheck(_) => return self.fail(refusal, retry_after, now),
                    _ => RepairWait::RepairWriteFailed,
                };
                self.fail(
                    reason.because(refusal.detail.as_deref().unwrap_or(refusal.reason.meaning())),
                    retry_after,
                    now,
                );
            }
        }
    }

    fn accept(&mut self, op: &RepairOp, answer: RepairAnswer, now: Time) {
        let answers = &mut self.answers;
        match (op, answer) {
            (_, RepairAnswer::Objects(objects)) => {
                let Some((agent, batch)) = answers.asked.take() else { return };
                match batch.evidence(objects, now) {
                    Ok(evidence) => answers.evidence = Some((agent, evidence)),
                    Err(refusal) => self.fail(refusal, None, now),
                }
            }
            (_, RepairAnswer::Report(report)) => {
                // The read itself may have been made a whole deadline ago.
                let is_settled = self.in_transit_until.is_some_and(|until| now >= until + REPLY_DEADLINE);
                self.is_unsent |=
                    report == StepReport::Absent && is_settled && self.record.stage() == Some(Stage::Recorded);
                (answers.report, answers.read_at) = (Some(report), now);
                self.backoff.take_if(|backoff| backoff.refusal.is(RepairWait::RepairWriteFailed));
            }
            (RepairOp::Probe(_), _) => answers.is_probed = true,
            (RepairOp::Send(_), _) => answers.is_confirmed = true,
            (RepairOp::TimeOut(_), _) => answers.timed_out_at = Some(now),
            (RepairOp::Undo(_), _) => answers.is_undone = true,
            _ => {}
        }
    }

    pub fn fail(&mut self, refusal: Refusal, retry_after: Option<Duration>, now: Time) {
        self.backoff = Some(Backoff::after(self.backoff.as_ref(), refusal, retry_after, now));
    }

    pub fn give_up(&mut self, why: Refusal, until: Time) {
        self.gave_up = Some((why, until));
    }

    pub fn gave_up(&self, now: Time) -> Option<Refusal> {
        self.gave_up.as_ref().filter(|(_, until)| now < *until).map(|(why, _)| why.clone())
    }

    pub fn backing_off(&self, now: Time) -> Option<Refusal> {
        self.backoff.as_ref()?.check(now).err()
    }

    pub fn last_error(&self) -> Option<&Refusal> {
        self.backoff.as_ref().map(|backoff| &backoff.refusal)
    }

    /// When the node was last allowed to try again.
    pub fn last_retry(&self) -> Time {
        let times = [self.backoff.as_ref().map(|it| it.until), self.gave_up.as_ref().map(|(_, until)| *until)];
        times.into_iter().flatten().max().unwrap_or_default()
    }

    pub fn await_evidence(&mut self, agent: &AgentId, batch: Batch) {
        self.answers.asked = Some((agent.clone(), batch));
    }

    /// One live read serves one request.
    pub fn take_evidence(&mut self, agent: &AgentId, now: Time) -> Option<Evidence> {
        let (asked_for, evidence) = self.answers.evidence.take()?;
        (asked_for == *agent && evidence.is_fresh(now)).then_some(evidence)
    }

    pub fn take_probe(&mut self) -> bool {
        std::mem::take(&mut self.answers.is_probed)
    }

    pub fn running_step(&self) -> Option<TriedStep> {
        let current =
            self.record.current.as_ref().filter(|it| it.stage == Stage::Running || self.answers.is_confirmed)?;
        let (agent, step) = (current.agent.clone(), current.step.clone());
        Some(TriedStep { at: current.since, agent, step, result: None, object: None })
    }

    pub fn is_unanswered(&self) -> bool {
        self.unanswered.is_some()
    }

    pub fn is_sending(&self, action: Action) -> bool {
        match self.unanswered.as_ref().map(|(op, _)| op) {
            Some(RepairOp::RestartPod(..)) => action == Action::Restart,
            Some(op) => action == Action::Repair && (op.is_step() || step_agent(op).is_some()),
            None => false,
        }
    }

    /// Whether a write may have begun a step for this agent, though the watch does not show it.
    pub fn may_have_begun_for(&self, agent: &AgentId) -> bool {
        let unseen = self.unseen.as_ref().and_then(|write| write.agent.as_ref());
        self.unanswered.as_ref().and_then(|(op, _)| step_agent(op)).or(unseen) == Some(agent)
    }

    pub fn may_have_been_sent(&self) -> bool {
        !self.is_unsent
    }

    pub fn has_deleted(&self, pod: &Uid) -> bool {
        self.answers.deleted_pod.as_ref() == Some(pod)
    }

    pub fn is_confirmed(&self) -> bool {
        self.answers.is_confirmed
    }

    pub fn report(&self) -> Option<&StepReport> {
        self.answers.report.as_ref()
    }

    pub fn read_at(&self) -> Time {
        self.answers.read_at
    }

    pub fn timed_out_at(&self) -> Option<Time> {
        self.answers.timed_out_at
    }

    pub fn is_undone(&self) -> bool {
        self.answers.is_undone
    }
}
