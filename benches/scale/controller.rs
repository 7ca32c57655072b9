//! One fleetwarden process, through a start, calm, a fleet-wide outage and a relist.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use testbed::{AuditEntry, Cluster, Controller, Fleetwarden, Metrics, NAMESPACE, Port, objects};
use tokio::time::sleep;

use crate::{BINARY, CONFIG, fleet, floor, peer::Peer, report, usage};

const STARTS: usize = 3;
/// The brake trips a fifth of the way in, before the first node's `taint.after` has passed.
const OUTAGE_SPREAD: Duration = Duration::from_secs(40);
const FLAP_EVERY: Duration = Duration::from_millis(100);
/// Enough for twenty quiet passes.
const POOLS_WINDOW: Duration = Duration::from_secs(20);
const SYNC_DURATION: &str = "fleetwarden_sync_duration_seconds";

pub struct Run {
    pub controller: Controller,
    cli: Fleetwarden,
    nodes: usize,
    window: Duration,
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
            "1.25 of the floor, and before the peer",
            start <= 1.25 * floor && start < peer.synced_seconds,
        );
        let cli = Fleetwarden::new(BINARY, &cluster.admin);
        Ok(Self { controller, cli, nodes, window, _webhook_port: port })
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
        let percent = usage::cpu_percent(self.controller.pid(), self.window).await?;
        let measured = format!("{percent:.2}% of a core, 1/{:.0} of the peer's", peer.idle_percent / percent);
        report::target("idle CPU", measured, "1/10", percent <= peer.idle_percent / 10.0);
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

    /// Adds the pools to the running controller and takes them out again, so that no other figure includes them.
    pub async fn idle_with_pools(&self, cluster: &Cluster) -> Result<()> {
        let reconfigure = async |config: &str, pools: usize| {
            cluster.apply(objects::config_map(NAMESPACE, "fleetwarden", config)).await?;
            // Each pool has two brakes, which only a pass draws up. So the costly first pass is over by then.
            let calm = [("scope", "pool"), ("state", "Normal")];
            testbed::until("a pass with the edited configuration", async || {
                Ok(self.controller.metrics().await?.sum("fleetwarden_disruption_state", &calm) == 2.0 * pools as f64)
            })
            .await?;
            self.controller.await_metric("fleetwarden_hold", &[], 0.0).await
        };
        let pools: Value = (0..fleet::POOLS).map(pool).collect();
        reconfigure(&format!("{CONFIG}pools: {pools}\n"), fleet::POOLS).await?;
        self.controller.await_metric("fleetwarden_pool_nodes", &[], self.nodes as f64).await?;
        let before = self.controller.metrics().await?;
        sleep(self.window.min(POOLS_WINDOW)).await;
        self.report_passes(&format!("quiet, with {} pools", fleet::POOLS), &before, 1.0).await?;
        reconfigure(CONFIG, 0).await
    }

    pub async fn outage(&self, cluster: &Cluster) -> Result<()> {
        let (since, began) = (Timestamp::now(), tokio::time::Instant::now());
        let lines_before = self.controller.logs().lines().count();
        let report_at = async |at: Duration, node: usize, ready: bool| {
            tokio::time::sleep_until(began + at).await;
            let (status, time) = (if ready { "True" } else { "False" }, format!("{:.0}", Timestamp::now()));
            let condition = json!({"type": "Ready", "status": status, "lastTransitionTime": time});
            let path = format!("{}/status", fleet::agent_pod_path("cni", node));
            cluster.patch_strategic(&path, json!({"status": {"conditions": [condition]}})).await.map(drop)
        };
        let before = self.controller.metrics().await?;
        let fail = |node| report_at(OUTAGE_SPREAD.mul_f64(node as f64 / self.nodes as f64), node, false);
        stream::iter(0..self.nodes).map(fail).buffer_unordered(8).try_collect::<()>().await?;
        let failing = [("agent", "cni"), ("status", "failing")];
        self.controller.await_metric("fleetwarden_agent_nodes", &failing, self.nodes as f64).await?;
        report::figure("outage", format!("{} agents failed within {:.0?}", self.nodes, began.elapsed()));
        self.report_passes("while the agents fail", &before, 25.0).await?;

        let before = self.controller.metrics().await?;
        let percent = usage::cpu_percent(self.controller.pid(), self.window).await?;
        report::figure("CPU with every node failing", format!("{percent:.2}% of a core"));
        self.report_passes("every node failing", &before, 25.0).await?;
        // Nodes that only wait cost a pass little. Those that flap make it count the whole fleet again.
        let (before, start) = (self.controller.metrics().await?, began.elapsed());
        for flip in 0..self.window.div_duration_f64(FLAP_EVERY) as u32 {
            report_at(start + FLAP_EVERY * flip, flip as usize / 2 % self.nodes, flip % 2 == 0).await?;
        }
        self.report_passes("every node failing, some flapping", &before, 25.0).await?;
        let braked = [("action", "taint"), ("reason", "FleetDisrupted")];
        self.controller.await_metric("fleetwarden_hold", &braked, 1.0).await?;
        self.commands().await?;

        let requests = requests_since(cluster, since)?;
        let acts = requests.iter().filter(|request| request.writes_node_or_pod()).count();
        report::target("taints and evictions in the outage", acts, "none", acts == 0);
        let events = requests.iter().filter(|request| request.resource == "events").count();
        let lines = self.controller.logs().lines().count() - lines_before;
        report::figure("noise in the outage", format!("{events} Events, {lines} log lines"));
        let state = cluster.get(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps/fleetwarden-state")).await?;
        let kib = state.to_string().len() / 1024;
        report::target("state in the outage", format!("{kib} KiB"), "half of 1 MiB", kib <= 512);
        Ok(())
    }

    /// Each waits for the leader's word. The fleet's brake stays on throughout.
    async fn commands(&self) -> Result<()> {
        let node = fleet::node_name(7);
        let commands = [
            (&["status"][..], "cni"),
            (&["explain", &node], "cni"),
            (&["pause", "-o", "json"], r#""acknowledged": true"#),
            (&["release", "agent/cni", "--for=1m", "--reason=benchmark", "-o", "json"], r#""acknowledged": true"#),
            (&["resume", "-o", "json"], r#""acknowledged": true"#),
        ];
        for (arguments, expected) in commands {
            let began = Instant::now();
            let output = self.cli.cli(arguments).await?;
            let took = began.elapsed();
            ensure!(output.stdout.contains(expected), "{output}");
            report::target(arguments[0], format!("{took:.2?}"), "2 s", took <= Duration::from_secs(2));
        }
        let began = Instant::now();
        ensure!(self.cli.cli(&["init"]).await?.success()?.contains("KernelDeadlock"));
        report::target("init", format!("{:.2?}", began.elapsed()), "5 s", began.elapsed() <= Duration::from_secs(5));
        Ok(())
    }

    /// A restarted API server knows no earlier resourceVersion, so every watch must list again.
    pub async fn relist(&mut self, cluster: &mut Cluster, peer: &Peer) -> Result<()> {
        let pid = self.controller.pid();
        report::figure("peak memory before the relist", format!("{:.0} MiB", usage::peak_mib(pid)?));
        let since = Timestamp::now();
        fleet::restart(cluster).await?;
        let has_relisted = async || {
            let requests = requests_since(cluster, since)?;
            let listed = requests.iter().position(|request| request.is("list", "pods") && request.succeeded());
            Ok(listed.is_some_and(|at| requests[at..].iter().any(|request| request.is("watch", "pods"))))
        };
        testbed::until("the relist", has_relisted).await?;
        self.controller.await_metric("fleetwarden_watch_stale", &[], 0.0).await?;
        let peak = usage::peak_mib(pid)?;
        let measured = format!("{peak:.0} MiB, 1/{:.0} of the peer's", peer.peak_mib / peak);
        report::target("peak memory", measured, "1/25", peak <= peer.peak_mib / 25.0);
        self.controller.terminate().await.map(drop)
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
        let bound = bounds.find(|bound| growth("bucket", &[("le", *bound)]) >= 0.99 * count).context("no histogram")?;
        let (p99, mean) = (bound.parse::<f64>()? * 1000.0, growth("sum", &[]) / count * 1000.0);
        let measured = format!("99% of {count} under {p99} ms, mean {mean:.2} ms");
        report::target(&format!("sync pass, {when}"), measured, &format!("{limit_ms} ms"), p99 <= limit_ms);
        Ok(())
    }
}

/// Every other pool has a window of one hour a week. It is nearly always closed, so a pass must find its next opening.
fn pool(index: usize) -> Value {
    let name = fleet::pool_name(index);
    let window = json!({"days": "Sun", "from": "03:00", "to": "04:00", "timeZone": "Europe/Berlin"});
    let mut evict = json!({"nodesPerSecond": 0.01, "disruptionThreshold": "10%", "maxNodesPerHour": 2});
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

fn requests_since(cluster: &Cluster, since: Timestamp) -> Result<Vec<AuditEntry>> {
    let mut requests = cluster.audit_of(&cluster.controller)?;
    requests.retain(|request| request.at >= since);
    Ok(requests)
}
