//! Decides which pods go now. Candidates are sorted, then filtered one by one, and each admission
//! counts against the later ones. These filters only make a pod wait.

mod load;
mod order;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use self::load::Load;
use super::{
    candidate::{Candidate, EvictionPlan},
    eviction_api,
};
use crate::{
    budget,
    budget::{Budgets, scale::Scales},
    config::Limit,
    model::{Method, Pod, PodWait, Reason, Refusal, Time, Uid},
    node::NodeIndex,
    pass::{Outbox, Pass},
    state::{Ledger, PacedWorkload},
};

/// Our model of the Eviction API could be wrong, so the server is asked about a pod that the model
/// has kept waiting for this long: about one pod at a time, the longest waiting.
const SECOND_OPINION: Duration = Duration::from_mins(1);
const BETWEEN_OPINIONS: Duration = Duration::from_secs(10);
/// Every pod in flight is in the ledger, so even `unlimited` ends here.
const MAX_IN_FLIGHT: usize = 500;
/// How long a workload that cannot tell its size is taken to owe the pods we took from it.
const OWED_FOR: Duration = Duration::from_mins(10);
/// Bounds the ledger's list.
const MAX_SAVED: usize = 500;

/// The pods that are already on their way, as the evictor knows them.
#[derive(Default)]
pub struct Traffic {
    /// Their removal was sent, or may have been.
    pub committed: Vec<Arc<Pod>>,
    /// Those of them that have no reply yet, which may come after the watch has shown the result.
    pub unanswered: Vec<Arc<Pod>>,
    /// Admitted earlier and not yet sent. They go first, but must pass the filters again.
    pub reserved: Vec<Uid>,
}

#[derive(Default)]
pub struct Arbiter {
    pub scales: Scales,
    /// By workload.
    last_eviction: BTreeMap<Uid, Time>,
    /// By workload without `/scale`: the size that it had, and until when we expect that back.
    owed: BTreeMap<Uid, (usize, Time)>,
    /// By pod: since when the model alone has kept it waiting.
    doubted: BTreeMap<Uid, Time>,
    /// The pod that may pass the model, and since when.
    appeal: Option<(Uid, Time)>,
}

impl Arbiter {
    /// Takes the plan's candidates, returns those that may go, and notes why the others wait.
    pub fn rule(
        &mut self,
        plan: &mut EvictionPlan,
        traffic: &Traffic,
        nodes: &NodeIndex,
        budgets: &Budgets,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Vec<Candidate> {
        let Pass { config, fleet, now } = pass;
        self.scales.expire(now);
        self.last_eviction.retain(|_, at| now < *at + config.arbiter.workload_interval);
        self.owed.retain(|_, (_, until)| now < *until);
        self.doubted.retain(|pod, _| plan.candidates.contains_key(pod));
        if plan.candidates.is_empty() {
            return Vec::new();
        }
        // A dry run cannot ask the server.
        if self.appeal.as_ref().is_none_or(|(_, at)| now >= *at + BETWEEN_OPINIONS) {
            if let Some((pod, _)) = &self.appeal {
                self.doubted.remove(pod);
            }
            let overdue = self.doubted.iter().filter(|(_, since)| !config.dry_run && now >= **since + SECOND_OPINION);
            self.appeal = overdue.min_by_key(|(_, since)| **since).map(|(pod, _)| (pod.clone(), now));
        }

        let mut waiting = order::sort(std::mem::take(&mut plan.candidates).into_values().collect(), &traffic.committed);
        waiting.sort_by_key(|candidate| !traffic.reserved.contains(&candidate.pod.uid));
        let mut load = Load::new(&waiting, &traffic.committed, fleet);
        traffic.unanswered.iter().for_each(|pod| load.await_reply(pod));
        let mut admitted = Vec::new();
        for candidate in waiting {
            match self.filter(&candidate, &mut load, nodes, budgets, pass, outbox) {
                Ok(()) => {
                    load.admit(&candidate.pod);
                    admitted.push(candidate);
                }
                Err(refusal) => plan.set_state(&candidate.pod, refusal),
            }
        }
        admitted
    }

    /// What lasts longest is checked first, so that it is what a waiting pod reports.
    fn filter(
        &mut self,
        candidate: &Candidate,
        load: &mut Load<'_>,
        nodes: &NodeIndex,
        budgets: &Budgets,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let (pod, limits) = (&candidate.pod, &pass.config.arbiter);
        self.check_budgets(candidate, load, pass)?;
        budget::ask_each(pod, candidate.method(), pass.fleet, |budget| budgets.check_current(budget))?;
        if limits.node_fit && !load.fits_somewhere(pod, nodes, pass.config) {
            return Err(PodWait::NoNodeFits.into());
        }
        self.check_workload(pod, load, pass, outbox)?;
        if let Some(node) = &pod.node {
            let limit = limits.max_migrating_per_node.of_pods(pass.fleet.pods_on(node).len());
            below(load.on_node(node), limit, PodWait::NodeLimit.into())?;
        }
        let namespace = &pod.name.namespace;
        let limit = share_of(limits.max_migrating_per_namespace, || load.pods_in(Some(namespace)));
        below(load.in_namespace(namespace), limit, PodWait::NamespaceLimit.into())?;
        let limit = share_of(limits.max_migrating, || load.pods_in(None));
        below(load.total(), Some(limit.unwrap_or(usize::MAX).min(MAX_IN_FLIGHT)), PodWait::MigratingLimit.into())
    }

    fn check_budgets(&mut self, candidate: &Candidate, load: &mut Load<'_>, pass: Pass<'_>) -> Result<(), Refusal> {
        let (pod, method) = (&candidate.pod, candidate.method());
        budget::verdict(pod, method, pass.fleet, |budget| {
            load.unconfirmed(|other| budget.covers(other, pass.fleet) && !budget.status.reserves(other))
                .saturating_add(load.uncounted_losses(budget))
        })?;
        if method == Method::Delete {
            return Ok(());
        }
        let verdict = eviction_api::verdict(pod, pass.fleet, |budget| {
            load.unconfirmed(|other| budget.covers(other) && !budget.disrupted.contains(&other.name.name))
        });
        let Err(refusal) = verdict else {
            self.doubted.remove(&pod.uid);
            return Ok(());
        };
        let since = *self.doubted.entry(pod.uid.clone()).or_insert(pass.now);
        let appeals =
            pass.now >= since + SECOND_OPINION && self.appeal.as_ref().is_some_and(|(uid, _)| *uid == pod.uid);
        if appeals { Ok(()) } else { Err(refusal) }
    }

    fn check_workload(
        &mut self,
        pod: &Pod,
        load: &Load<'_>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let Some(workload) = pass.fleet.workload_of(pod) else { return Ok(()) };
        let limits = &pass.config.arbiter;
        let usage = load.of_workload(&workload.uid);
        let desired = self.scales.size(&pod.name.namespace, workload, pass.fleet, pass.now, outbox)?;
        let replicas =
            desired.unwrap_or_else(|| self.owed.get(&workload.uid).map_or(0, |owed| owed.0).max(usage.active));
        let refuse = |reason: Reason, count: usize, what: &str, limit: usize| {
            Err(reason.because(format_args!("{workload} has {count} of {replicas} {what}, limit {limit}")))
        };

        // Missing replicas are unavailable too. An unready pod adds nothing by going.
        let unavailable = replicas.saturating_sub(usage.available);
        match limits.max_unavailable_per_workload.of_replicas(replicas) {
            Some(limit) if pod.ready && unavailable >= limit => {
                return refuse(PodWait::WorkloadUnavailable.into(), unavailable, "unavailable", limit);
            }
            _ => {}
        }
        match limits.max_migrating_per_workload.of_replicas(replicas) {
            Some(limit) if usage.in_flight >= limit => {
                return refuse(PodWait::WorkloadLimit.into(), usage.in_flight, "in flight", limit);
            }
            _ => {}
        }
        if !limits.workload_interval.is_zero() && (usage.admitted > 0 || self.last_eviction.contains_key(&workload.uid))
        {
            return Err(PodWait::WorkloadInterval.because(workload));
        }
        Ok(())
    }

    /// The server was asked about this pod, and has had its say.
    pub fn asked(&mut self, pod: &Pod) {
        self.doubted.remove(&pod.uid);
    }

    /// The pod's removal was accepted, or may have been.
    pub fn evicted(&mut self, pod: &Pod, pass: Pass<'_>) {
        let Some(workload) = pass.fleet.workload_of(pod) else { return };
        self.last_eviction.insert(workload.uid.clone(), pass.now);
        if !workload.is_watched() {
            // The watch may or may not show this pod as terminating yet.
            let gone = pass.fleet.pod(&pod.name).is_none_or(|seen| seen.uid != pod.uid || !seen.is_active());
            let size = pass.fleet.census(&workload.uid).active + usize::from(gone);
            let earlier = self.owed.get(&workload.uid).map_or(0, |owed| owed.0);
            self.owed.insert(workload.uid.clone(), (size.max(earlier), pass.now + OWED_FOR));
        }
    }

    pub fn save(&self, ledger: &mut Ledger) {
        let paced =
            self.last_eviction.iter().map(|(workload, at)| PacedWorkload { workload: workload.clone(), at: *at });
        ledger.paced = paced.take(MAX_SAVED).collect();
    }

    pub fn restore(&mut self, ledger: &Ledger, now: Time) {
        // Any of these may have been evicted just before the last leader stopped, and be gone by now.
        let flying = ledger.flights.iter().filter_map(|flight| flight.workload.clone());
        self.last_eviction.extend(flying.map(|workload| (workload, now)));
        for paced in &ledger.paced {
            let at = self.last_eviction.entry(paced.workload.clone()).or_default();
            *at = paced.at.min(now).max(*at);
        }
    }
}

/// Counting pods is slow, and only a share needs it.
fn share_of(limit: Limit, total: impl FnOnce() -> usize) -> Option<usize> {
    limit.of_pods(if matches!(limit, Limit::Share(_)) { total() } else { 0 })
}

fn below(in_flight: usize, limit: Option<usize>, reason: Reason) -> Result<(), Refusal> {
    match limit {
        Some(limit) if in_flight >= limit => Err(reason.because(format_args!("limit {limit}"))),
        _ => Ok(()),
    }
}
