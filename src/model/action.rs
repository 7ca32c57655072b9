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
    Evict,
}

impl Action {
    pub const ALL: [Action; 2] = [Action::Taint, Action::Evict];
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
