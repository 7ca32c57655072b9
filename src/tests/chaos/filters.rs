//! `usingResource` and `onlyUnready`, and pods on both sides of each. Any seed may draw these keys, but a drain then
//! rarely finds a pod to move, so every tenth seed is made for them.

use fastrand::Rng;

use super::{
    faults::{Fault, Undo},
    setup::{GPU, NAMESPACE, pick, plain_spec},
};
use crate::{sim::generate::workload, tests::prelude::*};

pub const FAULTS: [(&str, u8, Fault); 1] = [("a workload's pod fails its probe", 16, fail_probe)];

pub fn draw(random: &mut Rng, agents: &mut [Agent]) {
    for rule in agents.iter_mut().flat_map(|agent| &mut agent.evict) {
        let (using_resource, only_unready) = pick(random, [(true, false), (false, true), (false, true), (true, true)]);
        (rule.pods.using_resource, rule.pods.only_unready) = (using_resource.then(|| GPU.into()), only_unready);
    }
}

pub fn has_only_unready(config: &Config) -> bool {
    config.agents.iter().flat_map(|agent| &agent.evict).any(|rule| rule.pods.only_unready)
}

/// Only CPUs are scarce, so these pods use a GPU and take up none of it.
pub fn gpu_pods(nodes: &[Name]) -> Vec<Object> {
    let spec = PodSpec { requests: [(GPU, 0)].into_iter().collect(), ..plain_spec() }.into();
    let template = Pod { name: ObjectName::new(NAMESPACE, ""), spec, ..Pod::default() };
    workload("Deployment", "training", &template, &Vec::from_iter(nodes))
}

fn fail_probe(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let is_workload = |pod: &&Arc<Pod>| pod.is_available() && &*pod.name.namespace == NAMESPACE;
    let pods: Vec<_> = env.cluster.objects().pods_on(&node).iter().filter(is_workload).cloned().collect();
    let pod = env.random.choice(pods)?;
    let set_ready = move |env: &mut TestEnv, ready| {
        let stored = env.cluster.objects().pod_with_uid(&pod.name, &pod.uid).filter(|pod| pod.is_active());
        if let Some(pod) = stored.filter(|pod| pod.ready != ready).map(|pod| Pod::clone(pod)) {
            env.cluster.put(Object::Pod(Pod { ready, ready_changed: Some(env.now().whole_seconds()), ..pod }));
        }
    };
    set_ready(env, false);
    Some(Box::new(move |env| set_ready(env, true)))
}
