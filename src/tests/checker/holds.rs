//! Promises 1 and 5: the holds under which no new action may be sent.

use std::collections::BTreeMap;

use super::{
    Checker, Observed, Violation,
    facts::{is_claimed, pods_of},
    kubernetes::{is_active, is_unreachable, selects},
    levels::{self, Level, is_wholly_dry_run, pool_of},
    promise,
    windows::is_within,
};
use crate::{
    config::{Agent, Config, Handler},
    model::{Action, Fleet, Labels, Name, Node, Scope, ScopeKind, Time},
    sim::cluster::controllers::REVISION_LABEL,
    state::{Release, Released},
};

const CORDONED: &str = "cordoned";

fn scope(kind: ScopeKind, name: &str) -> Scope {
    Scope { kind, name: name.into() }
}

fn does(agent: &Agent, action: Action) -> bool {
    match action {
        Action::Taint => agent.taint.is_some(),
        Action::Restart => agent.restart.is_some(),
        Action::Evict => agent.evict.is_some(),
        Action::Repair => agent.repair.is_some(),
    }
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
    let Handler::DaemonSet(name) = &agent.handlers.first else { return None };
    let mut pods = pods_of(fleet.daemon_set(name)?, fleet, node);
    let pod = pods.next().filter(|pod| is_active(pod) && pods.next().is_none())?;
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

fn threshold(config: &Config, action: Action, scope: &Scope) -> f64 {
    let fleet = Level::Fleet.keys(config, action).threshold;
    let own = match scope.kind {
        ScopeKind::Fleet | ScopeKind::Domain => None,
        ScopeKind::Pool => {
            config.pools.iter().find(|it| it.name == scope.name).and_then(|it| levels::of_pool(it, action).threshold)
        }
        ScopeKind::Agent | ScopeKind::Revision => {
            let agent = Level::Agent(scope.name.split('/').next().unwrap_or_default().into());
            agent.keys(config, action).threshold.min(fleet)
        }
    };
    own.or(fleet).map_or(0.0, |share| share.as_f64())
}

/// What the releases that are in force for this action let through.
fn released(observed: &Observed, action: Action, now: Time) -> impl Iterator<Item = &Released> {
    let applies = move |release: &&Release| {
        release.until >= now
            && release.action.map_or(action != Action::Repair, |own| {
                own == action || (own == Action::Evict && action == Action::Restart)
            })
    };
    observed.releases.iter().filter(applies).map(|release| &release.target)
}

fn is_node_released(observed: &Observed, action: Action, node: &Node, now: Time) -> bool {
    released(observed, action, now).any(|it| matches!(it, Released::Nodes { nodes } if selects(nodes, &node.labels)))
}

/// Why one of these levels lets no node through now.
pub(super) fn closure(config: &Config, action: Action, levels: &[Level], now: Time) -> Option<String> {
    levels.iter().find_map(|level| {
        let keys = level.keys(config, action);
        let why = match (keys.dry_run, is_within(&keys.windows, now), keys.rate) {
            (true, ..) => "is in dry run",
            (_, false, _) => "is outside its windows",
            (.., Some(0.0)) => "has a rate of zero",
            _ => return None,
        };
        Some(format!("{level:?} {why}"))
    })
}

/// `labels` are all that each node has had.
pub(super) fn disrupted_scopes(
    config: &Config,
    observed: &Observed,
    labels: &BTreeMap<Name, Vec<Labels>>,
) -> Vec<(Action, Scope)> {
    let mut disrupted = Vec::new();
    let has_failure = |action: &Action| {
        let mut histories = observed.nodes.values().flat_map(|known| config.agents.iter().zip(&known.agents));
        histories.any(|(agent, history)| history.failing && does(agent, *action))
    };
    for action in Action::ALL.into_iter().filter(has_failure) {
        let mut counts: BTreeMap<Scope, Count> = BTreeMap::new();
        let mut between_revisions = 0;
        for node in observed.fleet.nodes().filter(|node| !node.deleting) {
            let known = &observed.nodes[&node.name];
            let agents = config.agents.iter().zip(&known.agents).filter(|(one, _)| does(one, action));
            let (mut failing, mut failing_cordoned, mut surely_counts, mut may_count) = (false, false, false, false);
            for (agent, history) in agents {
                let unknown = matches!(&agent.handlers.first, Handler::DaemonSet(set) if observed.fleet.daemon_set(set).is_none());
                let is_expected = history.healthy.is_some() || history.may_be_failing;
                may_count |= unknown || is_expected;
                if !is_expected {
                    continue;
                }
                let (sure, fails) = (history.healthy.is_some() && !history.may_be_starting, history.is_unexcused);
                if !is_wholly_dry_run(agent) {
                    (failing, surely_counts) = (failing || fails, surely_counts || sure);
                    failing_cordoned |= history.failing && history.cordon_came_first;
                }
                counts.entry(scope(ScopeKind::Agent, &agent.name)).or_default().add(fails, sure);
                let brakes_revisions = action != Action::Taint || levels::of_agent(agent, action).threshold.is_some();
                if brakes_revisions && matches!(agent.handlers.first, Handler::DaemonSet(_)) {
                    match revision(agent, &observed.fleet, node) {
                        Some(revision) => counts.entry(revision).or_default().add(fails, sure),
                        None => between_revisions += 1,
                    }
                }
            }
            for scope in domains(config, node).chain([scope(ScopeKind::Fleet, "")]).filter(|_| may_count) {
                counts.entry(scope).or_default().add(failing, surely_counts);
            }
            for pool in config.pools.iter().filter(|_| may_count) {
                let is_member = pool_of(config, &node.labels) == Some(pool);
                if labels[&node.name].iter().any(|labels| selects(&pool.node_selector, labels)) {
                    let count = counts.entry(scope(ScopeKind::Pool, &pool.name)).or_default();
                    count.add(is_member && failing, is_member && surely_counts);
                }
            }
            if may_count && known.was_ever_cordoned {
                counts.entry(scope(ScopeKind::Domain, CORDONED)).or_default().add(failing_cordoned, failing_cordoned);
            }
        }
        for (scope, Count { failing, at_most, at_least }) in counts.iter().filter(|(_, count)| count.failing > 0) {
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
            let threshold = threshold(config, action, scope);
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
        for action in Action::ALL {
            for target in released(observed, action, now) {
                match target {
                    Released::Nodes { .. } => drop(self.nodes_released.insert(action, now)),
                    Released::Brake(Scope { kind, name }) => self.disrupted.retain(|(of, scope), _| {
                        (*of, scope.kind) != (action, *kind) || !(name.is_empty() || *name == scope.name)
                    }),
                }
            }
        }
    }

    fn fleet_disrupted_at(&self, action: Action) -> Time {
        self.disrupted.get(&(action, scope(ScopeKind::Fleet, ""))).copied().unwrap_or_default()
    }

    /// An edit may have shortened the cooldown.
    fn cooled_down(&self, since: Time) -> Time {
        since + self.configs_since(since).map(|config| config.cooldown).min().unwrap_or_default()
    }

    /// When the last hold that emptied the queue's buckets can have ended.
    pub(super) fn open_from(&self, observed: &Observed, action: Action) -> Time {
        let braked = Some(self.fleet_disrupted_at(action)).filter(|at| Some(at) > self.nodes_released.get(&action));
        self.cooled_down(observed.last_standby_or_stale.max(braked.unwrap_or_default()))
    }

    /// `node` is the one that is acted on, if the replica knows it.
    pub(super) fn check_queue_open(
        &self,
        observed: &Observed,
        action: Action,
        node: Option<&Node>,
        now: Time,
    ) -> Result<(), Violation> {
        let mut pauses = observed.pauses.iter();
        let paused = pauses.any(|it| it.action.unwrap_or(action) == action && now < it.until.unwrap_or(Time::NEVER));
        promise!(1, now, !paused, "{action} while paused");
        promise!(1, now, !observed.has_stale_watch(&self.config(), now), "{action} with a stale watch");
        let has_cooled = now >= self.cooled_down(observed.last_standby_or_stale);
        promise!(5, now, has_cooled, "{action} within a cooldown of taking the lead, or of a stale watch");
        if node.is_some_and(|node| is_node_released(observed, action, node, now)) {
            return Ok(());
        }
        promise!(1, now, now >= self.cooled_down(self.fleet_disrupted_at(action)), "{action} under the fleet's brake");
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
        self.check_queue_open(observed, action, Some(node), now)?;
        let may_be_our_doing = action == Action::Repair && self.has_had_step(node);
        let may_act = (!is_unreachable(node) || may_be_our_doing) && !node.deleting && !is_claimed(node);
        promise!(1, now, may_act, "{action} on {}, which is unreachable, deleting or claimed", node.name);
        if is_node_released(observed, action, node, now) {
            return Ok(());
        }
        let config = self.config();
        let cordoned = |agent: &Agent| {
            let mut histories = config.agents.iter().zip(&observed.nodes[&node.name].agents);
            let came_first = histories.any(|(one, history)| one.name == agent.name && history.cordon_came_first);
            (came_first && does(agent, action)).then(|| scope(ScopeKind::Domain, CORDONED))
        };
        let own = agents.into_iter().filter(|agent| !is_wholly_dry_run(agent)).flat_map(|agent| {
            [Some(scope(ScopeKind::Agent, &agent.name)), revision(agent, &observed.fleet, node), cordoned(agent)]
        });
        let pool = pool_of(&config, &node.labels).map(|pool| scope(ScopeKind::Pool, &pool.name));
        domains(&config, node)
            .chain(pool)
            .chain(own.flatten())
            .try_for_each(|scope| self.check_scope_open(action, &scope, now))
    }
}
