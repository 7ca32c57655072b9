//! Starts drains through the evict queue, and asks for the pods of the nodes that are draining to be moved.

use std::time::Duration;

use smart_default::SmartDefault;

use crate::{
    config::Config,
    eviction::{Demand, PodStatuses, Source, leaving},
    model::{Action, Method, Pod, Time},
    node::{AgentId, AgentState, NodeIndex, NodeState, Trigger},
    pass::{Notice, Outbox, Pass},
    policy::{Brake, Holds, Policy, Queue, Restrictions, Turn},
    state::{Ledger, SpentDrain},
};

const CAP_WINDOW: Duration = Duration::from_hours(1);

#[derive(SmartDefault)]
pub struct Drainer {
    #[default(Queue::new(Action::Evict))]
    pub queue: Queue,
    /// The drains of the last hour, oldest first.
    spent: Vec<SpentDrain>,
}

impl Drainer {
    /// The holds, the brakes, and the hourly cap with the drains of the last hour counted.
    pub fn restrictions(&mut self, holds: &Holds, brake: &Brake, config: &Config, now: Time) -> Restrictions {
        self.spent.retain(|drain| now < drain.at + CAP_WINDOW);
        let mut restrictions = Restrictions::new(holds, brake, config);
        for drain in &self.spent {
            drain.agents.iter().for_each(|agent| restrictions.cap.spend(&drain.node, agent));
        }
        restrictions
    }

    /// Stops the drains that the policy no longer allows, and gives the turns of those that may start.
    pub fn plan(&mut self, nodes: &mut NodeIndex, policy: &mut Policy, pass: Pass<'_>) -> Vec<Turn> {
        for node in nodes.active_mut() {
            // A stopped drain needs a new token, or all that a hold had stopped would resume at once.
            let must_stop = |agent: &&AgentState| {
                agent.phase().is_draining() && policy.verdict(Action::Evict, node, agent, pass.now).is_err()
            };
            let stopped: Vec<_> = node.agents.iter().filter(must_stop).map(|agent| agent.id().clone()).collect();
            let agents = node.agents.iter_mut().filter(|agent| stopped.contains(agent.id()));
            agents.for_each(|agent| agent.step(Trigger::DrainStopped, pass.now));
        }
        let waiting = self.queue.list(nodes, policy, pass);
        self.queue.serve(waiting, nodes, policy, |bucket, node| bucket.take_for(node, pass.now))
    }

    /// Starts the node's drain for the agents of this turn, and counts it towards the hourly cap.
    pub fn start(&mut self, turn: &Turn, node: &mut NodeState, dry_run: bool, now: Time, outbox: &mut Outbox) {
        let subject = node.subject();
        let (reason, verb) = if dry_run { ("WouldDrain", "dry run: would drain") } else { ("Draining", "draining") };
        for agent in node.agents.iter_mut().filter(|agent| turn.agents.contains(agent.id())) {
            agent.step(Trigger::DrainStarted, now);
            // A drain that only resumes keeps its first start, or a flapping node would occupy the cap for ever.
            let is_resumed = |drain: &SpentDrain| {
                (&drain.node, drain.dry_run) == (&node.uid, dry_run)
                    && drain.agents.contains(agent.id())
                    && Some(drain.at) >= agent.record.tainted_at
            };
            if !self.spent.iter().any(is_resumed) {
                self.record(SpentDrain { node: node.uid.clone(), agents: vec![agent.id().clone()], at: now, dry_run });
            }
            let cause = agent.record.cause().map_or("", |cause| cause);
            let message = format!("{verb} the node, as agent {} is still failing: {cause}", agent.id());
            outbox.notices.push(Notice { subject: subject.clone(), warning: true, reason, message });
        }
    }

    /// The pods that the drains want moved, and the status of the selected pods that are already terminating. Every pass
    /// asks again, so a pod that arrives late is moved too.
    pub fn demands(nodes: &NodeIndex, pass: Pass<'_>) -> (Vec<Demand>, PodStatuses) {
        let (mut demands, mut terminating) = (Vec::new(), PodStatuses::default());
        for (node, agent) in nodes.active().flat_map(|node| node.agents.iter().map(move |agent| (node, agent))) {
            let is_moving = agent.phase().is_draining() && agent.pods.active > 0;
            let Some(rule) = agent.config.evict.as_ref().filter(|_| is_moving || agent.pods.terminating > 0) else {
                continue;
            };
            for pod in pass.fleet.pods_on(&node.name).iter().filter(|pod| node.selects(&agent.config, pod, pass)) {
                if let Some(status) = leaving(pod, pass.config.arbiter.stuck_after, pass.now) {
                    terminating.set(pod, status);
                } else if is_moving {
                    let must_evict = rule.method == Method::Delete && is_evicted_by_any(node, pod, pass);
                    demands.push(Demand {
                        pod: pod.clone(),
                        source: Source::Agent { agent: agent.config.clone(), needs_taint: node.dry_run.is_none() },
                        method: if must_evict { Method::Evict } else { rule.method },
                        grace_seconds: rule.grace_period.map(whole_seconds),
                    });
                }
            }
        }
        (demands, terminating)
    }

    /// Keeps one entry for each node, at its latest start.
    fn record(&mut self, mut drain: SpentDrain) {
        let same = |earlier: &SpentDrain| earlier.node == drain.node && earlier.dry_run == drain.dry_run;
        if let Some(position) = self.spent.iter().position(same) {
            let earlier = self.spent.remove(position);
            drain.at = drain.at.max(earlier.at);
            drain.agents.extend(earlier.agents);
            drain.agents.sort();
            drain.agents.dedup();
        }
        if self.spent.len() >= Ledger::MAX_DRAINS {
            self.spent.remove(0);
        }
        self.spent.push(drain);
    }

    /// Real drains count towards a dry run's cap, but a dry run's drains must not count towards the real one.
    pub fn forget_dry_runs(&mut self) {
        self.spent.retain(|drain| !drain.dry_run);
    }

    /// A rename must not refill the agent's cap.
    pub fn rename(&mut self, old: &AgentId, new: &AgentId) {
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

/// Whether a failing agent with `method: evict` selects the pod. That protects the pod from another agent's delete,
/// even before the first agent's own drain begins.
fn is_evicted_by_any(node: &NodeState, pod: &Pod, pass: Pass<'_>) -> bool {
    node.agents.iter().any(|agent| {
        let evicts = agent.config.evict.as_ref().is_some_and(|rule| rule.method == Method::Evict);
        evicts && agent.record.is_failure() && node.selects(&agent.config, pod, pass)
    })
}

/// Rounds up, since a grace of zero is a forced deletion.
fn whole_seconds(grace: Duration) -> u32 {
    u32::try_from(grace.as_millis().div_ceil(1000)).unwrap_or(u32::MAX)
}
