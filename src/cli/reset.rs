//! `fleetwarden reset`.

use std::time::Duration;

use anyhow::Context;
use serde_json::json;

use super::{Advice, BadInput, Choices, Globals, Outcome, Output, Page, good, warn};
use crate::{
    cluster::{
        Cluster,
        author::Author,
        overview::{Overview, with_store},
        snapshot,
    },
    state::{Reset, ResetTarget},
};

#[derive(clap::Args)]
pub struct Args {
    /// Forget this node's restarts, repair steps, relapses and remembered resources
    #[arg(required_unless_present = "agent")]
    node: Option<String>,
    /// End the hold on this agent's repair steps
    #[arg(long, value_name = "NAME", conflicts_with = "node")]
    agent: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let is_done =
        |overview: &Overview, reset: &Reset| overview.report().and_then(|it| it.reset_acknowledged) >= Some(reset.at);
    let (reset, overview) = globals.on_cluster(async |cluster| {
        let (target, Author { user, now }) = (target(cluster, &args).await?, Author::ask(&cluster.client).await);
        let reset = Reset { target, at: now, by: user };
        let reset = with_store(cluster, async |store| store.reset(&reset).await).await?;
        let is_settled = |overview: &Overview| overview.leader().is_none() || is_done(overview, &reset);
        let overview = Overview::read_until(cluster, Duration::from_secs(10), is_settled).await;
        Ok((reset, overview.context("the reset is stored, but its effect cannot be read")?))
    })?;
    let acknowledged = is_done(&overview, &reset);
    args.output.print(&json!({"reset": reset, "acknowledged": acknowledged}), |_| {
        let (mut page, mut advice) = (Page::default(), Advice::new(globals, &overview));
        page.line(match &reset.target {
            target if !acknowledged => {
                warn(format!("The reset of {target} is stored, and no leader has carried it out yet."))
            }
            ResetTarget::Node { node, .. } => {
                good(format!("Reset {node}. If it is failing, its restart and its repair steps start again."))
            }
            ResetTarget::Agent { agent } => good(format!("Reset agent {agent}. None of its steps is held.")),
        });
        if !acknowledged {
            advice.fleetwarden("To see whether a leader is running", "status");
        }
        advice.append_to(&mut page);
        page
    })?;
    Ok(Outcome::Fine)
}

async fn target(cluster: &Cluster, args: &Args) -> anyhow::Result<ResetTarget> {
    if let Some(name) = &args.node {
        let node = snapshot::get_node(&cluster.client, name).await.context("cannot read the node")?;
        let node = node.with_context(|| format!("there is no node named {name:?}"))?;
        return Ok(ResetTarget::Node { node: node.name, uid: node.uid });
    }
    let config = Overview::read(cluster).await?.config();
    let config = config.with_context(|| format!("no controller has reported in namespace {}", cluster.namespace))?;
    let name = args.agent.as_deref().unwrap_or_default();
    let known = || Choices(config.agents.iter().map(|agent| agent.name.to_string()).collect());
    let agent = config.agent(name).ok_or_else(known).context(BadInput(format!("there is no agent {name}")))?;
    Ok(ResetTarget::Agent { agent: agent.name.clone() })
}
