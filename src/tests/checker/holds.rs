//! Promises 1 and 5: the holds under which no new taint or eviction may be sent.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Checker, Observed, Violation,
    facts::{is_claimed, pods_of},
    promise,
};
use crate::{
    config::{Agent, Config, Handler},
    model::{Action, Fleet, Node, Scope, ScopeKind, Time},
    sim::cluster::controllers::REVISION_LABEL,
};

const CORDONED: &str = "cordoned";

fn scope(kind: ScopeKind, name: &str) -> Scope {
    Scope { kind, name: name.into() }
}

fn does(agent: &Agent, action: Action) -> bool {
    if action == Action::Taint { agent.taint.is_some() } else { agent.evict.is_some() }
}

fn domains<'a>(config: &'a Config, node: &'a Node) -> impl Iterator<Item = Scope> + 'a {
    config.failure_domains.iter().filter_map(|key| {
        let value = node.labels.get(key)?;
        let name = if config.failure_domains.len() > 1 { &format!("{key}={value}") } else { value };
        Some(scope(ScopeKind::Domain, name))
    })
}

/// The revision that a node runs, if it has exactly one pod of the agent and that pod is not terminating.
fn revision(agent: &Agent, fleet: &Fleet, node: &Node) -> Option<Scope> {
    let Handler::DaemonSet(name) = &agent.handler else { return None };
    let mut pods = pods_of(fleet.daemon_set(name)?, fleet, node);
    let pod = pods.next().filter(|pod| pod.is_active() && pods.next().is_none())?;
    Some(scope(ScopeKind::Revision, &format!("{}/{}", agent.name, pod.labels.get(REVISION_LABEL)?)))
}

#[derive(Default)]
struct Count {
    /// A lower bound on the failing nodes.
    failing: usize,
    /// With `at_least`, the bounds on the number of nodes in the scope.
    at_most: usize,
    at_least: usize,
}

impl Count {
    fn add(&mut self, failing: bool, surely_counts: bool) {
        self.failing += usize::from(failing);
        self.at_least += usize::from(surely_counts);
        self.at_most += 1;
    }
}

pub(super) fn disrupted_scopes(config: &Config, observed: &Observed) -> Vec<(Action, Scope)> {
    let mut disrupted = Vec::new();
    for action in Action::ALL {
        let mut counts: BTreeMap<Scope, Count> = BTreeMap::new();
        let mut between_revisions = 0;
        for node in observed.fleet.nodes().filter(|node| !node.deleting) {
            let known = &observed.nodes[&node.name];
            let agents = config.agents.iter().zip(&known.agents).filter(|(one, _)| does(one, action));
            let (mut failing, mut failing_cordoned, mut surely_counts, mut may_count) = (false, false, false, false);
            for (agent, history) in agents {
                let unknown =
                    matches!(&agent.handler, Handler::DaemonSet(set) if observed.fleet.daemon_set(set).is_none());
                let is_expected = history.healthy.is_some() || history.may_be_failing;
                may_count |= unknown || is_expected;
                if !is_expected {
                    continue;
                }
                let (sure, fails) = (history.healthy.is_some() && !history.may_be_starting, history.is_unexcused);
                (failing, surely_counts) = (failing || fails, surely_counts || sure);
                failing_cordoned |= history.failing && history.cordon_came_first;
                counts.entry(scope(ScopeKind::Agent, &agent.name)).or_default().add(fails, sure);
                if action == Action::Evict && matches!(agent.handler, Handler::DaemonSet(_)) {
                    match revision(agent, &observed.fleet, node) {
                        Some(revision) => counts.entry(revision).or_default().add(fails, sure),
                        None => between_revisions += 1,
                    }
                }
            }
            for scope in domains(config, node).chain([scope(ScopeKind::Fleet, "")]).filter(|_| may_count) {
                counts.entry(scope).or_default().add(failing, surely_counts);
            }
            if may_count && known.was_ever_cordoned {
                counts.entry(scope(ScopeKind::Domain, CORDONED)).or_default().add(failing_cordoned, failing_cordoned);
            }
        }
        let threshold = match action {
            Action::Taint => config.taint.disruption_threshold.as_f64(),
            Action::Evict => config.evict.disruption_threshold.as_f64(),
        };
        for (scope, Count { failing, at_most, at_least }) in &counts {
            let (applies, total) = match scope.kind {
                ScopeKind::Fleet | ScopeKind::Agent => (true, *at_most),
                ScopeKind::Domain | ScopeKind::Pool => (*at_least >= 3, *at_most),
                ScopeKind::Revision => {
                    let is_sibling = |other: &Scope| {
                        other.kind == scope.kind && other.name.split('/').next() == scope.name.split('/').next()
                    };
                    let running = counts.iter().filter(|(other, count)| is_sibling(other) && count.at_least > 0);
                    (running.count() > 1, at_most + between_revisions)
                }
            };
            let full = *failing == total && *failing >= if action == Action::Taint { 2 } else { 1 };
            let partial =
                (*failing >= 3 && *failing as f64 / total as f64 > threshold + 1e-9) || (*failing, total) == (2, 3);
            if applies && (full || partial) {
                disrupted.push((action, scope.clone()));
            }
        }
    }
    disrupted
}

impl Checker {
    pub(super) fn note_holds(&mut self, observed: &mut Observed, now: Time) {
        if !observed.leads(now) || observed.has_stale_watch(&self.config(), now) {
            observed.last_standby_or_stale = now;
            return;
        }
        self.disrupted.extend(observed.disrupted.iter().map(|held| (held.clone(), now)));
        let released = |scope| {
            observed.releases.iter().any(|release| release.until >= now && release.covers(Action::Taint, scope))
        };
        let scopes: BTreeSet<Scope> =
            self.disrupted.keys().map(|(_, scope)| scope).filter(|scope| released(scope)).cloned().collect();
        self.disrupted.retain(|(_, scope), _| !scopes.contains(scope));
    }

    /// When the last hold on the whole queue can have ended. An edit may have shortened the cooldown.
    pub(super) fn open_from(&self, observed: &Observed, action: Action) -> Time {
        let braked = self.disrupted.get(&(action, scope(ScopeKind::Fleet, ""))).copied().unwrap_or_default();
        let since = observed.last_standby_or_stale.max(braked);
        since + self.configs_since(since).map(|config| config.cooldown).min().unwrap_or_default()
    }

    pub(super) fn check_queue_open(&self, observed: &Observed, action: Action, now: Time) -> Result<(), Violation> {
        promise!(1, now, !observed.paused, "{action} while paused");
        promise!(1, now, !observed.has_stale_watch(&self.config(), now), "{action} with a stale watch");
        let cooling_down = self
            .configs_since(observed.last_standby_or_stale)
            .all(|config| now < observed.last_standby_or_stale + config.cooldown);
        promise!(5, now, !cooling_down, "{action} within a cooldown of taking the lead, or of a stale watch");
        promise!(1, now, now >= self.open_from(observed, action), "{action} under the fleet's brake");
        self.check_scope_open(action, &scope(ScopeKind::Fleet, ""), now)
    }

    fn check_scope_open(&self, action: Action, scope: &Scope, now: Time) -> Result<(), Violation> {
        let disrupted = self.disrupted.get(&(action, scope.clone()));
        let held = disrupted.is_some_and(|at| now == *at || now < *at + self.config().cooldown);
        promise!(1, now, !held, "{action} under the brake of {scope}");
        Ok(())
    }

    pub(super) fn check_node_open<'a>(
        &self,
        observed: &Observed,
        action: Action,
        node: &Node,
        agents: impl IntoIterator<Item = &'a Agent>,
        now: Time,
    ) -> Result<(), Violation> {
        self.check_queue_open(observed, action, now)?;
        let may_act = !node.is_unreachable() && !node.deleting && !is_claimed(node);
        promise!(1, now, may_act, "{action} on {}, which is unreachable, deleting or claimed", node.name);
        let config = self.config();
        let cordoned = |agent: &Agent| {
            let mut histories = config.agents.iter().zip(&observed.nodes[&node.name].agents);
            let came_first = histories.any(|(one, history)| one.name == agent.name && history.cordon_came_first);
            (came_first && does(agent, action)).then(|| scope(ScopeKind::Domain, CORDONED))
        };
        let own = agents.into_iter().flat_map(|agent| {
            [Some(scope(ScopeKind::Agent, &agent.name)), revision(agent, &observed.fleet, node), cordoned(agent)]
        });
        domains(&config, node).chain(own.flatten()).try_for_each(|scope| self.check_scope_open(action, &scope, now))
    }
}
