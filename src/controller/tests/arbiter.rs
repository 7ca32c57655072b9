use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{model::*, pass::*};

/// Node `n0` starts draining 30 s from now.
fn sick(arbiter: serde_json::Value) -> Rig {
    let mut rig = Rig::new(20, json!({"arbiter": arbiter}));
    rig.fail(0..1);
    rig
}

fn unlimited() -> serde_json::Value {
    json!({"maxMigratingPerNode": "unlimited", "maxMigratingPerWorkload": "unlimited", "maxUnavailablePerWorkload": "unlimited"})
}

/// Pods `0` to `9` in rank order; `running` pods of each Job are already in flight elsewhere.
fn order_with(jobs: &[(&str, &[i32], usize)]) -> String {
    let mut rig = sick(unlimited());
    rig.put(workload("StatefulSet", "web", 10, None));
    for (job, _, running) in jobs {
        rig.put(workload("Job", job, 10, None));
        for name in (0..*running).map(|index| format!("{job}{index}")) {
            rig.put(Object::Pod(pod(&name, "n1", owner("Job", job))));
            rig.put(super::jobs::job(&name, &name, rig.now, |_| {}));
        }
    }
    for rank in 0..10 {
        let job = jobs.iter().find(|(_, ranks, _)| ranks.contains(&rank));
        let owner = job.map_or(owner("StatefulSet", "web"), |(job, ..)| owner("Job", job));
        rig.put(Object::Pod(Pod { deletion_cost: rank, ..pod(&rank.to_string(), "n0", owner) }));
    }
    rig.run(35);
    rig.killed().into_iter().filter(|name| name.len() == 1).collect()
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
    let mut rig = sick(unlimited());
    rig.deploy("web", &["n0"; 6]);
    let ranked = [
        (-1, Guaranteed, 9, 0),
        (0, BestEffort, 9, 0),
        (0, Burstable, -5, 0),
        (0, Burstable, 0, 7),
        (0, Burstable, 0, 0),
        (0, Guaranteed, -9, 9),
    ];
    for (index, (priority, qos_class, cost, younger)) in ranked.into_iter().rev().enumerate() {
        rig.edit_pod(&format!("web-{index}"), |pod| {
            pod.spec = Arc::new(PodSpec { priority, qos_class, ..PodSpec::clone(&pod.spec) });
            (pod.deletion_cost, pod.created) = (cost, LONG_AGO + Duration::from_secs(younger));
        });
    }
    rig.run(35);
    assert_eq!(rig.killed(), ["web-5", "web-4", "web-3", "web-2", "web-1", "web-0"]);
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
            let mut rig = sick(limits);
            rig.deploy("web", &["n0"; 3]);
            rig.run(35);
            assert_eq!((rig.killed().len(), rig.state_of("web-2")), (limit, Some(reason)), "{key}: {limit}");
        }
    }
}

#[test]
fn pods_in_flight_elsewhere_do_not_count_against_a_node() {
    let mut rig = sick(json!({}));
    rig.fail(1..2);
    [("a", "n0"), ("b", "n0"), ("c", "n0"), ("d", "n1")].into_iter().for_each(|(name, node)| rig.deploy(name, &[node]));
    rig.run(35);
    assert_eq!(rig.killed(), ["a-0", "b-0", "d-0"]);
}

#[test]
fn unready_and_in_flight_pods_share_the_unavailable_limit_and_an_unready_pod_spends_none() {
    let mut rig = sick(json!({"maxMigratingPerWorkload": 5, "maxMigratingPerNode": 5}));
    rig.deploy("web", &["n0", "n0", "n1", "n1", "n1", "n1", "n1", "n1", "n1", "n1"]);
    rig.edit_pod("web-9", |pod| pod.ready = false);
    rig.run(35);
    assert_eq!((rig.killed(), rig.state_of("web-1")), (vec!["web-0"], Some(PodWait::WorkloadUnavailable.into())));
    rig.edit_pod("web-1", |pod| pod.ready = false);
    rig.run(1);
    assert_eq!(rig.killed(), ["web-0", "web-1"]);
}

#[test]
fn a_deployment_is_one_workload_and_stays_short_until_a_replacement_is_ready() {
    let mut rig = sick(json!({}));
    rig.put(workload("Deployment", "web", 2, None));
    for set in ["old", "new"] {
        rig.put(workload("ReplicaSet", set, 1, Some(owner("Deployment", "web"))));
        rig.put(Object::Pod(pod(set, "n0", owner("ReplicaSet", set))));
    }
    rig.run(35);
    rig.delete(Object::Pod(rig.pod("new")));
    rig.put(Object::Pod(Pod { ready: false, ..pod("next", "n1", owner("ReplicaSet", "new")) }));
    rig.run(60);
    assert_eq!(rig.killed(), ["new"]);
    rig.edit_pod("next", |pod| pod.ready = true);
    rig.run(1);
    assert_eq!(rig.killed(), ["new", "old"]);
}

#[test]
fn another_owner_is_sized_through_its_scale_and_a_failed_lookup_admits_nothing() {
    let table = [(Ok(Some(2)), 1), (Ok(Some(3)), 0), (Ok(None), 1), (Err(refused(RequestError::Forbidden.into())), 0)];
    for (scale, evictions) in table {
        let mut rig = sick(json!({}));
        ["a", "b"].into_iter().for_each(|name| rig.put(Object::Pod(pod(name, "n0", owner("Rollout", "web")))));
        let answer = scale.clone();
        rig.intercept = Box::new(move |request| match request {
            Request::ReadScale(read) => Some(Reply::ReadScale(read.clone(), answer.clone())),
            _ => None,
        });
        rig.run(35);
        rig.delete(Object::Pod(rig.pod("a")));
        rig.run(60);
        assert_eq!(rig.killed().len(), evictions, "{scale:?}");
    }
}

#[test]
fn the_workload_interval_survives_a_restart() {
    let mut limits = unlimited();
    limits["workloadInterval"] = "5m".into();
    let mut rig = sick(limits);
    rig.deploy("web", &["n0"; 2]);
    rig.run(35);
    rig.delete(Object::Pod(rig.pod("web-0")));
    rig.run(60);
    rig.restart();
    rig.run(300);
    let kills = rig.kills();
    assert_eq!(kills[1].0.since(kills[0].0).as_secs(), 300);
}

#[test]
fn with_node_fit_a_pod_waits_for_a_healthy_node_that_suits_it() {
    let unknown = json!({"name": "absent", "daemonSet": "system/absent"});
    let mut rig = Rig::new(20, json!({"arbiter": {"nodeFit": true}, "second": unknown}));
    rig.fail(0..1);
    rig.deploy("web", &["n0"]);
    rig.edit_pod("web-0", |pod| Arc::make_mut(&mut pod.spec).placement.node_selector = "disk=ssd".parse().unwrap());
    rig.edit_node("n1", |node| (node.labels, node.unschedulable) = ([("disk", "ssd")].into_iter().collect(), true));
    rig.run(35);
    assert_eq!(rig.state_of("web-0"), Some(PodWait::NoNodeFits.into()));
    rig.edit_node("n1", |node| node.unschedulable = false);
    rig.run(1);
    assert_eq!(rig.killed(), ["web-0"]);
}

#[test]
fn a_spent_budget_is_named_saves_futile_calls_and_leaves_the_server_the_last_word() {
    let mut rig = sick(json!({}));
    rig.deploy("db", &["n0"]);
    rig.put(Object::DisruptionBudget(budget("quorum", "db", 0)));
    rig.answer_kills("db-0", refused(PodWait::DisruptionBudget.into()));
    rig.run(85);
    assert!(rig.waits_for("db-0").unwrap().to_string().contains("app/quorum"));
    assert!(rig.killed().is_empty());
    rig.run(50);
    assert_eq!(rig.killed().len(), 1);
    rig.put(Object::DisruptionBudget(budget("quorum", "db", 1)));
    rig.run(1);
    assert_eq!(rig.killed().len(), 2);
}
