//! The peer: kube-controller-manager with only the controllers that do a job like ours.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Cluster, Process};

use crate::{floor, report, traffic::Traffic, usage};

/// Its start is over once it takes less than this percentage of a core.
const SETTLED_PERCENT: f64 = 25.0;

pub struct Peer {
    pub synced_seconds: f64,
    pub peak_mib: f64,
    pub idle_percent: f64,
    pub busy_percent: f64,
}

pub async fn measure(cluster: &Cluster, window: Duration, traffic: &Traffic) -> Result<Peer> {
    // The first large list also grows the API server's heap, which nobody should be charged for.
    floor::download(cluster).await?;
    let flags = [
        &format!("--kubeconfig={}", cluster.admin.kubeconfig.display()),
        "--controllers=node-lifecycle-controller,taint-eviction-controller,disruption-controller",
        "--leader-elect=false",
        "--secure-port=0",
        // No kubelet runs here, and the nodes must not be found dead.
        "--node-monitor-grace-period=24h",
        "--node-startup-grace-period=24h",
    ];
    let began = Instant::now();
    let mut process = cluster.spawn("kube-controller-manager", &flags.map(String::from)).await?;
    let has_synced = async |process: &Process| {
        let logs = process.logs();
        let synced = |name| logs.contains(&format!(r#""Caches are synced" controller="{name}""#));
        ensure!(synced("taint") && synced("disruption"), "its log does not say so");
        Ok(())
    };
    process.wait_for("the peer to sync", has_synced).await?;
    let (synced_seconds, pid) = (began.elapsed().as_secs_f64(), process.pid());
    let has_settled = async || Ok(usage::cpu_percent(pid, Duration::from_secs(5)).await? < SETTLED_PERCENT);
    testbed::until("the peer to settle", has_settled).await?;
    let idle_percent = usage::cpu_percent(pid, window).await?;
    let peak_mib = usage::peak_mib(pid)?;
    let busy_percent = traffic.cpu_percent(cluster, pid).await?;
    let cpu = format!("{idle_percent:.2}% of a core when idle and {busy_percent:.1}% with traffic");
    report::figure("peer", format!("synced in {synced_seconds:.1} s, peak {peak_mib:.0} MiB, {cpu}"));
    Ok(Peer { synced_seconds, peak_mib, idle_percent, busy_percent })
}
