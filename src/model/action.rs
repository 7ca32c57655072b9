//! What the controller can do to a node.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// The variants are in the order in which a failure meets them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumString, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Taint,
    Restart,
    Evict,
    Repair,
}

impl Action {
    pub const ALL: [Action; 4] = [Action::Taint, Action::Restart, Action::Evict, Action::Repair];

    /// Whether the first release knows the action. These two are reported even if no agent has them.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Taint | Self::Evict)
    }

    /// The actions whose brakes can hold this one.
    pub fn brakes(self) -> &'static [Self] {
        match self {
            Self::Taint => &[Self::Taint],
            Self::Restart => &[Self::Restart, Self::Evict, Self::Taint],
            Self::Evict => &[Self::Evict, Self::Taint],
            Self::Repair => &[Self::Repair, Self::Evict, Self::Taint],
        }
    }

    pub fn caps(self) -> &'static [CapKind] {
        match self {
            Self::Taint => &[CapKind::AtOnce],
            Self::Restart => &[],
            Self::Evict => &[CapKind::Hourly],
            Self::Repair => &[CapKind::AtOnce, CapKind::Hourly],
        }
    }
}

/// What a cap counts. It displays as its configuration key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum CapKind {
    #[strum(serialize = "maxNodes")]
    AtOnce,
    #[strum(serialize = "maxNodesPerHour")]
    Hourly,
}

/// Whether an action is carried out, or only reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Live,
    DryRun,
}

impl Mode {
    pub const ALL: [Mode; 2] = [Mode::Live, Mode::DryRun];

    pub fn dry_if(is_dry_run: bool) -> Self {
        if is_dry_run { Self::DryRun } else { Self::Live }
    }

    pub fn is_dry_run(self) -> bool {
        self == Self::DryRun
    }

    /// Whether what is done in this mode counts towards the limits of `other`. A dry run spends no real limit.
    pub fn counts_towards(self, other: Self) -> bool {
        self <= other
    }
}
