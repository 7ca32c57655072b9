//! What a pass hands to the edge: requests to send, notices to publish and writes to count.

use strum::{Display, IntoStaticStr};

use super::{Outcome, Request};
use crate::{
    history::Failure,
    model::{Name, ObjectName, Pod, Reason, Refusal, RequestError, Uid, repair::StepResult},
};

/// A change worth a log line, and an Event on its subject. The core bounds their rate.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub subject: Subject,
    pub warning: bool,
    /// CamelCase: what happened, or a [`Reason`](crate::model::Reason).
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn warning(subject: Subject, refusal: &Refusal) -> Self {
        Self { subject, warning: true, reason: refusal.reason.name(), message: refusal.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    /// The controller's own Events go on the state ConfigMap.
    Controller,
    Node {
        name: Name,
        uid: Uid,
    },
    Pod {
        name: ObjectName,
        uid: Uid,
        node: Option<Name>,
    },
    Job {
        name: ObjectName,
        uid: Uid,
    },
    Budget {
        name: ObjectName,
        uid: Uid,
    },
}

impl From<&Pod> for Subject {
    fn from(pod: &Pod) -> Self {
        Self::Pod { name: pod.name.clone(), uid: pod.uid.clone(), node: pod.node.clone() }
    }
}

/// One attempted write, for the counters. `agent` is empty for a requested eviction or an orphaned taint.
#[derive(Clone, Debug, PartialEq)]
pub enum Attempt {
    Taint {
        agent: Name,
        op: TaintOp,
        result: WriteResult,
    },
    Eviction {
        agent: Name,
        result: WriteResult,
    },
    Restart {
        agent: Name,
        result: WriteResult,
    },
    /// The sending of a repair step.
    Step {
        agent: Name,
        step: Name,
        result: WriteResult,
    },
    StepEnded {
        agent: Name,
        step: Name,
        result: StepResult,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum TaintOp {
    Add,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum WriteResult {
    Success,
    DryRun,
    Conflict,
    Gone,
    Refused,
    Throttled,
    Error,
    Unknown,
}

impl Outcome {
    pub fn result(&self) -> WriteResult {
        match self {
            Self::Done => WriteResult::Success,
            Self::Gone => WriteResult::Gone,
            Self::Conflict => WriteResult::Conflict,
            Self::Unknown(_) => WriteResult::Unknown,
            Self::Refused { refusal, .. } => match refusal.reason {
                Reason::RequestError(RequestError::Throttled) => WriteResult::Throttled,
                Reason::RequestError(RequestError::ApiError) => WriteResult::Error,
                _ => WriteResult::Refused,
            },
        }
    }
}

/// What the stages leave for the edge.
#[derive(Debug, Default)]
pub struct Outbox {
    pub requests: Vec<Request>,
    pub notices: Vec<Notice>,
    pub attempts: Vec<Attempt>,
    /// The failures that have begun or ended, for the history.
    pub failures: Vec<Failure>,
    /// The notices of [`Self::notify_or_record`] that only the history gets.
    pub unpublished: Vec<Notice>,
    /// How many more notices [`Self::notify_limited`] accepts.
    pub allowance: usize,
    /// How many notices it has dropped.
    pub withheld: usize,
}

impl Outbox {
    /// Like [`Self::notify_limited`], for a notice that the history must have in any case.
    pub fn notify_or_record(&mut self, notice: Notice) {
        self.unpublished.extend((self.allowance == 0).then(|| notice.clone()));
        self.notify_limited(|| notice);
    }

    /// Adds a notice of a kind that an outage could multiply by the size of the fleet, unless the allowance is spent.
    /// Notices of our own actions need no such limit, because the queues already bound them.
    pub fn notify_limited(&mut self, notice: impl FnOnce() -> Notice) {
        if self.allowance == 0 {
            self.withheld += 1;
        } else {
            self.allowance -= 1;
            self.notices.push(notice());
        }
    }
}
