//! Which pods may be evicted or deleted, and how many at once.

use std::time::Duration;

use super::{
    Checker, LiveRead, Observed, ROUNDING, Reached, Violation,
    facts::{
        is_being_emptied, is_claimed, is_doubtful, is_healthy, is_in_gang, may_move, may_move_for_repair,
        only_lacks_drivers, taint_of,
    },
    holds::closure,
    kubernetes::is_unreachable,
    levels::Level,
    promise,
};
use crate::{
    config::{Agent, Config, PodFilter},
    model::{Action, Fleet, Method, Pod, Time},
    pass::{Outcome, RemovePod},
};

/// A live read must come just before an eviction. This is the time that its reply may take, with some to spare.
pub(super) const MAX_READ_AGE: Duration = Duration::from_secs(12);

const KUBELET_RESTART: Duration = Duration::from_secs(30);

impl LiveRead {
    pub(super) fn may_justify(&self, removal: &RemovePod, now: Time) -> bool {
        now.since(self.at) <= MAX_READ_AGE && !self.spent.contains(&removal.uid)
    }
}

/// The agents whose failure, as this read shows it, justifies removing the pod. Each comes with the time of its taint.
fn evicting_agents<'a>(config: &'a Config, read: &LiveRead, removal: &RemovePod, now: Time) -> Vec<(&'a Agent, Time)> {
    let truth = &read.truth;
    let (Some(node), Some(pod)) = (truth.node(&read.node), truth.pod(&removal.pod)) else { return Vec::new() };
    let awaits_step = is_being_emptied(node) && node.unschedulable;
    let failing = |agent: &&Agent| {
        is_healthy(config, agent, truth, node) == Some(false)
            && !is_doubtful(agent, truth, node)
            && (may_move(agent, pod, now) || (awaits_step && may_move_for_repair(agent, pod, now)))
    };
    let agents = config
        .agents
        .iter()
        .filter(failing)
        .filter(|_| pod.uid == removal.uid && !is_unreachable(node) && !is_claimed(node));
    agents
        .filter_map(|agent| Some((agent, taint_of(agent, truth, &node.name)?.time_added.unwrap_or(node.created))))
        .collect()
}

impl Checker {
    pub(super) fn check_removal(
        &mut self,
        observed: &mut Observed,
        removal: &RemovePod,
        now: Time,
    ) -> Result<(), Violation> {
        if self.check_job(observed, removal, now)? {
            return Ok(());
        }
        let (config, name) = (self.config(), &removal.pod);
        let read = observed
            .reads
            .iter_mut()
            .rev()
            .filter(|read| read.may_justify(removal, now))
            .find(|read| !evicting_agents(&config, read, removal, now).is_empty());
        let was_read = read.is_some();
        promise!(2, now, was_read, "{name} is removed with no fresh live read that shows a job or a tainted failure");
        let Some(read) = read else { return Ok(()) };
        read.spent.insert(removal.uid.clone());
        let read = &*read;
        let (node, mut agents) = (read.node.clone(), evicting_agents(&config, read, removal, now));
        let tainted = agents.iter().map(|(_, tainted)| *tainted).min().unwrap_or(now);
        agents.retain(|(agent, tainted)| agent.evict.as_ref().is_some_and(|rule| now >= *tainted + rule.after));
        promise!(2, now, !agents.is_empty(), "{name} is removed before evict.after has passed");

        let is_at_work =
            |pod: &Pod| pod.ready && (is_in_gang(pod) || pod.spec.owner.as_ref().is_some_and(|it| &*it.kind == "Job"));
        if read.truth.pod(name).is_some_and(|pod| is_at_work(pod)) {
            agents.retain(|(agent, tainted)| {
                agent.evict.as_ref().is_some_and(|rule| now >= *tainted + rule.after + rule.await_completion)
            });
        }
        promise!(10, now, !agents.is_empty(), "{name} is removed before awaitCompletion has passed");

        let wanted =
            agents.iter().any(|(agent, _)| agent.evict.as_ref().is_some_and(|rule| rule.method == removal.method));
        promise!(3, now, wanted || removal.method == Method::Evict, "{name} is deleted, which no agent asks for");
        let escalates = removal.method == Method::Delete && self.refused_evictions.contains(&removal.uid);
        promise!(3, now, !escalates, "{name} is deleted after its eviction was refused");

        let owner = read.truth.pod(name).and_then(|pod| pod.owner_uid());
        let earlier = owner.and_then(|owner| self.evicted_owners.get(&(node.clone(), owner.clone())));
        let has_returned = earlier.is_some_and(|(at, pods)| tainted < *at && !pods.contains(&removal.uid));
        promise!(2, now, !has_returned, "{name} came to {node} after its workload was evicted there, and goes again");
        if let Some(owner) = owner.filter(|_| earlier.is_none_or(|(at, _)| *at <= tainted)) {
            let pods = read.truth.pods_on(&node).iter().map(|pod| pod.uid.clone()).collect();
            self.evicted_owners.insert((node.clone(), owner.clone()), (now - ROUNDING, pods));
        }

        let host = observed.fleet.node(&node);
        promise!(2, now, host.is_some(), "{name} is removed from {node}, which is known to be gone");
        let Some(host) = host else { return Ok(()) };
        // A kubelet's restart takes the drivers away for some seconds.
        let is_too_recent = |agent: &Agent| {
            let mut histories = config.agents.iter().zip(&observed.nodes[&node].agents);
            let was_well = histories.any(|(one, it)| {
                one.name == agent.name && it.last_well.is_some_and(|at| now.since(at) < KUBELET_RESTART)
            });
            was_well && only_lacks_drivers(agent, &observed.fleet, host)
        };
        agents.retain(|(agent, _)| !is_too_recent(agent));
        promise!(2, now, !agents.is_empty(), "{name} is removed for what may be a kubelet's restart");
        let closed = |agent| closure(&config, Action::Evict, &Level::all(&config, &host.labels, Some(agent)), now);
        let why = agents.iter().find_map(|(agent, _)| closed(agent));
        agents.retain(|(agent, _)| closed(agent).is_none());
        promise!(1, now, !agents.is_empty(), "{name} is removed, though {}", why.unwrap_or_default());
        let failing = config.agents.iter().zip(&observed.nodes[&node].agents).filter(|(_, history)| history.failing);
        self.check_node_open(observed, Action::Evict, host, failing.map(|(agent, _)| agent), now)?;
        // A repair moves a pod whatever these keys say.
        let all_have = |key: fn(&PodFilter) -> bool| {
            !is_being_emptied(host) && agents.iter().flat_map(|(agent, _)| &agent.evict).all(|rule| key(&rule.pods))
        };
        self.reached.extend(all_have(|pods| pods.using_resource.is_some()).then_some(Reached::UsingResource));
        self.reached.extend(all_have(|pods| pods.only_unready).then_some(Reached::OnlyUnready));
        if self.draining.insert(node) {
            // The drain may have begun for another agent of the node, or under another configuration.
            let marks =
                config.agents.iter().filter_map(|agent| taint_of(agent, &observed.fleet, &host.name)?.time_added);
            let tainted = marks.fold(tainted, Time::min);
            let waits = self.configs_since(tainted).flat_map(|config| &config.agents).flat_map(|agent| &agent.evict);
            let earliest = tainted + waits.map(|rule| rule.after).min().unwrap_or_default();
            let only_agent = (agents.len() == 1).then(|| agents[0].0);
            self.check_start(observed, Action::Evict, self.start_since(earliest, host, only_agent), now)?;
        }
        Ok(())
    }

    pub fn note_refusal(&mut self, removal: &RemovePod, outcome: &Outcome) {
        if matches!(outcome, Outcome::Refused { .. }) && removal.method == Method::Evict {
            self.refused_evictions.insert(removal.uid.clone());
        }
    }

    /// Checks what a removal did to `victim`, which is the pod that had the requested name when the request arrived.
    pub fn answered(
        &mut self,
        removal: &RemovePod,
        victim: &Pod,
        outcome: &Outcome,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        self.note_refusal(removal, outcome);
        if *outcome != Outcome::Done {
            return Ok(());
        }
        let was_meant = victim.uid == removal.uid;
        promise!(2, now, was_meant, "{} was meant, and its namesake {} is gone", removal.uid, victim.uid);
        self.check_enforced_budgets(victim, removal.method, truth, now)?;
        self.check_limits(victim, truth, now)
    }
}
