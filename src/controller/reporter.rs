//! Draws up the [`Report`] from what the last pass left behind.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    AgentOnNode, AgentReport, BlockedNodes, BlockedPods, BlockedUntaints, ClaimedNodes, Controller, NextStep,
    NodeReport, Outline, PodReport, QueueReport, Report, ScopeReport, Step,
};
use crate::{
    config::{Agent, Handler},
    health::probe,
    model::{Action, Fingerprint, Fleet, Name, NodeWait, ObjectName, Pod, PodProgress, Reason, Refusal, Time},
    node::{AgentCount, AgentOutline, AgentState, Health, NodeState, Presence, Summary},
    policy::{brake, gate, gate::Gate},
    state::ScopeKind,
};

/// A node can run hundreds of pods, and must not fill the report alone.
const MAX_PODS_PER_NODE: usize = 110;

pub fn missing_daemon_set<'a>(agent: &'a Agent, fleet: &Fleet) -> Option<&'a ObjectName> {
    match &agent.handler {
        Handler::DaemonSet(name) if probe(&agent.handler).daemon_sets(fleet).is_empty() => Some(name),
        _ => None,
    }
}

impl Controller {
    /// As of the last pass.
    pub fn report(&self, now: Time) -> Report {
        self.report_of(&self.nodes.summary(&self.config), now)
    }

    pub(super) fn report_of(&self, summary: &Summary, now: Time) -> Report {
        let (details, omitted_nodes) = self.details(summary, now);
        Report {
            at: now,
            leader: self.identity.clone(),
            dry_run: self.config.dry_run,
            config_error: self.config_error.clone(),
            webhook_error: self.budgets.webhook_error().cloned(),
            pause_acknowledged: self.pause_acknowledged().cloned(),
            stale: self.holds.stale(&self.config, now),
            nodes: summary.in_scope,
            claimed: summary
                .claimed
                .iter()
                .map(|(&system, &nodes)| ClaimedNodes { system: system.into(), nodes })
                .collect(),
            parked_nodes: summary.parked,
            really_tainted_nodes: summary.really_tainted,
            taint: self.queue_report(Action::Taint, summary, now),
            evict: self.queue_report(Action::Evict, summary, now),
            scopes: self.scopes(),
            agents: self.agent_reports(summary),
            blocked: self.blocked_nodes(summary),
            blocked_untaints: self.blocked_untaints(),
            draining_nodes: summary.draining,
            pods_in_flight: self.evictor.in_flight(),
            blocked_pods: self.blocked_pods(),
            pods_left: summary.pods_left.iter().map(|(&reason, &pods)| BlockedPods { reason, pods }).collect(),
            nodes_with_pods_left: summary.nodes_with_pods_left,
            details,
            omitted_nodes,
            outlines: self.outlines(summary),
        }
    }

    /// Any node in scope, a healthy one too.
    pub fn explain(&self, node: &str, now: Time) -> Option<NodeReport> {
        let member = self.nodes.get(node).filter(|member| member.in_scope || member.has_taint())?;
        Some(self.report_with_pods(member, &self.gate(), now))
    }

    fn gate(&self) -> Gate<'_> {
        Gate::new(&self.general_holds, &self.brakes, false, &self.config)
    }

    fn queue_report(&self, action: Action, summary: &Summary, now: Time) -> QueueReport {
        let holds = self.queue_holds.get(&action).cloned().unwrap_or_default();
        let configured_rate = gate::rate(action, &self.config);
        let cap = if action == Action::Taint { self.tainter.cap } else { self.drainer.cap };
        QueueReport {
            rate: if holds.is_empty() { configured_rate } else { 0.0 },
            holds,
            configured_rate,
            threshold: brake::threshold(action, &self.config).as_f64(),
            depth: summary.due.get(&action).copied().unwrap_or(0),
            oldest_due: summary.earliest_due.get(&action).copied().filter(|due| *due <= now),
            cap_used: cap.used,
            cap_limit: cap.limit,
        }
    }

    fn scopes(&self) -> Vec<ScopeReport> {
        let of_brake = Action::ALL.into_iter().zip(&self.brakes).flat_map(|(action, brake)| {
            brake.scopes().map(move |(scope, entry)| ScopeReport {
                action,
                scope: scope.clone(),
                state: entry.state,
                failing: entry.count.failing,
                total: entry.count.total,
                held: entry.hold.is_some(),
                cooling_until: entry.cooling_until,
                released_until: entry.released_until,
            })
        });
        let mut scopes: Vec<_> = of_brake.collect();
        let is_broad = |report: &ScopeReport| report.scope.kind <= ScopeKind::Agent;
        let per_mille = |report: &ScopeReport| report.failing * 1000 / report.total.max(1);
        // The fleet and the agents are never cut, however many domains are held.
        scopes.sort_by_key(|report| {
            (!is_broad(report), !report.held, Reverse(per_mille(report) * usize::from(!is_broad(report))))
        });
        scopes.truncate(Report::MAX_SCOPES);
        scopes.sort_by_key(|report| !report.held);
        scopes
    }

    fn agent_reports(&self, summary: &Summary) -> Vec<AgentReport> {
        let report = |(agent, count): (&Agent, &AgentCount)| {
            let AgentCount { healthy, failing, starting, unknown, tainted, oldest_taint } = *count;
            let name = agent.name.clone();
            let daemon_set_missing = self.is_synced() && missing_daemon_set(agent, &self.fleet).is_some();
            AgentReport { name, healthy, failing, starting, unknown, tainted, oldest_taint, daemon_set_missing }
        };
        self.config.agents.iter().zip(&summary.agents).map(report).collect()
    }

    fn blocked_nodes(&self, summary: &Summary) -> Vec<BlockedNodes> {
        let named = |(&(action, index, reason), &nodes): (&(Action, usize, Reason), &usize)| {
            Some(BlockedNodes { action, agent: self.config.agents.get(index)?.name.clone(), reason, nodes })
        };
        summary.blocked.iter().filter_map(named).collect()
    }

    fn outlines(&self, summary: &Summary) -> Vec<Outline> {
        let mut room = Report::MAX_OUTLINED;
        let outline = |(&(index, status, blocked), nodes): (&AgentOutline, &Vec<Fingerprint>)| {
            room = room.checked_sub(nodes.len())?;
            let agent = self.config.agents.get(index)?.name.clone();
            Some(Outline { agent, status, blocked, nodes: nodes.iter().copied().collect() })
        };
        summary.outlines.iter().filter_map(outline).collect()
    }

    fn blocked_untaints(&self) -> Vec<BlockedUntaints> {
        let failed = self.tainter.failed_lifts.iter();
        failed
            .map(|((agent, reason), &nodes)| BlockedUntaints { agent: agent.clone(), reason: *reason, nodes })
            .collect()
    }

    fn blocked_pods(&self) -> Vec<BlockedPods> {
        let mut counts: BTreeMap<Reason, usize> = BTreeMap::new();
        let is_being_deleted =
            |pod: &Pod| pod.node.as_ref().and_then(|node| self.fleet.node(node)).is_some_and(|it| it.deleting);
        let counted = self.plan.states.values().filter(|(pod, _)| !is_being_deleted(pod));
        let reasons = counted.map(|(_, state)| state.reason);
        for reason in reasons.filter(|reason| {
            !matches!(
                reason,
                Reason::PodProgress(PodProgress::InFlight | PodProgress::Terminating | PodProgress::DryRun)
            )
        }) {
            *counts.entry(reason).or_default() += 1;
        }
        counts.into_iter().map(|(reason, pods)| BlockedPods { reason, pods }).collect()
    }

    fn details(&self, summary: &Summary, now: Time) -> (Vec<NodeReport>, usize) {
        let with_pods: BTreeSet<&Name> = self.plan.states.values().filter_map(|(pod, _)| pod.node.as_ref()).collect();
        let mut first: Vec<_> = with_pods.iter().filter_map(|name| self.nodes.get(name)).collect();
        first.retain(|member| member.presence != Presence::Deleting);
        first.sort_by_cached_key(|member| member.urgency());
        let total = summary.troubled + first.iter().filter(|member| !member.is_reported()).count();
        let others = summary.most_urgent.iter().filter(|(.., name)| !with_pods.contains(name));
        let others = others.filter_map(|(.., name)| self.nodes.get(name));
        let (gate, mut bytes) = (self.gate(), 0);
        let first = first.into_iter().map(|member| self.report_with_pods(member, &gate, now));
        let reports = first.chain(others.map(|member| self.node_report(member, &gate, now))).take(Report::MAX_NODES);
        let fits = |report: &NodeReport| {
            bytes += serde_json::to_vec(report).map_or(0, |json| json.len());
            bytes <= Report::MAX_DETAIL_BYTES
        };
        let details: Vec<_> = reports.take_while(fits).collect();
        let omitted = total - details.len();
        (details, omitted)
    }

    fn node_report(&self, member: &NodeState, gate: &Gate<'_>, now: Time) -> NodeReport {
        let on_node = |(standing, agent): (&AgentState, &Agent)| {
            let record = &standing.record;
            Some(AgentOnNode {
                agent: agent.name.clone(),
                status: record.status()?,
                since: record.failing_since.or(record.healthy_since),
                cause: standing.cause().cloned(),
                tainted_at: record.tainted_at,
                next: self.next_step(member, standing, agent, gate, now),
            })
        };
        let left = |(pod, why): &(ObjectName, Refusal)| PodReport { pod: pod.clone(), state: why.clone() };
        NodeReport {
            name: member.name.clone(),
            uid: member.uid.clone(),
            agents: member.agents.iter().zip(&self.config.agents).filter_map(on_node).collect(),
            orphans: member.orphans.iter().map(|orphan| orphan.taint.to_string()).collect(),
            orphans_blocked: member.orphans.first().and_then(|_| self.tainter.writer.failed_lift(&member.name, now)),
            real_taints: member.real_taints.iter().map(ToString::to_string).collect(),
            claimed_by: member.claim.map(|claim| claim.system.into()),
            parked: member.presence == Presence::Parked,
            pods: Vec::new(),
            pods_left: member.pods_left.iter().take(MAX_PODS_PER_NODE).map(left).collect(),
        }
    }

    fn report_with_pods(&self, member: &NodeState, gate: &Gate<'_>, now: Time) -> NodeReport {
        let states = self.fleet.pods_on(&member.name).iter().filter_map(|pod| self.plan.states.get(&pod.uid));
        let mut pods: Vec<_> =
            states.map(|(pod, state)| PodReport { pod: pod.name.clone(), state: state.clone() }).collect();
        pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        pods.truncate(MAX_PODS_PER_NODE);
        NodeReport { pods, ..self.node_report(member, gate, now) }
    }

    fn next_step(
        &self,
        member: &NodeState,
        standing: &AgentState,
        agent: &Agent,
        gate: &Gate<'_>,
        now: Time,
    ) -> Option<NextStep> {
        let record = &standing.record;
        let is_real = agent.find_taint(&member.real_taints).is_some();
        if (standing.marked || is_real) && record.health == Health::Healthy {
            let at = record.recovers_at(agent).or(record.healthy_since).unwrap_or(now);
            let blocked = if is_real {
                Some(NodeWait::RealTaint.into())
            } else {
                self.tainter.writer.failed_lift(&member.name, now)
            };
            return Some(NextStep { step: Step::Untaint, at, blocked });
        }
        let (step, at) = match (record.taint_due(agent), record.drain_due(agent)) {
            (Some(at), _) => (Step::Taint, at),
            (_, Some(at)) if at <= now => (step_of_drain(member, standing), at),
            (_, Some(at)) => (Step::Drain, at),
            _ if matches!(record.health, Health::Starting(_)) => {
                (Step::Taint, record.grace_ends(agent)? + agent.taint.as_ref()?.after)
            }
            _ => return None,
        };
        // It is the best forecast for a later step, and has newer figures than a resting node keeps.
        let in_the_way_now = || {
            let (fitness, hold) = match step {
                Step::Taint => (member.fitness(standing, agent, now), gate.taint_hold(member, standing, agent)),
                _ => (member.fitness_to_drain(standing, agent, now), gate.drain_hold(member, &self.config)),
            };
            fitness.err().or_else(|| hold.cloned())
        };
        let blocked = standing.blocked.as_ref().map(|(_, refusal)| refusal.clone());
        let blocked = if at > now { in_the_way_now() } else { blocked.map(|kept| in_the_way_now().unwrap_or(kept)) };
        Some(NextStep { step, at, blocked })
    }
}

/// For a drain that is due.
fn step_of_drain(member: &NodeState, standing: &AgentState) -> Step {
    match standing.has_nothing_to_drain() {
        true if member.pods_left.is_empty() => Step::Drained,
        true => Step::PodsLeft,
        false if standing.has_movable && !standing.draining => Step::Drain,
        false => Step::Draining,
    }
}
