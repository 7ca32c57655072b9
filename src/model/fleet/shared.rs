//! Stores equal values once. Most of what a node or a workload says of itself, the others say too.

use std::{collections::HashSet, hash::Hash, sync::Arc};

use crate::model::{Name, Node, Owner, PodSpec, Selector, Workload, selector::Operator};

/// A value whose clones share one allocation.
pub trait Counted: Clone + Eq + Hash {
    fn has_other_users(&self) -> bool;
}

impl Counted for Name {
    fn has_other_users(&self) -> bool {
        self.has_clones()
    }
}

impl Counted for Arc<PodSpec> {
    fn has_other_users(&self) -> bool {
        Arc::strong_count(self) > 1
    }
}

/// Unused values are dropped whenever the set has doubled.
#[derive(Default)]
pub struct Shared<T> {
    values: HashSet<T>,
    sweep_at: usize,
}

impl<T: Counted> Shared<T> {
    /// Replaces the value by the stored one. If there is none, the value is prepared and stored.
    pub fn share_or(&mut self, value: &mut T, prepare: impl FnOnce(&mut T)) {
        if let Some(shared) = self.values.get(value) {
            return value.clone_from(shared);
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(T::has_other_users);
            self.sweep_at = 2 * self.values.len() + 64;
        }
        prepare(value);
        self.values.insert(value.clone());
    }
}

impl Shared<Name> {
    pub fn share_all<'t>(&mut self, texts: impl IntoIterator<Item = &'t mut Name>) {
        texts.into_iter().for_each(|text| self.share_or(text, |_| {}));
    }

    pub fn share_node(&mut self, node: &mut Node) {
        self.share_all([&mut node.name]);
        self.share_all(node.resources.iter_mut().map(|resource| &mut resource.name));
        for condition in &mut node.conditions {
            self.share_all([&mut condition.kind].into_iter().chain(&mut condition.detail));
        }
    }

    pub fn share_workload(&mut self, workload: &mut Workload) {
        self.share_all([&mut workload.namespace]);
        [&mut workload.identity].into_iter().chain(&mut workload.owner).for_each(|owner| self.share_owner(owner));
    }

    pub fn share_spec(&mut self, spec: &mut PodSpec) {
        spec.owner.iter_mut().for_each(|owner| self.share_owner(owner));
        self.share_all(spec.requests.names_mut());
        self.share_all(spec.placement.tolerations.iter_mut().map(|toleration| &mut toleration.key));
        self.share_selector(&mut spec.placement.node_selector);
    }

    pub fn share_selector(&mut self, selector: &mut Selector) {
        for requirement in &mut selector.requirements {
            self.share_all([&mut requirement.key]);
            if let Operator::In(values) = &mut requirement.operator {
                self.share_all(values);
            }
        }
    }

    fn share_owner(&mut self, Owner { api_version, kind, name, .. }: &mut Owner) {
        self.share_all([api_version, kind, name]);
    }
}
