//! Decides which pods go now. Candidates are sorted, then filtered one by one, and each admission
//! counts against the later ones. These filters only make a pod wait.

mod benefit;
mod order;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

pub use self::benefit::check_modelled;
use self::usage::Usage;
use super::{
    Lookups, Placeholders, Promises, Room,
    candidate::{Candidate, InFlight, PodStatuses},
    eviction_api,
    gang::{self, Group},
    terms::{UNREADY_FOR, is_working},
};
use crate::{
    budget::{self, Budgets, scale::Scales},
    config::Limit,
    model::{Method, ObjectName, Pod, PodWait, Refusal, RoomPolicy, Time, Uid},
    pass::{Outbox, Pass},
    state::{Ledger, PacedWorkload},
};

/// Our model of the Eviction API could be wrong. So once the model has kept a pod waiting for this long, the server is
/// asked anyway, about one pod at a time and the longest waiting first.
const SECOND_OPINION: Duration = Duration::from_mins(1);
const BETWEEN_OPINIONS: Duration = Duration::from_secs(10);
/// Every pod in flight is in the ledger, so even `unlimited` ends here.
const MAX_IN_FLIGHT: usize = 500;
/// A workload without `/scale` is expected to return to its former size for this long after an eviction.
const EXPECT_SIZE_FOR: Duration = Duration::from_mins(10);
/// Bounds the ledger's list.
const MAX_SAVED: usize = 500;

/// What the arbiter reads besides the candidates.
pub struct Context<'a, 'r> {
    pub in_flight: &'a InFlight,
    pub budgets: &'a Budgets,
    pub scales: &'a mut Scales,
    pub fits_elsewhere: &'a mut dyn FnMut(&Pod) -> bool,
    pub lookups: &'a mut Lookups,
    pub room: &'a mut Room<'r>,
    pub promises: &'a Promises,
    pub placeholders: &'a mut Placeholders,
    /// A dry run creates no placeholder, and gets no second opinion from the server.
    pub is_live: bool,
}

#[derive(Default)]
pub struct Arbiter {
    /// By workload.
    last_eviction: BTreeMap<Uid, Time>,
    /// For each workload without `/scale`, the size that it had, and until when we expect that size back.
    expected_sizes: BTreeMap<Uid, (usize, Time)>,
    /// For each pod, since when our model of the Eviction API has kept it waiting.
    blocked_by_model: BTreeMap<Uid, Time>,
    /// The pod about which the server may be asked despite the model, and since when.
    second_opinion: Option<(Uid, Time)>,
    /// When each candidate was last seen Ready. A pod's own timestamp is by its node's clock, which may be behind.
    seen_ready: BTreeMap<Uid, Time>,
    /// The members of gangs that have begun to move. Their workloads have paid for the disruption already.
    following: BTreeSet<Uid>,
}

impl Arbiter {
    /// Returns the candidates that may go now, and why each of the others waits.
    pub fn admit(
        &mut self,
        candidates: BTreeMap<Uid, Candidate>,
        mut context: Context<'_, '_>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> (Vec<Candidate>, PodStatuses) {
        let (Pass { config, fleet, now }, in_flight) = (pass, context.in_flight);
        self.last_eviction.retain(|_, at| now < *at + config.arbiter.workload_interval);
        self.expected_sizes.retain(|_, (_, until)| now < *until);
        self.blocked_by_model.retain(|pod, _| candidates.contains_key(pod));
        self.seen_ready.retain(|_, at| now < *at + UNREADY_FOR);
        self.following.retain(|pod| candidates.contains_key(pod));
        let (mut admitted, mut waiting) = (Vec::new(), PodStatuses::default());
        if candidates.is_empty() {
            return (admitted, waiting);
        }
        if self.second_opinion.as_ref().is_none_or(|(_, at)| now >= *at + BETWEEN_OPINIONS) {
            if let Some((pod, _)) = &self.second_opinion {
                self.blocked_by_model.remove(pod);
            }
            let overdue = self.blocked_by_model.iter().filter(|(_, since)| now >= **since + SECOND_OPINION);
            let longest = overdue.min_by_key(|(_, since)| **since).filter(|_| context.is_live);
            self.second_opinion = longest.map(|(pod, _)| (pod.clone(), now));
        }

        let mut candidates = order::sort(candidates.into_values().collect(), &in_flight.sent);
        candidates.sort_by_key(|it| (!in_flight.unsent.contains(&it.pod.uid), !self.following.contains(&it.pod.uid)));
        for Candidate { pod, is_working: works, .. } in &mut candidates {
            self.seen_ready.extend(pod.ready.then(|| (pod.uid.clone(), now)));
            *works = is_working(pod, now) || self.seen_ready.contains_key(&pod.uid);
        }
        let mut usage = Usage::new(&candidates, in_flight, fleet, config);
        for mut group in gang::groups(candidates, config) {
            if group.gang.as_ref().is_some_and(|gang| usage.has_member_of(gang)) {
                self.following.extend(group.members.iter().map(|member| member.pod.uid.clone()));
            }
            let verdicts = self.check_obstacles(&mut group, &mut usage, &mut context, pass, outbox);
            for (candidate, verdict) in group.members.into_iter().zip(verdicts) {
                let (gang, may_go) = (group.gang.as_ref(), verdict.is_ok());
                match verdict.and_then(|()| self.check_limits(&candidate, gang, &mut usage, &mut context, pass, outbox))
                {
                    Ok(()) => {
                        usage.admit(&candidate.pod);
                        context.room.promise(&candidate.pod, candidate.room);
                        admitted.push(candidate);
                    }
                    Err(refusal) => {
                        if may_go && self.follows_gang(&candidate.pod, gang, &usage) {
                            // It only waits for its turn, and must find its room then.
                            context.room.promise(&candidate.pod, candidate.room);
                        }
                        waiting.set(&candidate.pod, refusal);
                    }
                }
            }
        }
        (admitted, waiting)
    }

    /// What keeps each member of the group back, whatever else is admitted. These causes tend to last, so they come before
    /// the limits, and are what a waiting pod reports.
    fn check_obstacles(
        &mut self,
        group: &mut Group,
        usage: &mut Usage<'_>,
        context: &mut Context<'_, '_>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Vec<Result<(), Refusal>> {
        let (in_gang, mut by_owner) = (group.gang.is_some(), HashMap::new());
        group.members.iter().for_each(|member| *by_owner.entry(member.pod.owner_uid().cloned()).or_default() += 1);
        let check = |member: &mut Candidate| {
            let together = by_owner.get(&member.pod.owner_uid().cloned()).copied().unwrap_or(1);
            benefit::check_terms(member, together, usage, context, pass)?;
            member.room = benefit::room_policy(member, in_gang, context);
            self.check_budgets(member, usage, pass)?;
            budget::ask_each(&member.pod, member.method(), pass.fleet, |budget| context.budgets.check_current(budget))?;
            benefit::check_destination(member, in_gang, context, pass)
        };
        let mut verdicts: Vec<_> = group.members.iter_mut().map(check).collect();
        if in_gang {
            benefit::hold_together(group, &mut verdicts);
            benefit::check_gang_room(group, &mut verdicts, context);
        }
        // A placeholder takes up room and may add a node, so it comes only when nothing else would keep the pod for long.
        for (Candidate { pod, room, .. }, verdict) in group.members.iter().zip(&mut verdicts) {
            if *room == RoomPolicy::Reserve && verdict.is_ok() {
                let is_following = self.following.contains(&pod.uid);
                *verdict =
                    if is_following { Ok(()) } else { self.check_workload(pod, usage, context.scales, pass, outbox) }
                        .and_then(|()| context.placeholders.require(pod, context.room, context.promises));
            }
        }
        if in_gang {
            benefit::hold_together(group, &mut verdicts);
        }
        verdicts
    }

    fn follows_gang(&self, pod: &Pod, gang: Option<&ObjectName>, usage: &Usage<'_>) -> bool {
        gang.is_some_and(|gang| usage.has_member_of(gang) || self.following.contains(&pod.uid))
    }

    /// Whether it is the pod's turn, given the pods that are in flight or admitted before it.
    fn check_limits(
        &mut self,
        candidate: &Candidate,
        gang: Option<&ObjectName>,
        usage: &mut Usage<'_>,
        context: &mut Context<'_, '_>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let (pod, limits) = (&candidate.pod, &pass.config.arbiter);
        if self.follows_gang(pod, gang, usage) {
            // The members before it may have used up a budget.
            self.check_budgets(candidate, usage, pass)?;
        } else {
            self.check_workload(pod, usage, context.scales, pass, outbox)?;
        }
        if let Some(node) = &pod.node {
            let limit = limits.max_migrating_per_node.of_pods(pass.fleet.pods_on(node).len());
            below(usage.on_node(node), limit, PodWait::NodeLimit)?;
        }
        let namespace = &pod.name.namespace;
        let limit = share_of(limits.max_migrating_per_namespace, || usage.pods_in(Some(namespace)));
        below(usage.in_namespace(namespace), limit, PodWait::NamespaceLimit)?;
        let limit = share_of(limits.max_migrating, || usage.pods_in(None));
        below(usage.total(), Some(limit.unwrap_or(usize::MAX).min(MAX_IN_FLIGHT)), PodWait::MigratingLimit)?;
        match candidate.room {
            // A gang's room has been checked for all its members at once.
            RoomPolicy::Check if gang.is_none() => context.room.check_together(&[pod]),
            RoomPolicy::Ignore if candidate.is_working => context.room.check_harmless(&[pod]),
            _ => Ok(()),
        }
    }

    fn check_budgets(&mut self, candidate: &Candidate, usage: &mut Usage<'_>, pass: Pass<'_>) -> Result<(), Refusal> {
        let (pod, method) = (&candidate.pod, candidate.method());
        budget::verdict(pod, method, pass.fleet, |budget| {
            usage
                .unconfirmed(|other| budget.covers(other, pass.fleet) && !budget.status.reserves(other))
                .saturating_add(usage.uncounted_losses(budget))
        })?;
        if method == Method::Delete {
            return Ok(());
        }
        let verdict = eviction_api::verdict(pod, pass.fleet, |budget| {
            usage.unconfirmed(|other| budget.covers(other) && !budget.disrupted.contains(&other.name.name))
        });
        let Err(refusal) = verdict else {
            self.blocked_by_model.remove(&pod.uid);
            return Ok(());
        };
        let since = *self.blocked_by_model.entry(pod.uid.clone()).or_insert(pass.now);
        let is_asked =
            pass.now >= since + SECOND_OPINION && self.second_opinion.as_ref().is_some_and(|(uid, _)| *uid == pod.uid);
        if is_asked { Ok(()) } else { Err(refusal) }
    }

    fn check_workload(
        &mut self,
        pod: &Pod,
        usage: &Usage<'_>,
        scales: &mut Scales,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> Result<(), Refusal> {
        let Some(workload) = pass.fleet.workload_of(pod) else { return Ok(()) };
        let limits = &pass.config.arbiter;
        let usage = usage.of_workload(&workload.uid);
        let desired = scales.size(&pod.name.namespace, workload, pass.fleet, pass.now, outbox)?;
        let replicas = desired
            .unwrap_or_else(|| self.expected_sizes.get(&workload.uid).map_or(0, |(size, _)| *size).max(usage.active));
        let refuse = |reason: PodWait, count: usize, what: &str, limit: usize| {
            Err(reason.because(format_args!("{workload} has {count} of {replicas} {what}, limit {limit}")))
        };

        // Missing replicas are unavailable too. An unready pod is already counted, so its removal costs nothing.
        let unavailable = replicas.saturating_sub(usage.available);
        match limits.max_unavailable_per_workload.of_replicas(replicas) {
            Some(limit) if pod.ready && unavailable >= limit => {
                return refuse(PodWait::WorkloadUnavailable, unavailable, "unavailable", limit);
            }
            _ => {}
        }
        match limits.max_migrating_per_workload.of_replicas(replicas) {
            Some(limit) if usage.in_flight >= limit => {
                return refuse(PodWait::WorkloadLimit, usage.in_flight, "in flight", limit);
            }
            _ => {}
        }
        if !limits.workload_interval.is_zero() && (usage.admitted > 0 || self.last_eviction.contains_key(&workload.uid))
        {
            return Err(PodWait::WorkloadInterval.because(workload));
        }
        Ok(())
    }

    /// The server has answered a request to remove this pod.
    pub fn note_answer(&mut self, pod: &Pod, may_be_removed: bool, pass: Pass<'_>) {
        self.blocked_by_model.remove(&pod.uid);
        if may_be_removed {
            self.note_removal(pod, pass);
        }
    }

    /// The pod's removal was accepted, or may have been.
    pub fn note_removal(&mut self, pod: &Pod, pass: Pass<'_>) {
        let Some(workload) = pass.fleet.workload_of(pod) else { return };
        self.last_eviction.insert(workload.uid.clone(), pass.now);
        if !workload.is_watched() {
            // The watch may or may not show this pod as terminating yet.
            let gone = pass.fleet.pod_with_uid(&pod.name, &pod.uid).is_none_or(|seen| !seen.is_active());
            let size = pass.fleet.census(&workload.uid).active + usize::from(gone);
            let earlier = self.expected_sizes.get(&workload.uid).map_or(0, |(size, _)| *size);
            self.expected_sizes.insert(workload.uid.clone(), (size.max(earlier), pass.now + EXPECT_SIZE_FOR));
        }
    }

    pub fn save(&self, ledger: &mut Ledger) {
        let paced =
            self.last_eviction.iter().map(|(workload, at)| PacedWorkload { workload: workload.clone(), at: *at });
        ledger.paced = paced.take(MAX_SAVED).collect();
    }

    pub fn restore(&mut self, ledger: &Ledger, pass: Pass<'_>) {
        // Any admitted pod may have been evicted just before the last leader stopped, and may be gone by now.
        for saved in &ledger.in_flight {
            self.last_eviction.extend(saved.workload.clone().map(|workload| (workload, pass.now)));
            pass.fleet.pod_with_uid(&saved.pod, &saved.uid).inspect(|pod| self.note_removal(pod, pass));
        }
        for paced in &ledger.paced {
            let at = self.last_eviction.entry(paced.workload.clone()).or_default();
            *at = paced.at.min(pass.now).max(*at);
        }
    }
}

/// Counting pods is slow, and only a share needs it.
fn share_of(limit: Limit, total: impl FnOnce() -> usize) -> Option<usize> {
    limit.of_pods(if matches!(limit, Limit::Share(_)) { total() } else { 0 })
}

fn below(in_flight: usize, limit: Option<usize>, reason: PodWait) -> Result<(), Refusal> {
    match limit {
        Some(limit) if in_flight >= limit => Err(reason.because(format_args!("limit {limit}"))),
        _ => Ok(()),
    }
}
