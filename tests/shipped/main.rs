//! What the repository ships, as far as it can be checked without a cluster.

mod alerts;
mod chart;
mod generated;
mod grafana;
mod layers;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use testbed::repository;

fn read_yaml<T: DeserializeOwned>(path: &str) -> Result<T> {
    serde_saphyr::from_str(&std::fs::read_to_string(repository(path))?).with_context(|| format!("cannot read {path}"))
}
