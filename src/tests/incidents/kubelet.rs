//! The virtual cluster shows what a real kubelet does, and the controller reacts to that as it should.

use super::*;

const NODE: &str = "node-03";
const GPU: &str = "nvidia.com/gpu";
const CNI_AND_GPU: &str = "agents: [{name: cni, daemonSet: kube-system/cni, taint: {}, evict: {}}, \
    {name: gpu, resource: nvidia.com/gpu, taint: {}, evict: {}}]";

fn with_gpus() -> TestEnv {
    TestEnv::generated(20, 2, CNI_AND_GPU, |_| Vec::new())
}

fn agent_pod() -> ObjectName {
    ObjectName::new("kube-system", "cni-node-03")
}

fn pod_state(env: &TestEnv, name: &ObjectName) -> String {
    let Some(pod) = env.cluster.objects().pod(name) else { return "gone".into() };
    let words = [
        (pod.deletion.is_some(), "terminating"),
        (pod.image_mismatch.is_some(), "old-image"),
        (pod.phase == PodPhase::Pending, "Pending"),
        (pod.phase == PodPhase::Finished, "Succeeded"),
        (pod.phase == PodPhase::Running, if pod.ready { "Ready" } else { "unready" }),
    ];
    words.iter().filter(|(applies, _)| *applies).map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
}

/// The node's Ready condition, its GPUs and its agent's pod.
fn node_state(env: &TestEnv) -> String {
    let node = env.cluster.objects().node(NODE).unwrap();
    let (ready, gpus) = (node.condition("Ready").unwrap().status, node.resources.last().unwrap());
    format!("{ready}, {} of {}, {}", gpus.allocatable, gpus.capacity, pod_state(env, &agent_pod()))
}

/// Runs for `span`, and lists each new value of `read` after the second at which it appeared.
fn changes(env: &mut TestEnv, span: Duration, read: impl Fn(&TestEnv) -> String) -> Vec<String> {
    let (start, mut seen) = (env.now(), vec![(0, read(env))]);
    while env.now() < start + span {
        env.run(Duration::from_millis(500));
        seen.push((env.now().since(start).as_secs(), read(env)));
    }
    seen.dedup_by(|later, earlier| later.1 == earlier.1);
    seen.iter().map(|(second, value)| format!("{second}s: {value}")).collect()
}

/// Waits longer than a taint and a drain would take.
#[track_caller]
fn assert_no_action(env: &mut TestEnv) {
    env.run(minutes(15));
    assert_eq!((env.ever_tainted(), env.drained()), (vec![], vec![]));
}

#[test]
fn a_deleted_pod_is_ready_then_unready_then_succeeded_then_gone() {
    let mut env = TestEnv::with_defaults("");
    env.cluster.terminate(&agent_pod(), None);
    let read = |env: &TestEnv| pod_state(env, &agent_pod());
    assert_eq!(
        changes(&mut env, seconds(6), read),
        ["0s: terminating Ready", "1s: terminating unready", "4s: terminating Succeeded", "5s: gone"]
    );
    assert_eq!(env.explain(3).agents[0].status, AgentStatus::Failing);
    assert_no_action(&mut env);
}

#[test]
fn a_stateful_sets_pod_is_replaced_though_it_ends_as_succeeded() {
    let mut env = defaults_with(|nodes| generate::workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3]]));
    let name = ObjectName::new("shop", "db-0");
    env.cluster.terminate(&name, None);
    let seen = changes(&mut env, seconds(12), |env| pod_state(env, &name));
    assert_eq!(seen[2..], ["4s: terminating Succeeded", "5s: Pending", "10s: Ready"]);
}

#[test]
fn an_agent_pod_that_is_ready_and_terminating_is_not_healthy() {
    let mut env = TestEnv::with_defaults("");
    env.cluster.begin_fault(NODE, NodeFault::ContainerdDown);
    env.cluster.terminate(&agent_pod(), None);
    env.run(seconds(20));
    assert_eq!(pod_state(&env, &agent_pod()), "terminating Ready");
    assert_eq!(env.explain(3).agents[0].status, AgentStatus::Failing);
}

#[test]
fn a_pod_that_is_ready_and_terminating_is_not_available_to_its_workload() {
    let mut env =
        defaults_with(|nodes| generate::workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3], &nodes[4]]));
    let sibling = ObjectName::new("shop", "db-1");
    env.cluster.begin_fault("node-04", NodeFault::ContainerdDown);
    env.cluster.terminate(&sibling, None);
    env.fail([3]);
    env.run(minutes(15));
    assert_eq!((&*pod_state(&env, &sibling), env.pods_on(3)), ("terminating Ready", vec!["db-0"]));
    env.cluster.end_fault("node-04", &NodeFault::ContainerdDown);
    env.run(minutes(2));
    assert_eq!(env.pods_on(3), [""; 0]);
}

#[test]
fn the_ready_moments_of_a_crash_loop_neither_delay_nor_lift_the_taint() {
    let mut env = TestEnv::with_defaults("");
    let began = env.now();
    env.cluster.begin_fault(NODE, NodeFault::CrashLoop(env.config().agents[0].handlers.first.clone()));
    assert_eq!(
        changes(&mut env, seconds(40), |env| pod_state(env, &agent_pod())),
        ["0s: unready", "10s: Ready", "13s: unready", "33s: Ready", "36s: unready"]
    );
    env.run(minutes(30));
    let tainted = env.tainted_once_at(3);
    assert_eq!((tainted.since(began).as_secs(), env.drained(), env.pods_on(3)), (60, vec![3], vec![]));
}

#[test]
fn a_kubelet_restart_causes_no_action() {
    let mut env = with_gpus();
    env.cluster.restart_kubelet(NODE);
    assert_eq!(
        changes(&mut env, seconds(20), node_state),
        ["0s: True, 0 of 0, unready", "4s: True, 0 of 0, Ready", "10s: True, 8 of 8, Ready"]
    );
    assert_no_action(&mut env);
}

#[test]
fn a_kubelet_restart_keeps_the_taint_and_the_countdown_of_a_sick_node() {
    let mut env = with_gpus();
    env.set_broken(1, [3], true);
    env.run(minutes(5));
    env.cluster.restart_kubelet(NODE);
    env.run(minutes(7));
    assert_eq!(node_state(&env), "True, 7 of 8, Ready");
    let tainted = env.tainted_once_at(3);
    assert!((minutes(10)..minutes(10) + seconds(5)).contains(&env.evictions[0].0.since(tainted)));
}

#[test]
fn a_quick_reboot_shows_only_in_the_boot_id_and_causes_no_action() {
    let mut env = with_gpus();
    let before = env.node(NODE);
    env.cluster.begin_fault(NODE, NodeFault::PoweredOff);
    assert_eq!(changes(&mut env, seconds(26), node_state), ["0s: True, 8 of 8, Ready"]);
    env.cluster.boot(NODE);
    env.run(seconds(10));
    assert!(env.explain(3).agents.iter().all(|agent| agent.status == AgentStatus::Starting));
    assert_no_action(&mut env);
    assert_eq!(env.node(NODE).conditions, before.conditions);
    assert_ne!(env.node(NODE).boot_id, before.boot_id);
}

#[test]
fn a_slow_reboot_goes_from_unknown_straight_to_ready_and_causes_no_action() {
    let mut env = with_gpus();
    env.cluster.begin_fault(NODE, NodeFault::PoweredOff);
    assert_eq!(changes(&mut env, minutes(5), node_state), ["0s: True, 8 of 8, Ready", "50s: Unknown, 8 of 8, unready"]);
    env.cluster.boot(NODE);
    assert_eq!(
        changes(&mut env, seconds(30), node_state),
        ["0s: True, 0 of 0, unready", "15s: True, 0 of 0, Ready", "25s: True, 8 of 8, Ready"]
    );
    assert_no_action(&mut env);
}

#[test]
fn without_the_cni_binary_each_pod_is_evicted_once_and_stays_until_the_binary_is_back() {
    let mut env = TestEnv::with_defaults("");
    env.cluster.begin_fault(NODE, NodeFault::CniBinaryGone);
    env.fail([3]);
    env.run(minutes(30));
    let states: Vec<String> = env.evictions.iter().map(|(_, pod)| pod_state(&env, &pod.name)).collect();
    assert_eq!(states, ["terminating unready"; 2]);
    assert_eq!(env.cluster.objects().node(NODE).unwrap().condition("Ready").unwrap().status, Status::True);
    env.cluster.end_fault(NODE, &NodeFault::CniBinaryGone);
    env.run(seconds(10));
    assert_eq!((env.evictions.len(), env.pods_on(3)), (2, vec![]));
}

#[test]
fn a_node_that_is_not_ready_with_ready_agents_is_left_to_kubernetes() {
    for (fault, second) in [(NodeFault::CniConfigGone, 11), (NodeFault::ContainerdDown, 35)] {
        let mut env = with_gpus();
        env.cluster.begin_fault(NODE, fault.clone());
        let expected = ["0s: True, 8 of 8, Ready".to_owned(), format!("{second}s: False, 8 of 8, Ready")];
        assert_eq!(changes(&mut env, minutes(1), node_state), expected);
        assert_no_action(&mut env);
        env.cluster.end_fault(NODE, &fault);
        assert_eq!(node_state(&env), "True, 8 of 8, Ready");
    }
}

#[test]
fn an_agent_that_fails_while_containerd_is_down_is_tainted_for_once_its_status_thaws() {
    let mut env = TestEnv::with_defaults("");
    env.cluster.begin_fault(NODE, NodeFault::ContainerdDown);
    env.fail([3]);
    env.run(minutes(2));
    assert_eq!(pod_state(&env, &agent_pod()), "Ready");
    env.cluster.end_fault(NODE, &NodeFault::ContainerdDown);
    env.run(minutes(2));
    assert_eq!(env.tainted(), [3]);
}

#[test]
fn a_dead_device_plugin_is_one_failure_while_allocatable_and_then_capacity_drop() {
    let (mut env, fault) = (with_gpus(), NodeFault::DevicePluginDead(GPU.into()));
    env.cluster.begin_fault(NODE, fault.clone());
    assert_eq!(changes(&mut env, minutes(6), node_state), ["0s: True, 0 of 8, Ready", "300s: True, 0 of 0, Ready"]);
    env.run(minutes(6));
    // By the time the drain is due, all that is left of the evidence is a smaller capacity.
    assert_eq!((env.taint_history(3).len(), env.drained()), (1, vec![]));
    env.cluster.end_fault(NODE, &fault);
    env.run(minutes(1));
    assert_eq!(env.tainted(), [0; 0]);
}

#[test]
fn changing_an_agents_image_in_place_causes_no_action() {
    let mut env = TestEnv::with_defaults("");
    let uid = env.cluster.objects().pod(&agent_pod()).unwrap().uid.clone();
    env.cluster.begin_fault(NODE, NodeFault::ImageChange(uid));
    assert_eq!(
        changes(&mut env, seconds(20), |env| pod_state(env, &agent_pod())),
        ["0s: old-image Ready", "16s: unready", "17s: Ready"]
    );
    assert_no_action(&mut env);
}
