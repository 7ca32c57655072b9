//! The CNI fails on every node.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use testbed::{Cluster, Fleetwarden, NAMESPACE};
use tokio::time::sleep_until;

use crate::{
    BINARY,
    controller::{Run, requests_since},
    fleet, report, usage,
};

/// The brake trips a fifth of the way in, before the first node's `taint.after` has passed.
const SPREAD: Duration = Duration::from_secs(40);
const FLAP_EVERY: Duration = Duration::from_millis(100);

pub async fn measure(cluster: &Cluster, run: &Run) -> Result<()> {
    let (controller, since) = (&run.controller, Timestamp::now());
    let lines_before = controller.logs().lines().count();
    begin(cluster, run, "the agents").await?;

    let before = controller.metrics().await?;
    let percent = usage::cpu_percent(controller.pid(), run.window).await?;
    report::figure("CPU with every node failing", format!("{percent:.2}% of a core"));
    run.report_passes("every node failing", &before, 25.0).await?;
    // Nodes that only wait cost a pass little. Those that flap make it count the whole fleet again.
    let (before, began) = (controller.metrics().await?, Instant::now());
    for flip in 0..run.window.div_duration_f64(FLAP_EVERY) as u32 {
        report_at(cluster, began + FLAP_EVERY * flip, flip as usize / 2 % run.nodes, flip % 2 == 0).await?;
    }
    run.report_passes("every node failing, some flapping", &before, 25.0).await?;
    commands(cluster).await?;

    let requests = requests_since(cluster, since)?;
    let acts = requests.iter().filter(|request| request.writes_node_or_pod()).count();
    report::target("taints and evictions in the outage", acts, "none", acts == 0);
    let events = requests.iter().filter(|request| request.resource == "events").count();
    let lines = controller.logs().lines().count() - lines_before;
    report::figure("noise in the outage", format!("{events} Events, {lines} log lines"));
    let state = cluster.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/fleetwarden-state")).await?;
    let kib = state.to_string().len() / 1024;
    report::target("state in the outage", format!("{kib} KiB"), "half of 1 MiB", kib <= 512);
    Ok(())
}

/// `agents` names them in the figures.
pub async fn begin(cluster: &Cluster, run: &Run, agents: &str) -> Result<()> {
    let (before, began) = (run.controller.metrics().await?, Instant::now());
    let pid = run.controller.pid();
    let (ran, waited) = (usage::cpu_seconds(pid)?, usage::waiting_seconds(pid)?);
    report_all(cluster, run, false, SPREAD).await?;
    let (ran, waited) = (usage::cpu_seconds(pid)? - ran, usage::waiting_seconds(pid)? - waited);
    let cpu = format!("fleetwarden ran for {ran:.2} s, and waited {waited:.2} s for a core");
    report::figure("outage", format!("{agents} failed within {:.0?}; {cpu}", began.elapsed()));
    run.report_passes(&format!("while {agents} fail"), &before, 10.0).await?;
    run.controller.await_metric("fleetwarden_hold", &[("action", "taint"), ("reason", "FleetDisrupted")], 1.0).await
}

pub async fn end(cluster: &Cluster, run: &Run) -> Result<()> {
    // The agents that are healed last must not be tainted once the brake is off.
    let cli = Fleetwarden::new(BINARY, &cluster.admin);
    cli.cli(&["pause"]).await?.success()?;
    report_all(cluster, run, true, Duration::ZERO).await?;
    cli.cli(&["resume"]).await?.success().map(drop)
}

/// Reports each node's agent, and waits until the controller counts them all that way.
async fn report_all(cluster: &Cluster, run: &Run, ready: bool, spread: Duration) -> Result<()> {
    let began = Instant::now();
    let report = |node| report_at(cluster, began + spread.mul_f64(node as f64 / run.nodes as f64), node, ready);
    stream::iter(0..run.nodes).map(report).buffer_unordered(8).try_collect::<()>().await?;
    let labels = [("agent", "cni"), ("status", if ready { "healthy" } else { "failing" })];
    run.controller.await_metric("fleetwarden_agent_nodes", &labels, run.nodes as f64).await
}

async fn report_at(cluster: &Cluster, at: Instant, node: usize, ready: bool) -> Result<()> {
    sleep_until(at.into()).await;
    fleet::report_readiness(cluster, &fleet::agent_pod_path("cni", node), ready).await
}

/// Each waits for the leader's word. The fleet's brake stays on throughout.
async fn commands(cluster: &Cluster) -> Result<()> {
    let (cli, node) = (Fleetwarden::new(BINARY, &cluster.admin), fleet::node_name(7));
    let commands = [
        (&["status"][..], "cni"),
        (&["explain", &node], "cni"),
        (&["pause", "-o", "json"], r#""acknowledged": true"#),
        (&["release", "agent/cni", "--for=1m", "--reason=benchmark", "-o", "json"], r#""acknowledged": true"#),
        (&["resume", "-o", "json"], r#""acknowledged": true"#),
    ];
    for (arguments, expected) in commands {
        let began = Instant::now();
        let output = cli.cli(arguments).await?;
        let took = began.elapsed();
        ensure!(output.stdout.contains(expected), "{output}");
        report::target(arguments[0], format!("{took:.2?}"), "2 s", took <= Duration::from_secs(2));
    }
    let began = Instant::now();
    ensure!(cli.cli(&["init"]).await?.success()?.contains("KernelDeadlock"));
    report::target("init", format!("{:.2?}", began.elapsed()), "5 s", began.elapsed() <= Duration::from_secs(5));
    Ok(())
}
