//! `fleetwarden release`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use serde_json::json;

use super::{
    BadInput, Choices, Globals, Outcome, Output, Page, describe::joined, pause::parse_reason,
    remaining_holds::RemainingHolds, span, warn,
};
use crate::{
    cluster::overview::{Overview, with_store},
    config::parse_duration,
    controller::Report,
    state::{Release, Scope, ScopeKind},
};

/// A release that outlives its incident would leave the next one with no brake.
const LONGEST: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    /// A brake as `status` names it: fleet, agent/NAME, domain/NAME or revision/AGENT/HASH; with no
    /// name, every brake of that kind
    #[arg(value_name = "SCOPE[/NAME]", value_parser = parse_scope)]
    scope: Scope,
    /// For how long, at most 24h; 0s ends a release
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length)]
    length: Duration,
    /// Why, for whoever reads `status` next
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: String,
    #[command(flatten)]
    output: Output,
}

fn parse_scope(text: &str) -> Result<Scope, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or((text, ""));
    let kind = kind.parse().map_err(|_| "a scope is fleet, agent/NAME, domain/NAME or revision/AGENT/HASH")?;
    // A shell expands `agent/$UNSET` to this, which must not release every agent.
    if text.ends_with('/') {
        return Err("the name after the slash is missing");
    }
    Ok(Scope { kind, name: name.into() })
}

fn parse_length(text: &str) -> anyhow::Result<Duration> {
    let length = parse_duration(text)?;
    anyhow::ensure!(length <= LONGEST, "a release lasts 24h at most");
    Ok(length)
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let Args { scope, length, reason, output } = args;
    let (release, after) = globals.on_cluster(async |cluster| {
        let before = Overview::read(cluster).await?;
        let release = Release { scope, until: before.now + length, reason };
        if length.is_zero() {
            check_released(&before, &release.scope)?;
        } else {
            let absent = || format!("no controller has reported in namespace {}", cluster.namespace);
            check_known(before.report().with_context(absent)?, &release)?;
        }
        with_store(cluster, async |store| store.release(&release, before.now).await).await?;
        let shows = |report: &Report| {
            let mut covered = report.scopes.iter().filter(|scope| release.covers(&scope.scope));
            if length.is_zero() { report.at > before.now } else { covered.all(|scope| !scope.held) }
        };
        let after = RemainingHolds::await_report(cluster, shows).await?;
        Ok((release, after))
    })?;
    output.print(&json!({"release": release, "after": after.summary()}), |_| {
        let Scope { kind, name } = &release.scope;
        let is_one = *kind == ScopeKind::Fleet || !name.is_empty();
        let brake = if is_one { format!("the brake on {}", release.scope) } else { format!("EVERY {kind} brake") };
        let mut page = Page::default();
        if length.is_zero() {
            page.line(format!("Ended the release of {brake}."));
        } else {
            let (length, until) = (span(length), release.until.whole_seconds());
            page.line(warn(format!("Released {brake} for {length}, until {until}. Rates and caps still apply.")));
        }
        after.append_to(&mut page, globals);
        page
    })?;
    Ok(Outcome::Fine)
}

fn check_released(overview: &Overview, scope: &Scope) -> Result<(), BadInput> {
    let released: Vec<_> = overview.releases().map(|release| &release.scope).collect();
    match released[..] {
        _ if released.contains(&scope) => Ok(()),
        [] => Err(BadInput("no release is in force".into())),
        _ => Err(BadInput(format!("{scope} is not released; these are: {}", joined(released, ", ")))),
    }
}

fn check_known(report: &Report, release: &Release) -> anyhow::Result<()> {
    const SHOWN: usize = 30;
    if release.scope.name.is_empty() || report.scopes.iter().any(|known| known.scope == release.scope) {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    let known: Vec<_> = report.scopes.iter().filter(|known| seen.insert(&known.scope)).collect();
    let names = known.iter().take(SHOWN).map(|known| {
        let holds = report.scopes.iter().any(|other| other.scope == known.scope && other.held);
        format!("{}{}", known.scope, if holds { " (holds)" } else { "" })
    });
    let more = (known.len() > SHOWN).then(|| "and more, which status --all lists".to_owned());
    Err(Choices(names.chain(more).collect()))
        .context(BadInput(format!("the leader reports no brake {}", release.scope)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_reads_back_as_status_prints_it() {
        for text in ["fleet", "agent", "agent/cni", "domain/topology.kubernetes.io/zone=a", "revision/cni/5d9c"] {
            assert_eq!(parse_scope(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_slash_with_no_name_releases_nothing() {
        assert_eq!(parse_scope("agent/"), Err("the name after the slash is missing"));
    }

    #[test]
    fn a_release_cannot_last_days_or_months() {
        assert_eq!(parse_length("24h").unwrap(), LONGEST);
        assert!(parse_length("25h").unwrap_err().to_string().contains("24h at most"));
        assert!(parse_length("5M").unwrap_err().to_string().contains("months"));
    }
}
