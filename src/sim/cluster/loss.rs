//! Counts the pod-minutes that workloads lose: to pods that are missing or unready, and to pods that depend on a broken agent.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::harm::{Effect, Harm};
use crate::{
    config::{Config, Handler},
    eviction::gang::gang_of,
    model::{Fleet, Name, Pod, Time, Uid},
};

/// The pods of one owner.
#[derive(Default)]
struct Replicas {
    /// How many were available at the start.
    size: usize,
    /// A gang does no work while any member does none.
    is_gang: bool,
    /// Available, and yet useless.
    suffering: usize,
    lost: usize,
}

#[derive(Default)]
pub struct Loss {
    owners: HashMap<Uid, Replicas>,
    /// For each node with a broken agent, the harms, and the owner of each pod that suffers from one.
    nodes: BTreeMap<Name, (Vec<Arc<Harm>>, Vec<Uid>)>,
    lost: usize,
    counted_until: Time,
    pod_seconds: f64,
}

impl Loss {
    pub fn new(fleet: &Fleet, config: &Config, zero: Time) -> Self {
        let mut owners: HashMap<Uid, Replicas> = HashMap::new();
        for pod in fleet.pods().filter(|pod| pod.is_available()) {
            if let Some(owner) = pod.spec.owner.as_ref().filter(|owner| !owner.is_per_node()) {
                let new = || Replicas { is_gang: gang_of(pod, config).is_some(), ..Replicas::default() };
                owners.entry(owner.uid.clone()).or_insert_with(new).size += 1;
            }
        }
        Self { owners, counted_until: zero, ..Self::default() }
    }

    /// The harm lasts until [`Self::end_harms`] is called for its agent.
    pub fn add_harm(&mut self, node: &Name, harm: Arc<Harm>) {
        self.nodes.entry(node.clone()).or_default().0.push(harm);
    }

    pub(super) fn end_harms(&mut self, node: &Name, agent: &Handler) {
        self.nodes.get_mut(node).into_iter().for_each(|(harms, _)| harms.retain(|harm| harm.agent != *agent));
    }

    pub(super) fn makes_unready(&self, pod: &Pod) -> bool {
        let mut harms =
            pod.node.as_ref().and_then(|node| self.nodes.get(node)).into_iter().flat_map(|(harms, _)| harms);
        harms.any(|harm| harm.effect == Effect::Unready && harm.affects(pod))
    }

    /// Call when the pod has changed or is gone.
    pub(super) fn observe(&mut self, pod: &Pod, fleet: &Fleet, now: Time) {
        pod.node.iter().for_each(|node| self.recount_node(node, fleet, now));
        pod.owner_uid().into_iter().for_each(|owner| self.recount(owner, 0, fleet, now));
    }

    pub(super) fn recount_node(&mut self, node: &Name, fleet: &Fleet, now: Time) {
        let Some((harms, before)) = self.nodes.remove(node) else { return };
        let suffers = |pod: &&Arc<Pod>| pod.is_available() && harms.iter().any(|harm| harm.affects(pod));
        let after: Vec<Uid> =
            fleet.pods_on(node).iter().filter(suffers).filter_map(|pod| pod.owner_uid().cloned()).collect();
        before.iter().for_each(|owner| self.recount(owner, -1, fleet, now));
        after.iter().for_each(|owner| self.recount(owner, 1, fleet, now));
        self.nodes.extend((!harms.is_empty()).then(|| (node.clone(), (harms, after))));
    }

    fn recount(&mut self, owner: &Uid, more_suffering: isize, fleet: &Fleet, now: Time) {
        self.pod_minutes(now);
        let Some(replicas) = self.owners.get_mut(owner) else { return };
        replicas.suffering = replicas.suffering.saturating_add_signed(more_suffering);
        let working = fleet.census(owner).available.saturating_sub(replicas.suffering);
        let lost = match replicas.size.saturating_sub(working) {
            1.. if replicas.is_gang => replicas.size,
            lost => lost,
        };
        self.lost = self.lost + lost - std::mem::replace(&mut replicas.lost, lost);
    }

    /// The total up to now.
    pub fn pod_minutes(&mut self, now: Time) -> f64 {
        self.pod_seconds += self.lost as f64 * now.since(self.counted_until).as_secs_f64();
        self.counted_until = self.counted_until.max(now);
        self.pod_seconds / 60.0
    }
}
