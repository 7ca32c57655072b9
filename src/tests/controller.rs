//! One rule at a time. Each test places its objects by hand in a passive cluster, which replies at once.

mod arbiter;
mod brake;
mod budgets;
mod claims;
mod controls;
mod dependents;
mod dry_runs;
mod eligibility;
mod evictor;
mod evidence;
mod examples;
mod gangs;
mod handlers;
mod health;
mod history;
mod jobs;
mod phases;
mod planted;
mod pools;
mod room;
mod staying;
mod store;
mod taints;
mod undone;
mod waiting;
mod watches;

use super::prelude::*;

const GPU: &str = "nvidia.com/gpu";

/// Node `n0` has pod `web-0`, and its agent has just failed.
fn web_on_failing_node(nodes: usize, changes: Value) -> TestEnv {
    let mut env = TestEnv::passive(nodes, changes);
    env.deploy("web", &["n0"]);
    env.fail(0..1);
    env
}

/// Node `n0` has pod `web-0`, and its drain is due in one second.
fn about_to_drain(changes: Value) -> TestEnv {
    let mut env = web_on_failing_node(20, changes);
    env.run(seconds(29));
    env
}

/// A node that has just registered with a taint of ours.
fn registered_with(key: &str, name: &str, env: &TestEnv) -> Object {
    Object::Node(Node { created: env.now(), taints: vec![our_taint(key, None)], ..node(name) })
}

fn set_gpus(env: &mut TestEnv, name: &str, allocatable: f64, capacity: f64) {
    env.edit_node(name, |node| node.resources = vec![NodeResource { name: GPU.into(), capacity, allocatable }]);
}

/// Gives the node GPUs, and room for pods.
fn offer_gpus(env: &mut TestEnv, name: &str, gpus: f64) {
    let resource =
        |(name, amount): (&str, f64)| NodeResource { name: name.into(), capacity: amount, allocatable: amount };
    env.edit_node(name, |node| node.resources = [(GPU, gpus), (Requests::PODS, 110.0)].map(resource).into());
}

fn request_gpus(env: &mut TestEnv, pod: &str, gpus: f64) {
    env.edit_pod(pod, |pod| Arc::make_mut(&mut pod.spec).requests = [(GPU, milli(gpus))].into_iter().collect());
}
