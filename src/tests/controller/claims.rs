//! Nodes that other systems remove, upgrade, reboot or park.

use std::ops::Range;

use super::*;
use crate::model::claim::Claim;

const AUTOSCALER: &str = "ToBeDeletedByClusterAutoscaler";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

fn taint(key: &str, value: &str) -> Taint {
    Taint::new(key, value, TaintEffect::NoSchedule)
}

fn edit(env: &mut TestEnv, nodes: Range<usize>, change: impl Fn(&mut Node)) {
    nodes.for_each(|index| env.edit_node(&format!("n{index}"), &change));
}

fn claim(node: &mut Node) {
    node.taints.push(taint(AUTOSCALER, ""));
}

fn cordon(node: &mut Node) {
    node.unschedulable = true;
}

fn held_scopes(env: &TestEnv) -> Vec<String> {
    let held = env.report().scopes.into_iter().filter(|it| it.held && it.action == Action::Taint);
    held.map(|it| it.scope.to_string()).collect()
}

#[test]
fn each_systems_mark_claims_a_node_and_its_hints_do_not() {
    let tainted = |key, value| Node { taints: vec![taint(key, value)], ..Node::default() };
    let labelled = |key, value| Node { labels: label(key, value), ..Node::default() };
    let annotated = |pairs: &[(&str, &str)]| Node {
        annotations: pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect(),
        ..Node::default()
    };
    let no_balancers = labelled("node.kubernetes.io/exclude-from-external-load-balancers", "true");
    let (current, desired) = (Node::MACHINE_CONFIG_CURRENT, Node::MACHINE_CONFIG_DESIRED);
    for (node, system) in [
        (tainted(AUTOSCALER, "1700000000"), Some("cluster-autoscaler")),
        (tainted("DeletionCandidateOfClusterAutoscaler", "1700000000"), None),
        (tainted("karpenter.sh/disrupted", ""), Some("Karpenter")),
        (tainted("eks.amazonaws.com/nodegroup", "unschedulable"), Some("EKS")),
        (tainted("eks.amazonaws.com/nodegroup", "batch"), None),
        (tainted(SHUTDOWN, ""), None),
        (Node { unschedulable: true, ..no_balancers.clone() }, Some("EKS")),
        (no_balancers, None),
        (annotated(&[(Node::KURED_REBOOT, "2026-01-01T00:00:00Z")]), Some("kured")),
        (annotated(&[(Node::MACHINE_CONFIG_STATE, "Working")]), Some("OpenShift")),
        (annotated(&[(current, "a"), (desired, "b")]), Some("OpenShift")),
        (annotated(&[(current, "a"), (desired, "a"), (Node::MACHINE_CONFIG_STATE, "Done")]), None),
        (labelled("nvidia.com/gpu-driver-upgrade-state", "pod-restart-required"), Some("gpu-operator")),
        (labelled("nvidia.com/gpu-driver-upgrade-state", "upgrade-required"), None),
        (labelled("nvidia.com/gpu-driver-upgrade-state", "upgrade-failed"), None),
        (Node { shutting_down: true, ..Node::default() }, Some("kubelet")),
    ] {
        assert_eq!(Claim::of(&node).map(|claim| claim.system), system, "{node:?}");
    }
}

#[test]
fn a_scale_down_brakes_nothing_and_its_nodes_are_left_alone_across_a_restart() {
    let mut env = TestEnv::passive(8, json!({}));
    edit(&mut env, 0..3, claim);
    env.fail(0..3);
    env.run(seconds(5));
    env.restart();
    env.fail(3..4);
    env.run(seconds(20));
    assert_eq!((env.tainted(), held_scopes(&env)), (vec![3], vec![]));
    let refusal = env.agent("n0").unwrap().next.unwrap().blocked.unwrap();
    assert_eq!(refusal, NodeWait::Claimed.because("cluster-autoscaler, by ToBeDeletedByClusterAutoscaler"));
    let claimed = &env.report().claimed[0];
    assert_eq!((&*claimed.system, claimed.nodes), ("cluster-autoscaler", 3));
}

#[test]
fn a_claim_stops_a_drain_even_if_only_the_live_read_shows_it() {
    for is_watched in [true, false] {
        let mut env = web_on_failing_node(10, json!({}));
        env.run(seconds(15));
        let mut node = env.node("n0");
        claim(&mut node);
        if is_watched {
            env.put(Object::Node(node))
        } else {
            env.unwatched.push(Object::Node(node))
        }
        env.run(seconds(120));
        assert_eq!((env.removed_pods(), env.tainted()), (vec![], vec![0]));
    }
}

#[test]
fn nodes_that_were_cordoned_first_hold_only_each_other() {
    let mut env = TestEnv::passive(8, json!({}));
    edit(&mut env, 0..3, cordon);
    env.fail(0..4);
    env.run(seconds(20));
    assert_eq!((env.tainted(), held_scopes(&env)), (vec![3], vec!["domain/cordoned".into()]));
    assert_eq!(env.blocked("n0"), Some(NodeWait::DomainDisrupted.into()));

    // The uncordon comes before `recoverAfter` has passed.
    env.heal(0..3);
    edit(&mut env, 0..3, |node| node.unschedulable = false);
    env.run(seconds(60));
    assert_eq!((env.count_notices("FleetDisrupted"), held_scopes(&env)), (0, vec![]));
}

#[test]
fn cordoned_nodes_still_hold_each_other_after_a_restart_under_a_brake() {
    let mut env = TestEnv::passive(40, json!({}));
    edit(&mut env, 0..3, cordon);
    env.fail(20..40);
    env.run(seconds(20));
    env.restart();
    env.run(seconds(20));
    env.heal(20..40);
    env.run(seconds(100));
    env.fail(0..3);
    env.run(seconds(20));
    assert_eq!((env.ever_tainted(), held_scopes(&env)), (vec![], vec!["domain/cordoned".into()]));
}

#[test]
fn an_agent_that_fails_on_all_its_cordoned_nodes_is_held_among_many_other_cordoned_ones() {
    let logs = json!({"name": "logs", "condition": {"type": "Ready", "healthy": "True"}, "taint": {}});
    let mut env = TestEnv::passive(40, json!({"agent": {"nodeSelector": "gpu"}, "second": logs}));
    edit(&mut env, 0..8, |node| node.labels = label("gpu", ""));
    edit(&mut env, 5..40, cordon);
    env.fail(5..8);
    env.run(seconds(20));
    assert_eq!((env.tainted(), held_scopes(&env)), (vec![], vec!["domain/cordoned/cni".into()]));
}

#[test]
fn cordoning_a_few_sick_nodes_does_not_hold_their_drains() {
    let mut env = TestEnv::passive(40, json!({}));
    env.deploy("web", &["n0"]);
    env.fail(0..3);
    edit(&mut env, 0..3, cordon);
    env.run(seconds(35));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn marking_the_nodes_of_an_outage_never_ends_its_hold() {
    for mark in [claim, cordon] {
        let mut env = TestEnv::passive(10, json!({}));
        env.fail(0..4);
        env.run(seconds(5));
        // The taint's time would suggest to a new leader that the mark came first.
        let early = Taint { time_added: Some(LONG_AGO), ..taint("node.kubernetes.io/unschedulable", "") };
        edit(&mut env, 0..3, |node| (mark(node), node.taints.push(early.clone())).0);
        env.run(seconds(100));
        env.restart();
        env.run(seconds(100));
        assert_eq!(env.blocked("n3"), Some(Hold::FleetDisrupted.into()));

        env.heal(0..3);
        env.run(seconds(31));
        env.fail(0..3);
        env.run(seconds(100));
        assert_eq!(env.blocked("n3"), Some(Hold::FleetDisrupted.into()), "a relapse under the same mark counts too");
    }
}

#[test]
fn a_restart_in_a_crash_loops_ready_moment_excuses_no_node_of_an_outage() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..3);
    edit(&mut env, 0..3, cordon);
    env.run(seconds(20));
    env.set_ready("n0", true);
    env.restart();
    env.fail(0..1);
    env.run(seconds(900));
    assert_eq!((env.tainted(), env.blocked("n1")), (vec![], Some(Hold::FleetDisrupted.into())));
}

#[test]
fn claiming_a_small_zones_last_healthy_node_does_not_end_its_hold() {
    let mut env = TestEnv::passive(20, json!({}));
    edit(&mut env, 0..3, |node| node.labels = label("topology.kubernetes.io/zone", "a"));
    env.fail(0..2);
    edit(&mut env, 2..3, claim);
    env.run(seconds(100));
    assert_eq!((env.tainted(), held_scopes(&env)), (vec![], vec!["domain/a".into()]));
}

#[test]
fn a_failure_that_outlasts_its_claim_counts_from_then_on() {
    let mut env = TestEnv::passive(10, json!({}));
    edit(&mut env, 0..3, claim);
    env.fail(0..3);
    env.run(seconds(60));
    edit(&mut env, 0..3, |node| node.taints.clear());
    env.run(seconds(60));
    assert_eq!((env.tainted(), env.blocked("n0")), (vec![], Some(Hold::FleetDisrupted.into())));
}

#[test]
fn a_first_leader_excuses_a_failure_only_if_the_cordon_shows_an_earlier_time() {
    for (time_added, tainted) in [(Some(LONG_AGO), vec![3]), (None, vec![])] {
        let mut env = TestEnv::passive(8, json!({}));
        let added = Taint { time_added, ..taint("node.kubernetes.io/unschedulable", "") };
        edit(&mut env, 0..3, |node| (node.unschedulable, node.taints) = (true, vec![added.clone()]));
        env.fail(0..4);
        env.delete_state();
        env.restart();
        env.run(seconds(60));
        assert_eq!(env.tainted(), tainted);
    }
}

#[test]
fn nodes_that_were_shut_down_an_hour_ago_count_nowhere_and_merely_unreachable_ones_always_count() {
    for is_shut_down in [true, false] {
        let mut env = TestEnv::passive(10, json!({"syncPeriod": "10s"}));
        let since = Some(env.now());
        edit(&mut env, 0..5, |node| {
            node.conditions[0] = Condition::new("Ready", Status::Unknown, since);
            node.taints.extend(is_shut_down.then(|| taint(SHUTDOWN, "")));
        });
        env.fail(5..6);
        env.run(seconds(3590));
        assert_eq!(env.blocked("n5"), Some(Hold::FleetDisrupted.into()));
        env.run(seconds(60));
        let report = env.report();
        let found = (env.tainted(), report.nodes, report.parked_nodes, report.agents[0].failing, report.details.len());
        assert_eq!(found, if is_shut_down { (vec![5], 5, 5, 1, 1) } else { (vec![], 10, 0, 6, 6) });
    }
}

#[test]
fn a_failing_node_that_is_deleted_leaves_no_trace() {
    let mut env = web_on_failing_node(10, json!({}));
    env.run(seconds(200));
    assert_eq!(env.state_of("web-0"), Some(PodProgress::Stuck.into()));
    edit(&mut env, 0..1, |node| node.deleting = true);
    let traces = |env: &mut TestEnv| {
        env.run(seconds(30));
        let report = env.report();
        (
            report.nodes,
            report.agents[0].failing,
            report.details.len() + report.blocked.len() + report.blocked_pods.len(),
        )
    };
    assert_eq!(traces(&mut env), (9, 0, 0));
    env.delete(Object::Node(env.node("n0")));
    assert_eq!(traces(&mut env), (9, 0, 0));

    // This one has no taint, so passes skip it while it is being deleted.
    env.fail(1..2);
    edit(&mut env, 1..2, |node| node.deleting = true);
    assert_eq!(traces(&mut env), (8, 0, 0));
    env.delete(Object::Node(env.node("n1")));
    assert_eq!(traces(&mut env), (8, 0, 0));
}
