//! What dry runs would have done to a node. The agents that are in dry run see it as if it had happened.

use std::collections::BTreeSet;

use crate::{
    model::{Mode, Taint, TaintTarget, Uid},
    pass::TaintOp,
};

#[derive(Debug, Default)]
pub struct DryRunState {
    added: Vec<(TaintTarget, Taint)>,
    removed: Vec<(TaintTarget, Taint)>,
    pub evicted: BTreeSet<Uid>,
    /// Our taints that are really on the node, and that stay there because their action is a dry run.
    pub real_taints: Vec<Taint>,
}

impl DryRunState {
    /// `real` are our taints on the node's objects. What was simulated for an action that is now live is forgotten.
    pub(super) fn observe(&mut self, real: &[(TaintTarget, Taint)], mode_of: impl Fn(&Taint) -> Mode) {
        let is_dry = |(_, taint): &(TaintTarget, Taint)| mode_of(taint).is_dry_run();
        self.added.retain(is_dry);
        self.removed.retain(|taint| is_dry(taint) && real.contains(taint));
        self.real_taints = real.iter().filter(|taint| is_dry(taint)).map(|(_, taint)| taint.clone()).collect();
    }

    pub fn simulate(&mut self, op: TaintOp, target: TaintTarget, taint: &Taint) {
        self.added.retain(|(on, other)| !(*on == target && other.is_same(taint)));
        // An addition replaces the taint that the node registered with.
        let real = self.real_taints.iter().filter(|real| real.is_same(taint)).map(|real| (target, real.clone()));
        self.removed.extend(real.filter(|real| !self.removed.contains(real)).collect::<Vec<_>>());
        if op == TaintOp::Add {
            self.added.push((target, taint.clone()));
        }
    }

    /// Our taints as the dry runs would have left them.
    pub(super) fn overlay(&self, real: &[(TaintTarget, Taint)]) -> Vec<(TaintTarget, Taint)> {
        real.iter().filter(|taint| !self.removed.contains(taint)).chain(&self.added).cloned().collect()
    }
}
