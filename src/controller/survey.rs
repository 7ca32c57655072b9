//! A controller that looks at a snapshot once and acts on nothing, for `explain` and the preflight.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use super::{Controller, Report, ScopeReport};
use crate::{
    config::Config,
    model::{Action, Kind, Name, Object, Time},
    node::{NodeFit, NodeState},
    pass::Pass,
    policy::{Cap, Policy, Restrictions, Usage, brake},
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
    pub fn adopt_policy(&mut self, leader: Option<&Report>, now: Time) {
        let restrictions = |action| leader.map(|report| restrictions(action, report, &self.config)).unwrap_or_default();
        self.pipeline.policy = Policy { taint: restrictions(Action::Taint), evict: restrictions(Action::Evict) };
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

fn restrictions(action: Action, report: &Report, config: &Config) -> Restrictions {
    let (queue, threshold) = (report.queue(action), config.limits(action).disruption_threshold);
    let hold = |it: &ScopeReport| {
        (it.scope.clone(), brake::refusal(&it.scope, it.state, (it.failing, it.total), it.cooling_until, threshold))
    };
    Restrictions {
        holds: queue.holds.clone(),
        brakes: report.scopes.iter().filter(|it| it.action == action && it.held).map(hold).collect(),
        cap: Cap { fleet: Usage::new(action, queue.cap_used, queue.cap_limit), ..Cap::default() },
        // The report has these for single nodes only.
        failing_writes: Default::default(),
        throttled: false,
    }
}
