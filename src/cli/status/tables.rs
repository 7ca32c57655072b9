//! The tables of `status`. Without `--all`, a row appears only if something is wrong or under way.

use crate::{
    cli::{
        Cell, Page, bad, count,
        describe::{self, age, is_capped},
        warn,
    },
    controller::{AgentRepairs, AgentReport, AgentStatus, LevelReport, NodeReport, PoolReport, Report, ScopeReport},
    model::{Action, Name, NodeWait, PodProgress, Reason, Time},
};

/// Rows of a long table that are shown without `--all`, so that the top stays on the screen.
const ROWS: usize = 10;

pub fn tables(page: &mut Page, report: &Report, all: bool, now: Time) {
    let most = if all { usize::MAX } else { ROWS };
    let is_busy = |action| {
        let queue = report.queue(action);
        queue.depth > 0 || !queue.holds.is_empty() || is_capped(&queue.caps())
    };
    if all || Action::ALL.into_iter().any(is_busy) {
        describe::queues(page, report);
    }
    let is_limiting = |it: &&LevelReport| all || is_capped(&it.caps()) || it.nodes_per_second == Some(0.0);
    describe::levels(page, report.levels.iter().filter(is_limiting));

    let matters = |scope: &&ScopeReport| all || scope.held || scope.failing > 0 || scope.released_until.is_some();
    let brakes = describe::brake_rows(report, report.scopes.iter().filter(matters), now);
    let surplus = brakes.len().saturating_sub(most);
    page.table(describe::BRAKE_HEADER, brakes.into_iter().take(most));
    left_out(page, surplus, "brake", "--all lists them");

    let header = ["AGENT", "HEALTHY", "FAILING", "STARTING", "UNKNOWN", "TAINTED", "OLDEST TAINT"];
    let is_troubled =
        |it: &&AgentReport| it.failing + it.starting + it.unknown + it.tainted > 0 || it.why_unknown().is_some();
    page.table(header, report.agents.iter().filter(|it| all || is_troubled(it)).map(|agent| agent_row(agent, now)));
    let repairs = report.agents.iter().filter_map(|agent| Some((&agent.name, agent.repair.as_ref()?)));
    let repairs = repairs.filter(|(_, repairs)| all || **repairs != AgentRepairs::default());
    page.table(["REPAIRS FOR", "IN REPAIR", "NEED A PERSON", "HELD STEPS"], repairs.map(repairs_row));
    let pools = report.pools.iter().filter(|pool| all || pool.failing + pool.tainted > 0);
    page.table(["POOL", "NODES", "FAILING", "TAINTED", "DRAINING"], pools.map(pool_row));

    let nodes = report.blocked.iter().map(|blocked| {
        (format!("{} to {} for {}", count(blocked.nodes, "node"), verb(blocked.action), blocked.agent), blocked.reason)
    });
    let untaints = report.blocked_untaints.iter();
    let nodes = nodes.chain(untaints.map(|it| (format!("{} to untaint", count(it.nodes, "node")), it.reason)));
    let pods = report.blocked_pods.iter().map(|blocked| (count(blocked.pods, "pod"), blocked.reason));
    let row = |(what, reason): (String, Reason)| [what.into(), warn(reason), reason.meaning().into()];
    page.table(["WAITING", "REASON", "WHY"], nodes.chain(pods).map(row));
    page.table(
        ["LEFT BEHIND", "REASON", "WHY"],
        report.pods_left.iter().map(|it| row((count(it.pods, "pod"), it.reason))),
    );

    node_table(page, &report.details[..most.min(report.details.len())], now);
    left_out(page, report.details.len().saturating_sub(most), "node", "--all lists them");
    left_out(page, report.omitted_nodes, "node", "the report has no room for them, but explain works on any node");
}

fn verb(action: Action) -> &'static str {
    if action == Action::Evict { "drain" } else { action.into() }
}

fn left_out(page: &mut Page, number: usize, noun: &str, remedy: &str) {
    if number > 0 {
        page.line(format!("and {}; {remedy}", count(number, &format!("more {noun}"))));
    }
}

fn red_if_any(number: usize) -> Cell {
    if number > 0 { bad(number) } else { number.into() }
}

fn pool_row(pool: &PoolReport) -> [Cell; 5] {
    [(&pool.name).into(), pool.nodes.into(), red_if_any(pool.failing), pool.tainted.into(), pool.draining.into()]
}

fn repairs_row((agent, repairs): (&Name, &AgentRepairs)) -> [Cell; 4] {
    let held =
        if repairs.held_steps.is_empty() { "-".into() } else { bad(describe::joined(&repairs.held_steps, ", ")) };
    [agent.into(), repairs.in_repair.into(), red_if_any(repairs.need_person), held]
}

fn agent_row(agent: &AgentReport, now: Time) -> [Cell; 7] {
    [
        (&agent.name).into(),
        agent.healthy.into(),
        red_if_any(agent.failing),
        agent.starting.into(),
        if agent.daemon_set_missing { bad(format!("{} (no DaemonSet)", agent.unknown)) } else { agent.unknown.into() },
        agent.tainted.into(),
        age(agent.oldest_taint, now),
    ]
}

/// A node's name, zone and pool stand in the first of its rows only. A column that no node needs is left out.
fn node_table(page: &mut Page, nodes: &[NodeReport], now: Time) {
    let zone = if nodes.iter().any(|node| node.zone.is_some()) { "ZONE" } else { "" };
    let pool = if nodes.iter().any(|node| node.pool.is_some()) { "POOL" } else { "" };
    let rows = nodes.iter().flat_map(|node| {
        let cell = |header: &str, value: &Option<Name>| {
            value.as_deref().unwrap_or(if header.is_empty() { "" } else { "-" }).into()
        };
        let mut place = Some([(&node.name).into(), cell(zone, &node.zone), cell(pool, &node.pool)]);
        node_rows(node, now).into_iter().map(move |[agent, status, age, tainted, next, waits_for]| {
            let [name, zone, pool] = place.take().unwrap_or_else(|| [""; 3].map(Cell::from));
            [name, zone, pool, agent, status, age, tainted, next, waits_for]
        })
    });
    page.table(["NODE", zone, pool, "AGENT", "STATUS", "FOR", "TAINTED", "NEXT", "WAITS FOR"], rows);
}

fn node_rows(node: &NodeReport, now: Time) -> Vec<[Cell; 6]> {
    let obstacle = node.pods.iter().map(|pod| pod.state.reason).find(|reason| {
        !reason.is_routine_wait()
            && !matches!(reason, Reason::PodProgress(PodProgress::InFlight | PodProgress::Terminating))
    });
    let waits_for = |reason: Option<Reason>| match (reason, &node.claimed_by) {
        (Some(reason @ Reason::NodeWait(NodeWait::Claimed)), Some(system)) => warn(format!("{reason} by {system}")),
        (reason, _) => reason.map_or("-".into(), warn),
    };
    let notable = node.agents.iter().filter(|agent| agent.status != AgentStatus::Healthy || agent.next.is_some());
    let mut rows: Vec<[Cell; 6]> = notable
        .map(|agent| {
            [
                (&agent.agent).into(),
                describe::agent_status(agent),
                age(agent.since, now),
                age(agent.tainted_at, now),
                describe::next_step(agent, node.pods_left.len(), now).into(),
                waits_for(describe::blocker(agent).map(|refusal| refusal.reason).or(obstacle)),
            ]
        })
        .collect();
    let no_agent =
        |next: String, reason| ["-".into(), "-".into(), "-".into(), "-".into(), next.into(), waits_for(reason)];
    if let Some(repair) = node.repair.as_ref().filter(|it| rows.is_empty() && (it.cordoned || it.current.is_some())) {
        let next = repair.current.as_ref().map_or("uncordon".into(), |it| format!("await the end of step {}", it.step));
        rows.push(no_agent(next, repair.error.as_ref().map(|why| why.reason)));
    }
    if rows.is_empty() && !node.pods.is_empty() {
        rows.push(no_agent(format!("move {} on request", count(node.pods.len(), "pod")), obstacle));
    }
    rows.extend(
        node.real_taints
            .iter()
            .map(|taint| no_agent(format!("keep real taint {taint}"), Some(NodeWait::RealTaint.into()))),
    );
    rows.extend(node.orphans.iter().map(|taint| {
        no_agent(format!("remove orphaned {taint}"), node.orphans_blocked.as_ref().map(|why| why.reason))
    }));
    rows
}
