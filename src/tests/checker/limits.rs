//! The arbiter's limits, counted across restarts.

use std::time::Duration;

use super::{Checker, Observed, Violation, facts::is_in_gang, kubernetes::is_available, promise};
use crate::{
    config::{Arbiter, Limit},
    model::{Fleet, Pod, Time},
    pass::RemovePod,
};

/// The longest time from an eviction's admission to its arrival at the API server.
const MAX_ADMISSION_AGE: Duration = Duration::from_mins(1);

/// `replicas` is `None` for a workload whose size only `/scale` tells.
fn most_pods(limit: Limit, replicas: Option<usize>) -> usize {
    match (limit, replicas) {
        (Limit::Count(count), _) => count,
        (Limit::Auto, Some(0..4)) => 1,
        (Limit::Auto, Some(replicas)) => (replicas / 10).max(2),
        _ => usize::MAX,
    }
}

impl Checker {
    pub(super) fn check_availability(
        &self,
        observed: &Observed,
        removal: &RemovePod,
        now: Time,
    ) -> Result<(), Violation> {
        let Some(pod) = observed.fleet.pod(&removal.pod).filter(|pod| is_available(pod) && !is_in_gang(pod)) else {
            return Ok(());
        };
        let Some(workload) = pod.owner_uid().and_then(|owner| observed.fleet.workload(owner)) else { return Ok(()) };
        let stays = |other: &Pod| is_available(other) && other.uid != pod.uid && !observed.removed.contains(&other.uid);
        let siblings = observed.fleet.pods_in(&pod.name.namespace).filter(|other| other.owner_uid() == pod.owner_uid());
        let short = workload.replicas.saturating_sub(siblings.filter(|other| stays(other)).count());
        let most = most_pods(self.config().arbiter.max_unavailable_per_workload, Some(workload.replicas));
        promise!(1, now, short <= most, "without {} its workload is {short} short; the limit is {most}", pod.name);
        Ok(())
    }

    pub(super) fn check_limits(&mut self, victim: &Pod, truth: &Fleet, now: Time) -> Result<(), Violation> {
        let arbiters: Vec<Arbiter> =
            self.configs_since(now - MAX_ADMISSION_AGE).map(|config| config.arbiter.clone()).collect();
        let interval = arbiters.iter().map(|arbiter| arbiter.workload_interval).min().unwrap_or_default();
        let last = victim.owner_uid().and_then(|owner| self.last_loss.insert(owner.clone(), now));
        let has_waited = is_in_gang(victim) || last.is_none_or(|last| now >= last + interval);
        promise!(1, now, has_waited, "{} follows its sibling too soon", victim.name);
        let patience = arbiters.iter().map(|arbiter| arbiter.stuck_after).min().unwrap_or_default();
        self.victims.retain(|old| {
            let deletion = truth.pod(&old.name).filter(|pod| pod.uid == old.uid).and_then(|pod| pod.deletion);
            deletion.is_some_and(|deletion| now < deletion.deadline + patience)
        });
        self.victims.push(victim.clone());
        let replicas = victim.owner_uid().and_then(|owner| truth.workload(owner)).map(|workload| workload.replicas);
        let check = |what: &str, limit: fn(&Arbiter) -> Limit, alike: &dyn Fn(&Pod) -> bool| {
            let most = arbiters.iter().map(|arbiter| most_pods(limit(arbiter), replicas));
            let (most, flying) = (most.max().unwrap_or(0), self.victims.iter().filter(|pod| alike(pod)).count());
            let is_within_limit = flying <= most;
            promise!(
                1,
                now,
                is_within_limit,
                "{} makes {flying} pods in flight {what}; the limit is {most}",
                victim.name
            );
            Ok(())
        };
        check("in all", |limits| limits.max_migrating, &|_| true)?;
        check("on a node", |limits| limits.max_migrating_per_node, &|pod| pod.node == victim.node)?;
        check("in a namespace", |limits| limits.max_migrating_per_namespace, &|pod| {
            pod.name.namespace == victim.name.namespace
        })?;
        check("of a workload", |limits| limits.max_migrating_per_workload, &|pod| {
            pod.owner_uid().is_some() && pod.owner_uid() == victim.owner_uid() && !is_in_gang(pod)
        })
    }
}
