//! `fleetwarden status`: is it acting, and if not, why not?

mod headline;
mod tables;
#[cfg(test)]
mod tests;

use serde::Serialize;

use self::{headline::headline, tables::tables};
use super::{
    Advice, Globals, Outcome, Output, Page, bad, count,
    describe::{ControllerStatus, blocker, joined, needs_person},
    warn, word,
};
use crate::{cluster::overview::Overview, controller::Report, model::NodeWait, state::Release};

#[derive(clap::Args)]
pub struct Args {
    /// Show every table, with every brake and node in the leader's report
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

fn render(overview: &Overview, all: bool, mut advice: Advice) -> Page {
    let controller = ControllerStatus::of(overview);
    let mut facts = controller.facts();
    overview.live_report().iter().flat_map(|report| &report.outage).for_each(|outage| advice.mend(outage));
    controller.advise(&mut advice);
    let mut page = Page::default();
    page.line(headline(overview)).gap();
    match overview.report() {
        None => drop(page.columns(facts)),
        Some(report) => {
            let (nodes, draining, pods) = (report.nodes, report.draining_nodes, count(report.pods_in_flight, "pod"));
            facts.push(["Nodes:".into(), format!("{nodes} in scope, {draining} draining, {pods} in flight").into()]);
            facts.extend(report.webhook_error.iter().map(|error| ["Budgets:".into(), bad(error)]));
            facts.extend(
                report.history_error.iter().map(|error| ["History:".into(), warn(format!("not written: {error}"))]),
            );
            if let [first, others @ ..] = &report.relapsing[..] {
                let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
                facts.push(["Relapsing:".into(), warn(format!("{first}{more}, tainted three times within a day"))]);
                advice.fleetwarden("To see why a node keeps failing", format!("history {}", word(first)));
            }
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
                advise(report, &controller.releases, &mut advice);
            } else {
                page.gap().line(warn("What follows is the last report, and may no longer be true."));
            }
            tables(&mut page, report, all, overview.now);
        }
    }
    advice.append_to(&mut page);
    page
}

/// The steps that change nothing come before those that let the controller act.
fn advise(report: &Report, releases: &[Release], advice: &mut Advice) {
    let is_waiting = |agent| blocker(agent).is_some() || needs_person(agent);
    let waiting = report.details.iter().find(|node| node.agents.iter().any(is_waiting));
    if let Some(node) = waiting.or(report.details.first()) {
        advice.fleetwarden("To see one node's causes and pods", format!("explain {}", word(&node.name)));
    }
    if let Some((node, taint)) = report.details.iter().find_map(|node| Some((node, node.real_taints.first()?))) {
        advice.lift_real_taint(&node.name, taint);
    }
    let holds = report.holds().map(|hold| hold.reason);
    holds.chain(report.blocked.iter().map(|blocked| blocked.reason)).for_each(|reason| advice.on(reason));
    report.blocked_untaints.iter().for_each(|blocked| advice.on(blocked.reason));
    for agent in report.agents.iter().filter(|it| it.repair.as_ref().is_some_and(|it| !it.held_steps.is_empty())) {
        advice.reset_agent(&agent.name);
    }
    if report.agents.iter().any(|agent| agent.daemon_set_missing) {
        advice.on(NodeWait::AgentUnknown.into());
    }
    if !releases.is_empty() {
        advice.fleetwarden("To end every release", "release --end");
    }
    report.outage.iter().for_each(|outage| advice.release_outage(outage, releases));
    if report.draining_nodes > 0 && !report.dry_run && report.evict.holds.is_empty() {
        advice.fleetwarden("To stop all taints and evictions", "pause --reason 'WHY'");
    }
}
