//! `fleetwarden cleanup`.

use std::{cell::Cell, fmt::Display, time::Duration};

use anyhow::Context;
use futures::{StreamExt, future::ready, stream};
use serde::Serialize;

use super::{Advice, Globals, Outcome, Output, Page, bad, count, describe::joined, good};
use crate::{
    cluster::{
        Cluster,
        author::Author,
        cleanup::{self, TaintRemover, placeholders, repairs},
        overview::{Overview, Stop, await_stop, with_store},
    },
    config::parse_duration,
    model::{
        Hold, Kind, RoomPolicy, TaintTarget,
        repair::{Mark, RepairRecord, Stage},
    },
    state::Pause,
};

const WRITES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// List what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the leader to acknowledge the pause, or for its Lease to expire
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Cleanup {
    dry_run: bool,
    paused: bool,
    removed: Vec<Removal>,
    warnings: Vec<String>,
    /// Each failure may have left a taint or an object behind.
    failures: Vec<String>,
    /// How many tainted objects were left, if the API server failed and the cleanup stopped there.
    #[serde(skip_serializing_if = "Option::is_none")]
    remaining: Option<usize>,
}

#[derive(Serialize)]
struct Removal {
    kind: String,
    name: String,
    /// Absent when the whole object goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    taint: Option<String>,
    /// In place of `taint`: what a restart or a repair had left, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<String>,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let mut cleanup = Cleanup { dry_run: args.dry_run, ..Cleanup::default() };
    let overview = globals.on_cluster(async |cluster| {
        let overview = Overview::read(cluster).await?;
        if !args.dry_run {
            cleanup.stop_controller(cluster, &overview, &args).await?;
        }
        let config = overview.config().unwrap_or_default();
        for target in TaintTarget::ALL {
            cleanup.remove_taints(&TaintRemover { client: &cluster.client, config: &config }, target).await;
            if cleanup.remaining.is_some() {
                return Ok(overview);
            }
        }
        cleanup.remove_repairs(cluster).await;
        cleanup.remove_placeholders(cluster, config.arbiter.room).await;
        cleanup.remove_webhook(cluster).await;
        Ok(overview)
    })?;
    args.output.print(&cleanup, |cleanup| cleanup.render(Advice::new(globals, &overview)))?;
    Ok(if cleanup.failures.is_empty() { Outcome::Fine } else { Outcome::Problems })
}

impl Cleanup {
    async fn stop_controller(&mut self, cluster: &Cluster, overview: &Overview, args: &Args) -> anyhow::Result<()> {
        let (namespace, Author { user, now }) = (&cluster.namespace, Author::ask(&cluster.client).await);
        let pause = Pause { reason: "cleanup".into(), at: Some(now), by: user, ..Pause::default() };
        // Any other kind of pause could end while the taints are being removed.
        if !overview.pauses().iter().any(Pause::is_plain)
            && let Err(error) = with_store(cluster, async |store| store.pause(&pause, now).await).await
        {
            if overview.leader().is_some() || !cleanup::is_namespace_gone(cluster).await {
                return Err(error).context("nothing was removed, because the controller cannot be paused");
            }
            self.warnings.push(format!(
                "namespace {namespace} is gone, so nothing was paused; a controller elsewhere would taint again"
            ));
            return Ok(());
        }
        self.paused = true;
        args.output
            .progress(Page::default().line("Paused. Waiting until the controller has stopped writing.").gap())?;
        match await_stop(cluster, args.timeout).await? {
            Stop::Unacknowledged { leader } => self.failures.push(format!(
                "leader {leader} did not acknowledge the pause in time, and may still add a taint"
            )),
            Stop::NoLeader if overview.report().is_none() => self.warnings.push(format!(
                "no controller has reported in namespace {namespace}; one elsewhere is not paused, and would taint again"
            )),
            Stop::NoLeader | Stop::Acknowledged { .. } => {}
        }
        Ok(())
    }

    async fn remove_taints(&mut self, remover: &TaintRemover<'_>, target: TaintTarget) {
        let found = match remover.find(target).await {
            Ok(found) => found,
            Err(failure)
                if failure.code() == Some(403)
                    && target != TaintTarget::Node
                    && !remover.config.needs(Kind::CustomNodeResource) =>
            {
                return self.warnings.push(format!("not allowed to look for taints on {target}s, which no agent uses"));
            }
            Err(failure) => return self.failures.push(format!("cannot list {target}s: {failure}")),
        };
        // A refusal is about one node. During an outage of the API server, each further node would only add retries.
        let (dry_run, is_outage) = (self.dry_run, Cell::new(false));
        let remove = async |marked| (marked, if dry_run { Ok(()) } else { remover.remove(marked).await });
        let mut results: Vec<_> = stream::iter(&found)
            .take_while(|_| ready(!is_outage.get()))
            .map(remove)
            .buffer_unordered(WRITES_AT_ONCE)
            .inspect(|(_, result)| {
                is_outage.set(is_outage.get() || result.as_ref().is_err_and(|failure| failure.is_outage()))
            })
            .collect()
            .await;
        results.sort_by_key(|(marked, _)| &marked.name);
        let remaining = found.len() - results.iter().filter(|(_, result)| result.is_ok()).count();
        for (marked, result) in results {
            match result {
                Ok(()) => marked.ours.iter().for_each(|taint| self.add(target, &marked.name, Some(taint.to_string()))),
                Err(failure) => self.failures.push(format!("{target} {} is still tainted: {failure}", marked.name)),
            }
        }
        if is_outage.get() {
            self.remaining = Some(remaining);
            let left = count(remaining, &target.to_string());
            self.failures.push(format!(
                "the API server is failing, so the cleanup stopped with {left} still tainted and no later step begun"
            ));
        }
    }

    async fn remove_repairs(&mut self, cluster: &Cluster) {
        let nodes = match repairs::marked_nodes(&cluster.client).await {
            Ok(nodes) => nodes,
            Err(failure) => return self.failures.push(format!("cannot look for the marks of repairs: {failure}")),
        };
        for node in &nodes {
            let (name, current) =
                (node.name.to_string(), RepairRecord::of(node).ok().flatten().and_then(|it| it.current));
            if !self.dry_run
                && let Err(failure) = repairs::remove(&cluster.client, node).await
            {
                self.failures.push(format!("Node {name} keeps the marks of its repair: {failure}"));
                if failure.is_outage() {
                    return;
                }
                continue;
            }
            if let Some(sent) =
                current.as_ref().filter(|current| matches!(current.stage, Stage::Recorded | Stage::Running))
            {
                self.warnings.push(format!("step {} may still reboot or replace {name}", sent.step));
            }
            let marks =
                current.map(|current| current.mark).filter(|mark| *mark != Mark::Deletion).map(|mark| mark.to_string());
            let cordon = node.has_our_cordon().then(|| "our cordon".to_owned());
            let repair = Some(joined(marks.into_iter().chain(cordon).chain(["the repair's record".into()]), ", "));
            self.removed.push(Removal { kind: "Node".into(), name, taint: None, repair });
        }
    }

    /// An installation without placeholders grants no right to look for them.
    async fn remove_placeholders(&mut self, cluster: &Cluster, room: RoomPolicy) {
        let found = match placeholders::find(cluster).await {
            Ok(found) => found,
            Err(failure) if failure.code() == Some(403) => {
                let warning = format!("not allowed to look for placeholder pods in namespace {}", cluster.namespace);
                return self.warnings.extend((room == RoomPolicy::Reserve).then_some(warning));
            }
            Err(failure) => return self.failures.push(format!("cannot look for placeholder pods: {failure}")),
        };
        for pod in &found {
            match if self.dry_run { Ok(()) } else { placeholders::remove(cluster, pod).await } {
                Ok(()) => self.add("Pod", &pod.name.name, None),
                Err(failure) if failure.is_outage() => {
                    return self
                        .failures
                        .push(format!("placeholder {} and those after it remain: {failure}", pod.name));
                }
                Err(failure) => self.failures.push(format!("placeholder {} remains: {failure}", pod.name)),
            }
        }
    }

    /// An installation without budgets has neither object, and grants no right to them.
    async fn remove_webhook(&mut self, cluster: &Cluster) {
        const KIND: &str = "ValidatingWebhookConfiguration";
        let removed = match cleanup::has_webhook(cluster).await {
            Ok(true) if !self.dry_run => cleanup::delete_webhook(cluster).await,
            Err(failure) if failure.code() == Some(403) => {
                return self.warnings.push(format!("not allowed to look for {KIND} {}", cleanup::WEBHOOK));
            }
            found => found,
        };
        match removed {
            Ok(true) => self.add(KIND, cleanup::WEBHOOK, None),
            Ok(false) => {}
            Err(failure) => return self.failures.push(format!("{KIND} {} may remain: {failure}", cleanup::WEBHOOK)),
        }
        if !self.dry_run {
            match cleanup::delete_webhook_secret(cluster).await {
                Ok(true) => self.add("Secret", cleanup::WEBHOOK_SECRET, None),
                Ok(false) => {}
                Err(failure) => self.warnings.push(format!("Secret {} may remain: {failure}", cleanup::WEBHOOK_SECRET)),
            }
        }
    }

    fn add(&mut self, kind: impl Display, name: &str, taint: Option<String>) {
        self.removed.push(Removal { kind: kind.to_string(), name: name.to_owned(), taint, repair: None });
    }

    fn render(&self, mut advice: Advice) -> Page {
        let mut page = Page::default();
        let row = |removal: &Removal| {
            [
                &removal.kind,
                &removal.name,
                removal.taint.as_deref().or(removal.repair.as_deref()).unwrap_or("the whole object"),
            ]
            .map(Into::into)
        };
        page.table(
            ["KIND", "NAME", if self.dry_run { "WOULD REMOVE" } else { "REMOVED" }],
            self.removed.iter().map(row),
        );
        page.gap();
        self.warnings.iter().for_each(|warning| _ = page.warning(warning));
        self.failures.iter().for_each(|failure| _ = page.line(bad(format!("failed: {failure}"))));
        let taints = count(self.removed.iter().filter(|removal| removal.taint.is_some()).count(), "taint");
        if self.dry_run {
            page.line(format!("Dry run: {taints} would be removed. Nothing was changed."));
        } else if self.failures.is_empty() {
            page.line(good(format!("Removed {taints}; none of ours is left. Other people's cordons are not touched.")));
        } else {
            page.line(bad(format!("Removed {taints}, but the cleanup is NOT complete.")));
            advice.fleetwarden("To try again", "cleanup");
        }
        if self.paused {
            page.line("The pause stays, also for a controller that is installed later.");
            advice.on(Hold::Paused.into());
        }
        advice.append_to(&mut page);
        page
    }
}
