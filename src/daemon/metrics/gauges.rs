//! The gauges, all read from one moment of the controller.

use std::time::Duration;

use metrics::{Label, describe_gauge, gauge};
use strum::IntoEnumIterator;

use crate::{
    budget::State,
    controller::{
        AgentRepairs, AgentReport, CapReport, Controller, Disruption, LevelReport, PoolReport, QueueReport, Report,
        ScopeReport,
    },
    model::{Action, Hold, Kind, Reason, ScopeKind, Time},
};

pub struct Snapshot {
    now: Time,
    leading: bool,
    report: Report,
    watch_ages: Vec<(Kind, Duration)>,
    budgets: Vec<State>,
}

impl Snapshot {
    pub fn of(controller: &Controller, now: Time) -> Self {
        let budgets = controller.fleet().unavailable_budgets().map(State::of).collect();
        Self {
            now,
            budgets,
            leading: controller.is_leader(now),
            report: controller.report(now),
            watch_ages: controller.watch_ages(now),
        }
    }

    pub(super) fn record(&self) {
        let report = &self.report;
        flag("leader", "1 on the replica that leads.", &[], self.leading);
        flag("config_valid", "0 while the latest configuration is refused.", &[], report.config_error.is_none());
        for (kind, age) in &self.watch_ages {
            let labels = [("kind", kind.into())];
            set("watch_age_seconds", "Time since a watch was last known to be current.", &labels, age.as_secs_f64());
            flag("watch_stale", "1 while a watch is silent for too long.", &labels, report.stale.contains(kind));
        }
        // A standby's decisions are not acted on, and would double every sum.
        if self.leading {
            record_totals(report);
            report.queues().for_each(|(action, queue)| record_queue(action, queue, self.now));
            report.scopes.iter().for_each(record_scope);
            report.pools.iter().for_each(record_pool);
            report.levels.iter().for_each(|level| record_level(level, self.now));
            report.agents.iter().for_each(|agent| record_agent(agent, self.now));
            for state in State::iter() {
                let budgets = self.budgets.iter().filter(|each| **each == state).count();
                count("budgets", "PodUnavailableBudgets by state.", &[("state", state.into())], budgets);
            }
        }
    }
}

fn record_totals(report: &Report) {
    flag("dry_run", "1 while nothing is written to nodes or pods.", &[], report.dry_run);
    flag("history_unwritable", "1 while the history cannot be written.", &[], report.history_error.is_some());
    count("relapsing_nodes", "Nodes that have been tainted three times within a day.", &[], report.relapsing.len());
    count("nodes", "Nodes in scope.", &[], report.nodes);
    count("parked_nodes", "Nodes that were shut down long ago, and count nowhere.", &[], report.parked_nodes);
    for claimed in &report.claimed {
        let labels = [("system", &*claimed.system)];
        count("claimed_nodes", "Nodes that another system is working on.", &labels, claimed.nodes);
    }
    let help = "In a dry run, nodes that still carry a real taint of ours.";
    count("really_tainted_nodes", help, &[], report.really_tainted_nodes);
    count("nodes_with_pods_left", "Nodes whose drain has left pods behind.", &[], report.nodes_with_pods_left);
    for left in &report.pods_left {
        count("pods_left", "Pods that finished drains have left behind.", &[("reason", left.reason.into())], left.pods);
    }
    count("draining_nodes", "Nodes whose drain is under way.", &[], report.draining_nodes);
    count("pods_in_flight", "Pods admitted for removal and not yet gone.", &[], report.pods_in_flight);
    let actions = report.blocked.iter().map(|it| (it.action.into(), &it.agent, it.reason, it.nodes));
    let untaints = report.blocked_untaints.iter().map(|it| ("untaint", &it.agent, it.reason, it.nodes));
    for (action, agent, reason, nodes) in actions.chain(untaints) {
        let labels = [("action", action), ("agent", &**agent), ("reason", reason.into())];
        count("blocked_nodes", "Nodes that are due, and not acted on.", &labels, nodes);
    }
    for blocked in &report.blocked_pods {
        let labels = [("reason", blocked.reason.into())];
        count("blocked_pods", "Pods that wait to move, or are stuck.", &labels, blocked.pods);
    }
}

fn record_queue(action: Action, queue: &QueueReport, now: Time) {
    let labels = [("action", action.into())];
    set("queue_rate", "Nodes per second in force now.", &labels, queue.rate);
    count("queue_depth", "Nodes that are due.", &labels, queue.depth);
    let wait = queue.oldest_due.map_or(0.0, |due| now.since(due).as_secs_f64());
    set("longest_wait_seconds", "How long the longest-waiting node has been due; 0 with none.", &labels, wait);
    set("disruption_threshold", "The failing share above which a scope is disrupted.", &labels, queue.threshold);
    record_caps("", action, &queue.caps(), &labels);
    for reason in Hold::iter().map(Reason::from) {
        let held = queue.holds.iter().any(|hold| hold.reason == reason);
        flag("hold", "1 while this holds the whole queue.", &[labels[0], ("reason", reason.into())], held);
    }
}

/// Only repairs have a second cap, and restarts have none.
fn record_caps(prefix: &str, action: Action, caps: &[CapReport], labels: &Labels) {
    let names = [
        ("cap", "Nodes that are tainted, were drained within the hour, or are in repair."),
        ("hourly_cap", "Nodes whose repair began within the hour."),
    ];
    for ((name, help), cap) in names.into_iter().zip(caps).take(action.caps().len()) {
        count(&format!("{prefix}{name}_used"), help, labels, cap.used);
        if let Some(limit) = cap.limit {
            count(&format!("{prefix}{name}_limit"), "The cap in nodes; absent if unlimited.", labels, limit);
        }
    }
}

fn record_scope(scope: &ScopeReport) {
    let labels = [("action", scope.action.into()), ("scope", scope.scope.kind.into()), ("name", &*scope.scope.name)];
    let ratio = scope.failing as f64 / scope.total.max(1) as f64;
    set("disruption_ratio", "The share of a scope's nodes that are failing.", &labels, ratio);
    if let Some(threshold) = scope.threshold {
        set("scope_disruption_threshold", "A scope's threshold, where it is not the fleet's.", &labels, threshold);
    }
    for state in Disruption::iter() {
        let labels = [&labels[..], &[("state", state.into())]].concat();
        flag("disruption_state", "1 for a scope's current state.", &labels, scope.state == state);
    }
}

fn record_pool(pool: &PoolReport) {
    let labels = [("pool", &*pool.name)];
    count("pool_nodes", "Nodes in scope that belong to the pool.", &labels, pool.nodes);
    count("pool_failing_nodes", "The pool's nodes on which an agent is failing.", &labels, pool.failing);
    count("pool_tainted_nodes", "The pool's nodes that carry a taint of ours.", &labels, pool.tainted);
    count("pool_draining_nodes", "The pool's nodes whose drain is under way.", &labels, pool.draining);
}

fn record_level(level: &LevelReport, now: Time) {
    let labels = [("action", level.action.into()), ("scope", level.scope.kind.into()), ("name", &*level.scope.name)];
    flag("scope_dry_run", "1 if the level's own keys make the action a dry run.", &labels, level.dry_run);
    if level.scope.kind != ScopeKind::Fleet {
        record_caps("scope_", level.action, &level.caps(), &labels);
    }
    if level.has_windows {
        let wait = level.next_window.map_or(0.0, |at| at.since(now).as_secs_f64());
        set("window_opens_in_seconds", "The time until the level's next window; 0 while one is open.", &labels, wait);
    }
}

fn record_agent(agent: &AgentReport, now: Time) {
    let labels = [("agent", &*agent.name)];
    let statuses = [
        ("healthy", agent.healthy),
        ("failing", agent.failing),
        ("starting", agent.starting),
        ("unknown", agent.unknown),
    ];
    for (status, nodes) in statuses {
        count("agent_nodes", "Nodes by the agent's status on them.", &[labels[0], ("status", status)], nodes);
    }
    count("tainted_nodes", "Nodes that carry the agent's taint.", &labels, agent.tainted);
    flag(
        "agent_unknown",
        "1 while the agent's DaemonSet, or a kind that it reads, is missing.",
        &labels,
        agent.why_unknown().is_some(),
    );
    let age = agent.oldest_taint.map_or(0.0, |since| now.since(since).as_secs_f64());
    set("oldest_taint_age_seconds", "The age of the agent's oldest taint; 0 with none.", &labels, age);
    if let Some(AgentRepairs { in_repair, need_person, held_steps }) = &agent.repair {
        count(
            "nodes_in_repair",
            "Nodes that are cordoned for a repair step, or whose step is running.",
            &labels,
            *in_repair,
        );
        count("nodes_needing_person", "Failing nodes with no repair step left.", &labels, *need_person);
        for step in held_steps {
            flag(
                "repair_step_held",
                "1 for each step that is held, as it heals no node.",
                &[labels[0], ("step", step)],
                true,
            );
        }
    }
}

type Labels<'a> = [(&'static str, &'a str)];

fn set(name: &str, help: &'static str, labels: &Labels, value: f64) {
    let name = format!("fleetwarden_{name}");
    let label = |(key, value): &(&'static str, &str)| Label::new(*key, value.to_string());
    describe_gauge!(name.clone(), help);
    gauge!(name, labels.iter().map(label).collect::<Vec<_>>()).set(value);
}

fn count(name: &str, help: &'static str, labels: &Labels, value: usize) {
    set(name, help, labels, value as f64);
}

fn flag(name: &str, help: &'static str, labels: &Labels, value: bool) {
    set(name, help, labels, f64::from(value));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        controller::{BlockedPods, ClaimedNodes},
        daemon::metrics::rendered,
        model::{Ineligible, Scope, ScopeKind},
    };

    fn scrape(leading: bool) -> String {
        let zone = ScopeReport {
            action: Action::Evict,
            scope: Scope { kind: ScopeKind::Domain, name: "a".into() },
            state: Disruption::Partial,
            failing: 3,
            total: 4,
            held: true,
            cooling_until: None,
            released_until: None,
            threshold: None,
        };
        let pool = ScopeReport { scope: Scope::pool(&"gpu".into()), threshold: Some(0.25), ..zone.clone() };
        let level = |scope| LevelReport {
            action: Action::Evict,
            scope,
            dry_run: false,
            nodes_per_second: None,
            cap_used: 1,
            cap_limit: None,
            hourly_cap: None,
            has_windows: true,
            next_window: None,
        };
        let levels = vec![
            level(Scope::fleet()),
            LevelReport { cap_limit: Some(3), next_window: Some(Time::from_secs(400)), ..level(pool.scope.clone()) },
            LevelReport { dry_run: true, has_windows: false, ..level(Scope::agent(&"cni".into())) },
        ];
        let report = Report {
            stale: vec![Kind::Pod],
            evict: QueueReport {
                holds: vec![Hold::Paused.into()],
                cap_limit: Some(2),
                oldest_due: Some(Time::from_secs(10)),
                ..Default::default()
            },
            restart: Some(QueueReport::default()),
            repair: Some(QueueReport { hourly_cap: Some(CapReport { used: 4, limit: Some(5) }), ..Default::default() }),
            claimed: vec![ClaimedNodes { system: "Karpenter".into(), nodes: 3 }],
            parked_nodes: 4,
            really_tainted_nodes: 5,
            pods_left: vec![BlockedPods { reason: Ineligible::LocalStorage.into(), pods: 2 }],
            nodes_with_pods_left: 1,
            scopes: vec![zone, pool],
            pools: vec![PoolReport { name: "gpu".into(), nodes: 4, failing: 3, tainted: 2, draining: 1 }],
            levels,
            agents: vec![AgentReport {
                name: "cni".into(),
                oldest_taint: Some(Time::from_secs(40)),
                repair: Some(AgentRepairs { in_repair: 2, need_person: 3, held_steps: vec!["reboot".into()] }),
                ..Default::default()
            }],
            ..Default::default()
        };
        let watch_ages = vec![(Kind::Pod, Duration::from_secs(70))];
        rendered(|| {
            Snapshot { now: Time::from_secs(100), leading, report, watch_ages, budgets: vec![State::Exhausted] }
                .record()
        })
    }

    #[test]
    fn the_leader_exports_its_decisions() {
        let text = scrape(true);
        for series in [
            r#"disruption_ratio{action="evict",scope="domain",name="a"} 0.75"#,
            r#"disruption_state{action="evict",scope="domain",name="a",state="PartialDisruption"} 1"#,
            r#"disruption_state{action="evict",scope="domain",name="a",state="Normal"} 0"#,
            r#"hold{action="evict",reason="Paused"} 1"#,
            r#"hold{action="taint",reason="Paused"} 0"#,
            r#"cap_limit{action="evict"} 2"#,
            r#"longest_wait_seconds{action="evict"} 90"#,
            r#"longest_wait_seconds{action="taint"} 0"#,
            r#"claimed_nodes{system="Karpenter"} 3"#,
            r#"hourly_cap_used{action="repair"} 4"#,
            r#"hourly_cap_limit{action="repair"} 5"#,
            r#"nodes_in_repair{agent="cni"} 2"#,
            r#"nodes_needing_person{agent="cni"} 3"#,
            r#"repair_step_held{agent="cni",step="reboot"} 1"#,
            "parked_nodes 4",
            "really_tainted_nodes 5",
            r#"pods_left{reason="LocalStorage"} 2"#,
            "nodes_with_pods_left 1",
            r#"budgets{state="exhausted"} 1"#,
            r#"oldest_taint_age_seconds{agent="cni"} 60"#,
        ] {
            assert!(text.contains(&format!("\nfleetwarden_{series}\n")), "{series} in {text}");
        }
        assert!(!text.contains(r#"cap_limit{action="taint"}"#) && !text.contains(r#"cap_used{action="restart"}"#));
    }

    #[test]
    fn each_level_exports_only_the_limits_that_it_has() {
        let text = scrape(true);
        let is_of_a_level = |series: &&str| ["pool_", "scope_", "window_"].iter().any(|it| series.starts_with(it));
        let mut series: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("fleetwarden_")).filter(is_of_a_level).collect();
        series.sort_unstable();
        let expected = [
            r#"pool_draining_nodes{pool="gpu"} 1"#,
            r#"pool_failing_nodes{pool="gpu"} 3"#,
            r#"pool_nodes{pool="gpu"} 4"#,
            r#"pool_tainted_nodes{pool="gpu"} 2"#,
            r#"scope_cap_limit{action="evict",scope="pool",name="gpu"} 3"#,
            r#"scope_cap_used{action="evict",scope="agent",name="cni"} 1"#,
            r#"scope_cap_used{action="evict",scope="pool",name="gpu"} 1"#,
            r#"scope_disruption_threshold{action="evict",scope="pool",name="gpu"} 0.25"#,
            r#"scope_dry_run{action="evict",scope="agent",name="cni"} 1"#,
            r#"scope_dry_run{action="evict",scope="fleet",name=""} 0"#,
            r#"scope_dry_run{action="evict",scope="pool",name="gpu"} 0"#,
            r#"window_opens_in_seconds{action="evict",scope="fleet",name=""} 0"#,
            r#"window_opens_in_seconds{action="evict",scope="pool",name="gpu"} 300"#,
        ];
        assert_eq!(series, expected);
    }

    #[test]
    fn a_standby_exports_only_its_own_health() {
        let text = scrape(false);
        let mut series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("fleetwarden_")).collect();
        series.sort_unstable();
        let expected =
            ["config_valid 1", "leader 0", r#"watch_age_seconds{kind="Pod"} 70"#, r#"watch_stale{kind="Pod"} 1"#];
        assert_eq!(series, expected);
    }

    #[test]
    fn churn_leaves_the_number_of_series_flat() {
        let series = ["20m", "1h", "2h"].map(|duration| {
            let (controller, now) = crate::tests::after_churn(duration);
            let text = rendered(|| Snapshot::of(&controller, now).record());
            assert!(text.contains("scope=\"revision\""), "no rollout is under way: {text}");
            text.lines().filter(|line| line.starts_with("fleetwarden_")).count()
        });
        assert!(series.iter().all(|count| *count <= series[0]), "{series:?}");
    }
}
