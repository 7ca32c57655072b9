//! Disables one safeguard at a time, to show that the checker notices.

use super::*;
use crate::tests::chaos::convergence::no_marks_are_left;

/// The violation that `play` ends in. With the safeguard in place, it must end in none.
fn caught(disabled: Safeguard, changes: Value, play: fn(&mut TestEnv) -> Result<(), Violation>) -> Violation {
    let [with, without] = [None, Some(disabled)].map(|disabled| {
        let mut env = fleet(&["reboot"], changes.clone());
        env.faults.disabled_safeguard = disabled;
        env.configure(|_| {});
        play(&mut env)
    });
    assert_eq!(with, Ok(()));
    without.expect_err("the checker notices")
}

#[test]
fn the_checker_catches_a_step_beside_a_workload() {
    let violation = caught(Safeguard::RecheckOfWorkloads, json!({}), |env| {
        env.pause(Pause { action: Some(Action::Repair), ..Pause::default() });
        env.fail([0]);
        env.run(minutes(1));
        env.silence(Kind::Pod, seconds(40));
        env.add_bound_pod(&env.name(0));
        env.resume(None);
        env.try_run(seconds(30))
    });
    assert!(violation.promise == 8 && violation.what.contains("workload's pod"), "{violation}");
}

#[test]
fn the_checker_catches_a_step_that_takes_effect_twice() {
    let violation = caught(Safeguard::StableName, json!({}), |env| {
        // The leader dies before it hears that the step was sent, so the next one sends it again.
        env.faults.crash_after_step = true;
        env.set_repairer(0, Behaviour::Hangs);
        env.fail([0]);
        env.run_until(|env| env.replicas() == 0);
        env.start_replica();
        env.try_run(minutes(2))
    });
    assert!(violation.promise == 9 && violation.what.contains("twice"), "{violation}");
}

#[test]
fn the_checker_catches_a_mark_that_is_left() {
    let violation = caught(Safeguard::Undo, json!({}), |env| {
        env.fail_until(0, "reboot");
        env.try_run(minutes(6)).and_then(|()| no_marks_are_left(env))
    });
    assert!(violation.promise == 9 && violation.what.contains("marks are left"), "{violation}");
}

#[test]
fn the_checker_catches_a_limit_on_repairs_that_is_ignored() {
    let cases = [
        (json!({"windows": [{"from": "23:00", "to": "23:01"}]}), "Fleet is outside its windows"),
        (json!({"dryRun": true}), "Fleet is in dry run"),
        (json!({"maxNodes": 1, "maxNodesPerHour": 9}), "others; the cap of Fleet"),
        (json!({"maxNodes": 9, "maxNodesPerHour": 1}), "within an hour; the cap of Fleet"),
    ];
    let loosen = |config: &mut Config| config.repair = with_steps(&[], json!({})).repair;
    for (mut limits, words) in cases {
        limits["nodesPerSecond"] = 100.into();
        let violation = caught(Safeguard::Setting(loosen), json!({"repair": limits}), |env| {
            (0..2).try_for_each(|node| {
                env.fail([node]);
                env.try_run(minutes(1))
            })
        });
        assert!(violation.promise == 1 && violation.what.contains(words), "{violation}");
    }
}
