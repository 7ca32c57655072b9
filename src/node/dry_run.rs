//! What a dry run would have done to a node. The other stages see it as if it had happened.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{Taint, TaintTarget, Uid},
    pass::Pass,
};

#[derive(Debug, Default)]
pub struct DryRunState {
    /// For each object that the dry run would have written to, the taints of ours that it would have now.
    pub taints: BTreeMap<TaintTarget, Vec<Taint>>,
    pub evicted: BTreeSet<Uid>,
    /// Our taints that are really on the node. A dry run removes none of them.
    pub real_taints: Vec<Taint>,
}

impl DryRunState {
    pub fn observe(&mut self, node: &str, pass: Pass<'_>) {
        let objects = TaintTarget::ALL.into_iter().filter_map(|target| pass.fleet.taints_of(node, target));
        self.real_taints = objects.flat_map(|(_, all)| all).filter(|it| pass.config.owns_taint(it)).cloned().collect();
    }

    /// The object's taints, with ours as the dry run would have left them.
    pub fn overlay(&self, target: TaintTarget, real: &[Taint], pass: Pass<'_>) -> Vec<Taint> {
        let Some(simulated) = self.taints.get(&target) else { return real.to_vec() };
        real.iter().filter(|taint| !pass.config.owns_taint(taint)).chain(simulated).cloned().collect()
    }
}
