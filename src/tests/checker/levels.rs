//! What the fleet, a pool and an agent each say of an action, read straight from the configuration's fields.

use super::kubernetes::selects;
use crate::{
    config::{Agent, Config, Limit, Pool, Share, Windows},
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
    pub at_once: Option<Limit>,
    pub hourly: Option<Limit>,
    pub windows: Windows,
    pub dry_run: bool,
}

/// Takes the keys that the three sections have in common.
macro_rules! shared_keys {
    ($section:expr) => {
        Keys {
            rate: $section.nodes_per_second.into(),
            burst: $section.burst.into(),
            threshold: $section.disruption_threshold.into(),
            dry_run: $section.dry_run,
            ..Keys::default()
        }
    };
}

/// The keys of the fleet or a pool for each action in turn. Restarts take theirs from `evict`.
macro_rules! all_keys {
    ($taint:expr, $evict:expr, $repair:expr) => {
        [
            Keys { at_once: $taint.max_nodes.into(), ..shared_keys!($taint) },
            Keys { dry_run: false, ..shared_keys!($evict) },
            Keys { hourly: $evict.max_nodes_per_hour.into(), windows: $evict.windows.clone(), ..shared_keys!($evict) },
            Keys {
                at_once: $repair.max_nodes.into(),
                hourly: $repair.max_nodes_per_hour.into(),
                windows: $repair.windows.clone(),
                ..shared_keys!($repair)
            },
        ]
    };
}

/// An action is a dry run if its level or an earlier action is.
fn select(action: Action, dry_run: bool, all: [Keys; 4]) -> Keys {
    let so_far = all.into_iter().take(action as usize + 1);
    so_far.fold(Keys { dry_run, ..Keys::default() }, |earlier, own| Keys {
        dry_run: earlier.dry_run || own.dry_run,
        ..own
    })
}

fn of_fleet(config: &Config, action: Action) -> Keys {
    select(action, config.dry_run, all_keys!(config.taint, config.evict, config.repair))
}

pub fn of_pool(pool: &Pool, action: Action) -> Keys {
    select(action, pool.dry_run, all_keys!(pool.taint, pool.evict, pool.repair))
}

pub fn of_agent(agent: &Agent, action: Action) -> Keys {
    let taint = agent.taint.as_ref().map(|rule| rule.limits.clone()).unwrap_or_default();
    let evict = agent.evict.as_ref().map(|rule| rule.limits.clone()).unwrap_or_default();
    let repair = agent.repair.as_ref().map(|rule| rule.limits.clone()).unwrap_or_default();
    let mut all = all_keys!(taint, evict, repair);
    all[Action::Restart as usize] = agent.restart.as_ref().map(|rule| shared_keys!(rule)).unwrap_or_default();
    select(action, agent.dry_run, all)
}

pub fn pool_of<'a>(config: &'a Config, labels: &Labels) -> Option<&'a Pool> {
    config.pools.iter().find(|pool| selects(&pool.node_selector, labels))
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
