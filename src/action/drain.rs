//! Starts drains through the evict queue, and asks for the pods of the nodes that are draining to be moved.

use std::time::Duration;

use smart_default::SmartDefault;

use super::spent::SpentNodes;
use crate::{
    eviction::{
        Demand, Lookups, PodStatuses, Source,
        eligibility::{Purpose, turn_in_repair},
        leaving,
    },
    model::{Action, Claims, Method, Mode, Pod, Time},
    node::{NodeIndex, NodeState, Trigger},
    pass::{Notice, Outbox, Pass},
    policy::{Policy, Queue, Turn},
};

#[derive(SmartDefault)]
pub struct Drainer {
    #[default(Queue::new(Action::Evict))]
    pub queue: Queue,
    #[default(SpentNodes::new(Action::Evict))]
    pub spent: SpentNodes,
}

impl Drainer {
    /// Stops the drains that the policy no longer allows, and gives the turns of those that may start.
    pub fn plan(&mut self, nodes: &mut NodeIndex, policy: &mut Policy, pass: Pass<'_>) -> Vec<Turn> {
        self.queue.stop_forbidden(nodes, policy, pass.now);
        let waiting = self.queue.list(nodes, policy, pass);
        self.queue.serve(waiting, nodes, policy, pass, |tokens| tokens.take(pass.now))
    }

    /// Starts the node's drain for the agents of this turn, and counts it towards the hourly cap.
    pub fn start(&mut self, turn: &Turn, node: &mut NodeState, now: Time, outbox: &mut Outbox) {
        let subject = node.subject();
        let (reason, verb) = match turn.mode {
            Mode::Live => ("Draining", "draining"),
            Mode::DryRun => ("WouldDrain", "dry run: would drain"),
        };
        turn.agents.iter().filter_map(|id| node.agent(id)).for_each(|agent| self.spent.start(node, agent, now));
        for agent in node.agents.iter_mut().filter(|agent| turn.agents.contains(agent.id())) {
            agent.step(Trigger::Started, now);

            let cause = agent.record.cause().map_or("", |cause| cause);
            let message = format!("{verb} the node, as agent {} is still failing: {cause}", agent.id());
            outbox.notices.push(Notice { subject: subject.clone(), warning: true, reason, message });
        }
    }

    /// Has the claims read as soon as a node is tainted, so that a drain with no pod to move takes no token.
    pub fn look_ahead(nodes: &NodeIndex, lookups: &mut Lookups, pass: Pass<'_>) {
        for (node, agent) in nodes.active().flat_map(|node| node.agents.iter().map(move |agent| (node, agent))) {
            let rule = agent.config.evict.as_ref().filter(|_| agent.pods.active > 0);
            for kind in rule.iter().flat_map(|rule| rule.pods.claim_kinds()) {
                let pods = pass.fleet.pods_on(&node.name).iter().filter(|pod| *pod.spec.claims(kind) == Claims::Unread);
                for pod in pods.filter(|pod| pod.is_active() && node.selects(&agent.config, pod, pass)) {
                    lookups.require(pod, kind).ok();
                }
            }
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
            let selected = pass.fleet.pods_on(&node.name).iter().filter(|pod| node.selects(&agent.config, pod, pass));
            let purpose = if agent.remedies.is_emptying() { Purpose::Repair } else { Purpose::Drain };
            let turn = |pod: &Pod| if purpose == Purpose::Repair { turn_in_repair(pod) } else { 0 };
            let (selected, terms) = (Vec::from_iter(selected), agent.terms(purpose, pass.config));
            let first_turn = selected.iter().filter(|pod| pod.is_active()).map(|pod| turn(pod)).min();
            for pod in selected {
                if let Some(status) = leaving(pod, pass.config.arbiter.stuck_after, pass.now) {
                    terminating.set(pod, status);
                } else if let Some(terms) = terms.clone().filter(|_| is_moving && Some(turn(pod)) == first_turn) {
                    // The pods that only a repair moves may be working well, so their budgets are always asked.
                    let must_evict = rule.method == Method::Delete
                        && (purpose == Purpose::Repair || is_evicted_by_any(node, pod, pass));
                    let needs_taint = agent.mode(Action::Taint) == Mode::Live;
                    demands.push(Demand {
                        pod: pod.clone(),
                        source: Source::Agent { agent: agent.config.clone(), needs_taint, purpose },
                        mode: agent.mode(Action::Evict),
                        method: if must_evict { Method::Evict } else { rule.method },
                        grace_seconds: rule.grace_period.map(whole_seconds),
                        terms,
                    });
                }
            }
        }
        (demands, terminating)
    }
}

/// Whether a failing agent with `method: evict` selects the pod. That protects the pod from another agent's delete,
/// even before the first agent's own drain begins.
fn is_evicted_by_any(node: &NodeState, pod: &Pod, pass: Pass<'_>) -> bool {
    node.agents.iter().any(|agent| {
        let evicts = agent.config.evict.as_ref().is_some_and(|rule| rule.method == Method::Evict);
        evicts && agent.record.is_failure() && node.eligibility(&agent.config, pod, pass).is_ok()
    })
}

/// Rounds up, since a grace of zero is a forced deletion.
fn whole_seconds(grace: Duration) -> u32 {
    u32::try_from(grace.as_millis().div_ceil(1000)).unwrap_or(u32::MAX)
}
