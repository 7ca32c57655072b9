//! The keys of the state ConfigMap, and the bounds on their size.

use std::{collections::BTreeMap, io, io::Read, mem};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::NAME;
use crate::{
    controller::{Report, SaveState},
    model::{ScopeKind, Time},
    state::{Controls, Ledger, Pause, Release, Released, Reset, SavedSteps, SpentDrain, StepFailures, StoredState},
};

const PAUSED_ANNOTATION: &str = "fleetwarden.io/paused";
/// The pauses are an annotation too, so that `pause` works whatever the format version of the data.
const PAUSES_ANNOTATION: &str = "fleetwarden.io/pauses";

const VERSION: &str = "version";
const LEDGER: &str = "ledger.json";
const REPAIRS: &str = "repairs.json";
const REPORT: &str = "report.json";
const RELEASES: &str = "releases.json";
/// The releases that the first release would misread as wider ones, or could not read.
const NARROW_RELEASES: &str = "narrow-releases.json";
const RESETS: &str = "resets.json";
const CONFIG: &str = "config.yaml";
const CONFIG_GZIP: &str = "config.yaml.gz";

/// The most room that the configuration takes, plain or compressed.
const MAX_CONFIG_BYTES: usize = 128 * 1024;
/// Stops a compressed value that someone else wrote from filling the memory.
const MAX_INFLATED_BYTES: u64 = 2 * 1024 * 1024;
/// Node details are dropped from the report to keep the controller's keys within this size.
pub(super) const MAX_CONTROLLER_BYTES: usize = 704 * 1024;

/// The whole ConfigMap, parsed.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub stored: StoredState,
    /// `Ok(None)` until a leader has written one.
    pub report: Result<Option<Report>, String>,
    /// The text of the configuration in force.
    pub config: Option<String>,
}

impl State {
    pub fn parse(map: &ConfigMap) -> Self {
        let readable = check_version(map).is_ok();
        Self {
            stored: Self::parse_stored(map),
            report: parse_key(map, REPORT),
            config: readable.then(|| config_text(map)).flatten(),
        }
    }

    /// Parses only what the core reads, which saves parsing the report on every heartbeat.
    pub fn parse_stored(map: &ConfigMap) -> StoredState {
        // Unreadable releases count as none, so that the brake stays on.
        let releases = |key| parse_key::<Vec<Release>>(map, key).ok().flatten().unwrap_or_default();
        // If the list is unreadable, the annotation no longer repeats it, and so pauses everything.
        let pauses = map.annotations().get(PAUSES_ANNOTATION).and_then(|list| serde_json::from_str(list).ok());
        StoredState {
            version: resource_version(&map.metadata),
            controls: Controls {
                paused: map.annotations().get(PAUSED_ANNOTATION).cloned(),
                pauses: pauses.unwrap_or_default(),
                releases: [RELEASES, NARROW_RELEASES].into_iter().flat_map(releases).collect(),
                resets: parse_key(map, RESETS).ok().flatten().unwrap_or_default(),
            },
            ledger: parse_ledger(map),
        }
    }
}

/// The part of the ledger that has a key of its own. The first release rewrites the ledger's key without the fields that
/// it does not know, so going back for a minute would refill the cap on repairs, end the hold on a step that heals
/// nobody, and repeat every reset. It neither repairs nor resets, so these fields stay true while it runs.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Repairs {
    repairs: Vec<SpentDrain>,
    tried_steps: Vec<SavedSteps>,
    step_failures: Vec<StepFailures>,
    reset_until: Option<Time>,
}

impl Repairs {
    fn swap_with(&mut self, ledger: &mut Ledger) {
        mem::swap(&mut self.repairs, &mut ledger.repairs);
        mem::swap(&mut self.tried_steps, &mut ledger.tried_steps);
        mem::swap(&mut self.step_failures, &mut ledger.step_failures);
        mem::swap(&mut self.reset_until, &mut ledger.reset_until);
    }
}

fn parse_ledger(map: &ConfigMap) -> Result<Ledger, String> {
    let mut ledger = parse_key(map, LEDGER)?.unwrap_or_default();
    if let Some(mut repairs) = parse_key::<Repairs>(map, REPAIRS)? {
        repairs.swap_with(&mut ledger);
    }
    Ok(ledger)
}

/// A configuration's text in the form in which it is stored.
#[derive(Clone, Debug, PartialEq, strum::EnumTryAs)]
pub enum KeptConfig {
    Plain(String),
    Gzip(ByteString),
    /// Too large even when compressed. No earlier text is kept in its place.
    TooLarge,
}

impl KeptConfig {
    pub fn new(text: &str) -> Self {
        if text.len() <= MAX_CONFIG_BYTES {
            return Self::Plain(text.to_owned());
        }
        let mut packed = Vec::new();
        match GzEncoder::new(text.as_bytes(), Compression::default()).read_to_end(&mut packed) {
            Ok(size) if size <= MAX_CONFIG_BYTES => Self::Gzip(ByteString(packed)),
            _ => Self::TooLarge,
        }
    }

    fn size(&self) -> usize {
        self.try_as_plain_ref().map_or(0, String::len) + self.try_as_gzip_ref().map_or(0, |bytes| bytes.0.len())
    }
}

pub(super) fn resource_version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

pub(super) fn controller_patch(save: &SaveState, config: &KeptConfig) -> Value {
    let mut patch = json!({ "data": controller_data(save, config) });
    patch["binaryData"][CONFIG_GZIP] = json!(config.try_as_gzip_ref());
    patch["data"][CONFIG] = json!(config.try_as_plain_ref());
    if save.writes_pauses {
        patch["metadata"]["annotations"] = json!(pause_annotations(&save.controls));
    }
    patch
}

/// Returns the first key that decisions depend on and that the API server did not store as sent.
pub(super) fn altered_key(sent: &Value, stored: &ConfigMap) -> Option<&'static str> {
    let differs =
        |sent: &Value, stored: Option<&String>| sent.as_str().is_some_and(|sent| stored.is_none_or(|it| it != sent));
    let is_altered = |key: &&str| differs(&sent["metadata"]["annotations"][key], stored.annotations().get(*key));
    let mut data = [VERSION, LEDGER, REPAIRS, RELEASES, NARROW_RELEASES, RESETS].into_iter();
    let key = data.find(|key| differs(&sent["data"][key], text(stored, key)));
    key.or_else(|| [PAUSED_ANNOTATION, PAUSES_ANNOTATION].into_iter().find(is_altered))
}

/// `None` removes an annotation.
fn pause_annotations(controls: &Controls) -> BTreeMap<&'static str, Option<String>> {
    let pauses = (!controls.pauses.is_empty()).then(|| to_json(&controls.pauses));
    [(PAUSED_ANNOTATION, controls.paused.clone()), (PAUSES_ANNOTATION, pauses)].into()
}

pub(super) fn direct_pause(pause: &Pause) -> Value {
    json!({"metadata": {"annotations": {PAUSED_ANNOTATION: Pause::note_of(std::slice::from_ref(pause))}}})
}

/// These annotations, with the pauses of `controls` in place of their own.
pub(super) fn with_pauses(mut annotations: BTreeMap<String, String>, controls: &Controls) -> BTreeMap<String, String> {
    for (key, value) in pause_annotations(controls) {
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.to_owned(), value)));
    }
    annotations
}

fn release_keys(releases: &[Release]) -> BTreeMap<&'static str, String> {
    let is_narrow = |release: &&Release| match &release.target {
        Released::Brake(scope) => release.action.is_some() || scope.kind == ScopeKind::Pool,
        Released::Nodes { .. } => true,
    };
    let (narrow, others): (Vec<_>, Vec<_>) = releases.iter().partition(is_narrow);
    [(RELEASES, to_json(&others)), (NARROW_RELEASES, to_json(&narrow))].into()
}

pub(super) fn releases_patch(releases: &[Release]) -> Value {
    json!({ "data": release_keys(releases) })
}

pub(super) fn resets_patch(resets: &[Reset]) -> Value {
    json!({"data": {RESETS: to_json(&resets)}})
}

/// A new ConfigMap, with the controls that the deleted one had.
pub(super) fn restored(save: &SaveState, config: &KeptConfig) -> ConfigMap {
    let mut data = controller_data(save, config);
    data.extend(config.try_as_plain_ref().map(|text| (CONFIG.to_owned(), text.clone())));
    data.extend((!save.controls.resets.is_empty()).then(|| (RESETS.to_owned(), to_json(&save.controls.resets))));
    if !save.controls.releases.is_empty() {
        data.extend(release_keys(&save.controls.releases).into_iter().map(|(key, list)| (key.to_owned(), list)));
    }
    ConfigMap {
        metadata: metadata(&save.controls),
        data: Some(data),
        binary_data: config.try_as_gzip_ref().map(|bytes| [(CONFIG_GZIP.to_owned(), bytes.clone())].into()),
        immutable: None,
    }
}

pub(super) fn only_paused(controls: &Controls) -> ConfigMap {
    ConfigMap { metadata: metadata(controls), ..ConfigMap::default() }
}

fn metadata(controls: &Controls) -> ObjectMeta {
    ObjectMeta {
        name: Some(NAME.to_owned()),
        labels: Some([("app.kubernetes.io/managed-by".to_owned(), "fleetwarden".to_owned())].into()),
        annotations: Some(with_pauses(BTreeMap::new(), controls)).filter(|annotations| !annotations.is_empty()),
        ..ObjectMeta::default()
    }
}

fn controller_data(save: &SaveState, config: &KeptConfig) -> BTreeMap<String, String> {
    let (mut ledger, mut repairs) = (save.ledger.clone(), Repairs::default());
    repairs.swap_with(&mut ledger);
    let (ledger, repairs) = (to_json(&ledger), to_json(&repairs));
    let room = MAX_CONTROLLER_BYTES.saturating_sub(ledger.len() + repairs.len() + config.size());
    let report = report_within(&save.report, room);
    let entries = [(VERSION, Ledger::VERSION.to_string()), (LEDGER, ledger), (REPAIRS, repairs), (REPORT, report)];
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn report_within(report: &Report, room: usize) -> String {
    let text = to_json(report);
    if text.len() <= room || (report.details.is_empty() && report.outlines.is_empty()) {
        return text;
    }
    let mut shorter = report.clone();
    if report.details.is_empty() {
        shorter.outlines.clear();
    }
    shorter.omitted_nodes += shorter.details.split_off(report.details.len() / 2).len();
    report_within(&shorter, room)
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have only string keys")
}

fn text<'a>(map: &'a ConfigMap, key: &str) -> Option<&'a String> {
    map.data.as_ref()?.get(key)
}

/// A ConfigMap that `pause` created has no version key. It is accepted, because it holds no data.
fn check_version(map: &ConfigMap) -> Result<(), String> {
    match text(map, VERSION) {
        Some(version) if *version != Ledger::VERSION.to_string() => Err(format!(
            "ConfigMap {NAME} has format version {version:.20}, and this fleetwarden reads version {}",
            Ledger::VERSION
        )),
        _ => Ok(()),
    }
}

fn parse_key<T: serde::de::DeserializeOwned>(map: &ConfigMap, key: &str) -> Result<Option<T>, String> {
    check_version(map)?;
    let parsed = text(map, key).map(|text| serde_json::from_str(text)).transpose();
    parsed.map_err(|error| format!("{key} of ConfigMap {NAME} cannot be read: {error}"))
}

fn config_text(map: &ConfigMap) -> Option<String> {
    text(map, CONFIG).cloned().or_else(|| {
        let packed = map.binary_data.as_ref()?.get(CONFIG_GZIP)?;
        io::read_to_string(GzDecoder::new(packed.0.as_slice()).take(MAX_INFLATED_BYTES)).ok()
    })
}
