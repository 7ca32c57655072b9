use std::time::Duration;

use super::{format::MAX_CONTROLLER_BYTES, *};
use crate::{
    model::{ObjectName, PodProgress},
    state::{Controls, Ledger, SavedEviction, Scope, ScopeKind},
};

fn sample() -> ConfigMap {
    serde_saphyr::from_str(include_str!("version-1.yaml")).unwrap()
}

fn sample_with(key: &str, value: &str) -> State {
    let mut map = sample();
    map.data.as_mut().unwrap().insert(key.into(), value.into());
    State::parse(&map)
}

fn sample_save() -> SaveState {
    let State { stored, report, .. } = State::parse(&sample());
    let (ledger, report) = (stored.ledger.unwrap(), report.unwrap().unwrap());
    SaveState { version: None, controls: stored.controls, restores_pause: false, ledger, report }
}

fn release(name: &str, until: i64) -> Release {
    let scope = Scope { kind: ScopeKind::Domain, name: name.into() };
    Release { scope, until: Time::from_secs(until), reason: "known".into() }
}

#[test]
fn a_stored_version_1_state_is_read_whole() {
    let SaveState { controls, ledger, report, .. } = sample_save();
    assert_eq!(controls.paused.as_deref(), Some("kernel upgrade"));
    assert_eq!(controls.releases[0].scope.to_string(), "domain/zone-a");
    assert_eq!(ledger.drains[0].at.to_string(), "2026-03-01T11:50:00.25Z");
    assert_eq!(ledger.in_flight[0].pod, ObjectName::new("shop", "web-0"));
    assert!(!ledger.in_flight[0].deletes && ledger.refused.is_empty() && ledger.refused_created_until.is_none());
    assert_eq!(&*ledger.paced[0].workload, "uid-3");
    assert_eq!(ledger.brakes[0].recovery_wait, Duration::from_secs(30));
    assert_eq!(ledger.relapses[0].count, 2);
    assert_eq!((report.evict.cap_limit, report.scopes[0].failing, report.omitted_nodes), (Some(2), 4, 3));
    assert_eq!(report.details[0].pods[0].state.reason, PodProgress::Stuck.into());
    let state = State::parse(&sample());
    assert_eq!(state.stored.version, 4711);
    assert!(state.config.unwrap().contains("kube-system/cilium"));
}

#[test]
fn a_later_format_is_an_error_and_still_pauses() {
    let state = sample_with("version", "2");
    assert!(state.stored.ledger.unwrap_err().contains("format version 2"));
    assert!(state.report.is_err());
    assert_eq!(state.config, None);
    assert_eq!(state.stored.controls, Controls { paused: Some("kernel upgrade".into()), releases: vec![] });
}

#[test]
fn a_damaged_ledger_is_an_error_and_damaged_releases_release_nothing() {
    assert!(sample_with("ledger.json", "{").stored.ledger.unwrap_err().contains("ledger.json"));
    let stored = sample_with("releases.json", "[{").stored;
    assert!(stored.ledger.is_ok() && stored.controls.releases.is_empty());
}

#[test]
fn a_state_that_only_pauses_has_an_empty_ledger() {
    let state = State::parse(&format::only_paused("why"));
    assert_eq!((state.stored.ledger, state.report), (Ok(Ledger::default()), Ok(None)));
    assert_eq!(state.stored.controls.paused.as_deref(), Some("why"));
}

#[test]
fn the_largest_state_stays_bounded_and_keeps_its_ledger_and_configuration() {
    let text: String = (0..26_000).map(|line| format!("# line {line:05} of a very long explanation\n")).collect();
    assert!(text.len() > 1_000_000);
    let mut save = sample_save();
    let flight = SavedEviction {
        pod: ObjectName::new("shop", "p".repeat(200)),
        uid: "uid".into(),
        workload: None,
        deletes: false,
    };
    save.ledger.in_flight = vec![flight; 2000];
    save.report.details = vec![save.report.details[0].clone(); 750];

    let map = format::restored(&save, &KeptConfig::new(&text));
    let plain: usize = map.data.iter().flatten().map(|(_, value)| value.len()).sum();
    let binary: usize = map.binary_data.iter().flatten().map(|(_, value)| value.0.len()).sum();
    assert!(plain + binary <= MAX_CONTROLLER_BYTES);

    let state = State::parse(&map);
    let report = state.report.unwrap().unwrap();
    assert!(report.details.len() < 750);
    assert_eq!(report.details.len() + report.omitted_nodes, 753);
    assert_eq!((state.stored.ledger, state.stored.controls), (Ok(save.ledger), save.controls));
    assert_eq!(state.config, Some(text));
}

#[test]
fn a_configuration_that_does_not_fit_removes_the_earlier_one() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..300_000).map(|_| random.alphanumeric()).collect();
    let patch = format::controller_patch(&sample_save(), &KeptConfig::new(&noise));
    assert_eq!(patch.pointer("/data/config.yaml"), Some(&Value::Null));
    assert_eq!(patch.pointer("/binaryData/config.yaml.gz"), Some(&Value::Null));
}

#[test]
fn a_release_replaces_its_scope_and_prunes_the_expired() {
    let before = vec![release("a", 50), release("b", 200), release("c", 300)];
    let after = with_release(before, &release("b", 150), Time::from_secs(100)).unwrap();
    assert_eq!(after, [release("c", 300), release("b", 150)]);
}

#[test]
fn releases_are_bounded_in_number_and_length() {
    let now = Time::from_secs(0);
    let full = (0..MAX_RELEASES).map(|index| release(&index.to_string(), 9)).collect();
    assert!(matches!(with_release(full, &release("more", 9), now), Err(StateError::TooManyReleases)));
    let long = release(&"x".repeat(MAX_TEXT_BYTES + 1), 9);
    assert!(matches!(with_release(vec![], &long, now), Err(StateError::TextTooLong)));
}
