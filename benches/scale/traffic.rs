//! What a fleet's kubelets send while nothing is wrong.

use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::json;
use testbed::Cluster;
use tokio::time::{Instant, sleep_until};

use crate::{
    etcd::{Etcd, Record},
    fleet, report, usage,
};

/// These two are the kubelet's defaults.
const LEASE_PERIOD: Duration = Duration::from_secs(10);
const STATUS_PERIOD: Duration = Duration::from_mins(5);
const LEASE_BATCHES: u32 = 100;
const POD_CHANGES_PER_SECOND: u32 = 100;
const UNREADY_FOR: Duration = Duration::from_secs(1);

pub struct Traffic {
    /// One for each node.
    pub leases: Vec<Record>,
    pub window: Duration,
}

impl Traffic {
    /// The percentage of one core that the process takes during this traffic.
    pub async fn cpu_percent(&self, cluster: &Cluster, pid: u32) -> Result<f64> {
        let (began, mut changes) = (Instant::now(), 0);
        let send = async {
            let all =
                tokio::try_join!(self.change_pods(cluster), self.renew_leases(cluster), self.report_nodes(cluster));
            changes = all?.0;
            Ok(())
        };
        let percent = usage::cpu_percent_during(pid, send).await?;
        let rate = f64::from(changes) / (began.elapsed() - UNREADY_FOR).as_secs_f64();
        report::figure("traffic", format!("{rate:.0} pod changes a second"));
        Ok(percent)
    }

    /// A pod of one workload after another turns unready, and then Ready again. Returns the number of changes.
    async fn change_pods(&self, cluster: &Cluster) -> Result<u32> {
        let period = Duration::from_secs(2) / POD_CHANGES_PER_SECOND;
        let report = |ready: bool| {
            self.every(period, move |turn| async move {
                let (namespace, name) = fleet::first_pod(turn % self.leases.len());
                fleet::report_readiness(cluster, &format!("/api/v1/namespaces/{namespace}/pods/{name}"), ready).await
            })
        };
        let recover = async {
            tokio::time::sleep(UNREADY_FOR).await;
            report(true).await
        };
        let (failed, recovered) = tokio::try_join!(report(false), recover)?;
        Ok(failed + recovered)
    }

    /// They go straight into etcd, as 500 updates a second would take all of the API server's two cores.
    async fn renew_leases(&self, cluster: &Cluster) -> Result<u32> {
        let etcd = &Etcd::of(cluster)?;
        let batches: &Vec<_> = &self.leases.chunks(self.leases.len().div_ceil(LEASE_BATCHES as usize)).collect();
        self.every(LEASE_PERIOD / LEASE_BATCHES, |turn| etcd.put_all(batches[turn % batches.len()].iter().cloned()))
            .await
    }

    async fn report_nodes(&self, cluster: &Cluster) -> Result<u32> {
        self.every(STATUS_PERIOD.div_f64(self.leases.len() as f64), |turn| async move {
            let condition = json!({"type": "Ready", "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
            let path = format!("/api/v1/nodes/{}/status", fleet::node_name(turn % self.leases.len()));
            cluster.patch_strategic(&path, json!({"status": {"conditions": [condition]}})).await.map(drop)
        })
        .await
    }

    /// Sends once in each period of the window, and returns how often that was.
    async fn every<F: Future<Output = Result<()>>>(&self, period: Duration, send: impl Fn(usize) -> F) -> Result<u32> {
        let (began, turns, send) = (Instant::now(), self.window.div_duration_f64(period) as u32, &send);
        let on_time = |turn: u32| async move {
            sleep_until(began + period * turn).await;
            send(turn as usize).await
        };
        stream::iter(0..turns).map(on_time).buffered(4).try_collect::<()>().await?;
        Ok(turns)
    }
}
