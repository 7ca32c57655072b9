//! ConfigMap `fleetwarden-state`: the controller's ledger and report, and the operators' controls.
//!
//! Every write changes only the writer's own keys, so nobody's change is lost.

mod controls;
mod format;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use self::controls::{MAX_NARROW_PAUSES, MAX_RELEASES};
pub use self::format::{KeptConfig, State};
use super::{
    Failure,
    api::{call, within},
};
use crate::{
    controller::{SaveState, Saved},
    model::{Reason, RequestError, WriteError},
    pass::REPLY_DEADLINE,
    state::Pause,
};

pub const NAME: &str = "fleetwarden-state";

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
    #[error("{MAX_NARROW_PAUSES} named, timed or per-action pauses are in force already; a plain pause always works")]
    TooManyPauses,
    #[error("too many resets wait for a leader to carry them out")]
    TooManyResets,
    #[error("the text is longer than {} bytes", Pause::MAX_REASON_BYTES)]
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
        let Self::Api(Failure::Refused { status, .. }) = self else { return matches!(self, Self::Contended) };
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

    /// Whether there is a pause of the kind that `cleanup` leaves.
    pub async fn is_paused(&self) -> Result<bool, StateError> {
        Ok(self.read().await?.is_some_and(|state| state.stored.controls.all_pauses().iter().any(Pause::is_plain)))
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
