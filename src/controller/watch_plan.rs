//! What the core asks of the watches.

use std::time::Duration;

use super::Controller;
use crate::{
    config::Config,
    model::{Kind, TaintTarget},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatchPlan {
    /// A quiet watch is renewed after half of this time.
    pub stale_after: Duration,
    /// How often the state ConfigMap has gone back in time. Each time, every kind is listed again.
    pub restores: u64,
    /// In the order of [`Kind::OPTIONAL`].
    optional: [Need; Kind::OPTIONAL.len()],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Nothing is done without this kind.
    Required,
    /// The configuration does not use this kind, but an earlier one may have left taints on it.
    IfAllowed,
    None,
}

impl WatchPlan {
    /// For the time before there is a [`Controller`] to ask.
    pub fn new(stale_after: Duration) -> Self {
        Self { stale_after, restores: 0, optional: Kind::OPTIONAL.map(|_| Need::None) }
    }

    pub fn need(&self, kind: Kind) -> Need {
        Kind::OPTIONAL
            .iter()
            .position(|optional| *optional == kind)
            .map_or(Need::Required, |index| self.optional[index])
    }
}

impl Default for WatchPlan {
    fn default() -> Self {
        Self::new(Config::default().stale_after)
    }
}

impl Controller {
    pub fn watch_plan(&self) -> WatchPlan {
        let need = |kind| match kind {
            _ if self.config.needs(kind) => Need::Required,
            Kind::CustomNodeResource if self.may_have_custom_node_taints() => Need::IfAllowed,
            _ => Need::None,
        };
        WatchPlan {
            stale_after: self.config.stale_after,
            restores: self.store.restores(),
            optional: Kind::OPTIONAL.map(need),
        }
    }

    fn may_have_custom_node_taints(&self) -> bool {
        if !self.tracker.is_listed(Kind::CustomNodeResource) {
            return !self.custom_nodes_clean;
        }
        let carriers = self.fleet.nodes().filter_map(|node| self.fleet.custom_node(&node.name));
        !self.is_synced()
            || self.pipeline.tainter.writer.is_writing_to(TaintTarget::CustomNodeResource)
            || carriers.flat_map(|carrier| &carrier.taints).any(|taint| self.config.owns_taint(taint))
    }
}
