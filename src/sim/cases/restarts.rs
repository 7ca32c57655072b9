use super::*;
use crate::model::{Hold, NodeWait};

#[test]
fn queued_evictions_are_not_sent_after_a_pause_and_a_restart() {
    let mut rig = Rig::usual("");
    rig.fail([0, 1]);
    rig.run(minutes(11) - seconds(2));
    rig.set_paused(true);
    rig.run(seconds(30));
    rig.restart();
    rig.run(minutes(10));
    assert_eq!((rig.drained(), rig.blocked(0)), (vec![], Some(Hold::Paused.into())));
    rig.set_paused(false);
    rig.run(minutes(1));
    assert_eq!(rig.drained(), [0, 1]);
}

#[test]
fn a_restart_late_in_a_countdown_keeps_the_deadline() {
    let mut rig = Rig::usual("");
    rig.fail([3]);
    rig.run(minutes(8));
    rig.restart();
    rig.run(minutes(4));
    let [(tainted, true)] = rig.taint_history(3)[..] else { panic!("{:?}", rig.taints) };
    assert!((minutes(10) - seconds(1)..minutes(10) + seconds(5)).contains(&rig.evictions[0].0.since(tainted)));
}

#[test]
fn a_restart_under_the_brake_keeps_the_hold_and_the_spent_cap() {
    let mut rig = Rig::usual("");
    rig.fail([0, 1]);
    rig.run(minutes(13));
    rig.fail(2..12);
    rig.run(minutes(1));
    rig.restart();
    rig.run(minutes(5));
    assert_eq!((rig.tainted(), rig.blocked(2)), (vec![0, 1], Some(Hold::FleetDisrupted.into())));
    rig.heal(3..12);
    rig.run(minutes(15));
    assert_eq!(
        (rig.tainted(), rig.drained(), rig.blocked(2)),
        (vec![0, 1, 2], vec![0, 1], Some(NodeWait::HourlyCap.into()))
    );
}

#[test]
fn a_restart_just_after_an_outage_heals_does_not_end_the_hold_early() {
    let first_taint = |restart: bool| {
        let mut rig = Rig::usual("");
        rig.fail(0..12);
        rig.run(minutes(5));
        rig.heal(1..12);
        restart.then(|| rig.restart());
        rig.run(minutes(5));
        rig.taint_history(0)[0].0
    };
    assert!(first_taint(true) >= first_taint(false));
}

#[test]
fn a_leader_whose_renewals_hang_stops_writing_before_its_lease_expires() {
    let mut rig = Rig::usual("");
    rig.fail([3]);
    rig.run(seconds(49));
    rig.faults.renewals_hang_until = rig.now() + minutes(5);
    rig.run(minutes(4));
    assert_eq!((rig.ever_tainted(), rig.blocked(3)), (vec![], Some(Hold::NotLeader.into())));
    rig.run(minutes(4));
    assert_eq!(rig.tainted(), [3]);
}

#[test]
fn the_cluster_goes_on_replacing_pods_while_the_controller_is_down() {
    let mut rig = Rig::usual("");
    rig.fail([3]);
    rig.run(minutes(2));
    rig.crash();
    let before = rig.pods_on(3).len();
    rig.cluster.remove_node("node-04");
    rig.run(minutes(20));
    let serving = rig.cluster.objects().pods_in(&"team-0".into()).filter(|pod| pod.is_available()).count();
    assert_eq!((serving, rig.pods_on(3).len(), rig.tainted()), (40, before, vec![3]));
}
