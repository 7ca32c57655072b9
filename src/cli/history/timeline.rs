//! The history as lines: for the fleet one for each failure or outage, and for a node one for each thing that happened.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::summary::{Outage, Summary};
use crate::{
    cli::{count, describe::joined, span},
    config::MAX_AGENTS,
    history::{Event, Failure, Past},
    model::{Name, Time},
};

pub struct Line {
    pub at: Time,
    /// Empty for what concerns the whole fleet.
    pub subject: String,
    pub text: String,
}

/// The events that tell what we did, each with the words for it and the noun that is counted.
const DEEDS: [(&str, &str, &str); 14] = [
    ("Tainted", "added", "taint"),
    ("Restarted", "made", "restart"),
    ("Draining", "began", "drain"),
    ("Evicted", "evicted", "pod"),
    ("Deleted", "deleted", "pod"),
    ("RepairStepSent", "sent", "repair step"),
    ("Repaired", "completed", "repair"),
    ("NeedsPerson", "asked for a person", "time"),
    ("WouldTaint", "would have added", "taint"),
    ("WouldRestart", "would have made", "restart"),
    ("WouldDrain", "would have begun", "drain"),
    ("WouldEvict", "would have evicted", "pod"),
    ("WouldDelete", "would have deleted", "pod"),
    ("WouldRepair", "would have sent", "repair step"),
];

/// Such as `added 2 taints, evicted 14 pods`.
pub fn deeds(count_of: impl Fn(&str) -> usize) -> Vec<String> {
    let done =
        DEEDS.iter().map(|(reason, verb, noun)| (verb, count_of(reason), noun)).filter(|(_, times, _)| *times > 0);
    done.map(|(verb, times, noun)| format!("{verb} {}", count(times, noun))).collect()
}

/// What we did in these events, and why we waited.
fn response(events: &[&Event]) -> String {
    let mut parts = deeds(|reason| events.iter().filter(|event| *event.reason == *reason).count());
    let waits = events.iter().filter(|event| &*event.reason == Event::WAITING);
    let mut reasons: Vec<&str> =
        waits.filter_map(|event| Some(event.message.split_once('(')?.1.split_once(')')?.0)).collect();
    reasons.sort_unstable();
    reasons.dedup();
    parts.extend((!reasons.is_empty()).then(|| format!("waited for {}", reasons.join(", "))));
    if parts.is_empty() { String::new() } else { format!(" -> {}", joined(parts, ", ")) }
}

fn lasting(start: Time, end: Option<Time>, now: Time) -> String {
    match end {
        Some(end) => format!("failed for {}", span(end.since(start))),
        None => format!("has been failing for {}", span(now.since(start))),
    }
}

fn failure_line(failure: &Failure, now: Time) -> Line {
    let Failure { start, node, agent, end, end_is_bound, cause } = failure;
    let bound = if *end_is_bound { " at most" } else { "" };
    Line {
        at: *start,
        subject: node.to_string(),
        text: format!("{agent} {}{bound}: {cause}", lasting(*start, *end, now)),
    }
}

fn event_line(Event { at, node, pod, message, .. }: &Event) -> Line {
    let text = pod.as_ref().map_or_else(|| message.to_string(), |pod| format!("{pod}: {message}"));
    Line { at: *at, subject: node.as_deref().unwrap_or_default().into(), text }
}

/// Gives each event of a node to that node's last failure before it. Returns them by the failure's position, and the
/// events that belong to no failure.
fn assign(past: &Past) -> (HashMap<usize, Vec<&Event>>, Vec<&Event>) {
    let nodes: HashSet<&Name> = past.events.iter().flat_map(|event| &event.node).collect();
    let failures = past.failures.iter().enumerate().filter(|(_, failure)| nodes.contains(&failure.node));
    let starts: BTreeMap<(&Name, Time), usize> =
        failures.map(|(position, it)| ((&it.node, it.start), position)).collect();
    let (mut assigned, mut others) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for event in &past.events {
        let earlier = event.node.iter().flat_map(|node| starts.range((node, Time::ALWAYS)..=(node, event.at)).rev());
        // A blip of another agent must not take the events of a failure that is still going on.
        let positions = earlier.map(|(_, position)| *position).take(MAX_AGENTS);
        let is_open = |position: &usize| past.failures[*position].end.is_none_or(|end| end >= event.at);
        // Our marks come off after the last failure has ended. A pod that moves then was asked for by somebody.
        let last =
            positions.clone().max_by_key(|position| past.failures[*position].end).filter(|_| event.pod.is_none());
        match positions.into_iter().find(is_open).or(last) {
            Some(position) => assigned.entry(position).or_default().push(event),
            None => others.push(event),
        }
    }
    (assigned, others)
}

pub fn of_fleet(past: &Past, summary: &Summary, now: Time) -> Vec<Line> {
    let (assigned, others) = assign(past);
    let response_to = |positions: &[usize]| {
        response(&Vec::from_iter(positions.iter().flat_map(|position| assigned.get(position)).flatten().copied()))
    };
    let lone = |position: &usize| {
        let line = failure_line(&past.failures[*position], now);
        Line { text: line.text + &response_to(&[*position]), ..line }
    };
    let outage = |Outage { agent, start, end, nodes, most_at_once, cause, failures }: &Outage| Line {
        at: *start,
        subject: count(*nodes, "node"),
        text: format!(
            "outage: {agent} {}, on up to {most_at_once} at once: {cause}{}",
            lasting(*start, *end, now),
            response_to(failures)
        ),
    };
    let mut lines: Vec<Line> =
        summary.lone_failures.iter().map(lone).chain(summary.outages.iter().map(outage)).collect();
    lines.extend(event_lines(others.into_iter()));
    lines.sort_by_key(|line| line.at);
    lines
}

/// The fleet's holds and changes are shown only where they fall within one of the node's failures.
pub fn of_node(past: &Past, now: Time) -> Vec<Line> {
    let is_during = |at: Time| past.failures.iter().any(|it| it.start <= at && it.end.is_none_or(|end| at <= end));
    let events = past.events.iter().filter(|event| event.node.is_some() || is_during(event.at));
    let mut lines: Vec<Line> =
        past.failures.iter().map(|failure| failure_line(failure, now)).chain(event_lines(events)).collect();
    lines.sort_by_key(|line| line.at);
    lines
}

/// Evictions from one node, and brakes that come on or go off together, share the line of the first.
fn event_lines<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<Line> {
    let is_alike = |a: &&Event, b: &&Event| {
        let is_brake = |event: &Event| event.message.contains(" brake ");
        let of_pods = a.pod.is_some() && b.pod.is_some() && (&a.node, &a.reason) == (&b.node, &b.reason);
        let of_brakes = is_brake(a) && is_brake(b) && a.reason.starts_with("Brake") == b.reason.starts_with("Brake");
        (of_pods || of_brakes) && b.at.since(a.at).as_secs() < 300
    };
    let line = |run: &[&Event]| {
        let mut line = event_line(run[0]);
        if run.len() > 1 {
            line.text += &format!(" (and {} more)", run.len() - 1);
        }
        line
    };
    Vec::from_iter(events).chunk_by(is_alike).map(line).collect()
}
