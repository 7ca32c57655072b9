//! The drains or the repairs of the last hour, which the hourly caps count.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{Action, CapKind, Mode, Name, Scope, Time, Uid},
    node::{AgentId, AgentState, NodeState},
    pass::Pass,
    policy::Caps,
    state::{Ledger, PoolRenames, SpentDrain},
};

const CAP_WINDOW: Duration = Duration::from_hours(1);

pub struct SpentNodes {
    action: Action,
    /// One for each node and mode, oldest first.
    drains: Vec<SpentDrain>,
    /// The configuration's pools may differ from those under which the drains began.
    pools_have_changed: bool,
}

impl SpentNodes {
    pub fn new(action: Action) -> Self {
        Self { action, drains: Vec::new(), pools_have_changed: false }
    }

    pub fn count_towards(&mut self, caps: &mut Caps, pass: Pass<'_>) {
        let has_dry_runs = pass.config.uses(self.action, Mode::DryRun);
        self.drains.retain(|drain| pass.now < drain.at + CAP_WINDOW && (has_dry_runs || !drain.dry_run));
        if std::mem::take(&mut self.pools_have_changed) && !self.drains.is_empty() {
            self.assign_pools(pass);
        }
        for SpentDrain { node, agents, pools, dry_run, .. } in &self.drains {
            let levels = agents.iter().map(Scope::agent).chain(pools.iter().map(Scope::pool)).chain([Scope::fleet()]);
            caps.spend_on(CapKind::Hourly, Mode::dry_if(*dry_run), node, levels);
        }
    }

    /// A drain also counts towards the pool that its node is in now, so a new pool does not start with a full cap.
    fn assign_pools(&mut self, Pass { config, fleet, .. }: Pass<'_>) {
        let nodes: BTreeMap<&Uid, _> = fleet.nodes().map(|node| (&node.uid, node)).collect();
        for drain in &mut self.drains {
            drain.pools.retain(|pool| config.pool(pool).is_some());
            let present = nodes.get(&drain.node).and_then(|node| config.pool_of(node));
            add(&mut drain.pools, present.map(|pool| pool.name.clone()));
        }
    }

    /// When the next node stops counting towards the cap.
    pub fn next_expiry(&self) -> Option<Time> {
        self.drains.iter().map(|drain| drain.at + CAP_WINDOW).min()
    }

    pub fn start(&mut self, node: &NodeState, agent: &AgentState, now: Time) {
        let (node, pools) = (&node.uid, node.pool_names().cloned());
        let dry_run = agent.mode(self.action).is_dry_run();
        // A drain that only resumes keeps its first start, or a flapping node would occupy the cap for ever.
        let is_resumed = |drain: &&mut SpentDrain| {
            (&drain.node, drain.dry_run) == (node, dry_run)
                && drain.agents.contains(agent.id())
                && Some(drain.at) >= agent.record.tainted_at
        };
        if let Some(drain) = self.drains.iter_mut().find(is_resumed) {
            return add(&mut drain.pools, pools);
        }
        let (agents, pools) = (vec![agent.id().clone()], pools.collect());
        self.record(SpentDrain { node: node.clone(), agents, pools, at: now, dry_run });
    }

    /// Keeps one entry for each node and mode, at its latest start.
    fn record(&mut self, mut drain: SpentDrain) {
        let same = |earlier: &SpentDrain| earlier.node == drain.node && earlier.dry_run == drain.dry_run;
        if let Some(position) = self.drains.iter().position(same) {
            let earlier = self.drains.remove(position);
            drain.at = drain.at.max(earlier.at);
            add(&mut drain.agents, earlier.agents);
            add(&mut drain.pools, earlier.pools);
        }
        self.drains.push(drain);
        if self.drains.len() > Ledger::most_per_hour(self.action) {
            // A dry run must not push a real drain out of the list.
            self.drains.remove(self.drains.iter().position(|drain| drain.dry_run).unwrap_or(0));
        }
    }

    /// A rename must not refill the agent's cap.
    pub fn rename_agent(&mut self, old: &AgentId, new: &AgentId) {
        let of_old = self.drains.iter_mut().filter(|drain| drain.agents.contains(old));
        of_old.for_each(|drain| add(&mut drain.agents, [new.clone()]));
    }

    pub fn rename_pools(&mut self, renames: &PoolRenames) {
        self.drains.iter_mut().flat_map(|drain| &mut drain.pools).for_each(|pool| *pool = renames.new_name(pool));
        self.pools_have_changed = true;
    }

    pub fn save(&self) -> Vec<SpentDrain> {
        self.drains.clone()
    }

    pub fn restore(&mut self, saved: &[SpentDrain], renames: &PoolRenames, now: Time) {
        for drain in saved {
            let pools = drain.pools.iter().map(|pool| renames.new_name(pool)).collect();
            self.record(SpentDrain { at: drain.at.min(now), pools, ..drain.clone() });
        }
        self.pools_have_changed = true;
    }
}

/// Adds to a sorted list that has each name once.
fn add(names: &mut Vec<Name>, more: impl IntoIterator<Item = Name>) {
    names.extend(more);
    names.sort();
    names.dedup();
}
