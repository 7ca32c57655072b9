//! The filters that move only the pods that depend on the failing agent.

use super::*;

fn filtering(pods: Value) -> TestEnv {
    TestEnv::passive(20, json!({"arbiter": {"maxMigratingPerNode": "unlimited"}, "agent": {"evict": {"pods": pods}}}))
}

fn deploy_using(env: &mut TestEnv, name: &str, node: &str, kind: ClaimKind, driver: &str) {
    let claims = Claims::Read(Arc::new(Bindings { drivers: vec![driver.into()], ..Bindings::default() }));
    env.deploy(name, &[node]);
    env.edit_pod(&format!("{name}-0"), |pod| *pod = pod.with_claims(kind, claims));
}

fn lookups(env: &TestEnv) -> Vec<&str> {
    let reads = env.requests.iter().filter_map(|(_, request)| match request {
        Request::ReadClaims(read) => Some(&*read.pod.name),
        _ => None,
    });
    reads.collect()
}

#[test]
fn only_the_pods_that_use_the_driver_move_and_each_pod_of_a_tainted_node_is_looked_up_once() {
    for (key, kind) in [("usingCsiDriver", ClaimKind::Volume), ("usingDeviceDriver", ClaimKind::Device)] {
        let mut env = filtering(json!({key: "a.example.com"}));
        deploy_using(&mut env, "dependent", "n0", kind, "a.example.com");
        deploy_using(&mut env, "other", "n0", kind, "b.example.com");
        deploy_using(&mut env, "elsewhere", "n1", kind, "a.example.com");
        env.deploy("stateless", &["n0"]);
        env.fail(0..1);
        env.run(seconds(15));
        env.edit_pod("other-0", |pod| pod.deletion_cost = 1);
        env.run(minutes(2));
        assert_eq!((env.removed_pods(), lookups(&env)), (vec!["dependent-0"], vec!["dependent-0", "other-0"]));
    }
}

#[test]
fn a_node_with_no_dependent_pod_spends_no_drain_and_without_a_filter_nothing_is_looked_up() {
    for (pods, drains, reads) in [(json!({"usingCsiDriver": "a.example.com"}), 0, 1), (json!({}), 1, 0)] {
        let mut env = filtering(pods);
        deploy_using(&mut env, "other", "n0", ClaimKind::Volume, "b.example.com");
        env.fail(0..1);
        env.run(minutes(1));
        assert_eq!((env.count_notices("Draining"), lookups(&env).len()), (drains, reads));
    }
}

#[test]
fn a_pod_waits_while_its_lookup_fails() {
    let mut env = filtering(json!({"usingCsiDriver": "a.example.com"}));
    deploy_using(&mut env, "db", "n0", ClaimKind::Volume, "a.example.com");
    env.answer(Outcome::Unknown("timeout".into()), |request| matches!(request, Request::ReadClaims(_)));
    env.fail(0..1);
    env.run(minutes(5));
    assert_eq!(
        env.waits_for("db-0"),
        Some(PodWait::ClaimsUnknown.because("its volumes: the request failed (timeout)"))
    );
    assert!(lookups(&env).len() < 20 && env.count_notices("ClaimsUnknown") == 1, "{:?}", lookups(&env));
    env.interceptor = None;
    env.run(seconds(35));
    assert_eq!(env.removed_pods(), ["db-0"]);
}

#[test]
fn pods_on_the_hosts_network_and_storage_that_is_not_marked_can_be_left_alone() {
    let mut env = filtering(json!({"usingPodNetwork": true, "includeLocalStorage": "Annotated"}));
    type Edit = fn(&mut PodSpec);
    let specs: [(&str, Edit); 3] = [
        ("host", |spec| spec.host_network = true),
        ("kept", |spec| spec.local_storage = true),
        ("scratch", |spec| (spec.local_storage, spec.local_storage_is_disposable) = (true, true)),
    ];
    for (name, edit) in specs {
        env.deploy(name, &["n0"]);
        env.edit_pod(&format!("{name}-0"), |pod| edit(Arc::make_mut(&mut pod.spec)));
    }
    env.fail(0..1);
    env.run(minutes(1));
    assert_eq!(env.removed_pods(), ["scratch-0"]);
}
