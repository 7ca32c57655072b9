//! `fleetwarden status`: is it acting, and if not, why not?

#[cfg(test)]
mod tests;

use serde::Serialize;

use super::{
    Advice, Cell, Globals, Outcome, Output, Page, bad, count,
    describe::{self, ControllerStatus, age, joined},
    good, warn, when, word,
};
use crate::{
    cluster::overview::Overview,
    controller::{AgentReport, AgentStatus, NodeReport, Report, ScopeReport},
    model::{Action, Hold, NodeWait, PodProgress, Reason, Time},
    state::ScopeKind,
};

/// Rows of a long table that are shown without `--all`, so that the top stays on the screen.
const ROWS: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// List every brake and node in the leader's report
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Status<'a> {
    summary: String,
    #[serde(flatten)]
    controller: ControllerStatus,
    report: Option<&'a Report>,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let overview = globals.on_cluster(Overview::read)?;
    let controller = ControllerStatus::of(&overview);
    let status = Status { summary: headline(&overview).text().to_owned(), controller, report: overview.report() };
    args.output.print(&status, |_| render(&overview, args.all, Advice::new(globals, &overview)))?;
    Ok(if status.controller.live { Outcome::Fine } else { Outcome::Problems })
}

fn headline(overview: &Overview) -> Cell {
    if let Some(error) = overview.ledger_error() {
        return bad(format!("HELD: no taints or evictions: {error}"));
    }
    let Some(report) = overview.live_report() else {
        return bad(match overview.leader() {
            Some(_) => "UNKNOWN: the leader has no recent report.",
            None if overview.report().is_some() => "NO LEADER: nothing is being tainted, untainted or drained.",
            None => "NO LEADER: no controller has reported in this namespace.",
        });
    };
    let troubled = report.agents.iter().filter(|agent| agent.failing > 0);
    let failing = joined(troubled.map(|agent| format!("{} on {}", agent.name, count(agent.failing, "node"))), ", ");
    let failing = if failing.is_empty() { "No agent is failing.".to_owned() } else { format!("Failing: {failing}.") };
    let real = (report.really_tainted_nodes > 0).then(|| count(report.really_tainted_nodes, "node"));
    let real = real.map(|nodes| format!("A real taint is still on {nodes}, and a dry run never lifts it."));
    let failing = joined([&failing].into_iter().chain(&real), " ");
    let held = Action::ALL.into_iter().filter_map(|action| Some((action, report.queue(action).holds.first()?)));
    let held: Vec<_> = held.collect();
    let waiting = report.blocked.iter().find(|blocked| blocked.reason != NodeWait::RateLimited.into());
    let stuck = report.blocked_pods.iter().find(|blocked| !blocked.reason.is_routine_wait());

    if overview.paused().is_some() {
        warn(format!("PAUSED: no new taint or eviction. {failing}"))
    } else if let Some((_, hold)) = held.first() {
        let same = held.iter().filter(|(_, other)| other.reason == hold.reason);
        let what =
            joined(same.map(|(action, _)| if *action == Action::Taint { "taints" } else { "evictions" }), " or ");
        let fleet = report.scopes.iter().filter(|it| it.scope.kind == ScopeKind::Fleet);
        let cooling = cooldown_end(fleet, overview.now).filter(|_| hold.is(Hold::FleetDisrupted));
        let why = match &cooling {
            Some(end) => format!("the fleet's brake is cooling down, and the hold ends {end}"),
            None => hold.reason.meaning().into(),
        };
        let text = format!("HELD: no {what}: {why}. {failing}");
        if cooling.is_some() || matches!(hold.reason, Reason::Hold(Hold::Cooldown | Hold::RateZero)) {
            warn(text)
        } else {
            bad(text)
        }
    } else if let Some(first) = report.scopes.iter().filter(|it| it.held).min_by_key(|it| it.cooling_until.is_some()) {
        let scope = &first.scope;
        match cooldown_end(report.scopes.iter().filter(|it| it.scope == *scope), overview.now) {
            Some(end) => {
                warn(format!("PARTLY HELD: the brake for {scope} is cooling down, and the hold ends {end}. {failing}"))
            }
            None => bad(format!("PARTLY HELD: the brake is on for {scope}. {failing}")),
        }
    } else if let Some(blocked) = waiting {
        warn(format!("WAITING: {} held up by {}. {failing}", count(blocked.nodes, "node"), blocked.reason))
    } else if let Some(blocked) = report.blocked_untaints.first() {
        warn(format!("WAITING: {} not untainted, for {}. {failing}", count(blocked.nodes, "node"), blocked.reason))
    } else if let Some(blocked) = stuck {
        warn(format!("WAITING: {} held up by {}. {failing}", count(blocked.pods, "pod"), blocked.reason))
    } else if let Some(agent) = report.agents.iter().find(|agent| agent.daemon_set_missing) {
        bad(format!("BLIND: the DaemonSet of agent {} does not exist. {failing}", agent.name))
    } else if report.webhook_error.is_some() {
        bad(format!("UNGUARDED: the API server cannot call the webhook of PodUnavailableBudgets. {failing}"))
    } else if report.nodes_with_pods_left > 0 {
        let pods = count(report.pods_left.iter().map(|left| left.pods).sum(), "pod");
        warn(format!(
            "ACTIVE: {pods} left on {} that cannot be drained. {failing}",
            count(report.nodes_with_pods_left, "node")
        ))
    } else if real.is_some() {
        warn(format!("DRY RUN: {failing}"))
    } else if report.draining_nodes + report.pods_in_flight > 0 || report.agents.iter().any(|agent| agent.failing > 0) {
        warn(format!("ACTIVE: nothing is held. {failing}"))
    } else {
        good(format!("OK: no agent is failing on {}.", count(report.nodes, "node")))
    }
}

/// When the last cooldown ends, if every brake that still holds is only cooling down.
fn cooldown_end<'a>(scopes: impl Iterator<Item = &'a ScopeReport>, now: Time) -> Option<String> {
    let ends: Option<Vec<Time>> = scopes.filter(|scope| scope.held).map(|scope| scope.cooling_until).collect();
    ends?.into_iter().max().map(|end| when(end, now))
}

fn render(overview: &Overview, all: bool, mut advice: Advice) -> Page {
    let controller = ControllerStatus::of(overview);
    let mut facts = controller.facts();
    controller.advise(&mut advice);
    let mut page = Page::default();
    page.line(headline(overview)).gap();
    match overview.report() {
        None => drop(page.columns(facts)),
        Some(report) => {
            let (nodes, draining, pods) = (report.nodes, report.draining_nodes, count(report.pods_in_flight, "pod"));
            facts.push(["Nodes:".into(), format!("{nodes} in scope, {draining} draining, {pods} in flight").into()]);
            facts.extend(report.webhook_error.iter().map(|error| ["Budgets:".into(), bad(error)]));
            if !report.claimed.is_empty() {
                let claims = report.claimed.iter().map(|it| format!("{} by {}", count(it.nodes, "node"), it.system));
                facts.push(["Claimed:".into(), joined(claims, ", ").into()]);
            }
            if report.parked_nodes > 0 {
                let nodes = count(report.parked_nodes, "node");
                facts.push([
                    "Parked:".into(),
                    format!("{nodes} shut down for over an hour, and counted nowhere").into(),
                ]);
            }
            page.columns(facts);
            if controller.live {
                advise(report, &mut advice);
            } else {
                page.gap().line(warn("What follows is the last report, and may no longer be true."));
            }
            tables(&mut page, report, all, overview.now);
        }
    }
    advice.append_to(&mut page);
    page
}

fn tables(page: &mut Page, report: &Report, all: bool, now: Time) {
    let most = if all { usize::MAX } else { ROWS };
    describe::queues(page, report);

    let matters = |scope: &&ScopeReport| all || scope.held || scope.failing > 0 || scope.released_until.is_some();
    let brakes = describe::brake_rows(report, report.scopes.iter().filter(matters), now);
    let surplus = brakes.len().saturating_sub(most);
    page.table(describe::BRAKE_HEADER, brakes.into_iter().take(most));
    left_out(page, surplus, "brake", "--all lists them");

    let header = ["AGENT", "HEALTHY", "FAILING", "STARTING", "UNKNOWN", "TAINTED", "OLDEST TAINT"];
    page.table(header, report.agents.iter().map(|agent| agent_row(agent, now)));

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

    let rows = report.details.iter().take(most).flat_map(|node| node_rows(node, now));
    page.table(["NODE", "AGENT", "STATUS", "FOR", "TAINTED", "NEXT", "WAITS FOR"], rows);
    left_out(page, report.details.len().saturating_sub(most), "node", "--all lists them");
    left_out(page, report.omitted_nodes, "node", "the report has no room for them, but explain works on any node");
}

fn verb(action: Action) -> &'static str {
    if action == Action::Taint { "taint" } else { "drain" }
}

fn left_out(page: &mut Page, number: usize, noun: &str, remedy: &str) {
    if number > 0 {
        page.line(format!("and {}; {remedy}", count(number, &format!("more {noun}"))));
    }
}

fn agent_row(agent: &AgentReport, now: Time) -> [Cell; 7] {
    let red_if_any = |number: usize| if number > 0 { bad(number) } else { number.into() };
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

fn node_rows(node: &NodeReport, now: Time) -> Vec<[Cell; 7]> {
    let obstacle = node.pods.iter().map(|pod| pod.state.reason).find(|reason| {
        !reason.is_routine_wait()
            && !matches!(reason, Reason::PodProgress(PodProgress::InFlight | PodProgress::Terminating))
    });
    let waits_for = |reason: Option<Reason>| match (reason, &node.claimed_by) {
        (Some(reason @ Reason::NodeWait(NodeWait::Claimed)), Some(system)) => warn(format!("{reason} by {system}")),
        (reason, _) => reason.map_or("-".into(), warn),
    };
    let notable = node.agents.iter().filter(|agent| agent.status != AgentStatus::Healthy || agent.next.is_some());
    let mut rows: Vec<[Cell; 7]> = notable
        .map(|agent| {
            [
                (&node.name).into(),
                (&agent.agent).into(),
                describe::agent_status(agent),
                age(agent.since, now),
                age(agent.tainted_at, now),
                describe::next_step(agent, node.pods_left.len(), now).into(),
                waits_for(describe::blocker(agent).map(|refusal| refusal.reason).or(obstacle)),
            ]
        })
        .collect();
    let no_agent = |next: String, reason| {
        [(&node.name).into(), "-".into(), "-".into(), "-".into(), "-".into(), next.into(), waits_for(reason)]
    };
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

fn advise(report: &Report, advice: &mut Advice) {
    if let Some(node) = report.details.first() {
        advice.fleetwarden("To see one node's causes and pods", format!("explain {}", word(&node.name)));
    }
    if let Some((node, taint)) = report.details.iter().find_map(|node| Some((node, node.real_taints.first()?))) {
        advice.lift_real_taint(&node.name, taint);
    }
    let holds = Action::ALL.into_iter().flat_map(|action| &report.queue(action).holds).map(|hold| hold.reason);
    holds.chain(report.blocked.iter().map(|blocked| blocked.reason)).for_each(|reason| advice.on(reason));
    report.blocked_untaints.iter().for_each(|blocked| advice.on(blocked.reason));
    if report.agents.iter().any(|agent| agent.daemon_set_missing) {
        advice.on(NodeWait::AgentUnknown.into());
    }
    for held in report.scopes.iter().filter(|scope| scope.held && scope.failing > 0).take(4) {
        advice.release(&held.scope);
    }
    if report.draining_nodes > 0 && !report.dry_run && report.evict.holds.is_empty() {
        advice.fleetwarden("To stop all taints and evictions", "pause --reason 'WHY'");
    }
}
