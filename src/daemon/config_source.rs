//! Where the configuration comes from, and which configuration the controller starts with.

use std::{fmt, path::PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    config_file,
    configuration::{self, Configuration, Reading},
    object_cache::ObjectCache,
};
use crate::{
    cluster::{self, Cluster, Source, StateStore, watch::Event},
    config::CONFIG_MAP_KEY,
    controller::WatchPlan,
};

pub enum ConfigSource {
    File(PathBuf),
    /// The name of a ConfigMap in fleetwarden's namespace.
    ConfigMap(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{refusal}\nand there is no last good configuration to fall back on: {lack}")]
pub struct NoConfiguration {
    refusal: String,
    lack: String,
}

impl fmt::Display for ConfigSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file {}", path.display()),
            Self::ConfigMap(name) => write!(f, "ConfigMap {name}"),
        }
    }
}

impl ConfigSource {
    /// Sends the source's content now, and again after each change.
    pub(super) fn follow(
        &self,
        cluster: &Cluster,
        plan: watch::Receiver<WatchPlan>,
        tasks: &mut JoinSet<()>,
    ) -> mpsc::Receiver<Reading> {
        let (readings, receiver) = mpsc::channel(1);
        match self {
            Self::File(path) => tasks.spawn(config_file::follow(path.clone(), readings)),
            Self::ConfigMap(name) => {
                let (source, (sender, events)) = (Source::named(&cluster.namespace, name), mpsc::channel(1));
                tasks.spawn(cluster::watch::follow(cluster.client.clone(), source, plan, sender, |event| event));
                tasks.spawn(read_config_map(events, readings))
            }
        };
        receiver
    }

    /// The source's configuration or, if that is refused, the one that the last leader had in force.
    pub(super) async fn first(
        &self,
        readings: &mut mpsc::Receiver<Reading>,
        store: &StateStore,
    ) -> Result<Configuration> {
        let cause = match readings.recv().await.with_context(|| format!("cannot follow {self}"))? {
            Ok(loaded) => return Ok(Configuration::new(self.to_string(), loaded)),
            Err(cause) => cause,
        };
        let kept = match store.read().await {
            Ok(state) => state.and_then(|state| state.config).ok_or_else(|| "none has been kept".to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let last_good = kept.and_then(configuration::loaded);
        let last_good = last_good.map_err(|lack| NoConfiguration { refusal: format!("{self}: {cause}"), lack })?;
        let mut configuration = Configuration::new(self.to_string(), last_good);
        configuration.update(Err(cause));
        Ok(configuration)
    }
}

async fn read_config_map(mut events: mpsc::Receiver<Event<ConfigMap>>, readings: mpsc::Sender<Reading>) {
    let mut map = ObjectCache::default();
    while let Some(event) = events.recv().await {
        if let Some(map) = map.apply(event) {
            readings.send(reading_of(map)).await.ok();
        }
    }
}

fn reading_of(map: Option<ConfigMap>) -> Reading {
    let text = map.ok_or("it does not exist")?.data.unwrap_or_default().remove(CONFIG_MAP_KEY);
    configuration::loaded(text.ok_or_else(|| format!("it has no key {CONFIG_MAP_KEY}"))?)
}
