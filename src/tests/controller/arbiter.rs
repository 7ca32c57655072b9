use super::*;

/// Node `n0` starts draining 30 s from now.
fn sick(arbiter: Value) -> TestEnv {
    let mut env = TestEnv::passive(20, json!({"arbiter": arbiter}));
    env.fail(0..1);
    env
}

fn unlimited() -> Value {
    json!({"maxMigratingPerNode": "unlimited", "maxMigratingPerWorkload": "unlimited", "maxUnavailablePerWorkload": "unlimited"})
}

/// Pods `0` to `9` in rank order; `running` pods of each Job are already in flight elsewhere.
fn order_with(jobs: &[(&str, &[i32], usize)]) -> String {
    let mut env = sick(unlimited());
    env.put(workload("StatefulSet", "web", 10, None));
    for (job, _, running) in jobs {
        env.put(workload("Job", job, 10, None));
        for name in (0..*running).map(|index| format!("{job}{index}")) {
            env.put(Object::Pod(pod(&name, "n1", owner("Job", job))));
            env.put(migration_job(&name, &name, env.now(), |_| {}));
        }
    }
    for rank in 0..10 {
        let job = jobs.iter().find(|(_, ranks, _)| ranks.contains(&rank));
        let owner = job.map_or(owner("StatefulSet", "web"), |(job, ..)| owner("Job", job));
        env.put(Object::Pod(Pod { deletion_cost: rank, ..pod(&rank.to_string(), "n0", owner) }));
    }
    env.run(seconds(35));
    env.removed_pods().into_iter().filter(|name| name.len() == 1).collect()
}

#[test]
fn pods_of_one_batch_job_go_together() {
    assert_eq!(order_with(&[("a", &[3, 8], 0), ("b", &[1, 9], 0)]), "0192384567");
}

#[test]
fn a_batch_job_that_is_already_migrating_goes_first() {
    assert_eq!(order_with(&[("a", &[4, 8], 1), ("b", &[7], 2)]), "7480123569");
}

#[test]
fn priority_outranks_qos_then_deletion_cost_then_youth() {
    use QosClass::*;
    let mut env = sick(unlimited());
    env.deploy("web", &["n0"; 6]);
    let ranked = [
        (-1, Guaranteed, 9, 0),
        (0, BestEffort, 9, 0),
        (0, Burstable, -5, 0),
        (0, Burstable, 0, 7),
        (0, Burstable, 0, 0),
        (0, Guaranteed, -9, 9),
    ];
    for (index, (priority, qos_class, cost, younger)) in ranked.into_iter().rev().enumerate() {
        env.edit_pod(&format!("web-{index}"), |pod| {
            pod.spec = Arc::new(PodSpec { priority, qos_class, ..PodSpec::clone(&pod.spec) });
            (pod.deletion_cost, pod.created) = (cost, LONG_AGO + seconds(younger));
        });
    }
    env.run(seconds(35));
    assert_eq!(env.removed_pods(), ["web-5", "web-4", "web-3", "web-2", "web-1", "web-0"]);
}

#[test]
fn each_limit_on_pods_in_flight_makes_the_next_pod_wait() {
    let table = [
        ("maxMigrating", PodWait::MigratingLimit.into()),
        ("maxMigratingPerNode", PodWait::NodeLimit.into()),
        ("maxMigratingPerNamespace", PodWait::NamespaceLimit.into()),
        ("maxMigratingPerWorkload", PodWait::WorkloadLimit.into()),
        ("maxUnavailablePerWorkload", PodWait::WorkloadUnavailable.into()),
    ];
    for (key, reason) in table {
        for limit in [0, 2] {
            let mut limits = unlimited();
            limits[key] = limit.into();
            let mut env = sick(limits);
            env.deploy("web", &["n0"; 3]);
            env.run(seconds(35));
            assert_eq!((env.removed_pods().len(), env.state_of("web-2")), (limit, Some(reason)), "{key}: {limit}");
        }
    }
}

#[test]
fn pods_in_flight_elsewhere_do_not_count_against_a_node() {
    let mut env = sick(json!({}));
    env.fail(1..2);
    [("a", "n0"), ("b", "n0"), ("c", "n0"), ("d", "n1")].into_iter().for_each(|(name, node)| env.deploy(name, &[node]));
    env.run(seconds(35));
    assert_eq!(env.removed_pods(), ["a-0", "b-0", "d-0"]);
}

#[test]
fn unready_and_in_flight_pods_share_the_unavailable_limit_and_an_unready_pod_spends_none() {
    let mut env = sick(json!({"maxMigratingPerWorkload": 5, "maxMigratingPerNode": 5}));
    env.deploy("web", &["n0", "n0", "n1", "n1", "n1", "n1", "n1", "n1", "n1", "n1"]);
    env.edit_pod("web-9", |pod| pod.ready = false);
    env.run(seconds(35));
    assert_eq!((env.removed_pods(), env.state_of("web-1")), (vec!["web-0"], Some(PodWait::WorkloadUnavailable.into())));
    env.edit_pod("web-1", |pod| pod.ready = false);
    env.run(seconds(1));
    assert_eq!(env.removed_pods(), ["web-0", "web-1"]);
}

#[test]
fn a_deployment_is_one_workload_and_stays_short_until_a_replacement_is_ready() {
    let mut env = sick(json!({}));
    env.put(workload("Deployment", "web", 2, None));
    for set in ["old", "new"] {
        env.put(workload("ReplicaSet", set, 1, Some(owner("Deployment", "web"))));
        env.put(Object::Pod(pod(set, "n0", owner("ReplicaSet", set))));
    }
    env.run(seconds(35));
    env.delete(Object::Pod(env.pod("new")));
    env.put(Object::Pod(Pod { ready: false, ..pod("next", "n1", owner("ReplicaSet", "new")) }));
    env.run(seconds(60));
    assert_eq!(env.removed_pods(), ["new"]);
    env.edit_pod("next", |pod| pod.ready = true);
    env.run(seconds(1));
    assert_eq!(env.removed_pods(), ["new", "old"]);
}

#[test]
fn another_owner_is_sized_through_its_scale_and_a_failed_lookup_admits_nothing() {
    let table = [(Ok(Some(2)), 1), (Ok(Some(3)), 0), (Ok(None), 1), (Err(refused(RequestError::Forbidden)), 0)];
    for (scale, evictions) in table {
        let mut env = sick(json!({}));
        ["a", "b"].into_iter().for_each(|name| env.put(Object::Pod(pod(name, "n0", owner("Rollout", "web")))));
        let answer = scale.clone();
        env.intercept(move |_, request| match request {
            Request::ReadScale(read) => Some(Reply::ReadScale(read.clone(), answer.clone())),
            _ => None,
        });
        env.run(seconds(35));
        env.delete(Object::Pod(env.pod("a")));
        env.run(seconds(60));
        assert_eq!(env.removed_pods().len(), evictions, "{scale:?}");
    }
}

#[test]
fn the_workload_interval_survives_a_restart() {
    let mut limits = unlimited();
    limits["workloadInterval"] = "5m".into();
    let mut env = sick(limits);
    env.deploy("web", &["n0"; 2]);
    env.run(seconds(35));
    env.delete(Object::Pod(env.pod("web-0")));
    env.run(seconds(60));
    env.restart();
    env.run(seconds(300));
    let removals = env.removals();
    assert_eq!(removals[1].0.since(removals[0].0).as_secs(), 300);
}

#[test]
fn with_node_fit_a_pod_waits_for_a_healthy_node_that_suits_it() {
    let unknown = json!({"name": "absent", "daemonSet": "system/absent"});
    let mut env = TestEnv::passive(20, json!({"arbiter": {"nodeFit": true}, "second": unknown}));
    env.fail(0..1);
    env.deploy("web", &["n0"]);
    env.edit_pod("web-0", |pod| Arc::make_mut(&mut pod.spec).placement.node_selector = "disk=ssd".parse().unwrap());
    env.edit_node("n1", |node| (node.labels, node.unschedulable) = (label("disk", "ssd"), true));
    env.run(seconds(35));
    assert_eq!(env.state_of("web-0"), Some(PodWait::NoNodeFits.into()));
    env.edit_node("n1", |node| node.unschedulable = false);
    env.run(seconds(1));
    assert_eq!(env.removed_pods(), ["web-0"]);
}

#[test]
fn a_spent_budget_is_named_saves_futile_calls_and_leaves_the_server_the_last_word() {
    let mut env = sick(json!({}));
    env.deploy("db", &["n0"]);
    env.put(Object::DisruptionBudget(budget("quorum", "db", 0)));
    env.answer_removals("db-0", refused(PodWait::DisruptionBudget));
    env.run(seconds(85));
    assert!(env.waits_for("db-0").unwrap().to_string().contains("app/quorum"));
    assert!(env.removed_pods().is_empty());
    env.run(seconds(50));
    assert_eq!(env.removed_pods().len(), 1);
    env.put(Object::DisruptionBudget(budget("quorum", "db", 1)));
    env.run(seconds(1));
    assert_eq!(env.removed_pods().len(), 2);
}
