//! The cases that the checker has judged in a run, by which a test knows that its seeds prove something about each.

use super::levels::Level;
use crate::{
    config::Config,
    model::{Action, ScopeKind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reached {
    /// A node got the action under a rate or cap of this level.
    Limit(Action, ScopeKind),
    /// A removal took the last pod that a PodUnavailableBudget could spare.
    BudgetWithWebhook,
    BudgetWithoutWebhook,
    /// A pod was removed, and only agents with this key in `evict.pods` justified that.
    UsingResource,
    OnlyUnready,
    MigrationJob,
}

impl Reached {
    pub fn every_case() -> impl Iterator<Item = Self> {
        let levels = [ScopeKind::Fleet, ScopeKind::Pool, ScopeKind::Agent];
        let limits = Action::ALL.into_iter().flat_map(move |action| levels.map(|level| Self::Limit(action, level)));
        limits.chain([
            Self::BudgetWithWebhook,
            Self::BudgetWithoutWebhook,
            Self::UsingResource,
            Self::OnlyUnready,
            Self::MigrationJob,
        ])
    }

    pub(super) fn limit(config: &Config, action: Action, level: &Level) -> Option<Self> {
        let keys = level.keys(config, action);
        let kind = match level {
            Level::Fleet => ScopeKind::Fleet,
            Level::Pool(_) => ScopeKind::Pool,
            Level::Agent(_) => ScopeKind::Agent,
        };
        let is_limited = keys.rate.is_some() || keys.burst.is_some() || keys.at_once.or(keys.hourly).is_some();
        is_limited.then_some(Self::Limit(action, kind))
    }
}
