//! The pods that a drain could meet: which would move, which would stay, and what would block them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Coverage, Finding, some_of};
use crate::{
    config::Config,
    eviction::{
        eligibility,
        gang::{gang_of, room_needed},
    },
    model::{Claims, DisruptionBudget, Fleet, Ineligible, Method, Name, ObjectName, Pod, Reason, RoomPolicy},
    node::NodeFit,
    pass::Pass,
};

#[derive(Default)]
pub struct Census<'a> {
    /// With the gentlest method of any agent that selects the pod.
    movable: BTreeMap<&'a ObjectName, (&'a Pod, Method)>,
    staying: BTreeMap<&'a ObjectName, Reason>,
    /// Agents that evict, and select no pod.
    idle: Vec<&'a Name>,
}

impl<'a> Census<'a> {
    pub fn take(coverage: &[Coverage<'a>], pass: Pass<'a>) -> Self {
        let fleet = pass.fleet;
        let mut census = Self::default();
        for Coverage { agent, nodes } in coverage.iter().filter(|covered| !covered.nodes.is_empty()) {
            let mut at_worst = (*agent).clone();
            let Some(rule) = &mut at_worst.evict else { continue };
            // Any pod may be unready by the time its node is drained.
            rule.pods.only_unready = false;
            let (method, mut selects_any) = (rule.method, false);
            for pod in nodes.iter().flat_map(|node| fleet.pods_on(&node.name)).filter(|pod| pod.is_active()) {
                match eligibility::for_health(pod, &at_worst, pass).map_err(|refusal| refusal.reason) {
                    Ok(()) => {
                        let (_, gentlest) = census.movable.entry(&pod.name).or_insert((pod, method));
                        (*gentlest, selects_any) = (method.min(*gentlest), true);
                    }
                    Err(reason) if eligibility::is_expected_to_stay(reason) => {}
                    Err(reason) => drop(census.staying.insert(&pod.name, reason)),
                }
            }
            census.idle.extend((!selects_any).then_some(&agent.name));
        }
        census.staying.retain(|name, _| !census.movable.contains_key(name));
        census
    }

    pub fn movable(&self) -> impl Iterator<Item = &'a Pod> {
        self.movable.values().map(|(pod, _)| *pod)
    }

    pub fn gang_members_with_volumes(&self, config: &Config) -> Option<String> {
        let pods = self.movable().filter(|pod| pod.spec.volumes != Claims::None && gang_of(pod, config).is_some());
        Some(some_of(pods.map(|pod| &pod.name))).filter(|names| !names.is_empty())
    }

    /// How many pods would move from each node that has any, the most first.
    pub fn fullest_nodes(&self) -> Vec<(&Name, usize)> {
        let mut counts: BTreeMap<&Name, usize> = BTreeMap::new();
        self.movable.values().flat_map(|(pod, _)| &pod.node).for_each(|node| *counts.entry(node).or_default() += 1);
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_by_key(|(_, pods)| std::cmp::Reverse(*pods));
        counts
    }

    pub fn findings(&self, config: &Config, fleet: &Fleet, fit: NodeFit<'_>) -> Vec<Finding> {
        let idle = |agent| {
            let message = format!("agent {agent}: evict.pods selects no pod that may move on the agent's nodes");
            Check::MatchesNothing.problem(message, "widen evict.pods, or remove evict")
        };
        let mut findings: Vec<Finding> = self.idle.iter().map(idle).collect();
        findings.extend(self.budget_findings(fleet));
        findings.extend(self.staying_findings());
        findings.extend(self.pinned_findings(config, fit));
        findings
    }

    fn budget_findings(&self, fleet: &Fleet) -> Vec<Finding> {
        let mut by_budgets: BTreeMap<Vec<&ObjectName>, (&DisruptionBudget, Vec<&ObjectName>)> = BTreeMap::new();
        for (pod, _) in self.movable.values().filter(|(_, method)| *method == Method::Evict) {
            let budgets: Vec<_> = fleet.disruption_budgets_of(pod).collect();
            if let Some(first) = budgets.first() {
                let names = budgets.iter().map(|budget| &budget.name).collect();
                by_budgets.entry(names).or_insert((first, Vec::new())).1.push(&pod.name);
            }
        }
        let finding = |(names, (budget, pods)): (Vec<_>, (&DisruptionBudget, Vec<_>))| {
            let DisruptionBudget { name, desired_healthy, expected_pods, .. } = budget;
            let pods = some_of(pods);
            if names.len() > 1 {
                Some(Check::OverlappingBudgets.problem(
                    format!("PodDisruptionBudgets {} overlap, so the API refuses to evict {pods}", some_of(names)),
                    "narrow their selectors until each pod has one",
                ))
            } else if !budget.observed {
                Some(Check::BlockingBudget.warning(
                    format!("PodDisruptionBudget {name} has not been counted, and until it is, it blocks {pods}"),
                    "if this lasts, kubectl describe shows why",
                ))
            } else if budget.allowed <= 0 && desired_healthy >= expected_pods {
                Some(Check::BlockingBudget.problem(
                    format!("PodDisruptionBudget {name} needs {desired_healthy} of {expected_pods} pods, so it can never allow evicting {pods}"),
                    "let it spare one pod, add a replica, or leave these pods out of evict.pods",
                ))
            } else {
                None
            }
        };
        by_budgets.into_iter().filter_map(finding).collect()
    }

    fn staying_findings(&self) -> Vec<Finding> {
        let finding = |reason: &Reason| {
            let pods = self.staying.iter().filter(|(_, why)| *why == reason).map(|(name, _)| name);
            let remedy = match reason {
                Reason::Ineligible(Ineligible::LocalStorage) => {
                    "evict.pods.includeLocalStorage: true would move them, and lose that data; annotated moves only \
                     those with the autoscaler's safe-to-evict or safe-to-evict-local-volumes annotation"
                }
                Reason::Ineligible(Ineligible::BarePod) => "evict.pods.includeBarePods would remove them for good",
                Reason::Ineligible(Ineligible::ToleratesTaint) => "narrow their tolerations if they should move",
                _ => "move them by hand if their node fails",
            };
            Check::PodsStay.warning(format!("a pod stays if {}: {}", reason.meaning(), some_of(pods)), remedy)
        };
        self.staying.values().collect::<BTreeSet<_>>().into_iter().map(finding).collect()
    }

    fn pinned_findings(&self, config: &Config, mut fit: NodeFit<'_>) -> Vec<Finding> {
        let mut by_outcome: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for pod in self.movable().filter(|pod| !fit.fits_elsewhere(pod)) {
            by_outcome.entry(outcome_without_node(pod, config)).or_default().push(&pod.name);
        }
        let finding = |((outcome, remedy), pods)| {
            Check::NowhereToGo.warning(format!("pods that no other node suits {outcome}: {}", some_of(pods)), remedy)
        };
        by_outcome.into_iter().map(finding).collect()
    }
}

/// What a drain does to a pod that no other node suits, and the remedy.
fn outcome_without_node(pod: &Pod, config: &Config) -> (&'static str, &'static str) {
    const WIDEN: &str = "widen their selectors or tolerations";
    match room_needed(pod, config.arbiter.room, config) {
        _ if config.arbiter.node_fit => ("would wait on a failing node", WIDEN),
        RoomPolicy::Check => ("would wait on a failing node while they are Ready", WIDEN),
        RoomPolicy::Reserve => (
            "would wait on a failing node until a node is added for their placeholders",
            "if no autoscaler adds such nodes, widen their selectors or tolerations",
        ),
        RoomPolicy::Ignore => (
            "would be evicted and stay Pending",
            "set arbiter.room: check or arbiter.nodeFit: true to leave them running",
        ),
    }
}
