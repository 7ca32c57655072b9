//! Which pods may move at all. These filters forbid; the arbiter's only make a pod wait.

use super::{health::probe, mark::mark};
use crate::{
    config::{Agent, Config, PodFilter},
    model::{Fleet, JobRequest, Owner, Phase, Pod, Reason, Refusal},
};

/// The priority of `system-cluster-critical`; `system-node-critical` is above it.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;

const OPT_OUTS: [(&str, &str); 3] = [
    ("fleetwarden.io/do-not-evict", "true"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// Whether a failure of `agent` on the pod's node may move it.
pub fn for_health(pod: &Pod, agent: &Agent, config: &Config, fleet: &Fleet) -> Result<(), Refusal> {
    never_moves(pod, config, fleet)?;
    let (Some(taint), Some(evict)) = (&agent.taint, &agent.evict) else {
        return Err(Reason::NotSelected.because("the agent has no evict section"));
    };
    require(!pod.spec.placement.tolerates(&mark(taint)), Reason::ToleratesTaint)?;
    if let Some(level) = taint.qos_level.filter(|level| pod.spec.qos_level != Some(*level)) {
        return Err(Reason::NotSelected.because(format_args!("its QoS level is not {level}")));
    }
    if let Some(key) = excluding_key(pod, &evict.pods) {
        return Err(Reason::NotSelected.because(key));
    }
    would_lose_nothing(pod, evict.pods.include_local_storage, evict.pods.include_bare_pods)
}

/// Whether a PodMigrationJob may move the pod.
pub fn for_request(pod: &Pod, request: &JobRequest, config: &Config, fleet: &Fleet) -> Result<(), Refusal> {
    never_moves(pod, config, fleet)?;
    would_lose_nothing(pod, request.include_local_storage, request.include_bare_pods)
}

fn require(holds: bool, otherwise: Reason) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn never_moves(pod: &Pod, config: &Config, fleet: &Fleet) -> Result<(), Refusal> {
    require(!pod.spec.owner.as_ref().is_some_and(Owner::is_daemon_set), Reason::DaemonSetPod)?;
    require(!pod.spec.mirror, Reason::MirrorPod)?;
    require(pod.phase != Phase::Finished, Reason::Finished)?;
    require(pod.spec.priority < SYSTEM_CRITICAL, Reason::SystemCritical)?;
    if let Some(agent) = config.agents.iter().find(|agent| probe(&agent.handler).is_agent(pod, fleet)) {
        return Err(Reason::WatchedAgent.because(&agent.name));
    }
    match OPT_OUTS.iter().find(|(key, value)| pod.annotations.has(key, value)) {
        Some((key, value)) => Err(Reason::DoNotEvict.because(format_args!("{key}={value}"))),
        None => Ok(()),
    }
}

fn would_lose_nothing(pod: &Pod, include_local_storage: bool, include_bare_pods: bool) -> Result<(), Refusal> {
    require(include_local_storage || !pod.spec.local_storage, Reason::LocalStorage)?;
    require(include_bare_pods || pod.spec.owner.is_some(), Reason::BarePod)
}

/// The first key of `evict.pods` that leaves the pod out.
fn excluding_key(pod: &Pod, filter: &PodFilter) -> Option<&'static str> {
    let namespace = &pod.name.namespace;
    let passes = [
        ("selector", filter.selector.matches(&pod.labels)),
        ("annotations", filter.annotations.iter().all(|(key, value)| pod.annotations.has(key, value))),
        ("namespaces", filter.namespaces.is_empty() || filter.namespaces.contains(namespace)),
        ("excludeNamespaces", !filter.exclude_namespaces.contains(namespace)),
        ("usingResource", filter.using_resource.as_ref().is_none_or(|name| pod.spec.resources.contains(name))),
        ("onlyUnready", !(filter.only_unready && pod.ready)),
    ];
    passes.into_iter().find_map(|(key, passed)| (!passed).then_some(key))
}
