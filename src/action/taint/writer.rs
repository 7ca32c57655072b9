//! Taint writes under way: one at a time for each object, conditional on what we last saw of it.

use std::{collections::BTreeMap, time::Duration};

use super::reverts::Reverts;
use crate::{
    model::{Name, NodeWait, Reason, Refusal, Taint, TaintTarget, Time, Uid},
    node::NodeIndex,
    pass::{
        Attempt, Notice, Outbox, Outcome, Pass, REPLY_DEADLINE, Request, SetTaints, Subject, TaintOp, WriteResult,
        backoff::Backoff,
    },
};

const MAX_UNANSWERED: usize = 64;
/// A conflict means that the watch is about to bring a newer object.
const CONFLICT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Item {
    pub agent: Name,
    pub taint: Taint,
    pub why: String,
}

pub struct Edit {
    pub target: TaintTarget,
    pub op: TaintOp,
    pub items: Vec<Item>,
}

/// Kept until the watch shows a later version, which settles whether it reverts.
struct Write {
    edit: Edit,
    uid: Uid,
    version: Name,
    /// `None` until the reply.
    forget_at: Option<Time>,
    /// No other write before this.
    busy_until: Time,
}

#[derive(Default)]
pub struct TaintWriter {
    writes: BTreeMap<(Name, TaintTarget), Write>,
    /// Additions that may have reverts, for as long as a later write stands in their place.
    doubts: Vec<(Name, Write)>,
    unanswered: usize,
    /// By node, and by whether it was an addition: a failed one must not delay a lift.
    backoffs: BTreeMap<(Name, bool), Backoff>,
    reverts: Reverts,
}

impl Write {
    fn is_open(&self, node: &str, pass: Pass<'_>) -> bool {
        let unchanged =
            || pass.fleet.taints_of(node, self.edit.target).is_some_and(|(version, _)| *version == self.version);
        self.forget_at.is_none_or(|at| pass.now < at && unchanged())
    }
}

impl TaintWriter {
    pub fn settle(&mut self, pass: Pass<'_>, outbox: &mut Outbox) {
        self.reverts.review(pass, outbox);
        self.writes.retain(|(node, _), write| write.is_open(node, pass));
        self.doubts.retain(|(node, write)| write.is_open(node, pass));
        self.backoffs.retain(|_, backoff| pass.now < backoff.until + Duration::from_mins(10));
    }

    pub fn check_backoff(&self, node: &Name, op: TaintOp, now: Time) -> Result<(), Refusal> {
        self.backoff(node, op).map_or(Ok(()), |backoff| backoff.check(now))?;
        self.reverts.check_repeat(node, op, now)
    }

    /// Present from a failed write until one succeeds.
    pub fn backoff(&self, node: &Name, op: TaintOp) -> Option<&Backoff> {
        self.backoffs.get(&(node.clone(), op == TaintOp::Add))
    }

    pub fn failed_lift(&self, node: &Name, now: Time) -> Option<Refusal> {
        let failed = self.backoff(node, TaintOp::Remove).map(|backoff| backoff.refusal.clone());
        failed.or_else(|| self.reverts.check_repeat(node, TaintOp::Remove, now).err())
    }

    /// Whether the node's taints can be relied on to keep evicted pods away.
    pub fn check_drain(&self, node: &Name, now: Time) -> Result<(), Refusal> {
        self.reverts.check_drain(node, now)
    }

    pub fn is_writing_to(&self, target: TaintTarget) -> bool {
        self.writes.keys().any(|(_, written)| *written == target)
    }

    pub fn is_ready(&self, node: &Name, target: TaintTarget, op: TaintOp, now: Time) -> bool {
        let idle = |write: &Write| write.forget_at.is_some() && now >= write.busy_until;
        self.unanswered < MAX_UNANSWERED
            && self.writes.get(&(node.clone(), target)).is_none_or(idle)
            && self.check_backoff(node, op, now).is_ok()
    }

    /// The nodes and agents of taints that may be on without the watch showing them yet.
    pub fn unseen_additions(&self) -> impl Iterator<Item = (&Uid, &Name)> {
        let writes = self.writes.values().chain(self.doubts.iter().map(|(_, write)| write));
        let additions = writes.filter(|write| write.edit.op == TaintOp::Add);
        additions.flat_map(|write| write.edit.items.iter().map(|item| (&write.uid, &item.agent)))
    }

    pub fn is_adding(&self) -> bool {
        self.writes.values().any(|write| write.edit.op == TaintOp::Add && write.forget_at.is_none())
    }

    pub fn write(&mut self, node: &Name, edit: Edit, nodes: &mut NodeIndex, pass: Pass<'_>, outbox: &mut Outbox) {
        let Some(member) = nodes.get_mut(node) else { return };
        let Some((version, _)) = pass.fleet.taints_of(node, edit.target) else { return };
        let mut taints = member.taints(edit.target, pass).unwrap_or_default();
        // An addition also replaces the taint that a node registered with, to give it a time, and
        // whatever the server made of our last attempt.
        let was_altered = edit.op == TaintOp::Add
            && self.backoff(node, edit.op).is_some_and(|backoff| backoff.refusal.is(NodeWait::WriteNotStored));
        let replaces = |new: &Taint, old: &Taint| new.is_same(old) || (was_altered && new.key == old.key);
        taints.retain(|taint| !taint.has_our_value() || !edit.items.iter().any(|item| replaces(&item.taint, taint)));
        if edit.op == TaintOp::Add {
            taints.extend(edit.items.iter().map(|item| item.taint.clone()));
        }

        if pass.config.dry_run {
            edit.announce(&member.subject(), WriteResult::DryRun, outbox);
            taints.retain(|taint| pass.config.owns_taint(taint));
            member.dry_run.taints.insert(edit.target, taints);
            return nodes.assess(node, pass);
        }
        self.reverts.forget_opposite(node, &edit);
        let (target, version) = (edit.target, version.clone());
        outbox.requests.push(Request::SetTaints(SetTaints {
            target,
            node: node.clone(),
            version: version.clone(),
            taints,
        }));
        let write = Write { edit, uid: member.uid.clone(), version, forget_at: None, busy_until: pass.now };
        self.unanswered += 1;
        if let Some(earlier) = self.writes.insert((node.clone(), target), write) {
            self.doubts.push((node.clone(), earlier));
        }
    }

    pub fn answer(&mut self, request: &SetTaints, outcome: &Outcome, pass: Pass<'_>, outbox: &mut Outbox) {
        let key = (request.node.clone(), request.target);
        let Some(mut write) = self.writes.remove(&key) else { return };
        self.unanswered = self.unanswered.saturating_sub(1);
        let subject = Subject::Node { name: request.node.clone(), uid: write.uid.clone() };
        write.edit.announce(&subject, outcome.result(), outbox);

        // By then the watch has either shown the result or been declared stale.
        let seen_by = pass.now + pass.config.stale_after + REPLY_DEADLINE;
        write.forget_at = Some(seen_by);
        let backoff_key = (request.node.clone(), write.edit.op == TaintOp::Add);
        let is_altered = matches!(outcome, Outcome::Refused { refusal, .. } if refusal.reason == Reason::NodeWait(NodeWait::WriteNotStored));
        match outcome {
            Outcome::Done => {
                self.reverts.record(&request.node, &write.uid, &write.edit, &write.version, pass.now);
                write.busy_until = seen_by;
                self.backoffs.remove(&backoff_key);
            }
            Outcome::Conflict => write.busy_until = pass.now + CONFLICT_PAUSE,
            Outcome::Gone | Outcome::Refused { .. } | Outcome::Unknown(_) => {
                let (refusal, retry_after) = outcome.refusal();
                let refusal = if is_altered { refusal } else { NodeWait::TaintWriteFailed.because(refusal) };
                let previous = self.backoffs.get(&backoff_key);
                if previous.is_none_or(|previous| previous.refusal.reason != refusal.reason) {
                    let message = format!("could not {} a taint: {refusal}", write.edit.op);
                    outbox.notify_limited(|| Notice { subject, warning: true, reason: refusal.reason.into(), message });
                }
                let backoff = Backoff::after(previous, refusal, retry_after, pass.now);
                self.backoffs.insert(backoff_key, backoff);
            }
        }
        if is_altered || !matches!(outcome, Outcome::Gone | Outcome::Refused { .. }) {
            self.writes.insert(key, write);
        }
    }
}

impl Edit {
    fn announce(&self, subject: &Subject, result: WriteResult, outbox: &mut Outbox) {
        for Item { agent, taint, why } in &self.items {
            outbox.attempts.push(Attempt::Taint { agent: agent.clone(), op: self.op, result });
            let (reason, verb) = match (self.op, result) {
                (TaintOp::Add, WriteResult::Success) => ("Tainted", "added"),
                (TaintOp::Add, WriteResult::DryRun) => ("WouldTaint", "dry run: would add"),
                (TaintOp::Remove, WriteResult::Success) => ("Untainted", "removed"),
                (TaintOp::Remove, WriteResult::DryRun) => ("WouldUntaint", "dry run: would remove"),
                _ => continue,
            };
            let message = format!("{verb} taint {taint} on the {}: {why}", self.target);
            outbox.notices.push(Notice { subject: subject.clone(), warning: self.op == TaintOp::Add, reason, message });
        }
    }
}
