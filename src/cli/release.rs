//! `fleetwarden release`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;

use super::{
    BadInput, Choices, Globals, Outcome, Output, Page, count,
    describe::joined,
    pause::{parse_action, parse_reason},
    remaining_holds::RemainingHolds,
    span, warn,
};
use crate::{
    cluster::{
        Cluster,
        author::Author,
        overview::{Overview, with_store},
        snapshot,
    },
    config::parse_duration,
    controller::Report,
    model::{Action, Scope, ScopeKind, Selector},
    state::{Release, Released},
};

/// A release that outlives its incident would leave the next one with no brake.
const LONGEST: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    /// A brake as `status` names it: fleet, agent/NAME, pool/NAME, domain/NAME or revision/AGENT/HASH; with no
    /// name, every brake of that kind
    #[arg(value_name = "SCOPE[/NAME]", value_parser = parse_scope, required_unless_present_any = ["nodes", "end"])]
    scope: Option<Scope>,
    /// Let the nodes with these labels, and no others, past every brake
    #[arg(long, value_name = "SELECTOR", value_parser = parse_selector, conflicts_with = "scope")]
    nodes: Option<Selector>,
    /// Release only this action: taint, restart, evict or repair [default: all but repair]
    #[arg(long, value_name = "ACTION", value_parser = parse_action)]
    action: Option<Action>,
    /// For how long, at most 24h; 0s ends a release
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_length, required_unless_present = "end")]
    length: Option<Duration>,
    /// Why, for whoever reads `status` next
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, required_unless_present = "end")]
    reason: Option<String>,
    /// End all releases, or only those of the given brake or nodes
    #[arg(long, conflicts_with_all = ["length", "action"])]
    end: bool,
    #[command(flatten)]
    output: Output,
}

fn parse_scope(text: &str) -> Result<Scope, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or((text, ""));
    let kind =
        kind.parse().map_err(|_| "a scope is fleet, agent/NAME, pool/NAME, domain/NAME or revision/AGENT/HASH")?;
    // A shell expands `agent/$UNSET` to this, which must not release every agent.
    if text.ends_with('/') {
        return Err("the name after the slash is missing");
    }
    Ok(Scope { kind, name: name.into() })
}

fn parse_selector(text: &str) -> anyhow::Result<Selector> {
    let selector: Selector = text.parse()?;
    // A shell expands `--nodes "$UNSET"` to this, which must not release every node.
    ensure!(!selector.requirements.is_empty(), "it is empty, and would select every node");
    Ok(selector)
}

fn parse_length(text: &str) -> anyhow::Result<Duration> {
    let length = parse_duration(text)?;
    ensure!(length <= LONGEST, "a release lasts 24h at most");
    Ok(length)
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let Args { scope, nodes, action, length, reason, output, .. } = args;
    let target = scope.map(Released::Brake).or(nodes.map(|nodes| Released::Nodes { nodes }));
    let (length, reason) = (length.unwrap_or_default(), reason.unwrap_or_default());
    let (result, mut page, after) = globals.on_cluster(async |cluster| {
        let (before, author) = tokio::join!(Overview::read(cluster), Author::ask(&cluster.client));
        let before = before?;
        let release =
            target.map(|target| Release { target, action, until: before.now + length, reason, by: author.user });
        let (ended, page, after) = match &release {
            Some(release) if !length.is_zero() => begin(cluster, &before, release).await?,
            _ => end(cluster, &before, release.as_ref().map(|release| &release.target)).await?,
        };
        Ok((json!({"release": release, "ended": ended, "after": after.summary()}), page, after))
    })?;
    after.append_to(&mut page, globals);
    output.print(&result, |_| page)?;
    Ok(Outcome::Fine)
}

/// The releases that were ended, what to say, and what still holds.
type Done = (Vec<Release>, Page, RemainingHolds);

async fn begin(cluster: &Cluster, before: &Overview, release: &Release) -> anyhow::Result<Done> {
    let report =
        before.report().with_context(|| format!("no controller has reported in namespace {}", cluster.namespace))?;
    let mut what = describe(release);
    match &release.target {
        Released::Brake(scope) => check_known(report, scope)?,
        Released::Nodes { nodes } => {
            let matched = snapshot::count_nodes(&cluster.client, nodes).await?;
            ensure!(matched > 0, BadInput(format!("no node matches {nodes}")));
            what += &format!(" ({} now)", count(matched, "node"));
        }
    }
    with_store(cluster, async |store| store.edit_releases(|_| false, Some(release), before.now).await).await?;
    let shows = |report: &Report, _: &Overview| match release.target {
        Released::Brake(_) => report.scopes.iter().all(|it| !it.held || !release.covers(it.action, &it.scope)),
        Released::Nodes { .. } => report.releases_acknowledged.contains(&release.until),
    };
    let (length, until) = (span(release.until.since(before.now)), release.until.whole_seconds());
    let mut page = Page::default();
    page.line(warn(format!("Released {what} for {length}, until {until}. Rates and caps still apply.")));
    Ok((Vec::new(), page, RemainingHolds::await_report(cluster, shows).await?))
}

/// With no `target`, it ends every release.
async fn end(cluster: &Cluster, before: &Overview, target: Option<&Released>) -> anyhow::Result<Done> {
    let ends = |release: &Release| target.is_none_or(|target| release.target == *target);
    let (ended, others): (Vec<_>, Vec<_>) = before.releases().into_iter().partition(ends);
    if let Some(target) = target.filter(|_| ended.is_empty()) {
        ensure!(!others.is_empty(), BadInput("no release is in force".into()));
        let others = joined(others.iter().map(|release| &release.target), ", ");
        return Err(BadInput(format!("{target} is not released; these are: {others}")).into());
    }
    with_store(cluster, async |store| store.edit_releases(ends, None, before.now).await).await?;
    let shows = |report: &Report, _: &Overview| {
        ended.iter().all(|release| report.at > before.now && !report.releases_acknowledged.contains(&release.until))
    };
    let after = RemainingHolds::await_report(cluster, shows).await?;
    let mut page = Page::default();
    if ended.is_empty() {
        page.line("No release is in force.");
    }
    page.lines(ended.iter().map(|release| format!("Ended the release of {}.", describe(release))));
    Ok((ended, page, after))
}

fn describe(Release { target, action, .. }: &Release) -> String {
    let brake = action.map_or("brake".into(), |action| format!("{action} brake"));
    match target {
        Released::Nodes { nodes } => format!("every {brake} on the nodes with {nodes}"),
        Released::Brake(scope) if scope.kind == ScopeKind::Fleet || !scope.name.is_empty() => {
            format!("the {brake} on {scope}")
        }
        Released::Brake(scope) => format!("EVERY {} {brake}", scope.kind),
    }
}

fn check_known(report: &Report, scope: &Scope) -> anyhow::Result<()> {
    const SHOWN: usize = 30;
    if scope.name.is_empty() || report.scopes.iter().any(|known| known.scope == *scope) {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    let known: Vec<_> = report.scopes.iter().filter(|known| seen.insert(&known.scope)).collect();
    let names = known.iter().take(SHOWN).map(|known| {
        let holds = report.scopes.iter().any(|other| other.scope == known.scope && other.held);
        format!("{}{}", known.scope, if holds { " (holds)" } else { "" })
    });
    let more = (known.len() > SHOWN).then(|| "and more, which status --all lists".to_owned());
    Err(Choices(names.chain(more).collect())).context(BadInput(format!("the leader reports no brake {scope}")))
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
    fn an_empty_selector_releases_nothing() {
        assert!(["", " "].iter().all(|text| parse_selector(text).is_err()));
    }

    #[test]
    fn a_release_cannot_last_days_or_months() {
        assert_eq!(parse_length("24h").unwrap(), LONGEST);
        assert!(parse_length("25h").unwrap_err().to_string().contains("24h at most"));
        assert!(parse_length("5M").unwrap_err().to_string().contains("months"));
    }
}
