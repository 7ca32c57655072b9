//! From one step to the next, and what is remembered of them.

use super::*;

const STEPS: [&str; 2] = ["reboot", "cloud"];

#[test]
fn only_a_reported_failure_ends_a_step_before_its_timeout() {
    use Behaviour::*;
    for (behaviour, is_early) in [(Fails, true), (Hangs, false), (Lies, false), (Bricks, false), (Works, false)] {
        let mut env = fleet(&STEPS, json!({}));
        env.set_repairer(0, behaviour);
        env.fail([0]);
        env.run_until(|env| env.is_cordoned(0));
        env.run_until(|env| env.remedies.len() == 2 || !env.is_cordoned(0));
        assert_eq!(env.remedies_on(0), STEPS, "{behaviour:?}");
        assert_eq!(env.remedies[1].0.since(env.remedies[0].0) < minutes(5), is_early, "{behaviour:?}");
        assert_eq!((env.count_notices("RepairStepFailed"), env.cluster.repairers.objects.len()), (1, 0));
    }
}

#[test]
fn a_medik8s_remediator_is_told_of_the_timeout_before_its_object_goes() {
    let mut env = fleet(&["fence"], json!({}));
    env.set_repairer(0, Behaviour::Hangs);
    env.fail([0]);
    env.run_until(|env| env.cluster.repairers.objects.values().any(|object| object.is_timed_out));
    env.run_until(|env| env.cluster.repairers.objects.is_empty());
}

#[test]
fn a_node_with_no_step_left_stays_tainted_holds_no_slot_and_needs_a_person_until_a_reset() {
    let mut env = fleet(&STEPS, json!({}));
    env.fail([0]);
    env.run_until(|env| env.next_step(0) == Some(Next::NeedsPerson));
    env.delete_state();
    env.restart();
    env.run(minutes(10));
    let report = env.report();
    assert_eq!((env.tainted(), env.is_cordoned(0), env.remedies_on(0)), (vec![0], false, STEPS.to_vec()));
    assert_eq!((report.queue(Action::Repair).cap_used, report.agents[0].repair.as_ref().unwrap().need_person), (0, 1));
    assert!(env.count_notices("NeedsPerson") > 0);

    env.reset_node(&env.name(0));
    env.run_until(|env| env.remedies.len() == 3);
    assert_eq!(env.remedies_on(0)[2], "reboot");
}

#[test]
fn a_relapse_within_a_day_resumes_at_the_next_step_even_under_a_new_leader() {
    for (hours, expected) in [(23, "cloud"), (25, "reboot")] {
        let mut env = fleet(&STEPS, json!({}));
        env.fail_until(0, "reboot");
        env.run_until_healed();
        env.run(seconds(20));
        env.crash();
        env.run(minutes(hours * 60));
        env.start_replica();
        env.run(seconds(30));
        env.fail([0]);
        env.run_until(|env| env.remedies.len() == 2);
        assert_eq!(env.remedies_on(0), ["reboot", expected]);
    }
}

#[test]
fn a_step_that_fails_on_three_nodes_in_a_row_is_held_and_never_skipped_until_a_reset() {
    let mut env = fleet(&STEPS, json!({}));
    for node in 0..3 {
        env.fail_until(node, "cloud");
        env.run_until_healed();
    }
    env.restart();
    env.fail([3]);
    env.run(minutes(10));
    assert_eq!((env.blocked(3), env.remedies_on(3)), (Some(RepairWait::StepHeld.into()), vec![]));
    assert_eq!(env.report().agents[0].repair.as_ref().unwrap().held_steps, ["reboot".into()]);

    env.reset(ResetTarget::Agent { agent: "cni".into() });
    env.run_until(|env| env.remedies_on(3) == ["reboot"]);
}

#[test]
fn one_healed_node_ends_a_row_of_failures() {
    let mut env = fleet(&STEPS, json!({}));
    for (node, cure) in ["cloud", "cloud", "reboot", "cloud", "cloud"].into_iter().enumerate() {
        env.fail_until(node, cure);
        env.run_until_healed();
    }
    assert_eq!(env.count_notices("StepHeld"), 0);
}

#[test]
fn a_node_that_is_lost_long_after_a_step_gets_no_further_one() {
    let mut env = fleet(&STEPS, json!({}));
    env.fail([0]);
    env.run_until(|env| !env.remedies.is_empty());
    env.set_paused(true);
    env.run(minutes(10));
    env.cluster.set_reachable(&env.name(0), false);
    env.set_paused(false);
    env.run(minutes(2));
    assert_eq!((env.remedies_on(0), env.blocked(0)), (vec!["reboot"], Some(NodeWait::Unreachable.into())));
}
