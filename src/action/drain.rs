//! Starts drains through the evict queue, and lists the pods of the nodes that are draining.

use std::time::Duration;

use super::taint::TaintWriter;
use crate::{
    eviction::candidate::{Candidate, Demand, EvictionPlan, Source, leaving},
    model::{Action, Method, Name, NodeWait, Refusal, Time},
    node::{NodeIndex, NodeState},
    pass::{Notice, Outbox, Pass},
    policy::{
        bucket::TokenBucket,
        cap::{Cap, CapUse},
        gate::Gate,
    },
    state::{Ledger, SpentDrain},
};

const CAP_WINDOW: Duration = Duration::from_hours(1);
/// Bounds the ledger's list, and with it any hourly cap but `unlimited`.
const MAX_SPENT: usize = 1500;

#[derive(Default)]
pub struct Drainer {
    pub queue: TokenBucket,
    pub cap: CapUse,
    /// Oldest first.
    spent: Vec<SpentDrain>,
}

impl Drainer {
    pub fn sync(
        &mut self,
        nodes: &mut NodeIndex,
        gate: &Gate<'_>,
        taints: &TaintWriter,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> EvictionPlan {
        let settings = &pass.config.evict;
        if gate.evict.eased || gate.taint.eased || self.queue.held_count() > nodes.node_count() {
            self.queue.retain_held(|node| nodes.get(node).is_some_and(NodeState::is_troubled));
        }
        let rate = if gate.holds(Action::Evict).is_empty() { settings.nodes_per_second } else { 0.0 };
        self.queue.pace(rate, settings.burst, pass.now);

        // What was really spent still binds a dry run, but not the other way round.
        self.spent.retain(|drain| pass.now < drain.at + CAP_WINDOW && (pass.config.dry_run || !drain.dry_run));
        let mut cap = Cap::new(settings.max_nodes_per_hour, MAX_SPENT, gate.evict, NodeWait::HourlyCap.into());
        for drain in &self.spent {
            drain.agents.iter().for_each(|agent| cap.spend(&drain.node, agent));
        }
        let line = nodes.line_up(|member, index| {
            let due = due(member, index, gate, taints, pass);
            let waits = matches!(member.agents[index].blocked, Some((Action::Evict, _)));
            if waits && rate > 0.0 && gate.drain_hold(member, pass.config).is_some() {
                self.queue.note_held(&member.name);
            }
            due
        });
        for (name, agents) in line {
            if let Some(member) = nodes.get_mut(&name) {
                self.serve(member, &agents, &mut cap, pass, outbox);
            }
        }
        self.cap = cap.usage();

        let mut plan = EvictionPlan::default();
        nodes.awake().for_each(|member| list_pods(member, pass, &mut plan));
        plan
    }

    /// One token starts the node's drain for every agent that is due.
    fn serve(
        &mut self,
        member: &mut NodeState,
        agents: &[usize],
        cap: &mut Cap<'_>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let subject = member.subject();
        let mut token = None;
        for index in agents {
            let (standing, agent) = (&mut member.agents[*index], &pass.config.agents[*index]);
            let admitted = cap.check(&member.uid, agent).and_then(|()| {
                let paid = *token.get_or_insert_with(|| self.queue.take_for(&member.name, pass.now));
                if paid { Ok(()) } else { Err(Refusal::from(NodeWait::RateLimited)) }
            });
            if let Err(refusal) = admitted {
                standing.blocked = Some((Action::Evict, refusal));
                continue;
            }
            standing.draining = true;
            cap.spend(&member.uid, &agent.name);
            let dry_run = pass.config.dry_run;
            // A drain that only resumes keeps its start, or a flapping node would hold the cap for ever.
            let resumes = |drain: &SpentDrain| {
                drain.node == member.uid
                    && drain.dry_run == dry_run
                    && drain.agents.contains(&agent.name)
                    && Some(drain.at) >= standing.record.tainted_at
            };
            if !self.spent.iter().any(resumes) {
                self.record(SpentDrain {
                    node: member.uid.clone(),
                    agents: vec![agent.name.clone()],
                    at: pass.now,
                    dry_run,
                });
            }
            let (reason, verb) =
                if dry_run { ("WouldDrain", "dry run: would drain") } else { ("Draining", "draining") };
            let cause = standing.cause().map_or("", |cause| cause);
            let message = format!("{verb} the node, as agent {} is still failing: {cause}", agent.name);
            outbox.notices.push(Notice { subject: subject.clone(), warning: true, reason, message });
        }
    }

    /// Keeps one entry for a node, at its latest start.
    fn record(&mut self, mut drain: SpentDrain) {
        let same = |earlier: &SpentDrain| earlier.node == drain.node && earlier.dry_run == drain.dry_run;
        if let Some(position) = self.spent.iter().position(same) {
            let earlier = self.spent.remove(position);
            drain.at = drain.at.max(earlier.at);
            drain.agents.extend(earlier.agents);
            drain.agents.sort();
            drain.agents.dedup();
        }
        if self.spent.len() >= MAX_SPENT {
            self.spent.remove(0);
        }
        self.spent.push(drain);
    }

    /// A rename must not refill the agent's cap.
    pub fn rename(&mut self, old: &Name, new: &Name) {
        for drain in self.spent.iter_mut().filter(|drain| drain.agents.contains(old) && !drain.agents.contains(new)) {
            drain.agents.push(new.clone());
        }
    }

    pub fn save(&self, ledger: &mut Ledger) {
        ledger.drains.clone_from(&self.spent);
    }

    pub fn restore(&mut self, ledger: &Ledger, now: Time) {
        for drain in &ledger.drains {
            self.record(SpentDrain { at: drain.at.min(now), ..drain.clone() });
        }
    }
}

/// The due time, if the agent waits for a token. Whatever keeps a node out of the line also stops
/// its drain, which then needs a new token: drains that a hold stopped must not all resume at once.
fn due(member: &mut NodeState, index: usize, gate: &Gate<'_>, taints: &TaintWriter, pass: Pass<'_>) -> Option<Time> {
    let (standing, agent) = (&mut member.agents[index], &pass.config.agents[index]);
    let due = standing.record.drain_due(agent).filter(|due| *due <= pass.now);
    standing.drain_is_due = due.is_some();
    standing.draining &= due.is_some();
    let due = due?;
    let clear = member
        .fitness_to_drain(&member.agents[index], agent, pass.now)
        .and_then(|()| gate.drain_hold(member, pass.config).cloned().map_or(Ok(()), Err))
        .and_then(|()| taints.check_drain(&member.name, pass.now));
    let standing = &mut member.agents[index];
    if let Err(refusal) = clear {
        standing.draining = false;
        standing.blocked = standing.has_movable.then_some((Action::Evict, refusal));
        return None;
    }
    (standing.has_movable && !standing.draining).then_some(due)
}

/// Runs in every pass, so a pod that arrives late is moved too.
fn list_pods(member: &NodeState, pass: Pass<'_>, plan: &mut EvictionPlan) {
    let agents = || member.agents.iter().zip(&pass.config.agents);
    for (index, (standing, agent)) in agents().enumerate() {
        let Some(rule) = &agent.evict else { continue };
        if !(standing.has_leaving || (standing.draining && standing.has_movable)) {
            continue;
        }
        for pod in pass.fleet.pods_on(&member.name).iter().filter(|pod| member.selects(agent, pod, pass)) {
            if let Some(state) = leaving(pod, pass.config.arbiter.stuck_after, pass.now) {
                plan.set_state(pod, state);
            } else if standing.draining {
                // A failing agent that would evict the pod protects it from a delete even before its own turn.
                let gentler = agents().any(|(other, agent)| {
                    let evicts = agent.evict.as_ref().is_some_and(|rule| rule.method == Method::Evict);
                    rule.method == Method::Delete
                        && evicts
                        && other.record.is_failure()
                        && member.selects(agent, pod, pass)
                });
                let method = if gentler { Method::Evict } else { rule.method };
                let grace_seconds = rule.grace_period.map(whole_seconds);
                plan.demand(pod, Demand { source: Source::Agent(index), method, grace_seconds });
            }
        }
    }
}

/// Remembers whose pods each drain takes, so that it stops if they come back. A dry run puts no
/// real taint on, so there new pods say nothing.
pub fn note_evictions(admitted: &[Candidate], nodes: &mut NodeIndex, pass: Pass<'_>) {
    let is_for_health = |demand: &Demand| matches!(demand.source, Source::Agent(_)) && !pass.config.dry_run;
    for Candidate { pod, .. } in admitted.iter().filter(|candidate| candidate.demands.iter().any(is_for_health)) {
        if let Some(member) = pod.node.as_ref().and_then(|node| nodes.get_mut(node)) {
            member.replacements.note_eviction(pod, pass.fleet.pods_on(&member.name), pass.fleet);
        }
    }
}

/// Rounds up, since a grace of zero is a forced deletion.
fn whole_seconds(grace: Duration) -> u32 {
    u32::try_from(grace.as_millis().div_ceil(1000)).unwrap_or(u32::MAX)
}
