//! `fleetwarden pause`.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Advice, Globals, Outcome, Output, Page, bad, describe, good, warn, when};
use crate::{
    cluster::{
        author::Author,
        overview::{Overview, Stop, with_store},
    },
    config::parse_duration,
    model::{Action, Name, selector::check_value},
    state::Pause,
};

#[derive(clap::Args)]
pub struct Args {
    /// Why, for whoever reads `status` next
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    /// Name the pause, so that a plain `resume` leaves it in force; scripts should always do this
    #[arg(long, value_name = "NAME", value_parser = parse_id)]
    id: Option<Name>,
    /// End by itself after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
    length: Option<Duration>,
    /// Pause only this action: taint, restart, evict or repair
    #[arg(long, value_name = "ACTION", value_parser = parse_action)]
    action: Option<Action>,
    /// How long to wait for the leader to acknowledge
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("it is empty".into()),
        text if text.len() > Pause::MAX_REASON_BYTES => {
            Err(format!("it is longer than {} bytes", Pause::MAX_REASON_BYTES))
        }
        text => Ok(text.to_owned()),
    }
}

pub fn parse_id(text: &str) -> anyhow::Result<Name> {
    // A shell expands `--id "$UNSET"` to this, which must not mean the unnamed pause.
    ensure!(!text.is_empty(), "it is empty");
    check_value(text)?;
    Ok(text.into())
}

pub fn parse_action(text: &str) -> Result<Action, String> {
    let actions = describe::joined(Action::ALL, ", ");
    text.to_ascii_lowercase().parse().map_err(|_| format!("an action is one of {actions}"))
}

fn parse_length(text: &str) -> anyhow::Result<Duration> {
    let length = parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=Duration::from_hours(30 * 24)).contains(&length), "it must be from 1s to 30d");
    Ok(length)
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let Args { reason, id, length, action, timeout, output } = args;
    let (pause, overview) = globals.on_cluster(async |cluster| {
        let Author { user, now } = Author::ask(&cluster.client).await;
        let reason = reason.unwrap_or_else(|| "no reason given".into());
        let pause = Pause { id, action, until: length.map(|length| now + length), reason, at: Some(now), by: user };
        // The pause is written before the Lease is read, so that a failure of that read cannot prevent it.
        with_store(cluster, async |store| store.pause(&pause, now).await).await.context("NOT paused")?;
        let is_settled =
            |seen: &Overview| !seen.pauses().contains(&pause) || !matches!(seen.stop(), Stop::Unacknowledged { .. });
        let overview = Overview::read_until(cluster, timeout, is_settled).await;
        Ok((pause, overview.context("paused, but cannot tell whether the leader has acknowledged")?))
    })?;
    let pauses = overview.pauses();
    ensure!(pause.until.is_none_or(|until| overview.now < until), "NOT paused: the pause has already run out");
    let is_in_force = |other: &Pause| *other == pause || (other.is_plain() && pause.is_plain());
    ensure!(pauses.iter().any(is_in_force), "NOT paused: somebody resumed or replaced the pause at the same moment");

    let stop = overview.stop();
    let result = json!({
        "paused": Pause::note_of(&pauses),
        "pauses": pauses,
        "leader": overview.leader(),
        "acknowledged": matches!(stop, Stop::Acknowledged { .. }),
    });
    output.print(&result, |_| render(&pause, &overview, Advice::new(globals, &overview)))?;
    Ok(if matches!(stop, Stop::Unacknowledged { .. }) { Outcome::Problems } else { Outcome::Fine })
}

fn render(pause: &Pause, overview: &Overview, mut advice: Advice) -> Page {
    let mut page = Page::default();
    match overview.stop() {
        Stop::Acknowledged { leader } => {
            let stopped = describe::paused_actions(std::slice::from_ref(pause), overview.report());
            page.line(good(format!("Paused. Leader {leader} has acknowledged: no {stopped} is in flight.")));
            page.line("Taints still lift from nodes that recover. Pods already evicted go on terminating.");
            if overview.report().is_some_and(|report| report.queue(Action::Repair).cap_used > 0) {
                page.line("Repair steps that were already sent go on.");
            }
        }
        Stop::Unacknowledged { leader } => {
            page.line(bad(format!("Paused, but leader {leader} has NOT acknowledged yet, and may still be acting.")));
            advice.fleetwarden("To see whether it has by now", "status");
            advice.read_log();
        }
        Stop::NoLeader => {
            page.line(warn(format!("Paused, but no leader is running in namespace {}.", overview.namespace)));
            page.line("One that starts there starts paused. One in another namespace is NOT paused: pass -n.");
            advice.find_controller();
        }
    }
    if let Some(until) = pause.until {
        page.line(format!("The pause ends by itself {}, at {}.", when(until, overview.now), until.whole_seconds()));
    }
    for other in overview.pauses().iter().filter(|other| *other != pause) {
        page.line(format!("Another pause is in force ({other})."));
    }
    advice.resume(pause.id.as_ref());
    advice.append_to(&mut page);
    page
}
