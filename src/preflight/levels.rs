//! Pools that match nothing, and limits of a pool or an agent that can never take effect.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Coverage, Finding, coverage::COMPARE_LABELS};
use crate::{
    config::{Config, Limits, Pool, Windows},
    model::{Action, Fleet, Name, Scope, ScopeKind, Time},
};

/// The nodes at each level on which an action is possible.
pub struct Sizes<'a>(BTreeMap<(Action, Scope), BTreeSet<&'a Name>>);

impl<'a> Sizes<'a> {
    pub fn new(coverage: &[Coverage<'a>], config: &Config) -> Self {
        let mut sizes: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for Coverage { agent, nodes } in coverage {
            for (node, action) in nodes.iter().flat_map(|node| Action::ALL.map(|action| (node, action))) {
                let levels = Scope::levels(config.pool_of(node).map(|pool| &pool.name), &agent.name);
                for level in levels.filter(|_| agent.has(action)) {
                    sizes.entry((action, level)).or_default().insert(&node.name);
                }
            }
        }
        Self(sizes)
    }

    pub fn of(&self, action: Action, level: &Scope) -> usize {
        self.0.get(&(action, level.clone())).map_or(0, BTreeSet::len)
    }

    fn share_a_node(&self, action: Action, one: &Scope, other: &Scope) -> bool {
        let [one, other] = [one, other].map(|level| self.0.get(&(action, level.clone())));
        one.zip(other).is_some_and(|(one, other)| !one.is_disjoint(other))
    }
}

pub fn findings(config: &Config, sizes: &Sizes<'_>, fleet: &Fleet, now: Time) -> Vec<Finding> {
    let mut findings: Vec<_> = config.pools.iter().filter_map(|pool| empty_pool(pool, config, fleet)).collect();
    for action in config.actions() {
        for (level, limits) in config.levels(action).filter(|(level, _)| has_own_keys(action, level)) {
            findings.extend(above_the_fleet(action, &level, &limits, config, sizes));
            findings.extend(never_open(action, &level, &limits, config, sizes, now));
        }
    }
    findings
}

/// A pool limits restarts by its `evict` keys, which are checked as such.
fn has_own_keys(action: Action, level: &Scope) -> bool {
    level.kind == ScopeKind::Agent || (level.kind == ScopeKind::Pool && action != Action::Restart)
}

/// It is only a warning, since an autoscaler may have scaled the pool to zero.
fn empty_pool(pool: &Pool, config: &Config, fleet: &Fleet) -> Option<Finding> {
    let matching =
        fleet.nodes().filter(|node| config.check_scope(node).is_ok() && pool.node_selector.matches(&node.labels));
    let owners: BTreeSet<&Name> = matching.filter_map(|node| Some(&config.pool_of(node)?.name)).collect();
    let (message, remedy) = match owners.first() {
        _ if owners.contains(&pool.name) => return None,
        Some(earlier) => (
            format!("pool {} has no node, as pool {earlier} comes first and takes those that match", pool.name),
            "put the narrower pool first",
        ),
        None => (
            format!("pool {}: nodeSelector {} matches no node in scope", pool.name, pool.node_selector),
            COMPARE_LABELS,
        ),
    };
    Some(Check::MatchesNothing.warning(message, remedy))
}

fn above_the_fleet(
    action: Action,
    level: &Scope,
    own: &Limits<'_>,
    config: &Config,
    sizes: &Sizes<'_>,
) -> Vec<Finding> {
    let (fleet, size) = (config.limits(action), sizes.of(action, level));
    let finding = |key: &str, own: String, most: String| {
        let message = format!("{action}.{key} {} is {own}, but the top level allows only {most}", level.place());
        Check::UnreachableLimit.warning(message, format!("lower it, or raise the top level's {action}.{key}"))
    };
    let mut findings = Vec::new();
    let mut compare = |key: &str, own: Option<f64>, most: Option<f64>, show: fn(f64) -> String| {
        let excess = own.zip(most).filter(|(own, most)| own > most);
        findings.extend(excess.map(|(own, most)| finding(key, show(own), show(most))));
    };
    let number = |number: f64| number.to_string();
    compare("nodesPerSecond", own.nodes_per_second, fleet.nodes_per_second, number);
    compare("burst", own.burst.map(f64::from), fleet.burst.map(f64::from), number);

    // The top level's share limits an agent's own nodes too, and a pool only as a part of the fleet.
    let fleet_size = sizes.of(action, &Scope::fleet());
    let base = if level.kind == ScopeKind::Agent { size } else { fleet_size };
    for &kind in action.caps() {
        let [cap, most] =
            [(own, size), (&fleet, base)].map(|(limits, total)| Some(limits.cap(kind)?.of_nodes(total)? as f64));
        compare(&kind.to_string(), cap.filter(|_| size > 0), most, |nodes| format!("{nodes} nodes"));
    }
    let percent = |share: f64| format!("{}%", (share * 1000.0).round() / 10.0);
    let most = fleet.disruption_threshold.map(|share| share.as_f64() * base as f64 / size.max(1) as f64);
    compare(
        "disruptionThreshold",
        own.disruption_threshold.map(|share| share.as_f64()),
        most.filter(|_| size > 0),
        percent,
    );
    findings
}

/// An agent's windows must also meet those of each pool that it runs in.
fn never_open(
    action: Action,
    level: &Scope,
    own: &Limits<'_>,
    config: &Config,
    sizes: &Sizes<'_>,
    now: Time,
) -> Option<Finding> {
    let windows: Vec<&Windows> = [own.windows?].into_iter().chain(config.limits(action).windows).collect();
    let is_shared =
        |pool: &&Pool| level.kind == ScopeKind::Agent && sizes.share_a_node(action, level, &Scope::pool(&pool.name));
    let never_meets = |pool: &&Pool| {
        pool.limits(action).windows.is_some_and(|more| !Windows::overlap(&[&windows[..], &[more]].concat(), now))
    };
    let above = match Windows::overlap(&windows, now) {
        true => Scope::pool(&config.pools.iter().filter(is_shared).find(never_meets)?.name),
        false => Scope::fleet(),
    };
    let what = if action == Action::Repair { "repair" } else { "drain" };
    let message =
        format!("the {action} windows {} never meet those {}, so no {what} can start", level.place(), above.place());
    Some(Check::UnreachableLimit.warning(message, "make them overlap, or keep windows at one level only"))
}
