//! Remembers the taints that we added and removed, to notice another writer that reverts them.

use std::{collections::BTreeMap, time::Duration};

use super::edit::TaintEdit;
use crate::{
    model::{Name, Refusal, Taint, TaintTarget, Time, Uid, WriteError},
    pass::{Backoff, Notice, Outbox, Pass, RevertCount, Subject, TaintOp},
};

/// Longer than the longest back-off, so that a writer that keeps reverting never resets the back-off.
const REMEMBER_FOR: Duration = Duration::from_mins(30);
/// How long a taint that keeps being removed must stay on the node before pods are evicted for it.
const MUST_STAY_FOR: Duration = Duration::from_mins(1);

/// Our last successful write of one taint.
struct Change {
    node: Uid,
    target: TaintTarget,
    taint: Taint,
    op: TaintOp,
    /// When the change was written, or found reverted.
    at: Time,
    /// The version that the write replaced. Any other version shows the write, or what came after it.
    /// It is `None` once the write has been found reverted.
    replaced: Option<Name>,
    revert_count: RevertCount,
}

#[derive(Default)]
pub struct Reverts {
    by_node: BTreeMap<Name, Vec<Change>>,
}

impl Reverts {
    /// Call before each write. Our own change must not be taken for another writer's.
    pub fn forget_opposite(&mut self, edit: &TaintEdit) {
        if let Some(changes) = self.by_node.get_mut(&edit.node) {
            changes.retain(|change| {
                change.op == edit.op || edit.items.iter().all(|item| item.taint.key != change.taint.key)
            });
        }
    }

    pub fn record(&mut self, edit: &TaintEdit, replaced: &Name, now: Time) {
        let changes = self.by_node.entry(edit.node.clone()).or_default();
        for item in &edit.items {
            let earlier = changes.iter().position(|it| it.target == edit.target && it.taint.is_same(&item.taint));
            let revert_count = earlier.map(|index| changes.swap_remove(index).revert_count).unwrap_or_default();
            let (node, taint, replaced) = (edit.uid.clone(), item.taint.clone(), Some(replaced.clone()));
            changes.push(Change { node, target: edit.target, taint, op: edit.op, at: now, replaced, revert_count });
        }
    }

    pub fn detect(&mut self, pass: Pass<'_>, outbox: &mut Outbox) {
        self.by_node.retain(|name, changes| {
            let Some(node) = pass.fleet.node(name) else { return false };
            changes.retain(|change| change.node == node.uid && pass.now < change.at + REMEMBER_FOR);
            for change in changes.iter_mut().filter(|change| change.is_reverted(name, pass)) {
                let how = if change.op == TaintOp::Add {
                    "is removed after we add it"
                } else {
                    "is put back after we lift it"
                };
                let refusal = WriteError::WriteUndone
                    .because(format_args!("taint {} on the {} {how}", change.taint, change.target));
                (change.at, change.replaced) = (pass.now, None);
                if change.revert_count.note(refusal.clone(), pass.now) {
                    let subject = Subject::Node { name: name.clone(), uid: node.uid.clone() };
                    outbox.notify_limited(|| Notice::warning(subject, &refusal));
                }
            }
            !changes.is_empty()
        });
    }

    /// The nodes on which another writer has reverted a write more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        let is_disputed = |changes: &[Change]| changes.iter().any(|change| change.revert_count.backoff().is_some());
        self.by_node.iter().filter(move |(_, changes)| is_disputed(changes)).map(|(node, _)| node)
    }

    /// Whether this kind of write to the node may be repeated yet.
    pub fn check_repeat(&self, node: &Name, op: TaintOp, now: Time) -> Result<(), Refusal> {
        self.disputed(node, op).try_for_each(|(_, backoff)| backoff.check(now))
    }

    /// Pods that leave under a taint which is about to be removed could come straight back.
    pub fn check_drain(&self, node: &Name, now: Time) -> Result<(), Refusal> {
        let is_fresh = |change: &Change| change.replaced.is_some() && now < change.at + MUST_STAY_FOR;
        let fresh = self.disputed(node, TaintOp::Add).find(|(change, _)| is_fresh(change));
        fresh.map_or(Ok(()), |(_, backoff)| Err(backoff.refusal.clone()))
    }

    fn disputed(&self, node: &Name, op: TaintOp) -> impl Iterator<Item = (&Change, &Backoff)> {
        let changes = self.by_node.get(node).into_iter().flatten().filter(move |change| change.op == op);
        changes.filter_map(|change| Some((change, change.revert_count.backoff()?)))
    }
}

impl Change {
    fn is_reverted(&self, node: &str, pass: Pass<'_>) -> bool {
        let Some((version, taints)) = pass.fleet.taints_of(node, self.target) else { return false };
        let present = taints.iter().find(|taint| taint.is_same(&self.taint));
        self.replaced.as_ref().is_some_and(|replaced| replaced != version)
            && match self.op {
                TaintOp::Add => present.is_none_or(|taint| taint.time_added.is_none()),
                TaintOp::Remove => present.is_some(),
            }
    }
}
