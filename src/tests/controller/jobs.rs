use super::*;
use crate::model::JobPhase::*;

fn env_with_job(edit: impl FnOnce(&mut JobRequest)) -> TestEnv {
    let mut env = TestEnv::passive(10, json!({"syncPeriod": "2s"}));
    env.deploy("web", &["n0"]);
    env.put(migration_job("move", "web-0", env.now(), edit));
    env
}

#[track_caller]
fn assert_status(env: &TestEnv, name: &str, phase: JobPhase, reason: &str) {
    let status = env.job(name).unwrap().status;
    assert_eq!((status.phase, &*status.reason), (phase, reason));
}

#[test]
fn a_job_needs_no_taint_succeeds_when_its_pod_is_gone_and_is_swept() {
    let mut env = env_with_job(|_| {});
    env.run(seconds(4));
    assert_status(&env, "move", Running, "Terminating");
    env.put(Object::Pod(Pod { uid: "namesake".into(), ..pod("web-0", "n1", owner("StatefulSet", "web")) }));
    env.run(seconds(3590));
    assert_status(&env, "move", Succeeded, "PodGone");
    env.run(seconds(20));
    assert_eq!((env.job("move"), env.removed_pods()), (None, vec!["web-0"]));
}

#[test]
fn a_paused_job_waits_expires_and_spares_a_namesake_across_a_restart() {
    let mut env = env_with_job(|request| (request.paused, request.ttl) = (true, Some(minutes(1))));
    env.put(migration_job("other", "web-0", env.now(), |request| request.paused = true));
    env.run(seconds(58));
    assert_status(&env, "move", Pending, "JobPaused");
    env.run(seconds(4));
    assert_status(&env, "move", Failed, "Expired");
    env.edit_pod("web-0", |pod| pod.uid = "namesake".into());
    let mut other = env.job("other").unwrap();
    other.request.as_mut().unwrap().paused = false;
    env.put(Object::MigrationJob(other));
    env.restart();
    env.run(seconds(30));
    assert_status(&env, "other", Succeeded, "PodGone");
    assert!(env.removed_pods().is_empty());
}

#[test]
fn forbidden_missing_and_malformed_jobs_fail_without_disturbing_another() {
    let mut env = env_with_job(|_| {});
    env.deploy("db", &["n1"]);
    env.edit_pod("db-0", |pod| pod.annotations = annotation("fleetwarden.io/do-not-evict", "true"));
    env.put(migration_job("forbidden", "db-0", env.now(), |_| {}));
    env.put(migration_job("elsewhere", "cni-n0", env.now(), |_| {}));
    env.put(migration_job("malformed", "", env.now(), |_| {}));
    env.put(Object::MigrationJob(MigrationJob { request: Err("bad ttl".into()), ..env.job("malformed").unwrap() }));
    env.run(seconds(10));
    assert_status(&env, "forbidden", Failed, "ForbiddenMigratePod");
    assert_status(&env, "elsewhere", Failed, "PodNotFound");
    assert_status(&env, "malformed", Failed, "InvalidJob");
    assert_eq!((env.removed_pods(), env.count_notices("ForbiddenMigratePod")), (vec!["web-0"], 1));
}

#[test]
fn a_job_obeys_what_holds_the_whole_evict_queue() {
    let mut env = env_with_job(|_| {});
    env.fail(3..8);
    env.run(seconds(60));
    assert_status(&env, "move", Pending, "FleetDisrupted");
    assert!(env.removed_pods().is_empty());
}

#[test]
fn only_a_strictly_shorter_grace_makes_a_second_request() {
    let mut env = env_with_job(|request| request.grace_seconds = Some(60));
    for (name, grace) in [("same", Some(60)), ("longer", Some(90)), ("own", None), ("shorter", Some(20))] {
        env.run(seconds(4));
        env.put(migration_job(name, "web-0", env.now(), |request| request.grace_seconds = grace));
    }
    env.run(seconds(10));
    let graces: Vec<_> = env.removals().iter().map(|(_, removal)| removal.grace_seconds).collect();
    assert_eq!(graces, [Some(60), Some(20)]);
}

#[test]
fn the_oldest_job_goes_first() {
    let mut env = TestEnv::passive(10, json!({}));
    env.deploy("web", &["n0", "n1"]);
    for (name, age) in [("web-0", 1), ("web-1", 5)] {
        env.put(migration_job(name, name, env.now() - seconds(age), |request| {
            request.pod_uid = Some(format!("uid-{name}").into())
        }));
    }
    env.run(seconds(5));
    assert_eq!(env.removed_pods(), ["web-1"]);
    assert_status(&env, "web-0", Pending, "WorkloadUnavailable");
}

#[test]
fn a_dry_run_ends_the_job_so_that_going_live_does_not_run_it() {
    let mut env = env_with_job(|_| {});
    env.reconfigure(json!({"dryRun": true}));
    env.run(seconds(10));
    assert_status(&env, "move", Failed, "DryRun");
    assert!(env.removed_pods().is_empty());
}

#[test]
fn a_job_evicts_nothing_once_a_live_read_shows_it_withdrawn() {
    type Truth = fn(MigrationJob) -> Option<MigrationJob>;
    let truths: [(Truth, usize); 5] = [
        (Some, 1),
        (|_| None, 0),
        (|job| Some(MigrationJob { uid: "namesake".into(), ..job }), 0),
        (|job| Some(MigrationJob { status: JobStatus { phase: Failed, ..job.status }, ..job }), 0),
        (|job| Some(MigrationJob { request: job.request.map(|it| JobRequest { paused: true, ..it }), ..job }), 0),
    ];
    for (row, (truth, evictions)) in truths.into_iter().enumerate() {
        let mut env = env_with_job(|_| {});
        let (pod, job) = (Object::Pod(env.pod("web-0")), truth(env.job("move").unwrap()));
        env.intercept(move |_, request| {
            let Request::Recheck(read) = request else { return None };
            let job = job.clone().filter(|job| read.jobs.contains(&job.name)).map(Object::MigrationJob);
            Some(Reply::Recheck(read.clone(), Ok(job.into_iter().chain([pod.clone()]).collect())))
        });
        env.run(seconds(20));
        assert_eq!(env.removed_pods().len(), evictions, "row {row}");
    }
}

/// A job for a pod that runs, and that the watch has not shown.
fn ahead_of_the_watch(uid: Option<&str>) -> TestEnv {
    let mut env = TestEnv::passive(10, json!({}));
    env.deploy("web", &["n0"]);
    env.unwatched = vec![Object::Pod(env.pod("web-0"))];
    env.delete(env.unwatched[0].clone());
    env.put(migration_job("move", "web-0", env.now(), |request| request.pod_uid = uid.map(Into::into)));
    env
}

#[test]
fn a_job_waits_for_a_pod_that_is_newer_than_the_watch() {
    for uid in [None, Some("uid-web-0")] {
        let mut env = ahead_of_the_watch(uid);
        env.run(seconds(60));
        assert_status(&env, "move", Pending, "PodNotFound");
        assert!(env.requests.len() <= 13, "{:?}", env.requests);
        let pod = env.unwatched.remove(0);
        env.put(pod);
        env.run(seconds(5));
        assert_eq!(env.removed_pods(), ["web-0"]);
    }
}

#[test]
fn a_job_whose_pod_the_watch_never_shows_expires() {
    let mut env = ahead_of_the_watch(None);
    env.run(seconds(1810));
    assert_status(&env, "move", Failed, "Expired");
}

#[test]
fn a_uid_that_no_pod_has_ends_the_job_but_not_before_a_read_says_so() {
    let mut env = ahead_of_the_watch(Some("mistyped"));
    env.answer(Outcome::Unknown("timed out".into()), |request| matches!(request, Request::ReadJobPod(_)));
    env.run(seconds(60));
    assert_status(&env, "move", Pending, "PodNotFound");
    env.interceptor = None;
    env.run(seconds(35));
    assert_status(&env, "move", Failed, "PodNotFound");
}

#[test]
fn a_job_whose_name_and_uid_disagree_fails_and_one_whose_pod_had_gone_already_succeeds() {
    for (name, uid, phase, words) in [
        ("web-0", "mistyped", Failed, "app/web-0 has the UID uid-web-0, and the job asks for mistyped"),
        ("mistyped", "uid-web-0", Failed, "belongs to a pod of another name or namespace"),
        ("web-7", "uid-web-7", Succeeded, "the pod is gone"),
    ] {
        let mut env = env_with_job(|request| (request.pod, request.pod_uid) = (name.into(), Some(uid.into())));
        env.run(seconds(10));
        let status = env.job("move").unwrap().status;
        assert!(status.phase == phase && status.message.contains(words), "{status:?}");
        assert!(env.removed_pods().is_empty());
    }
}

fn namesake(node: &str, created: Time) -> Object {
    Object::Pod(Pod { uid: "namesake".into(), created, ..pod("web-0", node, owner("StatefulSet", "web")) })
}

#[test]
fn a_job_with_a_uid_succeeds_beside_a_namesake_even_if_the_leader_changes_straight_after_the_eviction() {
    for restarts in [false, true] {
        let mut env = env_with_job(|request| request.pod_uid = Some("uid-web-0".into()));
        // No status lands but the one that comes before the eviction.
        env.answer(refused(RequestError::ApiError), |request| matches!(request, Request::WriteJob(write) if write.status.as_ref().is_some_and(|status| status.reason != "Recording")));
        env.run(seconds(10));
        env.put(namesake("n1", env.now()));
        env.interceptor = None;
        if restarts {
            env.restart();
        }
        env.run(seconds(40));
        assert_status(&env, "move", Succeeded, "PodGone");
        assert_eq!(env.removed_pods(), ["web-0"]);
    }
}

#[test]
fn a_job_whose_pod_only_a_live_read_saw_succeeds_beside_a_namesake() {
    let mut env = ahead_of_the_watch(Some("uid-web-0"));
    env.run(seconds(10));
    env.unwatched = vec![namesake("n1", env.now())];
    env.run(seconds(10));
    assert_status(&env, "move", Succeeded, "PodGone");
}

#[test]
fn once_a_replacement_comes_back_to_a_cordoned_node_no_further_pod_of_that_workload_is_evicted_there() {
    for (cordoned, lands_on, stops) in [(true, "n0", true), (true, "n1", false), (false, "n0", false)] {
        let mut env = TestEnv::passive(10, json!({"arbiter": {"maxMigratingPerNode": 1}}));
        env.edit_node("n0", |node| node.unschedulable = cordoned);
        env.deploy("web", &["n0", "n0"]);
        env.deploy("db", &["n0"]);
        // This pod is as new as its job, and was on the node first.
        let now = env.now();
        env.edit_pod("web-1", |pod| pod.created = now);
        env.put(migration_job("web-0", "web-0", env.now(), |_| {}));
        env.run(seconds(5));
        for name in ["web-1", "db-0"] {
            env.put(migration_job(name, name, env.now(), |_| {}));
        }
        env.run(seconds(5));
        env.put(namesake(lands_on, env.now()));
        env.run(seconds(120));
        assert_status(&env, "web-0", Succeeded, "PodGone");
        assert_eq!((env.removed_pods().contains(&"web-1"), env.removed_pods().contains(&"db-0")), (!stops, true));
        if stops {
            assert_status(&env, "web-1", Failed, "ReplacementReturned");
        }
    }
}

/// Three hundred paused jobs, none of which has a status yet.
fn crowded() -> TestEnv {
    let mut env = TestEnv::passive(10, json!({}));
    env.deploy("web", &["n0", "n1"]);
    (0..300).for_each(|index| {
        env.put(migration_job(&format!("a-{index:03}"), "web-0", env.now(), |request| request.paused = true))
    });
    env
}

fn written(env: &TestEnv) -> Vec<(Time, &str)> {
    let writes = env.requests.iter().filter_map(|(at, request)| match request {
        Request::WriteJob(write) => Some((*at, &*write.job.name)),
        _ => None,
    });
    writes.collect()
}

#[test]
fn many_jobs_are_written_in_two_passes_a_second() {
    let mut env = crowded();
    env.run(seconds(10));
    let writes = written(&env);
    let passes: Vec<_> = writes.chunk_by(|a, b| a.0 == b.0).collect();
    assert_eq!((writes.len(), passes.len()), (300, 10));
    assert!(passes.windows(2).all(|pair| pair[1][0].0.since(pair[0][0].0) == Duration::from_millis(500)));
}

#[test]
fn recordings_and_endings_go_first_and_then_the_job_that_has_waited_longest() {
    let mut env = crowded();
    env.put(migration_job("y-recorded", "web-1", env.now(), |_| {}));
    env.put(migration_job("z-expired", "web-0", env.now(), |request| request.ttl = Some(Duration::ZERO)));
    // No write of these lands, so each is due again within the second.
    env.answer(
        Outcome::Conflict,
        |request| matches!(request, Request::WriteJob(write) if write.job.name.starts_with('a')),
    );
    env.run(seconds(10));
    let names: Vec<_> = written(&env).into_iter().map(|(_, name)| name).collect();
    assert_eq!(names[..2], ["y-recorded", "z-expired"]);
    let crowd: Vec<_> = names.into_iter().filter(|name| name.starts_with('a')).take(300).collect();
    assert!(crowd.is_sorted_by(|a, b| a < b) && crowd.len() == 300, "{crowd:?}");
}
