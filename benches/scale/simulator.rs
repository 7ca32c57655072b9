//! Growth with size and with time, in `fleetwarden simulate`. Its process also holds the virtual cluster.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::Process;

use crate::{BINARY, CONFIG, fleet, report, usage};

const BUILT_IN: [&str; 8] =
    ["one-node", "zone", "bad-rollout", "flapping", "slow-burn", "repair", "storage", "training"];

struct Played {
    seconds: f64,
    peak_mib: f64,
    result: Value,
}

pub async fn measure(nodes: usize) -> Result<()> {
    let failures =
        "{duration: 1h, steps: [{fail: {at: 2m, nodes: 20, over: 20m}}, {fail: {at: 40m, nodes: 50%, over: 1m}}]}";
    let (small, large) = (play(nodes, failures).await?, play(10 * nodes, failures).await?);
    for played in [&small, &large] {
        let Played { seconds, peak_mib, result } = played;
        let evicted = &result["runs"][0]["totals"]["podsEvicted"];
        ensure!(evicted.as_u64() > Some(0), "the scenario drained nothing");
        let what = format!("a simulated hour of {} nodes and {} pods", result["nodes"], result["pods"]);
        report::figure(&what, format!("{seconds:.1} s, {peak_mib:.0} MiB, {evicted} pods evicted"));
    }
    let (time, memory) = (large.seconds / small.seconds, large.peak_mib / small.peak_mib);
    let measured = format!("{time:.1} times the time, {memory:.1} times the memory");
    report::target("ten times the size", measured, "12 times", time <= 12.0 && memory <= 12.0);

    for scenario in BUILT_IN {
        let play = async |nodes: usize| simulate(Path::new("."), &[scenario, &format!("--nodes={nodes}")]).await;
        let (small, large) = (play(nodes).await?.seconds, play(10 * nodes).await?.seconds);
        let measured = format!("{small:.2} s, and {:.1} times that for ten times the nodes", large / small);
        report::target(scenario, measured, "12 times", large <= 12.0 * small);
    }

    let (pods, replaced) = (nodes * fleet::REPLICAS, nodes / 10);
    let churn = |hours| {
        format!(
            "{{duration: {hours}h, steps: [{{churn: {{at: 1s, podsPerHour: {pods}, nodesPerHour: {replaced}, revisionsPerHour: 4}}}}]}}"
        )
    };
    let (first, second) = (play(nodes, &churn(1)).await?.peak_mib, play(nodes, &churn(2)).await?.peak_mib);
    let measured = format!("{first:.0} MiB after one hour, {second:.0} MiB after two");
    report::target("memory under churn", measured, "within 5%", second <= 1.05 * first);
    Ok(())
}

async fn play(nodes: usize, scenario: &str) -> Result<Played> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("scenario.yaml"), scenario)?;
    fs::write(dir.path().join("config.yaml"), CONFIG)?;
    let size = [
        format!("--nodes={nodes}"),
        format!("--pods-per-node={}", fleet::REPLICAS),
        format!("--replicas={}", fleet::REPLICAS),
    ];
    simulate(dir.path(), &["scenario.yaml", "--config=config.yaml", &size[0], &size[1], &size[2]]).await
}

async fn simulate(within: &Path, arguments: &[&str]) -> Result<Played> {
    let dir = tempfile::tempdir()?;
    let mut command = testbed::command(BINARY, dir.path());
    command.current_dir(within).args(["simulate", "-o", "json"]).args(arguments);
    let began = Instant::now();
    let mut process = Process::spawn(&mut command, dir.path().join("output"))?;
    let mut peak_mib = 0.0;
    while process.exit_status()?.is_none() {
        // The kernel forgets the peak when the process ends.
        peak_mib = usage::peak_mib(process.pid()).unwrap_or(peak_mib);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let seconds = began.elapsed().as_secs_f64();
    ensure!(process.exit_status()?.is_some_and(|status| status.success()), "{}", process.log_tail());
    Ok(Played { seconds, peak_mib, result: serde_json::from_str(&process.logs())? })
}
