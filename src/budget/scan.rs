//! The pods of a namespace, grouped once a pass, and the work that the pass has done.

use std::{collections::HashMap, rc::Rc};

use crate::model::{Fleet, Name, Pod, PodPhase, UnavailableBudget};

/// A pass begins no recount after this many steps, so that the thread gets back to the Lease and the
/// webhook. A step is a look at one pod, group or workload.
pub const MAX_STEPS: usize = 500_000;

/// Unfinished pods that a budget covers all or none of, and that are all active or all terminating.
pub struct Group<'a> {
    pub sample: &'a Pod,
    pub pods: Vec<&'a Pod>,
}

pub struct Scan<'a> {
    pub fleet: &'a Fleet,
    pub steps: usize,
    namespaces: HashMap<Name, Vec<Rc<Group<'a>>>>,
}

impl<'a> Scan<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        Self { fleet, steps: 0, namespaces: HashMap::new() }
    }

    /// Each call adds one step for every group.
    pub fn groups(&mut self, namespace: &Name) -> &[Rc<Group<'a>>] {
        let groups = self.namespaces.entry(namespace.clone()).or_insert_with(|| {
            let pods: Vec<&Pod> = self.fleet.pods_in(namespace).map(|pod| &**pod).collect();
            self.steps += pods.len();
            // Replicas are named for their owner, so in order of name they are adjacent.
            let alike = |a: &&Pod, b: &&Pod| {
                a.labels == b.labels && a.spec.owner == b.spec.owner && a.is_active() == b.is_active()
            };
            let unfinished: Vec<_> = pods.into_iter().filter(|pod| pod.phase != PodPhase::Finished).collect();
            unfinished.chunk_by(alike).map(|pods| Rc::new(Group { sample: pods[0], pods: pods.to_vec() })).collect()
        });
        self.steps += groups.len();
        groups
    }

    pub fn covered_by(&mut self, budget: &UnavailableBudget) -> Vec<Rc<Group<'a>>> {
        let fleet = self.fleet;
        let groups = self.groups(&budget.name.namespace).iter();
        let covered: Vec<_> = groups.filter(|group| budget.covers(group.sample, fleet)).cloned().collect();
        self.steps += covered.iter().map(|group| group.pods.len()).sum::<usize>();
        covered
    }
}
