//! How long `history` takes over a month of an ordinary fleet.

use std::{io::Write, iter::repeat_with, time::Instant};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use testbed::{Cluster, Fleetwarden, NAMESPACE, Object, objects};

use crate::{BINARY, report};

const DAYS: i64 = 30;
const LINES_PER_PART: usize = 600;

/// Each day a fifth of the nodes have a short failure and a hundredth are drained. Each week two agents are rolled out.
fn entries(day: i64, begins: Timestamp, nodes: usize, random: &mut fastrand::Rng) -> Vec<Value> {
    let (blips, rolled) = (nodes / 5, if day % 7 == 0 { 2 * nodes } else { 0 });
    let mut entries = Vec::new();
    for index in 0..blips + rolled {
        let start =
            begins + SignedDuration::from_millis(random.i64(0..if index < blips { 86_000_000 } else { 3_600_000 }));
        let (node, end) =
            (format!("node-{}", random.usize(..nodes)), start + SignedDuration::from_millis(random.i64(0..60_000)));
        let mut suffix = || String::from_iter(repeat_with(|| random.lowercase()).take(5));
        let cause = format!("pod kube-system/cni-{} is not Ready: container agent: running, but not ready", suffix());
        let agent = if index < blips { "csi" } else { "cni" };
        entries.push(json!({"failure": {"start": start.to_string(), "node": node, "agent": agent, "end": end.to_string(), "cause": cause}}));
        let message = format!("evicted the pod, as agent {agent} is failing on node {node}: {cause}");
        for _ in 0..if index < nodes / 100 { 30 } else { 0 } {
            let pod = format!("team-1/service-{}-{}", suffix(), suffix());
            entries.push(json!({"event": {"at": end.to_string(), "node": node, "pod": pod, "reason": "Evicted", "message": message}}));
        }
    }
    entries
}

pub async fn measure(cluster: &Cluster, nodes: usize) -> Result<()> {
    let (random, mut count, mut largest) = (&mut fastrand::Rng::with_seed(1), 0, 0);
    for day in 1..=DAYS {
        let begins = Timestamp::now() - SignedDuration::from_hours(24 * day);
        let (entries, mut parts, mut bytes) = (entries(day, begins, nodes, random), Map::new(), 0);
        for (index, lines) in entries.chunks(LINES_PER_PART).enumerate() {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            lines.iter().try_for_each(|line| writeln!(encoder, "{line}"))?;
            let part = encoder.finish()?;
            bytes += part.len();
            parts.insert(format!("{index:05}.jsonl.gz"), BASE64_STANDARD.encode(part).into());
        }
        (count, largest) = (count + entries.len(), largest.max(bytes));
        let name = format!("fleetwarden-history-{}", begins.as_second() / 86_400 % 32);
        let metadata = json!({
            "labels": {"fleetwarden.io/history-day": begins.strftime("%Y%m%d").to_string()},
            "annotations": {"fleetwarden.io/first-write": begins.to_string()},
        });
        let map = objects::object("v1", "ConfigMap", NAMESPACE, &name);
        cluster.create(map.with(json!({"metadata": metadata, "data": {"version": "1"}, "binaryData": parts}))).await?;
    }
    report::figure("a month of history", format!("{count} entries, {} KiB on the busiest day", largest >> 10));
    for args in [&["history"][..], &["history", "node-7"], &["history", "-o", "csv"]] {
        let began = Instant::now();
        Fleetwarden::new(BINARY, &cluster.admin).cli(args).await?.success()?;
        let seconds = began.elapsed().as_secs_f64();
        report::target(&args.join(" "), format!("{seconds:.2} s"), "2 s", seconds <= 2.0);
    }
    Ok(())
}
