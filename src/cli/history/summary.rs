//! The totals of a stretch of history, its outages, and the nodes that fail most.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use serde::Serialize;

use crate::{
    history::{Failure, Past},
    model::{Name, Time},
};

/// Failures of one agent are an outage if they begin this closely after each other, and either overlap on some nodes or,
/// as in a rollout, pass over many.
const OUTAGE_GAP: Duration = Duration::from_mins(2);
const OUTAGE_NODES_AT_ONCE: usize = 5;
const OUTAGE_NODES_IN_TURN: usize = 50;
const MAX_OFFENDERS: usize = 10;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub failures: usize,
    pub nodes_that_failed: usize,
    pub still_failing: usize,
    /// How many events have each reason.
    pub events: BTreeMap<Name, usize>,
    pub outages: Vec<Outage>,
    /// The nodes with several failures outside outages, the worst first.
    pub repeat_offenders: Vec<Offender>,
    /// The positions of the failures that belong to no outage.
    #[serde(skip)]
    pub lone_failures: Vec<usize>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub agent: Name,
    pub start: Time,
    /// `None` while any of its nodes is still failing.
    pub end: Option<Time>,
    pub nodes: usize,
    pub most_at_once: usize,
    /// The most common one.
    pub cause: Name,
    /// The positions of its failures.
    #[serde(skip)]
    pub failures: Vec<usize>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offender {
    pub node: Name,
    pub failures: usize,
    pub failing_seconds: u64,
    pub last_start: Time,
    pub last_cause: Name,
}

impl Summary {
    pub fn of(Past { failures, events }: &Past, now: Time) -> Self {
        let mut by_agent: BTreeMap<&Name, Vec<usize>> = BTreeMap::new();
        failures.iter().enumerate().for_each(|(position, it)| by_agent.entry(&it.agent).or_default().push(position));
        let (mut outages, mut lone_failures) = (Vec::new(), Vec::new());
        let is_close = |a: &usize, b: &usize| failures[*b].start.since(failures[*a].start) <= OUTAGE_GAP;
        for run in by_agent.values().flat_map(|positions| positions.chunk_by(is_close)) {
            match Outage::of(run, failures) {
                Some(outage) => outages.push(outage),
                None => lone_failures.extend(run),
            }
        }
        outages.sort_by_key(|outage| outage.start);
        lone_failures.sort_unstable();
        let mut counts = BTreeMap::new();
        events.iter().for_each(|event| *counts.entry(event.reason.clone()).or_default() += 1);
        Self {
            failures: failures.len(),
            nodes_that_failed: failures.iter().map(|failure| &failure.node).collect::<HashSet<_>>().len(),
            still_failing: failures.iter().filter(|failure| failure.end.is_none()).count(),
            events: counts,
            outages,
            repeat_offenders: offenders(lone_failures.iter().map(|position| &failures[*position]), now),
            lone_failures,
        }
    }
}

impl Outage {
    fn of(positions: &[usize], all: &[Failure]) -> Option<Self> {
        let failures = || positions.iter().map(|position| &all[*position]);
        let nodes = failures().map(|failure| &failure.node).collect::<HashSet<_>>().len();
        let first = failures().next()?;
        let mut causes: BTreeMap<&Name, usize> = BTreeMap::new();
        let (mut ends, mut most_at_once) = (BTreeSet::new(), 0);
        for (index, failure) in failures().enumerate() {
            *causes.entry(&failure.cause).or_default() += 1;
            while ends.first().is_some_and(|(end, _)| *end < failure.start) {
                ends.pop_first();
            }
            ends.insert((failure.end.unwrap_or(Time::NEVER), index));
            most_at_once = most_at_once.max(ends.len());
        }
        let is_outage = most_at_once >= OUTAGE_NODES_AT_ONCE || nodes >= OUTAGE_NODES_IN_TURN;
        is_outage.then_some(Self {
            agent: first.agent.clone(),
            start: first.start,
            end: ends.last().map(|(end, _)| *end).filter(|end| *end != Time::NEVER),
            nodes,
            most_at_once,
            cause: causes.into_iter().max_by_key(|(_, count)| *count)?.0.clone(),
            failures: positions.to_vec(),
        })
    }
}

fn offenders<'a>(failures: impl Iterator<Item = &'a Failure>, now: Time) -> Vec<Offender> {
    let mut by_node: HashMap<&Name, Offender> = HashMap::new();
    for Failure { node, start, end, cause, .. } in failures {
        let offender = by_node.entry(node).or_insert_with(|| Offender { node: node.clone(), ..Offender::default() });
        offender.failures += 1;
        offender.failing_seconds += end.unwrap_or(now).since(*start).as_secs();
        (offender.last_start, offender.last_cause) = (*start, cause.clone());
    }
    let mut offenders: Vec<Offender> = by_node.into_values().filter(|offender| offender.failures > 1).collect();
    offenders.sort_by_key(|it| (Reverse((it.failures, it.failing_seconds)), it.node.clone()));
    offenders.truncate(MAX_OFFENDERS);
    offenders
}
