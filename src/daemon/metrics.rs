//! The text of `/metrics`.
//!
//! A recorder cannot forget a series, so only series with a fixed set of labels go to the global recorder. The rest are
//! recorded anew for each scrape, so that the series of removed agents, domains and revisions disappear.

mod attempts;
mod gauges;
mod process;
mod requests;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use metrics::{SharedString, describe_gauge, describe_histogram, gauge, histogram, with_local_recorder};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use self::attempts::Attempts;
pub use self::{gauges::Snapshot, requests::counting};
use crate::model::Name;

impl From<Name> for SharedString {
    fn from(name: Name) -> Self {
        name.to_string().into()
    }
}

const BUCKET_SECONDS: [f64; 13] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
const UPKEEP_EVERY: Duration = Duration::from_secs(30);

pub struct Metrics {
    global: PrometheusHandle,
    attempts: Mutex<Attempts>,
}

impl Metrics {
    /// Installs the recorder behind the `metrics` crate's macros.
    pub fn install() -> Result<Arc<Self>> {
        let global = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?;
        describe_gauge!("fleetwarden_build_info", "Always 1; the label is the running version.");
        gauge!("fleetwarden_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
        describe_histogram!("fleetwarden_sync_duration_seconds", "How long one pass over the fleet took.");
        Ok(Arc::new(Self { global, attempts: Mutex::default() }))
    }

    /// Histograms keep every sample until a scrape or this folds them into buckets.
    pub async fn upkeep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            self.global.run_upkeep();
        }
    }

    pub fn record_sync(&self, took: Duration) {
        histogram!("fleetwarden_sync_duration_seconds").record(took);
    }

    pub fn attempts(&self) -> MutexGuard<'_, Attempts> {
        self.attempts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn render(&self, snapshot: Option<&Snapshot>) -> String {
        let current = rendered(|| {
            self.attempts().record();
            snapshot.into_iter().for_each(Snapshot::record);
        });
        self.global.render() + &current + &process::render().unwrap_or_default()
    }
}

/// The text of what `record` records, in a recorder of its own.
fn rendered(record: impl FnOnce()) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    with_local_recorder(&recorder, record);
    recorder.handle().render()
}
