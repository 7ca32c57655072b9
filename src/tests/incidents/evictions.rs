use super::*;
use crate::sim::generate::{budget, workload};

fn attempts_on(env: &TestEnv, pod: &str) -> usize {
    env.removed_pods().into_iter().filter(|name| *name == pod).count()
}

/// What the only pod that is left on a node waits for.
fn waits_for(env: &TestEnv, node: usize) -> Refusal {
    let [pod] = &env.explain(node).pods[..] else { panic!("{:?}", env.explain(node)) };
    pod.state.clone()
}

/// A Deployment `web` with one pod on node 0, and these budgets for it.
fn web_under(budgets: &[(&str, usize)]) -> TestEnv {
    defaults_with(|nodes| {
        let budgets = budgets.iter().map(|(name, allowed)| budget(&"shop".into(), name, "web", 2, *allowed));
        workload("Deployment", "web", &pod_of("web"), &[&nodes[0], &nodes[9]]).into_iter().chain(budgets).collect()
    })
}

#[test]
fn a_node_exempted_just_before_its_turn_loses_no_pod() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    // The watch has not shown the label by the time that the drain is due.
    env.run(minutes(11) - seconds(5));
    env.silence(Kind::Node, seconds(30));
    env.label("node-03", "fleetwarden.io/exempt", Some("true"));
    env.run(minutes(2));
    assert!(env.requests.iter().any(|(_, request)| matches!(request, Request::Recheck(_))));
    assert_eq!((env.drained(), env.tainted()), (vec![], vec![]));
}

#[test]
fn a_queued_pod_that_is_recreated_on_a_healthy_node_is_spared() {
    let mut env = defaults_with(|nodes| workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3]]));
    env.intercept(|cluster, request| {
        if let Request::RemovePod(removal) = request
            && let Some(pod) = cluster.objects().pod(&removal.pod).filter(|pod| &*pod.name.name == "db-0").cloned()
        {
            cluster.remove_pod(&pod);
        }
        None
    });
    env.fail([3]);
    env.run(minutes(15));
    let namesake = env.cluster.objects().pod(&ObjectName::new("shop", "db-0")).unwrap();
    assert!(namesake.is_available() && namesake.node != Some(env.name(3)));
    assert_eq!(attempts_on(&env, "db-0"), 1);
    assert!(env.evictions.iter().all(|(_, pod)| &*pod.name.name != "db-0"));
}

#[test]
fn a_budget_that_blocks_one_node_is_named_and_the_next_node_drains() {
    let mut env = web_under(&[("strict", 0)]);
    env.fail([0, 1]);
    env.run(minutes(14));
    assert_eq!((env.pods_on(0), env.pods_on(1)), (vec!["web-0"], vec![]));
    let refusal = waits_for(&env, 0);
    assert!(refusal.reason == PodWait::DisruptionBudget.into() && refusal.to_string().contains("strict"), "{refusal}");
}

#[test]
fn two_budgets_on_one_pod_are_reported_and_not_hammered() {
    let mut env = web_under(&[("one", 1), ("two", 1)]);
    env.fail([0]);
    env.run(minutes(21));
    assert_eq!((env.pods_on(0), waits_for(&env, 0).reason), (vec!["web-0"], PodWait::OverlappingBudgets.into()));
    assert!(attempts_on(&env, "web-0") <= 10);
    env.cluster.delete(budget(&"shop".into(), "two", "web", 2, 1));
    env.run(minutes(6));
    assert_eq!(env.pods_on(0), Vec::<&str>::new());
}

#[test]
fn a_webhook_that_denies_three_evictions_is_quoted_and_the_drain_finishes() {
    let mut env = web_under(&[]);
    let mut denials = 0..3;
    env.answer(refused(RequestError::WebhookDenied.because("backup running")), move |request| {
        matches!(request, Request::RemovePod(removal) if &*removal.pod.name == "web-0") && denials.next().is_some()
    });
    env.fail([0]);
    env.run(minutes(15));
    assert!(env.notices.iter().any(|notice| notice.message.contains("backup running")), "{:#?}", env.notices);
    assert_eq!((attempts_on(&env, "web-0"), env.pods_on(0)), (4, vec![]));
}

#[test]
fn a_pod_whose_eviction_was_denied_is_not_deleted_by_the_next_leader() {
    let mut env = web_under(&[]);
    let denial = refused(RequestError::WebhookDenied.because("backup running"));
    env.answer(denial, |request| matches!(request, Request::RemovePod(_)));
    env.fail([0]);
    env.run(minutes(12));
    let denied = attempts_on(&env, "web-0");
    env.configure(|config| config.agents[0].evict.as_mut().unwrap().method = Method::Delete);
    env.restart();
    env.run(minutes(3));
    assert!(denied > 0 && attempts_on(&env, "web-0") > denied, "the checker has seen requests of both leaders");
}

#[test]
fn nothing_is_evicted_while_node_patches_are_denied() {
    let mut env = TestEnv::with_defaults("");
    env.answer(refused(RequestError::Forbidden.because("RBAC")), |request| matches!(request, Request::SetTaints(_)));
    env.fail([3]);
    env.run(minutes(20));
    assert_eq!((env.drained(), env.blocked(3)), (vec![], Some(WriteError::TaintWriteFailed.into())));
}

#[test]
fn a_deployment_that_tolerates_every_taint_is_skipped_and_explained() {
    let mut spec = PodSpec::default();
    spec.placement.tolerations.push(Toleration::default());
    let template = Pod { spec: Arc::new(spec), ..pod_of("web") };
    let mut env = defaults_with(|nodes| workload("Deployment", "web", &template, &[&nodes[3]]));
    env.fail([3]);
    env.run(minutes(20));
    assert_eq!((env.pods_on(3), attempts_on(&env, "web-0")), (vec!["web-0"], 0));
    let (fleet, config) = (env.controller().fleet(), env.config());
    let pod = fleet.pod(&ObjectName::new("shop", "web-0")).unwrap();
    let pass = Pass { config, fleet, now: env.now() };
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
fn paced_workload() -> TestEnv {
    let config = format!("arbiter: {{workloadInterval: 5m}}\nsyncPeriod: 500ms\n{BUILT_IN_CONFIG}");
    let config = config.replace("evict: {}", "evict: {after: 0s, pods: {namespaces: [shop], selector: workload=web}}");
    let mut env =
        TestEnv::generated(20, 2, &config, |nodes| workload("Deployment", "web", &pod_of("web"), &[&nodes[0]; 6]));
    env.fail([0]);
    env
}

#[test]
fn the_workload_interval_holds_when_the_watch_is_faster_than_the_reply() {
    let mut env = paced_workload();
    env.faults.slow_removal_replies = true;
    env.run(minutes(5));
    assert_eq!(env.evictions.len(), 1);
}

#[test]
fn the_workload_interval_holds_after_a_crash_just_after_an_eviction() {
    let mut env = paced_workload();
    env.run(seconds(59));
    while env.evictions.is_empty() && env.now() < EPOCH + minutes(5) {
        env.run(Duration::from_millis(1));
    }
    env.restart();
    env.run(minutes(4));
    assert_eq!(env.evictions.len(), 1);
}
