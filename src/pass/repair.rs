//! The requests of restarts and repairs. Each can be sent again without harm.

use std::time::Duration;

use serde_json::Value;

use super::Recheck;
use crate::model::{
    Name, Node, Object, ObjectName, Uid,
    repair::{Mark, ObjectRef, RepairRecord, StepObject},
};

#[derive(Clone, Debug, PartialEq)]
pub struct RepairRequest {
    pub node: Name,
    pub uid: Uid,
    /// The Node's resourceVersion, on which every change of the Node is conditional.
    pub version: Name,
    pub op: RepairOp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RepairOp {
    Write(NodeWrite),
    /// Answered with [`RepairAnswer::Objects`].
    Recheck(Recheck),
    /// Deletes exactly this pod of an agent.
    RestartPod(ObjectName, Uid),
    /// Sends a step, unless it is already there. Labels are part of a [`NodeWrite`] instead.
    Send(StepCall),
    /// Asks whether the API server would accept the step and its removal, and changes nothing.
    Probe(StepCall),
    /// Answered with [`RepairAnswer::Report`].
    Read(StepObject),
    /// Tells a medik8s remediator that its time is up.
    TimeOut(StepObject),
    /// Removes the step's object and Lease, or its condition. What is missing or somebody else's is left alone.
    Undo(Mark),
}

/// One patch of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeWrite {
    pub record: RepairRecord,
    pub cordon: Cordon,
    /// `None` removes a label.
    pub labels: Vec<(Name, Option<Name>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cordon {
    #[default]
    Unchanged,
    /// Cordons the node, and notes that the cordon is ours.
    Add,
    /// Uncordons the node, and removes that note.
    Lift,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepCall {
    pub mark: Mark,
    /// Present exactly when the mark is an object.
    pub source: Option<ObjectSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ObjectSource {
    Manifest(Value),
    Template { template: ObjectRef, lease_for: Duration },
}

#[derive(Clone, Debug, PartialEq)]
pub enum RepairAnswer {
    Done,
    Objects(Vec<Object>),
    Report(StepReport),
}

/// What a step's object says of its repairer's work.
#[derive(Clone, Debug, PartialEq)]
pub enum StepReport {
    /// There is no such object of ours.
    Absent,
    Working,
    Done,
    Failed(Name),
}

impl RepairRequest {
    pub fn new(node: &Node, op: RepairOp) -> Self {
        Self { node: node.name.clone(), uid: node.uid.clone(), version: node.version.clone(), op }
    }
}

impl RepairOp {
    /// Whether the request makes a repair step take effect.
    pub fn is_step(&self) -> bool {
        match self {
            Self::Send(_) => true,
            Self::Write(NodeWrite { record, labels, .. }) => record.current.as_ref().is_some_and(|current| {
                let Mark::Labels(changes) = &current.mark else { return false };
                changes.iter().any(|change| labels.contains(&(change.key.clone(), Some(change.value.clone()))))
            }),
            _ => false,
        }
    }

    pub fn changes_node(&self) -> bool {
        match self {
            Self::Write(_) => true,
            Self::Send(StepCall { mark, .. }) | Self::Undo(mark) => mark.object().is_none(),
            Self::Recheck(_) | Self::RestartPod(..) | Self::Probe(_) | Self::Read(_) | Self::TimeOut(_) => false,
        }
    }
}
