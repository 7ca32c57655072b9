//! Gangs, and the pods of Jobs that should finish or cannot retry.

use super::*;

/// A Job with pods `NAME-0`... of four GPUs on these nodes. `gang` is a label that they all have.
fn run_job(env: &mut TestEnv, name: &str, nodes: &[&str], retries: Option<u32>, gang: Option<&str>) {
    set_retries(env, name, nodes.len(), retries);
    for (index, node) in nodes.iter().enumerate() {
        let labels = [("app", name)].into_iter().chain(gang.map(|key| (key, name))).collect();
        env.put(Object::Pod(Pod { labels, ..pod(&format!("{name}-{index}"), node, owner("Job", name)) }));
        request_gpus(env, &format!("{name}-{index}"), 4.0);
    }
}

fn set_retries(env: &mut TestEnv, name: &str, replicas: usize, left: Option<u32>) {
    let Object::Workload(job) = workload("Job", name, replicas, None) else { panic!("no workload") };
    env.put(Object::Workload(Workload { retries: Retries { left, per_index: None }, ..job }));
}

const JOB_SET: Option<&str> = Some("jobset.sigs.k8s.io/jobset-name");

fn drain(env: &mut TestEnv, nodes: usize) {
    env.fail(0..nodes);
    env.run(seconds(35));
}

#[test]
fn a_ready_member_with_no_room_stays_by_default_and_an_ordinary_pod_does_not() {
    for (gang, stays) in [(JOB_SET, true), (Some("example.com/team"), true), (Some("other"), false)] {
        let mut env = TestEnv::passive(20, json!({"arbiter": {"gangLabels": ["example.com/team"]}}));
        run_job(&mut env, "train", &["n0", "n5"], None, gang);
        drain(&mut env, 1);
        assert_eq!(env.state_of("train-0") == Some(PodWait::NoRoom.into()), stays, "{gang:?}");
        assert_eq!(env.removed_pods().is_empty(), stays);
    }
}

#[test]
fn a_need_that_cannot_be_checked_means_no_room_for_a_gang_only() {
    for (gang, moves) in [(JOB_SET, false), (None, true)] {
        let mut env = TestEnv::passive(20, json!({"arbiter": {"room": "check"}}));
        offer_gpus(&mut env, "n9", 8.0);
        run_job(&mut env, "train", &["n0"], None, gang);
        env.edit_pod("train-0", |pod| Arc::make_mut(&mut pod.spec).unmodelled_need = Some("host ports"));
        drain(&mut env, 1);
        let why = PodWait::NoRoom.because("it is in a gang, and we cannot check its host ports");
        assert_eq!(env.waits_for("train-0"), Some(if moves { PodProgress::Terminating.into() } else { why }));
    }
}

#[test]
fn members_on_all_draining_nodes_move_together_and_count_once_for_their_workload() {
    let arbiter = json!({"maxMigratingPerWorkload": 1, "maxUnavailablePerWorkload": 1, "workloadInterval": "10m"});
    let mut env = TestEnv::passive(20, json!({"arbiter": arbiter}));
    offer_gpus(&mut env, "n8", 8.0);
    run_job(&mut env, "train", &["n0", "n0", "n1", "n5"], None, JOB_SET);
    // The first node's drain waits until the second has begun too.
    env.put(Object::DisruptionBudget(budget("all", "train", 0)));
    drain(&mut env, 2);
    env.delete(Object::DisruptionBudget(budget("all", "train", 0)));
    env.run(seconds(5));
    let why = PodWait::NoRoom.because("3 pods of its gang must move, and there is room for fewer");
    assert_eq!((env.removed_pods(), env.waits_for("train-2")), (vec![], Some(why)));

    offer_gpus(&mut env, "n9", 4.0);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["train-0", "train-1", "train-2"]);
}

#[test]
fn the_limit_per_node_still_holds_and_the_rest_of_a_gang_follows() {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"maxMigratingPerNode": 1, "maxUnavailablePerWorkload": 1}}));
    offer_gpus(&mut env, "n8", 8.0);
    run_job(&mut env, "train", &["n0", "n0"], None, JOB_SET);
    drain(&mut env, 1);
    assert_eq!(env.state_of("train-1"), Some(PodWait::NodeLimit.into()));
    env.delete(Object::Pod(env.pod("train-0")));
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["train-0", "train-1"]);
}

#[test]
fn a_small_launcher_does_not_count_as_one_more_worker() {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"maxMigratingPerNode": 3}}));
    for node in ["n8", "n9"] {
        offer_gpus(&mut env, node, 5.0);
    }
    run_job(&mut env, "train", &["n0", "n0", "n0"], None, JOB_SET);
    request_gpus(&mut env, "train-0", 1.0);
    drain(&mut env, 1);
    assert_eq!(env.removed_pods().len(), 3);
}

#[test]
fn a_member_that_cannot_move_holds_the_others_and_is_named() {
    let mut env = TestEnv::passive(20, json!({}));
    offer_gpus(&mut env, "n8", 4.0);
    run_job(&mut env, "train", &["n0", "n0"], None, JOB_SET);
    request_gpus(&mut env, "train-1", 8.0);
    drain(&mut env, 1);
    let why = env.waits_for("train-0").unwrap();
    assert!(
        why.is(PodWait::GangWaits) && why.to_string().contains("app/train-1: its replacement would have no room"),
        "{why}"
    );
}

#[test]
fn the_ready_pods_of_jobs_and_gangs_get_their_time_to_finish_even_across_a_restart() {
    let mut env = TestEnv::passive(20, json!({"agent": {"evict": {"awaitCompletion": "5m"}}}));
    run_job(&mut env, "batch", &["n0"], None, None);
    run_job(&mut env, "stalled", &["n0"], None, None);
    env.edit_pod("stalled-0", |pod| pod.ready = false);
    env.deploy("web", &["n0"]);
    drain(&mut env, 1);
    assert_eq!(env.removed_pods(), ["stalled-0", "web-0"]);
    env.restart();
    env.run(minutes(4) + seconds(50));
    assert_eq!(env.state_of("batch-0"), Some(PodWait::AwaitingCompletion.into()));
    env.run(seconds(10));
    assert_eq!(env.removed_pods().last(), Some(&"batch-0"));
}

#[test]
fn a_ready_pod_on_its_last_attempt_stays_unless_that_is_asked_for() {
    let mut env = TestEnv::passive(20, json!({}));
    run_job(&mut env, "train", &["n0"], Some(0), None);
    drain(&mut env, 1);
    env.put(migration_job("plain", "train-0", env.now(), |_| {}));
    env.run(seconds(5));
    assert_eq!(env.waits_for("train-0"), Some(PodWait::LastAttempt.because("Job train has no retry left")));
    env.put(migration_job("forced", "train-0", env.now(), |request| request.include_last_attempt = true));
    env.run(seconds(5));
    assert_eq!(env.removed_pods(), ["train-0"]);

    let mut env = TestEnv::passive(20, json!({"agent": {"evict": {"pods": {"includeLastAttempt": true}}}}));
    run_job(&mut env, "train", &["n0"], Some(0), None);
    drain(&mut env, 1);
    assert_eq!(env.removed_pods(), ["train-0"]);
}

#[test]
fn one_retry_pays_for_one_eviction_and_for_no_gang_of_two() {
    let unlimited = json!({"maxMigratingPerWorkload": "unlimited", "maxUnavailablePerWorkload": "unlimited"});
    for (gang, evicted) in [(None, 1), (JOB_SET, 0)] {
        let mut env = TestEnv::passive(20, json!({"arbiter": unlimited}));
        offer_gpus(&mut env, "n8", 8.0);
        run_job(&mut env, "train", &["n0", "n0"], Some(1), gang);
        drain(&mut env, 1);
        let why = PodWait::LastAttempt.because("Job train would lose 2 pods, and can retry 1");
        assert_eq!((env.removed_pods().len(), env.waits_for("train-1")), (evicted, Some(why)));
    }
}

#[test]
fn the_live_read_notices_a_retry_that_the_watch_has_not_shown() {
    let mut env = TestEnv::passive(20, json!({}));
    run_job(&mut env, "train", &["n0"], Some(1), None);
    env.intercept(|cluster, request| {
        let Reply::Recheck(read, Ok(mut found)) =
            matches!(request, Request::Recheck(_)).then(|| cluster.serve(request.clone()))?
        else {
            return None;
        };
        for object in &mut found {
            if let Object::Workload(job) = object {
                job.retries.left = Some(0);
            }
        }
        Some(Reply::Recheck(read, Ok(found)))
    });
    drain(&mut env, 1);
    assert_eq!((env.removed_pods().len(), env.state_of("train-0")), (0, Some(RequestError::RecheckFailed.into())));
}

#[test]
fn an_unready_pod_on_its_last_attempt_stays_only_while_its_job_has_ready_pods_to_lose() {
    let mut env = TestEnv::passive(20, json!({}));
    run_job(&mut env, "train", &["n0", "n5"], Some(0), None);
    env.edit_pod("train-0", |pod| pod.ready = false);
    drain(&mut env, 1);
    assert_eq!(env.state_of("train-0"), Some(PodWait::LastAttempt.into()));
    env.edit_pod("train-1", |pod| pod.ready = false);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["train-0"]);
}

#[test]
fn an_ordinary_pod_does_not_take_the_room_of_a_gang_that_has_begun_to_move() {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"maxMigratingPerNode": 1}}));
    offer_gpus(&mut env, "n8", 8.0);
    run_job(&mut env, "train", &["n0", "n0"], None, JOB_SET);
    drain(&mut env, 1);
    env.deploy("web", &["n1"]);
    request_gpus(&mut env, "web-0", 4.0);
    env.fail(1..2);
    env.run(seconds(35));
    assert_eq!((env.removed_pods(), env.state_of("web-0")), (vec!["train-0"], Some(PodWait::NoRoom.into())));
}

#[test]
fn no_placeholder_is_made_for_a_member_whose_gang_cannot_move() {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"room": "reserve"}}));
    run_job(&mut env, "train", &["n0", "n0"], None, JOB_SET);
    env.edit_pod("train-1", |pod| Arc::make_mut(&mut pod.spec).unmodelled_need = Some("host ports"));
    drain(&mut env, 1);
    let has_asked = env.requests.iter().any(|(_, request)| matches!(request, Request::WritePlaceholder(_)));
    assert_eq!((env.state_of("train-0"), has_asked), (Some(PodWait::GangWaits.into()), false));
}
