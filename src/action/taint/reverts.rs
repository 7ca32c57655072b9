//! Remembers the taints that we added and lifted, to notice another writer that undoes them.

use std::{collections::BTreeMap, time::Duration};

use super::writer::Edit;
use crate::{
    model::{Name, NodeWait, Refusal, Taint, TaintTarget, Time, Uid},
    pass::{
        Notice, Outbox, Pass, Subject, TaintOp,
        backoff::{Backoff, RevertCount},
    },
};

/// Longer than the longest back-off, so that a lasting dispute never starts again from the shortest.
const REMEMBER_FOR: Duration = Duration::from_mins(30);
/// How long a disputed taint must stay on before pods are evicted for it.
const PROBATION: Duration = Duration::from_mins(1);

/// Our last successful write of one taint.
struct Change {
    node: Uid,
    target: TaintTarget,
    taint: Taint,
    op: TaintOp,
    /// When it was written, or found undone.
    at: Time,
    /// The version that the write replaced: any other shows the write or what came after it.
    /// `None` once the write has been found undone.
    replaced: Option<Name>,
    revert_count: RevertCount,
}

#[derive(Default)]
pub struct Reverts {
    by_node: BTreeMap<Name, Vec<Change>>,
}

impl Reverts {
    /// Call before each write. Our own change must not be taken for another writer's.
    pub fn forget_opposite(&mut self, node: &Name, edit: &Edit) {
        if let Some(changes) = self.by_node.get_mut(node) {
            changes.retain(|change| {
                change.op == edit.op || edit.items.iter().all(|item| item.taint.key != change.taint.key)
            });
        }
    }

    pub fn record(&mut self, node: &Name, uid: &Uid, edit: &Edit, replaced: &Name, now: Time) {
        let changes = self.by_node.entry(node.clone()).or_default();
        for item in &edit.items {
            let earlier = changes.iter().position(|it| it.target == edit.target && it.taint.is_same(&item.taint));
            let revert_count = earlier.map(|index| changes.swap_remove(index).revert_count).unwrap_or_default();
            let (node, taint, replaced) = (uid.clone(), item.taint.clone(), Some(replaced.clone()));
            changes.push(Change { node, target: edit.target, taint, op: edit.op, at: now, replaced, revert_count });
        }
    }

    pub fn review(&mut self, pass: Pass<'_>, outbox: &mut Outbox) {
        self.by_node.retain(|name, changes| {
            let Some(node) = pass.fleet.node(name) else { return false };
            changes.retain(|change| change.node == node.uid && pass.now < change.at + REMEMBER_FOR);
            for change in changes.iter_mut().filter(|change| change.is_undone(name, pass)) {
                let how = if change.op == TaintOp::Add {
                    "is removed after we add it"
                } else {
                    "is put back after we lift it"
                };
                let refusal = NodeWait::WriteUndone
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

    /// Whether this kind of write to the node may be repeated yet.
    pub fn check_repeat(&self, node: &Name, op: TaintOp, now: Time) -> Result<(), Refusal> {
        self.disputed(node, op).try_for_each(|(_, backoff)| backoff.check(now))
    }

    /// Pods that leave under a taint which is about to be removed could come straight back.
    pub fn check_drain(&self, node: &Name, now: Time) -> Result<(), Refusal> {
        let is_fresh = |change: &Change| change.replaced.is_some() && now < change.at + PROBATION;
        let fresh = self.disputed(node, TaintOp::Add).find(|(change, _)| is_fresh(change));
        fresh.map_or(Ok(()), |(_, backoff)| Err(backoff.refusal.clone()))
    }

    fn disputed(&self, node: &Name, op: TaintOp) -> impl Iterator<Item = (&Change, &Backoff)> {
        let changes = self.by_node.get(node).into_iter().flatten().filter(move |change| change.op == op);
        changes.filter_map(|change| Some((change, change.revert_count.backoff()?)))
    }
}

impl Change {
    fn is_undone(&self, node: &str, pass: Pass<'_>) -> bool {
        let Some((version, taints)) = pass.fleet.taints_of(node, self.target) else { return false };
        let present = taints.iter().find(|taint| taint.is_same(&self.taint));
        self.replaced.as_ref().is_some_and(|replaced| replaced != version)
            && match self.op {
                TaintOp::Add => present.is_none_or(|taint| taint.time_added.is_none()),
                TaintOp::Remove => present.is_some(),
            }
    }
}
