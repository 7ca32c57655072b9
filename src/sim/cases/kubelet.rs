//! What a real kubelet does: that the virtual cluster shows it, and what the controller makes of it.

use std::time::Duration;

use super::*;
use crate::{
    controller::AgentStatus,
    model::{PodPhase, Status},
    sim::cluster::NodeFault,
};

const NODE: &str = "node-03";
const GPU: &str = "nvidia.com/gpu";
const CNI_AND_GPU: &str = "agents: [{name: cni, daemonSet: kube-system/cni, taint: {}, evict: {}}, \
    {name: gpu, resource: nvidia.com/gpu, taint: {}, evict: {}}]";

fn with_gpus() -> Rig {
    Rig::running(20, 2, CNI_AND_GPU, |_| Vec::new())
}

fn agent_pod() -> ObjectName {
    ObjectName::new("kube-system", "cni-node-03")
}

fn pod_state(rig: &Rig, name: &ObjectName) -> String {
    let Some(pod) = rig.cluster.objects().pod(name) else { return "gone".into() };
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
fn node_state(rig: &Rig) -> String {
    let node = rig.cluster.objects().node(NODE).unwrap();
    let (ready, gpus) = (node.condition("Ready").unwrap().status, &node.resources[0]);
    format!("{ready}, {} of {}, {}", gpus.allocatable, gpus.capacity, pod_state(rig, &agent_pod()))
}

/// Runs for `span`, and lists each new value of `read` after the second at which it appeared.
fn changes(rig: &mut Rig, span: Duration, read: impl Fn(&Rig) -> String) -> Vec<String> {
    let (start, mut seen) = (rig.now(), vec![(0, read(rig))]);
    while rig.now() < start + span {
        rig.run(Duration::from_millis(500));
        seen.push((rig.now().since(start).as_secs(), read(rig)));
    }
    seen.dedup_by(|later, earlier| later.1 == earlier.1);
    seen.iter().map(|(second, value)| format!("{second}s: {value}")).collect()
}

/// Waits longer than a taint and a drain would take.
#[track_caller]
fn assert_no_action(rig: &mut Rig) {
    rig.run(minutes(15));
    assert_eq!((rig.ever_tainted(), rig.drained()), (vec![], vec![]));
}

#[test]
fn a_deleted_pod_is_ready_then_unready_then_succeeded_then_gone() {
    let mut rig = Rig::usual("");
    rig.cluster.terminate(&agent_pod(), None);
    let read = |rig: &Rig| pod_state(rig, &agent_pod());
    assert_eq!(
        changes(&mut rig, seconds(6), read),
        ["0s: terminating Ready", "1s: terminating unready", "4s: terminating Succeeded", "5s: gone"]
    );
    assert_eq!(rig.explain(3).agents[0].status, AgentStatus::Failing);
    assert_no_action(&mut rig);
}

#[test]
fn a_stateful_sets_pod_is_replaced_though_it_ends_as_succeeded() {
    let mut rig = usual_with(|nodes| generate::workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3]]));
    let name = ObjectName::new("shop", "db-0");
    rig.cluster.terminate(&name, None);
    let seen = changes(&mut rig, seconds(12), |rig| pod_state(rig, &name));
    assert_eq!(seen[2..], ["4s: terminating Succeeded", "5s: Pending", "10s: Ready"]);
}

#[test]
fn an_agent_pod_that_is_ready_and_terminating_is_not_healthy() {
    let mut rig = Rig::usual("");
    rig.cluster.begin_fault(NODE, NodeFault::ContainerdDown);
    rig.cluster.terminate(&agent_pod(), None);
    rig.run(seconds(20));
    assert_eq!(pod_state(&rig, &agent_pod()), "terminating Ready");
    assert_eq!(rig.explain(3).agents[0].status, AgentStatus::Failing);
}

#[test]
fn a_pod_that_is_ready_and_terminating_is_not_available_to_its_workload() {
    let mut rig = usual_with(|nodes| generate::workload("StatefulSet", "db", &pod_of("db"), &[&nodes[3], &nodes[4]]));
    let sibling = ObjectName::new("shop", "db-1");
    rig.cluster.begin_fault("node-04", NodeFault::ContainerdDown);
    rig.cluster.terminate(&sibling, None);
    rig.fail([3]);
    rig.run(minutes(15));
    assert_eq!((&*pod_state(&rig, &sibling), rig.pods_on(3)), ("terminating Ready", vec!["db-0"]));
    rig.cluster.end_fault("node-04", &NodeFault::ContainerdDown);
    rig.run(minutes(2));
    assert_eq!(rig.pods_on(3), [""; 0]);
}

#[test]
fn the_ready_moments_of_a_crash_loop_neither_delay_nor_lift_the_taint() {
    let mut rig = Rig::usual("");
    let began = rig.now();
    rig.cluster.begin_fault(NODE, NodeFault::CrashLoop(rig.config().agents[0].handler.clone()));
    assert_eq!(
        changes(&mut rig, seconds(40), |rig| pod_state(rig, &agent_pod())),
        ["0s: unready", "10s: Ready", "13s: unready", "33s: Ready", "36s: unready"]
    );
    rig.run(minutes(30));
    let [(tainted, true)] = rig.taint_history(3)[..] else { panic!("{:?}", rig.taints) };
    assert_eq!((tainted.since(began).as_secs(), rig.drained(), rig.pods_on(3)), (60, vec![3], vec![]));
}

#[test]
fn a_kubelet_restart_causes_no_action() {
    let mut rig = with_gpus();
    rig.cluster.restart_kubelet(NODE);
    assert_eq!(
        changes(&mut rig, seconds(20), node_state),
        ["0s: True, 0 of 0, unready", "4s: True, 0 of 0, Ready", "10s: True, 8 of 8, Ready"]
    );
    assert_no_action(&mut rig);
}

#[test]
fn a_kubelet_restart_keeps_the_taint_and_the_countdown_of_a_sick_node() {
    let mut rig = with_gpus();
    rig.set_broken(1, [3], true);
    rig.run(minutes(5));
    rig.cluster.restart_kubelet(NODE);
    rig.run(minutes(7));
    assert_eq!(node_state(&rig), "True, 7 of 8, Ready");
    let [(tainted, true)] = rig.taint_history(3)[..] else { panic!("{:?}", rig.taints) };
    assert!((minutes(10)..minutes(10) + seconds(5)).contains(&rig.evictions[0].0.since(tainted)));
}

#[test]
fn a_quick_reboot_shows_only_in_the_boot_id_and_causes_no_action() {
    let mut rig = with_gpus();
    let node = |rig: &Rig| rig.cluster.objects().node(NODE).unwrap().clone();
    let before = node(&rig);
    rig.cluster.begin_fault(NODE, NodeFault::PoweredOff);
    assert_eq!(changes(&mut rig, seconds(26), node_state), ["0s: True, 8 of 8, Ready"]);
    rig.cluster.boot(NODE);
    rig.run(seconds(10));
    assert!(rig.explain(3).agents.iter().all(|agent| agent.status == AgentStatus::Starting));
    assert_no_action(&mut rig);
    assert_eq!(node(&rig).conditions, before.conditions);
    assert_ne!(node(&rig).boot_id, before.boot_id);
}

#[test]
fn a_slow_reboot_goes_from_unknown_straight_to_ready_and_causes_no_action() {
    let mut rig = with_gpus();
    rig.cluster.begin_fault(NODE, NodeFault::PoweredOff);
    assert_eq!(changes(&mut rig, minutes(5), node_state), ["0s: True, 8 of 8, Ready", "50s: Unknown, 8 of 8, unready"]);
    rig.cluster.boot(NODE);
    assert_eq!(
        changes(&mut rig, seconds(30), node_state),
        ["0s: True, 0 of 0, unready", "15s: True, 0 of 0, Ready", "25s: True, 8 of 8, Ready"]
    );
    assert_no_action(&mut rig);
}

#[test]
fn without_the_cni_binary_each_pod_is_evicted_once_and_stays_until_the_binary_is_back() {
    let mut rig = Rig::usual("");
    rig.cluster.begin_fault(NODE, NodeFault::CniBinaryGone);
    rig.fail([3]);
    rig.run(minutes(30));
    let states: Vec<String> = rig.evictions.iter().map(|(_, pod)| pod_state(&rig, &pod.name)).collect();
    assert_eq!(states, ["terminating unready"; 2]);
    assert_eq!(rig.cluster.objects().node(NODE).unwrap().condition("Ready").unwrap().status, Status::True);
    rig.cluster.end_fault(NODE, &NodeFault::CniBinaryGone);
    rig.run(seconds(10));
    assert_eq!((rig.evictions.len(), rig.pods_on(3)), (2, vec![]));
}

#[test]
fn a_node_that_is_not_ready_with_ready_agents_is_left_to_kubernetes() {
    for (fault, second) in [(NodeFault::CniConfigGone, 11), (NodeFault::ContainerdDown, 35)] {
        let mut rig = with_gpus();
        rig.cluster.begin_fault(NODE, fault.clone());
        let expected = ["0s: True, 8 of 8, Ready".to_owned(), format!("{second}s: False, 8 of 8, Ready")];
        assert_eq!(changes(&mut rig, minutes(1), node_state), expected);
        assert_no_action(&mut rig);
        rig.cluster.end_fault(NODE, &fault);
        assert_eq!(node_state(&rig), "True, 8 of 8, Ready");
    }
}

#[test]
fn an_agent_that_fails_while_containerd_is_down_is_tainted_for_once_its_status_thaws() {
    let mut rig = Rig::usual("");
    rig.cluster.begin_fault(NODE, NodeFault::ContainerdDown);
    rig.fail([3]);
    rig.run(minutes(2));
    assert_eq!(pod_state(&rig, &agent_pod()), "Ready");
    rig.cluster.end_fault(NODE, &NodeFault::ContainerdDown);
    rig.run(minutes(2));
    assert_eq!(rig.tainted(), [3]);
}

#[test]
fn a_dead_device_plugin_is_one_failure_while_allocatable_and_then_capacity_drop() {
    let (mut rig, fault) = (with_gpus(), NodeFault::DevicePluginDead(GPU.into()));
    rig.cluster.begin_fault(NODE, fault.clone());
    assert_eq!(changes(&mut rig, minutes(6), node_state), ["0s: True, 0 of 8, Ready", "300s: True, 0 of 0, Ready"]);
    rig.run(minutes(6));
    // By the time the drain is due, all that is left of the evidence is a smaller capacity.
    assert_eq!((rig.taint_history(3).len(), rig.drained()), (1, vec![]));
    rig.cluster.end_fault(NODE, &fault);
    rig.run(minutes(1));
    assert_eq!(rig.tainted(), [0; 0]);
}

#[test]
fn changing_an_agents_image_in_place_causes_no_action() {
    let mut rig = Rig::usual("");
    let uid = rig.cluster.objects().pod(&agent_pod()).unwrap().uid.clone();
    rig.cluster.begin_fault(NODE, NodeFault::ImageChange(uid));
    assert_eq!(
        changes(&mut rig, seconds(20), |rig| pod_state(rig, &agent_pod())),
        ["0s: old-image Ready", "16s: unready", "17s: Ready"]
    );
    assert_no_action(&mut rig);
}
