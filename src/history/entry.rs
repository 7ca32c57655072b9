//! The entries of the history. This is a stored format: add fields with defaults, and never rename one.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// A failure is written when it begins and again when it ends, or only once if both are in one batch.
    Failure(Failure),
    Event(Event),
    /// Written by each new leader, on each new day and after an outage. The end of a failure may fall in a time with no leader, and its
    /// start in a day that the ring has dropped.
    Checkpoint(Checkpoint),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub start: Time,
    pub node: Name,
    pub agent: Name,
    /// When the agent became healthy for good. `None` while it is failing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Time>,
    /// No leader recorded the end, which was at `end` or earlier.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub end_is_bound: bool,
    pub cause: Name,
}

/// An action, a hold, a long wait or an operator's change. The reason and the message are those of its Kubernetes Event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// As `namespace/name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Name>,
    pub reason: Name,
    pub message: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub at: Time,
    pub open: Vec<Failure>,
    /// `open` has every failure that had not ended.
    pub is_whole: bool,
}

impl Event {
    /// The reason of an action or an eviction that has waited long.
    pub const WAITING: &str = "Waiting";
}

impl Entry {
    /// Whether an outage multiplies such entries by the size of the fleet. Our actions are paced, so it does not
    /// multiply them. Where room is short, these entries are left out first.
    pub fn is_bulk(&self) -> bool {
        match self {
            Self::Failure(_) => true,
            Self::Event(event) => &*event.reason == Event::WAITING,
            Self::Checkpoint(_) => false,
        }
    }
}

/// One write. The leader sends one at a time, and sends its entries again if the write may have failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub at: Time,
    pub entries: Vec<Entry>,
    /// How many entries found no room in the leader's queue.
    pub omitted: usize,
}
