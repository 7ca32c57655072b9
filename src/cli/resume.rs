//! `fleetwarden resume`.

use anyhow::ensure;
use serde_json::json;

use super::{Globals, Outcome, Output, Page, good, pause::parse_id, remaining_holds::RemainingHolds, warn};
use crate::{
    cluster::{
        overview::{Overview, with_store},
        state::StateError,
    },
    controller::Report,
    model::{Hold, Name},
    state::Pause,
};

#[derive(clap::Args)]
pub struct Args {
    /// End the pause of this name [default: the unnamed ones]
    #[arg(long, value_name = "NAME", value_parser = parse_id)]
    id: Option<Name>,
    /// End every pause, whoever made it
    #[arg(long, conflicts_with = "id")]
    all: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let ends = |pause: &Pause| args.all || pause.id == args.id;
    let (ended, after) = globals.on_cluster(async |cluster| {
        let before = Overview::read(cluster).await?;
        ensure!(before.state.is_some(), StateError::Absent);
        let ended = with_store(cluster, async |store| store.resume(ends, before.now).await).await?;
        Ok((ended, RemainingHolds::await_report(cluster, shows_pauses).await?))
    })?;
    let left = after.overview.pauses();
    let result = json!({"wasPaused": Pause::note_of(&ended), "ended": ended, "pauses": left, "after": after.summary()});
    args.output.print(&result, |_| {
        let mut page = Page::default();
        match (&ended[..], &left[..], &args.id) {
            ([], [], _) => page.line("It was not paused."),
            ([], _, Some(id)) => page.line(warn(format!("No pause is named {id}, so nothing has changed."))),
            ([], _, None) => page.line(warn("There is no unnamed pause, so nothing has changed.")),
            (_, [], _) => page.line(good("Resumed.")),
            _ => page.line(warn("Still paused.")),
        };
        page.lines(ended.iter().map(|pause| format!("Ended the pause ({pause}).")));
        after.append_to(&mut page, globals);
        page
    })?;
    Ok(Outcome::Fine)
}

/// Whether the leader holds exactly the actions that are still paused.
fn shows_pauses(report: &Report, overview: &Overview) -> bool {
    let is_paused = |action| overview.pauses().iter().any(|pause| pause.holds(action));
    let is_held = |action| report.queue(action).holds.iter().any(|hold| hold.is(Hold::Paused));
    report.queues().all(|(action, _)| is_held(action) == is_paused(action))
}
