//! What operators write: pauses, releases and resets.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{Action, Name, Scope, Selector, Time, Uid};

/// The controller only reads these, except that it drops expired pauses and restores what was lost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controls {
    /// Annotation `fleetwarden.io/paused`, which is all that the first release reads and writes. It repeats the notes
    /// of `pauses`. Any other value was set directly, and is one more unnamed pause.
    pub paused: Option<String>,
    pub pauses: Vec<Pause>,
    pub releases: Vec<Release>,
    /// Only the latest few, oldest first.
    pub resets: Vec<Reset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// A plain `resume` ends only the pauses that have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Name>,
    /// `None` means every action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    pub reason: String,
    /// `at` and `by` are unknown if the annotation was set directly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Pause {
    /// The longest reason for a pause or a release.
    pub const MAX_REASON_BYTES: usize = 1024;

    pub fn holds(&self, action: Action) -> bool {
        self.action.is_none_or(|own| own == action)
    }

    /// Whether it holds every action until a person resumes, as `cleanup` needs.
    pub fn is_plain(&self) -> bool {
        self.id.is_none() && self.action.is_none() && self.until.is_none()
    }

    /// The value of the annotation for these pauses. It is part of the stored format, so it must never change.
    pub fn note_of(pauses: &[Self]) -> Option<String> {
        // The time makes each note unique, so an earlier pause's acknowledgement cannot pass for this one's.
        let note = |Self { at, reason, .. }: &Self| at.map_or_else(|| reason.clone(), |at| format!("{at}: {reason}"));
        (!pauses.is_empty()).then(|| pauses.iter().map(note).collect::<Vec<_>>().join("; "))
    }
}

impl Controls {
    /// Every pause, expired ones too. Removing the annotation ends the unnamed ones, as it always has.
    pub fn all_pauses(&self) -> Vec<Pause> {
        let listed = self.pauses.iter().filter(|pause| pause.id.is_some() || self.paused.is_some()).cloned();
        let direct = self.paused.as_ref().filter(|_| self.paused != Pause::note_of(&self.pauses)).map(|note| Pause {
            reason: note[..note.floor_char_boundary(Pause::MAX_REASON_BYTES)].into(),
            ..Pause::default()
        });
        listed.chain(direct).collect()
    }

    pub fn pauses_at(&self, now: Time) -> Vec<Pause> {
        let mut pauses = self.all_pauses();
        pauses.retain(|pause| pause.until.is_none_or(|until| now < until));
        pauses
    }

    pub fn set_pauses(&mut self, pauses: Vec<Pause>) {
        (self.paused, self.pauses) = (Pause::note_of(&pauses), pauses);
    }

    /// Drops the pauses that have ended, and puts the annotation back if somebody has removed it from under a named
    /// pause. Returns whether that changed anything.
    pub fn tidy(&mut self, now: Time) -> bool {
        let in_force = self.pauses_at(now);
        let is_untidy = in_force.len() < self.all_pauses().len() || (self.paused.is_none() && !self.pauses.is_empty());
        if is_untidy {
            self.set_pauses(in_force);
        }
        is_untidy
    }

    pub fn releases_at(&self, now: Time) -> Vec<Release> {
        self.releases.iter().filter(|release| now < release.until).cloned().collect()
    }
}

/// Overrides brakes for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    #[serde(flatten)]
    pub target: Released,
    /// `None` means every action but repairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    pub until: Time,
    pub reason: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Released {
    /// These nodes pass every brake.
    Nodes { nodes: Selector },
    /// One brake. With no name, it is every brake of that kind.
    Brake(Scope),
}

impl Release {
    fn is_for(&self, action: Action) -> bool {
        // A drain waits for the restart before it.
        self.action
            .map_or(action != Action::Repair, |own| own == action || (own, action) == (Action::Evict, Action::Restart))
    }

    pub fn covers(&self, action: Action, scope: &Scope) -> bool {
        let Released::Brake(own) = &self.target else { return false };
        self.is_for(action) && own.kind == scope.kind && (own.name.is_empty() || own.name == scope.name)
    }

    /// The nodes that it lets past every brake of this action.
    pub fn nodes(&self, action: Action) -> Option<&Selector> {
        match &self.target {
            Released::Nodes { nodes } if self.is_for(action) => Some(nodes),
            _ => None,
        }
    }
}

/// Makes the controller forget what happened before `at`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reset {
    #[serde(flatten)]
    pub target: ResetTarget,
    /// No two resets have the same time.
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ResetTarget {
    /// The node's restarts, repair steps, relapses and remembered resources.
    Node { node: Name, uid: Uid },
    /// The failures that hold the agent's steps.
    Agent { agent: Name },
}

impl fmt::Display for ResetTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node { node, .. } => write!(f, "node {node}"),
            Self::Agent { agent } => write!(f, "agent {agent}"),
        }
    }
}

impl fmt::Display for Released {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes { nodes } => write!(f, "nodes {nodes}"),
            Self::Brake(scope) => scope.fmt(f),
        }
    }
}

/// Writes each part that is known. The reason comes last, because a long text is cut at its end.
fn describe(f: &mut fmt::Formatter<'_>, parts: [Option<String>; 4], reason: &str) -> fmt::Result {
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { f.write_str(reason) } else { write!(f, "{}: {reason}", parts.join(", ")) }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.id.as_ref().map(|id| format!("id {id}")),
            self.action.map(|action| format!("{action} only")),
            self.by.as_ref().map(|user| format!("by {user}")),
            self.until.map(|until| format!("until {}", until.whole_seconds())),
        ];
        describe(f, parts, &self.reason)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            Some(self.target.to_string()),
            self.action.map(|action| format!("{action} only")),
            self.by.as_ref().map(|user| format!("by {user}")),
            Some(format!("until {}", self.until.whole_seconds())),
        ];
        describe(f, parts, &self.reason)
    }
}
