//! Taint writes under way: one at a time for each object, conditional on what we last saw of it.

use std::{collections::BTreeMap, time::Duration};

use super::{edit::TaintEdit, reverts::Reverts};
use crate::{
    model::{Name, Refusal, Taint, TaintTarget, Time, WriteError},
    pass::{Backoff, Notice, Outbox, Outcome, Pass, Request, SetTaints, TaintOp},
};

/// Additions are counted by node, and a node has two objects, so they can reach twice this number.
const MAX_UNANSWERED: usize = 64;
/// A conflict means that the watch is about to bring a newer object.
const CONFLICT_PAUSE: Duration = Duration::from_millis(200);

/// A write is kept until the watch shows a later version of the object, which settles whether it was stored.
struct Write {
    edit: TaintEdit,
    /// The version that the write is conditional on.
    version: Name,
    /// `None` until the reply.
    forget_at: Option<Time>,
    /// No other write to the object is sent before this time.
    busy_until: Time,
}

#[derive(Default)]
pub struct TaintWriter {
    writes: BTreeMap<(Name, TaintTarget), Write>,
    /// Unsettled writes that a later one has displaced from `writes`. They may still have added a taint.
    displaced: Vec<Write>,
    unanswered: usize,
    /// Kept apart for each operation, because a failed addition must not delay a removal.
    backoffs: BTreeMap<(Name, TaintOp), Backoff>,
    reverts: Reverts,
}

impl Write {
    fn is_unsettled(&self, pass: Pass<'_>) -> bool {
        let present = || pass.fleet.taints_of(&self.edit.node, self.edit.target).map(|(version, _)| version);
        self.forget_at.is_none_or(|at| pass.now < at && present() == Some(&self.version))
    }
}

impl TaintWriter {
    /// Compares our recent writes with what the watch shows now.
    pub fn settle(&mut self, pass: Pass<'_>, outbox: &mut Outbox) {
        self.reverts.detect(pass, outbox);
        self.writes.retain(|_, write| write.is_unsettled(pass));
        self.displaced.retain(|write| write.is_unsettled(pass));
        self.backoffs.retain(|_, backoff| pass.now < backoff.until + Duration::from_mins(10));
    }

    fn check_backoff(&self, node: &Name, op: TaintOp, now: Time) -> Result<(), Refusal> {
        self.backoff(node, op).map_or(Ok(()), |backoff| backoff.check(now))?;
        self.reverts.check_repeat(node, op, now)
    }

    /// Present from a failed write until one succeeds.
    pub fn backoff(&self, node: &Name, op: TaintOp) -> Option<&Backoff> {
        self.backoffs.get(&(node.clone(), op))
    }

    /// The nodes to which no taint may be added yet.
    pub fn failing_additions(&self, now: Time) -> BTreeMap<Name, Refusal> {
        let nodes = self.backoffs.keys().map(|(node, _)| node).chain(self.reverts.nodes());
        nodes.filter_map(|node| Some((node.clone(), self.check_backoff(node, TaintOp::Add, now).err()?))).collect()
    }

    /// The nodes whose taint cannot be relied on to keep evicted pods away.
    pub fn unreliable_taints(&self, now: Time) -> BTreeMap<Name, Refusal> {
        self.reverts
            .nodes()
            .filter_map(|node| Some((node.clone(), self.reverts.check_drain(node, now).err()?)))
            .collect()
    }

    pub fn failed_removal(&self, node: &Name, now: Time) -> Option<Refusal> {
        let failed = self.backoff(node, TaintOp::Remove).map(|backoff| backoff.refusal.clone());
        failed.or_else(|| self.reverts.check_repeat(node, TaintOp::Remove, now).err())
    }

    pub fn is_writing_to(&self, target: TaintTarget) -> bool {
        self.writes.keys().any(|(_, written)| *written == target)
    }

    /// How many more writes may be sent before any is answered.
    pub fn room(&self) -> usize {
        MAX_UNANSWERED.saturating_sub(self.unanswered)
    }

    pub fn is_ready(&self, node: &Name, target: TaintTarget, op: TaintOp, now: Time) -> bool {
        let is_over = |write: &Write| write.forget_at.is_some() && now >= write.busy_until;
        self.writes.get(&(node.clone(), target)).is_none_or(is_over) && self.check_backoff(node, op, now).is_ok()
    }

    /// The taints that may have been added, though the watch does not show them yet.
    pub fn unseen_additions(&self) -> impl Iterator<Item = &TaintEdit> {
        self.writes.values().chain(&self.displaced).map(|write| &write.edit).filter(|edit| edit.op == TaintOp::Add)
    }

    pub fn is_adding(&self) -> bool {
        self.writes.values().any(|write| write.edit.op == TaintOp::Add && write.forget_at.is_none())
    }

    pub fn send(&mut self, edit: TaintEdit, pass: Pass<'_>, outbox: &mut Outbox) {
        let (node, target) = (edit.node.clone(), edit.target);
        let Some((version, taints)) = pass.fleet.taints_of(&node, target) else { return };
        let mut taints = taints.to_vec();
        // If the server altered our last addition, what it stored instead can be recognised by its key alone.
        if edit.op == TaintOp::Add
            && self.backoff(&node, edit.op).is_some_and(|it| it.refusal.is(WriteError::WriteNotStored))
        {
            let is_altered = |old: &Taint| old.has_our_value() && edit.items.iter().any(|new| new.taint.key == old.key);
            taints.retain(|taint| !is_altered(taint));
        }
        edit.apply(&mut taints);
        outbox.requests.push(Request::SetTaints(SetTaints {
            target,
            node: node.clone(),
            version: version.clone(),
            taints,
        }));
        self.reverts.forget_opposite(&edit);
        self.unanswered += 1;
        let write = Write { edit, version: version.clone(), forget_at: None, busy_until: pass.now };
        self.displaced.extend(self.writes.insert((node, target), write));
    }

    pub fn answer(&mut self, request: &SetTaints, outcome: &Outcome, pass: Pass<'_>, outbox: &mut Outbox) {
        let key = (request.node.clone(), request.target);
        let Some(mut write) = self.writes.remove(&key) else { return };
        self.unanswered = self.unanswered.saturating_sub(1);
        write.edit.announce(outcome.result(), outbox);

        write.forget_at = Some(pass.seen_by());
        let backoff_key = (request.node.clone(), write.edit.op);
        let is_altered = matches!(outcome, Outcome::Refused { refusal, .. } if refusal.is(WriteError::WriteNotStored));
        match outcome {
            Outcome::Done => {
                self.reverts.record(&write.edit, &write.version, pass.now);
                write.busy_until = pass.seen_by();
                self.backoffs.remove(&backoff_key);
            }
            Outcome::Conflict => write.busy_until = pass.now + CONFLICT_PAUSE,
            Outcome::Gone | Outcome::Refused { .. } | Outcome::Unknown(_) => {
                let (refusal, retry_after) = outcome.refusal();
                let refusal = if is_altered { refusal } else { WriteError::TaintWriteFailed.because(refusal) };
                let previous = self.backoffs.get(&backoff_key);
                if previous.is_none_or(|previous| previous.refusal.reason != refusal.reason) {
                    let subject = write.edit.subject();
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
