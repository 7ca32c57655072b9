//! `fleetwarden pause`.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::{Advice, Globals, Outcome, Output, Page, bad, good, warn};
use crate::{
    cluster::{
        overview::{Overview, Stop, with_store},
        state::MAX_TEXT_BYTES,
    },
    config::parse_duration,
    model::{Hold, Time},
};

#[derive(clap::Args)]
pub struct Args {
    /// Why, for whoever reads `status` next
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
    /// How long to wait for the leader to acknowledge
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    // A pause's note begins with a timestamp and a separator, which take the remaining bytes.
    const MOST: usize = MAX_TEXT_BYTES - 24 - 2;
    match text.trim() {
        "" => Err("it is empty".into()),
        text if text.len() > MOST => Err(format!("it is longer than {MOST} bytes")),
        text => Ok(text.to_owned()),
    }
}

/// The time makes each note unique, so an earlier pause's acknowledgement cannot pass for this one's.
pub fn note(now: Time, reason: Option<&str>) -> String {
    format!("{now}: {}", reason.unwrap_or("no reason given"))
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    // The pause is written before anything is read, so that a failing read cannot prevent it.
    let note = note(jiff::Timestamp::now().into(), args.reason.as_deref());
    let overview = globals.on_cluster(async |cluster| {
        with_store(cluster, async |store| store.pause(&note).await).await.context("NOT paused")?;
        Overview::read_until(cluster, args.timeout, |seen| !matches!(seen.stop(), Stop::Unacknowledged { .. }))
            .await
            .context("paused, but cannot tell whether the leader has acknowledged")
    })?;
    anyhow::ensure!(overview.paused().is_some(), "NOT paused: somebody resumed at the same moment");

    let stop = overview.stop();
    let acknowledged = matches!(stop, Stop::Acknowledged { .. });
    let result = json!({"paused": overview.paused(), "leader": overview.leader(), "acknowledged": acknowledged});
    args.output.print(&result, |_| {
        let (mut page, mut advice) = (Page::default(), Advice::new(globals, &overview));
        match &stop {
            Stop::Acknowledged { leader } => {
                page.line(good(format!(
                    "Paused. Leader {leader} has acknowledged: no taint or eviction is in flight."
                )));
                page.line("Taints still lift from nodes that recover. Pods already evicted go on terminating.");
            }
            Stop::Unacknowledged { leader } => {
                page.line(bad(format!(
                    "Paused, but leader {leader} has NOT acknowledged yet, and may still be acting."
                )));
                advice.fleetwarden("To see whether it has by now", "status");
                advice.read_log();
            }
            Stop::NoLeader => {
                page.line(warn(format!("Paused, but no leader is running in namespace {}.", overview.namespace)));
                page.line("One that starts there starts paused. One in another namespace is NOT paused: pass -n.");
                advice.find_controller();
            }
        }
        advice.on(Hold::Paused.into());
        advice.append_to(&mut page);
        page
    })?;
    Ok(if matches!(stop, Stop::Unacknowledged { .. }) { Outcome::Problems } else { Outcome::Fine })
}
