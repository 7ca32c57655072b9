use super::*;

#[test]
fn a_due_node_is_drained_with_the_pods_uid_and_no_grace_of_ours() {
    let mut env = about_to_drain(json!({}));
    assert!(env.removed_pods().is_empty());
    env.run(seconds(300));
    let [(_, removal)] = env.removals()[..] else { panic!("{:?}", env.removals()) };
    assert_eq!((&removal.uid, removal.method, removal.grace_seconds), (&"uid-web-0".into(), Method::Evict, None));
    assert_eq!(removal.message, "agent cni is failing on node n0: pod system/cni-n0 is not Ready");
}

#[test]
fn nothing_is_evicted_when_the_live_read_disagrees_with_the_watch() {
    type Truth = fn(&TestEnv) -> Object;
    let truths: [Truth; 9] = [
        |_| Object::Pod(agent_pod("cni", "n0")),
        |_| Object::Pod(Pod { name: ObjectName::new("system", "successor"), ..agent_pod("cni", "n0") }),
        |_| Object::Pod(Pod { uid: "replaced".into(), ready: false, ..agent_pod("cni", "n0") }),
        |_| Object::DaemonSet(DaemonSet { deleting: true, ..daemon_set("cni", true) }),
        |env| Object::Node(Node { taints: vec![], ..env.node("n0") }),
        |env| Object::Node(Node { boot_id: "second".into(), ..env.node("n0") }),
        |env| Object::Node(Node { labels: label("fleetwarden.io/exempt", "true"), ..env.node("n0") }),
        |env| Object::Pod(Pod { uid: "namesake".into(), ..env.pod("web-0") }),
        |env| Object::Pod(Pod { annotations: annotation("fleetwarden.io/do-not-evict", "true"), ..env.pod("web-0") }),
    ];
    for (row, truth) in truths.into_iter().enumerate() {
        let mut env = about_to_drain(json!({}));
        env.unwatched = vec![truth(&env)];
        env.run(seconds(20));
        assert!(env.removed_pods().is_empty(), "row {row}");
        env.unwatched.clear();
        env.run(seconds(30));
        assert_eq!(env.removed_pods(), ["web-0"], "row {row}");
    }
}

#[test]
fn a_missing_agent_pod_is_searched_for_consistently() {
    let mut env = about_to_drain(json!({}));
    env.delete(Object::Pod(agent_pod("cni", "n0")));
    env.run(seconds(2));
    let search = [PodSearch { namespace: "system".into(), consistent: true }];
    assert!(
        env.requests.iter().any(|(_, request)| matches!(request, Request::Recheck(read) if read.searches == search))
    );
}

#[test]
fn a_failed_delete_is_retried_and_a_late_pod_is_not_missed() {
    let mut env = about_to_drain(json!({"agent": {"evict": {"method": "delete", "gracePeriod": "5s"}}}));
    env.answer_removals("web-0", refused(RequestError::ApiError));
    env.run(seconds(1));
    env.interceptor = None;
    env.run(seconds(600));
    env.deploy("late", &["n0"]);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0", "web-0", "late-0"]);
    assert!(
        env.removals().iter().all(|(_, removal)| (removal.method, removal.grace_seconds) == (Method::Delete, Some(5)))
    );
}

#[test]
fn evict_wins_over_delete_even_before_its_own_turn() {
    let second = json!({"name": "slow", "daemonSet": "system/cni", "taint": {}, "evict": {}});
    let mut env = about_to_drain(json!({"agent": {"evict": {"method": "delete"}}, "second": second}));
    env.run(seconds(2));
    assert_eq!(env.removals()[0].1.method, Method::Evict);
}

#[test]
fn a_refused_eviction_frees_its_slot_and_never_becomes_a_delete() {
    let mut env = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    env.deploy("zebra", &["n0"]);
    env.answer_removals("web-0", refused(RequestError::WebhookDenied));
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0", "zebra-0"]);
    env.reconfigure(json!({"agent": {"evict": {"method": "delete"}}}));
    env.run(seconds(60));
    assert!(env.removals().len() > 3 && env.removals().iter().all(|(_, removal)| removal.method == Method::Evict));
}

fn deleting() -> Value {
    json!({"agent": {"evict": {"method": "delete"}}})
}

/// The methods that a new leader uses, if it is configured to delete.
fn methods_after_a_restart(mut env: TestEnv) -> Vec<Method> {
    env.requests.clear();
    env.interceptor = None;
    env.reconfigure(deleting());
    env.restart();
    env.run(seconds(60));
    env.removals().iter().map(|(_, removal)| removal.method).collect()
}

#[test]
fn a_refusal_outlives_a_restart_and_hours_of_quiet_whether_or_not_it_was_saved() {
    for is_saved in [true, false] {
        let mut env = about_to_drain(json!({}));
        env.answer_removals("web-0", refused(RequestError::WebhookDenied));
        env.run(seconds(1));
        assert_eq!(env.removed_pods(), ["web-0"]);
        if is_saved {
            env.edit_controls(|controls| controls.paused = Some("quiet".into()));
            env.run(seconds(4000));
            env.edit_controls(|controls| controls.paused = None);
        }
        let ledger = env.cluster.state.clone().unwrap().ledger.unwrap();
        assert_eq!((ledger.refused.len(), ledger.in_flight.len()), if is_saved { (1, 0) } else { (0, 1) });
        assert_eq!(methods_after_a_restart(env), [Method::Evict]);
    }
}

#[test]
fn a_delete_in_flight_is_still_a_delete_after_a_restart() {
    let mut env = about_to_drain(deleting());
    env.answer_removals("web-0", Outcome::Unknown("timed out".into()));
    env.run(seconds(1));
    assert_eq!(methods_after_a_restart(env), [Method::Delete]);
}

#[test]
fn a_delete_that_turns_into_an_eviction_is_recorded_again_before_it_is_sent() {
    let mut env = about_to_drain(deleting());
    // No such batch exists, so the pod stays admitted with its read unanswered.
    env.intercept(|_, request| {
        matches!(request, Request::Recheck(_)).then(|| Reply::Recheck(Recheck::default(), Ok(vec![])))
    });
    env.run(seconds(1));
    let deletes = |env: &TestEnv| env.cluster.state.clone().unwrap().ledger.unwrap().in_flight[0].deletes;
    assert!(deletes(&env));
    env.put(migration_job("move", "web-0", env.now(), |request| request.pod_uid = Some("uid-web-0".into())));
    // The first pass records the job's pod, and the second admits it.
    env.run(seconds(2));
    assert!(!deletes(&env));
}

#[test]
fn throttling_slows_every_request() {
    let mut env = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    env.deploy("zebra", &["n0"]);
    let throttled = Outcome::Refused { refusal: RequestError::Throttled.into(), retry_after: Some(seconds(40)) };
    env.answer_removals("web-0", throttled);
    env.fail(1..2);
    env.run(seconds(39));
    assert_eq!((env.removed_pods(), env.blocked("n1")), (vec!["web-0"], Some(RequestError::Throttled.into())));
    env.run(seconds(5));
    assert_eq!(env.tainted(), [0, 1]);
}

#[test]
fn an_eviction_with_no_reply_keeps_its_slot_while_it_may_have_happened() {
    let mut env = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    env.deploy("zebra", &["n0"]);
    env.answer_removals("web-0", Outcome::Unknown("timed out".into()));
    env.run(seconds(15));
    assert_eq!(env.removed_pods(), ["web-0"]);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["web-0", "zebra-0"]);
}

#[test]
fn a_pod_is_in_flight_across_a_restart_until_it_is_stuck() {
    let mut env = about_to_drain(json!({"arbiter": {"maxMigrating": 1}}));
    env.deploy("zebra", &["n0"]);
    env.run(seconds(2));
    env.restart();
    env.run(seconds(87));
    assert_eq!((env.removed_pods(), env.state_of("zebra-0")), (vec!["web-0"], Some(PodWait::MigratingLimit.into())));
    env.run(seconds(4));
    assert_eq!(
        (env.removed_pods(), env.state_of("web-0")),
        (vec!["web-0", "zebra-0"], Some(PodProgress::Stuck.into()))
    );
    assert_eq!(env.count_notices("Stuck"), 1);
}

#[test]
fn drains_that_a_hold_stopped_resume_one_at_a_time_and_pay_the_cap_once() {
    let changes =
        json!({"evict": {"nodesPerSecond": 0.1, "maxNodesPerHour": 2}, "arbiter": {"maxMigratingPerNode": 1}});
    let mut env = TestEnv::passive(20, changes);
    [("a", "n0"), ("b", "n1"), ("c", "n0"), ("d", "n1")].into_iter().for_each(|(name, node)| env.deploy(name, &[node]));
    env.fail(0..2);
    env.run(seconds(45));
    env.edit_controls(|controls| controls.paused = Some("now".into()));
    env.run(seconds(300));
    assert_eq!(env.removed_pods(), ["a-0", "b-0"]);
    env.edit_controls(|controls| controls.paused = None);
    let resumed = env.now();
    env.run(seconds(30));
    let times: Vec<_> = env.removals()[2..].iter().map(|(at, _)| at.since(resumed).as_secs()).collect();
    assert_eq!(times, [10, 20]);
}
