use super::*;

const DEADLOCK: &str =
    "agents: [{name: kernel, condition: {type: KernelDeadlock, healthy: 'False'}, taint: {}, evict: {}}]";

#[test]
fn new_nodes_whose_agent_takes_eight_minutes_are_starting_with_no_action_and_no_brake() {
    let mut env = TestEnv::with_defaults("");
    let (model, agent) = (env.node("node-00"), env.config().agents[0].handlers.first.clone());
    let added: Vec<Name> = (20..30).map(|index| format!("node-{index}").into()).collect();
    for node in &added {
        env.cluster.register(Node { name: node.clone(), ..model.clone() });
        env.cluster.set_broken(node, &agent, true);
    }
    env.fail([1]);
    env.run(minutes(8));
    let report = env.report();
    assert_eq!((report.agents[0].starting, report.agents[0].failing, report.taint.holds), (10, 1, vec![]));
    added.iter().for_each(|node| env.heal_node(node));
    env.run(minutes(5));
    assert_eq!((env.report().agents[0].healthy, env.ever_tainted()), (29, vec![1]));
}

#[test]
fn one_gpu_of_eight_going_missing_is_seen_though_the_agent_is_ready() {
    let config =
        "agents: [{name: plugin, daemonSet: gpu/plugin, taint: {}}, {name: gpu, resource: nvidia.com/gpu, taint: {}}]";
    let mut env = TestEnv::generated(20, 2, config, |_| Vec::new());
    env.cluster.edit_node("node-03", |node| node.resources.last_mut().unwrap().allocatable = 7.0);
    env.run(minutes(2));
    let statuses: Vec<_> = env.explain(3).agents.iter().map(|agent| agent.status).collect();
    assert_eq!((statuses, env.tainted()), (vec![AgentStatus::Healthy, AgentStatus::Failing], vec![3]));
}

#[test]
fn taint_and_countdown_stay_when_a_bad_condition_reads_good_for_twenty_seconds() {
    let mut env = TestEnv::generated(20, 2, DEADLOCK, |_| Vec::new());
    env.fail([3]);
    env.run(minutes(8));
    env.heal([3]);
    env.run(seconds(20));
    env.fail([3]);
    env.run(minutes(4));
    let tainted = env.tainted_once_at(3);
    assert!((minutes(10)..minutes(10) + seconds(5)).contains(&env.evictions[0].0.since(tainted)));
}

#[test]
fn a_condition_that_alternates_between_unknown_and_bad_is_one_failure() {
    let mut env = TestEnv::generated(20, 2, DEADLOCK, |_| Vec::new());
    let began = env.now();
    for status in [Status::True, Status::Unknown].into_iter().cycle().take(8) {
        let condition = Condition::new("KernelDeadlock", status, Some(env.now()));
        env.cluster.edit_node("node-03", |node| node.conditions[1] = condition);
        env.run(seconds(20));
    }
    assert_eq!(env.explain(3).agents[0].since.map(Time::whole_seconds), Some(began));
    let tainted = env.tainted_once_at(3);
    assert_eq!(tainted.since(began).as_secs(), 60);
}

#[test]
fn a_replaced_agent_that_is_ready_for_three_seconds_is_never_untainted() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(minutes(2));
    env.cluster.terminate(&ObjectName::new("kube-system", "cni-node-03"), Some(0));
    env.heal([3]);
    env.run(seconds(8));
    assert_eq!(env.explain(3).agents[0].status, AgentStatus::Recovering);
    env.fail([3]);
    env.run(minutes(5));
    assert_eq!((env.taint_history(3).len(), env.tainted()), (1, vec![3]));
}

#[test]
fn an_agent_in_a_crash_loop_ends_up_tainted_for_good_and_drained() {
    let mut env = TestEnv::with_defaults("syncPeriod: 5s");
    for _ in 0..21 {
        env.fail([3]);
        env.run(seconds(300));
        env.heal([3]);
        env.run(seconds(45));
    }
    // The first 45 s of health end the failure. The relapse doubles the wait, and no later spell does.
    let history: Vec<bool> = env.taint_history(3).into_iter().map(|(_, added)| added).collect();
    assert_eq!((history, env.drained(), env.pods_on(3)), (vec![true, false, true], vec![3], vec![]));
}

#[test]
fn a_daemon_set_that_does_not_exist_taints_nothing_and_lifts_nothing() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(minutes(2));
    env.configure(|config| config.agents[0].handlers.first = Handler::DaemonSet(ObjectName::new("kube-system", "cnl")));
    env.run(minutes(15));
    assert_eq!((env.ever_tainted(), env.tainted(), env.drained()), (vec![3], vec![3], vec![]));
    assert!(env.report().agents[0].daemon_set_missing);
}
