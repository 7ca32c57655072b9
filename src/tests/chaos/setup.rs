//! A random fleet, configuration and network. Times are short, so that much happens in few passes.

use fastrand::Rng;

use super::{budgets, filters, levels, repairs};
use crate::{
    config::{
        Arbiter, EvictQueue, EvictRule, Expect, Handlers,
        IncludeLocalStorage::{Annotated, False, True},
        PodFilter, ResourceRule, TaintQueue, TaintRule,
    },
    sim::generate::{budget, workload},
    tests::prelude::*,
};

pub const NAMESPACE: &str = "mixed";
pub const GPU: &str = "example.com/gpu";
const DISKS: &str = "disks.example.com";
const DEVICES: &str = "gpu.example.com";

pub fn pick<T, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    random.choice(choices).expect("some choices")
}

pub fn seconds<const N: usize>(random: &mut Rng, choices: [u64; N]) -> Duration {
    Duration::from_secs(pick(random, choices))
}

pub fn one_in(random: &mut Rng, odds: u8) -> bool {
    random.u8(..odds) == 0
}

pub fn handlers() -> [Handler; 4] {
    [
        Handler::DaemonSet(ObjectName::new("kube-system", "cni")),
        Handler::Pods { namespace: "agents".into(), selector: "app=csi".parse().expect("a selector") },
        Handler::Condition { kind: "KernelDeadlock".into(), healthy: Status::False, max_age: None },
        Handler::Resource(ResourceRule { name: GPU.into(), expect: None }),
    ]
}

/// The handlers that an agent may have beside one that reads pods.
fn further_handlers() -> [Handler; 3] {
    [
        Handler::Resource(ResourceRule { name: GPU.into(), expect: Some(Expect::Count(8)) }),
        Handler::CsiDriver(DISKS.into()),
        Handler::DeviceDriver(DEVICES.into()),
    ]
}

pub fn agent(random: &mut Rng, name: &str, handler: Handler) -> Agent {
    let custom = one_in(random, 6);
    let taint = TaintRule {
        after: seconds(random, [0, 4, 10, 30]),
        key: format!("fleetwarden.io/{name}").into(),
        effect: if one_in(random, 10) { TaintEffect::PreferNoSchedule } else { TaintEffect::NoSchedule },
        target: if custom { TaintTarget::CustomNodeResource } else { TaintTarget::Node },
        qos_level: custom.then_some(QosLevel::SharedCores),
        limits: levels::taint_limits(random),
    };
    let evict = EvictRule {
        after: seconds(random, [0, 5, 10, 20]),
        method: if one_in(random, 5) { Method::Delete } else { Method::Evict },
        grace_period: one_in(random, 3).then(|| seconds(random, [0, 3, 10])),
        await_completion: seconds(random, [0, 0, 15, 60]),
        pods: PodFilter {
            exclude_namespaces: one_in(random, 8).then(|| NAMESPACE.into()).into_iter().collect(),
            using_resource: one_in(random, 16).then(|| GPU.into()),
            using_csi_driver: one_in(random, 12).then(|| DISKS.into()),
            using_device_driver: one_in(random, 24).then(|| DEVICES.into()),
            using_pod_network: random.bool(),
            only_unready: one_in(random, 24),
            include_local_storage: pick(random, [False, Annotated, True]),
            include_bare_pods: random.bool(),
            include_last_attempt: one_in(random, 8),
            ..PodFilter::default()
        },
        limits: levels::evict_limits(random),
    };
    let taint = (!one_in(random, 12)).then_some(taint);
    Agent {
        name: name.into(),
        handlers: Handlers {
            rest: further_handlers()
                .into_iter()
                .filter(|_| handler.pods_namespace().is_some() && one_in(random, 5))
                .collect(),
            first: handler,
        },
        repaired_by: one_in(random, 4).then(|| ObjectName::new("kube-system", "installer")).into_iter().collect(),
        node_selector: if one_in(random, 5) { "!spare".parse().expect("a selector") } else { Selector::default() },
        startup_grace: seconds(random, [0, 20, 60]),
        recover_after: seconds(random, [0, 3, 8]),
        evict: taint
            .as_ref()
            .filter(|taint| taint.effect == TaintEffect::NoSchedule && !one_in(random, 8))
            .map(|_| evict),
        taint,
        dry_run: one_in(random, 15),
        ..Agent::default()
    }
}

/// A random configuration with no agents.
pub fn settings(random: &mut Rng) -> Config {
    let threshold = |random: &mut Rng| Share::percent(pick(random, [20, 40, 60, 80]));
    let rate = |random: &mut Rng| if one_in(random, 30) { 0.0 } else { pick(random, [0.05, 0.2, 1.0, 20.0]) };
    let share = Limit::Share(Share::percent(15));
    let cap =
        |random: &mut Rng| pick(random, [Limit::Count(1), Limit::Count(3), share, Limit::Unlimited, Limit::Unlimited]);
    let flight = |random: &mut Rng| pick(random, [Limit::Count(1), Limit::Count(2), Limit::Count(4), Limit::Unlimited]);
    Config {
        dry_run: one_in(random, 20),
        sync_period: seconds(random, [1, 3, 5, 5]),
        stale_after: seconds(random, [15, 30]),
        cooldown: seconds(random, [0, 3, 8, 20]),
        taint: TaintQueue {
            nodes_per_second: rate(random),
            burst: random.u32(1..4),
            disruption_threshold: threshold(random),
            max_nodes: cap(random),
            dry_run: one_in(random, 50),
        },
        evict: EvictQueue {
            nodes_per_second: rate(random),
            burst: random.u32(1..4),
            disruption_threshold: threshold(random),
            max_nodes_per_hour: cap(random),
            windows: levels::windows(random),
            dry_run: one_in(random, 30),
        },
        arbiter: Arbiter {
            max_migrating: flight(random),
            max_migrating_per_node: flight(random),
            max_migrating_per_namespace: flight(random),
            max_migrating_per_workload: pick(random, [Limit::Auto, Limit::Count(1), Limit::Unlimited]),
            max_unavailable_per_workload: pick(random, [Limit::Auto, Limit::Unlimited]),
            workload_interval: seconds(random, [0, 0, 6]),
            stuck_after: seconds(random, [5, 30]),
            node_fit: random.bool(),
            room: pick(random, [RoomPolicy::Ignore, RoomPolicy::Ignore, RoomPolicy::Check, RoomPolicy::Reserve]),
            gang_labels: Vec::new(),
        },
        pools: levels::pools(random),
        ..Config::default()
    }
}

pub fn plain_spec() -> PodSpec {
    PodSpec { qos_level: Some(QosLevel::SharedCores), ..PodSpec::default() }
}

/// Pods of each sort that the design treats differently.
fn odd_pods(random: &mut Rng, nodes: &[Name]) -> Vec<Object> {
    let plain = PodSpec { requests: [("cpu", 1000)].into_iter().collect(), ..plain_spec() };
    let bound_to =
        |driver: &str| Claims::Read(Arc::new(Bindings { drivers: vec![driver.into()], ..Bindings::default() }));
    let mut tolerant = plain.clone();
    tolerant.placement.tolerations.push(Toleration::default());
    let sorts = [
        ("StatefulSet", "db", 5, PodSpec { volumes: bound_to(DISKS), ..plain.clone() }),
        (
            "Deployment",
            "shared",
            1,
            PodSpec { volumes: bound_to("files.example.com"), host_network: true, ..plain.clone() },
        ),
        ("Deployment", "gang", 3, PodSpec { pod_group: Some("gang".into()), ..plain.clone() }),
        ("Job", "fragile", 3, PodSpec { devices: bound_to(DEVICES), ..plain.clone() }),
        ("Job", "batch", 2, plain.clone()),
        ("CloneSet", "clones", 2, plain.clone()),
        ("Deployment", "blocked", 2, plain.clone()),
        ("Deployment", "overlapped", 1, plain.clone()),
        ("Deployment", "annotated", 1, plain.clone()),
        ("Deployment", "tolerant", 1, tolerant),
        (
            "Deployment",
            "local",
            1,
            PodSpec { local_storage: true, local_storage_is_disposable: random.bool(), ..plain.clone() },
        ),
        ("Deployment", "critical", 1, PodSpec { priority: 2_000_000_000, ..plain.clone() }),
        ("", "bare", 1, plain),
    ];
    let namespace = Name::from(NAMESPACE);
    let mut objects = vec![
        budget(&namespace, "db", "db", 5, 2),
        budget(&namespace, "blocked", "blocked", 2, 0),
        budget(&namespace, "one", "overlapped", 1, 1),
        budget(&namespace, "two", "overlapped", 1, 1),
    ];
    for (kind, name, replicas, spec) in sorts {
        let template = Pod {
            name: ObjectName::new(NAMESPACE, ""),
            labels: [("workload", name)].into_iter().collect(),
            annotations: (name == "annotated").then_some(("fleetwarden.io/do-not-evict", "true")).into_iter().collect(),
            spec: Arc::new(spec),
            ..Pod::default()
        };
        let hosts: Vec<&Name> = (0..replicas).map(|_| &nodes[random.usize(..3)]).collect();
        objects.extend(workload(kind, name, &template, &hosts).into_iter().map(|object| match object {
            Object::Pod(pod) if kind.is_empty() => Object::Pod(Pod { spec: template.spec.clone(), ..pod }),
            Object::Workload(job) if name == "fragile" => {
                Object::Workload(Workload { retries: Retries { left: Some(1), per_index: None }, ..job })
            }
            object => object,
        }));
    }
    objects
}

pub fn set_cpus(node: &mut Node, cpus: f64) {
    node.resources
        .iter_mut()
        .filter(|resource| &*resource.name == "cpu")
        .for_each(|resource| resource.allocatable = cpus);
}

pub fn build(seed: u64) -> TestEnv {
    let random = &mut Rng::with_seed(seed);
    let mut agents: Vec<Agent> = ["cni", "csi", "kernel", "gpu"]
        .into_iter()
        .zip(handlers())
        .map(|(name, handler)| agent(random, name, handler))
        .collect();
    // The fleet has all that any later configuration may ask for.
    let mut everything = Config { agents: agents.clone(), ..Config::default() };
    everything.agents[0].handlers.rest = further_handlers().into();
    everything.agents[0].repaired_by = vec![ObjectName::new("kube-system", "installer")];
    everything.agents[0].taint = Some(TaintRule {
        after: Duration::ZERO,
        key: "unused".into(),
        effect: TaintEffect::NoSchedule,
        target: TaintTarget::CustomNodeResource,
        qos_level: Some(QosLevel::SharedCores),
        ..TaintRule::default()
    });
    if random.bool() {
        random.shuffle(&mut agents);
    }
    agents.truncate(pick(random, [1, 1, 2, 3]));
    let shape = Shape {
        nodes: random.usize(7..=16),
        zones: random.usize(1..=3),
        pods_per_node: 1,
        replicas: 5,
        ..Default::default()
    };
    let nodes: Vec<Name> = (0..shape.nodes).map(|index| generate::node_name(index, shape.nodes)).collect();
    // Most of the odd pods would block a repair, so they then keep off the nodes that fail most.
    let has_repairs = seed % 3 == 2;
    let mut odd_pods = odd_pods(random, &nodes[if has_repairs { 2 } else { 0 }..]);
    let (has_budgets, has_webhook, has_filters) = (seed % 5 == 3, seed % 10 == 3, seed % 10 == 4);
    if has_budgets {
        odd_pods.extend(budgets::objects(random, &nodes[..3]));
    }
    if has_filters {
        filters::draw(random, &mut agents);
        odd_pods.extend(filters::gpu_pods(&nodes[..3]));
    }
    let mut objects: Vec<Object> = generate::generate(shape, &[&everything]).chain(odd_pods).collect();
    let is_crowded = one_in(random, 4);
    for object in &mut objects {
        if let Object::DaemonSet(set) = object
            && one_in(random, 4)
        {
            set.placement.tolerations.clear();
        } else if let Object::Node(node) = object {
            let pool = levels::POOL_VALUES[pick(random, [0, 0, 0, 1, 1, 2])];
            node.labels = node.labels.iter().chain([(levels::POOL_LABEL, pool)]).collect();
            if is_crowded {
                set_cpus(node, pick(random, [1.0, 1.0, 2.0, 3.0]));
            }
        }
    }
    let mut env = TestEnv::new(Cluster::new(objects, EPOCH), Config { agents, ..settings(random) }, random.u64(..));
    let chance = |random: &mut Rng| pick(random, [0.0, 0.0, 0.03, 0.15]);
    env.faults = Faults {
        latency: Duration::from_millis(pick(random, [10, 500, 4000])),
        lag: Duration::from_millis(pick(random, [10, 1000, 6000])),
        skew: seconds(random, [0, 0, 20, 7200]),
        refusal: chance(random),
        lost_request: chance(random),
        lost_reply: chance(random),
        race: chance(random),
        crash_after_write: chance(random),
        ..Faults::default()
    };
    if has_budgets || has_filters {
        env.configure(levels::let_drains_through);
    }
    if has_repairs {
        repairs::enable(&mut env);
    }
    if has_budgets {
        // This limit would usually be reached before a budget is.
        env.configure(|config| config.arbiter.max_migrating_per_workload = Limit::Unlimited);
    }
    if has_webhook {
        env.register_webhook();
    }
    env
}
