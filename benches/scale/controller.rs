//! One fleetwarden process, through a start, calm, traffic and a relist.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{AuditEntry, Cluster, Controller, Fleetwarden, Metrics, NAMESPACE, Port, objects};
use tokio::time::sleep;

use crate::{BINARY, CONFIG, fleet, floor, peer::Peer, report, traffic::Traffic, usage};

const STARTS: usize = 5;
/// Enough for twenty quiet passes.
const POOLS_WINDOW: Duration = Duration::from_secs(20);
const CNI_EVICTS: &str = "    evict: {after: 5s}\n";
const REMEDIES: &str =
    "    restart: {after: 1s}\n    repair: {steps: [{name: reboot, label: {example.com/reboot: now}}]}\n";
const SYNC_DURATION: &str = "fleetwarden_sync_duration_seconds";

pub struct Run {
    pub controller: Controller,
    pub nodes: usize,
    pub window: Duration,
    _webhook_port: Port,
}

impl Run {
    /// Starts take turns with the floor, so that both meet the same API server.
    pub async fn start(cluster: &Cluster, nodes: usize, window: Duration, peer: &Peer) -> Result<Self> {
        cluster.apply(objects::config_map(NAMESPACE, "fleetwarden", CONFIG)).await?;
        let port = Port::reserve()?;
        let (listen, url) = (port.address.to_string(), format!("https://{}", port.address));
        let program = Fleetwarden::new(BINARY, &cluster.controller);
        let program = program.args(&["--webhook-listen", &listen, "--webhook-url", &url]).quiet();
        let (mut floors, mut starts, mut latest) = (Vec::new(), Vec::new(), None::<Controller>);
        for _ in 0..STARTS {
            if let Some(mut earlier) = latest.take() {
                earlier.terminate().await?;
            }
            let floor = floor::download(cluster).await?;
            let began = Instant::now();
            let controller = latest.insert(program.start().await?);
            let (seconds, cpu) = (began.elapsed().as_secs_f64(), usage::cpu_seconds(controller.pid())?);
            let floor_text = format!("the floor {:.1} s for {} MB", floor.seconds, floor.bytes / 1_000_000);
            report::figure("a start", format!("{seconds:.1} s with {cpu:.1} s of CPU; {floor_text}"));
            floors.push(floor.seconds);
            starts.push(seconds);
        }
        let controller = latest.context("no start was made")?;
        let pods = nodes * (fleet::REPLICAS + fleet::AGENTS.len());
        controller.await_log(&["synced", &format!("nodes={nodes}"), &format!("pods={pods}")]).await?;
        let (start, floor) = (report::quantile(&starts, 0.5), report::quantile(&floors, 0.5));
        report::target(
            "start to synced",
            format!(
                "{start:.1} s, {:.2} of the floor and {:.2} of the peer",
                start / floor,
                start / peer.synced_seconds
            ),
            "1.1 of the floor, and before the peer",
            start <= 1.1 * floor && start < peer.synced_seconds,
        );
        Ok(Self { controller, nodes, window, _webhook_port: port })
    }

    pub async fn idle(&self, cluster: &Cluster, peer: &Peer) -> Result<()> {
        let agents = CONFIG.matches("- name:").count();
        let healthy = (self.nodes * agents) as f64;
        self.controller.await_metric("fleetwarden_agent_nodes", &[("status", "healthy")], healthy).await?;
        self.controller.await_metric("fleetwarden_hold", &[], 0.0).await?;
        let budgets = cluster.list("/apis/fleetwarden.io/v1alpha1/podunavailablebudgets").await?.len() as f64;
        self.controller.await_metric("fleetwarden_budgets", &[("state", "protecting")], budgets).await?;
        let has_settled = async || {
            let since = Timestamp::now();
            sleep(Duration::from_secs(2)).await;
            Ok(!requests_since(cluster, since)?.iter().any(|request| request.resource.ends_with("/status")))
        };
        testbed::until("the budgets to be counted", has_settled).await?;

        let (before, since) = (self.controller.metrics().await?, Timestamp::now());
        let ours = usage::cpu_percent(self.controller.pid(), self.window);
        self.report_cpu("idle CPU", cluster, ours, peer.idle_percent, 100.0).await?;
        let requests = requests_since(cluster, since)?;
        let mut counts = BTreeMap::<_, usize>::new();
        for request in &requests {
            let other = || format!("{} {}", request.verb, request.resource);
            *counts.entry(periodic_kind(request).map_or_else(other, String::from)).or_default() += 1;
        }
        let is_upkeep = |it: &AuditEntry| periodic_kind(it).is_some() || it.name.starts_with("fleetwarden");
        let measured = format!("{counts:?} in {:?}", self.window);
        let target = "watches, probes and our own objects";
        report::target("idle requests", measured, target, requests.iter().all(is_upkeep));
        self.report_passes("quiet", &before, 5.0).await
    }

    pub async fn busy(&self, cluster: &Cluster, traffic: &Traffic, peer: &Peer) -> Result<()> {
        let ours = traffic.cpu_percent(cluster, self.controller.pid());
        self.report_cpu("CPU with traffic", cluster, ours, peer.busy_percent, 10.0).await
    }

    /// The floor is measured at the same time. The target is the peer's percentage divided by `parts`.
    async fn report_cpu(
        &self,
        what: &str,
        cluster: &Cluster,
        ours: impl Future<Output = Result<f64>>,
        peer: f64,
        parts: f64,
    ) -> Result<()> {
        let (ours, floor) = tokio::try_join!(ours, floor::cpu_percent(cluster, self.window))?;
        let share = |percent: f64| format!("{percent:.3}% of a core, 1/{:.0} of the peer's", peer / percent);
        report::target(what, share(ours), &format!("1/{parts}"), ours <= peer / parts);
        report::figure(&format!("the floor of {what}"), share(floor));
        Ok(())
    }

    /// Returns the new configuration, once a pass has been made with it.
    pub async fn add_pools_and_repair(&self, cluster: &Cluster) -> Result<String> {
        let pools: Value = (0..fleet::POOLS).map(pool).collect();
        let config = format!("pools: {pools}\n{}", CONFIG.replace(CNI_EVICTS, &format!("{CNI_EVICTS}{REMEDIES}")));
        cluster.apply(objects::config_map(NAMESPACE, "fleetwarden", &config)).await?;
        // Only a pass draws up the pools' brakes, so the costly first one is over by then.
        let calm = [("scope", "pool"), ("action", "repair"), ("state", "Normal")];
        self.controller.await_metric("fleetwarden_disruption_state", &calm, fleet::POOLS as f64).await?;
        self.controller.await_metric("fleetwarden_hold", &[], 0.0).await?;
        self.controller.await_metric("fleetwarden_pool_nodes", &[], self.nodes as f64).await?;
        let before = self.controller.metrics().await?;
        sleep(self.window.min(POOLS_WINDOW)).await;
        self.report_passes(&format!("quiet, with {} pools and repair", fleet::POOLS), &before, 1.0).await?;
        Ok(config)
    }

    /// A restarted API server knows no earlier resourceVersion, so every watch must list again.
    pub async fn relist(&self, cluster: &mut Cluster) -> Result<()> {
        let since = Timestamp::now();
        fleet::restart(cluster).await?;
        let has_relisted = async || {
            let requests = requests_since(cluster, since)?;
            let listed = requests.iter().position(|request| request.is("list", "pods") && request.succeeded());
            Ok(listed.is_some_and(|at| requests[at..].iter().any(|request| request.is("watch", "pods"))))
        };
        testbed::until("the relist", has_relisted).await?;
        self.controller.await_metric("fleetwarden_watch_stale", &[], 0.0).await
    }

    /// The peak since the start. The target is the peer's peak divided by `parts`.
    pub fn report_memory(&self, when: &str, peer: &Peer, parts: f64) -> Result<()> {
        let peak = usage::peak_mib(self.controller.pid())?;
        let measured = format!("{peak:.0} MiB, 1/{:.0} of the peer's", peer.peak_mib / peak);
        report::target(&format!("peak memory {when}"), measured, &format!("1/{parts}"), peak <= peer.peak_mib / parts);
        Ok(())
    }

    pub async fn report_passes(&self, when: &str, before: &Metrics, limit_ms: f64) -> Result<()> {
        let after = self.controller.metrics().await?;
        let growth = |part: &str, labels: &[_]| {
            let name = format!("{SYNC_DURATION}_{part}");
            after.sum(&name, labels) - before.sum(&name, labels)
        };
        let count = growth("count", &[]);
        ensure!(count > 0.0, "no pass was made");
        let prefix = format!("{SYNC_DURATION}_bucket{{le=\"");
        let mut bounds = after.0.lines().filter_map(|line| Some(line.strip_prefix(&prefix)?.split_once('"')?.0));
        let bound = bounds.find(|bound| growth("bucket", &[("le", *bound)]) == count).context("no histogram")?;
        let (slowest, mean) = (bound.parse::<f64>()? * 1000.0, growth("sum", &[]) / count * 1000.0);
        let late = count - growth("bucket", &[("le", &(limit_ms / 1000.0).to_string())]);
        let measured = format!("all {count} under {slowest} ms, {late} over the target, mean {mean:.2} ms");
        report::target(&format!("sync pass, {when}"), measured, &format!("{limit_ms} ms"), slowest <= limit_ms);
        Ok(())
    }
}

/// Every other pool has a window of one hour a week. It is nearly always closed, so a pass must find its next opening.
fn pool(index: usize) -> Value {
    let name = fleet::pool_name(index);
    let window = json!({"days": "Sun", "from": "03:00", "to": "04:00", "timeZone": "Europe/Berlin"});
    let mut evict = json!({"nodesPerSecond": 0.1, "disruptionThreshold": "10%", "maxNodesPerHour": 2});
    if index.is_multiple_of(2) {
        evict["windows"] = json!([window]);
    }
    json!({
        "name": name,
        "nodeSelector": format!("pool={name}"),
        "taint": {"nodesPerSecond": 0.05, "disruptionThreshold": "15%", "maxNodes": "10%"},
        "evict": evict,
    })
}

/// Names the requests that a timer sends for other people's objects. Their number does not grow with the nodes.
fn periodic_kind(request: &AuditEntry) -> Option<&'static str> {
    let asks = |parameter| request.uri.contains(parameter);
    match request.verb.as_str() {
        "watch" => Some("watch"),
        // A watch is renewed only after this list of one absent name has shown that etcd was not restored.
        "list" if asks("fleetwarden-revision") => Some("revision check"),
        // The leader proves that the API server can call the webhook, with a dry run that changes nothing.
        "patch" if asks("dryRun=All") && asks("fieldManager=fleetwarden-probe") => Some("webhook probe"),
        _ => None,
    }
}

pub fn requests_since(cluster: &Cluster, since: Timestamp) -> Result<Vec<AuditEntry>> {
    let mut requests = cluster.audit_of(&cluster.controller)?;
    requests.retain(|request| request.at >= since);
    Ok(requests)
}
