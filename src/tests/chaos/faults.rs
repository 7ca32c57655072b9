//! Injects random faults for four minutes, and undoes them in random order.

use fastrand::Rng;
use strum::IntoEnumIterator;

use super::{
    filters,
    levels::{POOL_LABEL, POOL_VALUES},
    repairs,
    setup::{self, NAMESPACE, one_in, pick, seconds},
};
use crate::{sim::generate::workload, tests::prelude::*};

const LENGTH: Duration = Duration::from_mins(4);

/// Ends a fault.
pub type Undo = Box<dyn FnOnce(&mut TestEnv)>;
pub type Fault = fn(&mut TestEnv, Name) -> Option<Undo>;

/// Each fault with its name and its weight in the random choice.
const FAULTS: [(&str, u8, Fault); 37] = [
    ("fail", 6, fail),
    ("pods arrive", 4, arrive),
    ("flap", 4, flap),
    ("outage", 1, outage),
    ("roll", 3, roll),
    ("delete a pod", 3, delete_pod),
    ("disconnect", 2, disconnect),
    ("hang pods", 2, hang_pods),
    ("reboot with a slow agent", 1, reboot_with_slow_agent),
    ("power off", 2, power_off),
    ("restart the kubelet", 2, |env, node| {
        env.cluster.restart_kubelet(&node);
        None
    }),
    ("crash loop", 2, |env, node| {
        let agent = Handler::DaemonSet(some_daemon_set(env)?.name);
        cause(env, node, NodeFault::CrashLoop(agent))
    }),
    ("break the CNI or containerd", 3, |env, node| {
        let faults = [NodeFault::CniBinaryGone, NodeFault::CniConfigGone, NodeFault::ContainerdDown];
        let fault = pick(&mut env.random, faults);
        cause(env, node, fault)
    }),
    ("kill the device plugin", 1, |env, node| cause(env, node, NodeFault::DevicePluginDead(setup::GPU.into()))),
    ("change an image in place", 1, |env, node| {
        let pod = env.random.choice(env.cluster.objects().pods_on(&node))?.uid.clone();
        cause(env, node, NodeFault::ImageChange(pod))
    }),
    ("a check times out", 2, time_out_check),
    ("claim", 2, claim),
    ("cordon", 2, cordon),
    ("pods come back", 3, come_back),
    ("a pod opts out for a while", 1, opt_out),
    ("replace a node", 2, replace_node),
    ("add a node", 1, add_node),
    ("relabel", 2, relabel),
    ("edit taints", 2, edit_taints),
    ("delete a DaemonSet", 1, delete_daemon_set),
    ("configure", 3, configure),
    ("move to another pool", 2, |env, node| {
        let pool = pick(&mut env.random, POOL_VALUES);
        env.label(&node, POOL_LABEL, Some(pool));
        None
    }),
    ("rename the pools", 1, |env, _| {
        env.configure(|config| config.pools.iter_mut().for_each(|pool| pool.name = format!("{}x", pool.name).into()));
        None
    }),
    ("pause by the annotation", 1, |env, _| {
        env.set_paused(true);
        undo(|env| env.set_paused(false))
    }),
    ("pause", 1, pause),
    ("release", 2, release),
    ("create a job", 1, create_job),
    ("silence a watch", 3, silence),
    ("crash", 2, |env, _| {
        env.crash();
        None
    }),
    ("hang renewals", 1, |env, _| {
        env.faults.renewals_hang_until = env.now() + seconds(&mut env.random, [8, 30]);
        None
    }),
    ("refuse saves", 1, |env, _| {
        env.faults.state_unwritable_until = env.now() + seconds(&mut env.random, [5, 30]);
        None
    }),
    ("delete the state", 1, |env, _| {
        one_in(&mut env.random, 2).then(|| env.delete_state());
        None
    }),
];

pub fn inject(env: &mut TestEnv) -> Result<(), Violation> {
    // Each run leaves out some faults, or the holds that they cause would hide everything else. A repair comes last, so
    // a run with repairs leaves out more.
    let is_left_out = |random: &mut Rng, has_repairs: bool| one_in(random, 3) != has_repairs;
    let has_repairs = repairs::are_enabled(env);
    let allowed =
        FAULTS.iter().enumerate().filter(|(index, _)| *index == 0 || !is_left_out(&mut env.random, has_repairs));
    let allowed: Vec<_> = allowed.map(|(_, fault)| fault).collect();
    let of_repairs = repairs::FAULTS.iter().filter(|_| has_repairs);
    let of_filters = filters::FAULTS.iter().filter(|_| filters::has_only_unready(env.config()));
    let faults: Vec<_> = allowed
        .into_iter()
        .chain(of_repairs)
        .chain(of_filters)
        .flat_map(|it| std::iter::repeat_n(it, it.1.into()))
        .collect();
    let (replicas, end) = (pick(&mut env.random, [1, 1, 2]), env.now() + LENGTH);
    let mut undos: Vec<Undo> = Vec::new();
    // Some failures last, so that there are drains for the other faults to disturb.
    let lasting: Vec<_> =
        (0..2).map(|node| env.name(node)).collect::<Vec<_>>().into_iter().filter_map(|node| fail(env, node)).collect();
    while env.now() < end {
        if env.replicas() < replicas {
            env.start_replica();
        }
        let wait = Duration::from_millis(env.random.u64(..8000));
        env.try_run(wait)?;
        if env.random.usize(..14) < undos.len() {
            env.log(|| "a fault ends".into());
            undos.swap_remove(env.random.usize(..undos.len()))(env);
        } else {
            let (name, _, fault) = faults[env.random.usize(..faults.len())];
            let node = some_node(env);
            env.log(|| format!("fault: {name} ({node})"));
            undos.extend(fault(env, node));
        }
    }
    undos.into_iter().rev().chain(lasting).for_each(|undo| undo(env));
    Ok(())
}

/// Prefers the first few nodes, so that several faults meet on one node.
fn some_node(env: &mut TestEnv) -> Name {
    let names: Vec<&Name> = env.cluster.objects().nodes().map(|node| &node.name).collect();
    names[(env.random.f64().powi(2) * names.len() as f64) as usize].clone()
}

pub fn some_handler(env: &mut TestEnv) -> Handler {
    let index = env.random.usize(..env.config().agents.len().max(1));
    let handlers = env.config().agents.get(index).map(|agent| Vec::from_iter(agent.handlers.iter().cloned()));
    env.random.choice(handlers.unwrap_or_default()).unwrap_or_else(|| setup::handlers()[0].clone())
}

fn some_daemon_set(env: &mut TestEnv) -> Option<DaemonSet> {
    env.random.choice(env.cluster.objects().daemon_sets().cloned().collect::<Vec<_>>())
}

fn undo(action: impl FnOnce(&mut TestEnv) + 'static) -> Option<Undo> {
    Some(Box::new(action))
}

fn fail(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let handler = some_handler(env);
    env.cluster.set_broken(&node, &handler, true);
    undo(move |env| env.cluster.set_broken(&node, &handler, false))
}

/// A failing node looks healthy until this is undone.
fn flap(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let handler = env.cluster.broken_agents(&node).pop()?;
    env.heal_node(&node);
    undo(move |env| env.cluster.set_broken(&node, &handler, true))
}

fn outage(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let (handler, stride) = (some_handler(env), env.random.usize(1..=3));
    let nodes: Vec<Name> = env.cluster.objects().nodes().step_by(stride).map(|node| node.name.clone()).collect();
    nodes.iter().for_each(|node| env.cluster.set_broken(node, &handler, true));
    undo(move |env| nodes.iter().for_each(|node| env.cluster.set_broken(node, &handler, false)))
}

fn roll(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let (set, revision) = (some_daemon_set(env)?, pick(&mut env.random, ["initial", "second", "third"]));
    env.cluster.roll(&set.name, &node, &revision.into());
    None
}

/// A drain rightly leaves such a pod behind if it arrives after another of its workload has been evicted.
fn bound_pod() -> Pod {
    let labels = label("workload", "returning");
    Pod { name: ObjectName::new(NAMESPACE, ""), labels, spec: setup::plain_spec().into(), ..Pod::default() }
}

/// Adds pods that are bound to the node, whatever its taints.
fn arrive(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let name = format!("late-{}", env.random.u32(..));
    workload("CloneSet", &name, &bound_pod(), &[&node, &node]).into_iter().for_each(|pod| env.cluster.put(pod));
    None
}

fn delete_pod(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let pod = env.random.choice(env.cluster.objects().pods_on(&node))?.name.clone();
    env.cluster.terminate(&pod, pick(&mut env.random, [None, Some(0)]));
    None
}

fn disconnect(env: &mut TestEnv, node: Name) -> Option<Undo> {
    env.cluster.set_reachable(&node, false);
    undo(move |env| env.cluster.set_reachable(&node, true))
}

fn hang_pods(env: &mut TestEnv, node: Name) -> Option<Undo> {
    env.cluster.set_pods_hang(&node, true);
    undo(move |env| env.cluster.set_pods_hang(&node, false))
}

fn cause(env: &mut TestEnv, node: Name, fault: NodeFault) -> Option<Undo> {
    env.log(|| format!("{node} has {fault:?}"));
    env.cluster.begin_fault(&node, fault.clone());
    undo(move |env| env.cluster.end_fault(&node, &fault))
}

/// The reboot is a quick one or a slow one, depending on how soon this is undone.
fn power_off(env: &mut TestEnv, node: Name) -> Option<Undo> {
    env.cluster.begin_fault(&node, NodeFault::PoweredOff);
    undo(move |env| env.cluster.boot(&node))
}

fn reboot_with_slow_agent(env: &mut TestEnv, node: Name) -> Option<Undo> {
    env.cluster.boot(&node);
    fail(env, node)
}

/// Every condition of an agent that reports a problem reads `Unknown` instead.
fn time_out_check(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let turn = |env: &mut TestEnv, node: &Name, from, to| {
        env.cluster.edit_node(node, |node| {
            let of_agents = node.conditions.iter_mut().filter(|it| &*it.kind != "Ready" && it.status == from);
            of_agents.for_each(|condition| condition.status = to);
        });
    };
    turn(env, &node, Status::True, Status::Unknown);
    undo(move |env| turn(env, &node, Status::Unknown, Status::True))
}

/// An autoscaler marks the node, and may take its agent down.
fn claim(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let key = pick(&mut env.random, ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"]);
    let unclaim = move |node: &mut Node| node.taints.retain(|taint| &*taint.key != key);
    env.cluster
        .edit_node(&node, |node| (unclaim(node), node.taints.push(Taint::new(key, "", TaintEffect::NoSchedule))).1);
    let heal = if env.random.bool() { fail(env, node.clone()) } else { None };
    undo(move |env| {
        heal.into_iter().for_each(|heal| heal(env));
        env.cluster.edit_node(&node, unclaim);
    })
}

/// Somebody cordons every second or third node. An outage may follow.
fn cordon(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let stride = env.random.usize(2..=3);
    let nodes: Vec<Name> = env.cluster.objects().nodes().step_by(stride).map(|node| node.name.clone()).collect();
    nodes.iter().for_each(|node| env.cluster.edit_node(node, |node| node.unschedulable = true));
    undo(move |env| nodes.iter().for_each(|node| env.cluster.edit_node(node, |node| node.unschedulable = false)))
}

/// An operator puts one more pod of the same workload on a sick node, whatever its taints.
fn come_back(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let (node, id) = (env.cluster.objects().nodes().next()?.name.clone(), env.random.u32(..));
    for object in workload("CloneSet", "returning", &bound_pod(), &[&node]) {
        let Object::Pod(pod) = object else { continue };
        let name = Name::from(format!("returning-{id}"));
        env.cluster.put(Object::Pod(Pod { name: ObjectName::new(NAMESPACE, name.clone()), uid: name.into(), ..pod }));
    }
    None
}

fn opt_out(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let pod = Pod::clone(env.random.choice(env.cluster.objects().pods_on(&node))?);
    let do_not_disrupt_until = env.now() + seconds(&mut env.random, [20, 120]);
    env.cluster.put(Object::Pod(Pod { do_not_disrupt_until, ..pod }));
    None
}

/// The node is marked for deletion, and later a namesake takes its place.
fn replace_node(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let deleting = env.random.bool();
    env.cluster.edit_node(&node, |node| node.deleting |= deleting);
    undo(move |env| env.cluster.replace_node(&node, node.clone()))
}

/// The new node may register with our taint, and its agent may be slow to start.
fn add_node(env: &mut TestEnv, model: Name) -> Option<Undo> {
    let name: Name = format!("added-{}", env.now().since(crate::sim::EPOCH).as_millis()).into();
    let model = env.cluster.healthy_copy(&model)?;
    let rule = env.config().agents.first().and_then(|agent| agent.taint.clone()).filter(|_| env.random.bool());
    let taints = rule.map(|rule| Taint::new(rule.key, Taint::OUR_VALUE, TaintEffect::NoSchedule)).into_iter().collect();
    env.cluster.register(Node { name: name.clone(), taints, ..model });
    if env.random.bool() { fail(env, name) } else { undo(move |env| env.cluster.remove_node(&name)) }
}

fn relabel(env: &mut TestEnv, node: Name) -> Option<Undo> {
    let key = pick(&mut env.random, ["fleetwarden.io/exempt", "spare"]);
    env.label(&node, key, Some("true"));
    undo(move |env| env.label(&node, key, None))
}

/// Somebody adds a taint of their own, or removes ours by hand.
fn edit_taints(env: &mut TestEnv, node: Name) -> Option<Undo> {
    if env.random.bool() {
        env.toggle_foreign_taint(&node);
    } else {
        env.cluster.edit_node(&node, |node| node.taints.retain(|taint| !taint.is_ours()));
    }
    None
}

fn delete_daemon_set(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let set = some_daemon_set(env)?;
    env.cluster.delete(Object::DaemonSet(set.clone()));
    undo(move |env| env.cluster.put(Object::DaemonSet(set)))
}

fn configure(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let random = &mut env.random.fork();
    let (name, has_repairs) = (format!("agent-{}", random.u32(..)), repairs::are_enabled(env));
    env.configure(|config| {
        let index = random.usize(..config.agents.len());
        let old = config.agents[index].clone();
        match random.u8(..6) {
            0 => config.agents[index] = setup::agent(random, &name, old.handlers.first),
            1 => config.agents[index] = setup::agent(random, &old.name, old.handlers.first),
            2 if config.agents.len() > 1 => drop(config.agents.remove(index)),
            2 | 3 => {
                let handler = pick(random, setup::handlers());
                config.agents.push(setup::agent(random, &name, handler));
            }
            _ => *config = Config { agents: config.agents.clone(), ..setup::settings(random) },
        }
        if has_repairs {
            repairs::draw_missing(random, config);
        }
    });
    None
}

fn some_action(env: &mut TestEnv) -> Option<Action> {
    if repairs::are_enabled(env) && env.random.bool() {
        return Some(pick(&mut env.random, [Action::Restart, Action::Repair]));
    }
    pick(&mut env.random, [None, Some(Action::Taint), Some(Action::Evict)])
}

fn pause(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let id = pick(&mut env.random, [None, Some("script".into())]);
    let until = env.random.bool().then(|| env.now() + seconds(&mut env.random, [10, 40]));
    let pause = Pause { id, action: some_action(env), until, at: Some(env.now()), ..Pause::default() };
    env.pause(pause.clone());
    undo(move |env| env.resume(pause.id.as_deref()))
}

fn release(env: &mut TestEnv, _: Name) -> Option<Undo> {
    use ScopeKind::*;
    let until = env.now() + seconds(&mut env.random, [10, 60]);
    let mut release = Release::of_kind(pick(&mut env.random, [Fleet, Agent, Pool, Domain, Revision]), until);
    if env.random.bool() {
        release.target = Released::Nodes { nodes: Selector::one_of(POOL_LABEL, [pick(&mut env.random, POOL_VALUES)]) };
    }
    release.action = some_action(env);
    env.cluster.edit_controls(|controls| controls.releases.push(release));
    None
}

/// The job may be paused or deleted later, or else it runs until it expires.
fn create_job(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let pods: Vec<Arc<Pod>> = env.cluster.objects().pods_in(&NAMESPACE.into()).cloned().collect();
    let (pod, random) = (env.random.choice(pods)?, &mut env.random.fork());
    let name = ObjectName::new(NAMESPACE, format!("job-{}", random.u32(..)));
    let request = JobRequest {
        pod: pod.name.name.clone(),
        pod_uid: random.bool().then(|| pod.uid.clone()),
        grace_seconds: pick(random, [None, None, Some(2)]),
        ttl: Some(Duration::from_mins(1)),
        include_local_storage: random.bool(),
        include_bare_pods: random.bool(),
        ..JobRequest::default()
    };
    env.cluster.put(Object::MigrationJob(MigrationJob {
        name: name.clone(),
        uid: name.name.clone().into(),
        version: Name::default(),
        created: env.now().whole_seconds(),
        request: Ok(request),
        status: JobStatus::default(),
    }));
    let is_deleted = pick(random, [None, Some(false), Some(true)])?;
    undo(move |env| {
        let Some(mut job) = env.cluster.objects().job(&name).cloned() else { return };
        job.request.iter_mut().for_each(|request| request.paused = true);
        if is_deleted {
            env.cluster.delete(Object::MigrationJob(job))
        } else {
            env.cluster.put(Object::MigrationJob(job))
        }
    })
}

fn silence(env: &mut TestEnv, _: Name) -> Option<Undo> {
    let any = env.random.choice(Kind::iter())?;
    let (kind, duration) = (pick(&mut env.random, [Kind::Pod, Kind::Node, any]), seconds(&mut env.random, [0, 10, 40]));
    env.silence(kind, duration);
    None
}
