//! One planned write: the taints to add to one object, or to remove from it.

use crate::{
    model::{Mode, Name, Taint, TaintTarget, Uid},
    node::{AgentId, NodeState},
    pass::{Attempt, Notice, Outbox, Subject, TaintOp, WriteResult},
};

pub struct TaintEdit {
    pub node: Name,
    pub uid: Uid,
    pub target: TaintTarget,
    pub op: TaintOp,
    pub mode: Mode,
    pub items: Vec<Item>,
}

#[derive(Clone)]
pub struct Item {
    /// Empty for an orphaned taint.
    pub agent: AgentId,
    pub target: TaintTarget,
    pub taint: Taint,
    pub why: String,
    pub mode: Mode,
}

impl TaintEdit {
    /// One edit for each of the node's objects and each mode that has any of the items.
    pub fn group(node: &NodeState, op: TaintOp, items: Vec<Item>) -> impl Iterator<Item = Self> {
        let groups = TaintTarget::ALL.into_iter().flat_map(|target| Mode::ALL.map(|mode| (target, mode)));
        groups.filter_map(move |(target, mode)| {
            let items: Vec<_> = items.iter().filter(|it| (it.target, it.mode) == (target, mode)).cloned().collect();
            (!items.is_empty()).then(|| Self {
                node: node.name.clone(),
                uid: node.uid.clone(),
                target,
                op,
                mode,
                items,
            })
        })
    }

    /// An addition replaces the taint that a node registered with, which gives that taint a `timeAdded`.
    pub fn apply(&self, taints: &mut Vec<Taint>) {
        taints.retain(|taint| !taint.has_our_value() || !self.items.iter().any(|item| item.taint.is_same(taint)));
        if self.op == TaintOp::Add {
            taints.extend(self.items.iter().map(|item| item.taint.clone()));
        }
    }

    pub fn subject(&self) -> Subject {
        Subject::Node { name: self.node.clone(), uid: self.uid.clone() }
    }

    pub fn announce(&self, result: WriteResult, outbox: &mut Outbox) {
        for Item { agent, target, taint, why, .. } in &self.items {
            outbox.attempts.push(Attempt::Taint { agent: agent.clone(), op: self.op, result });
            let (reason, verb) = match (self.op, result) {
                (TaintOp::Add, WriteResult::Success) => ("Tainted", "added"),
                (TaintOp::Add, WriteResult::DryRun) => ("WouldTaint", "dry run: would add"),
                (TaintOp::Remove, WriteResult::Success) => ("Untainted", "removed"),
                (TaintOp::Remove, WriteResult::DryRun) => ("WouldUntaint", "dry run: would remove"),
                _ => continue,
            };
            let message = format!("{verb} taint {taint} on the {target}: {why}");
            outbox.notices.push(Notice { subject: self.subject(), warning: self.op == TaintOp::Add, reason, message });
        }
    }
}
