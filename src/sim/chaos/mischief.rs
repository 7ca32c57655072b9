//! Four minutes in which anything may happen.

use std::time::Duration;

use strum::IntoEnumIterator;

use super::{
    world,
    world::{NAMESPACE, one_in, pick, seconds},
};
use crate::{
    config::{Config, Handler},
    model::{
        DaemonSet, JobRequest, JobStatus, Kind, MigrationJob, Name, Node, Object, ObjectName, Pod, Status, Taint,
        TaintEffect,
    },
    sim::{checker::Violation, cluster::NodeFault, generate::workload, rig::Rig},
    state::{Release, Scope, ScopeKind},
};

const LENGTH: Duration = Duration::from_mins(4);

/// Puts right what a deed did.
type Undo = Box<dyn FnOnce(&mut Rig)>;
type Deed = fn(&mut Rig, Name) -> Option<Undo>;

/// Each deed with its weight.
const DEEDS: [(&str, u8, Deed); 34] = [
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
    ("restart the kubelet", 2, |rig, node| {
        rig.cluster.restart_kubelet(&node);
        None
    }),
    ("crash loop", 2, |rig, node| {
        let agent = Handler::DaemonSet(some_daemon_set(rig)?.name);
        cause(rig, node, NodeFault::CrashLoop(agent))
    }),
    ("break the CNI or containerd", 3, |rig, node| {
        let faults = [NodeFault::CniBinaryGone, NodeFault::CniConfigGone, NodeFault::ContainerdDown];
        let fault = pick(&mut rig.random, faults);
        cause(rig, node, fault)
    }),
    ("kill the device plugin", 1, |rig, node| cause(rig, node, NodeFault::DevicePluginDead(world::GPU.into()))),
    ("change an image in place", 1, |rig, node| {
        let pod = rig.random.choice(rig.cluster.objects().pods_on(&node))?.uid.clone();
        cause(rig, node, NodeFault::ImageChange(pod))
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
    ("pause", 1, pause),
    ("release", 1, release),
    ("create a job", 1, create_job),
    ("silence a watch", 3, silence),
    ("crash", 2, |rig, _| {
        rig.crash();
        None
    }),
    ("hang renewals", 1, |rig, _| {
        rig.faults.renewals_hang_until = rig.now() + seconds(&mut rig.random, [8, 30]);
        None
    }),
    ("refuse saves", 1, |rig, _| {
        rig.faults.state_unwritable_until = rig.now() + seconds(&mut rig.random, [5, 30]);
        None
    }),
    ("delete the state", 1, |rig, _| {
        one_in(&mut rig.random, 2).then(|| rig.delete_state());
        None
    }),
];

pub fn make(rig: &mut Rig) -> Result<(), Violation> {
    // Each run leaves out some deeds, or the holds that they cause would hide everything else.
    let allowed = DEEDS.iter().enumerate().filter(|(index, _)| *index == 0 || !one_in(&mut rig.random, 3));
    let deeds: Vec<_> = allowed.flat_map(|(_, deed)| std::iter::repeat_n(deed, deed.1.into())).collect();
    let (replicas, end) = (pick(&mut rig.random, [1, 1, 2]), rig.now() + LENGTH);
    let mut undos: Vec<Undo> = Vec::new();
    // Some failures last, so that there are drains for the other faults to disturb.
    let lasting: Vec<_> =
        (0..2).map(|node| rig.name(node)).collect::<Vec<_>>().into_iter().filter_map(|node| fail(rig, node)).collect();
    while rig.now() < end {
        if rig.replicas() < replicas {
            rig.start_replica();
        }
        let wait = Duration::from_millis(rig.random.u64(..8000));
        rig.try_run(wait)?;
        if rig.random.usize(..14) < undos.len() {
            rig.say(|| "something is put right".into());
            undos.swap_remove(rig.random.usize(..undos.len()))(rig);
        } else {
            let (name, _, deed) = deeds[rig.random.usize(..deeds.len())];
            let node = some_node(rig);
            rig.say(|| format!("mischief: {name} ({node})"));
            undos.extend(deed(rig, node));
        }
    }
    undos.into_iter().rev().chain(lasting).for_each(|undo| undo(rig));
    Ok(())
}

/// Mostly among the first few, so that troubles meet.
fn some_node(rig: &mut Rig) -> Name {
    let names: Vec<&Name> = rig.cluster.objects().nodes().map(|node| &node.name).collect();
    names[(rig.random.f64().powi(2) * names.len() as f64) as usize].clone()
}

fn some_handler(rig: &mut Rig) -> Handler {
    let index = rig.random.usize(..rig.config().agents.len().max(1));
    rig.config().agents.get(index).map_or_else(|| world::handlers()[0].clone(), |agent| agent.handler.clone())
}

fn some_daemon_set(rig: &mut Rig) -> Option<DaemonSet> {
    rig.random.choice(rig.cluster.objects().daemon_sets().cloned().collect::<Vec<_>>())
}

fn undo(action: impl FnOnce(&mut Rig) + 'static) -> Option<Undo> {
    Some(Box::new(action))
}

fn fail(rig: &mut Rig, node: Name) -> Option<Undo> {
    let handler = some_handler(rig);
    rig.cluster.set_broken(&node, &handler, true);
    undo(move |rig| rig.cluster.set_broken(&node, &handler, false))
}

/// A failing node looks well until this is undone.
fn flap(rig: &mut Rig, node: Name) -> Option<Undo> {
    let handler = rig.cluster.broken_agents(&node).pop()?;
    rig.heal_node(&node);
    undo(move |rig| rig.cluster.set_broken(&node, &handler, true))
}

fn outage(rig: &mut Rig, _: Name) -> Option<Undo> {
    let (handler, stride) = (some_handler(rig), rig.random.usize(1..=3));
    let nodes: Vec<Name> = rig.cluster.objects().nodes().step_by(stride).map(|node| node.name.clone()).collect();
    nodes.iter().for_each(|node| rig.cluster.set_broken(node, &handler, true));
    undo(move |rig| nodes.iter().for_each(|node| rig.cluster.set_broken(node, &handler, false)))
}

fn roll(rig: &mut Rig, node: Name) -> Option<Undo> {
    let (set, revision) = (some_daemon_set(rig)?, pick(&mut rig.random, ["initial", "second", "third"]));
    rig.cluster.roll(&set.name, &node, &revision.into());
    None
}

/// A drain rightly leaves such a pod behind if it arrives after another of its workload has been evicted.
fn bound_pod() -> Pod {
    let labels = [("workload", "returning")].into_iter().collect();
    Pod { name: ObjectName::new(NAMESPACE, ""), labels, spec: world::plain_spec().into(), ..Pod::default() }
}

/// Pods that are bound to the node, whatever its taints.
fn arrive(rig: &mut Rig, node: Name) -> Option<Undo> {
    let name = format!("late-{}", rig.random.u32(..));
    workload("CloneSet", &name, &bound_pod(), &[&node, &node]).into_iter().for_each(|pod| rig.cluster.put(pod));
    None
}

fn delete_pod(rig: &mut Rig, node: Name) -> Option<Undo> {
    let pod = rig.random.choice(rig.cluster.objects().pods_on(&node))?.name.clone();
    rig.cluster.terminate(&pod, pick(&mut rig.random, [None, Some(0)]));
    None
}

fn disconnect(rig: &mut Rig, node: Name) -> Option<Undo> {
    rig.cluster.set_reachable(&node, false);
    undo(move |rig| rig.cluster.set_reachable(&node, true))
}

fn hang_pods(rig: &mut Rig, node: Name) -> Option<Undo> {
    rig.cluster.set_pods_hang(&node, true);
    undo(move |rig| rig.cluster.set_pods_hang(&node, false))
}

fn cause(rig: &mut Rig, node: Name, fault: NodeFault) -> Option<Undo> {
    rig.say(|| format!("{node} has {fault:?}"));
    rig.cluster.begin_fault(&node, fault.clone());
    undo(move |rig| rig.cluster.end_fault(&node, &fault))
}

/// The reboot is a quick one or a slow one, depending on how soon this is undone.
fn power_off(rig: &mut Rig, node: Name) -> Option<Undo> {
    rig.cluster.begin_fault(&node, NodeFault::PoweredOff);
    undo(move |rig| rig.cluster.boot(&node))
}

fn reboot_with_slow_agent(rig: &mut Rig, node: Name) -> Option<Undo> {
    rig.cluster.boot(&node);
    fail(rig, node)
}

/// Every condition of an agent that reports a problem reads `Unknown` instead.
fn time_out_check(rig: &mut Rig, node: Name) -> Option<Undo> {
    let turn = |rig: &mut Rig, node: &Name, from, to| {
        rig.cluster.edit_node(node, |node| {
            let of_agents = node.conditions.iter_mut().filter(|it| &*it.kind != "Ready" && it.status == from);
            of_agents.for_each(|condition| condition.status = to);
        });
    };
    turn(rig, &node, Status::True, Status::Unknown);
    undo(move |rig| turn(rig, &node, Status::Unknown, Status::True))
}

/// An autoscaler marks the node, and may take its agent down.
fn claim(rig: &mut Rig, node: Name) -> Option<Undo> {
    let key = pick(&mut rig.random, ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"]);
    let unclaim = move |node: &mut Node| node.taints.retain(|taint| &*taint.key != key);
    rig.cluster
        .edit_node(&node, |node| (unclaim(node), node.taints.push(Taint::new(key, "", TaintEffect::NoSchedule))).1);
    let heal = if rig.random.bool() { fail(rig, node.clone()) } else { None };
    undo(move |rig| {
        heal.into_iter().for_each(|heal| heal(rig));
        rig.cluster.edit_node(&node, unclaim);
    })
}

/// Somebody cordons every second or third node. An outage may follow.
fn cordon(rig: &mut Rig, _: Name) -> Option<Undo> {
    let stride = rig.random.usize(2..=3);
    let nodes: Vec<Name> = rig.cluster.objects().nodes().step_by(stride).map(|node| node.name.clone()).collect();
    nodes.iter().for_each(|node| rig.cluster.edit_node(node, |node| node.unschedulable = true));
    undo(move |rig| nodes.iter().for_each(|node| rig.cluster.edit_node(node, |node| node.unschedulable = false)))
}

/// An operator puts one more pod of the same workload on a sick node, whatever its taints.
fn come_back(rig: &mut Rig, _: Name) -> Option<Undo> {
    let (node, id) = (rig.cluster.objects().nodes().next()?.name.clone(), rig.random.u32(..));
    for object in workload("CloneSet", "returning", &bound_pod(), &[&node]) {
        let Object::Pod(pod) = object else { continue };
        let name = Name::from(format!("returning-{id}"));
        rig.cluster.put(Object::Pod(Pod { name: ObjectName::new(NAMESPACE, name.clone()), uid: name, ..pod }));
    }
    None
}

fn opt_out(rig: &mut Rig, node: Name) -> Option<Undo> {
    let pod = Pod::clone(rig.random.choice(rig.cluster.objects().pods_on(&node))?);
    let do_not_disrupt_until = rig.now() + seconds(&mut rig.random, [20, 120]);
    rig.cluster.put(Object::Pod(Pod { do_not_disrupt_until, ..pod }));
    None
}

/// The node is marked for deletion, and later a namesake takes its place.
fn replace_node(rig: &mut Rig, node: Name) -> Option<Undo> {
    let deleting = rig.random.bool();
    rig.cluster.edit_node(&node, |node| node.deleting |= deleting);
    undo(move |rig| rig.cluster.replace_node(&node, node.clone()))
}

/// It may register with our taint, and may be slow to start.
fn add_node(rig: &mut Rig, model: Name) -> Option<Undo> {
    let name: Name = format!("added-{}", rig.now().since(crate::sim::EPOCH).as_millis()).into();
    let model = rig.cluster.healthy_copy(&model)?;
    let rule = rig.config().agents.first().and_then(|agent| agent.taint.clone()).filter(|_| rig.random.bool());
    let taints = rule.map(|rule| Taint::new(rule.key, Taint::OUR_VALUE, TaintEffect::NoSchedule)).into_iter().collect();
    rig.cluster.register(Node { name: name.clone(), taints, ..model });
    if rig.random.bool() { fail(rig, name) } else { undo(move |rig| rig.cluster.remove_node(&name)) }
}

fn relabel(rig: &mut Rig, node: Name) -> Option<Undo> {
    let key = pick(&mut rig.random, ["fleetwarden.io/exempt", "spare"]);
    rig.label(&node, key, Some("true"));
    undo(move |rig| rig.label(&node, key, None))
}

/// Somebody adds a taint of their own, or removes ours by hand.
fn edit_taints(rig: &mut Rig, node: Name) -> Option<Undo> {
    if rig.random.bool() {
        rig.toggle_foreign_taint(&node);
    } else {
        rig.cluster.edit_node(&node, |node| node.taints.retain(|taint| !taint.is_ours()));
    }
    None
}

fn delete_daemon_set(rig: &mut Rig, _: Name) -> Option<Undo> {
    let set = some_daemon_set(rig)?;
    rig.cluster.delete(Object::DaemonSet(set.clone()));
    undo(move |rig| rig.cluster.put(Object::DaemonSet(set)))
}

fn configure(rig: &mut Rig, _: Name) -> Option<Undo> {
    let random = &mut rig.random.fork();
    let name = format!("agent-{}", random.u32(..));
    rig.configure(|config| {
        let index = random.usize(..config.agents.len());
        let old = config.agents[index].clone();
        match random.u8(..6) {
            0 => config.agents[index] = world::agent(random, &name, old.handler),
            1 => config.agents[index] = world::agent(random, &old.name, old.handler),
            2 if config.agents.len() > 1 => drop(config.agents.remove(index)),
            2 | 3 => {
                let handler = pick(random, world::handlers());
                config.agents.push(world::agent(random, &name, handler));
            }
            _ => *config = Config { agents: config.agents.clone(), ..world::settings(random) },
        }
    });
    None
}

fn pause(rig: &mut Rig, _: Name) -> Option<Undo> {
    rig.set_paused(true);
    undo(|rig| rig.set_paused(false))
}

fn release(rig: &mut Rig, _: Name) -> Option<Undo> {
    let kind = pick(&mut rig.random, [ScopeKind::Fleet, ScopeKind::Agent, ScopeKind::Domain, ScopeKind::Revision]);
    let until = rig.now() + seconds(&mut rig.random, [10, 60]);
    let release = Release { scope: Scope { kind, name: Name::default() }, until, reason: "a test".into() };
    rig.cluster.edit_controls(|controls| controls.releases.push(release));
    None
}

fn create_job(rig: &mut Rig, _: Name) -> Option<Undo> {
    let pods: Vec<Name> = rig.cluster.objects().pods_in(&NAMESPACE.into()).map(|pod| pod.name.name.clone()).collect();
    let (pod, uid) = (rig.random.choice(pods)?, Name::from(format!("job-{}", rig.random.u32(..))));
    rig.cluster.put(Object::MigrationJob(MigrationJob {
        name: ObjectName::new(NAMESPACE, uid.clone()),
        uid,
        version: Name::default(),
        created: rig.now().whole_seconds(),
        request: Ok(JobRequest { pod, ttl: Some(Duration::from_mins(1)), ..JobRequest::default() }),
        status: JobStatus::default(),
    }));
    None
}

fn silence(rig: &mut Rig, _: Name) -> Option<Undo> {
    let any = rig.random.choice(Kind::iter())?;
    let (kind, duration) = (pick(&mut rig.random, [Kind::Pod, Kind::Node, any]), seconds(&mut rig.random, [0, 10, 40]));
    rig.silence(kind, duration);
    None
}
