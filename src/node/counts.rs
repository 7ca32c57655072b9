//! How many nodes of each scope are failing. A node that changes takes back its old ballot and adds
//! its new one, so an outage of the whole fleet costs no more to count than one node.

use std::{collections::BTreeMap, time::Duration};

use super::{AgentState, NodeState, Presence};
use crate::{
    config::{Agent, Config},
    model::{Action, Name, Time, claim::Maintenance},
    state::{Scope, ScopeKind},
};

const SMALLEST_DOMAIN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub failing: usize,
    pub total: usize,
    /// Nodes that are left out of the total because somebody else is working on them.
    excused: usize,
    /// The longest that one of its failures would outlast its agent's return to health.
    pub linger: Duration,
    /// The last startup grace among its failing nodes.
    pub starting_until: Option<Time>,
}

impl Count {
    /// What one agent adds to its node's usual scopes, and what it adds to those of the cordoned nodes.
    fn of(member: &NodeState, standing: &AgentState, agent: &Agent) -> [Self; 2] {
        let (record, nothing) = (&standing.record, Self::default());
        let excused = Self { excused: 1, ..nothing };
        if record.is_failure() {
            let (linger, starting_until) = (record.recovery_wait(agent), record.grace_ends(agent));
            let failing = Self { failing: 1, total: 1, excused: 0, linger, starting_until };
            return match record.excuse {
                Maintenance::None => [failing, nothing],
                Maintenance::Cordoned => [excused, failing],
                Maintenance::Claimed => [excused, nothing],
            };
        }
        let healthy = match member.claim {
            _ if !record.is_counted() => nothing,
            Some(_) => excused,
            None => Self { total: 1, ..nothing },
        };
        [healthy, if member.cordoned { healthy } else { nothing }]
    }

    /// Whether a domain with this count has a brake. Marking its healthy nodes must not end a hold.
    fn is_large_enough(&self) -> bool {
        self.total >= SMALLEST_DOMAIN || (self.failing >= 2 && self.total + self.excused >= SMALLEST_DOMAIN)
    }

    /// A node counts once, however many of its agents do.
    fn or(self, other: Self) -> Self {
        Self {
            failing: self.failing.max(other.failing),
            total: self.total.max(other.total),
            excused: self.excused.max(other.excused),
            linger: self.linger.max(other.linger),
            starting_until: self.starting_until.max(other.starting_until),
        }
    }
}

/// What one node adds to the scopes, and, while it is well, to the summary.
#[derive(PartialEq)]
pub struct Contribution {
    in_scope: bool,
    presence: Presence,
    claimed_by: Option<&'static str>,
    domains: Vec<Name>,
    /// In the configuration's order. It is empty for a node that counts nowhere.
    agents: Vec<AgentContribution>,
}

#[derive(PartialEq)]
struct AgentContribution {
    usual: Count,
    among_cordoned: Count,
    revision: Option<Name>,
}

impl Contribution {
    pub fn of(member: &NodeState, config: &Config) -> Self {
        let of_agent = |(standing, agent): (&AgentState, &Agent)| {
            let [usual, among_cordoned] = Count::of(member, standing, agent);
            AgentContribution { usual, among_cordoned, revision: standing.revision.clone() }
        };
        let agents = member.agents.iter().zip(&config.agents).filter(|_| member.presence == Presence::Present);
        Self {
            in_scope: member.in_scope,
            presence: member.presence,
            claimed_by: member.claim.map(|claim| claim.system),
            domains: member.domains.clone(),
            agents: agents.map(of_agent).collect(),
        }
    }
}

/// A [`Count`] that a node can be taken out of.
#[derive(Debug, Default, PartialEq)]
struct Sum {
    failing: usize,
    total: usize,
    excused: usize,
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
        } else if node.excused > 0 {
            step(&mut self.excused);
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
        Count { failing: self.failing, total: self.total, excused: self.excused, linger, starting_until }
    }
}

/// For one configuration.
#[derive(Debug, Default, PartialEq)]
pub struct Scopes {
    /// The fleet and the domains, over the agents that have the action.
    nodes: BTreeMap<(Action, Scope), Sum>,
    /// By place in the configuration.
    agents: BTreeMap<usize, Sum>,
    cordoned_agents: BTreeMap<usize, Sum>,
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
    pub(super) fn of<'m>(members: impl Iterator<Item = &'m NodeState>, config: &Config) -> Self {
        let mut scopes = Self::default();
        members.for_each(|member| scopes.apply(&Contribution::of(member, config), 1, config));
        scopes
    }

    pub(super) fn replace(&mut self, old: Option<Contribution>, new: Option<Contribution>, config: &Config) {
        if old != new {
            old.inspect(|old| self.apply(old, -1, config));
            new.inspect(|new| self.apply(new, 1, config));
        }
    }

    fn apply(&mut self, ballot: &Contribution, sign: Sign, config: &Config) {
        for (index, AgentContribution { usual, among_cordoned, revision }) in ballot.agents.iter().enumerate() {
            let apply = |sum: &mut Sum| sum.apply(*usual, sign);
            edit(&mut self.agents, &index, apply);
            edit(&mut self.cordoned_agents, &index, |sum| sum.apply(*among_cordoned, sign));
            if let Some(revision) = revision {
                edit(&mut self.revisions, &index, |revisions| edit(revisions, revision, apply));
            }
        }
        for action in Action::ALL {
            let of_node = |count: fn(&AgentContribution) -> Count| {
                let acting = ballot.agents.iter().zip(&config.agents).filter(|(_, agent)| has_action(agent, action));
                acting.map(|(ballot, _)| count(ballot)).fold(Count::default(), Count::or)
            };
            let (usual, among_cordoned) = (of_node(|it| it.usual), of_node(|it| it.among_cordoned));
            let domains = ballot.domains.iter().map(|name| scope(ScopeKind::Domain, name));
            for scope in domains.chain([scope(ScopeKind::Fleet, &Name::default())]) {
                edit(&mut self.nodes, &(action, scope), |sum| sum.apply(usual, sign));
            }
            if among_cordoned != Count::default() {
                edit(&mut self.nodes, &(action, Scope::cordoned(None)), |sum| sum.apply(among_cordoned, sign));
            }
        }
    }

    /// The scopes that the action's brake watches.
    pub fn counts(&self, action: Action, config: &Config) -> BTreeMap<Scope, Count> {
        let mut counts = BTreeMap::from([(scope(ScopeKind::Fleet, &Name::default()), Count::default())]);
        for ((_, scope), sum) in self.nodes.iter().filter(|((of, _), _)| *of == action) {
            if scope.kind == ScopeKind::Fleet || sum.count().is_large_enough() {
                counts.insert(scope.clone(), sum.count());
            }
        }
        for (index, agent) in config.agents.iter().enumerate().filter(|(_, agent)| has_action(agent, action)) {
            let whole = self.agents.get(&index).map(Sum::count).unwrap_or_default();
            counts.insert(scope(ScopeKind::Agent, &agent.name), whole);
            // An agent that runs on every cordoned node needs no second brake with the same figures.
            let all_cordoned = counts.get(&Scope::cordoned(None)).map(|count| count.total);
            let cordoned = self.cordoned_agents.get(&index).map(Sum::count);
            let cordoned = cordoned.filter(|count| count.is_large_enough() && Some(count.total) != all_cordoned);
            counts.extend(cordoned.map(|count| (Scope::cordoned(Some(&agent.name)), count)));
            let several = self.revisions.get(&index).filter(|all| action == Action::Evict && all.len() > 1);
            let revisions = several.into_iter().flatten();
            counts.extend(revisions.map(|(name, sum)| (scope(ScopeKind::Revision, name), sum.count())));
        }
        counts
    }
}
