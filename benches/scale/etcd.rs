//! Copies stored objects straight into etcd, which takes a fraction of the time that the API does.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::{Cluster, Object};

pub const FLAGS: [&str; 2] = ["--quota-backend-bytes=8000000000", "--snapshot-count=200"];
/// Within etcd's default limits on the operations and the bytes of a transaction.
const BATCH: usize = 100;

#[derive(Clone)]
pub struct Record {
    key: Vec<u8>,
    value: Vec<u8>,
}

/// A stored object, and where each of its placeholders lies.
pub struct Mould {
    record: Record,
    gaps: Vec<Gap>,
}

struct Gap {
    width: usize,
    in_key: Vec<usize>,
    in_value: Vec<usize>,
}

impl Mould {
    pub fn new(record: Record, placeholders: &[&str]) -> Self {
        let gap = |text: &&str| {
            let places =
                |bytes: &[u8]| (0..bytes.len()).filter(|at| bytes[*at..].starts_with(text.as_bytes())).collect();
            Gap { width: text.len(), in_key: places(&record.key), in_value: places(&record.value) }
        };
        Self { gaps: placeholders.iter().map(gap).collect(), record }
    }

    /// Each filling is as wide as its placeholder, so every length in the protobuf stays true.
    pub fn cast(&self, fillings: &[String]) -> Record {
        let mut record = self.record.clone();
        for (gap, filling) in self.gaps.iter().zip(fillings) {
            for (bytes, places) in [(&mut record.key, &gap.in_key), (&mut record.value, &gap.in_value)] {
                places.iter().for_each(|&at| bytes[at..at + gap.width].copy_from_slice(filling.as_bytes()));
            }
        }
        record
    }
}

pub struct Etcd(kube::Client);

impl Etcd {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        Ok(Self(kube::Config::new(cluster.etcd_url().parse()?).try_into()?))
    }

    /// Removes the object under `/registry/`, and returns it as it was stored.
    pub async fn take(&self, path: &str) -> Result<Record> {
        let key = format!("/registry/{path}");
        let answer = self.call("deleterange", json!({"key": BASE64_STANDARD.encode(&key), "prev_kv": true})).await?;
        let value = BASE64_STANDARD.decode(answer.text("/prev_kvs/0/value"))?;
        ensure!(!value.is_empty(), "etcd has no {key}");
        Ok(Record { key: key.into(), value })
    }

    pub async fn put_all(&self, records: impl Iterator<Item = Record>) -> Result<()> {
        let put = |Record { key, value }| json!({"request_put": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}});
        let batches = stream::iter(records.map(put)).chunks(BATCH);
        let sent = batches.map(|batch| self.call("txn", json!({"success": batch}))).buffer_unordered(3);
        sent.try_for_each(async |_| Ok(())).await
    }

    async fn call(&self, method: &str, body: Value) -> Result<Value> {
        let request = http::Request::post(format!("/v3/kv/{method}")).body(serde_json::to_vec(&body)?)?;
        tokio::time::timeout(testbed::PATIENCE, self.0.request(request)).await?.context("etcd refused")
    }
}
