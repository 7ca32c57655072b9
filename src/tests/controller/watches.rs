//! Which kinds are watched, and what happens when the store goes back in time.

use super::*;
use crate::controller::Need;

const CUSTOM: Kind = Kind::CustomNodeResource;

fn katalyst() -> Value {
    json!({"agent": {"taint": {"target": "CustomNodeResource", "qosLevel": "shared_cores"}}})
}

fn need(env: &TestEnv) -> Need {
    env.controller().watch_plan().need(Kind::CustomNodeResource)
}

#[test]
fn a_kind_that_went_back_in_time_holds_everything_until_a_cooldown_after_its_new_list() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..1);
    env.send(Input::Rewound(Kind::Pod));
    env.run(seconds(30));
    assert_eq!((env.blocked("n0"), env.controller().is_synced()), (Some(Hold::StaleWatch.into()), true));
    env.send(Input::Watched(Change::Listed(Kind::Pod)));
    env.run(seconds(4));
    assert_eq!(env.blocked("n0"), Some(Hold::Cooldown.into()));
    env.run(seconds(3));
    assert_eq!(env.tainted(), [0]);
}

#[test]
fn a_restored_state_ends_no_pause_whether_the_watch_or_a_write_finds_it() {
    for watch_notices in [true, false] {
        let mut env = TestEnv::passive(10, json!({}));
        let backup = env.cluster.state.clone();
        env.edit_controls(|controls| controls.paused = Some("restoring".into()));
        env.run(seconds(5));
        env.cluster.state = backup;
        if watch_notices {
            env.send(Input::Rewound(Kind::State));
            env.send(Input::State(env.cluster.state.clone()));
        }
        env.run(seconds(25));
        assert_eq!(env.cluster.state.as_ref().unwrap().controls.paused.as_deref(), Some("restoring"));
        assert_eq!(env.controller().watch_plan().restores, u64::from(!watch_notices));
        assert_eq!(env.holds(Action::Taint).contains(&Hold::StaleWatch.into()), !watch_notices);
        env.edit_controls(|controls| controls.paused = None);
        env.run(seconds(1));
        assert!(!env.holds(Action::Taint).contains(&Hold::Paused.into()));
    }
}

#[test]
fn custom_node_resources_are_required_only_while_an_agent_targets_them() {
    let mut env = TestEnv::passive(10, json!({}));
    assert_eq!(need(&env), Need::None);
    env.send(Input::Unwatched(CUSTOM));
    env.fail(0..1);
    env.run(seconds(120));
    assert_eq!((env.tainted(), env.report().stale, need(&env)), (vec![0], vec![], Need::None));

    env.reconfigure(katalyst());
    env.run(seconds(1));
    assert_eq!((need(&env), env.report().stale, env.controller().is_synced()), (Need::Required, vec![CUSTOM], true));
    env.send(Input::Watched(Change::Listed(CUSTOM)));
    env.run(seconds(10));
    assert_eq!(env.holds(Action::Taint), []);
}

#[test]
fn custom_node_resources_are_watched_until_our_last_taint_is_off_and_again_by_each_leader() {
    let mut env = TestEnv::passive(10, katalyst());
    env.put(Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), ..Default::default() }));
    env.fail(0..1);
    env.run(seconds(15));
    env.reconfigure(json!({"agent": null}));
    assert_eq!(need(&env), Need::IfAllowed);
    env.run(seconds(2));
    assert_eq!((env.controller().fleet().custom_node("n0").unwrap().taints.len(), need(&env)), (0, Need::None));

    env.send(Input::Unwatched(CUSTOM));
    assert_eq!((env.controller().fleet().custom_node("n0"), need(&env)), (None, Need::None));
    env.send(Input::Leading(None));
    env.send(Input::Leading(Some(env.now() + seconds(10))));
    assert_eq!(need(&env), Need::IfAllowed);
}

#[test]
fn an_evicted_pod_keeps_its_slot_while_a_stale_watch_has_not_shown_it_terminating() {
    let mut env = web_on_failing_node(20, json!({"staleAfter": "15s", "arbiter": {"maxMigrating": 1}}));
    env.deploy("db", &["n0"]);
    env.answer(Outcome::Done, |request| matches!(request, Request::RemovePod(_)));
    env.run(seconds(31));
    env.stop_heartbeats(Kind::Pod);
    env.run(seconds(40));
    let deletion = Deletion { deadline: env.now() + minutes(1), grace_seconds: 100 };
    env.edit_pod("db-0", |pod| pod.deletion = Some(deletion));
    env.resume_heartbeats();
    env.run(seconds(30));
    assert_eq!(env.removed_pods(), ["db-0"]);
}
