//! One step, from its sending to the removal of its marks.

use super::*;

fn is_step(request: &Request) -> bool {
    matches!(request, Request::Repair(it) if it.op.is_step())
}

#[test]
fn each_kind_of_step_heals_the_node_and_leaves_no_mark() {
    for name in ["reboot", "fence", "cloud", "hand-over"] {
        let mut env = fleet(&[name], json!({}));
        env.fail_until(0, name);
        env.run_until(|env| !env.remedies.is_empty());
        assert_eq!((env.is_cordoned(0), env.evictions.len()), (true, 2), "{name}");
        env.run_until(TestEnv::is_clean);
        assert_eq!(env.remedies_on(0), [name]);
        for reason in ["Repairing", "RepairStepSent", "Repaired", "Uncordoned"] {
            assert_eq!(env.count_notices(reason), 1, "{name}: {reason}");
        }
    }
}

#[test]
fn a_node_is_deleted_only_if_a_finalizer_will_replace_it_and_then_counts_as_healed() {
    let mut env = fleet(&["replace"], json!({}));
    let old = env.node(&env.name(0));
    env.edit_node(&old.name, |node| node.finalizers.clear());
    env.fail([0]);
    env.run(minutes(3));
    assert_eq!((env.blocked(0), env.is_cordoned(0)), (Some(RepairWait::NoFinalizer.into()), false));

    env.edit_node(&old.name, |node| node.finalizers = vec!["karpenter.sh/termination".into()]);
    env.run_until(|env| env.node(&old.name).uid != old.uid);
    env.run(seconds(5));
    assert_eq!((env.count_notices("Repaired"), env.is_clean()), (1, true));
}

#[test]
fn a_label_gets_its_earlier_value_back() {
    let mut env = fleet(&["cloud"], json!({}));
    env.label(&env.name(0), "example.com/repair", Some("no"));
    env.fail_until(0, "cloud");
    env.run_until(|env| env.count_notices("Uncordoned") == 1);
    assert_eq!(env.node(&env.name(0)).labels.get("example.com/repair"), Some("no"));
}

#[test]
fn a_node_that_our_reboot_made_unreachable_is_still_under_repair() {
    let second = json!({"name": "csi", "daemonSet": "system/csi", "taint": {"after": "10s"}, "evict": {"after": "0s"}});
    let mut env = fleet(&["reboot"], json!({"second": second}));
    env.fail_until(0, "reboot");
    env.run_until(|env| env.node(&env.name(0)).is_unreachable());
    env.restart();
    env.run(seconds(40));
    assert_eq!(env.next_step(0), Some(Next::Repairing));
    let of_csi = env.report().scopes.into_iter().filter(|it| it.scope == Scope::agent(&"csi".into()));
    assert_eq!(of_csi.map(|it| it.failing).max(), Some(0));
    env.run_until(TestEnv::is_clean);
    assert!(env.taints.iter().all(|(_, _, key, _)| &**key == "fleetwarden.io/cni"), "{:?}", env.taints);
}

#[test]
fn the_cordon_stays_while_a_reboot_may_still_be_on_its_way() {
    let mut env = fleet(&["reboot"], json!({}));
    env.set_repairer(0, Behaviour::Hangs);
    env.fail([0]);
    env.run_until(|env| !env.remedies.is_empty());
    env.heal([0]);
    env.run(minutes(4));
    assert_eq!((env.tainted(), env.is_cordoned(0)), (vec![], true));
    env.run(minutes(2));
    assert!(env.is_clean());
}

#[test]
fn a_step_that_would_be_refused_costs_no_cordon_and_never_escalates() {
    let mut env = fleet(&["reboot", "cloud"], json!({}));
    env.answer(
        refused(RequestError::Forbidden.because("no right")),
        |request| matches!(request, Request::Repair(it) if matches!(it.op, RepairOp::Probe(_))),
    );
    env.fail([0]);
    env.run(minutes(30));
    assert_eq!((env.blocked(0), env.is_cordoned(0)), (Some(RepairWait::StepNotSent.into()), false));
    assert_eq!(env.remedies, []);
}

#[test]
fn a_step_that_is_refused_after_its_dry_run_is_retried_and_gives_up_its_slot_in_time() {
    let mut env = fleet(&["reboot", "cloud"], json!({}));
    env.answer(refused(RequestError::WebhookDenied.because("not now")), is_step);
    env.fail([0]);
    env.run(minutes(10));
    assert_eq!(
        (env.blocked(0), env.report().queue(Action::Repair).cap_used),
        (Some(RepairWait::StepNotSent.into()), 1)
    );
    env.run(minutes(10));
    assert_eq!((env.is_cordoned(0), env.report().queue(Action::Repair).cap_used), (false, 0));
    env.interceptor = None;
    env.run_until(|env| !env.remedies.is_empty());
    assert_eq!(env.remedies_on(0), ["reboot"]);
}

#[test]
fn marks_go_when_the_agent_leaves_the_configuration_and_even_under_a_pause() {
    for name in ["reboot", "cloud", "hand-over"] {
        let mut env = fleet(&[name], json!({}));
        env.set_repairer(0, Behaviour::Hangs);
        env.fail([0]);
        env.run_until(|env| !env.remedies.is_empty());
        env.set_paused(true);
        env.configure(|config| config.agents.clear());
        env.run_until(TestEnv::is_clean);
    }
}

#[test]
fn a_record_that_cannot_be_read_is_left_alone_and_stops_the_repair() {
    let mut env = fleet(&["reboot"], json!({}));
    let record = (crate::model::repair::RepairRecord::ANNOTATION.into(), "{\"current\": 7}".into());
    env.edit_node(&env.name(0), |node| node.annotations = vec![record]);
    env.fail([0]);
    env.run(minutes(3));
    assert_eq!((env.blocked(0), env.remedies.len()), (Some(RepairWait::RepairWriteFailed.into()), 0));
}

#[test]
fn an_object_is_withdrawn_from_a_node_that_is_exempt_or_healthy_and_uncordoned() {
    for is_exempt in [true, false] {
        let mut env = fleet(&["reboot"], json!({}));
        env.set_repairer(0, Behaviour::Hangs);
        env.fail([0]);
        env.run_until(|env| !env.remedies.is_empty());
        if is_exempt {
            env.label(&env.name(0), "fleetwarden.io/exempt", Some("true"));
        } else {
            env.heal([0]);
            env.edit_node(&env.name(0), |node| node.unschedulable = false);
        }
        env.run(minutes(1));
        assert!(env.cluster.repairers.objects.is_empty());
    }
}

#[test]
fn a_mark_that_cannot_be_removed_is_reported_and_gives_up_its_slot() {
    let mut env = fleet(&["reboot"], json!({"repair": {"nodesPerSecond": 1, "maxNodes": 1, "maxNodesPerHour": 9}}));
    env.answer(
        refused(RequestError::Forbidden.because("no right")),
        |request| matches!(request, Request::Repair(it) if matches!(it.op, RepairOp::Undo(_))),
    );
    env.fail_until(0, "reboot");
    env.run(minutes(6));
    assert_eq!(env.report().blocked[0].reason, RepairWait::RepairWriteFailed.into());
    env.fail([1]);
    env.run_until(|env| env.remedies_on(1) == ["reboot"]);
    env.configure(|config| config.agents[0].name = "renamed".into());
    env.run(minutes(1));
    assert!(env.report().blocked.iter().any(|it| it.reason == RepairWait::RepairWriteFailed.into()));
}
