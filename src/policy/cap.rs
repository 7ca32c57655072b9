//! The limits on the number of nodes that an action may take, at each of its levels.

use std::collections::{BTreeMap, HashSet};

use crate::{
    config::Config,
    model::{Action, CapKind, Mode, NodeWait, Reason, Refusal, RepairWait, Scope, ScopeKind, Uid},
    state::Ledger,
};

/// The default limits nothing. A dry run has caps of its own, so that it spends none of the real ones.
#[derive(Default)]
pub struct Caps(pub BTreeMap<(CapKind, Mode, Scope), Cap>);

pub struct Cap {
    pub used: usize,
    /// `None` is unlimited.
    pub limit: Option<usize>,
    reason: Reason,
    nodes: HashSet<Uid>,
}

const KINDS: [CapKind; 2] = [CapKind::AtOnce, CapKind::Hourly];

impl Cap {
    pub fn new(action: Action, kind: CapKind, used: usize, limit: Option<usize>) -> Self {
        let reason = match (action, kind) {
            (Action::Repair, CapKind::AtOnce) => RepairWait::RepairCap.into(),
            (Action::Repair, CapKind::Hourly) => RepairWait::RepairHourlyCap.into(),
            (_, CapKind::AtOnce) => NodeWait::TaintCap.into(),
            (_, CapKind::Hourly) => NodeWait::HourlyCap.into(),
        };
        // Every node of the last hour is in the ledger, so no hourly cap can be higher than the ledger's room.
        let most = if kind == CapKind::Hourly { Ledger::most_per_hour(action) } else { usize::MAX };
        Self { used, limit: limit.map(|limit| limit.min(most)), reason, nodes: HashSet::new() }
    }

    /// A node that is already counted costs nothing more, unless the limit has shrunk below what is used.
    fn check(&self, node: &Uid, level: &Scope) -> Result<(), Refusal> {
        match self.limit {
            Some(limit) if self.used + usize::from(!self.nodes.contains(node)) > limit => {
                Err(self.reason.because(format_args!("{} of {limit} used {}", self.used, level.place())))
            }
            _ => Ok(()),
        }
    }
}

impl Caps {
    /// Unused caps. `total` gives the number of nodes at a level, of which a share is taken.
    pub fn new(action: Action, config: &Config, total: impl Fn(Mode, &Scope) -> usize) -> Self {
        let mut caps = BTreeMap::new();
        for mode in Mode::ALL.into_iter().filter(|mode| *mode == Mode::Live || config.uses(action, *mode)) {
            for (level, limits) in config.levels(action) {
                for &kind in action.caps() {
                    // The fleet's share also applies to each agent's own nodes, which may be few of the fleet's.
                    let inherited = config.limits(action).cap(kind).filter(|_| level.kind == ScopeKind::Agent);
                    let limits = limits.cap(kind).into_iter().chain(inherited);
                    let limit = limits.filter_map(|limit| limit.of_nodes(total(mode, &level))).min();
                    caps.insert((kind, mode, level.clone()), Cap::new(action, kind, 0, limit));
                }
            }
        }
        Self(caps)
    }

    pub fn get(&self, kind: CapKind, mode: Mode, level: &Scope) -> Option<&Cap> {
        self.0.get(&(kind, mode, level.clone()))
    }

    /// The levels that have no room for another node.
    pub fn full(&self) -> Vec<(CapKind, Mode, Scope)> {
        let is_full = |cap: &Cap| cap.limit.is_some_and(|limit| cap.used >= limit);
        self.0.iter().filter(|(_, cap)| is_full(cap)).map(|(key, _)| key.clone()).collect()
    }

    pub fn check(&self, mode: Mode, node: &Uid, mut levels: impl Iterator<Item = Scope>) -> Result<(), Refusal> {
        levels.try_for_each(|level| {
            KINDS.iter().filter_map(|kind| self.get(*kind, mode, &level)).try_for_each(|cap| cap.check(node, &level))
        })
    }

    /// Counts the node towards the caps of both kinds.
    pub fn spend(&mut self, mode: Mode, node: &Uid, levels: impl Iterator<Item = Scope> + Clone) {
        KINDS.into_iter().for_each(|kind| self.spend_on(kind, mode, node, levels.clone()));
    }

    pub fn spend_on(&mut self, kind: CapKind, mode: Mode, node: &Uid, levels: impl Iterator<Item = Scope>) {
        for level in levels {
            for counted_in in Mode::ALL.into_iter().filter(|other| mode.counts_towards(*other)) {
                if let Some(cap) = self.0.get_mut(&(kind, counted_in, level.clone())) {
                    cap.used += usize::from(cap.nodes.insert(node.clone()));
                }
            }
        }
    }
}
