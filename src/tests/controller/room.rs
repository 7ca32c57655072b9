//! Room for the replacement: `room: check`, `room: reserve`, and what `nodeFit` learns from volumes.

use super::*;

fn with_room(policy: &str) -> TestEnv {
    let mut env = TestEnv::passive(20, json!({"arbiter": {"room": policy, "maxMigratingPerNode": "unlimited"}}));
    (0..20).for_each(|node| offer_gpus(&mut env, &format!("n{node}"), 0.0));
    env
}

/// One workload with a pod of this many GPUs on `n0`.
fn deploy_on_n0(env: &mut TestEnv, name: &str, gpus: f64) {
    env.deploy(name, &["n0"]);
    request_gpus(env, &format!("{name}-0"), gpus);
}

fn drain_n0(env: &mut TestEnv) {
    env.fail(0..1);
    env.run(seconds(35));
}

fn placeholders(env: &TestEnv) -> Vec<Pod> {
    env.cluster.objects().pods().filter(|pod| pod.is_placeholder()).map(|pod| Pod::clone(pod)).collect()
}

fn bound_to_zone(zone: &str) -> Claims {
    let term = NodeTerm { labels: Selector::one_of("zone", [zone]), names: Vec::new() };
    Claims::Read(Arc::new(Bindings { drivers: Vec::new(), node_affinity: vec![vec![term]] }))
}

#[test]
fn a_ready_pod_with_no_room_waits_and_says_what_is_missing() {
    let mut env = with_room("check");
    offer_gpus(&mut env, "n1", 8.0);
    env.deploy("other", &["n1"]);
    request_gpus(&mut env, "other-0", 4.0);
    deploy_on_n0(&mut env, "train", 8.0);
    drain_n0(&mut env);
    let missing = "needs 8 nvidia.com/gpu; the most free on a healthy node is 4";
    assert_eq!(env.waits_for("train-0"), Some(PodWait::NoRoom.because(missing)));
    assert_eq!((env.count_notices("NoRoom"), env.report().blocked_pods[0].reason), (1, PodWait::NoRoom.into()));

    env.edit_pod("other-0", |pod| pod.phase = PodPhase::Finished);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["train-0"]);
}

#[test]
fn room_on_a_node_that_is_cordoned_tainted_or_failing_does_not_count() {
    let mut env = with_room("check");
    ["n1", "n2", "n3"].into_iter().for_each(|node| offer_gpus(&mut env, node, 8.0));
    env.edit_node("n1", |node| node.unschedulable = true);
    env.edit_node("n2", |node| node.taints.push(Taint::new("dedicated", "a", TaintEffect::NoSchedule)));
    deploy_on_n0(&mut env, "train", 1.0);
    env.fail(0..1);
    env.run(seconds(28));
    env.fail(3..4);
    env.run(seconds(5));
    assert_eq!(env.state_of("train-0"), Some(PodWait::NoRoom.into()));
}

#[test]
fn a_pod_waits_for_no_room_once_it_has_been_unready_for_a_minute_whatever_its_nodes_clock_says() {
    for clock_behind in [Duration::ZERO, minutes(30)] {
        let mut env = with_room("check");
        deploy_on_n0(&mut env, "train", 8.0);
        drain_n0(&mut env);
        let ready_changed = Some(env.now() - clock_behind);
        env.edit_pod("train-0", |pod| (pod.ready, pod.ready_changed) = (false, ready_changed));
        env.run(seconds(55));
        assert_eq!(env.state_of("train-0"), Some(PodWait::NoRoom.into()));
        env.run(seconds(10));
        assert_eq!(env.removed_pods(), ["train-0"]);
    }
}

#[test]
fn room_stays_promised_after_the_pod_is_gone_until_its_replacement_has_a_node() {
    let mut env = with_room("check");
    offer_gpus(&mut env, "n1", 8.0);
    ["a", "b"].into_iter().for_each(|name| deploy_on_n0(&mut env, name, 8.0));
    drain_n0(&mut env);
    let evicted = env.pod("a-0");
    env.delete(Object::Pod(evicted.clone()));
    env.run(minutes(5));
    assert_eq!((env.removed_pods(), env.state_of("b-0")), (vec!["a-0"], Some(PodWait::NoRoom.into())));

    offer_gpus(&mut env, "n2", 8.0);
    env.put(Object::Pod(Pod { uid: "new".into(), node: Some("n2".into()), deletion: None, ..evicted }));
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["a-0", "b-0"]);
}

#[test]
fn a_pod_goes_only_if_both_fit_wherever_the_scheduler_puts_the_earlier_one() {
    // The small pod may land on the only node that holds the large one, whichever goes first.
    for (first, second) in [(4.0, 8.0), (8.0, 4.0)] {
        let mut env = with_room("check");
        offer_gpus(&mut env, "n1", 8.0);
        offer_gpus(&mut env, "n2", 4.0);
        deploy_on_n0(&mut env, "a", first);
        deploy_on_n0(&mut env, "b", second);
        drain_n0(&mut env);
        assert_eq!((env.removed_pods(), env.state_of("b-0")), (vec!["a-0"], Some(PodWait::NoRoom.into())));
    }
}

#[test]
fn pods_of_one_size_fill_the_free_room_exactly() {
    let mut env = with_room("check");
    offer_gpus(&mut env, "n1", 8.0);
    offer_gpus(&mut env, "n2", 5.0);
    ["a", "b", "c", "d"].into_iter().for_each(|name| deploy_on_n0(&mut env, name, 4.0));
    drain_n0(&mut env);
    assert_eq!(env.removed_pods(), ["a-0", "b-0", "c-0"]);
}

#[test]
fn a_volume_keeps_its_pod_where_no_other_node_can_reach_it() {
    for (arbiter, reason) in
        [(json!({"room": "check"}), PodWait::NoRoom), (json!({"nodeFit": true}), PodWait::NoNodeFits)]
    {
        let mut env = TestEnv::passive(20, json!({"arbiter": arbiter}));
        offer_gpus(&mut env, "n1", 8.0);
        env.deploy("db", &["n0"]);
        env.edit_pod("db-0", |pod| *pod = pod.with_claims(ClaimKind::Volume, bound_to_zone("a")));
        drain_n0(&mut env);
        assert_eq!(env.state_of("db-0"), Some(reason.into()));
        env.label("n1", "zone", Some("a"));
        env.run(seconds(2));
        assert_eq!(env.removed_pods(), ["db-0"]);
    }
}

#[test]
fn without_the_right_to_read_volumes_node_fit_behaves_as_before_and_a_room_check_waits() {
    let forbidden = Outcome::Refused { refusal: RequestError::Forbidden.into(), retry_after: None };
    for (arbiter, outcome, moves) in [
        (json!({"nodeFit": true}), forbidden.clone(), true),
        (json!({"nodeFit": true}), Outcome::Unknown("timeout".into()), false),
        (json!({"room": "check"}), forbidden, false),
    ] {
        let mut env = TestEnv::passive(20, json!({"arbiter": arbiter}));
        offer_gpus(&mut env, "n1", 8.0);
        env.deploy("db", &["n0"]);
        env.edit_pod("db-0", |pod| *pod = pod.with_claims(ClaimKind::Volume, bound_to_zone("a")));
        env.answer(outcome, |request| matches!(request, Request::ReadClaims(_)));
        drain_n0(&mut env);
        let expected: Reason = if moves { PodProgress::Terminating.into() } else { PodWait::ClaimsUnknown.into() };
        assert_eq!(env.state_of("db-0"), Some(expected), "{arbiter}");
    }
}

/// A fleet with a scheduler, whose nodes are all full with two pods each.
fn full_fleet(settings: &str) -> TestEnv {
    let mut env = TestEnv::with_defaults(settings);
    (0..20).for_each(|node| set_cpus(&mut env, node, 2.0));
    env
}

fn set_cpus(env: &mut TestEnv, node: usize, cpus: f64) {
    env.cluster.edit_node(&env.name(node), |node| node.resources[0].allocatable = cpus);
}

#[test]
fn a_pod_is_evicted_only_once_its_placeholder_has_landed_and_its_replacement_takes_that_room() {
    let mut env = full_fleet("arbiter: {room: reserve}");
    env.fail([0]);
    env.run(minutes(12));
    assert_eq!((env.evictions.len(), placeholders(&env).len()), (0, 2));
    let waits: Vec<Refusal> = env.explain(0).pods.into_iter().map(|pod| pod.state).collect();
    assert_eq!(waits, vec![PodWait::ReservingRoom.because("needs 1 cpu; the most free on a healthy node is 0"); 2]);

    // The room that is handed to the first replacement must not pass for the second pod's.
    set_cpus(&mut env, 5, 3.0);
    env.run(minutes(2));
    assert_eq!((env.evictions.len(), env.pods_on(0).len(), env.pods_on(5).len()), (1, 1, 3));
    assert_eq!(placeholders(&env).iter().map(|pod| pod.node.clone()).collect::<Vec<_>>(), [None]);
}

#[test]
fn placeholders_are_removed_after_a_recovery_a_pause_and_a_crash() {
    let endings: [fn(&mut TestEnv); 3] = [
        |env| env.heal([0]),
        |env| env.set_paused(true),
        |env| {
            env.crash();
            env.heal([0]);
            env.start_replica();
        },
    ];
    for end in endings {
        let mut env = full_fleet("arbiter: {room: reserve}");
        env.fail([0]);
        env.run(minutes(12));
        assert_eq!(placeholders(&env).len(), 2);
        end(&mut env);
        env.run(minutes(1));
        assert_eq!((placeholders(&env), env.evictions.len()), (Vec::new(), 0));
    }
}

#[test]
fn placeholders_are_bounded_in_number_and_in_age() {
    let mut env = with_room("reserve");
    (0..120).for_each(|index| deploy_on_n0(&mut env, &format!("app{index:03}"), 1.0));
    drain_n0(&mut env);
    let first = placeholders(&env);
    assert_eq!(first.len(), 100);
    assert_eq!(env.waits_for("app105-0"), Some(PodWait::ReservingRoom.because("all 100 placeholders are in use")));

    env.run(minutes(20) + seconds(10));
    let later = placeholders(&env);
    assert!(later.len() == 20 && later.iter().all(|new| first.iter().all(|old| old.name != new.name)), "{later:?}");
}

#[test]
fn a_placeholder_on_a_node_that_fails_or_is_tainted_reserves_nothing() {
    let troubles: [fn(&mut TestEnv); 2] = [
        |env| env.fail(1..2),
        |env| env.edit_node("n1", |node| node.taints.push(Taint::new("dedicated", "a", TaintEffect::NoSchedule))),
    ];
    for trouble in troubles {
        let mut env = with_room("reserve");
        offer_gpus(&mut env, "n1", 8.0);
        deploy_on_n0(&mut env, "train", 8.0);
        let is_recheck = |request: &Request| matches!(request, Request::Recheck(_));
        env.answer(Outcome::Unknown("timeout".into()), is_recheck);
        drain_n0(&mut env);
        assert_eq!(placeholders(&env)[0].node.as_deref(), Some("n1"));
        trouble(&mut env);
        env.interceptor = None;
        env.run(seconds(9));
        let why = PodWait::ReservingRoom.because("its last placeholder was on a node that cannot take the pod");
        assert_eq!((env.waits_for("train-0"), placeholders(&env)), (Some(why), Vec::new()));
    }
}

#[test]
fn a_refused_placeholder_keeps_its_pod_and_a_dry_run_creates_none() {
    let mut env = with_room("reserve");
    offer_gpus(&mut env, "n1", 8.0);
    deploy_on_n0(&mut env, "train", 8.0);
    let refusal = RequestError::Forbidden.because("cannot create pods");
    env.answer(Outcome::Refused { refusal, retry_after: None }, |request| {
        matches!(request, Request::WritePlaceholder(_))
    });
    drain_n0(&mut env);
    assert_eq!(env.waits_for("train-0"), Some(PodWait::PlaceholderFailed.because("cannot create pods")));

    env.requests.clear();
    env.configure(|config| config.evict.dry_run = true);
    env.run(seconds(30));
    assert_eq!(env.count_notices("WouldEvict"), 1);
    assert!(env.requests.iter().all(|(_, request)| matches!(request, Request::Recheck(_))), "{:?}", env.requests);
}

#[test]
fn a_job_may_ask_for_more_room_than_the_configuration_and_not_for_less() {
    for (configured, asked, reason) in
        [("ignore", RoomPolicy::Reserve, PodWait::ReservingRoom), ("check", RoomPolicy::Ignore, PodWait::NoRoom)]
    {
        let mut env = with_room(configured);
        deploy_on_n0(&mut env, "train", 8.0);
        env.put(migration_job("move", "train-0", env.now(), |request| request.room = asked));
        env.run(seconds(15));
        assert_eq!(env.job("move").unwrap().status.reason, reason.to_string());
    }
}

#[test]
fn a_repair_cordons_no_node_whose_pod_has_no_room() {
    let evict = json!({"pods": {"onlyUnready": true}});
    let agent = json!({"evict": evict, "repair": {"steps": [step("cloud")]}});
    let mut env = TestEnv::passive(20, json!({"arbiter": {"room": "check"}, "agent": agent}));
    deploy_on_n0(&mut env, "train", 8.0);
    drain_n0(&mut env);
    assert_eq!((env.blocked(0), env.node("n0").unschedulable), (Some(RepairWait::PodBlocksRepair.into()), false));
}

#[test]
fn a_promise_outlasts_a_long_grace_period_and_a_change_of_leader() {
    let mut env =
        TestEnv::passive(20, json!({"arbiter": {"room": "check"}, "agent": {"evict": {"gracePeriod": "15m"}}}));
    offer_gpus(&mut env, "n1", 8.0);
    ["a", "b"].into_iter().for_each(|name| deploy_on_n0(&mut env, name, 8.0));
    drain_n0(&mut env);
    env.run(minutes(15));
    env.delete(Object::Pod(env.pod("a-0")));
    env.run(seconds(5));
    env.restart();
    env.run(minutes(9));
    assert_eq!((env.removed_pods(), env.state_of("b-0")), (vec!["a-0"], Some(PodWait::NoRoom.into())));
    env.run(minutes(2));
    assert_eq!(env.removed_pods(), ["a-0", "b-0"]);
}

#[test]
fn a_jobs_placeholder_stays_while_a_drain_that_needs_none_waits_for_the_same_pod() {
    let mut env = TestEnv::passive(20, json!({"agent": {"evict": {"awaitCompletion": "1h"}}}));
    env.put(workload("Job", "batch", 1, None));
    env.put(Object::Pod(pod("batch-0", "n0", owner("Job", "batch"))));
    drain_n0(&mut env);
    env.put(migration_job("move", "batch-0", env.now(), |request| request.room = RoomPolicy::Reserve));
    env.run(seconds(10));
    assert_eq!((env.removed_pods(), placeholders(&env).len()), (vec!["batch-0"], 1));
}

#[test]
fn a_placeholder_waits_on_a_new_node_until_its_agents_have_started() {
    let mut env = with_room("reserve");
    deploy_on_n0(&mut env, "train", 8.0);
    drain_n0(&mut env);
    let [placeholder] = &placeholders(&env)[..] else { panic!("no placeholder") };
    env.put(Object::Node(Node { created: env.now(), ..node("new") }));
    env.put(Object::Pod(Pod { node: Some("new".into()), ..placeholder.clone() }));
    env.run(minutes(2));
    assert_eq!((env.removed_pods().len(), placeholders(&env)[0].uid.clone()), (0, placeholder.uid.clone()));
    env.set_ready("new", true);
    env.run(seconds(2));
    assert_eq!(env.removed_pods(), ["train-0"]);
}
