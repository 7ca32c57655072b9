//! `fleetwarden resume`.

use anyhow::ensure;
use serde_json::json;

use super::{Globals, Outcome, Output, Page, good, remaining_holds::RemainingHolds};
use crate::{
    cluster::{
        overview::{Overview, with_store},
        state::StateError,
    },
    controller::Report,
    model::Hold,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let is_resumed = |report: &Report| report.evict.holds.iter().all(|hold| hold.reason != Hold::Paused.into());
    let (before, after) = globals.on_cluster(async |cluster| {
        let before = Overview::read(cluster).await?;
        ensure!(before.state.is_some(), StateError::Absent);
        with_store(cluster, async |store| store.resume().await).await?;
        Ok((before, RemainingHolds::await_report(cluster, is_resumed).await?))
    })?;
    args.output.print(&json!({"wasPaused": before.paused(), "after": after.summary()}), |_| {
        let mut page = Page::default();
        match before.paused() {
            Some(note) => page.line(good("Resumed.")).line(format!("The pause was: {note}")),
            None => page.line("It was not paused."),
        };
        after.append_to(&mut page, globals);
        page
    })?;
    Ok(Outcome::Fine)
}
