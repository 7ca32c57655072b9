//! The operators' writes to the state ConfigMap: pauses, releases and resets.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use super::{NAME, State, StateError, StateStore, format, stored_version};
use crate::{
    cluster::{
        api::{self, call},
        retry::retry,
    },
    model::Time,
    state::{Pause, Release, Reset},
};

pub(super) const MAX_RELEASES: usize = 32;
pub(super) const MAX_NARROW_PAUSES: usize = 24;
const MAX_PLAIN_PAUSES: usize = 8;
const MAX_RESETS: usize = 64;

impl StateStore {
    /// Adds a pause, and creates the ConfigMap if it is missing.
    pub async fn pause(&self, pause: &Pause, now: Time) -> Result<(), StateError> {
        match self.edit_pauses(now, |pauses| with_pause(pauses.to_vec(), pause)).await {
            // No failure to read the list may keep a plain pause from working. The annotation alone is one more pause.
            Err(error @ (StateError::Api(_) | StateError::Contended)) if pause.is_plain() => {
                self.patch(format::direct_pause(pause), None).await.map(drop).map_err(|_| error)
            }
            result => result.map(drop),
        }
    }

    /// Ends the pauses that `ends` picks, and returns them.
    pub async fn resume(&self, ends: impl Fn(&Pause) -> bool, now: Time) -> Result<Vec<Pause>, StateError> {
        let before =
            self.edit_pauses(now, |pauses| Ok(pauses.iter().filter(|it| !ends(it)).cloned().collect())).await?;
        Ok(before.into_iter().filter(ends).collect())
    }

    /// Returns the pauses that were in force before the edit.
    async fn edit_pauses(
        &self,
        now: Time,
        edit: impl Fn(&[Pause]) -> Result<Vec<Pause>, StateError>,
    ) -> Result<Vec<Pause>, StateError> {
        retry_on_conflict(async || {
            let map = call(self.api.get_opt(NAME)).await?;
            let mut controls = map.as_ref().map(|map| State::parse_stored(map).controls).unwrap_or_default();
            let before = controls.pauses_at(now);
            controls.set_pauses(edit(&before)?);
            match map {
                Some(map) => {
                    self.swap_annotations(&map, format::with_pauses(map.annotations().clone(), &controls)).await?
                }
                None if controls.pauses.is_empty() => {}
                None => drop(self.create(format::only_paused(&controls)).await?),
            }
            Ok(before)
        })
        .await
    }

    /// The write is conditional on the annotations and not on the version, which a busy leader changes all the time.
    async fn swap_annotations(&self, read: &ConfigMap, new: BTreeMap<String, String>) -> Result<(), StateError> {
        let patch = json!([
            {"op": "test", "path": "/metadata/annotations", "value": read.metadata.annotations},
            {"op": "add", "path": "/metadata/annotations", "value": new},
        ]);
        let (client, url) = (self.api.clone().into_client(), format!("{}/{NAME}", self.api.resource_url()));
        match api::patch(&client, &url, api::JSON_PATCH, &patch, |json| Ok(serde_json::from_slice(json)?)).await {
            Ok(stored) => stored_version(&json!({"metadata": {"annotations": new}}), &stored).map(drop),
            // A failed test has the same status as an admission policy's denial, so only a new read tells them apart.
            Err(failure) if failure.code() == Some(422) => {
                let has_changed = call(self.api.get(NAME)).await?.metadata.annotations != read.metadata.annotations;
                Err(if has_changed { StateError::Contended } else { failure.into() })
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Adds a reset, and returns it with a time that is later than that of any other.
    pub async fn reset(&self, new: &Reset) -> Result<Reset, StateError> {
        retry_on_conflict(async || {
            let state = self.read().await?.ok_or(StateError::Absent)?;
            let carried_out = state.stored.ledger.map_err(StateError::Format)?.reset_until;
            let mut resets = state.stored.controls.resets;
            let latest = resets.iter().map(|reset| reset.at).max().max(carried_out).unwrap_or_default();
            let new = Reset { at: new.at.max(latest + Duration::from_millis(1)), ..new.clone() };
            resets.retain(|earlier| earlier.target != new.target);
            resets.push(new.clone());
            if resets.len() > MAX_RESETS && Some(resets.remove(0).at) > carried_out {
                return Err(StateError::TooManyResets);
            }
            self.patch(format::resets_patch(&resets), Some(state.stored.version)).await.map(|_| new)
        })
        .await
    }

    /// Drops the expired releases and those that `ends` picks, and then adds the `new` one.
    pub async fn edit_releases(
        &self,
        ends: impl Fn(&Release) -> bool,
        new: Option<&Release>,
        now: Time,
    ) -> Result<(), StateError> {
        retry_on_conflict(async || {
            let state = self.read().await?.ok_or(StateError::Absent)?;
            state.stored.ledger.map_err(StateError::Format)?;
            let kept = state.stored.controls.releases_at(now).into_iter().filter(|release| !ends(release));
            let releases = with_release(kept.collect(), new)?;
            self.patch(format::releases_patch(&releases), Some(state.stored.version)).await.map(drop)
        })
        .await
    }
}

async fn retry_on_conflict<T>(write: impl AsyncFnMut() -> Result<T, StateError>) -> Result<T, StateError> {
    match retry(StateError::is_conflict, write).await {
        Err(error) if error.is_conflict() => Err(StateError::Contended),
        written => written,
    }
}

/// A pause replaces the one of the same name. Unnamed ones stand side by side, so that none hides another's reason.
pub(super) fn with_pause(mut pauses: Vec<Pause>, new: &Pause) -> Result<Vec<Pause>, StateError> {
    if new.reason.len() > Pause::MAX_REASON_BYTES {
        return Err(StateError::TextTooLong);
    }
    pauses.retain(|pause| pause != new && (new.id.is_none() || pause.id != new.id));
    pauses.push(new.clone());
    let plain: Vec<usize> = (0..pauses.len()).filter(|index| pauses[*index].is_plain()).collect();
    if !new.is_plain() && pauses.len() - plain.len() > MAX_NARROW_PAUSES {
        return Err(StateError::TooManyPauses);
    }
    // A plain pause is never refused. They all end together, so the first and the latest ones are enough.
    if plain.len() > MAX_PLAIN_PAUSES {
        pauses.remove(plain[1]);
    }
    Ok(pauses)
}

/// A release replaces the one for the same target and action.
pub(super) fn with_release(mut releases: Vec<Release>, new: Option<&Release>) -> Result<Vec<Release>, StateError> {
    let Some(new) = new else { return Ok(releases) };
    if new.reason.len().max(new.target.to_string().len()) > Pause::MAX_REASON_BYTES {
        return Err(StateError::TextTooLong);
    }
    releases.retain(|release| (&release.target, release.action) != (&new.target, new.action));
    releases.push(new.clone());
    if releases.len() > MAX_RELEASES { Err(StateError::TooManyReleases) } else { Ok(releases) }
}
