//! `fleetwarden simulate`.

mod dump;
mod render;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use serde::Serialize;
use serde_json::json;

use super::{BadInput, Globals, Outcome, Output, count, input_name, open, read_config};
use crate::{
    cluster::snapshot,
    config::Config,
    model::{Object, Time},
    sim::{self, BUILT_IN_SCENARIOS, Cluster, IncidentLog, Record, Replay, Scenario, Script, Shape, Workloads},
};

const USUAL_NODES: usize = 100;
const MAX_NODES: usize = 100_000;
const MAX_PODS: usize = 3_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file, or one of: one-node, zone, bad-rollout, slow-burn, flapping, repair, storage, training
    #[arg(default_value = "bad-rollout")]
    scenario: PathBuf,
    /// Play recorded failures: CSV with the columns node, start, end and optionally agent; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "scenario")]
    replay: Option<PathBuf>,
    /// The configuration [default: one agent, with every default]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Another configuration, to show the difference; may be repeated
    #[arg(long, value_name = "FILE")]
    compare: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    fleet: FleetArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet options")]
struct FleetArgs {
    /// Copy the live cluster, which is only read
    #[arg(long, group = "given", requires = "config")]
    cluster: bool,
    /// Read the output of kubectl get -o json or -o yaml; may be repeated
    #[arg(long, group = "given", requires = "config", value_name = "FILE")]
    fleet: Vec<PathBuf>,
    /// Generate this many nodes [default: 100, or as many as a replay names]
    #[arg(long, conflicts_with = "given", value_parser = within(1, MAX_NODES as u64), value_name = "N")]
    nodes: Option<usize>,
    /// Spread them over this many zones
    #[arg(long, conflicts_with = "given", default_value_t = 10, value_parser = within(1, 1000), value_name = "N")]
    zones: usize,
    /// Give each this many pods, beside the agents'
    #[arg(long, conflicts_with = "given", default_value_t = 10, value_parser = within(0, 500), value_name = "N")]
    pods_per_node: usize,
    /// Put this many pods in each Deployment
    #[arg(long, conflicts_with = "given", default_value_t = 10, value_parser = within(1, 10_000), value_name = "N")]
    replicas: usize,
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Simulation {
    scenario: String,
    description: String,
    duration_seconds: f64,
    nodes: usize,
    pods: usize,
    /// PodUnavailableBudgets, which are not simulated.
    ignored_budgets: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<Replay>,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    config: String,
    #[serde(flatten)]
    record: Record,
}

/// What is played.
enum Source {
    Scenario(Scenario),
    Log(IncidentLog),
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let name = args.replay.as_deref().map_or_else(|| args.scenario.display().to_string(), input_name);
    let source = match &args.replay {
        Some(path) => Source::Log(IncidentLog::read(open(path)?).with_context(|| BadInput(name.clone()))?),
        None => Source::Scenario(read_scenario(&args.scenario)?),
    };
    let named = |path: &PathBuf| anyhow::Ok((path.display().to_string(), read_config(path)?.config));
    let built_in = || Ok(("built-in".into(), source.built_in_config(&name)?));
    let mut configs = vec![args.config.as_ref().map_or_else(built_in, named)?];
    configs.extend(args.compare.iter().map(named).collect::<anyhow::Result<Vec<_>>>()?);

    let all: Vec<&Config> = configs.iter().map(|(_, config)| config).collect();
    let (shape, given) = (args.fleet.shape(&source)?, args.fleet.read(globals, &all)?);
    let now = Time::from(jiff::Timestamp::now());
    let new_cluster = |config: &Config| match (&source, &given) {
        (Source::Scenario(_), Some(objects)) => Cluster::new(objects.iter().cloned(), now),
        (Source::Scenario(_), None) => Cluster::new(sim::generate(shape, &all), sim::EPOCH),
        (Source::Log(log), Some(objects)) => log.cluster(objects.iter().cloned(), config),
        (Source::Log(log), None) => {
            log.cluster(sim::generate_named(log.nodes().into_iter().cloned().collect(), shape, &all), config)
        }
    };
    let first = new_cluster(all[0]);
    let (nodes, pods) = (first.objects().nodes().count(), first.objects().pods().count());
    let ignored_budgets = first.objects().unavailable_budgets().count();
    // One script for all, so that the same nodes fail at the same times.
    let (script, description, replay) = match &source {
        Source::Scenario(scenario) => {
            let script = Script::new(scenario, all[0], &all[1..], &first).with_context(|| name.clone())?;
            (script, scenario.description.clone(), None)
        }
        Source::Log(log) => {
            let (script, mut replay) = log.script(&all, &first).with_context(|| BadInput(name.clone()))?;
            let guess = "The fleet's size, zones and pools, on which the brakes depend: here they are generated, unlike with --fleet or --cluster.";
            replay.unknowns.extend(given.is_none().then_some(guess));
            let [failures, nodes] = [count(replay.failures, "failure"), count(replay.nodes_that_fail, "node")];
            (script, format!("{failures} on {nodes}, from {}.", replay.from.whole_seconds()), Some(replay))
        }
    };
    let mut first = Some(first);
    let mut runs = Vec::new();
    for (label, config) in &configs {
        let record = sim::play(first.take().unwrap_or_else(|| new_cluster(config)), config, &script);
        runs.push(Run { config: label.clone(), record: record.with_context(|| label.clone())? });
    }
    let duration_seconds = script.duration.as_secs_f64();
    args.output.print(
        &Simulation { scenario: name, description, duration_seconds, nodes, pods, ignored_budgets, replay, runs },
        render::page,
    )?;
    Ok(Outcome::Fine)
}

impl Source {
    /// For a log, each agent that it names gets every default.
    fn built_in_config(&self, name: &str) -> anyhow::Result<Config> {
        let Self::Log(log) = self else { return Ok(Config::parse(sim::built_in_config(name))?) };
        let names: BTreeSet<&str> = log.incidents.iter().map(|it| it.agent.as_deref().unwrap_or("agent")).collect();
        let agent =
            |(index, name)| json!({"name": name, "daemonSet": format!("agents/a{index}"), "taint": {}, "evict": {}});
        let text = json!({"agents": Vec::from_iter(names.into_iter().enumerate().map(agent))}).to_string();
        Config::parse(&text).map_err(|error| BadInput(format!("{name}: the column agent: {}", error.cause)).into())
    }
}

fn read_scenario(path: &Path) -> anyhow::Result<Scenario> {
    if let Some((_, text)) = BUILT_IN_SCENARIOS.iter().find(|(name, _)| path == *name) {
        return Ok(Scenario::read(text.as_bytes())?);
    }
    let names = BUILT_IN_SCENARIOS.map(|(name, _)| name).join(", ");
    let file = open(path).with_context(|| format!("the scenario is neither a file nor one of {names}"))?;
    Scenario::read(file).with_context(|| path.display().to_string())
}

impl FleetArgs {
    fn shape(&self, source: &Source) -> anyhow::Result<Shape> {
        let (named, workloads) = match source {
            Source::Scenario(scenario) => (0, scenario.workloads),
            Source::Log(log) => (log.nodes().len(), Workloads::default()),
        };
        let nodes = self.nodes.unwrap_or(named.clamp(USUAL_NODES, MAX_NODES));
        if !self.cluster && self.fleet.is_empty() {
            ensure!(named <= nodes, BadInput(format!("the log names {named} nodes, and the fleet has only {nodes}")));
            ensure!(
                nodes * self.pods_per_node <= MAX_PODS,
                BadInput(format!("a generated fleet is limited to {MAX_PODS} pods"))
            );
        }
        Ok(Shape { nodes, zones: self.zones, pods_per_node: self.pods_per_node, replicas: self.replicas, workloads })
    }

    /// `None` if the fleet is to be generated.
    fn read(&self, globals: &Globals, configs: &[&Config]) -> anyhow::Result<Option<Vec<Object>>> {
        let mut objects = Vec::new();
        if self.cluster {
            objects = globals.on_cluster(async |cluster| snapshot::fleet(&cluster.client, configs).await)?;
        } else if self.fleet.is_empty() {
            return Ok(None);
        }
        for path in &self.fleet {
            objects.extend(dump::read(open(path)?).with_context(|| BadInput(path.display().to_string()))?);
        }
        // A job's evictions would be mistaken for the scenario's.
        objects.retain(|object| !matches!(object, Object::MigrationJob(_)));
        if !self.cluster {
            dump::check_complete(&objects, configs).context(BadInput("the fleet is incomplete".into()))?;
        }
        Ok(Some(objects))
    }
}
