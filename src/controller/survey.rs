//! A controller that looks at a snapshot once and acts on nothing, for `explain` and the preflight.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use super::{CapReport, Controller, Disruption, QueueReport, Report, ScopeReport};
use crate::{
    config::Config,
    model::{Action, Kind, Mode, Name, Object, Scope, Time},
    node::{NodeFit, NodeState},
    pass::Pass,
    policy::{BrakesOn, Cap, Caps, Policy, Restrictions, brake},
    state::Release,
};

impl Controller {
    /// A leader past its cooldown that has seen exactly these objects, and has made one pass.
    pub fn survey(config: Arc<Config>, objects: impl IntoIterator<Item = Object>, now: Time) -> Self {
        let mut controller = Self::new(config, Name::default(), now);
        controller.fleet = objects.into_iter().collect();
        Kind::iter().for_each(|kind| controller.tracker.listed(kind, &controller.config, now));
        controller.tracker.lead(Some(now + Duration::MAX), now);
        controller.tracker.skip_cooldown();
        controller.store.assume_owned();
        controller.sync(now);
        controller
    }

    /// Makes later verdicts rest on the leader's holds, brakes and caps, or on none if there is no leader. A survey of
    /// one node has a fleet of one, so its own brakes and caps are meaningless.
    pub fn adopt_policy(&mut self, leader: Option<&Report>, releases: &[Release], now: Time) {
        let policy = |report| policy(report, releases, &self.config, now);
        self.pipeline.policy = leader.map(policy).unwrap_or_default();
        let pass = Pass { config: &self.config, fleet: &self.fleet, now };
        self.pipeline.nodes.activate_all(pass).for_each(NodeState::clear_blocked);
    }

    pub fn node(&self, name: &str) -> Option<&NodeState> {
        self.pipeline.nodes.get(name)
    }

    /// How many nodes the next pass visits.
    #[cfg(test)]
    pub fn active_nodes(&self) -> usize {
        self.pipeline.nodes.active().count()
    }

    pub fn node_fit(&self, now: Time) -> NodeFit<'_> {
        NodeFit::new(&self.pipeline.nodes, Pass { config: &self.config, fleet: &self.fleet, now })
    }
}

fn policy(report: &Report, releases: &[Release], config: &Config, now: Time) -> Policy {
    let is_braked = |it: &&ScopeReport| it.state != Disruption::Normal || it.cooling_until.is_some();
    let braked = report.scopes.iter().filter(is_braked).map(|it| {
        let threshold = config.threshold(it.action, &it.scope);
        let why = brake::refusal(&it.scope, it.state, (it.failing, it.total), it.cooling_until, threshold);
        (it.action, it.scope.clone(), why)
    });
    let (braked, mut policy) = (Vec::from_iter(braked), Policy::default());
    for (action, queue) in report.queues() {
        // The report has failing writes and obstacles for single nodes only.
        *policy.of_mut(action) = Restrictions {
            holds: queue.holds.clone(),
            brakes: BrakesOn::new(action, &braked, releases),
            closed: Restrictions::closed_levels(action, config, now),
            caps: caps(action, queue, report),
            ..Restrictions::default()
        };
    }
    policy
}

/// The report has each level's cap in one mode only, which stands in for both.
fn caps(action: Action, queue: &QueueReport, report: &Report) -> Caps {
    let levels = report.levels.iter().filter(|level| level.action == action).map(|it| (it.scope.clone(), it.caps()));
    let mut caps = BTreeMap::new();
    for (scope, reported) in levels.chain([(Scope::fleet(), queue.caps())]) {
        for (&kind, CapReport { used, limit }) in action.caps().iter().zip(reported) {
            caps.extend(Mode::ALL.map(|mode| ((kind, mode, scope.clone()), Cap::new(action, kind, used, limit))));
        }
    }
    Caps(caps)
}
