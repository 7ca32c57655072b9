//! Which pods may move at all. These filters forbid a move, whereas the arbiter's only make a pod wait.

use crate::{
    config::{Agent, IncludeLocalStorage, PodFilter},
    health::check_for,
    model::{
        Fleet, Ineligible, JobRequest, Node, NodeWait, Owner, Pod, PodPhase, Reason, Refusal, Taint, TaintEffect, Time,
    },
    pass::Pass,
};

/// The priority of `system-cluster-critical`; `system-node-critical` is above it.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;

const OPT_OUTS: [(&str, &str); 4] = [
    ("fleetwarden.io/do-not-evict", "true"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion"),
];

/// Whether a failure may drain this node. Other tools' marks that forbid a drain are honoured.
pub fn of_node(node: &Node) -> Result<(), Refusal> {
    const NO_REMEDIATION: &str = "remediation.medik8s.io/exclude-from-remediation";
    let marks = [
        (Node::DO_NOT_DISRUPT, node.annotation(Node::DO_NOT_DISRUPT)),
        (NO_REMEDIATION, node.labels.get(NO_REMEDIATION)),
    ];
    match marks.iter().find(|(_, value)| *value == Some("true")) {
        Some((key, _)) => Err(NodeWait::NodeOptedOut.because(format_args!("{key}=true"))),
        None => Ok(()),
    }
}

/// Whether a node can be called drained with such a pod on it: the pod belongs to its node, is
/// finished, or is one that the configuration never meant to move.
pub fn is_expected_to_stay(reason: Reason) -> bool {
    use Ineligible::{DaemonSetPod, Finished, MirrorPod, NotSelected, Placeholder, WatchedAgent};
    matches!(reason, Reason::Ineligible(DaemonSetPod | MirrorPod | Finished | WatchedAgent | NotSelected | Placeholder))
}

/// Why a failing node's pods are moved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Drain,
    /// A repair disturbs the whole node, so it also moves the pods that the failure itself does not harm.
    Repair,
}

/// Whether a drain for `agent` may move the pod.
pub fn for_health(pod: &Pod, agent: &Agent, pass: Pass<'_>) -> Result<(), Refusal> {
    for_failure(pod, agent, Purpose::Drain, pass)
}

pub fn for_failure(pod: &Pod, agent: &Agent, purpose: Purpose, pass: Pass<'_>) -> Result<(), Refusal> {
    belongs_to_node(pod, pass)?;
    let (Some(taint), Some(evict)) = (&agent.taint, &agent.evict) else {
        return Err(Ineligible::NotSelected.because("the agent has no evict section"));
    };
    if let Some(level) = taint.qos_level.filter(|level| pod.spec.qos_level != Some(*level)) {
        return Err(Ineligible::NotSelected.because(format_args!("its QoS level is not {level}")));
    }
    if let Some(key) = excluding_key(pod, &evict.pods, purpose) {
        return Err(Ineligible::NotSelected.because(key));
    }
    let mut keeps_off = vec![taint.taint()];
    if purpose == Purpose::Repair && turn_in_repair(pod) > 0 {
        // Such pods often tolerate other systems' taints, and then the cordon keeps them off the node.
        keeps_off.push(Taint::new("node.kubernetes.io/unschedulable", "", TaintEffect::NoSchedule));
    } else {
        require(pod.spec.priority < SYSTEM_CRITICAL, Ineligible::SystemCritical)?;
    }
    must_stay(pod, pass)?;
    require(!keeps_off.iter().all(|taint| pod.spec.placement.tolerates(taint)), Ineligible::ToleratesTaint)?;
    would_lose_nothing(pod, evict.pods.include_local_storage, evict.pods.include_bare_pods)
}

/// Before a repair, the ordinary pods leave first, then the system-critical ones, and our own replica last.
pub fn turn_in_repair(pod: &Pod) -> u8 {
    match pod.labels.get("app.kubernetes.io/name") {
        Some("fleetwarden") => 2,
        _ => u8::from(pod.spec.priority >= SYSTEM_CRITICAL),
    }
}

/// Whether the pod does work that could be done on another node.
pub fn is_workload(pod: &Pod, pass: Pass<'_>) -> bool {
    belongs_to_node(pod, pass).is_ok()
}

/// Whether a PodMigrationJob may move the pod.
pub fn for_request(pod: &Pod, request: &JobRequest, pass: Pass<'_>) -> Result<(), Refusal> {
    belongs_to_node(pod, pass)?;
    require(pod.spec.priority < SYSTEM_CRITICAL, Ineligible::SystemCritical)?;
    must_stay(pod, pass)?;
    would_lose_nothing(pod, request.include_local_storage.into(), request.include_bare_pods)
}

fn require(holds: bool, otherwise: Ineligible) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn belongs_to_node(pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
    let is_per_node = pod.spec.owner.as_ref().is_some_and(Owner::is_per_node)
        || pod.annotations.has("cluster-autoscaler.kubernetes.io/daemonset-pod", "true");
    // A mirror pod's owner is its Node, so the more exact reason comes first.
    require(!pod.spec.mirror, Ineligible::MirrorPod)?;
    require(!is_per_node, Ineligible::DaemonSetPod)?;
    require(pod.phase != PodPhase::Finished, Ineligible::Finished)?;
    require(!pod.is_placeholder(), Ineligible::Placeholder)?;
    match pass.config.agents.iter().find(|agent| check_for(&agent.handlers.first).is_agent(pod, pass.fleet)) {
        Some(agent) => Err(Ineligible::WatchedAgent.because(&agent.name)),
        None => Ok(()),
    }
}

fn must_stay(pod: &Pod, pass: Pass<'_>) -> Result<(), Refusal> {
    if let Some((key, value)) = OPT_OUTS.iter().find(|(key, value)| pod.annotations.has(key, value)) {
        return Err(Ineligible::DoNotEvict.because(format_args!("{key}={value}")));
    }
    match pod.do_not_disrupt_until {
        Time::NEVER => Err(Ineligible::DoNotEvict.because("karpenter.sh/do-not-disrupt, whose time has not begun")),
        until if pass.now < until => {
            Err(Ineligible::DoNotEvict.because(format_args!("karpenter.sh/do-not-disrupt, until {until}")))
        }
        _ => can_run_elsewhere(pod, pass.fleet),
    }
}

fn can_run_elsewhere(pod: &Pod, fleet: &Fleet) -> Result<(), Refusal> {
    if pod.spec.placement.only_node().is_some() {
        return Err(Ineligible::PinnedToNode.because("its node selector or affinity names this node"));
    }
    // Every scheduled pod has a `nodeName`. Only its owner's template shows who chose it.
    match pod.owner_uid().and_then(|uid| fleet.workload(uid)).filter(|owner| owner.sets_node_name) {
        Some(owner) => Err(Ineligible::PinnedToNode.because(format_args!("{} sets nodeName", owner.identity))),
        None => Ok(()),
    }
}

fn would_lose_nothing(pod: &Pod, local_storage: IncludeLocalStorage, include_bare_pods: bool) -> Result<(), Refusal> {
    let may_lose_storage = match local_storage {
        IncludeLocalStorage::False => false,
        IncludeLocalStorage::Annotated => pod.spec.local_storage_is_disposable,
        IncludeLocalStorage::True => true,
    };
    require(may_lose_storage || !pod.spec.local_storage, Ineligible::LocalStorage)?;
    require(include_bare_pods || pod.spec.owner.is_some(), Ineligible::BarePod)
}

/// The first key of `evict.pods` that leaves the pod out. A pod whose claims are unread is not left out, and the
/// arbiter makes it wait until they are read.
fn excluding_key(pod: &Pod, filter: &PodFilter, purpose: Purpose) -> Option<&'static str> {
    let (namespace, spec) = (&pod.name.namespace, &pod.spec);
    let by_choice = [
        ("selector", filter.selector.matches(&pod.labels)),
        ("annotations", filter.annotations.iter().all(|(key, value)| pod.annotations.has(key, value))),
        ("namespaces", filter.namespaces.is_empty() || filter.namespaces.contains(namespace)),
        ("excludeNamespaces", !filter.exclude_namespaces.contains(namespace)),
    ];
    let by_harm = [
        ("usingResource", filter.using_resource.as_ref().is_none_or(|name| spec.requests.has(name))),
        ("usingCsiDriver", filter.using_csi_driver.as_ref().is_none_or(|driver| spec.volumes.may_use(driver))),
        ("usingDeviceDriver", filter.using_device_driver.as_ref().is_none_or(|driver| spec.devices.may_use(driver))),
        ("usingPodNetwork", !(filter.using_pod_network && spec.host_network)),
        ("onlyUnready", !(filter.only_unready && pod.ready)),
    ];
    let mut keys = by_choice.into_iter().chain(by_harm.into_iter().filter(|_| purpose == Purpose::Drain));
    keys.find_map(|(key, passed)| (!passed).then_some(key))
}
