//! ConfigMap `fleetwarden-state`: the controller's ledger and report, and the operators' controls.
//!
//! Every write is a merge patch of the writer's own keys, so nobody's change is lost.

mod format;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

pub use self::format::{KeptConfig, State};
use super::{
    Failure,
    api::{call, within},
    retry::retry,
};
use crate::{
    controller::{SaveState, Saved},
    model::{Reason, RequestError, Time, WriteError},
    pass::REPLY_DEADLINE,
    state::Release,
};

pub const NAME: &str = "fleetwarden-state";

/// The most releases in force at once.
pub const MAX_RELEASES: usize = 32;
/// The longest reason for a pause or a release, and the longest name of a released scope.
pub const MAX_TEXT_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("ConfigMap {NAME}: {0}")]
    Api(#[from] Failure),
    #[error("ConfigMap {NAME} kept changing; try again")]
    Contended,
    #[error("ConfigMap {NAME} does not exist, so no controller has run in this namespace")]
    Absent,
    #[error("ConfigMap {NAME}: the API server dropped or changed {0}; look for a mutating webhook")]
    NotStored(&'static str),
    #[error("{0}")]
    Format(String),
    #[error("{MAX_RELEASES} releases are in force already")]
    TooManyReleases,
    #[error("the text is longer than {MAX_TEXT_BYTES} bytes")]
    TextTooLong,
}

impl StateError {
    fn reason(&self) -> Reason {
        match self {
            Self::NotStored(_) => WriteError::WriteNotStored.into(),
            Self::Api(failure) if !failure.is_outage() && failure.code() != Some(408) => RequestError::Forbidden.into(),
            _ => RequestError::ApiError.into(),
        }
    }

    /// Whether another writer changed, created or deleted the ConfigMap since it was read.
    fn is_conflict(&self) -> bool {
        let Self::Api(Failure::Refused { status, .. }) = self else { return false };
        // A missing namespace is a 404 too, but a retry cannot fix that.
        let of_config_map = status.details.as_ref().is_none_or(|details| details.kind != "namespaces");
        status.code == 409 || (status.code == 404 && of_config_map)
    }
}

/// Reads and writes the state ConfigMap of one namespace.
#[derive(Clone)]
pub struct StateStore {
    api: Api<ConfigMap>,
}

impl StateStore {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace) }
    }

    /// Reads the ConfigMap from the API server. Returns `None` if it does not exist.
    pub async fn read(&self) -> Result<Option<State>, StateError> {
        Ok(call(self.api.get_opt(NAME)).await?.as_ref().map(State::parse))
    }

    pub async fn is_paused(&self) -> Result<bool, StateError> {
        Ok(self.read().await?.is_some_and(|state| state.stored.controls.paused.is_some()))
    }

    /// Performs the core's save, re-read included, within [`REPLY_DEADLINE`].
    pub async fn save(&self, save: &SaveState, config: &KeptConfig) -> Saved {
        let attempt = async {
            let written = match save.version {
                Some(version) => self.patch(format::controller_patch(save, config), Some(version)).await,
                None => self.create(format::restored(save, config)).await,
            };
            match written {
                Ok(version) => Ok(Saved::Done { version }),
                Err(error) if error.is_conflict() => Ok(Saved::Conflict(self.read().await?.map(|state| state.stored))),
                Err(error) => Err(error),
            }
        };
        let saved = within(REPLY_DEADLINE, async { Ok(attempt.await) }).await.map_err(StateError::Api).flatten();
        saved.unwrap_or_else(|error| Saved::Failed(error.reason().because(error)))
    }

    /// Sets the pause annotation, and creates the ConfigMap if it is missing. This works with any format version.
    pub async fn pause(&self, note: &str) -> Result<(), StateError> {
        if note.len() > MAX_TEXT_BYTES {
            return Err(StateError::TextTooLong);
        }
        retry_on_conflict(async || match self.patch(format::pause_patch(Some(note)), None).await {
            Err(error) if error.is_conflict() => self.create(format::only_paused(note)).await,
            written => written,
        })
        .await
    }

    /// Removes the pause annotation. A ConfigMap that does not exist is not paused.
    pub async fn resume(&self) -> Result<(), StateError> {
        match self.patch(format::pause_patch(None), None).await {
            Err(error) if error.is_conflict() => Ok(()),
            written => written.map(drop),
        }
    }

    /// Adds a release, replacing any of the same scope, and drops expired ones. Passing an expired release therefore
    /// just ends the earlier one.
    pub async fn release(&self, release: &Release, now: Time) -> Result<(), StateError> {
        retry_on_conflict(async || {
            let state = self.read().await?.ok_or(StateError::Absent)?;
            state.stored.ledger.map_err(StateError::Format)?;
            let releases = with_release(state.stored.controls.releases, release, now)?;
            self.patch(format::releases_patch(&releases), Some(state.stored.version)).await
        })
        .await
    }

    async fn patch(&self, mut patch: Value, if_version: Option<u64>) -> Result<u64, StateError> {
        if let Some(version) = if_version {
            patch["metadata"]["resourceVersion"] = json!(version.to_string());
        }
        let written = call(self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(&patch))).await?;
        stored_version(&patch, &written)
    }

    async fn create(&self, map: ConfigMap) -> Result<u64, StateError> {
        let written = call(self.api.create(&PostParams::default(), &map)).await?;
        stored_version(&json!(map), &written)
    }
}

fn stored_version(sent: &Value, stored: &ConfigMap) -> Result<u64, StateError> {
    match format::altered_key(sent, stored) {
        Some(key) => Err(StateError::NotStored(key)),
        None => Ok(format::resource_version(&stored.metadata)),
    }
}

async fn retry_on_conflict(write: impl AsyncFnMut() -> Result<u64, StateError>) -> Result<(), StateError> {
    match retry(StateError::is_conflict, write).await {
        Err(error) if error.is_conflict() => Err(StateError::Contended),
        written => written.map(drop),
    }
}

fn with_release(mut releases: Vec<Release>, new: &Release, now: Time) -> Result<Vec<Release>, StateError> {
    if new.reason.len().max(new.scope.name.len()) > MAX_TEXT_BYTES {
        return Err(StateError::TextTooLong);
    }
    releases.retain(|release| release.scope != new.scope);
    releases.push(new.clone());
    releases.retain(|release| release.until > now);
    if releases.len() > MAX_RELEASES { Err(StateError::TooManyReleases) } else { Ok(releases) }
}
