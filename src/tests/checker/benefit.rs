//! An eviction must not leave a Ready pod with nowhere to go, or fail its Job.

use super::{
    Checker, Observed, Violation,
    facts::is_in_gang,
    jobs::requests_for,
    kubernetes::{is_active, is_available, may_run_on},
    promise,
};
use crate::{
    model::{Fleet, Node, Pod, PodPhase, RoomPolicy, Time},
    pass::RemovePod,
};

/// The checked tests make only CPUs scarce.
fn has_room(node: &Node, pod: &Pod, fleet: &Fleet) -> bool {
    let cpus = |pod: &Pod| pod.spec.requests.iter().find(|(name, _)| *name == "cpu").map_or(0, |(_, amount)| amount);
    let used: i64 =
        fleet.pods_on(&node.name).iter().filter(|it| it.phase != PodPhase::Finished).map(|it| cpus(it)).sum();
    let allocatable = node.resources.iter().find(|it| &*it.name == "cpu").map_or(0.0, |it| it.allocatable);
    cpus(pod) == 0 || (used + cpus(pod)) as f64 <= allocatable * 1000.0
}

impl Checker {
    pub(super) fn check_benefit(&self, observed: &Observed, removal: &RemovePod, now: Time) -> Result<(), Violation> {
        let (config, fleet, name) = (self.config(), &observed.fleet, &removal.pod);
        let Some(pod) = fleet.pod(name).filter(|pod| is_available(pod)) else { return Ok(()) };

        let may_fail_job = requests_for(pod, fleet, now).any(|request| request.include_last_attempt)
            || config.agents.iter().flat_map(|agent| &agent.evict).any(|rule| rule.pods.include_last_attempt);
        let retries = pod.owner_uid().and_then(|owner| fleet.workload(owner)?.retries.left);
        promise!(10, now, may_fail_job || retries != Some(0), "{name} is removed on its Job's last attempt");

        let is_open = |node: &&Node| {
            Some(&node.name) != pod.node.as_ref()
                && !node.unschedulable
                && may_run_on(&pod.spec.placement, node, |_| false)
        };
        let holds_placeholder = |node: &Node| {
            fleet
                .pods_on(&node.name)
                .iter()
                .any(|it| is_active(it) && *it.name.name == format!("fleetwarden-placeholder-{}", pod.uid))
        };
        let is_reserved = fleet.nodes().filter(is_open).any(holds_placeholder);
        let fits = is_reserved || fleet.nodes().filter(is_open).any(|node| has_room(node, pod, fleet));
        let needs_room = config.arbiter.room != RoomPolicy::Ignore || is_in_gang(pod);
        promise!(10, now, fits || !needs_room, "{name} is removed, and no node has room for it");
        promise!(
            10,
            now,
            is_reserved || config.arbiter.room != RoomPolicy::Reserve,
            "{name} is removed with no placeholder"
        );
        Ok(())
    }
}
