//! The pods in flight during one pass, counted in each way that a limit needs.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    budget,
    config::Config,
    eviction::{Candidate, InFlight, gang::gang_of},
    model::{Census, Fleet, Name, ObjectName, Pod, Uid, UnavailableBudget},
};

#[derive(Clone, Copy, Default)]
pub struct WorkloadUsage {
    pub active: usize,
    /// Ready, and neither terminating nor in flight.
    pub available: usize,
    /// The members of a gang count as one.
    pub in_flight: usize,
    /// In flight, and not yet accepted by the server as far as we have seen.
    pub admitted: usize,
}

pub struct Usage<'a> {
    fleet: &'a Fleet,
    config: &'a Config,
    pods: Vec<Arc<Pod>>,
    by_node: HashMap<Name, usize>,
    by_namespace: HashMap<Name, usize>,
    by_owner: HashMap<Uid, usize>,
    /// Each gang with a member in flight, and the workloads of those members.
    gangs: HashMap<ObjectName, HashSet<Uid>>,
    /// Only the candidates' workloads.
    by_workload: HashMap<Uid, WorkloadUsage>,
    pod_counts: HashMap<Option<Name>, usize>,
    losses: HashMap<ObjectName, i32>,
}

impl<'a> Usage<'a> {
    pub fn new(candidates: &[Candidate], in_flight: &InFlight, fleet: &'a Fleet, config: &'a Config) -> Self {
        let mut by_workload: HashMap<Uid, WorkloadUsage> = HashMap::new();
        for workload in candidates.iter().filter_map(|candidate| fleet.workload_of(&candidate.pod)) {
            by_workload.entry(workload.uid.clone()).or_insert_with(|| {
                let mut usage = WorkloadUsage::default();
                for owner in fleet.replica_sets_of(&workload.uid).chain([&workload.uid]) {
                    let Census { active, available, .. } = fleet.census(owner);
                    usage.active += active;
                    usage.available += available;
                }
                usage
            });
        }
        let (by_node, by_namespace, by_owner, gangs, pod_counts, losses) = Default::default();
        let mut usage = Self {
            fleet,
            config,
            pods: Vec::new(),
            by_node,
            by_namespace,
            by_owner,
            gangs,
            by_workload,
            pod_counts,
            losses,
        };
        in_flight.sent.iter().for_each(|pod| usage.admit(pod));
        in_flight.unanswered.iter().for_each(|pod| usage.await_reply(pod));
        usage
    }

    pub fn admit(&mut self, pod: &Arc<Pod>) {
        if let Some(node) = &pod.node {
            *self.by_node.entry(node.clone()).or_default() += 1;
        }
        *self.by_namespace.entry(pod.name.namespace.clone()).or_default() += 1;
        if let Some(owner) = pod.owner_uid() {
            *self.by_owner.entry(owner.clone()).or_default() += 1;
        }
        let workload = self.fleet.workload_of(pod).map(|workload| &workload.uid);
        let gang = gang_of(pod, self.config).map(|gang| self.gangs.entry(gang).or_default());
        let counts = gang.zip(workload).is_none_or(|(counted, workload)| counted.insert(workload.clone()));
        if let Some(usage) = workload.and_then(|workload| self.by_workload.get_mut(workload)) {
            usage.in_flight += usize::from(counts);
            usage.admitted += usize::from(pod.is_active());
            usage.available = usage.available.saturating_sub(usize::from(pod.is_available()));
        }
        self.pods.push(pod.clone());
    }

    /// The workload's interval starts with the reply, so until then its pod counts as just admitted.
    fn await_reply(&mut self, pod: &Pod) {
        if let Some(usage) = self.fleet.workload_of(pod).and_then(|workload| self.by_workload.get_mut(&workload.uid)) {
            usage.admitted += usize::from(!pod.is_active());
        }
    }

    pub fn total(&self) -> usize {
        self.pods.len()
    }

    pub fn on_node(&self, node: &str) -> usize {
        self.by_node.get(node).copied().unwrap_or(0)
    }

    pub fn in_namespace(&self, namespace: &str) -> usize {
        self.by_namespace.get(namespace).copied().unwrap_or(0)
    }

    pub fn of_owner(&self, owner: &Uid) -> usize {
        self.by_owner.get(owner).copied().unwrap_or(0)
    }

    pub fn has_member_of(&self, gang: &ObjectName) -> bool {
        self.gangs.contains_key(gang)
    }

    pub fn of_workload(&self, workload: &Uid) -> WorkloadUsage {
        self.by_workload.get(workload).copied().unwrap_or_default()
    }

    /// The pods in flight that still look available, among those that `covered` picks.
    pub fn unconfirmed(&self, covered: impl Fn(&Pod) -> bool) -> i32 {
        let count = self.pods.iter().filter(|pod| pod.is_available() && covered(pod)).count();
        i32::try_from(count).unwrap_or(i32::MAX)
    }

    /// Scans the namespace, so it is worked out once for each budget.
    pub fn uncounted_losses(&mut self, budget: &UnavailableBudget) -> i32 {
        *self.losses.entry(budget.name.clone()).or_insert_with(|| budget::uncounted_losses(budget, self.fleet))
    }

    /// All the pods of a namespace, or of the fleet.
    pub fn pods_in(&mut self, namespace: Option<&Name>) -> usize {
        let count = || namespace.map_or_else(|| self.fleet.pods().count(), |name| self.fleet.pods_in(name).count());
        *self.pod_counts.entry(namespace.cloned()).or_insert_with(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BudgetCondition, BudgetStatus};

    fn counting(name: &str, current_available: i32) -> UnavailableBudget {
        let conditions = vec![BudgetCondition { reason: "WebhookOff".into(), ..BudgetCondition::default() }];
        UnavailableBudget {
            name: ObjectName::new("shop", name),
            uid: name.into(),
            version: "1".into(),
            generation: 1,
            rule: Err(String::new()),
            status: BudgetStatus { current_available, unavailable_allowed: 1, conditions, ..BudgetStatus::default() },
        }
    }

    #[test]
    fn each_budgets_losses_are_worked_out_once_in_a_pass() {
        let (fleet, config) = Default::default();
        let mut usage = Usage::new(&[], &InFlight::default(), &fleet, &config);
        let asked = [counting("web", 3), counting("db", 5), counting("web", 9)];
        assert_eq!(asked.map(|budget| usage.uncounted_losses(&budget)), [3, 5, 3]);
    }
}
