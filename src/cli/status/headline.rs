//! The first line of `status`, which names the most important thing that is in the way.

use crate::{
    cli::{
        Cell, bad, count,
        describe::{self, joined},
        good, warn, when,
    },
    cluster::overview::Overview,
    controller::{Outage, ScopeReport},
    model::{Action, Hold, NodeWait, Reason, ScopeKind, Time},
};

pub fn headline(overview: &Overview) -> Cell {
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
    let outage = report.outage.as_ref().filter(|outage| outage.scope.kind != ScopeKind::Fleet);
    let located = outage.map_or_else(
        || failing.clone(),
        |outage| format!("The outage is in {}: {} of {} nodes. {failing}", name(outage), outage.failing, outage.total),
    );
    let held = Action::ALL.into_iter().filter_map(|action| Some((action, report.queue(action).holds.first()?)));
    let held: Vec<_> = held.collect();
    let waiting = report.blocked.iter().find(|blocked| blocked.reason != NodeWait::RateLimited.into());
    let stuck = report.blocked_pods.iter().find(|blocked| !blocked.reason.is_routine_wait());

    let repairs = || report.agents.iter().filter_map(|agent| Some((&agent.name, agent.repair.as_ref()?)));
    let held_step = repairs().find_map(|(agent, repairs)| Some((agent, repairs.held_steps.first()?)));
    let need_person: usize = repairs().map(|(_, repairs)| repairs.need_person).sum();
    let pauses = overview.pauses();
    if !pauses.is_empty() {
        warn(format!("PAUSED: no new {}. {located}", describe::paused_actions(&pauses, Some(report))))
    } else if let Some((_, hold)) = held.first() {
        let same = held.iter().filter(|(_, other)| other.reason == hold.reason);
        let releases = overview.releases();
        let frees_nodes = |action| releases.iter().any(|release| release.nodes(action).is_some());
        let is_passed = |(action, _): &(Action, _)| {
            frees_nodes(*action) && report.queue(*action).holds.iter().all(|hold| hold.reason.is_brake())
        };
        let except = if same.clone().any(is_passed) { " except on released nodes" } else { "" };
        let what = describe::any_of(same.map(|(action, _)| format!("{}s", describe::noun(*action))));
        let fleet = report.scopes.iter().filter(|it| it.scope.kind == ScopeKind::Fleet);
        let cooling = cooldown_end(fleet, overview.now).filter(|_| hold.is(Hold::FleetDisrupted));
        let why = match &cooling {
            Some(end) => format!("the fleet's brake is cooling down, and the hold ends {end}"),
            None => hold.reason.meaning().into(),
        };
        let text = format!("HELD: no {what}{except}: {why}. {located}");
        if cooling.is_some() || matches!(hold.reason, Reason::Hold(Hold::Cooldown | Hold::RateZero)) {
            warn(text)
        } else {
            bad(text)
        }
    } else if let Some(outage) =
        outage.filter(|outage| report.scopes.iter().any(|it| it.held && it.scope == outage.scope))
    {
        bad(format!("PARTLY HELD: the brake is on for {}. {failing}", name(outage)))
    } else if let Some(first) = report.scopes.iter().filter(|it| it.held).min_by_key(|it| it.cooling_until.is_some()) {
        let scope = &first.scope;
        match cooldown_end(report.scopes.iter().filter(|it| it.scope == *scope), overview.now) {
            Some(end) => {
                warn(format!("PARTLY HELD: the brake for {scope} is cooling down, and the hold ends {end}. {failing}"))
            }
            None => bad(format!("PARTLY HELD: the brake is on for {scope}. {located}")),
        }
    } else if let Some((agent, step)) = held_step {
        bad(format!("PARTLY HELD: step {step} of agent {agent} is held, as it heals no node. {failing}"))
    } else if need_person > 0 {
        bad(format!("NEEDS A PERSON: no repair step is left for {}. {failing}", count(need_person, "node")))
    } else if let Some(blocked) = waiting {
        warn(format!("WAITING: {} held up by {}. {failing}", count(blocked.nodes, "node"), blocked.reason))
    } else if let Some(blocked) = report.blocked_untaints.first() {
        warn(format!("WAITING: {} not untainted, for {}. {failing}", count(blocked.nodes, "node"), blocked.reason))
    } else if let Some(blocked) = stuck {
        warn(format!("WAITING: {} held up by {}. {failing}", count(blocked.pods, "pod"), blocked.reason))
    } else if let Some(agent) = report.agents.iter().find(|agent| agent.daemon_set_missing) {
        bad(format!("BLIND: the DaemonSet of agent {} does not exist. {failing}", agent.name))
    } else if let Some((agent, why)) = report.agents.iter().find_map(|it| Some((&it.name, it.why_unknown()?))) {
        bad(format!("BLIND: agent {agent} cannot be assessed: {why}. {failing}"))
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
    } else if report.draining_nodes + report.pods_in_flight + report.queue(Action::Repair).cap_used > 0
        || report.agents.iter().any(|agent| agent.failing > 0)
    {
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

/// The scope, with its images if it is a revision.
fn name(outage: &Outage) -> String {
    let images = outage.revision.as_ref().and_then(|revision| revision.images.as_ref());
    images.map_or_else(|| outage.scope.to_string(), |images| format!("{} (image {images})", outage.scope))
}
