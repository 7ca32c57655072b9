use super::*;

#[test]
fn an_agent_pod_that_lacks_our_toleration_can_return_to_a_tainted_node() {
    let mut env = TestEnv::with_defaults("");
    let set = ObjectName::new("kube-system", "cni");
    env.cluster.remove_tolerations(&set);
    env.fail([3]);
    env.run(minutes(2));
    assert_eq!(env.tainted(), [3]);
    env.cluster.terminate(&ObjectName::new("kube-system", "cni-node-03"), None);
    env.heal([3]);
    env.run(minutes(2));
    assert_eq!((env.tainted(), env.report().agents[0].healthy), (vec![], 20));
}

#[test]
fn an_untaint_that_meets_ten_conflicts_and_then_no_event_still_lifts() {
    let mut env = TestEnv::with_defaults("");
    env.fail([3]);
    env.run(minutes(2));
    let mut conflicts = 0..10;
    env.answer(Outcome::Conflict, move |_| conflicts.next().is_some());
    env.heal([3]);
    env.run(minutes(10));
    assert_eq!((env.tainted(), env.requests.len()), (vec![], 12));
}

#[test]
fn removing_every_agent_lifts_exactly_our_marks() {
    let mut env = TestEnv::with_defaults("");
    env.toggle_foreign_taint("node-01");
    let foreign = env.cluster.objects().node("node-01").unwrap().taints.clone();
    env.fail(0..3);
    env.run(minutes(2));
    assert_eq!(env.tainted(), [0, 1, 2]);
    env.crash();
    env.configure(|config| config.agents.clear());
    env.start_replica();
    env.run(seconds(30));
    assert_eq!(env.cluster.objects().nodes().flat_map(|node| node.taints.clone()).collect::<Vec<_>>(), foreign);
}

#[test]
fn a_node_cordoned_by_hand_is_still_cordoned_after_it_breaks_and_heals() {
    let mut env = TestEnv::with_defaults("");
    let cordon = Taint::new("node.kubernetes.io/unschedulable", "", TaintEffect::NoSchedule);
    env.cluster.edit_node("node-03", |node| (node.unschedulable, node.taints) = (true, vec![cordon.clone()]));
    env.fail([3]);
    env.run(minutes(2));
    env.heal([3]);
    env.run(minutes(1));
    let node = env.cluster.objects().node("node-03").unwrap();
    assert_eq!((env.taint_history(3).len(), node.unschedulable, &node.taints), (2, true, &vec![cordon]));
}

#[test]
fn a_dry_run_that_breaks_heals_and_loses_an_agent_writes_to_no_node_or_pod() {
    let mut env = TestEnv::with_defaults("dryRun: true");
    env.fail([3, 4]);
    env.run(minutes(13));
    assert_eq!((env.report().agents[0].tainted, env.report().evict.cap_used), (2, 2));
    env.heal([3]);
    env.run(minutes(1));
    env.configure(|config| config.agents.clear());
    env.run(minutes(1));
    assert!(env.requests.iter().all(|(_, request)| matches!(request, Request::Recheck(_))), "{:?}", env.requests);
}

#[test]
fn renaming_an_agent_during_a_hold_never_untaints_its_sick_nodes() {
    let mut env = TestEnv::with_defaults("");
    env.fail([0, 1]);
    env.run(minutes(2));
    env.fail(2..12);
    env.run(minutes(1));
    env.configure(|config| *config = Config::parse(&BUILT_IN_CONFIG.replace("name: cni", "name: network")).unwrap());
    for second in 0..600 {
        if second == 240 {
            env.heal(2..12);
        }
        env.run(seconds(1));
        assert_eq!(env.tainted(), [0, 1], "after {second} s");
    }
    let keys: Vec<&str> =
        env.cluster.objects().nodes().flat_map(|node| &node.taints).map(|taint| &*taint.key).collect();
    assert_eq!(keys, ["fleetwarden.io/network"; 2]);
}

#[test]
fn no_more_nodes_are_tainted_at_once_than_the_cap_allows() {
    let mut env = TestEnv::with_defaults("taint: {maxNodes: 2}");
    env.fail(0..3);
    env.run(minutes(3));
    assert_eq!((env.tainted(), env.blocked(2)), (vec![0, 1], Some(NodeWait::TaintCap.into())));
    env.heal([0]);
    env.run(minutes(1));
    assert_eq!(env.tainted(), [1, 2]);
}
