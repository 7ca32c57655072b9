//! Measures fleetwarden on a real control plane, beside kube-controller-manager and a bare download.
//!
//! docs/performance.md has the method. It reads `/proc`, so it needs Linux.

mod controller;
mod etcd;
mod fleet;
mod floor;
mod history;
mod outage;
mod peer;
mod report;
mod room;
mod simulator;
mod templates;
mod traffic;
mod usage;
mod webhook;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use testbed::Cluster;

use self::traffic::Traffic;

const BINARY: &str = env!("CARGO_BIN_EXE_fleetwarden");
const CONFIG: &str = include_str!("config.yaml");

#[derive(Parser)]
struct Args {
    /// Each has 30 pods. The targets are set for 5000, which needs about 16 GiB of memory
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(100..=10_000))]
    nodes: u16,
    /// How long each steady state is observed
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    window: Duration,
    /// Run one half of the benchmark
    #[arg(long)]
    only: Option<Half>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Half {
    ControlPlane,
    Simulator,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let nodes = usize::from(args.nodes);
    if args.only != Some(Half::Simulator) {
        on_a_control_plane(nodes, args.window).await?;
    }
    if args.only != Some(Half::ControlPlane) {
        simulator::measure(nodes).await?;
    }
    Ok(())
}

async fn on_a_control_plane(nodes: usize, window: Duration) -> Result<()> {
    let options = etcd::FLAGS.iter().fold(Cluster::options(), |options, flag| options.etcd_flag(flag));
    let mut cluster = options.start().await?;
    let traffic = Traffic { leases: fleet::load(&mut cluster, nodes).await?, window };
    history::measure(&cluster, nodes).await?;
    let peer = peer::measure(&cluster, window, &traffic).await?;
    let mut run = controller::Run::start(&cluster, nodes, window, &peer).await?;
    run.idle(&cluster, &peer).await?;
    run.busy(&cluster, &traffic, &peer).await?;
    webhook::measure(&cluster, &run.controller, nodes).await?;
    outage::measure(&cluster, &run).await?;
    run.relist(&mut cluster).await?;
    run.report_memory("through a start, an outage and a relist", &peer, 50.0)?;

    outage::end(&cluster, &run).await?;
    let config = run.add_pools_and_repair(&cluster).await?;
    room::measure(&cluster, &run, &config).await?;
    outage::begin(&cluster, &run, "agents with pools and repair").await?;
    run.report_memory("with pools, repair and room, and a second outage", &peer, 35.0)?;
    run.controller.terminate().await.map(drop)
}
