mod stored;

use std::time::Duration;

use super::{
    controls::{with_pause, with_release},
    format::MAX_CONTROLLER_BYTES,
    *,
};
use crate::{
    model::{Action, ObjectName, PodProgress, Scope, ScopeKind, Time},
    state::{Controls, Ledger, Release, Released, SavedEviction},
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
    SaveState { version: None, controls: stored.controls, writes_pauses: false, ledger, report }
}

fn release(name: &str, until: i64) -> Release {
    Release::of(Released::Brake(Scope::new(ScopeKind::Domain, name)), Time::from_secs(until))
}

fn pause(id: Option<&str>, reason: &str) -> Pause {
    Pause { id: id.map(Into::into), reason: reason.into(), at: Some(Time::from_secs(60)), ..Pause::default() }
}

fn paused_by(pauses: Vec<Pause>) -> Controls {
    let mut controls = Controls::default();
    controls.set_pauses(pauses);
    controls
}

#[test]
fn a_stored_version_1_state_is_read_whole() {
    let SaveState { controls, ledger, report, .. } = sample_save();
    assert_eq!(controls.paused.as_deref(), Some("kernel upgrade"));
    assert_eq!(controls.releases[0].target.to_string(), "domain/zone-a");
    assert_eq!(ledger.drains[0].at.to_string(), "2026-03-01T11:50:00.25Z");
    assert_eq!(ledger.in_flight[0].pod, ObjectName::new("shop", "web-0"));
    assert!(!ledger.in_flight[0].deletes && ledger.refused.is_empty() && ledger.refused_created_until.is_none());
    assert_eq!(ledger.paced[0].workload, "uid-3".into());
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
    assert_eq!(state.stored.controls, Controls { paused: Some("kernel upgrade".into()), ..Controls::default() });
}

#[test]
fn a_damaged_ledger_is_an_error_and_damaged_releases_release_nothing() {
    assert!(sample_with("ledger.json", "{").stored.ledger.unwrap_err().contains("ledger.json"));
    assert!(sample_with("repairs.json", "{").stored.ledger.unwrap_err().contains("repairs.json"));
    let stored = sample_with("releases.json", "[{").stored;
    assert!(stored.ledger.is_ok() && stored.controls.releases.is_empty());
}

#[test]
fn a_state_that_only_pauses_has_an_empty_ledger() {
    let controls = paused_by(vec![pause(None, "why")]);
    let state = State::parse(&format::only_paused(&controls));
    assert_eq!((state.stored.ledger, state.report), (Ok(Ledger::default()), Ok(None)));
    assert_eq!(state.stored.controls, controls);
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
fn a_release_replaces_the_one_for_its_scope_and_action() {
    let for_taints = Release { action: Some(Action::Taint), ..release("b", 250) };
    let before = vec![release("b", 200), for_taints.clone(), release("c", 300)];
    let after = with_release(before, Some(&release("b", 150))).unwrap();
    assert_eq!(after, [for_taints, release("c", 300), release("b", 150)]);
}

#[test]
fn releases_are_bounded_in_number_and_length() {
    let full = (0..MAX_RELEASES).map(|index| release(&index.to_string(), 9)).collect();
    assert!(matches!(with_release(full, Some(&release("more", 9))), Err(StateError::TooManyReleases)));
    let long = release(&"x".repeat(Pause::MAX_REASON_BYTES + 1), 9);
    assert!(matches!(with_release(vec![], Some(&long)), Err(StateError::TextTooLong)));
}

#[test]
fn the_first_release_finds_only_the_releases_that_it_reads_rightly() {
    let until = Time::from_secs(9);
    let releases = vec![
        release("a", 9),
        Release { action: Some(Action::Taint), ..release("b", 9) },
        Release::of(Released::Brake(Scope::pool(&"gpu".into())), until),
        Release::of(Released::Nodes { nodes: "rack in (1,2),!spare".parse().unwrap() }, until),
    ];
    let mut save = sample_save();
    save.controls.releases.clone_from(&releases);
    let map = format::restored(&save, &KeptConfig::TooLarge);
    let expected = r#"[{"scope":"domain","name":"a","until":"1970-01-01T00:00:09Z","reason":"a test"}]"#;
    assert_eq!(map.data.as_ref().unwrap()["releases.json"], expected);
    assert_eq!(State::parse(&map).stored.controls.releases, releases);
}

#[test]
fn past_repairs_and_resets_outlast_the_first_releases_rewrite_of_the_ledger() {
    let (mut save, at) = (sample_save(), "2026-03-01T11:55:00Z");
    let repairs: Ledger = serde_json::from_value(json!({
        "repairs": [{"node": "uid-1", "agents": ["cni"], "at": at}],
        "triedSteps": [{"node": "uid-1", "tried": [{"at": at, "agent": "cni", "handler": 1, "step": "reboot"}]}],
        "stepFailures": [{"agent": "cni", "handler": 1, "step": "reboot", "nodes": ["uid-1"], "clearedAt": at}],
        "resetUntil": at,
    }))
    .unwrap();
    save.ledger = repairs.clone();
    let mut map = format::restored(&save, &KeptConfig::TooLarge);
    map.data.as_mut().unwrap().insert("ledger.json".into(), "{}".into());
    assert_eq!(State::parse(&map).stored.ledger, Ok(repairs));
}

#[test]
fn the_first_release_sees_every_kind_of_pause_and_every_reason() {
    let narrow = Pause { action: Some(Action::Evict), until: Some(Time::from_secs(99)), ..pause(Some("ci"), "deploy") };
    let map = format::only_paused(&paused_by(vec![narrow, pause(None, "INC-1")]));
    let expected = "1970-01-01T00:01:00Z: deploy; 1970-01-01T00:01:00Z: INC-1";
    assert_eq!(map.metadata.annotations.unwrap()["fleetwarden.io/paused"], expected);
}

#[test]
fn the_first_releases_pause_and_resume_leave_a_named_pause_alone() {
    let both = paused_by(vec![pause(Some("ci"), "deploy"), pause(None, "INC-1")]);
    let reasons = |paused: Option<&str>| {
        let controls = Controls { paused: paused.map(Into::into), ..both.clone() };
        controls.all_pauses().into_iter().map(|pause| pause.reason).collect::<Vec<_>>()
    };
    assert_eq!(reasons(Some("by hand")), ["deploy", "INC-1", "by hand"]);
    assert_eq!(reasons(None), ["deploy"]);
}

#[test]
fn a_damaged_list_of_pauses_pauses_everything() {
    let mut map = format::only_paused(&paused_by(vec![Pause { action: Some(Action::Taint), ..pause(None, "why") }]));
    map.metadata.annotations.as_mut().unwrap().insert("fleetwarden.io/pauses".into(), "[{".into());
    assert!(State::parse(&map).stored.controls.all_pauses()[0].is_plain());
}

#[test]
fn a_pause_replaces_its_namesake_and_no_other() {
    let before = vec![pause(Some("ci"), "first"), pause(None, "INC-1")];
    let after = with_pause(with_pause(before, &pause(Some("ci"), "second")).unwrap(), &pause(None, "INC-2")).unwrap();
    assert_eq!(after, [pause(None, "INC-1"), pause(Some("ci"), "second"), pause(None, "INC-2")]);
}

#[test]
fn pauses_are_bounded_yet_a_plain_one_is_never_refused_and_the_first_reason_stays() {
    let mut pauses: Vec<_> = (0..MAX_NARROW_PAUSES).map(|index| pause(Some(&index.to_string()), "why")).collect();
    assert!(matches!(with_pause(pauses.clone(), &pause(Some("more"), "why")), Err(StateError::TooManyPauses)));
    for index in 0..100 {
        pauses = with_pause(pauses, &pause(None, &index.to_string())).unwrap();
    }
    let plain: Vec<_> = pauses.iter().filter(|pause| pause.is_plain()).map(|pause| &*pause.reason).collect();
    assert_eq!(plain, ["0", "93", "94", "95", "96", "97", "98", "99"]);
}
