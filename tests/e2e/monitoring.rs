//! A real Prometheus scrapes two real replicas through repairs, an outage and a fail-over.

use std::{
    collections::BTreeSet,
    fs,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::{
    Cluster, Controller, Fleetwarden, Kubelet, Object, Port, Process, command, eventually, http_get, objects,
    prometheus_binary, repository, until,
};

use crate::BINARY;

const CONFIG: &str = "
syncPeriod: 200ms
cooldown: 1s
taint: {nodesPerSecond: 10, disruptionThreshold: 25%}
evict: {nodesPerSecond: 10}
pools:
  - name: even
    nodeSelector: topology.kubernetes.io/zone=zone-0
    evict: {maxNodesPerHour: 2, disruptionThreshold: 50%, windows: [{days: Mon-Sun}]}
agents:
  - {name: cni, daemonSet: kube-system/cni, taint: {after: 2s}, evict: {after: 1s, disruptionThreshold: 15%}}
";

const WITH_REPAIRS: &str = "
syncPeriod: 200ms
cooldown: 1s
taint: {nodesPerSecond: 10, disruptionThreshold: 100%, maxNodes: 9}
evict: {nodesPerSecond: 10, disruptionThreshold: 100%, maxNodesPerHour: 9}
repair: {nodesPerSecond: 10, disruptionThreshold: 100%, maxNodes: 9, maxNodesPerHour: 8}
agents:
  - name: cni
    daemonSet: kube-system/cni
    taint: {after: 1s}
    recoverAfter: 1s
    restart: {after: 0s}
    evict: {after: 2s}
    repair: {maxNodesPerHour: 5, steps: [{name: reboot, label: {example.com/reboot: now}, timeout: 1s}]}
";

struct Prometheus {
    _process: Process,
    port: Port,
    dashboard: Value,
}

impl Prometheus {
    async fn start(cluster: &Cluster, targets: &[SocketAddr]) -> Result<Self> {
        // The shipped rules, but for the brake alert's wait, which `promtool test rules` covers.
        let mut rules: Value =
            serde_saphyr::from_str(&fs::read_to_string(repository("dashboards/prometheus-rules.yaml"))?)?;
        let brake = &mut rules["groups"][0]["rules"][0];
        assert_eq!(brake["alert"], "FleetwardenFleetBrakeOn");
        brake["for"] = json!("1s");
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "any", "static_configs": [{"targets": targets}]}],
        });
        fs::write(cluster.dir().join("rules.json"), rules.to_string())?;
        fs::write(cluster.dir().join("prometheus.json"), config.to_string())?;
        let port = Port::reserve()?;
        let mut server = command(prometheus_binary("prometheus").await?, cluster.dir());
        server.current_dir(cluster.dir()).args(["--config.file=prometheus.json", "--storage.tsdb.path=tsdb"]);
        server.arg(format!("--web.listen-address={}", port.address));
        let mut process = Process::spawn(&mut server, cluster.dir().join("prometheus.log"))?;
        process.wait_for("Prometheus to listen", async |_| http_get(port.address, "/-/ready").await).await?;
        let dashboard = serde_json::from_str(&fs::read_to_string(repository("dashboards/dashboard.json"))?)?;
        Ok(Self { _process: process, port, dashboard })
    }

    async fn query(&self, expr: &str) -> Result<Vec<Value>> {
        self.ask("query?", expr).await
    }

    /// With the dashboard's variables as Grafana sets them where there is no `cluster` label.
    async fn ask(&self, call: &str, expr: &str) -> Result<Vec<Value>> {
        let expr = expr.replace("$cluster", "").replace("$__rate_interval", "5m");
        let encoded: String = expr.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let (code, body) = http_get(self.port.address, &format!("/api/v1/{call}query={encoded}")).await?;
        ensure!(code == 200, "{expr}: {body}");
        Ok(serde_json::from_str::<Value>(&body)?.items("/data/result").to_vec())
    }

    async fn await_panel(&self, title: &str, label: &str, expected: &[(&str, &str)]) -> Result<()> {
        self.await_query(title, 0, label, expected).await
    }

    /// Waits until one query of the panel gives exactly these values of `label`, with these numbers.
    async fn await_query(&self, title: &str, index: usize, label: &str, expected: &[(&str, &str)]) -> Result<()> {
        let panel = self.dashboard.items("/panels").iter().find(|panel| panel["title"] == title).context("no panel")?;
        eventually(&format!("{title} to show {expected:?}"), async || {
            let series = self.query(panel["targets"][index].text("/expr")).await?;
            let shown: BTreeSet<_> =
                series.iter().map(|one| (one.text(&format!("/metric/{label}")), one.text("/value/1"))).collect();
            ensure!(series.len() == expected.len() && shown.iter().eq(expected), "it shows {series:?}");
            Ok(())
        })
        .await
    }

    async fn firing(&self) -> Result<Vec<String>> {
        let alerts = self.query(r#"ALERTS{alertstate="firing"}"#).await?;
        Ok(alerts.iter().map(|alert| alert.text("/metric/alertname").into()).collect())
    }

    async fn queries_without_data(&self) -> Result<Vec<&str>> {
        let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
        let history = format!("query_range?start={}&end={now}&step=0.25&", now - 300.0);
        let mut empty = Vec::new();
        for target in self.dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets")) {
            let expr = target.text("/expr");
            let series = self.ask(if target["range"] == true { &history } else { "query?" }, expr).await?;
            let mut samples = series.iter().flat_map(|one| one.items("/values").iter().chain(one.get("value")));
            if samples.all(|sample| sample[1] == "NaN") {
                empty.push(expr);
            }
        }
        Ok(empty)
    }
}

#[tokio::test]
async fn prometheus_sees_an_outage_every_panel_has_data_and_the_brake_alert_fires() -> Result<()> {
    let cluster = Cluster::options().with_workloads().start().await?;
    let kubelet = Kubelet::start(&cluster);
    for crd in serde_saphyr::from_multiple(&fs::read_to_string(repository("deploy/chart/crds/fleetwarden.yaml"))?)? {
        cluster.install_crd(crd).await?;
    }
    cluster.create_all(objects::nodes(10, 2)).await?;
    cluster.patch("/api/v1/nodes/node-0", json!({"metadata": {"labels": {"pool": "apps"}}})).await?;
    let on_node_0 = json!({"spec": {"nodeSelector": {"pool": "apps"}}});
    let budget = json!({"spec": {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}});
    cluster
        .create_all([
            objects::config_map("fleetwarden", "fleetwarden", CONFIG),
            objects::daemon_set("kube-system", "cni"),
            objects::deployment("default", "web", 1).with_pod(on_node_0.clone()),
            objects::object("fleetwarden.io/v1alpha1", "PodUnavailableBudget", "default", "web").with(budget),
            objects::deployment("default", "db", 1).with_pod(on_node_0),
            objects::pdb("default", "db", "db", 0),
        ])
        .await?;
    cluster.await_ready_pods("kube-system", "cni", 10).await?;
    cluster.await_ready_pods("default", "web", 1).await?;
    cluster.await_ready_pods("default", "db", 1).await?;

    // With no Service to balance them, the webhook's one address is the replica that survives.
    let port = Port::reserve()?;
    let replica = async |listen: &str| -> Result<Controller> {
        let url = format!("https://{}", port.address);
        let args = ["--webhook-listen", listen, "--webhook-url", &url];
        Fleetwarden::new(BINARY, &cluster.controller).args(&args).start().await
    };
    let mut first = replica("127.0.0.1:0").await?;
    first.await_metric("fleetwarden_leader", &[], 1.0).await?;
    let second = replica(&port.address.to_string()).await?;
    let prometheus = Prometheus::start(&cluster, &[first.address, second.address]).await?;
    eventually("both replicas to be scraped", async || {
        prometheus.query("count(fleetwarden_build_info) == 2").await?.pop().context("not yet")
    })
    .await?;
    prometheus.await_panel("Evicting", "reason", &[("Acting", "0")]).await?;
    prometheus.await_panel("Configuration", "state", &[("Valid", "0")]).await?;
    panels_follow_restarts_and_repairs(&cluster, &kubelet, &prometheus, &first).await?;
    tiles_follow_windows_and_dry_runs(&cluster, &prometheus).await?;
    for (title, own) in [("Failing share by agent", ("cni", "0.15")), ("Failing share by pool", ("even", "0.5"))] {
        prometheus.await_query(title, 1, "name", &[own, ("top level", "0.2"), ("top level", "0.25")]).await?;
    }

    kubelet.break_agent("node-0", "cni");
    prometheus.await_panel("Pods wait for", "reason", &[("DisruptionBudget", "1")]).await?;
    until("web is evicted", async || Ok(cluster.pods_on("default", "node-0").await?.len() == 1)).await?;
    prometheus.await_panel("Tainted and draining", "agent", &[("cni", "1")]).await?;
    prometheus.await_panel("Caps of pools and agents", "name", &[("even", "1")]).await?;
    assert!(prometheus.firing().await?.is_empty());

    (1..8).for_each(|index| kubelet.break_agent(&format!("node-{index}"), "cni"));
    prometheus.await_panel("Tainting", "reason", &[("FleetDisrupted", "2")]).await?;
    prometheus.await_panel("Failing share of the fleet", "action", &[("evict", "0.8"), ("taint", "0.8")]).await?;
    prometheus.await_panel("Failing share by pool", "action", &[("evict", "0.8"), ("taint", "0.8")]).await?;
    until("the brake alert fires", async || Ok(prometheus.firing().await? == ["FleetwardenFleetBrakeOn"])).await?;
    eventually("every query to return data", async || {
        let empty = prometheus.queries_without_data().await?;
        ensure!(empty.is_empty(), "{empty:#?}");
        Ok(())
    })
    .await?;
    every_metric_is_documented(&first).await?;
    eventually("the gauges to agree with status", async || gauges_agree_with_status(&cluster, &first).await).await?;

    first.terminate().await?;
    second.await_metric("fleetwarden_leader", &[], 1.0).await?;
    testbed::throughout(Duration::from_secs(2), "the one alert lasts", async || {
        Ok(prometheus.firing().await? == ["FleetwardenFleetBrakeOn"])
    })
    .await?;
    prometheus.await_panel("Tainted and draining", "agent", &[("cni", "1")]).await?;
    drop(second);
    prometheus.await_panel("Tainting", "reason", &[("No leader", "3")]).await
}

async fn configure(cluster: &Cluster, config: &str) -> Result<()> {
    let path = "/api/v1/namespaces/fleetwarden/configmaps/fleetwarden";
    cluster.patch(path, json!({"data": {"config.yaml": config}})).await.map(drop)
}

/// A step fails on three nodes outside the pool. Leaves those nodes healthy, and the configuration as it was.
async fn panels_follow_restarts_and_repairs(
    cluster: &Cluster,
    kubelet: &Kubelet,
    prometheus: &Prometheus,
    leader: &Controller,
) -> Result<()> {
    let of_fleet = |keys: &str| WITH_REPAIRS.replace("\nrepair: {", &format!("\nrepair: {{{keys}, "));
    for (config, repairing) in [
        (of_fleet(&closed_windows()), ("OutsideWindow", "1")),
        (of_fleet("dryRun: true"), ("Dry run", "1")),
        (WITH_REPAIRS.to_owned(), ("Acting", "0")),
    ] {
        configure(cluster, &config).await?;
        prometheus.await_panel("Repairing", "reason", &[repairing]).await?;
        prometheus.await_panel("Evicting", "reason", &[("Acting", "0")]).await?;
    }

    let nodes = ["node-1", "node-3", "node-5"];
    nodes.iter().for_each(|node| kubelet.break_agent(node, "cni"));
    prometheus.await_query("Repairs and held steps", 1, "agent", &[("cni", "3")]).await?;
    prometheus.await_query("Repairs and held steps", 2, "step", &[("reboot", "1")]).await?;
    prometheus.await_panel("Restarts and steps sent", "result", &[("success", "3")]).await?;
    prometheus.await_panel("Results of steps", "result", &[("timed_out", "3")]).await?;
    prometheus.await_query("Hourly caps on repairs", 2, "name", &[("cni", "3")]).await?;
    every_metric_is_documented(leader).await?;

    nodes.iter().for_each(|node| kubelet.heal_agent(node, "cni"));
    prometheus.await_panel("Tainted and draining", "agent", &[("cni", "0")]).await?;
    configure(cluster, CONFIG).await?;
    prometheus.await_panel("Repairing", "reason", &[("Not configured", "1")]).await
}

fn closed_windows() -> String {
    let in_three_days = (jiff::Timestamp::now() + Duration::from_hours(72)).strftime("%a");
    format!("windows: [{{days: {in_three_days}}}]")
}

/// Leaves the configuration as it was.
async fn tiles_follow_windows_and_dry_runs(cluster: &Cluster, prometheus: &Prometheus) -> Result<()> {
    let of_fleet = |keys: &str| CONFIG.replace("\nevict: {", &format!("\nevict: {{{keys}, "));
    let (acting, partial) = (("Acting", "0"), ("Partial dry run", "1"));
    for (config, tainting, evicting) in [
        (of_fleet(&closed_windows()), acting, ("OutsideWindow", "1")),
        (of_fleet("dryRun: true"), acting, ("Dry run", "1")),
        (CONFIG.replace("name: even", "name: even\n    dryRun: true"), partial, partial),
        (of_fleet("windows: [{days: Mon-Sun}]"), acting, acting),
        (CONFIG.to_owned(), acting, acting),
    ] {
        configure(cluster, &config).await?;
        prometheus.await_panel("Evicting", "reason", &[evicting]).await?;
        prometheus.await_panel("Tainting", "reason", &[tainting]).await?;
    }
    Ok(())
}

async fn every_metric_is_documented(leader: &Controller) -> Result<()> {
    let page = fs::read_to_string(repository("docs/metrics.md"))?;
    for name in leader.metrics().await?.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
    Ok(())
}

async fn gauges_agree_with_status(cluster: &Cluster, leader: &Controller) -> Result<()> {
    let status = Fleetwarden::new(BINARY, &cluster.admin).cli(&["status", "-o", "json"]).await?.success()?;
    let (status, metrics) = (serde_json::from_str::<Value>(&status)?, leader.metrics().await?);
    let report = &status["report"];
    let agrees = |name: &str, labels: &[(&str, &str)], expected: &Value| {
        let gauge = metrics.get(&format!("fleetwarden_{name}"), labels);
        ensure!(gauge.is_some() && gauge == expected.as_f64(), "{name} {labels:?} is {gauge:?}, and not {expected}");
        Ok(())
    };
    for (name, field) in [
        ("nodes", "nodes"),
        ("parked_nodes", "parkedNodes"),
        ("draining_nodes", "drainingNodes"),
        ("pods_in_flight", "podsInFlight"),
        ("nodes_with_pods_left", "nodesWithPodsLeft"),
        ("really_tainted_nodes", "reallyTaintedNodes"),
    ] {
        agrees(name, &[], &report[field])?;
    }
    agrees("tainted_nodes", &[("agent", "cni")], &report["agents"][0]["tainted"])?;
    for state in ["healthy", "failing", "starting", "unknown"] {
        agrees("agent_nodes", &[("agent", "cni"), ("status", state)], &report["agents"][0][state])?;
    }
    agrees("pool_nodes", &[("pool", "even")], &report["pools"][0]["nodes"])?;
    for state in ["failing", "tainted", "draining"] {
        agrees(&format!("pool_{state}_nodes"), &[("pool", "even")], &report["pools"][0][state])?;
    }
    for blocked in report.items("/blocked") {
        let labels = ["action", "agent", "reason"].map(|key| (key, blocked.text(&format!("/{key}"))));
        agrees("blocked_nodes", &labels, &blocked["nodes"])?;
    }
    for action in ["taint", "evict"] {
        let (labels, queue) = ([("action", action)], &report[action]);
        agrees("queue_depth", &labels, &queue["depth"])?;
        agrees("cap_used", &labels, &queue["capUsed"])?;
        let waited = status.text("/now").parse::<jiff::Timestamp>()?.duration_since(queue.text("/oldestDue").parse()?);
        let gauge = metrics.get("fleetwarden_longest_wait_seconds", &labels).context("no gauge of the wait")?;
        ensure!(gauge > 0.0 && (gauge - waited.as_secs_f64()).abs() < 2.0, "{action} waited {gauge} s and {waited:?}");
    }
    Ok(())
}
