//! The limits on an action at its three levels: the fleet, a pool and an agent. A node must pass all three.

use super::{Agent, Config, EvictLimits, Limit, Pool, RepairLimits, RestartRule, Share, TaintLimits, Windows};
use crate::model::{Action, CapKind, Mode, Name, Scope, ScopeKind};

/// What one level says of one action. `None` adds no limit.
#[derive(Clone, Copy, Default)]
pub struct Limits<'c> {
    pub nodes_per_second: Option<f64>,
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    pub max_nodes: Option<Limit>,
    pub max_nodes_per_hour: Option<Limit>,
    pub windows: Option<&'c Windows>,
    pub dry_run: bool,
}

impl<'c> Limits<'c> {
    /// `dry_run` is the level's own key, and `own` gives its keys for each action. An action after a dry run is one
    /// too, since it has nothing real to follow.
    fn of(action: Action, dry_run: bool, own: impl Fn(Action) -> Self) -> Self {
        let mut so_far = Action::ALL.into_iter().take_while(|earlier| *earlier <= action);
        Self { dry_run: dry_run || so_far.any(|earlier| own(earlier).dry_run), ..own(action) }
    }

    /// A restart is paced and braked like an eviction. It disturbs no workload, so it has no cap or window.
    fn for_restarts(self) -> Self {
        Self { max_nodes_per_hour: None, windows: None, dry_run: false, ..self }
    }

    pub fn cap(&self, kind: CapKind) -> Option<Limit> {
        match kind {
            CapKind::AtOnce => self.max_nodes,
            CapKind::Hourly => self.max_nodes_per_hour,
        }
    }

    /// Whether the level has a token bucket of its own.
    pub fn is_paced(&self) -> bool {
        self.nodes_per_second.is_some() || self.burst.is_some()
    }
}

impl TaintLimits {
    fn limits(&self) -> Limits<'_> {
        let &Self { nodes_per_second, burst, disruption_threshold, max_nodes, dry_run } = self;
        Limits { nodes_per_second, burst, disruption_threshold, max_nodes, dry_run, ..Limits::default() }
    }
}

impl RestartRule {
    fn limits(&self) -> Limits<'_> {
        let &Self { nodes_per_second, burst, disruption_threshold, dry_run, .. } = self;
        Limits { nodes_per_second, burst, disruption_threshold, dry_run, ..Limits::default() }
    }
}

impl EvictLimits {
    fn limits(&self) -> Limits<'_> {
        let &Self { nodes_per_second, burst, disruption_threshold, max_nodes_per_hour, dry_run, .. } = self;
        let (max_nodes, windows) = (None, self.windows.unless_always());
        Limits { nodes_per_second, burst, disruption_threshold, max_nodes, max_nodes_per_hour, windows, dry_run }
    }
}

impl RepairLimits {
    fn limits(&self) -> Limits<'_> {
        let &Self { nodes_per_second, burst, disruption_threshold, max_nodes, max_nodes_per_hour, dry_run, .. } = self;
        let windows = self.windows.unless_always();
        Limits { nodes_per_second, burst, disruption_threshold, max_nodes, max_nodes_per_hour, windows, dry_run }
    }
}

impl Pool {
    pub fn limits(&self, action: Action) -> Limits<'_> {
        Limits::of(action, self.dry_run, |action| match action {
            Action::Taint => self.taint.limits(),
            Action::Restart => self.evict.limits().for_restarts(),
            Action::Evict => self.evict.limits(),
            Action::Repair => self.repair.limits(),
        })
    }
}

impl Agent {
    fn own_limits(&self, action: Action) -> Option<Limits<'_>> {
        match action {
            Action::Taint => self.taint.as_ref().map(|rule| rule.limits.limits()),
            Action::Restart => self.restart.as_ref().map(RestartRule::limits),
            Action::Evict => self.evict.as_ref().map(|rule| rule.limits.limits()),
            Action::Repair => self.repair.as_ref().map(|rule| rule.limits.limits()),
        }
    }

    pub fn has(&self, action: Action) -> bool {
        self.own_limits(action).is_some()
    }

    pub fn limits(&self, action: Action) -> Limits<'_> {
        Limits::of(action, self.dry_run, |action| self.own_limits(action).unwrap_or_default())
    }

    /// Whether the agent's own keys make all its actions a dry run.
    pub fn is_wholly_dry_run(&self) -> bool {
        self.limits(Action::Taint).dry_run
    }
}

impl Config {
    /// The actions that have a queue and a brake.
    pub fn actions(&self) -> impl Iterator<Item = Action> + Clone {
        Action::ALL.into_iter().filter(|action| action.is_basic() || self.agents_with(*action).next().is_some())
    }

    fn own_limits(&self, action: Action) -> Limits<'_> {
        let Self { taint, evict, repair, .. } = self;
        let queue = |rate, burst, threshold, dry_run| Limits {
            nodes_per_second: Some(rate),
            burst: Some(burst),
            disruption_threshold: Some(threshold),
            dry_run,
            ..Limits::default()
        };
        match action {
            Action::Taint => Limits {
                max_nodes: Some(taint.max_nodes),
                ..queue(taint.nodes_per_second, taint.burst, taint.disruption_threshold, taint.dry_run)
            },
            Action::Restart => self.own_limits(Action::Evict).for_restarts(),
            Action::Evict => Limits {
                max_nodes_per_hour: Some(evict.max_nodes_per_hour),
                windows: evict.windows.unless_always(),
                ..queue(evict.nodes_per_second, evict.burst, evict.disruption_threshold, evict.dry_run)
            },
            Action::Repair => Limits {
                max_nodes: Some(repair.max_nodes),
                max_nodes_per_hour: Some(repair.max_nodes_per_hour),
                windows: repair.windows.unless_always(),
                ..queue(repair.nodes_per_second, repair.burst, repair.disruption_threshold, repair.dry_run)
            },
        }
    }

    pub fn limits(&self, action: Action) -> Limits<'_> {
        Limits::of(action, self.dry_run, |action| self.own_limits(action))
    }

    /// The fleet, each pool, and each agent that has the action.
    pub fn levels(&self, action: Action) -> impl Iterator<Item = (Scope, Limits<'_>)> {
        let pools = self.pools.iter().map(move |pool| (Scope::pool(&pool.name), pool.limits(action)));
        let agents = self.agents_with(action).map(move |agent| (Scope::agent(&agent.name), agent.limits(action)));
        [(Scope::fleet(), self.limits(action))].into_iter().chain(pools).chain(agents)
    }

    pub fn agents_with(&self, action: Action) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(move |agent| agent.has(action))
    }

    pub fn agent(&self, name: &str) -> Option<&Agent> {
        self.agents.iter().find(|agent| &*agent.name == name)
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| &*pool.name == name)
    }

    /// A level's nodes per second and burst. Without a rate of its own it has the fleet's.
    pub fn pace(&self, action: Action, level: &Limits<'_>) -> (f64, u32) {
        let rate = level.nodes_per_second.or(self.limits(action).nodes_per_second);
        (rate.unwrap_or_default(), level.burst.unwrap_or(1))
    }

    /// The threshold of a scope's brake. The fleet's applies to every agent anyway, so an agent can only lower it.
    pub fn threshold(&self, action: Action, scope: &Scope) -> Share {
        let fleet = self.limits(action).disruption_threshold.unwrap_or(Share::percent(0));
        let of_agent = |name: &str| Some(self.agent(name)?.limits(action).disruption_threshold?.min(fleet));
        let own = match scope.kind {
            ScopeKind::Fleet | ScopeKind::Domain => None,
            ScopeKind::Pool => self.pool(&scope.name).and_then(|pool| pool.limits(action).disruption_threshold),
            ScopeKind::Agent => of_agent(&scope.name),
            ScopeKind::Revision => scope.as_revision().and_then(|(agent, _)| of_agent(agent)),
        };
        own.unwrap_or(fleet)
    }

    /// An action is a dry run if any level says so. A PodMigrationJob or an orphaned taint has no agent.
    pub fn mode(&self, action: Action, pool: Option<&Name>, agent: Option<&Agent>) -> Mode {
        let by_pool = pool.and_then(|name| self.pool(name)).is_some_and(|pool| pool.limits(action).dry_run);
        let by_agent = agent.is_some_and(|agent| agent.limits(action).dry_run);
        Mode::dry_if(self.limits(action).dry_run || by_pool || by_agent)
    }

    /// The same without the top-level `dryRun`, for a forecast or a simulation. The narrower keys stay.
    pub fn switched_on(&self) -> Self {
        Self { dry_run: false, ..self.clone() }
    }

    /// Whether the action can run in this mode anywhere.
    pub fn uses(&self, action: Action, mode: Mode) -> bool {
        match mode {
            Mode::Live => self.agents_with(action).any(|agent| self.mode(action, None, Some(agent)) == Mode::Live),
            Mode::DryRun => self.levels(action).any(|(_, limits)| limits.dry_run),
        }
    }

    /// Whether the agent's failures count in the action's brakes that all agents share: those of the fleet, the
    /// domains and the pools. An agent that is wholly in dry run must never brake a live one.
    pub fn shares_brakes(&self, action: Action, agent: &Agent) -> bool {
        agent.has(action) && (!agent.is_wholly_dry_run() || self.agents_with(action).all(Agent::is_wholly_dry_run))
    }
}
