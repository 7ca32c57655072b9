//! The ring of ConfigMaps that holds the history. Each day has one, so nothing that happens on one day can push out another.

mod day;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ListParams, PostParams},
};
use serde::Serialize;

use self::day::{DAY_LABEL, Day, FIRST_WRITE, LAST_WRITE};
use super::{
    Failure,
    api::{call, within},
    retry::retry,
};
use crate::{
    history::{Batch, Past},
    model::Time,
    pass::REPLY_DEADLINE,
};

/// What a command has read.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stored {
    /// `None` if there is no history.
    pub reaches_back_to: Option<Time>,
    pub last_written_at: Option<Time>,
    /// Entries that found no room on their day.
    pub omitted: usize,
    /// Each part that could not be read, with the cause.
    pub damaged: Vec<String>,
    #[serde(flatten)]
    pub past: Past,
}

#[derive(Clone)]
pub struct HistoryStore {
    api: Api<ConfigMap>,
}

impl HistoryStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace) }
    }

    /// The write is conditional on the version read, so a leader that has not noticed its successor overwrites nothing.
    pub async fn append(&self, batch: Batch) -> Result<(), Failure> {
        let (name, params) = (Day::name_at(batch.at), PostParams::default());
        let write = async {
            let stored = self.api.get_opt(&name).await?;
            let exists = stored.is_some();
            // Compressing an outage's entries takes too long for the thread that makes the passes.
            let appended = tokio::task::spawn_blocking(move || Day::append(stored, &batch));
            let map = appended
                .await
                .map_err(Failure::unanswered)?
                .map_err(|error| Failure::Impossible(format!("{error:#}")))?;
            let written = if exists {
                self.api.replace(&name, &params, &map).await
            } else {
                self.api.create(&params, &map).await
            };
            Ok(written.map(drop)?)
        };
        within(REPLY_DEADLINE, write).await
    }

    /// Reads what happened since then, to one node or to all.
    pub async fn read(&self, since: Option<Time>, node: Option<&str>) -> Result<Stored, Failure> {
        let all = ListParams::default().labels(DAY_LABEL);
        let wanted = since.map_or(all.clone(), |since| ListParams::default().labels(&Day::selector_since(since)));
        let (days, maps) = tokio::try_join!(
            retry(Failure::is_busy, async || call(self.api.list_metadata(&all)).await),
            retry(Failure::is_busy, async || call(self.api.list(&wanted)).await),
        )?;
        let mut stored = read_days(maps.items, node);
        stored.reaches_back_to = days.iter().filter_map(|day| Day::time_of(FIRST_WRITE, &day.metadata)).min();
        stored.last_written_at = days.iter().filter_map(|day| Day::time_of(LAST_WRITE, &day.metadata)).max();
        since.into_iter().for_each(|since| stored.past.keep_since(since));
        Ok(stored)
    }
}

fn read_days(mut maps: Vec<ConfigMap>, node: Option<&str>) -> Stored {
    maps.sort_by_key(|map| Day::time_of(FIRST_WRITE, &map.metadata));
    let days: Vec<Day> = maps.into_iter().map(Day).collect();
    let mut damaged = Vec::new();
    let mut past = Past::of(days.iter().flat_map(|day| day.entries(node, &mut damaged)));
    node.into_iter().for_each(|node| past.keep_node(node));
    Stored {
        reaches_back_to: None,
        last_written_at: None,
        omitted: days.iter().map(Day::omitted).fold(0, usize::saturating_add),
        damaged,
        past,
    }
}
