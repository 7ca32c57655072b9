//! `fleetwarden history`: what failed, what was done or withheld and why, and who intervened.

mod export;
mod render;
mod summary;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

pub use self::render::node_timeline;
use self::summary::Summary;
use super::{Globals, Outcome, Page, print, print_json};
use crate::{
    cluster::history::{HistoryStore, Stored},
    config::parse_duration,
    model::Time,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only this node, which need not exist any more
    node: Option<String>,
    /// How far back to look, such as 12h or 7d [default: as far as the history reaches]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    since: Option<Duration>,
    /// How to print the result; csv gives the failures, which `simulate --replay` can play
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct History {
    now: Time,
    node: Option<String>,
    since: Option<Time>,
    summary: Summary,
    #[serde(flatten)]
    stored: Stored,
}

impl History {
    fn new(stored: Stored, node: Option<String>, since: Option<Time>, now: Time) -> Self {
        Self { now, node, since, summary: Summary::of(&stored.past, now), stored }
    }
}

pub fn run(args: Args, globals: &Globals) -> Result<Outcome> {
    let now = Time::from(jiff::Timestamp::now());
    let since = args.since.map(|since| (now - since).max(Time::default()));
    let stored = globals.on_cluster(async |cluster| {
        let (store, namespace) = (HistoryStore::new(cluster.client.clone(), &cluster.namespace), &cluster.namespace);
        let stored = store.read(since, args.node.as_deref()).await.context("cannot read the history")?;
        let is_there = stored.reaches_back_to.is_some() || !stored.damaged.is_empty();
        ensure!(is_there, "namespace {namespace} has no history; pass -n, or see whether `fleetwarden status` finds a leader that can write it");
        Ok(stored)
    })?;
    let history = History::new(stored, args.node, since, now);
    match args.output {
        Format::Text => history.render().print()?,
        Format::Json => print_json(&history)?,
        Format::Csv => {
            print(export::failures(&history.stored.past.failures)?)?;
            history.add_warnings(&mut Page::default()).print_aside();
        }
    }
    Ok(Outcome::Fine)
}
