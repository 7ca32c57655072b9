//! Draws up the [`Report`] from what the last pass left behind.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    AgentOnNode, AgentReport, AgentStatus, BlockedNodes, BlockedPods, NextStep, NodeReport, PodReport, QueueReport,
    Report, ScopeReport, Step, Warden,
};
use crate::{
    config::{Agent, Handler},
    decide::{
        brake, gate,
        health::{Health, probe},
        roster::{Member, Standing},
        state::ScopeKind,
    },
    model::{Action, Fleet, Name, ObjectName, Reason, Time},
};

/// A node can run hundreds of pods, and must not fill the report alone.
const MAX_PODS_PER_NODE: usize = 110;

pub fn missing_daemon_set<'a>(agent: &'a Agent, fleet: &Fleet) -> Option<&'a ObjectName> {
    match &agent.handler {
        Handler::DaemonSet(name) if probe(&agent.handler).daemon_sets(fleet).is_empty() => Some(name),
        _ => None,
    }
}

impl Warden {
    /// As of the last pass.
    pub fn report(&self, now: Time) -> Report {
        let blocked = self.blocked_nodes();
        let (details, omitted_nodes) = self.details(now);
        let is_draining =
            |member: &&Member| member.agents.iter().any(|standing| step_of_drain(standing) == Step::Draining);
        Report {
            at: now,
            leader: self.identity.clone(),
            dry_run: self.config.dry_run,
            config_error: self.config_error.clone(),
            pause_acknowledged: self.pause_acknowledged().cloned(),
            stale: self.holds.stale(&self.config, now),
            nodes: self.roster.members().filter(|member| member.in_scope && !member.deleting).count(),
            taint: self.queue_report(Action::Taint),
            evict: self.queue_report(Action::Evict),
            scopes: self.scopes(),
            agents: self.agent_reports(),
            blocked,
            draining_nodes: self.roster.troubled().filter(is_draining).count(),
            pods_in_flight: self.killer.in_flight(),
            blocked_pods: self.blocked_pods(),
            details,
            omitted_nodes,
        }
    }

    /// Any node in scope, a healthy one too.
    pub fn explain(&self, node: &str, now: Time) -> Option<NodeReport> {
        let member = self.roster.get(node).filter(|member| member.in_scope || !member.orphans.is_empty())?;
        Some(self.node_report(member, now))
    }

    fn queue_report(&self, action: Action) -> QueueReport {
        let holds = self.queue_holds.get(&action).cloned().unwrap_or_default();
        let configured_rate = gate::rate(action, &self.config);
        let cap = if action == Action::Taint { self.tainter.cap } else { self.drainer.cap };
        let is_due = |standing: &Standing| standing.blocked.as_ref().is_some_and(|(due, _)| *due == action);
        QueueReport {
            rate: if holds.is_empty() { configured_rate } else { 0.0 },
            holds,
            configured_rate,
            threshold: brake::threshold(action, &self.config).as_f64(),
            depth: self.roster.troubled().filter(|member| member.agents.iter().any(is_due)).count(),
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

    fn agent_reports(&self) -> Vec<AgentReport> {
        let blank = |agent: &Agent| AgentReport {
            name: agent.name.clone(),
            daemon_set_missing: self.is_synced() && missing_daemon_set(agent, &self.fleet).is_some(),
            ..AgentReport::default()
        };
        let mut reports: Vec<_> = self.config.agents.iter().map(blank).collect();
        for member in self.roster.members().filter(|member| !member.deleting) {
            for (standing, report) in member.agents.iter().zip(&mut reports) {
                match status(standing) {
                    Some(AgentStatus::Healthy) => report.healthy += 1,
                    Some(AgentStatus::Failing | AgentStatus::Recovering) => report.failing += 1,
                    Some(AgentStatus::Starting) => report.starting += 1,
                    Some(AgentStatus::Unknown) => report.unknown += 1,
                    None => {}
                }
                report.tainted += usize::from(standing.marked);
                report.oldest_taint = report.oldest_taint.into_iter().chain(standing.record.tainted_at).min();
            }
        }
        reports
    }

    fn blocked_nodes(&self) -> Vec<BlockedNodes> {
        let mut counts: BTreeMap<(Action, usize, Reason), usize> = BTreeMap::new();
        for (index, standing) in self.roster.troubled().flat_map(|member| member.agents.iter().enumerate()) {
            if let Some((action, refusal)) = &standing.blocked {
                *counts.entry((*action, index, refusal.reason)).or_default() += 1;
            }
        }
        let named = |((action, index, reason), nodes): ((Action, usize, Reason), usize)| {
            Some(BlockedNodes { action, agent: self.config.agents.get(index)?.name.clone(), reason, nodes })
        };
        counts.into_iter().filter_map(named).collect()
    }

    fn blocked_pods(&self) -> Vec<BlockedPods> {
        let mut counts: BTreeMap<Reason, usize> = BTreeMap::new();
        let reasons = self.docket.states.values().map(|(_, state)| state.reason);
        for reason in
            reasons.filter(|reason| !matches!(reason, Reason::InFlight | Reason::Terminating | Reason::DryRun))
        {
            *counts.entry(reason).or_default() += 1;
        }
        counts.into_iter().map(|(reason, pods)| BlockedPods { reason, pods }).collect()
    }

    fn details(&self, now: Time) -> (Vec<NodeReport>, usize) {
        let with_pods: BTreeSet<&Name> = self.docket.states.values().filter_map(|(pod, _)| pod.node.as_ref()).collect();
        let untroubled =
            with_pods.iter().filter_map(|name| self.roster.get(name)).filter(|member| !member.is_troubled());
        let urgency = |member: &Member| {
            let tainted = member.agents.iter().any(|standing| standing.marked);
            let since = member.agents.iter().filter_map(|standing| standing.record.failing_since).min();
            (!with_pods.contains(&member.name), !tainted, since.unwrap_or(now))
        };
        let mut members: Vec<_> =
            self.roster.troubled().chain(untroubled).map(|member| (urgency(member), member)).collect();
        members.sort_by_key(|(urgency, _)| *urgency);
        let mut bytes = 0;
        let reports = members.iter().take(Report::MAX_NODES).map(|(_, member)| self.node_report(member, now));
        let fits = |report: &NodeReport| {
            bytes += serde_json::to_vec(report).map_or(0, |json| json.len());
            bytes <= Report::MAX_DETAIL_BYTES
        };
        let details: Vec<_> = reports.take_while(fits).collect();
        let omitted = members.len() - details.len();
        (details, omitted)
    }

    fn node_report(&self, member: &Member, now: Time) -> NodeReport {
        let on_node = |(standing, agent): (&Standing, &Agent)| {
            let record = &standing.record;
            Some(AgentOnNode {
                agent: agent.name.clone(),
                status: status(standing)?,
                since: record.failing_since.or(record.healthy_since),
                cause: standing.cause().cloned(),
                tainted_at: record.tainted_at,
                next: self.next_step(member, standing, agent, now),
            })
        };
        let states = self.fleet.pods_on(&member.name).iter().filter_map(|pod| self.docket.states.get(&pod.uid));
        let mut pods: Vec<_> =
            states.map(|(pod, state)| PodReport { pod: pod.name.clone(), state: state.clone() }).collect();
        pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        pods.truncate(MAX_PODS_PER_NODE);
        NodeReport {
            name: member.name.clone(),
            uid: member.uid.clone(),
            agents: member.agents.iter().zip(&self.config.agents).filter_map(on_node).collect(),
            orphans: member.orphans.iter().map(|orphan| orphan.taint.to_string()).collect(),
            pods,
        }
    }

    fn next_step(&self, member: &Member, standing: &Standing, agent: &Agent, now: Time) -> Option<NextStep> {
        let record = &standing.record;
        if standing.marked && record.health == Health::Healthy {
            let at = record.recovers_at(agent).or(record.healthy_since).unwrap_or(now);
            return Some(NextStep { step: Step::Untaint, at, blocked: self.tainter.writer.failed_lift(&member.name) });
        }
        let (step, at) = match (record.taint_due(agent), record.drain_due(agent)) {
            (Some(at), _) => (Step::Taint, at),
            (_, Some(at)) if at <= now => (step_of_drain(standing), at),
            (_, Some(at)) => (Step::Drain, at),
            _ if matches!(record.health, Health::Starting(_)) => {
                (Step::Taint, record.grace_ends(agent)? + agent.taint.as_ref()?.after)
            }
            _ => return None,
        };
        // Before a step is due, what would stop it now is the best forecast.
        let forecast = || {
            let gate = gate::Gate::new(&self.general_holds, &self.brakes, false, &self.config);
            let hold = match step {
                Step::Taint => gate.taint_hold(member, standing, agent),
                _ => gate.drain_hold(member, &self.config),
            };
            member.fitness(standing, agent, now).err().or_else(|| hold.cloned())
        };
        let blocked = standing.blocked.as_ref().map(|(_, refusal)| refusal.clone());
        Some(NextStep { step, at, blocked: if at > now { forecast() } else { blocked } })
    }
}

fn status(standing: &Standing) -> Option<AgentStatus> {
    Some(match standing.record.health {
        Health::NotExpected => return None,
        Health::Unknown => AgentStatus::Unknown,
        Health::Starting(_) => AgentStatus::Starting,
        Health::Failing(_) => AgentStatus::Failing,
        Health::Healthy if standing.record.is_failure() => AgentStatus::Recovering,
        Health::Healthy => AgentStatus::Healthy,
    })
}

/// For a drain that is due.
fn step_of_drain(standing: &Standing) -> Step {
    match (standing.draining, standing.has_movable, standing.has_leaving) {
        (true, true, _) | (true, _, true) => Step::Draining,
        (false, true, _) => Step::Drain,
        (_, false, _) => Step::Drained,
    }
}
