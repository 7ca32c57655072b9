//! Sets of nodes that have a brake or limits of their own.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::Name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ScopeKind {
    Fleet,
    Agent,
    Pool,
    Domain,
    Revision,
}

impl ScopeKind {
    /// Whether the configuration lists these scopes. There are few of those, and can be thousands of the others.
    pub fn is_configured(self) -> bool {
        matches!(self, Self::Fleet | Self::Agent | Self::Pool)
    }
}

/// The name is empty for the fleet, and `AGENT/HASH` for a revision. For a domain it is the label's value, or
/// `KEY=VALUE` if several `failureDomains` are set. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scope {
    #[serde(rename = "scope")]
    pub kind: ScopeKind,
    #[serde(default)]
    pub name: Name,
}

impl Scope {
    pub fn new(kind: ScopeKind, name: impl Into<Name>) -> Self {
        Self { kind, name: name.into() }
    }

    pub fn fleet() -> Self {
        Self::new(ScopeKind::Fleet, Name::default())
    }

    pub fn agent(name: &Name) -> Self {
        Self::new(ScopeKind::Agent, name.clone())
    }

    pub fn pool(name: &Name) -> Self {
        Self::new(ScopeKind::Pool, name.clone())
    }

    /// The domain of the nodes that were cordoned before they failed, over all agents or for one.
    pub fn cordoned(agent: Option<&str>) -> Self {
        let name = agent.map_or("cordoned".into(), |agent| format!("cordoned/{agent}").into());
        Self { kind: ScopeKind::Domain, name }
    }

    /// The three levels whose limits an agent's action must pass on a node of this pool.
    pub fn levels(pool: Option<&Name>, agent: &Name) -> impl Iterator<Item = Self> + Clone + use<> {
        [Some(Self::fleet()), pool.map(Self::pool), Some(Self::agent(agent))].into_iter().flatten()
    }

    /// The agent and the hash of a revision.
    pub fn as_revision(&self) -> Option<(&str, &str)> {
        self.name.split_once('/').filter(|_| self.kind == ScopeKind::Revision)
    }

    /// Words that end a sentence about a level's limit.
    pub fn place(&self) -> String {
        match self.kind {
            ScopeKind::Fleet => "in the fleet".into(),
            ScopeKind::Agent => format!("for agent {}", self.name),
            kind => format!("in {kind} {}", self.name),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() { self.kind.fmt(f) } else { write!(f, "{}/{}", self.kind, self.name) }
    }
}
