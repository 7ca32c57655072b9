//! Draws up the [`Report`] from what the last pass left behind.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    AgentRepairs, AgentReport, BlockedNodes, BlockedPods, BlockedUntaints, CapReport, ClaimedNodes, Controller,
    LevelReport, Outline, PoolReport, QueueReport, Report, ScopeReport,
};
use crate::{
    config::{Agent, Pool, Share},
    health::{missing_daemon_set, why_unknown},
    model::{Action, Mode, Pod, Reason, RepairWait, Scope, ScopeKind, Time},
    node::{AgentCount, AgentId, PoolCount, Summary},
};

impl Controller {
    /// The report as of the last pass.
    pub fn report(&self, now: Time) -> Report {
        self.report_of(&self.pipeline.nodes.summary(), now)
    }

    pub(super) fn report_of(&self, summary: &Summary, now: Time) -> Report {
        let (details, omitted_nodes) = self.details(summary, now);
        let claimed = |(&system, &nodes): (&&str, _)| ClaimedNodes { system: system.into(), nodes };
        let scopes = self.scopes();
        let optional_queue =
            |action| self.config.actions().find(|own| *own == action).map(|_| self.queue_report(action, summary, now));
        Report {
            at: now,
            leader: self.identity.clone(),
            dry_run: self.config.limits(Action::Taint).dry_run,
            config_error: self.config_error.clone(),
            webhook_error: self.pipeline.budgets.webhook_error().cloned(),
            history_error: self.journal.error.clone(),
            relapsing: self.pipeline.relapses.nodes().cloned().collect(),
            pause_acknowledged: self.pause_acknowledged().cloned(),
            releases_acknowledged: self.store.controls().releases_at(now).iter().map(|it| it.until).collect(),
            stale: self.tracker.stale(&self.config, now),
            nodes: summary.in_scope,
            claimed: summary.claimed.iter().map(claimed).collect(),
            parked_nodes: summary.parked,
            really_tainted_nodes: summary.really_tainted,
            taint: self.queue_report(Action::Taint, summary, now),
            evict: self.queue_report(Action::Evict, summary, now),
            restart: optional_queue(Action::Restart),
            repair: optional_queue(Action::Repair),
            reset_acknowledged: self.pipeline.nodes.reset_until(),
            outage: self.outage(&scopes, summary),
            scopes,
            agents: self.agent_reports(summary),
            pools: self.pool_reports(summary),
            levels: self.config.actions().flat_map(|action| self.level_reports(action, now)).collect(),
            blocked: self.blocked_nodes(summary),
            blocked_untaints: self.blocked_untaints(),
            draining_nodes: summary.draining,
            pods_in_flight: self.pipeline.evictor.in_flight(),
            blocked_pods: self.blocked_pods(),
            pods_left: summary.pods_left.iter().map(|(&reason, &pods)| BlockedPods { reason, pods }).collect(),
            nodes_with_pods_left: summary.nodes_with_pods_left,
            details,
            omitted_nodes,
            outlines: self.outlines(summary),
        }
    }

    fn queue_report(&self, action: Action, summary: &Summary, now: Time) -> QueueReport {
        let (restrictions, limits) = (self.pipeline.policy.of(action), self.config.limits(action));
        let configured_rate = limits.nodes_per_second.unwrap_or_default();
        let (cap, hourly_cap) = self.cap_reports(action, Mode::dry_if(limits.dry_run), &Scope::fleet());
        QueueReport {
            rate: if restrictions.is_open() { configured_rate } else { 0.0 },
            holds: restrictions.holds.clone(),
            configured_rate,
            threshold: self.config.threshold(action, &Scope::fleet()).as_f64(),
            depth: summary.due.get(&action).copied().unwrap_or(0),
            oldest_due: summary.earliest_due.get(&action).copied().filter(|due| *due <= now),
            cap_used: cap.used,
            cap_limit: cap.limit,
            hourly_cap,
        }
    }

    /// The action's first cap at this level, and its second if it has two.
    fn cap_reports(&self, action: Action, mode: Mode, level: &Scope) -> (CapReport, Option<CapReport>) {
        let mut reports = action.caps().iter().map(|kind| {
            let cap = self.pipeline.policy.of(action).caps.get(*kind, mode, level);
            cap.map(|cap| CapReport { used: cap.used, limit: cap.limit }).unwrap_or_default()
        });
        (reports.next().unwrap_or_default(), reports.next())
    }

    fn level_reports(&self, action: Action, now: Time) -> impl Iterator<Item = LevelReport> {
        let fleet = self.config.limits(action);
        self.config.levels(action).filter_map(move |(scope, limits)| {
            // The queue's own report has the fleet's rate and cap.
            let has_numbers = scope.kind != ScopeKind::Fleet
                && (limits.is_paced() || limits.max_nodes.or(limits.max_nodes_per_hour).is_some());
            let (cap, hourly_cap) = self.cap_reports(action, Mode::dry_if(fleet.dry_run || limits.dry_run), &scope);
            (has_numbers || limits.dry_run || limits.windows.is_some()).then(|| LevelReport {
                action,
                scope,
                dry_run: limits.dry_run,
                nodes_per_second: limits.nodes_per_second,
                cap_used: cap.used,
                cap_limit: cap.limit,
                hourly_cap,
                has_windows: limits.windows.is_some(),
                next_window: limits.windows.and_then(|windows| windows.closed_until(now)),
            })
        })
    }

    fn pool_reports(&self, summary: &Summary) -> Vec<PoolReport> {
        let report = |pool: &Pool| {
            let PoolCount { nodes, failing, tainted, draining } =
                summary.pools.get(&pool.name).copied().unwrap_or_default();
            PoolReport { name: pool.name.clone(), nodes, failing, tainted, draining }
        };
        self.config.pools.iter().map(report).collect()
    }

    fn scopes(&self) -> Vec<ScopeReport> {
        let of_brake = self.pipeline.brakes.iter().flat_map(|brake| {
            let threshold = |scope: &Scope| self.config.threshold(brake.action, scope);
            brake.scopes().map(move |(scope, entry)| ScopeReport {
                action: brake.action,
                scope: scope.clone(),
                state: entry.state,
                failing: entry.count.failing,
                total: entry.count.total,
                held: entry.hold().is_some(),
                cooling_until: entry.cooling_until,
                released_until: entry.released_until,
                threshold: Some(threshold(scope)).filter(|own| *own != threshold(&Scope::fleet())).map(Share::as_f64),
            })
        });
        let mut scopes: Vec<_> = of_brake.collect();
        let is_broad = |report: &ScopeReport| report.scope.kind.is_configured();
        let per_mille = |report: &ScopeReport| report.failing * 1000 / report.total.max(1);
        // The fleet, the agents and the pools are never cut, however many domains are held.
        scopes.sort_by_key(|report| {
            (!is_broad(report), !report.held, Reverse(per_mille(report) * usize::from(!is_broad(report))))
        });
        scopes.truncate(Report::MAX_SCOPES);
        scopes.sort_by_key(|report| !report.held);
        scopes
    }

    fn agent_reports(&self, summary: &Summary) -> Vec<AgentReport> {
        let report = |(index, agent): (usize, &Agent)| {
            let count = summary.agents.get(index).copied().unwrap_or_default();
            let AgentCount { healthy, failing, starting, unknown, tainted, oldest_taint, in_repair, need_person } =
                count;
            let held_steps = self.pipeline.repairer.failed_steps.held(agent).cloned().collect();
            let repair = agent.repair.as_ref().map(|_| AgentRepairs { in_repair, need_person, held_steps });
            let name = agent.name.clone();
            let unknown_because = why_unknown(agent, &self.fleet).filter(|_| self.is_synced());
            let daemon_set_missing = self.is_synced() && missing_daemon_set(agent, &self.fleet).is_some();
            AgentReport {
                name,
                healthy,
                failing,
                starting,
                unknown,
                tainted,
                oldest_taint,
                daemon_set_missing,
                unknown_because,
                repair,
            }
        };
        self.config.agents.iter().enumerate().map(report).collect()
    }

    fn agent_at(&self, index: usize) -> Option<AgentId> {
        self.config.agents.get(index).map(|agent| agent.name.clone())
    }

    fn blocked_nodes(&self, summary: &Summary) -> Vec<BlockedNodes> {
        let named = |(&(action, index, reason), &nodes)| Some(((action, self.agent_at(index)?, reason), nodes));
        let mut all: BTreeMap<_, usize> = summary.blocked.iter().filter_map(named).collect();
        // A mark can outlast its step and its agent, so these names may be empty or unknown.
        for agent in self.pipeline.repairer.failing_writes(&self.pipeline.nodes) {
            *all.entry((Action::Repair, agent, RepairWait::RepairWriteFailed.into())).or_default() += 1;
        }
        let all = all.into_iter();
        let mut all: Vec<_> =
            all.map(|((action, agent, reason), nodes)| BlockedNodes { action, agent, reason, nodes }).collect();
        all.sort_by_key(|it| (it.action, self.config.agents.iter().position(|agent| agent.name == it.agent)));
        all
    }

    fn outlines(&self, summary: &Summary) -> Vec<Outline> {
        let mut room = Report::MAX_OUTLINED;
        let outlines = summary.outlines.iter().filter_map(|(&(index, status, blocked), nodes)| {
            room = room.checked_sub(nodes.len())?;
            Some(Outline { agent: self.agent_at(index)?, status, blocked, nodes: nodes.iter().copied().collect() })
        });
        outlines.collect()
    }

    fn blocked_untaints(&self) -> Vec<BlockedUntaints> {
        let failed = self.pipeline.tainter.failed_removals.clone().into_iter();
        failed.map(|((agent, reason), nodes)| BlockedUntaints { agent, reason, nodes }).collect()
    }

    fn blocked_pods(&self) -> Vec<BlockedPods> {
        let mut counts: BTreeMap<Reason, usize> = BTreeMap::new();
        let is_being_deleted = |pod: &Pod| self.fleet.node_of(pod).is_some_and(|node| node.deleting);
        let counted = self.pipeline.pod_statuses.iter().filter(|(pod, _)| !is_being_deleted(pod));
        for reason in counted.map(|(_, state)| state.reason).filter(|reason| !reason.is_progress()) {
            *counts.entry(reason).or_default() += 1;
        }
        counts.into_iter().map(|(reason, pods)| BlockedPods { reason, pods }).collect()
    }
}
