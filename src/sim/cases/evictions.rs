use std::sync::Arc;

use super::{
    generate::{budget, workload},
    *,
};
use crate::{
    model::{Ineligible, NodeWait, PodProgress, PodSpec, PodWait, Refusal, RequestError, Toleration},
    pass::Request,
};

fn kills(rig: &Rig, pod: &str) -> usize {
    rig.requests
        .iter()
        .filter(|(_, request)| matches!(request, Request::RemovePod(kill) if &*kill.pod.name == pod))
        .count()
}

/// What the only pod that is left on a node waits for.
fn waits_for(rig: &Rig, node: usize) -> Refusal {
    let [pod] = &rig.explain(node).pods[..] else { panic!("{:?}", rig.explain(node)) };
    pod.state.clone()
}

/// A Deployment `web` with one pod on node 0, and these budgets for it.
fn web_under(budgets: &[(&str, usize)]) -> Rig {
    usual_with(|nodes| {
        let budgets = budgets.iter().map(|(name, allowed)| budget(&"shop".into(), name, "web", 2, *allowed));
        workload("Deployment", "web", &pod_of("web"), &[&nodes[0], &nodes[9]]).into_iter().chain(budgets).collect()
    })
}

#[test]
fn a_node_exempted_just_before_its_turn_loses_no_pod() {
    let mut rig = Rig::usual("");
    rig.fail([3]);
    // The watch has not shown the label by the time that the drain is due.
    rig.run(minutes(11) - seconds(5));
    rig.silence(crate::model::Kind::Node, seconds(30));
    rig.label("node-03", "fleetwarden.io/exempt", Some("true"));
    rig.run(minutes(2));
    assert!(rig.requests.iter().any(|(_, request)| matches!(request, Request::Recheck(_))));
    assert_eq!((rig.drained(), rig.tainted()), (vec![], vec![]));
}

#[test]
fn a_queued_pod_that_is_recreated_on_a_healthy_node_is_spared() {
    let mut rig = usual_with(|nodes| workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3]]));
    rig.intercept = Some(Box::new(|cluster, request| {
        if let Request::RemovePod(kill) = request
            && let Some(pod) = cluster.objects().pod(&kill.pod).filter(|pod| &*pod.name.name == "db-0").cloned()
        {
            cluster.remove_pod(&pod);
        }
        None
    }));
    rig.fail([3]);
    rig.run(minutes(15));
    let namesake = rig.cluster.objects().pod(&ObjectName::new("shop", "db-0")).unwrap();
    assert!(namesake.is_available() && namesake.node != Some(rig.name(3)));
    assert_eq!(kills(&rig, "db-0"), 1);
    assert!(rig.evictions.iter().all(|(_, pod)| &*pod.name.name != "db-0"));
}

#[test]
fn a_budget_that_blocks_one_node_is_named_and_the_next_node_drains() {
    let mut rig = web_under(&[("strict", 0)]);
    rig.fail([0, 1]);
    rig.run(minutes(14));
    assert_eq!((rig.pods_on(0), rig.pods_on(1)), (vec!["web-0"], vec![]));
    let refusal = waits_for(&rig, 0);
    assert!(refusal.reason == PodWait::DisruptionBudget.into() && refusal.to_string().contains("strict"), "{refusal}");
}

#[test]
fn two_budgets_on_one_pod_are_reported_and_not_hammered() {
    let mut rig = web_under(&[("one", 1), ("two", 1)]);
    rig.fail([0]);
    rig.run(minutes(21));
    assert_eq!((rig.pods_on(0), waits_for(&rig, 0).reason), (vec!["web-0"], PodWait::OverlappingBudgets.into()));
    assert!(kills(&rig, "web-0") <= 10);
    rig.cluster.delete(budget(&"shop".into(), "two", "web", 2, 1));
    rig.run(minutes(6));
    assert_eq!(rig.pods_on(0), Vec::<&str>::new());
}

#[test]
fn a_webhook_that_denies_three_evictions_is_quoted_and_the_drain_finishes() {
    let mut rig = web_under(&[]);
    let mut denials = 0..3;
    rig.intercept = Some(Box::new(move |_, request| match request {
        Request::RemovePod(kill) if &*kill.pod.name == "web-0" => {
            denials.next().map(|_| refused(RequestError::WebhookDenied.into(), "backup running"))
        }
        _ => None,
    }));
    rig.fail([0]);
    rig.run(minutes(15));
    assert!(rig.notices.iter().any(|notice| notice.message.contains("backup running")), "{:#?}", rig.notices);
    assert_eq!((kills(&rig, "web-0"), rig.pods_on(0)), (4, vec![]));
}

#[test]
fn a_pod_whose_eviction_was_denied_is_not_deleted_by_the_next_leader() {
    let mut rig = web_under(&[]);
    rig.intercept = Some(Box::new(|_, request| {
        matches!(request, Request::RemovePod(_))
            .then(|| refused(Reason::RequestError(RequestError::WebhookDenied), "backup running"))
    }));
    rig.fail([0]);
    rig.run(minutes(12));
    let denied = kills(&rig, "web-0");
    rig.configure(|config| config.agents[0].evict.as_mut().unwrap().method = crate::model::Method::Delete);
    rig.restart();
    rig.run(minutes(3));
    assert!(denied > 0 && kills(&rig, "web-0") > denied, "the checker has judged requests of both leaders");
}

#[test]
fn nothing_is_evicted_while_node_patches_are_denied() {
    let mut rig = Rig::usual("");
    rig.intercept = Some(Box::new(|_, request| {
        matches!(request, Request::SetTaints(_)).then(|| refused(Reason::RequestError(RequestError::Forbidden), "RBAC"))
    }));
    rig.fail([3]);
    rig.run(minutes(20));
    assert_eq!((rig.drained(), rig.blocked(3)), (vec![], Some(NodeWait::TaintWriteFailed.into())));
}

#[test]
fn a_deployment_that_tolerates_every_taint_is_skipped_and_explained() {
    let mut spec = PodSpec::default();
    spec.placement.tolerations.push(Toleration::default());
    let template = Pod { spec: Arc::new(spec), ..pod_of("web") };
    let mut rig = usual_with(|nodes| workload("Deployment", "web", &template, &[&nodes[3]]));
    rig.fail([3]);
    rig.run(minutes(20));
    assert_eq!((rig.pods_on(3), kills(&rig, "web-0")), (vec!["web-0"], 0));
    let (fleet, config) = (rig.leader().unwrap().fleet(), rig.config());
    let pod = fleet.pod(&ObjectName::new("shop", "web-0")).unwrap();
    let pass = crate::pass::Pass { config, fleet, now: rig.now() };
    let verdict = crate::eviction::eligibility::for_health(pod, &config.agents[0], pass);
    assert_eq!(verdict.unwrap_err().reason, Ineligible::ToleratesTaint.into());
}

#[test]
fn pods_that_stay_terminating_on_fifty_nodes_are_reported_and_other_drains_go_on() {
    let config =
        format!("syncPeriod: 5s\nevict: {{nodesPerSecond: 1}}\narbiter: {{maxMigrating: 20}}\n{BUILT_IN_CONFIG}");
    let steps = "[hangPods: {}, fail: {nodes: 50}, fail: {at: 6m, nodes: 5}]";
    let record = played(600, &config, &format!("{{duration: 20m, steps: {steps}}}"));
    assert_eq!(record.totals.nodes_drained, 55);
    let stuck: Vec<_> = record.blocked_pods.iter().map(|blocked| (blocked.reason, blocked.pods)).collect();
    assert_eq!(stuck, [(PodProgress::Stuck.into(), record.totals.pods_evicted)]);
}

/// Node 0 fails, with six pods of a workload that may lose one every five minutes.
fn paced_workload() -> Rig {
    let config = format!("arbiter: {{workloadInterval: 5m}}\nsyncPeriod: 500ms\n{BUILT_IN_CONFIG}");
    let config = config.replace("evict: {}", "evict: {after: 0s, pods: {namespaces: [shop], selector: workload=web}}");
    let mut rig = Rig::running(20, 2, &config, |nodes| workload("Deployment", "web", &pod_of("web"), &[&nodes[0]; 6]));
    rig.fail([0]);
    rig
}

#[test]
fn the_workload_interval_holds_when_the_watch_is_faster_than_the_reply() {
    let mut rig = paced_workload();
    rig.faults.slow_kill_replies = true;
    rig.run(minutes(5));
    assert_eq!(rig.evictions.len(), 1);
}

#[test]
fn the_workload_interval_holds_after_a_crash_just_after_an_eviction() {
    let mut rig = paced_workload();
    rig.run(seconds(59));
    while rig.evictions.is_empty() && rig.now() < EPOCH + minutes(5) {
        rig.run(std::time::Duration::from_millis(1));
    }
    rig.restart();
    rig.run(minutes(4));
    assert_eq!(rig.evictions.len(), 1);
}
