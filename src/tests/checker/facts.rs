//! The design's definitions, written a second time so that a mistake in the core is not repeated here.

use std::sync::Arc;

use super::kubernetes::{is_active, is_available, is_tolerated, keeps_off, may_run_on, selects};
use crate::{
    config::{Agent, Config, Expect, Handler, IncludeLocalStorage, PodFilter, ResourceRule},
    model::{
        Claims, DaemonSet, Fleet, Name, Node, NodeResource, Owner, Pod, PodPhase, Status, Taint, TaintTarget, Time,
        repair::{CurrentStep, RepairRecord, Stage},
    },
};

/// The resourceVersion and the taints of a node or of its CustomNodeResource.
pub fn taints_on<'a>(fleet: &'a Fleet, node: &str, target: TaintTarget) -> Option<(&'a Name, &'a [Taint])> {
    match target {
        TaintTarget::Node => fleet.node(node).map(|node| (&node.version, &node.taints[..])),
        TaintTarget::CustomNodeResource => fleet.custom_node(node).map(|custom| (&custom.version, &custom.taints[..])),
    }
}

/// The checked tests give our taints keys with this prefix, and give it to no other writer's taints.
pub fn is_ours(taint: &Taint) -> bool {
    taint.key.starts_with("fleetwarden.io/") && &*taint.value == "fleetwarden"
}

pub fn our_taints<'a>(fleet: &'a Fleet, node: &str) -> impl Iterator<Item = &'a Taint> + use<'a> {
    let both = [TaintTarget::Node, TaintTarget::CustomNodeResource].map(|target| taints_on(fleet, node, target));
    both.into_iter().flatten().flat_map(|(_, taints)| taints).filter(|taint| is_ours(taint))
}

pub fn taint_of<'a>(agent: &Agent, fleet: &'a Fleet, node: &str) -> Option<&'a Taint> {
    let rule = agent.taint.as_ref()?;
    taints_on(fleet, node, rule.target)?
        .1
        .iter()
        .find(|taint| is_ours(taint) && (&taint.key, taint.effect) == (&rule.key, rule.effect))
}

pub fn in_scope(config: &Config, node: &Node) -> bool {
    selects(&config.node_selector, &node.labels) && node.labels.get("fleetwarden.io/exempt") != Some("true")
}

pub fn pods_of<'a>(set: &'a DaemonSet, fleet: &'a Fleet, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'a> {
    fleet.pods_on(&node.name).iter().map(|pod| &**pod).filter(|pod| pod.owner_uid() == Some(&set.uid))
}

fn belongs_on(set: &DaemonSet, node: &Node) -> bool {
    may_run_on(&set.placement, node, |taint| {
        is_ours(taint) || is_claim(taint) || taint.key.starts_with("node.kubernetes.io/")
    })
}

/// The tests claim nodes as the two autoscalers do.
fn is_claim(taint: &Taint) -> bool {
    matches!(&*taint.key, "ToBeDeletedByClusterAutoscaler" | "karpenter.sh/disrupted")
}

pub fn is_claimed(node: &Node) -> bool {
    node.taints.iter().any(is_claim)
}

fn devices<'a>(rule: &ResourceRule, node: &'a Node) -> Option<&'a NodeResource> {
    node.resources.iter().find(|resource| resource.name == rule.name && resource.capacity > 0.0)
}

/// Whether the node has none of the agent's devices. A replica sees a failure in that only if it saw devices before.
pub fn has_no_devices(agent: &Agent, node: &Node) -> bool {
    matches!(&agent.handlers.first, Handler::Resource(rule) if devices(rule, node).is_none())
}

/// Whether the evidence against a failing agent is enough for a taint only.
pub fn is_doubtful(agent: &Agent, fleet: &Fleet, node: &Node) -> bool {
    let is_doubtful = |handler: &Handler| match handler {
        Handler::Condition { kind, .. } => node.condition(kind).is_some_and(|found| found.status == Status::Unknown),
        Handler::DaemonSet(name) => fleet
            .daemon_set(name)
            .is_some_and(|set| pods_of(set, fleet, node).any(|pod| is_active(pod) && pod.unready_without_cause)),
        Handler::Resource(rule) => rule.expect.is_none() && devices(rule, node).is_none(),
        Handler::Pods { .. } | Handler::CsiDriver(_) | Handler::DeviceDriver(_) => false,
    };
    agent.handlers.iter().filter(|handler| passes(handler, agent, fleet, node) == Some(false)).all(is_doubtful)
}

/// Whether only a missing driver or missing devices speak against the agent, as they also do after a kubelet's restart.
pub fn only_lacks_drivers(agent: &Agent, fleet: &Fleet, node: &Node) -> bool {
    let is_lack = |handler: &Handler| {
        matches!(handler, Handler::CsiDriver(_) | Handler::DeviceDriver(_))
            || matches!(handler, Handler::Resource(rule) if devices(rule, node).is_none())
    };
    agent.handlers.iter().filter(|handler| passes(handler, agent, fleet, node) == Some(false)).all(is_lack)
}

/// `None` where the agent is not expected, or its DaemonSet does not exist.
pub fn is_healthy(config: &Config, agent: &Agent, fleet: &Fleet, node: &Node) -> Option<bool> {
    if !in_scope(config, node) || !selects(&agent.node_selector, &node.labels) {
        return None;
    }
    let first = passes(&agent.handlers.first, agent, fleet, node)?;
    Some(first && agent.handlers.rest.iter().all(|handler| passes(handler, agent, fleet, node) != Some(false)))
}

/// The checked tests give an agent further handlers only beside one that reads pods.
fn passes(handler: &Handler, agent: &Agent, fleet: &Fleet, node: &Node) -> Option<bool> {
    match handler {
        Handler::DaemonSet(name) => {
            let set = fleet.daemon_set(name)?;
            let expected = pods_of(set, fleet, node).next().is_some() || belongs_on(set, node);
            expected.then(|| pods_of(set, fleet, node).any(is_available))
        }
        Handler::Pods { namespace, selector } => {
            let mut pods = fleet.pods_on(&node.name).iter();
            Some(
                pods.any(|pod| pod.name.namespace == *namespace && selects(selector, &pod.labels) && is_available(pod)),
            )
        }
        Handler::Condition { kind, healthy, .. } => node.condition(kind).map(|condition| condition.status == *healthy),
        Handler::Resource(rule) => {
            let least = if let Some(Expect::Count(count)) = rule.expect { count.into() } else { 1.0 };
            let is_expected =
                *handler != agent.handlers.first || (rule.expect.is_some() && node.resource(&rule.name).is_some());
            let is_whole = devices(rule, node).map(|found| found.allocatable >= found.capacity.max(least));
            is_whole.or(is_expected.then_some(false))
        }
        Handler::CsiDriver(name) => Some(fleet.csi_node(&node.name).is_some_and(|found| found.drivers.contains(name))),
        Handler::DeviceDriver(name) => Some(fleet.slices_on(&node.name).any(|slice| slice.driver == *name)),
    }
}

pub fn is_pod_of(agent: &Handler, pod: &Pod) -> bool {
    match agent {
        Handler::DaemonSet(set) => {
            let is_set = |owner: &Owner| (&*owner.kind, &owner.name) == ("DaemonSet", &set.name);
            pod.name.namespace == set.namespace && pod.spec.owner.as_ref().is_some_and(is_set)
        }
        Handler::Pods { namespace, selector } => pod.name.namespace == *namespace && selects(selector, &pod.labels),
        _ => false,
    }
}

/// Whether the agent's taint keeps off a pod that the agent needs. `present` says which pods count as there.
pub fn would_lock_out(agent: &Agent, fleet: &Fleet, node: &Node, present: fn(&Pod) -> bool) -> bool {
    let Some(rule) = agent.taint.as_ref().filter(|rule| rule.target == TaintTarget::Node) else { return false };
    locks_out(&Taint::new(rule.key.clone(), "fleetwarden", rule.effect), agent, fleet, node, present)
}

/// Whether any of our taints on the node keeps off a pod that the agent needs, and so may be the cause of its failure.
pub fn is_locked_out(agent: &Agent, fleet: &Fleet, node: &Node) -> bool {
    node.taints.iter().any(|taint| is_ours(taint) && locks_out(taint, agent, fleet, node, |_| true))
}

fn locks_out(taint: &Taint, agent: &Agent, fleet: &Fleet, node: &Node, present: fn(&Pod) -> bool) -> bool {
    let needed = |set: &&DaemonSet| {
        agent.repaired_by.contains(&set.name)
            || match &agent.handlers.first {
                Handler::DaemonSet(own) => *own == set.name,
                Handler::Pods { namespace, selector } => {
                    *namespace == set.name.namespace && selects(selector, &set.template_labels)
                }
                _ => false,
            }
    };
    fleet
        .daemon_sets()
        .filter(needed)
        .any(|set| keeps_off(taint, &set.placement) && belongs_on(set, node) && !pods_of(set, fleet, node).any(present))
}

fn is_critical(pod: &Pod) -> bool {
    pod.spec.priority >= 2_000_000_000
}

/// Whether nothing but a repair may move this pod.
pub fn is_pinned(pod: &Pod, now: Time) -> bool {
    let vetoes = [
        ("fleetwarden.io/do-not-evict", "true"),
        ("karpenter.sh/do-not-disrupt", "true"),
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ];
    pod.spec.owner.as_ref().is_some_and(|owner| &*owner.kind == "DaemonSet")
        || pod.spec.mirror
        || now < pod.do_not_disrupt_until
        || pod.spec.placement.node_selector.to_string().contains("kubernetes.io/hostname=")
        || pod.phase == PodPhase::Finished
        || is_critical(pod)
        || vetoes.iter().any(|(key, value)| pod.annotations.has(key, value))
}

/// The checked tests name their gangs in these three ways.
pub fn is_in_gang(pod: &Pod) -> bool {
    pod.spec.pod_group.is_some()
        || ["jobset.sigs.k8s.io/jobset-name", "example.com/team"].iter().any(|key| pod.labels.get(key).is_some())
}

/// Whether this agent's failure is a reason to move this pod.
pub fn may_move(agent: &Agent, pod: &Pod, now: Time) -> bool {
    let uses = |claims: &Claims, driver: &Option<Name>| {
        driver.as_ref().is_none_or(|driver| matches!(claims, Claims::Read(bound) if bound.drivers.contains(driver)))
    };
    let is_harmed = |wanted: &PodFilter| {
        uses(&pod.spec.volumes, &wanted.using_csi_driver)
            && uses(&pod.spec.devices, &wanted.using_device_driver)
            && wanted.using_resource.as_ref().is_none_or(|name| pod.spec.requests.iter().any(|(own, _)| *own == **name))
            && !(wanted.using_pod_network && pod.spec.host_network)
            && !(wanted.only_unready && pod.ready)
    };
    is_allowed_to_move(agent, pod, now) && agent.evict.as_ref().is_some_and(|evict| is_harmed(&evict.pods))
}

fn is_allowed_to_move(agent: &Agent, pod: &Pod, now: Time) -> bool {
    let (Some(rule), Some(evict)) = (&agent.taint, &agent.evict) else { return false };
    let wanted = &evict.pods;
    !is_pinned(pod, now)
        && !is_tolerated(&Taint::new(rule.key.clone(), "fleetwarden", rule.effect), &pod.spec.placement)
        && rule.qos_level.is_none_or(|level| pod.spec.qos_level == Some(level))
        && selects(&wanted.selector, &pod.labels)
        && (wanted.namespaces.is_empty() || wanted.namespaces.contains(&pod.name.namespace))
        && !wanted.exclude_namespaces.contains(&pod.name.namespace)
        && (!pod.spec.local_storage
            || wanted.include_local_storage == IncludeLocalStorage::True
            || (wanted.include_local_storage == IncludeLocalStorage::Annotated && pod.spec.local_storage_is_disposable))
        && (wanted.include_bare_pods || pod.spec.owner.is_some())
}

/// A repair also moves the pods that the failure does not harm, and a system-critical pod that would not come straight back.
pub fn may_move_for_repair(agent: &Agent, pod: &Pod, now: Time) -> bool {
    let mut ordinary = pod.clone();
    Arc::make_mut(&mut ordinary.spec).priority = 0;
    agent.repair.is_some() && is_allowed_to_move(agent, &ordinary, now)
}

/// The step that the node's annotation names. The checker takes only names from it, and no permission.
pub fn current_step(node: &Node) -> Option<CurrentStep> {
    RepairRecord::of(node).ok()??.current
}

pub fn is_being_emptied(node: &Node) -> bool {
    current_step(node).is_some_and(|step| matches!(step.stage, Stage::Emptying | Stage::Recorded))
}

/// Whether the pod's work would be lost in a repair.
pub fn is_running_workload(config: &Config, pod: &Pod) -> bool {
    let is_agent = |agent: &Agent| matches!(&agent.handlers.first, Handler::Pods { namespace, selector } if *namespace == pod.name.namespace && selects(selector, &pod.labels));
    is_active(pod)
        && !pod.spec.mirror
        && !pod.name.name.starts_with("fleetwarden-placeholder-")
        && pod.spec.owner.as_ref().is_none_or(|owner| &*owner.kind != "DaemonSet")
        && !config.agents.iter().any(is_agent)
}

/// What repairs have left on a node. The checked tests give each step's label and condition a name with `repair` in it.
pub fn marks_on(node: &Node) -> Vec<&str> {
    let keys = node.annotations.iter().map(|(key, _)| &**key).chain(node.labels.iter().map(|(key, _)| key));
    let keys = keys.chain(node.conditions.iter().map(|condition| &*condition.kind));
    keys.filter(|key| key.to_lowercase().contains("repair") || key.ends_with("/cordoned")).collect()
}
