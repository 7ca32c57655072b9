use super::*;

#[test]
fn nothing_is_evicted_before_it_is_on_record() {
    let mut env = about_to_drain(json!({}));
    env.faults.save_error = Some(RequestError::Forbidden.into());
    env.run(seconds(120));
    assert_eq!((env.removed_pods(), env.holds(Action::Taint)), (vec![], vec![Hold::StateUnwritable.into()]));
    env.faults.save_error = None;
    env.run(seconds(40));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_brief_failure_to_write_the_state_delays_only_the_eviction_that_needs_it() {
    let mut env = about_to_drain(json!({}));
    env.faults.save_error = Some(RequestError::ApiError.into());
    env.fail(1..2);
    env.run(seconds(12));
    assert_eq!((env.tainted(), env.removed_pods(), env.count_notices("StateUnwritable")), (vec![0, 1], vec![], 0));
    env.faults.save_error = None;
    env.run(seconds(8));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn an_unwritable_state_holds_once_it_is_refused_or_lasts_and_no_cooldown_follows() {
    for (reason, secs) in [
        (RequestError::Forbidden.into(), 3),
        (WriteError::WriteNotStored.into(), 3),
        (RequestError::ApiError.into(), 40),
    ] {
        let mut env = TestEnv::passive(20, json!({"cooldown": "2m"}));
        env.run(seconds(120));
        env.faults.save_error = Some(reason);
        env.fail(0..1);
        env.run(seconds(secs));
        assert_eq!(env.holds(Action::Taint), [Hold::StateUnwritable.into()], "{reason}");
        env.faults.save_error = None;
        env.run(seconds(9));
        assert_eq!(env.holds(Action::Taint), [], "{reason}");
    }
}

#[test]
fn a_pause_that_the_watch_has_not_shown_still_stops_an_eviction() {
    let mut env = about_to_drain(json!({}));
    env.cluster.edit_controls(|controls| controls.paused = Some("now".into()));
    env.cluster.take_events();
    env.run(seconds(60));
    assert_eq!((env.removed_pods(), env.report().pause_acknowledged), (vec![], Some("now".into())));
}

#[test]
fn deleted_state_is_restored_with_its_pause_and_spent_caps() {
    let mut env = about_to_drain(json!({}));
    env.run(seconds(5));
    env.edit_controls(|controls| controls.paused = Some("now".into()));
    env.delete_state();
    env.run(seconds(1));
    let stored = env.cluster.state.unwrap();
    assert_eq!((stored.controls.paused, stored.ledger.unwrap().drains.len()), (Some("now".into()), 1));
}

#[test]
fn state_that_cannot_be_read_holds_everything_and_is_not_overwritten() {
    let mut env = about_to_drain(json!({}));
    env.cluster.state.as_mut().unwrap().ledger = Err("format 2".into());
    env.restart();
    env.run(seconds(120));
    assert_eq!((env.removed_pods(), env.holds(Action::Evict)), (vec![], vec![Hold::StateUnwritable.into()]));
    assert!(env.cluster.state.unwrap().ledger.is_err());
}

#[test]
fn a_stale_watch_holds_everything_until_a_cooldown_after_it_speaks() {
    let mut env = TestEnv::passive(20, json!({}));
    env.stop_heartbeats(Kind::PodDisruptionBudget);
    env.run(seconds(55));
    env.fail(0..1);
    env.run(seconds(60));
    assert_eq!(
        (env.blocked("n0"), env.report().stale),
        (Some(Hold::StaleWatch.into()), vec![Kind::PodDisruptionBudget])
    );
    env.resume_heartbeats();
    env.run(seconds(5));
    assert_eq!(env.blocked("n0"), Some(Hold::Cooldown.into()));
    env.run(seconds(2));
    assert_eq!(env.tainted(), [0]);
}

#[test]
fn a_gap_in_leadership_between_two_passes_begins_a_cooldown() {
    let mut env = TestEnv::passive(3, json!({}));
    env.send(Input::Leading(Some(env.now())));
    env.send(Input::Leading(Some(env.now() + Duration::from_hours(1))));
    env.run(seconds(4));
    assert_eq!(env.holds(Action::Taint), [Hold::Cooldown.into()]);
}

#[test]
fn a_quiet_fleet_costs_only_a_heartbeat() {
    let mut env = TestEnv::passive(20, json!({}));
    let before = (env.saves, env.notices.len());
    env.run(seconds(200));
    assert_eq!((env.saves - before.0, env.notices.len() - before.1, env.requests.len()), (10, 0, 0));
}

#[test]
fn the_report_that_shows_a_release_is_written_at_once() {
    for wait in [60, 61] {
        let mut env = TestEnv::passive(10, json!({}));
        env.fail(0..5);
        env.run(seconds(wait));
        let release = Release::of_kind(ScopeKind::Fleet, env.now() + minutes(5));
        env.edit_controls(|controls| controls.releases.push(release));
        let now = env.now();
        let report = env.controller_mut().sync(now).save.expect("a write").report;
        assert!(report.taint.holds.is_empty(), "{:?}", report.taint.holds);
    }
}
