//! Disables one safeguard at a time in a fixed sequence of events, to show that the checker notices.

use super::*;

/// `play` must end in a violation if the live read is answered from the cache, and otherwise in no eviction.
#[track_caller]
fn assert_needs_live_read(play: impl Fn(&mut TestEnv)) {
    let [with, without] = [None, Some(Safeguard::Recheck)].map(|disabled| {
        let mut env = about_to_drain(json!({}));
        env.faults.disabled_safeguard = disabled;
        play(&mut env);
        env.try_run(seconds(8)).map(|()| env.removals().len())
    });
    assert_eq!(with, Ok(0));
    let violation = without.expect_err("the checker notices");
    assert!(violation.promise == 2 && violation.what.contains("live read"), "{violation}");
}

#[test]
fn the_checker_catches_the_eviction_of_a_pod_that_a_job_only_names() {
    type Edit = fn(&mut MigrationJob);
    let edits: [Edit; 4] = [
        |job| job.request.as_mut().unwrap().pod_uid = Some("namesake".into()),
        |job| job.status.pod_uid = Some("namesake".into()),
        |job| job.status.phase = JobPhase::Failed,
        |job| job.request.as_mut().unwrap().ttl = Some(Duration::ZERO),
    ];
    for edit in edits {
        assert_needs_live_read(|env| {
            let Object::MigrationJob(mut job) = migration_job("move", "web-0", env.now(), |_| {}) else {
                unreachable!("a job")
            };
            edit(&mut job);
            env.put(Object::MigrationJob(job));
            env.silence(Kind::Pod, seconds(20));
            env.heal([0]);
        });
    }
}

#[test]
fn the_checker_catches_an_eviction_for_a_job_that_was_withdrawn() {
    assert_needs_live_read(|env| {
        env.heal([0]);
        env.set_paused(true);
        env.put(migration_job("move", "web-0", env.now(), |_| {}));
        env.run(seconds(10));
        env.silence(Kind::PodMigrationJob, seconds(20));
        env.delete(Object::MigrationJob(env.job("move").unwrap()));
        env.set_paused(false);
    });
}

#[test]
fn the_checker_catches_each_rate_and_cap_of_taints_and_drains_at_each_level() {
    let limits = [
        (json!({"taint": {"maxNodes": 1}}), "cap"),
        (json!({"taint": {"nodesPerSecond": 0.01}}), "rate"),
        (json!({"evict": {"maxNodesPerHour": 1}}), "cap"),
        (json!({"evict": {"nodesPerSecond": 0.01}}), "rate"),
    ];
    for (limit, what) in limits {
        let mut pool = limit.clone();
        (pool["name"], pool["nodeSelector"]) = ("main".into(), "!spare".into());
        let levels = [("Pool", json!({"pools": [pool]})), ("Agent", json!({"agent": limit})), ("Fleet", limit)];
        for (level, changes) in levels {
            let [with, without] = [None, Some(Safeguard::Setting(|all| *all = config(json!({}))))].map(|disabled| {
                let mut env = web_on_failing_node(10, changes.clone());
                env.deploy("db", &["n1"]);
                env.fail([1]);
                env.faults.disabled_safeguard = disabled;
                env.configure(|_| {});
                env.try_run(seconds(50))
            });
            assert_eq!(with, Ok(()));
            let violation = without.expect_err("the checker notices");
            assert!(violation.promise == 1 && violation.what.contains(&format!("{what} of {level}")), "{violation}");
        }
    }
}
