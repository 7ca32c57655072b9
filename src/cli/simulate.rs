//! `fleetwarden simulate`.

mod dump;
mod render;

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::RangedU64ValueParser;
use serde::Serialize;

use super::{BadInput, Globals, Outcome, Output, open, read_config};
use crate::{
    cluster::snapshot,
    config::Config,
    model::{Object, Time},
    sim::{self, BUILT_IN_SCENARIOS, Cluster, Record, Scenario, Script, Shape, Workloads},
};

const MAX_PODS: usize = 3_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file, or one of: one-node, zone, bad-rollout, slow-burn, flapping, repair, storage, training
    #[arg(default_value = "bad-rollout")]
    scenario: PathBuf,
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
    /// Generate this many nodes
    #[arg(long, conflicts_with = "given", default_value_t = 100, value_parser = within(1, 100_000), value_name = "N")]
    nodes: usize,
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
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    config: String,
    #[serde(flatten)]
    record: Record,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let name = args.scenario.display().to_string();
    let scenario = read_scenario(&args.scenario)?;
    let named = |path: &PathBuf| anyhow::Ok((path.display().to_string(), read_config(path)?.config));
    let built_in = || Ok(("built-in".into(), Config::parse(sim::built_in_config(&name))?));
    let mut configs = vec![args.config.as_ref().map_or_else(built_in, named)?];
    configs.extend(args.compare.iter().map(named).collect::<anyhow::Result<Vec<_>>>()?);

    let all: Vec<&Config> = configs.iter().map(|(_, config)| config).collect();
    let given = args.fleet.read(globals, &all)?;
    let now = Time::from(jiff::Timestamp::now());
    let new_cluster = || match &given {
        Some(objects) => Cluster::new(objects.iter().cloned(), now),
        None => Cluster::new(sim::generate(args.fleet.shape(scenario.workloads), &all), sim::EPOCH),
    };
    let first = new_cluster();
    let (nodes, pods) = (first.objects().nodes().count(), first.objects().pods().count());
    let ignored_budgets = first.objects().unavailable_budgets().count();
    // One script for all, so that the same nodes fail at the same times.
    let script = Script::new(&scenario, all[0], &all[1..], &first).with_context(|| name.clone())?;
    let mut first = Some(first);
    let mut runs = Vec::new();
    for (label, config) in &configs {
        let record = sim::play(first.take().unwrap_or_else(new_cluster), config, &script);
        runs.push(Run { config: label.clone(), record: record.with_context(|| label.clone())? });
    }
    let (description, duration_seconds) = (scenario.description, scenario.duration.as_secs_f64());
    args.output.print(
        &Simulation { scenario: name, description, duration_seconds, nodes, pods, ignored_budgets, runs },
        render::page,
    )?;
    Ok(Outcome::Fine)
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
    fn shape(&self, workloads: Workloads) -> Shape {
        Shape {
            nodes: self.nodes,
            zones: self.zones,
            pods_per_node: self.pods_per_node,
            replicas: self.replicas,
            workloads,
        }
    }

    /// `None` if the fleet is to be generated.
    fn read(&self, globals: &Globals, configs: &[&Config]) -> anyhow::Result<Option<Vec<Object>>> {
        let mut objects = Vec::new();
        if self.cluster {
            objects = globals.on_cluster(async |cluster| snapshot::fleet(&cluster.client, configs).await)?;
        } else if self.fleet.is_empty() {
            let too_many = BadInput(format!("a generated fleet is limited to {MAX_PODS} pods"));
            ensure!(self.nodes * self.pods_per_node <= MAX_PODS, too_many);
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
