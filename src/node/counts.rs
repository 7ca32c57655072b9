//! How many nodes of each scope are failing, which is what the brake needs to know.
//!
//! When a node changes, its old contribution is subtracted and its new one added, so no pass counts the whole fleet.

use std::{collections::BTreeMap, time::Duration};

use super::{
    agent::{AgentId, AgentState},
    state::{NodeState, Presence},
};
use crate::{
    config::Config,
    model::{Action, Time, claim::Maintenance},
    state::{Scope, ScopeKind},
};

const SMALLEST_DOMAIN: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub failing: usize,
    pub total: usize,
    /// Nodes that are left out of the total because somebody else is working on them.
    in_maintenance: usize,
    /// The longest recovery that one of these failures needs.
    pub recovery_wait: Duration,
    /// When the last startup grace among the failing nodes ends.
    pub starting_until: Option<Time>,
}

impl Count {
    /// What one agent adds to its node's usual scopes, and what it adds to those of the cordoned nodes.
    fn of(node: &NodeState, agent: &AgentState) -> [Self; 2] {
        let (record, nothing) = (&agent.record, Self::default());
        let in_maintenance = Self { in_maintenance: 1, ..nothing };
        if record.is_failure() {
            let (recovery_wait, starting_until) =
                (record.recovery_wait(&agent.config), record.grace_ends(&agent.config));
            let failing = Self { failing: 1, total: 1, in_maintenance: 0, recovery_wait, starting_until };
            return match record.maintenance_before {
                Maintenance::None => [failing, nothing],
                Maintenance::Cordoned => [in_maintenance, failing],
                Maintenance::Claimed => [in_maintenance, nothing],
            };
        }
        let healthy = match node.claim {
            _ if !record.is_counted() => nothing,
            Some(_) => in_maintenance,
            None => Self { total: 1, ..nothing },
        };
        [healthy, if node.cordoned { healthy } else { nothing }]
    }

    /// Whether a domain with this count has a brake. Maintenance on the domain's healthy nodes must not end a hold.
    fn is_large_enough(&self) -> bool {
        self.total >= SMALLEST_DOMAIN || (self.failing >= 2 && self.total + self.in_maintenance >= SMALLEST_DOMAIN)
    }

    /// A node counts once, however many of its agents do.
    fn or(self, other: Self) -> Self {
        Self {
            failing: self.failing.max(other.failing),
            total: self.total.max(other.total),
            in_maintenance: self.in_maintenance.max(other.in_maintenance),
            recovery_wait: self.recovery_wait.max(other.recovery_wait),
            starting_until: self.starting_until.max(other.starting_until),
        }
    }
}

/// What one node adds to the scopes. For a node that is not troubled, it also has all that the summary reads.
#[derive(PartialEq)]
pub struct Contribution {
    in_scope: bool,
    presence: Presence,
    claimed_by: Option<&'static str>,
    domains: Vec<Scope>,
    /// Empty for a node that is not `Present`.
    agents: Vec<AgentContribution>,
}

#[derive(PartialEq)]
struct AgentContribution {
    id: AgentId,
    /// The agent's actions. The fleet's and the domains' brakes for an action count only the agents that have it.
    actions: [Option<Action>; Action::ALL.len()],
    usual: Count,
    among_cordoned: Count,
    revision: Option<Scope>,
}

impl Contribution {
    pub fn of(node: &NodeState) -> Self {
        let of_agent = |agent: &AgentState| {
            let [usual, among_cordoned] = Count::of(node, agent);
            let actions = Action::ALL.map(|action| agent.config.has(action).then_some(action));
            AgentContribution {
                id: agent.id().clone(),
                actions,
                usual,
                among_cordoned,
                revision: agent.revision.clone(),
            }
        };
        Self {
            in_scope: node.in_scope,
            presence: node.presence,
            claimed_by: node.claim.map(|claim| claim.system),
            domains: node.domains.clone(),
            agents: node.agents.iter().filter(|_| node.presence == Presence::Present).map(of_agent).collect(),
        }
    }
}

/// A sum of [`Count`]s, from which a node can be subtracted again.
#[derive(Debug, Default, PartialEq)]
struct Sum {
    failing: usize,
    total: usize,
    in_maintenance: usize,
    /// How many failing nodes have each value.
    recovery_waits: BTreeMap<Duration, usize>,
    graces: BTreeMap<Option<Time>, usize>,
}

/// 1 adds a node, and -1 takes it out.
type Sign = isize;

/// Changes an entry of the map, and removes the entry if that leaves it empty.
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
        } else if node.in_maintenance > 0 {
            step(&mut self.in_maintenance);
        }
        if node.failing > 0 {
            step(&mut self.failing);
            edit(&mut self.recovery_waits, &node.recovery_wait, step);
            edit(&mut self.graces, &node.starting_until, step);
        }
    }

    fn count(&self) -> Count {
        let recovery_wait = self.recovery_waits.keys().next_back().copied().unwrap_or_default();
        let starting_until = self.graces.keys().next_back().copied().flatten();
        Count {
            failing: self.failing,
            total: self.total,
            in_maintenance: self.in_maintenance,
            recovery_wait,
            starting_until,
        }
    }
}

/// Valid for one configuration only.
#[derive(Debug, Default, PartialEq)]
pub struct ScopeCounts {
    /// The fleet and the domains, over the agents that have the action.
    nodes: BTreeMap<(Action, Scope), Sum>,
    agents: BTreeMap<AgentId, AgentSums>,
}

#[derive(Debug, Default, PartialEq)]
struct AgentSums {
    usual: Sum,
    among_cordoned: Sum,
    revisions: BTreeMap<Scope, Sum>,
}

impl ScopeCounts {
    pub(super) fn of<'n>(nodes: impl Iterator<Item = &'n NodeState>) -> Self {
        let mut counts = Self::default();
        nodes.for_each(|node| counts.apply(&Contribution::of(node), 1));
        counts
    }

    pub(super) fn replace(&mut self, old: Option<&Contribution>, new: Option<&Contribution>) {
        if old != new {
            old.inspect(|old| self.apply(old, -1));
            new.inspect(|new| self.apply(new, 1));
        }
    }

    fn apply(&mut self, node: &Contribution, sign: Sign) {
        for agent in &node.agents {
            edit(&mut self.agents, &agent.id, |sums| {
                sums.usual.apply(agent.usual, sign);
                sums.among_cordoned.apply(agent.among_cordoned, sign);
                if let Some(revision) = &agent.revision {
                    edit(&mut sums.revisions, revision, |sum| sum.apply(agent.usual, sign));
                }
            });
        }
        for action in Action::ALL {
            let acting = node.agents.iter().filter(|agent| agent.actions.contains(&Some(action)));
            let usual = acting.clone().map(|agent| agent.usual).fold(Count::default(), Count::or);
            let among_cordoned = acting.map(|agent| agent.among_cordoned).fold(Count::default(), Count::or);
            for scope in node.domains.iter().cloned().chain([Scope::fleet()]) {
                edit(&mut self.nodes, &(action, scope), |sum| sum.apply(usual, sign));
            }
            if among_cordoned != Count::default() {
                edit(&mut self.nodes, &(action, Scope::cordoned(None)), |sum| sum.apply(among_cordoned, sign));
            }
        }
    }

    /// The scopes that the action's brake watches.
    pub fn for_action(&self, action: Action, config: &Config) -> BTreeMap<Scope, Count> {
        let mut counts = BTreeMap::from([(Scope::fleet(), Count::default())]);
        for ((_, scope), sum) in self.nodes.iter().filter(|((of, _), _)| *of == action) {
            if scope.kind == ScopeKind::Fleet || sum.count().is_large_enough() {
                counts.insert(scope.clone(), sum.count());
            }
        }
        let none = AgentSums::default();
        for agent in config.agents_with(action) {
            let sums = self.agents.get(&agent.name).unwrap_or(&none);
            counts.insert(Scope::new(ScopeKind::Agent, agent.name.clone()), sums.usual.count());
            // An agent that runs on every cordoned node needs no second brake with the same figures.
            let all_cordoned = counts.get(&Scope::cordoned(None)).map(|count| count.total);
            let cordoned = sums.among_cordoned.count();
            if cordoned.is_large_enough() && Some(cordoned.total) != all_cordoned {
                counts.insert(Scope::cordoned(Some(&agent.name)), cordoned);
            }
            if action == Action::Evict && sums.revisions.len() > 1 {
                counts.extend(sums.revisions.iter().map(|(scope, sum)| (scope.clone(), sum.count())));
            }
        }
        counts
    }
}
