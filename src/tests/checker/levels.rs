//! What the fleet, a pool and an agent each say of an action, read straight from the configuration's fields.

use crate::{
    config::{Agent, Config, EvictLimits, Limit, Pool, Share, TaintLimits, Windows},
    model::{Action, Labels, Name, Selector},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    Fleet,
    /// A pool is known by its selector, so that what it has spent is still checked after a rename.
    Pool(Selector),
    Agent(Name),
}

#[derive(Default)]
pub struct Keys {
    pub rate: Option<f64>,
    pub burst: Option<u32>,
    pub threshold: Option<Share>,
    pub cap: Option<Limit>,
    pub windows: Windows,
    pub dry_run: bool,
}

fn keys(action: Action, dry_run: bool, taint: &TaintLimits, evict: &EvictLimits) -> Keys {
    match action {
        Action::Taint => Keys {
            rate: taint.nodes_per_second,
            burst: taint.burst,
            threshold: taint.disruption_threshold,
            cap: taint.max_nodes,
            windows: Windows::default(),
            dry_run: dry_run || taint.dry_run,
        },
        Action::Evict => Keys {
            rate: evict.nodes_per_second,
            burst: evict.burst,
            threshold: evict.disruption_threshold,
            cap: evict.max_nodes_per_hour,
            windows: evict.windows.clone(),
            dry_run: dry_run || taint.dry_run || evict.dry_run,
        },
    }
}

fn of_fleet(Config { taint, evict, dry_run, .. }: &Config, action: Action) -> Keys {
    let taint = TaintLimits {
        nodes_per_second: Some(taint.nodes_per_second),
        burst: Some(taint.burst),
        disruption_threshold: Some(taint.disruption_threshold),
        max_nodes: Some(taint.max_nodes),
        dry_run: taint.dry_run,
    };
    let evict = EvictLimits {
        nodes_per_second: Some(evict.nodes_per_second),
        burst: Some(evict.burst),
        disruption_threshold: Some(evict.disruption_threshold),
        max_nodes_per_hour: Some(evict.max_nodes_per_hour),
        windows: evict.windows.clone(),
        dry_run: evict.dry_run,
    };
    keys(action, *dry_run, &taint, &evict)
}

pub fn of_pool(pool: &Pool, action: Action) -> Keys {
    keys(action, pool.dry_run, &pool.taint, &pool.evict)
}

pub fn of_agent(agent: &Agent, action: Action) -> Keys {
    let taint = agent.taint.as_ref().map(|rule| rule.limits.clone()).unwrap_or_default();
    let evict = agent.evict.as_ref().map(|rule| rule.limits.clone()).unwrap_or_default();
    keys(action, agent.dry_run, &taint, &evict)
}

pub fn pool_of<'a>(config: &'a Config, labels: &Labels) -> Option<&'a Pool> {
    config.pools.iter().find(|pool| pool.node_selector.matches(labels))
}

impl Level {
    /// The levels that a node with these labels must pass.
    pub fn all(config: &Config, labels: &Labels, agent: Option<&Agent>) -> Vec<Self> {
        let pool = pool_of(config, labels).map(|pool| Self::Pool(pool.node_selector.clone()));
        [Self::Fleet].into_iter().chain(pool).chain(agent.map(|agent| Self::Agent(agent.name.clone()))).collect()
    }

    /// A level that the configuration lacks limits nothing.
    pub fn keys(&self, config: &Config, action: Action) -> Keys {
        let found = match self {
            Self::Fleet => Some(of_fleet(config, action)),
            Self::Pool(own) => config.pools.iter().find(|it| it.node_selector == *own).map(|it| of_pool(it, action)),
            Self::Agent(name) => config.agents.iter().find(|it| it.name == *name).map(|it| of_agent(it, action)),
        };
        found.unwrap_or_default()
    }
}

pub fn is_dry_run(config: &Config, action: Action, labels: &Labels, agent: Option<&Agent>) -> bool {
    Level::all(config, labels, agent).iter().any(|level| level.keys(config, action).dry_run)
}

/// Such an agent need not count in any brake but its own.
pub fn is_wholly_dry_run(agent: &Agent) -> bool {
    of_agent(agent, Action::Taint).dry_run
}
