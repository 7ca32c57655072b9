//! Which pods an agent should evict. The preflight refuses a rule that selects no pod, so a rule needs one in sight.

use super::agents::Proposal;
use crate::{
    config::{Agent, Config, EvictRule, PodFilter, TaintRule},
    eviction::eligibility,
    model::{Fleet, TaintEffect, Time},
    pass::Pass,
};

pub fn for_cni(agent: &mut Proposal<'_>, fleet: &Fleet) {
    agent.effect = Some(TaintEffect::NoSchedule);
    if has_pod_to_move(agent, PodFilter { using_pod_network: true, ..PodFilter::default() }, fleet) {
        agent.why.push("Taint, and evict only unready pods on the pod network: hostNetwork pods need no CNI.".into());
        agent.why.push("Ready pods stay, because without its CNI a pod often cannot shut down.".into());
        agent.evict = Some("evict: {pods: {usingPodNetwork: true, onlyUnready: true}}".into());
    } else {
        agent.why.push("Taint, and do not evict: no pod that may move was seen on the pod network.".into());
    }
}

/// `driver` is set if the nodes have registered a driver that we know.
pub fn for_csi(agent: &mut Proposal<'_>, driver: Option<&str>, fleet: &Fleet) {
    let using = |driver: &str| PodFilter { using_csi_driver: Some(driver.into()), ..PodFilter::default() };
    if let Some(driver) = driver.filter(|driver| has_pod_to_move(agent, using(driver), fleet)) {
        agent.effect = Some(TaintEffect::NoSchedule);
        agent
            .why
            .push("Taint, and evict only unready pods with this driver's volumes: the others do not need it.".into());
        agent.why.push("Ready pods stay, because a mounted volume usually works on, and cannot be unmounted.".into());
        agent.evict = Some(format!("evict: {{pods: {{usingCsiDriver: {driver}, onlyUnready: true}}}}"));
    } else {
        agent.effect = Some(TaintEffect::PreferNoSchedule);
        agent.why.push("Only steer the scheduler away: pods without its volumes are fine here.".into());
    }
}

pub fn for_gpu(agent: &mut Proposal<'_>, resource: &str, fleet: &Fleet) {
    agent.effect = Some(TaintEffect::NoSchedule);
    if has_pod_to_move(agent, PodFilter { using_resource: Some(resource.into()), ..PodFilter::default() }, fleet) {
        agent.why.push("Taint, and evict only the pods that use a GPU.".into());
        agent.why.push("Ready pods of Jobs and gangs get a day to finish, because they would lose their work.".into());
        agent.evict = Some(format!("evict: {{awaitCompletion: 24h, pods: {{usingResource: {resource}}}}}"));
    } else {
        agent.why.push("Taint, and do not evict: no pod that may move was seen using a GPU.".into());
    }
}

fn has_pod_to_move(proposal: &Proposal<'_>, pods: PodFilter, fleet: &Fleet) -> bool {
    let taint = TaintRule { key: proposal.taint_key().into(), ..TaintRule::default() };
    let agent =
        Agent { taint: Some(taint), evict: Some(EvictRule { pods, ..EvictRule::default() }), ..Agent::default() };
    let pass = Pass { config: &Config::default(), fleet, now: Time::default() };
    let mut pods = proposal.nodes.iter().flat_map(|node| fleet.pods_on(&node.name));
    pods.any(|pod| pod.is_active() && eligibility::for_health(pod, &agent, pass).is_ok())
}
