//! Once the faults stop, the controller must taint and drain the one sick node, and then remove every taint.

use super::{levels, repairs, setup};
use crate::tests::{
    checker::{is_healthy, is_locked_out, may_move, our_taints, promise, would_lock_out},
    prelude::*,
};

/// The longest wait for recovery, and time for a drain after it.
const TIMEOUT: Duration = Duration::from_mins(15);

pub fn converge(env: &mut TestEnv) -> Result<(), Violation> {
    env.log(|| "the faults stop".into());
    env.faults = Faults { skew: env.faults.skew, ..Faults::default() };
    env.cluster.edit_controls(|controls| controls.set_pauses(Vec::new()));
    let sets: Vec<_> = env.cluster.objects().daemon_sets().map(|set| set.name.clone()).collect();
    let nodes: Vec<Name> = env.cluster.objects().nodes().map(|node| node.name.clone()).collect();
    for node in &nodes {
        ["fleetwarden.io/exempt", "spare"].into_iter().for_each(|key| env.label(node, key, None));
        env.cluster.edit_node(node, |node| setup::set_cpus(node, 1000.0));
    }
    // The brake would rightly hold a revision that runs only on the sick node, so every rollout is finished first.
    sets.iter().for_each(|set| env.cluster.finish_rollout(set));
    env.configure(|config| {
        levels::lift(config);
        config.sync_period = seconds(5);
        (config.taint.nodes_per_second, config.evict.nodes_per_second) = (1.0, 1.0);
        (config.taint.max_nodes, config.evict.max_nodes_per_hour) = (Limit::Unlimited, Limit::Unlimited);
    });
    // A leader puts back the pauses that were lost with the state ConfigMap, which may take it a moment.
    env.try_run(seconds(30))?;
    env.cluster.edit_controls(|controls| controls.set_pauses(Vec::new()));
    if repairs::are_enabled(env) {
        end_repairs(env, &nodes)?;
    }
    let (sick_node, agent) = (nodes[env.random.usize(..4)].clone(), env.config().agents[0].clone());
    env.cluster.set_broken(&sick_node, &agent.handlers.first, true);
    nodes.iter().filter(|node| **node != sick_node).for_each(|node| env.heal_node(node));
    if env.replicas() == 0 {
        env.start_replica();
    }
    wait_until(env, |env| only_the_sick_node_is_handled(env, &sick_node, &agent))?;

    // The last taints must go when the agent recovers or leaves the configuration, even if no replica runs then.
    let down = env.random.bool();
    while down && env.replicas() > 0 {
        env.crash();
    }
    if env.random.bool() {
        env.heal_node(&sick_node);
    } else {
        env.configure(|config| config.agents.clear());
    }
    if down {
        env.start_replica();
    }
    wait_until(env, nothing_is_left)
}

/// Every mark must go once the nodes are well, whatever the repairers have done. No new step follows.
fn end_repairs(env: &mut TestEnv, nodes: &[Name]) -> Result<(), Violation> {
    env.configure(|config| {
        config.repair.nodes_per_second = 0.0;
        config.pools.iter_mut().for_each(|pool| pool.repair = Default::default());
        // A restart that is still to come would hold back the drain.
        config.agents.iter_mut().for_each(|agent| agent.restart = None);
    });
    env.cluster.repairers.behaviours.clear();
    env.cluster.repairers.cures.clear();
    if env.replicas() == 0 {
        env.start_replica();
    }
    env.try_run(env.cluster.repairers.downtime + seconds(20))?;
    for node in nodes {
        if env.cluster.kubelets.0.get(node).is_some_and(|it| it.faults.is_powered_off()) {
            env.cluster.boot(node);
        }
        env.heal_node(node);
    }
    wait_until(env, no_marks_are_left)
}

pub fn no_marks_are_left(env: &TestEnv) -> Result<(), Violation> {
    let marks = env.repair_marks();
    promise!(9, env.now(), marks.is_empty(), "marks are left: {marks:?}");
    let cordoned = env.cluster.objects().nodes().find(|node| node.unschedulable);
    promise!(9, env.now(), cordoned.is_none(), "{:?} stays cordoned", cordoned.map(|node| &node.name));
    Ok(())
}

fn wait_until(env: &mut TestEnv, settled: impl Fn(&TestEnv) -> Result<(), Violation>) -> Result<(), Violation> {
    let end = env.now() + TIMEOUT;
    while settled(env).is_err() && env.now() < end {
        env.try_run(seconds(10))?;
    }
    env.log(|| format!("{:?}", env.leader().map(|leader| leader.report(env.now()))));
    settled(env)
}

fn only_the_sick_node_is_handled(env: &TestEnv, sick_node: &Name, agent: &Agent) -> Result<(), Violation> {
    let (fleet, config, now) = (env.cluster.objects(), env.config(), env.now());
    for node in fleet.nodes() {
        let (name, mut taints) = (&node.name, our_taints(fleet, &node.name));
        if name != sick_node {
            let locked_out = config.agents.iter().any(|agent| would_lock_out(agent, fleet, node, |_| true));
            promise!(if locked_out { 6 } else { 4 }, now, taints.next().is_none(), "{name} stays tainted");
            continue;
        }
        let Some(rule) = &agent.taint else { continue };
        let tainted = taints.any(|taint| taint.key == rule.key);
        if would_lock_out(agent, fleet, node, |_| true) {
            promise!(6, now, !tainted, "{name} keeps a taint that locks out its agent");
            continue;
        }
        // A failure that another agent's taint may have caused is no ground for action.
        if is_locked_out(agent, fleet, node) {
            continue;
        }
        promise!(3, now, is_healthy(config, agent, fleet, node) == Some(false) && tainted, "{name} is never tainted");
        // Some budgets never allow an eviction, one Job runs out of retries, and one workload keeps coming back.
        // Their pods must not keep the others back.
        let guarded =
            |pod: &Pod| matches!(pod.labels.get("workload"), Some("blocked" | "overlapped" | "fragile" | "returning"));
        // A pod that the watch showed late can pass for a replacement that has come back, which errs on the safe side.
        let was_late =
            |pod: &Pod| env.shown_late.iter().any(|(node, owner)| node == name && pod.owner_uid() == Some(owner));
        // Any workload can come back under a PreferNoSchedule taint.
        let may_stay = |pod: &Pod| guarded(pod) || was_late(pod) || env.has_come_back(pod);
        let left = fleet.pods_on(name).iter().find(|pod| may_move(agent, pod, now) && !may_stay(pod));
        promise!(3, now, left.is_none(), "{name} is never drained of {:?}", left.map(|pod| &pod.name));
    }
    Ok(())
}

fn nothing_is_left(env: &TestEnv) -> Result<(), Violation> {
    let (fleet, now) = (env.cluster.objects(), env.now());
    for node in fleet.nodes() {
        promise!(4, now, our_taints(fleet, &node.name).next().is_none(), "{} stays tainted", node.name);
    }
    let placeholder = fleet.pods().find(|pod| pod.name.name.starts_with("fleetwarden-placeholder-"));
    promise!(10, now, placeholder.is_none(), "{:?} is left", placeholder.map(|pod| &pod.name));
    for job in fleet.jobs() {
        promise!(3, now, job.status.phase.is_finished(), "job {} never finishes", job.name);
    }
    let last = env.requests.last().filter(|(at, _)| now.since(*at) < minutes(1) / 2);
    promise!(3, now, last.is_none(), "the controller keeps sending requests: {last:?}");
    Ok(())
}
