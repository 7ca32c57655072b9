//! Which kinds are watched, and what happens when the store goes back in time.

use serde_json::{Value, json};

use super::rig::*;
use crate::{
    controller::{Input, Need},
    model::*,
};

const CUSTOM: Kind = Kind::CustomNodeResource;

fn katalyst() -> Value {
    json!({"agent": {"taint": {"target": "CustomNodeResource", "qosLevel": "shared_cores"}}})
}

fn need(rig: &Rig) -> Need {
    rig.controller.watch_plan().custom_nodes
}

#[test]
fn a_kind_that_went_back_in_time_holds_everything_until_a_cooldown_after_its_new_list() {
    let mut rig = Rig::new(10, json!({}));
    rig.fail(0..1);
    rig.send(Input::Rewound(Kind::Pod));
    rig.run(30);
    assert_eq!((rig.blocked("n0"), rig.controller.is_synced()), (Some(Hold::StaleWatch.into()), true));
    rig.send(Input::Watched(Change::Listed(Kind::Pod)));
    rig.run(4);
    assert_eq!(rig.blocked("n0"), Some(Hold::Cooldown.into()));
    rig.run(3);
    assert_eq!(rig.tainted(), ["n0"]);
}

#[test]
fn a_restored_state_ends_no_pause_whether_the_watch_or_a_write_finds_it() {
    for watch_notices in [true, false] {
        let mut rig = Rig::new(10, json!({}));
        let backup = rig.stored.clone();
        rig.control(|controls| controls.paused = Some("restoring".into()));
        rig.run(5);
        rig.stored = backup;
        if watch_notices {
            rig.send(Input::Rewound(Kind::State));
            rig.send(Input::State(rig.stored.clone()));
        }
        rig.run(25);
        assert_eq!(rig.stored.as_ref().unwrap().controls.paused.as_deref(), Some("restoring"));
        assert_eq!(rig.controller.watch_plan().restores, u64::from(!watch_notices));
        assert_eq!(rig.holds(Action::Taint).contains(&Hold::StaleWatch.into()), !watch_notices);
        rig.control(|controls| controls.paused = None);
        rig.run(1);
        assert!(!rig.holds(Action::Taint).contains(&Hold::Paused.into()));
    }
}

#[test]
fn custom_node_resources_are_required_only_while_an_agent_targets_them() {
    let mut rig = Rig::new(10, json!({}));
    assert_eq!(need(&rig), Need::None);
    rig.send(Input::Unwatched(CUSTOM));
    rig.fail(0..1);
    rig.run(120);
    assert_eq!((rig.tainted(), rig.report().stale, need(&rig)), (vec!["n0"], vec![], Need::None));

    rig.send(Input::Configured(config(katalyst())));
    rig.run(1);
    assert_eq!((need(&rig), rig.report().stale, rig.controller.is_synced()), (Need::Required, vec![CUSTOM], true));
    rig.send(Input::Watched(Change::Listed(CUSTOM)));
    rig.run(10);
    assert_eq!(rig.holds(Action::Taint), []);
}

#[test]
fn custom_node_resources_are_watched_until_our_last_taint_is_off_and_again_by_each_leader() {
    let mut rig = Rig::new(10, katalyst());
    rig.put(Object::CustomNodeResource(CustomNodeResource { name: "n0".into(), ..Default::default() }));
    rig.fail(0..1);
    rig.run(15);
    rig.send(Input::Configured(config(json!({"agent": null}))));
    assert_eq!(need(&rig), Need::IfAllowed);
    rig.run(2);
    assert_eq!((rig.controller.fleet().custom_node("n0").unwrap().taints.len(), need(&rig)), (0, Need::None));

    rig.send(Input::Unwatched(CUSTOM));
    assert_eq!((rig.controller.fleet().custom_node("n0"), need(&rig)), (None, Need::None));
    rig.send(Input::Leading(None));
    rig.send(Input::Leading(Some(rig.now + std::time::Duration::from_secs(10))));
    assert_eq!(need(&rig), Need::IfAllowed);
}
