//! One thing that the preflight found.

use std::fmt::Display;

use serde::Serialize;

/// A message names at most this many objects, and counts the rest.
const MAX_NAMES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// The configuration would not do what it says, or would do harm.
    Problem,
    /// The finding may be what the user intends.
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
pub enum Check {
    MissingDaemonSet,
    MatchesNothing,
    UnreachableLimit,
    BrakeOn,
    LockOut,
    NoCustomNodeResource,
    MisleadsAutoscaler,
    OverlappingBudgets,
    BlockingBudget,
    PodsStay,
    NowhereToGo,
    MissingRight,
    StepRefused,
    PlaceholderRefused,
    NotChecked,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub check: Check,
    pub message: String,
    pub remedy: String,
}

impl Check {
    pub fn found(self, severity: Severity, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { severity, check: self, message: message.into(), remedy: remedy.into() }
    }

    pub fn problem(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.found(Severity::Problem, message, remedy)
    }

    pub fn warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.found(Severity::Warning, message, remedy)
    }
}

/// `a, b, c and 4 more`.
pub fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let first: Vec<String> = names.by_ref().take(MAX_NAMES).map(|name| name.to_string()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
