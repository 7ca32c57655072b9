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
    model::{Action, Mode, Scope, ScopeKind, Time, claim::Maintenance},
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
            let usual = if record.maintenance_before == Maintenance::None { failing } else { in_maintenance };
            return [usual, if record.may_follow_cordon() { failing } else { nothing }];
        }
        let healthy = match node.claim {
            _ if !record.is_counted() => nothing,
            Some(_) => in_maintenance,
            None => Self { total: 1, ..nothing },
        };
        [healthy, if node.cordoned { healthy } else { nothing }]
    }

    /// Whether a domain or pool with this count has a brake. Maintenance on its healthy nodes must not end a hold.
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
    /// Its domains and pools.
    groups: Vec<Scope>,
    /// Empty for a node that is not `Present`.
    agents: Vec<AgentContribution>,
}

#[derive(PartialEq)]
struct AgentContribution {
    id: AgentId,
    actions: [Option<Action>; Action::ALL.len()],
    /// The actions whose brakes for the fleet, the domains and the pools count the agent.
    shared_brakes: [Option<Action>; Action::ALL.len()],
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
                shared_brakes: agent.shared_brakes,
                usual,
                among_cordoned,
                revision: agent.revision.clone(),
            }
        };
        Self {
            in_scope: node.in_scope,
            presence: node.presence,
            claimed_by: node.claim.map(|claim| claim.system),
            groups: node.domains.iter().cloned().chain(node.pools()).collect(),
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
    /// The fleet, the domains and the pools, over the agents that share the action's brakes.
    nodes: BTreeMap<(Action, Scope), Sum>,
    /// How many more nodes they would count if no agent were in dry run.
    dry_run_only: BTreeMap<(Action, Scope), usize>,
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
        for action in
            Action::ALL.into_iter().filter(|action| node.agents.iter().any(|it| it.actions.contains(&Some(*action))))
        {
            let sharing = node.agents.iter().filter(|agent| agent.shared_brakes.contains(&Some(action)));
            let usual = sharing.clone().map(|agent| agent.usual).fold(Count::default(), Count::or);
            let among_cordoned = sharing.map(|agent| agent.among_cordoned).fold(Count::default(), Count::or);
            let has_action = |agent: &AgentContribution| agent.usual.total > 0 && agent.actions.contains(&Some(action));
            let is_dry_run_only = usual.total == 0 && node.agents.iter().any(has_action);
            for key in node.groups.iter().cloned().chain([Scope::fleet()]).map(|scope| (action, scope)) {
                edit(&mut self.nodes, &key, |sum| sum.apply(usual, sign));
                if is_dry_run_only {
                    edit(&mut self.dry_run_only, &key, |count| *count = count.saturating_add_signed(sign));
                }
            }
            if among_cordoned != Count::default() {
                edit(&mut self.nodes, &(action, Scope::cordoned(None)), |sum| sum.apply(among_cordoned, sign));
            }
        }
    }

    /// The number of nodes at one level, of which a cap takes its share.
    pub fn total(&self, action: Action, mode: Mode, level: &Scope) -> usize {
        if level.kind == ScopeKind::Agent {
            return self.agents.get(&level.name).map_or(0, |sums| sums.usual.total);
        }
        let key = (action, level.clone());
        let dry_run_only = self.dry_run_only.get(&key).filter(|_| mode.is_dry_run());
        self.nodes.get(&key).map_or(0, |sum| sum.total) + dry_run_only.unwrap_or(&0)
    }

    /// The revisions of an agent that runs more than one.
    pub fn revisions(&self, agent: &AgentId) -> impl Iterator<Item = (Scope, Count)> {
        let revisions = self.agents.get(agent).map(|sums| &sums.revisions).filter(|all| all.len() > 1);
        revisions.into_iter().flatten().map(|(scope, sum)| (scope.clone(), sum.count()))
    }

    /// The scopes that the action's brake watches. `is_braked` tells the scopes whose brake is on.
    pub fn for_action(
        &self,
        action: Action,
        config: &Config,
        is_braked: impl Fn(&Scope) -> bool,
    ) -> BTreeMap<Scope, Count> {
        let mut counts = BTreeMap::from([(Scope::fleet(), Count::default())]);
        for ((_, scope), sum) in self.nodes.iter().filter(|((of, _), _)| *of == action) {
            // Moving a pool's healthy nodes elsewhere must not end its hold.
            let has_shrunk = || scope.kind == ScopeKind::Pool && sum.failing >= 2 && is_braked(scope);
            if scope.kind == ScopeKind::Fleet || sum.count().is_large_enough() || has_shrunk() {
                counts.insert(scope.clone(), sum.count());
            }
        }
        let none = AgentSums::default();
        for agent in config.agents_with(action) {
            let sums = self.agents.get(&agent.name).unwrap_or(&none);
            counts.insert(Scope::agent(&agent.name), sums.usual.count());
            // An agent that runs on every cordoned node needs no second brake with the same figures.
            let all_cordoned = counts.get(&Scope::cordoned(None)).map(|count| count.total);
            let cordoned = sums.among_cordoned.count();
            if cordoned.is_large_enough()
                && (Some(cordoned.total) != all_cordoned || !config.shares_brakes(action, agent))
            {
                counts.insert(Scope::cordoned(Some(&agent.name)), cordoned);
            }
            // Tainting the nodes of a bad revision is harmless, so it is braked only if the agent asks for that.
            if action != Action::Taint || agent.limits(action).disruption_threshold.is_some() {
                counts.extend(self.revisions(&agent.name));
            }
        }
        counts
    }
}
