//! `fleetwarden explain`: why a node is being acted on, or why not.

mod pods;
mod render;
mod repair;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Context;
use serde::Serialize;

use self::pods::PodVerdict;
use super::{Advice, Globals, Outcome, Output, describe::ControllerStatus};
use crate::{
    cluster::{history::HistoryStore, overview::Overview, snapshot},
    config::{Agent, Config, OutOfScope},
    controller::{
        AgentOnNode, AgentStatus, Controller, NextStep, NodeRepair, NodeReport, Outline, PastStep, QueueReport,
        ScopeReport, Step,
    },
    health,
    history::Past,
    model::{Action, Fingerprint, Fleet, Name, Node, Object, Refusal, Scope, Status, TaintTarget, Time, claim::Claim},
    pass::Pass,
};

const RECENT: Duration = Duration::from_hours(7 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// The node to explain
    node: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    node: Name,
    #[serde(flatten)]
    controller: ControllerStatus,
    source: Source,
    pool: Option<Name>,
    /// The label by which a release can name the node.
    #[serde(skip)]
    hostname: Option<Name>,
    out_of_scope: Option<String>,
    exempt: bool,
    cordoned: bool,
    unreachable: bool,
    /// Its `Ready` condition is `False`.
    not_ready: bool,
    parked: bool,
    /// The system that is working on the node.
    claimed_by: Option<&'static str>,
    /// Ours, as they are on the node now.
    taints: Vec<String>,
    agents: Vec<AgentOnNode>,
    /// The configured agents that are not expected on this node.
    not_expected: Vec<NotExpected>,
    orphans: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    orphans_blocked: Option<Refusal>,
    /// From a live leader's report, like `scopes`.
    taint_queue: Option<QueueReport>,
    evict_queue: Option<QueueReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    restart_queue: Option<QueueReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair_queue: Option<QueueReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repair: Option<NodeRepair>,
    /// The brakes that count this node.
    scopes: Vec<ScopeReport>,
    pods: Vec<PodVerdict>,
    /// How many of those a drain of this tainted node leaves behind.
    pods_left: usize,
    /// The node's last week. It is left out if the history cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Past>,
}

/// Where the agents' states come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Source {
    Report,
    /// Worked out here, from the node as it is now and the stored configuration.
    Survey,
    /// No configuration is stored, so nothing can be assessed.
    None,
}

#[derive(Debug, Serialize)]
struct NotExpected {
    agent: Name,
    why: String,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let (overview, objects, history) = globals.on_cluster(async |cluster| {
        let (overview, mut objects) =
            tokio::try_join!(Overview::read(cluster), snapshot::node(&cluster.client, &args.node))?;
        let config = overview.config().unwrap_or_default();
        objects.extend(snapshot::drivers(&cluster.client, &args.node, &config).await?);
        snapshot::read_claims(&cluster.client, &mut objects, &config).await;
        let store = HistoryStore::new(cluster.client.clone(), &cluster.namespace);
        let history = store.read(Some(overview.now - RECENT), Some(&args.node)).await.ok();
        Ok((overview, objects, history.map(|stored| stored.past)))
    })?;
    let explanation = Explanation { history, ..explain(&args.node, objects, &overview)? };
    args.output.print(&explanation, |explanation| explanation.render(&overview, Advice::new(globals, &overview)))?;
    Ok(if explanation.source == Source::None { Outcome::Problems } else { Outcome::Fine })
}

pub fn find_node<'a>(fleet: &'a Fleet, name: &str) -> anyhow::Result<&'a Node> {
    fleet.node(name).with_context(|| format!("there is no node named {name:?}"))
}

fn explain(name: &str, objects: Vec<Object>, overview: &Overview) -> anyhow::Result<Explanation> {
    let stored = overview.config();
    let has_config = stored.is_some();
    let mut config = stored.unwrap_or_default();
    let outlines = outlines(name, &objects, overview);
    for agent in &mut config.agents {
        // The node does not show that an agent was healthy once, which ended its grace. The leader knows.
        if outlines.iter().any(|it| it.agent == agent.name && it.status == AgentStatus::Failing) {
            agent.startup_grace = Duration::ZERO;
        }
    }
    let config = Arc::new(config);
    let report = overview.live_report();
    let mut survey = Controller::survey(config.clone(), objects, overview.now);
    survey.adopt_policy(report, &overview.releases(), overview.now);
    let fleet = survey.fleet();
    let node = find_node(fleet, name)?;
    let reported = report.and_then(|report| report.details.iter().find(|detail| detail.uid == node.uid));
    let (source, mut detail) = match reported {
        Some(detail) => (Source::Report, detail.clone()),
        None if has_config => (Source::Survey, survey.explain(name, overview.now).unwrap_or_default()),
        None => (Source::None, NodeReport::default()),
    };
    if source == Source::Survey {
        outlines.iter().for_each(|outline| adopt_status(outline, &mut detail, &config, overview.now));
    }
    let out_of_scope = out_of_scope(node, &config);
    let all_scopes = report.iter().flat_map(|report| &report.scopes).filter(|_| out_of_scope.is_none());
    let own_scopes = scopes_of(&survey, &detail, name);
    let scopes: Vec<_> = all_scopes.filter(|it| own_scopes.contains(&it.scope)).cloned().collect();
    if source == Source::Survey {
        detail.pods.clear();
        // The node's own record lacks the steps of earlier failures, which count in a relapse.
        let remembered = overview.ledger().into_iter().flat_map(|it| &it.tried_steps).filter(|it| it.node == node.uid);
        for saved in remembered {
            detail.repair.get_or_insert_default().tried = saved.tried.iter().map(PastStep::from).collect();
        }
        for agent in &mut detail.agents {
            // With no timestamp to go by, a survey dates a failure from its own start.
            agent.since.take_if(|since| *since == overview.now);
            let outline = outlines.iter().find(|outline| outline.agent == agent.agent);
            if let Some((next, reason)) = agent.next.as_mut().zip(outline.and_then(|outline| outline.blocked)) {
                next.blocked = next.blocked.take().filter(|ours| ours.reason == reason).or(Some(reason.into()));
            }
        }
    }
    let carried =
        TaintTarget::ALL.into_iter().filter_map(|target| fleet.taints_of(name, target)).flat_map(|(_, all)| all);
    let mut controller = ControllerStatus::of(overview);
    controller.levels.retain(|level| own_scopes.contains(&level.scope));
    Ok(Explanation {
        node: node.name.clone(),
        controller,
        pool: config.pool_of(node).map(|pool| pool.name.clone()),
        hostname: node.labels.get(Node::HOSTNAME_LABEL).map(Name::from),
        source,
        exempt: node.is_exempt(),
        cordoned: node.unschedulable,
        unreachable: node.is_unreachable(),
        not_ready: node.condition("Ready").is_some_and(|ready| ready.status == Status::False),
        parked: detail.parked,
        claimed_by: Claim::of(node).map(|claim| claim.system),
        pods_left: detail.pods_left.len(),
        taints: carried.filter(|taint| config.owns_taint(taint)).map(ToString::to_string).collect(),
        not_expected: if out_of_scope.is_none() { not_expected(node, &detail, &config) } else { Vec::new() },
        out_of_scope,
        taint_queue: report.map(|report| report.taint.clone()),
        evict_queue: report.map(|report| report.evict.clone()),
        restart_queue: report.and_then(|report| report.restart.clone()),
        repair_queue: report.and_then(|report| report.repair.clone()),
        scopes,
        pods: pods::verdicts(name, &detail, Pass { config: &config, fleet, now: overview.now }),
        agents: detail.agents,
        orphans: detail.orphans,
        orphans_blocked: detail.orphans_blocked,
        repair: detail.repair,
        history: None,
    })
}

/// What the leader says in brief of the agents on this node, whether or not its report has the node's details.
fn outlines<'a>(name: &str, objects: &[Object], overview: &'a Overview) -> Vec<&'a Outline> {
    let is_it = |object: &Object| match object {
        Object::Node(node) if &*node.name == name => Some(Fingerprint::of_uid(&node.uid)),
        _ => None,
    };
    let Some((node, report)) = objects.iter().find_map(is_it).zip(overview.live_report()) else { return Vec::new() };
    report.outlines.iter().filter(|outline| outline.nodes.contains(node)).collect()
}

/// A survey knows no history: no reboot, no recent failure and no earlier capacity. Where it
/// differs from the leader, the leader is right, and the survey's times and cause do not apply.
fn adopt_status(outline: &Outline, detail: &mut NodeReport, config: &Config, now: Time) {
    let Outline { agent, status, blocked, .. } = outline;
    let surveyed = detail.agents.iter().position(|here| here.agent == *agent);
    if surveyed.is_some_and(|index| detail.agents[index].status == *status) {
        return;
    }
    let tainted_at = surveyed.and_then(|index| detail.agents.remove(index).tainted_at);
    let step = if tainted_at.is_some() { Step::Drain } else { Step::Taint };
    let action = if tainted_at.is_some() { Action::Evict } else { Action::Taint };
    let dry_run = config.mode(action, detail.pool.as_ref(), config.agent(agent)).is_dry_run();
    let next = blocked.map(|reason| NextStep { step, name: None, at: now, blocked: Some(reason.into()), dry_run });
    detail.agents.push(AgentOnNode {
        agent: agent.clone(),
        status: *status,
        since: None,
        cause: None,
        tainted_at,
        restarted_at: None,
        next,
    });
    detail.agents.sort_by_key(|here| config.agents.iter().position(|agent| agent.name == here.agent));
}

fn out_of_scope(node: &Node, config: &Config) -> Option<String> {
    match config.check_scope(node) {
        Err(OutOfScope::Exempt) => Some("it has the label fleetwarden.io/exempt=true".into()),
        Err(OutOfScope::NotSelected) => {
            Some(format!("it does not match the configuration's nodeSelector, {}", config.node_selector))
        }
        Ok(()) => node.deleting.then(|| "it is being deleted".into()),
    }
}

fn not_expected(node: &Node, detail: &NodeReport, config: &Config) -> Vec<NotExpected> {
    let absent = config.agents.iter().filter(|agent| detail.agents.iter().all(|here| here.agent != agent.name));
    let why = |agent: &Agent| match config.selects(agent, node) {
        true => health::check_for(&agent.handlers.first).why_not_expected(node),
        false => format!("the node does not match its nodeSelector, {}", agent.node_selector),
    };
    absent.map(|agent| NotExpected { agent: agent.name.clone(), why: why(agent) }).collect()
}

/// The scopes that count the node, for the agents that are expected on it.
fn scopes_of(survey: &Controller, detail: &NodeReport, name: &str) -> BTreeSet<Scope> {
    let Some(node) = survey.node(name) else { return BTreeSet::new() };
    let agents = detail.agents.iter().filter_map(|here| node.agent(&here.agent));
    agents
        .flat_map(|agent| node.scopes(agent, node.cordoned))
        .chain(node.domains.clone())
        .chain(node.pools())
        .chain([Scope::fleet()])
        .collect()
}
