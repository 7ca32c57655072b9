//! The limits on an action at its three levels: the fleet, a pool and an agent. A node must pass all three.

use super::{Agent, Config, EvictLimits, Limit, Pool, Share, TaintLimits, Windows};
use crate::model::{Action, Mode, Name, Scope, ScopeKind};

/// What one level says of one action. `None` adds no limit, and the fleet has none of those.
#[derive(Clone, Copy, Default)]
pub struct Limits<'c> {
    pub nodes_per_second: Option<f64>,
    pub burst: Option<u32>,
    pub disruption_threshold: Option<Share>,
    /// `maxNodes` or `maxNodesPerHour`.
    pub cap: Option<Limit>,
    pub windows: Option<&'c Windows>,
    pub dry_run: bool,
}

impl<'c> Limits<'c> {
    /// `dry_run` is the level's own key. An action after a dry run is one too, since it has nothing real to follow.
    fn of(action: Action, dry_run: bool, taint: Option<&'c TaintLimits>, evict: Option<&'c EvictLimits>) -> Self {
        let dry_run = dry_run || taint.is_some_and(|taint| taint.dry_run);
        match (action, taint, evict) {
            (Action::Taint, Some(&TaintLimits { nodes_per_second, burst, disruption_threshold, max_nodes, .. }), _) => {
                Self { nodes_per_second, burst, disruption_threshold, cap: max_nodes, windows: None, dry_run }
            }
            (Action::Evict, _, Some(evict)) => Self {
                nodes_per_second: evict.nodes_per_second,
                burst: evict.burst,
                disruption_threshold: evict.disruption_threshold,
                cap: evict.max_nodes_per_hour,
                windows: evict.windows.unless_always(),
                dry_run: dry_run || evict.dry_run,
            },
            _ => Self { dry_run, ..Self::default() },
        }
    }

    /// Whether the level has a token bucket of its own.
    pub fn is_paced(&self) -> bool {
        self.nodes_per_second.is_some() || self.burst.is_some()
    }
}

impl Pool {
    pub fn limits(&self, action: Action) -> Limits<'_> {
        Limits::of(action, self.dry_run, Some(&self.taint), Some(&self.evict))
    }
}

impl Agent {
    pub fn has(&self, action: Action) -> bool {
        match action {
            Action::Taint => self.taint.is_some(),
            Action::Evict => self.evict.is_some(),
        }
    }

    pub fn limits(&self, action: Action) -> Limits<'_> {
        let (taint, evict) = (self.taint.as_ref().map(|it| &it.limits), self.evict.as_ref().map(|it| &it.limits));
        Limits::of(action, self.dry_run, taint, evict)
    }

    /// Whether the agent's own keys make all its actions a dry run.
    pub fn is_wholly_dry_run(&self) -> bool {
        self.limits(Action::Taint).dry_run
    }
}

impl Config {
    pub fn limits(&self, action: Action) -> Limits<'_> {
        let Self { taint, evict, .. } = self;
        let dry_run = self.dry_run || taint.dry_run;
        match action {
            Action::Taint => Limits {
                nodes_per_second: Some(taint.nodes_per_second),
                burst: Some(taint.burst),
                disruption_threshold: Some(taint.disruption_threshold),
                cap: Some(taint.max_nodes),
                windows: None,
                dry_run,
            },
            Action::Evict => Limits {
                nodes_per_second: Some(evict.nodes_per_second),
                burst: Some(evict.burst),
                disruption_threshold: Some(evict.disruption_threshold),
                cap: Some(evict.max_nodes_per_hour),
                windows: evict.windows.unless_always(),
                dry_run: dry_run || evict.dry_run,
            },
        }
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
