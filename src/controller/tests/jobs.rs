use std::time::Duration;

use serde_json::json;

use super::{objects::*, rig::*};
use crate::{
    model::{JobPhase::*, *},
    pass::*,
};

pub fn job(name: &str, pod: &str, created: Time, edit: impl FnOnce(&mut JobRequest)) -> Object {
    let mut request = JobRequest { pod: pod.into(), ..JobRequest::default() };
    edit(&mut request);
    let (uid, version, status) = (format!("job-{name}").into(), "".into(), JobStatus::default());
    Object::MigrationJob(MigrationJob { name: app(name), uid, version, created, request: Ok(request), status })
}

fn rig_with(edit: impl FnOnce(&mut JobRequest)) -> Rig {
    let mut rig = Rig::new(10, json!({"syncPeriod": "2s"}));
    rig.deploy("web", &["n0"]);
    rig.put(job("move", "web-0", rig.now, edit));
    rig
}

#[track_caller]
fn assert_status(rig: &Rig, name: &str, phase: JobPhase, reason: &str) {
    let status = rig.job(name).unwrap().status;
    assert_eq!((status.phase, &*status.reason), (phase, reason));
}

#[test]
fn a_job_needs_no_taint_succeeds_when_its_pod_is_gone_and_is_swept() {
    let mut rig = rig_with(|_| {});
    rig.run(4);
    assert_status(&rig, "move", Running, "Terminating");
    rig.put(Object::Pod(Pod { uid: "namesake".into(), ..pod("web-0", "n1", owner("StatefulSet", "web")) }));
    rig.run(3590);
    assert_status(&rig, "move", Succeeded, "PodGone");
    rig.run(20);
    assert_eq!((rig.job("move"), rig.killed()), (None, vec!["web-0"]));
}

#[test]
fn a_paused_job_waits_expires_and_spares_a_namesake_across_a_restart() {
    let mut rig = rig_with(|request| (request.paused, request.ttl) = (true, Some(Duration::from_mins(1))));
    rig.put(job("other", "web-0", rig.now, |request| request.paused = true));
    rig.run(58);
    assert_status(&rig, "move", Pending, "JobPaused");
    rig.run(4);
    assert_status(&rig, "move", Failed, "Expired");
    rig.edit_pod("web-0", |pod| pod.uid = "namesake".into());
    let mut other = rig.job("other").unwrap();
    other.request.as_mut().unwrap().paused = false;
    rig.put(Object::MigrationJob(other));
    rig.restart();
    rig.run(30);
    assert_status(&rig, "other", Succeeded, "PodGone");
    assert!(rig.killed().is_empty());
}

#[test]
fn forbidden_missing_and_malformed_jobs_fail_without_disturbing_another() {
    let mut rig = rig_with(|_| {});
    rig.deploy("db", &["n1"]);
    rig.edit_pod("db-0", |pod| pod.annotations = [("fleetwarden.io/do-not-evict", "true")].into_iter().collect());
    rig.put(job("forbidden", "db-0", rig.now, |_| {}));
    rig.put(job("elsewhere", "cni-n0", rig.now, |_| {}));
    rig.put(job("malformed", "", rig.now, |_| {}));
    rig.put(Object::MigrationJob(MigrationJob { request: Err("bad ttl".into()), ..rig.job("malformed").unwrap() }));
    rig.run(10);
    assert_status(&rig, "forbidden", Failed, "ForbiddenMigratePod");
    assert_status(&rig, "elsewhere", Failed, "PodNotFound");
    assert_status(&rig, "malformed", Failed, "InvalidJob");
    assert_eq!((rig.killed(), rig.said("ForbiddenMigratePod")), (vec!["web-0"], 1));
}

#[test]
fn a_job_obeys_what_holds_the_whole_evict_queue() {
    let mut rig = rig_with(|_| {});
    rig.fail(3..8);
    rig.run(60);
    assert_status(&rig, "move", Pending, "FleetDisrupted");
    assert!(rig.killed().is_empty());
}

#[test]
fn only_a_strictly_shorter_grace_makes_a_second_request() {
    let mut rig = rig_with(|request| request.grace_seconds = Some(60));
    for (name, grace) in [("same", Some(60)), ("longer", Some(90)), ("own", None), ("shorter", Some(20))] {
        rig.run(4);
        rig.put(job(name, "web-0", rig.now, |request| request.grace_seconds = grace));
    }
    rig.run(10);
    assert_eq!(rig.kills().iter().map(|(_, kill)| kill.grace_seconds).collect::<Vec<_>>(), [Some(60), Some(20)]);
}

#[test]
fn the_oldest_job_goes_first() {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0", "n1"]);
    for (name, age) in [("web-0", 1), ("web-1", 5)] {
        rig.put(job(name, name, rig.now - Duration::from_secs(age), |request| {
            request.pod_uid = Some(format!("uid-{name}").into())
        }));
    }
    rig.run(5);
    assert_eq!(rig.killed(), ["web-1"]);
    assert_status(&rig, "web-0", Pending, "WorkloadUnavailable");
}

#[test]
fn a_dry_run_ends_the_job_so_that_going_live_does_not_run_it() {
    let mut rig = rig_with(|_| {});
    rig.send(crate::controller::Input::Configured(config(json!({"dryRun": true}))));
    rig.run(10);
    assert_status(&rig, "move", Failed, "DryRun");
    assert!(rig.killed().is_empty());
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
        let mut rig = rig_with(|_| {});
        let (pod, job) = (Object::Pod(rig.pod("web-0")), truth(rig.job("move").unwrap()));
        rig.intercept = Box::new(move |request| {
            let Request::Recheck(read) = request else { return None };
            let job = job.clone().filter(|job| read.jobs.contains(&job.name)).map(Object::MigrationJob);
            Some(Reply::Recheck(read.clone(), Ok(job.into_iter().chain([pod.clone()]).collect())))
        });
        rig.run(20);
        assert_eq!(rig.killed().len(), evictions, "row {row}");
    }
}

/// A job for a pod that runs, and that the watch has not shown.
fn ahead_of_the_watch(uid: Option<&str>) -> Rig {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0"]);
    rig.unwatched = vec![Object::Pod(rig.pod("web-0"))];
    rig.delete(rig.unwatched[0].clone());
    rig.put(job("move", "web-0", rig.now, |request| request.pod_uid = uid.map(Into::into)));
    rig
}

#[test]
fn a_job_waits_for_a_pod_that_is_newer_than_the_watch() {
    for uid in [None, Some("uid-web-0")] {
        let mut rig = ahead_of_the_watch(uid);
        rig.run(60);
        assert_status(&rig, "move", Pending, "PodNotFound");
        assert!(rig.requests.len() <= 13, "{:?}", rig.requests);
        let pod = rig.unwatched.remove(0);
        rig.put(pod);
        rig.run(5);
        assert_eq!(rig.killed(), ["web-0"]);
    }
}

#[test]
fn a_job_whose_pod_the_watch_never_shows_expires() {
    let mut rig = ahead_of_the_watch(None);
    rig.run(1810);
    assert_status(&rig, "move", Failed, "Expired");
}

#[test]
fn a_uid_that_no_pod_has_ends_the_job_but_not_before_a_read_says_so() {
    let mut rig = ahead_of_the_watch(Some("mistyped"));
    rig.intercept = Box::new(|request| match request {
        Request::ReadJobPod(read) => Some(Reply::ReadJobPod(read.clone(), Err(Outcome::Unknown("timed out".into())))),
        _ => None,
    });
    rig.run(60);
    assert_status(&rig, "move", Pending, "PodNotFound");
    rig.intercept = Box::new(|_| None);
    rig.run(35);
    assert_status(&rig, "move", Failed, "PodNotFound");
}

#[test]
fn a_job_whose_name_and_uid_disagree_fails_and_one_whose_pod_had_gone_already_succeeds() {
    for (name, uid, phase, words) in [
        ("web-0", "mistyped", Failed, "app/web-0 has the UID uid-web-0, and the job asks for mistyped"),
        ("mistyped", "uid-web-0", Failed, "belongs to a pod of another name or namespace"),
        ("web-7", "uid-web-7", Succeeded, "the pod is gone"),
    ] {
        let mut rig = rig_with(|request| (request.pod, request.pod_uid) = (name.into(), Some(uid.into())));
        rig.run(10);
        let status = rig.job("move").unwrap().status;
        assert!(status.phase == phase && status.message.contains(words), "{status:?}");
        assert!(rig.killed().is_empty());
    }
}

fn namesake(node: &str, created: Time) -> Object {
    Object::Pod(Pod { uid: "namesake".into(), created, ..pod("web-0", node, owner("StatefulSet", "web")) })
}

#[test]
fn a_job_with_a_uid_succeeds_beside_a_namesake_even_if_the_leader_changes_straight_after_the_eviction() {
    for restarts in [false, true] {
        let mut rig = rig_with(|request| request.pod_uid = Some("uid-web-0".into()));
        // No status lands but the one that comes before the eviction.
        rig.intercept = Box::new(|request| match request {
            Request::WriteJob(write) if write.status.as_ref()?.reason != "Recording" => {
                Some(Reply::WriteJob(write.clone(), refused(RequestError::ApiError.into())))
            }
            _ => None,
        });
        rig.run(10);
        rig.put(namesake("n1", rig.now));
        rig.intercept = Box::new(|_| None);
        if restarts {
            rig.restart();
        }
        rig.run(40);
        assert_status(&rig, "move", Succeeded, "PodGone");
        assert_eq!(rig.killed(), ["web-0"]);
    }
}

#[test]
fn a_job_whose_pod_only_a_live_read_saw_succeeds_beside_a_namesake() {
    let mut rig = ahead_of_the_watch(Some("uid-web-0"));
    rig.run(10);
    rig.unwatched = vec![namesake("n1", rig.now)];
    rig.run(10);
    assert_status(&rig, "move", Succeeded, "PodGone");
}

#[test]
fn once_a_replacement_comes_back_to_a_cordoned_node_no_further_pod_of_that_workload_is_evicted_there() {
    for (cordoned, lands_on, stops) in [(true, "n0", true), (true, "n1", false), (false, "n0", false)] {
        let mut rig = Rig::new(10, json!({"arbiter": {"maxMigratingPerNode": 1}}));
        rig.edit_node("n0", |node| node.unschedulable = cordoned);
        rig.deploy("web", &["n0", "n0"]);
        rig.deploy("db", &["n0"]);
        // This pod is as new as its job, and was on the node first.
        let now = rig.now;
        rig.edit_pod("web-1", |pod| pod.created = now);
        rig.put(job("web-0", "web-0", rig.now, |_| {}));
        rig.run(5);
        for name in ["web-1", "db-0"] {
            rig.put(job(name, name, rig.now, |_| {}));
        }
        rig.run(5);
        rig.put(namesake(lands_on, rig.now));
        rig.run(120);
        assert_status(&rig, "web-0", Succeeded, "PodGone");
        assert_eq!((rig.killed().contains(&"web-1"), rig.killed().contains(&"db-0")), (!stops, true));
        if stops {
            assert_status(&rig, "web-1", Failed, "ReplacementReturned");
        }
    }
}

/// Three hundred paused jobs, none of which has a status yet.
fn crowded() -> Rig {
    let mut rig = Rig::new(10, json!({}));
    rig.deploy("web", &["n0", "n1"]);
    (0..300)
        .for_each(|index| rig.put(job(&format!("a-{index:03}"), "web-0", rig.now, |request| request.paused = true)));
    rig
}

fn written(rig: &Rig) -> Vec<(Time, &str)> {
    let writes = rig.requests.iter().filter_map(|(at, request)| match request {
        Request::WriteJob(write) => Some((*at, &*write.job.name)),
        _ => None,
    });
    writes.collect()
}

#[test]
fn many_jobs_are_written_in_two_passes_a_second() {
    let mut rig = crowded();
    rig.run(10);
    let writes = written(&rig);
    let passes: Vec<_> = writes.chunk_by(|a, b| a.0 == b.0).collect();
    assert_eq!((writes.len(), passes.len()), (300, 10));
    assert!(passes.windows(2).all(|pair| pair[1][0].0.since(pair[0][0].0) == Duration::from_millis(500)));
}

#[test]
fn recordings_and_endings_go_first_and_then_the_job_that_has_waited_longest() {
    let mut rig = crowded();
    rig.put(job("y-recorded", "web-1", rig.now, |_| {}));
    rig.put(job("z-expired", "web-0", rig.now, |request| request.ttl = Some(Duration::ZERO)));
    // No write of these lands, so each is due again within the second.
    rig.intercept = Box::new(|request| match request {
        Request::WriteJob(write) if write.job.name.starts_with('a') => {
            Some(Reply::WriteJob(write.clone(), Outcome::Conflict))
        }
        _ => None,
    });
    rig.run(10);
    let names: Vec<_> = written(&rig).into_iter().map(|(_, name)| name).collect();
    assert_eq!(names[..2], ["y-recorded", "z-expired"]);
    let crowd: Vec<_> = names.into_iter().filter(|name| name.starts_with('a')).take(300).collect();
    assert!(crowd.is_sorted_by(|a, b| a < b) && crowd.len() == 300, "{crowd:?}");
}
