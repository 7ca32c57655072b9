use super::*;

#[test]
fn queued_evictions_are_not_sent_after_a_pause_and_a_restart() {
    let mut env = TestEnv::with_defaults("");
    env.fail([0, 1]);
    env.run(minutes(11) - seconds(2));
    env.set_paused(true);
    env.run(seconds(30));
    env.restart();
    env.run(minutes(10));
    assert_eq!((env.drained(), env.blocked(0)), (vec![], Some(Hold::Paused.into())));
    env.set_paused(false);
    env.run(minutes(1));
    assert_eq!(env.drained(), [0, 1]);
}

#[test]
fn a_restart_late_in_a_countdown_keeps_the_deadline() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(minutes(8));
    env.restart();
    env.run(minutes(4));
    let tainted = env.tainted_once_at(3);
    assert!((minutes(10) - seconds(1)..minutes(10) + seconds(5)).contains(&env.evictions[0].0.since(tainted)));
}

#[test]
fn a_restart_under_the_brake_keeps_the_hold_and_the_spent_cap() {
    let mut env = TestEnv::with_defaults("");
    env.fail([0, 1]);
    env.run(minutes(13));
    env.fail(2..12);
    env.run(minutes(1));
    env.restart();
    env.run(minutes(5));
    assert_eq!((env.tainted(), env.blocked(2)), (vec![0, 1], Some(Hold::FleetDisrupted.into())));
    env.heal(3..12);
    env.run(minutes(15));
    assert_eq!(
        (env.tainted(), env.drained(), env.blocked(2)),
        (vec![0, 1, 2], vec![0, 1], Some(NodeWait::HourlyCap.into()))
    );
}

#[test]
fn a_restart_just_after_an_outage_heals_does_not_end_the_hold_early() {
    let first_taint = |restart: bool| {
        let mut env = TestEnv::with_defaults("");
        env.fail(0..12);
        env.run(minutes(5));
        env.heal(1..12);
        restart.then(|| env.restart());
        env.run(minutes(5));
        env.taint_history(0)[0].0
    };
    assert!(first_taint(true) >= first_taint(false));
}

#[test]
fn a_leader_whose_renewals_hang_stops_writing_before_its_lease_expires() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(seconds(49));
    env.faults.renewals_hang_until = env.now() + minutes(5);
    env.run(minutes(4));
    assert_eq!((env.ever_tainted(), env.blocked(3)), (vec![], Some(Hold::NotLeader.into())));
    env.run(minutes(4));
    assert_eq!(env.tainted(), [3]);
}

#[test]
fn the_cluster_goes_on_replacing_pods_while_the_controller_is_down() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(minutes(2));
    env.crash();
    let before = env.pods_on(3).len();
    env.cluster.remove_node("node-04");
    env.run(minutes(20));
    let serving = env.cluster.objects().pods_in(&"team-0".into()).filter(|pod| pod.is_available()).count();
    assert_eq!((serving, env.pods_on(3).len(), env.tainted()), (40, before, vec![3]));
}
