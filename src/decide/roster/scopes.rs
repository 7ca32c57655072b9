//! How many nodes of each scope are failing. A node that changes takes back its old ballot and adds
//! its new one, so an outage of the whole fleet costs no more to count than one node.

use std::{collections::BTreeMap, time::Duration};

use super::{Member, Standing};
use crate::{
    config::{Agent, Config},
    decide::state::{Scope, ScopeKind},
    model::{Action, Name, Time},
};

const SMALLEST_DOMAIN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub failing: usize,
    pub total: usize,
    /// The longest that one of its failures would outlast its agent's return to health.
    pub linger: Duration,
    /// The last startup grace among its failing nodes.
    pub starting_until: Option<Time>,
}

impl Count {
    fn of(standing: &Standing, agent: &Agent) -> Self {
        let record = &standing.record;
        if !record.is_failure() {
            return Self { total: usize::from(record.is_counted()), ..Self::default() };
        }
        Self { failing: 1, total: 1, linger: record.recovery_wait(agent), starting_until: record.grace_ends(agent) }
    }

    /// A node counts once, however many of its agents do.
    fn or(self, other: Self) -> Self {
        Self {
            failing: self.failing.max(other.failing),
            total: self.total.max(other.total),
            linger: self.linger.max(other.linger),
            starting_until: self.starting_until.max(other.starting_until),
        }
    }
}

/// What one node adds to the scopes, and, while it is well, to the summary.
#[derive(PartialEq)]
pub struct Ballot {
    in_scope: bool,
    domains: Vec<Name>,
    /// With the revision, in the configuration's order.
    agents: Vec<(Count, Option<Name>)>,
}

impl Ballot {
    /// A node that is being deleted counts nowhere.
    pub fn of(member: &Member, config: &Config) -> Option<Self> {
        let agents = member.agents.iter().zip(&config.agents);
        let agents = agents.map(|(standing, agent)| (Count::of(standing, agent), standing.revision.clone()));
        (!member.deleting).then(|| Self {
            in_scope: member.in_scope,
            domains: member.domains.clone(),
            agents: agents.collect(),
        })
    }
}

/// A [`Count`] that a node can be taken out of.
#[derive(Debug, Default, PartialEq)]
struct Sum {
    failing: usize,
    total: usize,
    /// How many failing nodes have each value.
    lingers: BTreeMap<Duration, usize>,
    graces: BTreeMap<Option<Time>, usize>,
}

/// 1 adds a node, and -1 takes it out.
type Sign = isize;

/// Changes an entry, which is kept only while it holds something.
fn edit<K: Ord + Clone, V: Default + PartialEq>(map: &mut BTreeMap<K, V>, key: &K, change: impl FnOnce(&mut V)) {
    let value = map.entry(key.clone()).or_default();
    change(value);
    if *value == V::default() {
        map.remove(key);
    }
}

impl Sum {
    fn apply(&mut self, node: Count, sign: Sign) {
        let step = |count: &mut usize| *count = count.saturating_add_signed(sign);
        if node.total > 0 {
            step(&mut self.total);
        }
        if node.failing > 0 {
            step(&mut self.failing);
            edit(&mut self.lingers, &node.linger, step);
            edit(&mut self.graces, &node.starting_until, step);
        }
    }

    fn count(&self) -> Count {
        let linger = self.lingers.keys().next_back().copied().unwrap_or_default();
        let starting_until = self.graces.keys().next_back().copied().flatten();
        Count { failing: self.failing, total: self.total, linger, starting_until }
    }
}

/// For one configuration.
#[derive(Debug, Default, PartialEq)]
pub struct Scopes {
    /// The fleet and the domains, over the agents that have the action.
    nodes: BTreeMap<(Action, Scope), Sum>,
    /// By place in the configuration.
    agents: BTreeMap<usize, Sum>,
    revisions: BTreeMap<usize, BTreeMap<Name, Sum>>,
}

fn has_action(agent: &Agent, action: Action) -> bool {
    match action {
        Action::Taint => agent.taint.is_some(),
        Action::Evict => agent.evict.is_some(),
    }
}

fn scope(kind: ScopeKind, name: &Name) -> Scope {
    Scope { kind, name: name.clone() }
}

impl Scopes {
    pub(super) fn of<'m>(members: impl Iterator<Item = &'m Member>, config: &Config) -> Self {
        let mut scopes = Self::default();
        members.filter_map(|member| Ballot::of(member, config)).for_each(|ballot| scopes.apply(&ballot, 1, config));
        scopes
    }

    pub(super) fn replace(&mut self, old: Option<Ballot>, new: Option<Ballot>, config: &Config) {
        if old != new {
            old.inspect(|old| self.apply(old, -1, config));
            new.inspect(|new| self.apply(new, 1, config));
        }
    }

    fn apply(&mut self, ballot: &Ballot, sign: Sign, config: &Config) {
        for (index, (count, revision)) in ballot.agents.iter().enumerate() {
            let apply = |sum: &mut Sum| sum.apply(*count, sign);
            edit(&mut self.agents, &index, apply);
            if let Some(revision) = revision {
                edit(&mut self.revisions, &index, |revisions| edit(revisions, revision, apply));
            }
        }
        for action in Action::ALL {
            let acting = ballot.agents.iter().zip(&config.agents).filter(|(_, agent)| has_action(agent, action));
            let node = acting.map(|((count, _), _)| *count).fold(Count::default(), Count::or);
            let domains = ballot.domains.iter().map(|name| scope(ScopeKind::Domain, name));
            for scope in domains.chain([scope(ScopeKind::Fleet, &Name::default())]) {
                edit(&mut self.nodes, &(action, scope), |sum| sum.apply(node, sign));
            }
        }
    }

    /// The scopes that the action's brake watches.
    pub fn counts(&self, action: Action, config: &Config) -> BTreeMap<Scope, Count> {
        let mut counts = BTreeMap::from([(scope(ScopeKind::Fleet, &Name::default()), Count::default())]);
        for ((_, scope), sum) in self.nodes.iter().filter(|((of, _), _)| *of == action) {
            if scope.kind == ScopeKind::Fleet || sum.total >= SMALLEST_DOMAIN {
                counts.insert(scope.clone(), sum.count());
            }
        }
        for (index, agent) in config.agents.iter().enumerate().filter(|(_, agent)| has_action(agent, action)) {
            let whole = self.agents.get(&index).map(Sum::count).unwrap_or_default();
            counts.insert(scope(ScopeKind::Agent, &agent.name), whole);
            let several = self.revisions.get(&index).filter(|all| action == Action::Evict && all.len() > 1);
            let revisions = several.into_iter().flatten();
            counts.extend(revisions.map(|(name, sum)| (scope(ScopeKind::Revision, name), sum.count())));
        }
        counts
    }
}
