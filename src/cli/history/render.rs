//! The history as text: the summary first, then the nodes that fail most, then what happened.

use std::time::Duration;

use super::{
    History,
    summary::Offender,
    timeline::{self, Line},
};
use crate::{
    cli::{Page, bold, count, span, when},
    history::Past,
    model::Time,
};

const MAX_LINES: usize = 100;

fn minute(time: Time) -> String {
    time.timestamp().strftime("%F %R").to_string()
}

impl History {
    pub fn render(&self) -> Page {
        let (Self { now, summary, stored, .. }, mut page) = (self, Page::default());
        let from = self.since.max(stored.reaches_back_to).unwrap_or(*now);
        let on = self.node.clone().unwrap_or_else(|| count(summary.nodes_that_failed, "node"));
        let mut headline = match summary.failures {
            0 if self.node.is_none() => format!("No failures in the last {}", span(now.since(from))),
            failures => format!("{} on {on} in the last {}", count(failures, "failure"), span(now.since(from))),
        };
        let in_outages = summary.failures - summary.lone_failures.len();
        headline.extend(
            (in_outages > 0).then(|| format!(", {in_outages} of them in {}", count(summary.outages.len(), "outage"))),
        );
        headline.extend((summary.still_failing > 0).then(|| format!("; {} still open", summary.still_failing)));
        page.line(bold(headline + "."));
        let deeds = timeline::deeds(|reason| summary.events.get(reason).copied().unwrap_or(0));
        page.line(format!(
            "fleetwarden {}.",
            if deeds.is_empty() { "took no action".into() } else { deeds.join(", ") }
        ));
        let last_write = stored
            .last_written_at
            .map(|time| format!(", and was last written {}", when(time, *now)))
            .unwrap_or_default();
        page.lines(
            stored.reaches_back_to.map(|time| format!("The history reaches back to {} UTC{last_write}.", minute(time))),
        );
        self.add_warnings(&mut page);

        if self.node.is_some() {
            node_timeline(&mut page, &stored.past, MAX_LINES, *now);
            return page;
        }
        let row = |Offender { node, failures, failing_seconds, last_start, last_cause }: &Offender| {
            let failing = span(Duration::from_secs(*failing_seconds));
            [node.into(), failures.into(), failing.into(), minute(*last_start).into(), last_cause.into()]
        };
        page.table(
            ["REPEAT OFFENDER", "FAILURES", "FAILING FOR", "LAST", "LAST CAUSE"],
            summary.repeat_offenders.iter().map(row),
        );
        let lines = timeline::of_fleet(&stored.past, summary, *now);
        let row = |line: &Line| [minute(line.at).into(), (&line.subject).into(), (&line.text).into()];
        page.table(["TIME (UTC)", "NODE", "WHAT HAPPENED"], latest(&lines, MAX_LINES).iter().map(row));
        mention_earlier(&mut page, &lines, MAX_LINES);
        page
    }

    pub fn add_warnings<'p>(&self, page: &'p mut Page) -> &'p mut Page {
        if self.stored.omitted > 0 {
            page.warning(format!(
                "{} found no room, so failures and waits are missing on the busiest days",
                count(self.stored.omitted, "record")
            ));
        }
        let unseen = self.stored.past.failures.iter().filter(|failure| failure.end_is_bound).count();
        if unseen > 0 {
            page.warning(format!(
                "no end was recorded for {}, so the latest possible one is given",
                count(unseen, "failure")
            ));
        }
        self.stored.damaged.iter().fold(page, |page, part| page.warning(format!("left out: {part}")))
    }
}

/// The last lines of one node's history.
pub fn node_timeline(page: &mut Page, past: &Past, most: usize, now: Time) {
    let lines = timeline::of_node(past, now);
    let row = |line: &Line| [line.at.timestamp().strftime("%F %T").into(), (&line.text).into()];
    page.table(["TIME (UTC)", "WHAT HAPPENED"], latest(&lines, most).iter().map(row));
    mention_earlier(page, &lines, most);
}

fn latest(lines: &[Line], most: usize) -> &[Line] {
    &lines[lines.len().saturating_sub(most)..]
}

fn mention_earlier(page: &mut Page, lines: &[Line], most: usize) {
    if lines.len() > most {
        page.line(format!(
            "... and {} earlier; `fleetwarden history -o json` has them all",
            count(lines.len() - most, "line")
        ));
    }
}
