//! The most that rates and caps allow. The brake is left out, because it stops only failures that come together,
//! and not those that come one after another. Windows and dry runs are left out too.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{Census, Sizes};
use crate::{
    config::{Config, Limits},
    model::{Action, Fleet, Mode, Name, Scope, ScopeKind},
    policy::Caps,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorstCase {
    pub seconds: u64,
    #[serde(flatten)]
    pub most: Most,
    /// Each pool's own worst case. They cannot all happen at once if the fleet's limits are tighter.
    pub pools: Vec<PoolCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PoolCase {
    pub name: Name,
    #[serde(flatten)]
    pub most: Most,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Most {
    /// Newly tainted, and still so at the end.
    pub nodes_tainted: usize,
    pub nodes_drained: usize,
    /// The movable pods that are now on that many of the fullest nodes.
    pub pods_removed: usize,
    /// Present if some agent has `repair`. A node that was drained earlier can be among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_repaired: Option<usize>,
}

impl WorstCase {
    /// `period` is at most the hour that `maxNodesPerHour` covers.
    pub(super) fn within(period: Duration, sizes: &Sizes<'_>, pods: &Census, config: &Config, fleet: &Fleet) -> Self {
        let [tainted, drained, repaired] =
            [Action::Taint, Action::Evict, Action::Repair].map(|action| most_nodes(action, period, sizes, config));
        let arbiter = &config.arbiter;
        let in_flight = [arbiter.max_migrating, arbiter.max_migrating_per_node, arbiter.max_migrating_per_namespace];
        let may_evict = in_flight.iter().all(|limit| limit.of_pods(1) != Some(0));

        // The pods on the fullest nodes that each pool's limit lets drain. The fleet's list has them all.
        let mut fullest: BTreeMap<Scope, Vec<usize>> = BTreeMap::new();
        for (node, pods) in pods.fullest_nodes().into_iter().filter(|_| may_evict) {
            let pool = fleet.node(node).and_then(|node| config.pool_of(node)).map(|pool| Scope::pool(&pool.name));
            if pool.as_ref().is_none_or(|pool| fullest.get(pool).map_or(0, Vec::len) < drained[pool]) {
                pool.into_iter().chain([Scope::fleet()]).for_each(|level| fullest.entry(level).or_default().push(pods));
            }
        }
        let most = |level: Scope| Most {
            nodes_tainted: tainted[&level],
            nodes_drained: drained[&level],
            pods_removed: fullest.get(&level).into_iter().flatten().take(drained[&level]).sum(),
            nodes_repaired: config.agents_with(Action::Repair).next().map(|_| repaired[&level]),
        };
        let pools = config.pools.iter().map(|it| PoolCase { name: it.name.clone(), most: most(Scope::pool(&it.name)) });
        Self { seconds: period.as_secs(), most: most(Scope::fleet()), pools: pools.collect() }
    }
}

/// The most nodes that the action can take at each level. The fleet's figure is no more than the sum of the agents',
/// or than that of the pools' and the nodes in no pool.
fn most_nodes(action: Action, period: Duration, sizes: &Sizes<'_>, config: &Config) -> BTreeMap<Scope, usize> {
    let caps = Caps::new(action, config, |_, level| sizes.of(action, level));
    let own_limit = |(level, limits): (Scope, Limits<'_>)| {
        let (rate, burst) = config.pace(action, &limits);
        // A product such as 0.29 x 600 can fall just short of its whole number.
        let tokens = if rate > 0.0 { burst as usize + (rate * period.as_secs_f64() + 1e-6) as usize } else { 0 };
        // A node leaves repair when it heals, so only the hourly cap bounds repairs.
        let cap = action.caps().last().and_then(|kind| caps.get(*kind, Mode::Live, &level)?.limit);
        let most =
            [limits.is_paced().then_some(tokens), cap].into_iter().flatten().fold(sizes.of(action, &level), usize::min);
        (level, most)
    };
    let mut most: BTreeMap<Scope, usize> = config.levels(action).map(own_limit).collect();
    let sum = |kind| most.iter().filter(|(level, _)| level.kind == kind).map(|(_, most)| most).sum::<usize>();
    let pooled: usize = config.pools.iter().map(|pool| sizes.of(action, &Scope::pool(&pool.name))).sum();
    let by_pools = sum(ScopeKind::Pool) + (sizes.of(action, &Scope::fleet()) - pooled);
    let ceiling = sum(ScopeKind::Fleet).min(sum(ScopeKind::Agent)).min(by_pools);
    most.values_mut().for_each(|most| *most = ceiling.min(*most));
    most
}
