//! A healthy fleet from a few numbers, shaped so that the configurations' agents and selectors match.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZeroU64,
    sync::Arc,
    time::Duration,
};

use super::cluster::{daemon_pod, drivers, harm::Service};
use crate::{
    config::{Agent, Config, Expect, Handler, PodFilter, ResourceRule, StepAction},
    model::{
        Bindings, Claims, Condition, CustomNodeResource, DaemonSet, DisruptionBudget, Name, Node, NodeResource, Object,
        ObjectName, Owner, Placement, Pod, PodPhase, PodSpec, QosLevel, Requests, Selector, Status, TaintTarget, Time,
        Toleration, Uid, Workload, milli,
        selector::{Operator, Requirement},
    },
};

/// The present, in a generated fleet. Everything in it was created a day earlier.
pub const EPOCH: Time = Time::from_secs(1_800_000_000);
const AGE: Duration = Duration::from_hours(24);
/// The CPUs, and the limit on pods, of a node that always has room. Each pod requests one CPU.
const PLENTY: f64 = 1e6;
const WORKLOADS_PER_NAMESPACE: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub nodes: usize,
    pub zones: usize,
    /// The agents' pods come on top of these.
    pub pods_per_node: usize,
    /// Pods in each Deployment.
    pub replicas: usize,
    pub workloads: Workloads,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Workloads {
    /// This many nodes are empty, and the others are full. With `None`, every node has room.
    pub spare_nodes: Option<usize>,
    /// The pods of each workload are a gang.
    pub gangs: bool,
    /// The workloads are Jobs with this `backoffLimit`, and not Deployments.
    pub retries: Option<u32>,
}

type LabelMap = BTreeMap<String, String>;

/// Each Deployment has a PodDisruptionBudget that lets a tenth of its pods be unavailable.
/// The objects are made as they are asked for, so that a large fleet is not held twice.
pub fn generate(shape: Shape, configs: &[&Config]) -> impl Iterator<Item = Object> {
    generate_named(BTreeSet::new(), shape, configs)
}

/// Some nodes get these names, and the others the usual ones.
pub fn generate_named(mut named: BTreeSet<Name>, shape: Shape, configs: &[&Config]) -> impl Iterator<Item = Object> {
    let mut usual = (0..).map(|index| node_name(index, shape.nodes));
    while named.len() < shape.nodes {
        named.extend(usual.next());
    }
    let agents: Vec<&Agent> = configs.iter().flat_map(|config| &config.agents).collect();
    let sets = daemon_sets(&agents);
    let mut names: Vec<Name> = named.into_iter().collect();
    let nodes: Vec<Node> = names.iter().enumerate().map(|(index, name)| node(shape, index, name, configs)).collect();
    let custom = agents.iter().flat_map(|agent| &agent.taint).any(|taint| taint.target != TaintTarget::Node);
    let mut drivers: Vec<Handler> = Vec::new();
    for handler in agents.iter().flat_map(|agent| agent.handlers.iter()).filter(|handler| handler.kind().is_some()) {
        drivers.extend((!drivers.contains(handler)).then(|| handler.clone()));
    }
    let set_objects: Vec<Object> = sets.iter().cloned().map(Object::DaemonSet).collect();
    let per_node = nodes.into_iter().flat_map(move |node| {
        let name = node.name.clone();
        let pod = |set| Object::Pod(running(daemon_pod(set, &name, "initial", &name)));
        let mut objects: Vec<Object> = sets.iter().map(pod).collect();
        let twin =
            || CustomNodeResource { name: name.clone(), uid: format!("custom-{name}").into(), ..Default::default() };
        objects.extend(custom.then(twin).map(Object::CustomNodeResource));
        objects.extend(drivers::objects_for(&name, &drivers));
        objects.push(Object::Node(node));
        objects
    });
    let evicting: Vec<&Agent> = agents.into_iter().filter(|agent| agent.evict.is_some()).collect();
    names.truncate(shape.nodes.saturating_sub(shape.workloads.spare_nodes.unwrap_or(0)));
    let pods = names.len() * shape.pods_per_node;
    let workloads = (0..pods).step_by(shape.replicas).enumerate().flat_map(move |(index, first)| {
        let hosts: Vec<&Name> =
            (first..pods.min(first + shape.replicas)).map(|pod| &names[pod % names.len()]).collect();
        // Each workload is shaped for one agent to evict. The choice shifts by one each time the pods have covered all
        // nodes, so that a node gets pods for every agent even where `replicas` divides `nodes`.
        let lap = names.len().div_ceil(shape.replicas);
        let turn = (index % lap + index / lap) % evicting.len().max(1);
        let name = format!("app-{index}");
        let Workloads { gangs, retries, .. } = shape.workloads;
        let mut template = template(index, &name, evicting.get(turn).copied());
        Arc::make_mut(&mut template.spec).pod_group = gangs.then(|| name.as_str().into());
        let mut objects = workload(if retries.is_some() { "Job" } else { "Deployment" }, &name, &template, &hosts);
        match objects.first_mut().filter(|_| retries.is_some()) {
            Some(Object::Workload(job)) => job.retries.left = retries,
            _ => objects.push(budget(&template.name.namespace, &name, &name, hosts.len(), hosts.len().div_ceil(10))),
        }
        objects
    });
    set_objects.into_iter().chain(per_node).chain(workloads)
}

pub fn node_name(index: usize, nodes: usize) -> Name {
    format!("node-{index:0width$}", width = nodes.saturating_sub(1).to_string().len()).into()
}

/// Sets the labels that make `selector` match.
fn satisfy(selector: &Selector, labels: &mut LabelMap) {
    for Requirement { key, operator } in &selector.requirements {
        if operator.accepts(labels.get(&**key).map(String::as_str)) {
            continue;
        }
        let value = match operator {
            Operator::In(values) => values.first().map(Name::to_string),
            Operator::Exists => Some("true".into()),
            Operator::GreaterThan(bound) => Some(bound.saturating_add(1).to_string()),
            Operator::LessThan(bound) => Some(bound.saturating_sub(1).to_string()),
            Operator::NotIn(_) | Operator::DoesNotExist => None,
        };
        match value {
            Some(value) => labels.insert(key.to_string(), value),
            None => labels.remove(&**key),
        };
    }
}

fn node(shape: Shape, index: usize, name: &Name, configs: &[&Config]) -> Node {
    let zone = format!("zone-{}", index % shape.zones + 1);
    let mut labels = LabelMap::from([(Node::ZONE_LABEL.into(), zone.clone())]);
    let condition = |kind: &str, status| Condition::new(kind, status, Some(EPOCH - AGE));
    let cpus = if shape.workloads.spare_nodes.is_some() { shape.pods_per_node as f64 } else { PLENTY };
    let resource =
        |(name, amount): (&str, f64)| NodeResource { name: name.into(), capacity: amount, allocatable: amount };
    let resources = [("cpu", cpus), (Requests::PODS, PLENTY)].map(resource).into();
    let mut node = Node { conditions: vec![condition("Ready", Status::True)], resources, ..Node::default() };
    for config in configs {
        labels.extend(config.failure_domains.iter().map(|label| (label.to_string(), zone.clone())));
        // Where agents' selectors contradict each other the last one wins, so the order rotates from node to node.
        let turn = index / shape.zones % config.agents.len().max(1);
        for agent in config.agents[turn..].iter().chain(&config.agents[..turn]) {
            satisfy(&agent.node_selector, &mut labels);
            for step in agent.steps() {
                if let StepAction::DeleteNode { finalizer } = &step.action
                    && !node.finalizers.contains(finalizer)
                {
                    node.finalizers.push(finalizer.clone());
                }
            }
            for handler in agent.handlers.iter() {
                match handler {
                    Handler::Condition { kind, healthy, .. } if node.condition(kind).is_none() => {
                        node.conditions.push(condition(kind, *healthy))
                    }
                    Handler::Resource(ResourceRule { name, expect }) => {
                        add_resource(&mut node, &mut labels, name, expect.as_ref())
                    }
                    _ => {}
                }
            }
        }
        // The pools get equal runs of nodes, and the last run gets no pool's labels.
        let pool = config.pools.get(index * (config.pools.len() + 1) / shape.nodes);
        pool.inspect(|pool| satisfy(&pool.node_selector, &mut labels));
        satisfy(&config.node_selector, &mut labels);
    }
    let boot_id = "first".into();
    Node {
        name: name.clone(),
        uid: name.clone().into(),
        boot_id,
        created: EPOCH - AGE,
        labels: labels.iter().collect(),
        ..node
    }
}

/// The node gets eight, or as many as any agent expects.
fn add_resource(node: &mut Node, labels: &mut LabelMap, name: &Name, expect: Option<&Expect>) {
    const USUAL: u32 = 8;
    let count = if let Some(Expect::Count(count)) = expect { *count } else { USUAL };
    let count = node.resource(name).map_or(0.0, |earlier| earlier.capacity).max(count.into());
    node.resources.retain(|resource| resource.name != *name);
    node.resources.push(NodeResource { name: name.clone(), capacity: count, allocatable: count });
    if let Some(Expect::Label(key)) = expect {
        labels.insert(key.to_string(), USUAL.to_string());
    }
}

/// Makes a DaemonSet that tolerates every taint for each DaemonSet or set of pods that an agent names.
fn daemon_sets(agents: &[&Agent]) -> Vec<DaemonSet> {
    let mut sets: BTreeMap<ObjectName, LabelMap> = BTreeMap::new();
    for agent in agents {
        let own = if let Handler::DaemonSet(name) = &agent.handlers.first { Some(name) } else { None };
        for name in agent.repaired_by.iter().chain(own) {
            sets.insert(name.clone(), LabelMap::from([("daemon".into(), name.name.to_string())]));
        }
    }
    for agent in agents {
        let Handler::Pods { namespace, selector } = &agent.handlers.first else { continue };
        let mut labels = LabelMap::new();
        satisfy(selector, &mut labels);
        if !sets.iter().any(|(name, other)| name.namespace == *namespace && *other == labels) {
            sets.insert(ObjectName::new(namespace.clone(), format!("{}-agent", agent.name)), labels);
        }
    }
    let set = |(name, labels): (ObjectName, LabelMap)| DaemonSet {
        uid: name.to_string().into(),
        name,
        deleting: false,
        selector: Selector {
            requirements: labels.iter().map(|(key, value)| Requirement::one_of(key, [value])).collect(),
        },
        template_labels: labels.iter().collect(),
        template_generation: None,
        image_names: None,
        placement: Placement { tolerations: vec![Toleration::default()], ..Placement::default() },
    };
    sets.into_iter().map(set).collect()
}

/// A UUID, as real pods have, that is the same in every run.
fn uid_of(pod: &ObjectName) -> Uid {
    Uid::Uuid(NonZeroU64::MIN, BuildHasherDefault::<DefaultHasher>::default().hash_one(pod))
}

fn running(pod: Pod) -> Pod {
    let (uid, created) = (uid_of(&pod.name), EPOCH - AGE);
    Pod { uid, created, phase: PodPhase::Running, ready: true, ready_changed: Some(created), ..pod }
}

/// A pod that depends on `agent`, and that it would evict.
fn template(index: usize, workload: &str, agent: Option<&Agent>) -> Pod {
    let anything = PodFilter::default();
    let filter = agent.and_then(|agent| agent.evict.as_ref()).map_or(&anything, |rule| &rule.pods);
    let group = index / WORKLOADS_PER_NAMESPACE;
    let namespace = filter.namespaces.get(group % filter.namespaces.len().max(1)).cloned();
    let mut labels = LabelMap::new();
    satisfy(&filter.selector, &mut labels);
    labels.insert("workload".into(), workload.into());
    let qos_level = agent.and_then(|agent| agent.taint.as_ref()?.qos_level).or(Some(QosLevel::SharedCores));
    let mut spec = PodSpec { qos_level, requests: [("cpu", milli(1.0))].into_iter().collect(), ..PodSpec::default() };
    for service in agent.into_iter().flat_map(Service::all_named_by) {
        let bound_to = |driver| Claims::Read(Arc::new(Bindings { drivers: vec![driver], ..Bindings::default() }));
        match service {
            // Only CPUs are scarce, so the pod uses the resource and takes up none of it.
            Service::Resource(name) => spec.requests = spec.requests.iter().chain([(&*name, 0)]).collect(),
            Service::Volumes(driver) => spec.volumes = bound_to(driver),
            Service::Devices(driver) => spec.devices = bound_to(driver),
            Service::PodNetwork => {}
        }
    }
    Pod {
        name: ObjectName::new(namespace.unwrap_or_else(|| format!("team-{group}").into()), ""),
        labels: labels.iter().collect(),
        annotations: filter.annotations.iter().collect(),
        spec: Arc::new(spec),
        ..Pod::default()
    }
}

/// A controller of this kind with a pod like `template` on each host, named `NAME-0` and so on.
pub fn workload(kind: &str, name: &str, template: &Pod, hosts: &[&Name]) -> Vec<Object> {
    let namespace = &template.name.namespace;
    let mut objects = Vec::new();
    let mut owner = None;
    for kind in [kind].into_iter().chain((kind == "Deployment").then_some("ReplicaSet")) {
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" }.into();
        let uid = format!("{kind}/{namespace}/{name}").into();
        let identity = Owner { api_version, kind: kind.into(), name: name.into(), uid };
        let above = owner.replace(identity.clone());
        let replicas = hosts.len();
        let workload =
            Workload { namespace: namespace.clone(), identity, owner: above, replicas, ..Workload::default() };
        objects.extend(workload.identity.is_watched().then_some(Object::Workload(workload)));
    }
    let spec = Arc::new(PodSpec { owner, ..PodSpec::clone(&template.spec) });
    objects.extend(hosts.iter().enumerate().map(|(index, host)| {
        let name = ObjectName::new(namespace.clone(), format!("{name}-{index}"));
        Object::Pod(running(Pod { name, node: Some(Name::clone(host)), spec: spec.clone(), ..template.clone() }))
    }));
    objects
}

/// A PodDisruptionBudget for the pods labelled `workload=WORKLOAD`, all of them healthy.
pub fn budget(namespace: &Name, name: &str, workload: &str, replicas: usize, max_unavailable: usize) -> Object {
    let [replicas, allowed] = [replicas, max_unavailable].map(|count| i32::try_from(count).unwrap_or(i32::MAX));
    Object::DisruptionBudget(DisruptionBudget {
        name: ObjectName::new(namespace.clone(), name),
        uid: format!("budget/{namespace}/{name}").into(),
        selector: Some(Selector::one_of("workload", [workload])),
        observed: true,
        allowed,
        current_healthy: replicas,
        desired_healthy: replicas - allowed,
        expected_pods: replicas,
        ..DisruptionBudget::default()
    })
}
