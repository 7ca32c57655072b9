//! Finds the narrowest scope that explains why the brakes are on, which is where an operator should look first.

use std::cmp::Reverse;

use super::{Controller, Disruption, Outage, RevisionReport, ScopeReport};
use crate::{
    config::Handler,
    health::{is_replaced, revision_images},
    model::{Name, Node, Scope, ScopeKind, Selector},
    node::{NodeState, Summary},
};

/// A suggested release names at most this many nodes, so that a person can check them.
const MAX_NAMED_NODES: usize = 5;

impl Controller {
    pub(super) fn outage(&self, scopes: &[ScopeReport], summary: &Summary) -> Option<Outage> {
        // An agent in dry run holds nothing real, so it must not draw attention away from an outage that does.
        let is_dry_run = |it: &ScopeReport| {
            let is_of = |agent: &Name| {
                it.scope == Scope::agent(agent)
                    || it.scope == Scope::cordoned(Some(agent))
                    || it.scope.as_revision().is_some_and(|(own, _)| own == &**agent)
            };
            self.config.agents.iter().any(|agent| !self.config.shares_brakes(it.action, agent) && is_of(&agent.name))
        };
        let held = scopes.iter().filter(|it| it.held && it.state != Disruption::Normal && !is_dry_run(it));
        let worst = held.clone().max_by_key(|it| (it.failing, Reverse(it.total), it.scope.kind))?;
        let action = worst.action;
        let disruption = |scope: &Scope, failing: usize, total: usize| {
            Disruption::of(action, failing, total.max(failing), self.config.threshold(action, scope))
        };

        // A bad revision explains an outage even if it has no brake of its own.
        let counts = self.pipeline.nodes.counts();
        let agents = self.config.agents_with(action).filter(|agent| self.config.shares_brakes(action, agent));
        let revisions = agents.flat_map(|agent| counts.into_iter().flat_map(|counts| counts.revisions(&agent.name)));
        let revisions = revisions.map(|(scope, count)| (scope, count.failing, count.total));
        let revisions =
            revisions.filter(|(scope, failing, total)| disruption(scope, *failing, *total) != Disruption::Normal);
        // A scope explains a wider one if it has most of the failures, and the remaining nodes would be calm.
        let explains = |(_, failing, total): &(Scope, usize, usize)| {
            let (other_failing, other_total) =
                (worst.failing.saturating_sub(*failing), worst.total.saturating_sub(*total));
            worst.scope.kind.is_configured()
                && *failing > other_failing
                && disruption(&worst.scope, other_failing, other_total) == Disruption::Normal
        };
        let figures = |it: &ScopeReport| (it.scope.clone(), it.failing, it.total);
        let narrower = held.map(figures).chain(revisions).filter(explains);
        let (scope, failing, total) =
            narrower.chain([figures(worst)]).min_by_key(|(scope, _, total)| (*total, Reverse(scope.kind)))?;
        let (node_selector, revision) = (self.selector_of(&scope, summary), self.revision_report(&scope));
        Some(Outage { scope, failing, total, node_selector, revision })
    }

    fn selector_of(&self, scope: &Scope, summary: &Summary) -> Option<Selector> {
        let fails_in_scope = |node: &&NodeState| {
            let mut failing = node.agents.iter().filter(|agent| agent.record.is_failure());
            failing.any(|agent| node.scopes(agent, node.cordoned).chain([Scope::fleet()]).any(|own| own == *scope))
        };
        let listed = summary.most_urgent.iter().filter_map(|(.., name)| self.pipeline.nodes.get(name));
        let failing: Vec<_> = listed.filter(fails_in_scope).take(MAX_NAMED_NODES).collect();
        if scope.kind == ScopeKind::Domain && failing.iter().any(|node| node.domains.contains(scope)) {
            let (key, value) =
                scope.name.split_once('=').unwrap_or((self.config.failure_domains.first()?, &scope.name));
            return Some(Selector::one_of(key, [value]));
        }
        let hostnames: Vec<_> = failing.iter().filter_map(|node| node.labels.get(Node::HOSTNAME_LABEL)).collect();
        (!hostnames.is_empty()).then(|| Selector::one_of(Node::HOSTNAME_LABEL, hostnames))
    }

    fn revision_report(&self, scope: &Scope) -> Option<RevisionReport> {
        let (agent, revision) = scope.as_revision()?;
        let Handler::DaemonSet(name) = &self.config.agent(agent)?.handlers.first else { return None };
        let set = self.fleet.daemon_set(name)?;
        Some(RevisionReport {
            daemon_set: name.clone(),
            images: revision_images(set, revision, &self.fleet),
            replaced: is_replaced(set, revision, &self.fleet),
        })
    }
}
