//! A simulation as text: the timeline, a chart and the totals.

use std::{collections::BTreeSet, time::Duration};

use super::{Run, Simulation};
use crate::{
    cli::{Cell, Page, bad, bold, count, describe::joined, good, span, warn},
    model::{Method, Reason},
    sim::{Happening, Held, Moment, Replay, SAMPLES, Sample, Totals},
};

/// Events of one kind share a line if they fall within this share of the scenario.
const LINE_SPAN: f64 = 1.0 / 12.0;
const MAX_LINES: usize = 60;
const NAMES_PER_LINE: usize = 3;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn page(simulation: &Simulation) -> Page {
    let Simulation { scenario, description, duration_seconds, nodes, pods, ignored_budgets, replay, runs } = simulation;
    let mut page = Page::default();
    page.spans([bold(scenario), if description.is_empty() { "".into() } else { format!(": {description}").into() }]);
    page.line(format!(
        "{}, {}, {} of virtual time",
        count(*nodes, "node"),
        count(*pods, "pod"),
        clock(*duration_seconds)
    ));
    if *ignored_budgets > 0 {
        let budgets = count(*ignored_budgets, "PodUnavailableBudget");
        page.line(warn(format!("Not simulated: {budgets}. Real drains may be slower.")));
    }
    replay.iter().for_each(|replay| mismatches(&mut page, replay));
    let samples = runs.iter().flat_map(|run| &run.record.samples);
    let scale = samples.map(|sample| sample.failing.max(sample.tainted)).max().unwrap_or(0);
    for run in runs {
        page.gap().spans(["Configuration: ".into(), bold(&run.config)]);
        if run.record.dry_run_ignored {
            page.line(warn("It has dryRun: true. This is what it would do once that is switched off."));
        }
        if !run.record.dry_run_levels.is_empty() {
            let levels = joined(&run.record.dry_run_levels, ", ");
            page.line(warn(format!(
                "The narrower dryRun keys are obeyed, and what they rehearse is not shown: {levels}."
            )));
        }
        if let Some(start) = run.record.starts_at {
            page.line(format!(
                "For its windows, the scenario starts on {}.",
                start.timestamp().strftime("%A, %F at %R UTC")
            ));
        }
        for agent in &run.record.unknown_agents {
            page.line(warn(format!(
                "The fleet lacks the DaemonSet of agent {agent} or a kind that it reads, so nothing is done for it."
            )));
        }
        timeline(&mut page, &run.record.timeline, *duration_seconds);
        chart(&mut page, &run.record.samples, scale, *duration_seconds);
        still_waiting(&mut page, run);
        let Totals { nodes_tainted, pods_evicted, pods_deleted, .. } = run.record.totals;
        if run.record.evicts_only_unready && nodes_tainted > 0 && pods_evicted + pods_deleted == 0 {
            page.gap().line(warn("With onlyUnready, Ready pods stay. A step with `pods: unready` makes them fail."));
        }
        let pools = run.record.pools.iter();
        let rows =
            pools.map(|it| [(&it.name).into(), it.nodes.into(), it.nodes_tainted.into(), it.nodes_drained.into()]);
        page.table(["POOL", "NODES", "TAINTED", "DRAINED"], rows);
    }
    totals(&mut page, runs);
    if let Some(replay) = replay {
        page.gap().line(bold("A replay cannot know:")).lines(replay.unknowns.iter().map(|text| format!("  {text}")));
    }
    page
}

fn mismatches(page: &mut Page, replay: &Replay) {
    for (agent, failures) in &replay.skipped {
        let failures = count(*failures, "failure");
        page.line(warn(format!(
            "Left out: {failures} of agent {agent}, which is not configured, or not on those nodes."
        )));
    }
    for agent in &replay.partly_configured {
        page.line(warn(format!(
            "Not every configuration has agent {agent}, and those without it may see none of its failures."
        )));
    }
    if let Some((gone, stand_in)) = replay.stand_ins.first_key_value() {
        let nodes = count(replay.stand_ins.len(), "node");
        page.line(warn(format!(
            "The fleet lacks {nodes} of the log, so others stand in, such as {stand_in} for {gone}."
        )));
    }
}

fn clock(seconds: f64) -> String {
    span(Duration::from_secs_f64(seconds))
}

/// What events must have in common to share a line.
fn group_key(event: &Happening) -> Option<(&'static str, &str)> {
    match event {
        Happening::Taint { key, .. } => Some(("taint", key)),
        Happening::Untaint { key, .. } => Some(("untaint", key)),
        Happening::Evict { method: Method::Evict, .. } => Some(("evict", "")),
        Happening::Evict { method: Method::Delete, .. } => Some(("delete", "")),
        Happening::Restart { .. } => Some(("restart", "")),
        Happening::RepairStep { step, .. } => Some(("repair", step)),
        Happening::Hold { .. } => Some(("hold", "")),
        Happening::HoldEnds { .. } => Some(("hold ends", "")),
        Happening::Scenario { .. } | Happening::Capped { .. } => None,
    }
}

/// While the fleet's brake is on, narrower holds come and go without changing anything.
fn significant(moments: &[Moment]) -> impl Iterator<Item = &Moment> {
    let mut braked = BTreeSet::new();
    moments.iter().filter(move |moment| match &moment.event {
        Happening::Hold { action, hold, .. } if hold == "fleet" => braked.insert(*action),
        Happening::HoldEnds { action, hold } if hold == "fleet" => braked.remove(action),
        Happening::Hold { action, hold, .. } | Happening::HoldEnds { action, hold } => {
            !(braked.contains(action) && hold.contains('/'))
        }
        _ => true,
    })
}

fn timeline(page: &mut Page, moments: &[Moment], duration: f64) {
    let mut lines: Vec<Vec<&Moment>> = Vec::new();
    for moment in significant(moments) {
        let kind = group_key(&moment.event);
        let is_hold = |moment: &Moment| matches!(moment.event, Happening::Hold { .. } | Happening::HoldEnds { .. });
        let reach = if is_hold(moment) { 0.0 } else { duration * LINE_SPAN };
        // No line spans a hold, a cap or a step of the scenario, so that cause and effect stay in order.
        let open = |line: &&mut Vec<&Moment>| {
            let is_boundary = is_hold(line[0]) || group_key(&line[0].event).is_none();
            moment.at - line[0].at <= if is_boundary { 0.0 } else { reach }
        };
        match lines.iter_mut().rev().take_while(open).find(|line| kind.is_some() && group_key(&line[0].event) == kind) {
            Some(line) => line.push(moment),
            None => lines.push(vec![moment]),
        }
    }
    let row = |line: &Vec<&Moment>| {
        let (first, last) = (clock(line[0].at), clock(line[line.len() - 1].at));
        let (what, detail) = describe(line);
        [if first == last { first } else { format!("{first}-{last}") }.into(), what, detail.into()]
    };
    page.table(["TIME", "EVENT", ""], lines.iter().take(MAX_LINES).map(row));
    if lines.len() > MAX_LINES {
        page.line(format!("... and {} more; -o json has every event", count(lines.len() - MAX_LINES, "line")));
    }
}

fn describe(line: &[&Moment]) -> (Cell, String) {
    let (mut subjects, mut actions) = (BTreeSet::new(), BTreeSet::new());
    for moment in line {
        subjects.extend(moment.event.node().map(|node| &**node));
        if let Happening::Hold { action, hold, .. } | Happening::HoldEnds { action, hold } = &moment.event {
            subjects.insert(hold);
            actions.insert(*action);
        }
    }
    let mut names = joined(subjects.iter().take(NAMES_PER_LINE), ", ");
    if subjects.len() > NAMES_PER_LINE {
        names += &format!(" and {} more", subjects.len() - NAMES_PER_LINE);
    }
    let actions = joined(actions, " and ");
    match &line[0].event {
        Happening::Scenario { text } => (bold("scenario"), text.clone()),
        Happening::Taint { key, .. } => (warn("taint"), format!("{key} on {names}")),
        Happening::Untaint { key, .. } => (good("untaint"), format!("{key} off {names}")),
        Happening::Evict { method, .. } => (bad(method), format!("{} from {names}", count(line.len(), "pod"))),
        Happening::Restart { .. } => (warn("restart"), format!("the agent on {names}")),
        Happening::RepairStep { step, .. } => (bad("repair"), format!("step {step} on {names}")),
        Happening::Hold { why, .. } if subjects.len() == 1 => (warn("hold"), format!("{actions}, by {names}: {why}")),
        Happening::Hold { .. } => (warn("hold"), format!("{actions}, by {names}")),
        Happening::HoldEnds { .. } => (good("hold ends"), format!("{actions}, by {names}")),
        Happening::Capped { reason, .. } => (warn("cap"), reason.meaning().into()),
    }
}

fn chart(page: &mut Page, samples: &[Sample], scale: usize, duration: f64) {
    let nodes = |name: &str, value: fn(&Sample) -> usize| {
        let bar = |sample| BARS[(value(sample) * (BARS.len() - 1)).div_ceil(scale.max(1))];
        let peak = samples.iter().map(value).max().unwrap_or(0);
        [name.into(), framed(samples.iter().map(bar)), format!("up to {peak}").into()]
    };
    let holds = |name: &str, value: fn(&Sample) -> Held, legend: &str| {
        let mark = |sample| match value(sample) {
            Held::No => ' ',
            Held::Scope => '-',
            Held::Queue => '=',
        };
        [name.into(), framed(samples.iter().map(mark)), legend.into()]
    };
    let half = SAMPLES as usize / 2;
    let axis = format!(
        "{:half$}{}{:>rest$}",
        "0",
        clock(duration / 2.0),
        clock(duration),
        rest = half + 2 - clock(duration / 2.0).len()
    );
    page.gap().columns([
        nodes("failing", |sample| sample.failing),
        nodes("tainted", |sample| sample.tainted),
        nodes("drained", |sample| sample.drained),
        holds("taint held", |sample| sample.taint_held, "= everywhere"),
        holds("evict held", |sample| sample.evict_held, "- in a scope"),
        ["".into(), axis.into(), "".into()],
    ]);
}

fn framed(marks: impl Iterator<Item = char>) -> Cell {
    format!("|{}|", marks.collect::<String>()).into()
}

fn still_waiting(page: &mut Page, run: &Run) {
    let nodes = run.record.blocked_nodes.iter().map(|blocked| {
        (format!("{}, to {} for {}", count(blocked.nodes, "node"), blocked.action, blocked.agent), blocked.reason)
    });
    let pods = run.record.blocked_pods.iter().map(|blocked| (count(blocked.pods, "pod"), blocked.reason));
    let row = |(what, reason): (String, Reason)| [what.into(), reason.meaning().into()];
    page.table(["WAITING AT THE END", "WHY"], nodes.chain(pods).map(row));
}

#[derive(Clone, Copy)]
enum Figure {
    Count(usize),
    Seconds(Option<f64>),
}

/// The figures of restarts and repairs are left out unless some run has one.
fn figures(totals: &Totals, runs: &[Run]) -> Vec<(&'static str, Figure)> {
    let has_remedies = runs.iter().any(|run| run.record.totals.agents_restarted + run.record.totals.repair_steps > 0);
    let of_remedies = [
        ("agents restarted", Figure::Count(totals.agents_restarted)),
        ("repair steps sent", Figure::Count(totals.repair_steps)),
        ("nodes that need a person", Figure::Count(totals.needing_person_at_end)),
    ];
    let always = [
        ("most nodes failing", Figure::Count(totals.peak_failing)),
        ("nodes tainted", Figure::Count(totals.nodes_tainted)),
        ("nodes drained", Figure::Count(totals.nodes_drained)),
        ("pods evicted", Figure::Count(totals.pods_evicted)),
        ("pods deleted", Figure::Count(totals.pods_deleted)),
        ("first taint", Figure::Seconds(totals.first_taint)),
        ("first eviction", Figure::Seconds(totals.first_eviction)),
        ("taints held for", Figure::Seconds(Some(totals.taint_held_seconds))),
        ("evictions held for", Figure::Seconds(Some(totals.evict_held_seconds))),
        ("tainted at the end", Figure::Count(totals.tainted_at_end)),
        ("pods with no node at the end", Figure::Count(totals.unscheduled_pods_at_end)),
        ("pod-minutes lost", Figure::Count(totals.pod_minutes_lost)),
    ];
    let has_failed_jobs = runs.iter().any(|run| run.record.totals.jobs_failed > 0);
    let of_jobs = has_failed_jobs.then_some(("Jobs failed", Figure::Count(totals.jobs_failed)));
    let has_repeats = runs.iter().any(|run| run.record.totals.taints > run.record.totals.nodes_tainted);
    let repeats = [("taints in all", Figure::Count(totals.taints)), ("drains in all", Figure::Count(totals.drains))];
    always
        .into_iter()
        .chain(repeats.into_iter().filter(|_| has_repeats))
        .chain(of_jobs)
        .chain(of_remedies.into_iter().filter(|_| has_remedies))
        .collect()
}

impl Figure {
    fn cell(self) -> Cell {
        match self {
            Self::Count(count) => count.into(),
            Self::Seconds(seconds) => seconds.map_or("never".into(), clock).into(),
        }
    }

    fn change_to(self, other: Self) -> Cell {
        let signed = |from: f64, to: f64, show: fn(f64) -> String| match to.floor() - from.floor() {
            0.0 => String::new(),
            change => format!("{}{}", if change > 0.0 { '+' } else { '-' }, show(change.abs())),
        };
        bold(match (self, other) {
            (Self::Count(from), Self::Count(to)) => signed(from as f64, to as f64, |change| change.to_string()),
            (Self::Seconds(Some(from)), Self::Seconds(Some(to))) => signed(from, to, clock),
            (Self::Seconds(None), Self::Seconds(None)) => String::new(),
            _ => "differs".into(),
        })
    }
}

/// Each further configuration is shown beside the first.
fn totals(page: &mut Page, runs: &[Run]) {
    let Some((first, others)) = runs.split_first() else { return };
    let of = |run: &Run| figures(&run.record.totals, runs).into_iter();
    if others.is_empty() {
        page.table(["TOTALS", ""], of(first).map(|(name, figure)| [name.into(), figure.cell()]));
    }
    for other in others {
        let row =
            |((name, a), (_, b)): ((&str, Figure), (&str, Figure))| [name.into(), a.cell(), b.cell(), a.change_to(b)];
        page.table(["TOTALS", &first.config, &other.config, "DIFFERENCE"], of(first).zip(of(other)).map(row));
    }
}
