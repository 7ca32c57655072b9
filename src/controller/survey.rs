//! A controller that looks at a snapshot once and acts on nothing, for `explain` and the preflight.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use super::{Controller, Disruption, Report, ScopeReport};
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
    let braked = |action| {
        let is_braked = |it: &&ScopeReport| it.state != Disruption::Normal || it.cooling_until.is_some();
        report.scopes.iter().filter(move |it| it.action == action).filter(is_braked).map(move |it| {
            let threshold = config.threshold(action, &it.scope);
            (it.scope.clone(), brake::refusal(&it.scope, it.state, (it.failing, it.total), it.cooling_until, threshold))
        })
    };
    let [taint, evict] = Action::ALL.map(|action| Restrictions {
        holds: report.queue(action).holds.clone(),
        brakes: BrakesOn::new(action, braked(action), releases),
        closed: Restrictions::closed_levels(action, config, now),
        caps: caps(action, report),
        // The report has these for single nodes only.
        failing_writes: Default::default(),
        throttled: false,
    });
    Policy { taint, evict, taint_brakes_on_drains: BrakesOn::new(Action::Evict, braked(Action::Taint), releases) }
}

/// The report has each level's cap in one mode only, which stands in for both.
fn caps(action: Action, report: &Report) -> Caps {
    let queue = report.queue(action);
    let levels = report.levels.iter().filter(|level| level.action == action);
    let all = levels.map(|it| (it.scope.clone(), it.cap_used, it.cap_limit));
    let all = all.chain([(Scope::fleet(), queue.cap_used, queue.cap_limit)]);
    let in_both_modes = |(scope, used, limit): (Scope, _, _)| {
        Mode::ALL.map(|mode| ((mode, scope.clone()), Cap::new(action, used, limit)))
    };
    Caps(all.flat_map(in_both_modes).collect())
}
