use std::time::Duration;

use serde_json::json;

use super::rig::*;
use crate::{controller::Input, model::*};

fn about_to_drain() -> Rig {
    let mut rig = Rig::new(20, json!({}));
    rig.deploy("web", &["n0"]);
    rig.fail(0..1);
    rig.run(29);
    rig
}

#[test]
fn nothing_is_evicted_before_it_is_on_record() {
    let mut rig = about_to_drain();
    rig.saves_fail = Some(RequestError::Forbidden.into());
    rig.run(120);
    assert_eq!((rig.killed(), rig.holds(Action::Taint)), (vec![], vec![Hold::StateUnwritable.into()]));
    rig.saves_fail = None;
    rig.run(40);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_brief_failure_to_write_the_state_delays_only_the_eviction_that_needs_it() {
    let mut rig = about_to_drain();
    rig.saves_fail = Some(RequestError::ApiError.into());
    rig.fail(1..2);
    rig.run(12);
    assert_eq!((rig.tainted(), rig.killed(), rig.said("StateUnwritable")), (vec!["n0", "n1"], vec![], 0));
    rig.saves_fail = None;
    rig.run(8);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn an_unwritable_state_holds_once_it_is_refused_or_lasts_and_no_cooldown_follows() {
    for (reason, seconds) in
        [(RequestError::Forbidden.into(), 3), (NodeWait::WriteNotStored.into(), 3), (RequestError::ApiError.into(), 40)]
    {
        let mut rig = Rig::new(20, json!({"cooldown": "2m"}));
        rig.run(120);
        rig.saves_fail = Some(reason);
        rig.fail(0..1);
        rig.run(seconds);
        assert_eq!(rig.holds(Action::Taint), [Hold::StateUnwritable.into()], "{reason}");
        rig.saves_fail = None;
        rig.run(9);
        assert_eq!(rig.holds(Action::Taint), [], "{reason}");
    }
}

#[test]
fn a_pause_that_the_watch_has_not_shown_still_stops_an_eviction() {
    let mut rig = about_to_drain();
    rig.edit_state(|state| state.controls.paused = Some("now".into()));
    rig.run(60);
    assert_eq!((rig.killed(), rig.report().pause_acknowledged), (vec![], Some("now".into())));
}

#[test]
fn deleted_state_is_restored_with_its_pause_and_spent_caps() {
    let mut rig = about_to_drain();
    rig.run(5);
    rig.control(|controls| controls.paused = Some("now".into()));
    rig.stored = None;
    rig.send(Input::State(None));
    rig.run(1);
    let stored = rig.stored.unwrap();
    assert_eq!((stored.controls.paused, stored.ledger.unwrap().drains.len()), (Some("now".into()), 1));
}

#[test]
fn state_that_cannot_be_read_holds_everything_and_is_not_overwritten() {
    let mut rig = about_to_drain();
    rig.edit_state(|state| state.ledger = Err("format 2".into()));
    rig.restart();
    rig.run(120);
    assert_eq!((rig.killed(), rig.holds(Action::Evict)), (vec![], vec![Hold::StateUnwritable.into()]));
    assert!(rig.stored.unwrap().ledger.is_err());
}

#[test]
fn a_stale_watch_holds_everything_until_a_cooldown_after_it_speaks() {
    let mut rig = Rig::new(20, json!({}));
    rig.silent = Some(Kind::PodDisruptionBudget);
    rig.run(55);
    rig.fail(0..1);
    rig.run(60);
    assert_eq!(
        (rig.blocked("n0"), rig.report().stale),
        (Some(Hold::StaleWatch.into()), vec![Kind::PodDisruptionBudget])
    );
    rig.silent = None;
    rig.run(5);
    assert_eq!(rig.blocked("n0"), Some(Hold::Cooldown.into()));
    rig.run(2);
    assert_eq!(rig.tainted(), ["n0"]);
}

#[test]
fn a_lapse_of_leadership_between_two_passes_begins_a_cooldown() {
    let mut rig = Rig::new(3, json!({}));
    rig.send(Input::Leading(Some(rig.now)));
    rig.send(Input::Leading(Some(rig.now + Duration::from_hours(1))));
    rig.run(4);
    assert_eq!(rig.holds(Action::Taint), [Hold::Cooldown.into()]);
}

#[test]
fn a_quiet_fleet_costs_only_a_heartbeat() {
    let mut rig = Rig::new(20, json!({}));
    let before = (rig.saves, rig.notices.len());
    rig.run(200);
    assert_eq!((rig.saves - before.0, rig.notices.len() - before.1, rig.requests.len()), (10, 0, 0));
}

#[test]
fn the_report_that_shows_a_release_is_written_at_once() {
    use crate::state::{Release, Scope, ScopeKind};
    for wait in [60, 61] {
        let mut rig = Rig::new(10, json!({}));
        rig.fail(0..5);
        rig.run(wait);
        let scope = Scope { kind: ScopeKind::Fleet, name: "".into() };
        let release = Release { scope, until: rig.now + std::time::Duration::from_mins(5), reason: "test".into() };
        rig.control(|controls| controls.releases.push(release));
        let report = rig.controller.sync(rig.now).save.expect("a write").report;
        assert!(report.taint.holds.is_empty(), "{:?}", report.taint.holds);
    }
}
