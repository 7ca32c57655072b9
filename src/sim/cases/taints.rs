use super::*;
use crate::{
    model::NodeWait,
    pass::{Outcome, Request},
};

#[test]
fn an_agent_pod_that_lacks_our_toleration_can_return_to_a_tainted_node() {
    let mut rig = Rig::usual("");
    let set = ObjectName::new("kube-system", "cni");
    rig.cluster.remove_tolerations(&set);
    rig.fail([3]);
    rig.run(minutes(2));
    assert_eq!(rig.tainted(), [3]);
    rig.cluster.terminate(&ObjectName::new("kube-system", "cni-node-03"), None);
    rig.heal([3]);
    rig.run(minutes(2));
    assert_eq!((rig.tainted(), rig.report().agents[0].healthy), (vec![], 20));
}

#[test]
fn an_untaint_that_meets_ten_conflicts_and_then_no_event_still_lifts() {
    let mut rig = Rig::usual("");
    rig.fail([3]);
    rig.run(minutes(2));
    let mut conflicts = 0..10;
    rig.intercept = Some(Box::new(move |_, _| conflicts.next().map(|_| Outcome::Conflict)));
    rig.heal([3]);
    rig.run(minutes(10));
    assert_eq!((rig.tainted(), rig.requests.len()), (vec![], 12));
}

#[test]
fn removing_every_agent_lifts_exactly_our_marks() {
    let mut rig = Rig::usual("");
    rig.toggle_foreign_taint("node-01");
    let foreign = rig.cluster.objects().node("node-01").unwrap().taints.clone();
    rig.fail(0..3);
    rig.run(minutes(2));
    assert_eq!(rig.tainted(), [0, 1, 2]);
    rig.crash();
    rig.configure(|config| config.agents.clear());
    rig.start_replica();
    rig.run(seconds(30));
    assert_eq!(rig.cluster.objects().nodes().flat_map(|node| node.taints.clone()).collect::<Vec<_>>(), foreign);
}

#[test]
fn a_node_cordoned_by_hand_is_still_cordoned_after_it_breaks_and_heals() {
    let mut rig = Rig::usual("");
    let cordon =
        crate::model::Taint::new("node.kubernetes.io/unschedulable", "", crate::model::TaintEffect::NoSchedule);
    rig.cluster.edit_node("node-03", |node| (node.unschedulable, node.taints) = (true, vec![cordon.clone()]));
    rig.fail([3]);
    rig.run(minutes(2));
    rig.heal([3]);
    rig.run(minutes(1));
    let node = rig.cluster.objects().node("node-03").unwrap();
    assert_eq!((rig.taint_history(3).len(), node.unschedulable, &node.taints), (2, true, &vec![cordon]));
}

#[test]
fn a_dry_run_that_breaks_heals_and_loses_an_agent_writes_to_no_node_or_pod() {
    let mut rig = Rig::usual("dryRun: true");
    rig.fail([3, 4]);
    rig.run(minutes(13));
    assert_eq!((rig.report().agents[0].tainted, rig.report().evict.cap_used), (2, 2));
    rig.heal([3]);
    rig.run(minutes(1));
    rig.configure(|config| config.agents.clear());
    rig.run(minutes(1));
    assert!(rig.requests.iter().all(|(_, request)| matches!(request, Request::Recheck(_))), "{:?}", rig.requests);
}

#[test]
fn renaming_an_agent_during_a_hold_never_untaints_its_sick_nodes() {
    let mut rig = Rig::usual("");
    rig.fail([0, 1]);
    rig.run(minutes(2));
    rig.fail(2..12);
    rig.run(minutes(1));
    rig.configure(|config| *config = Config::parse(&BUILT_IN_CONFIG.replace("name: cni", "name: network")).unwrap());
    for second in 0..600 {
        if second == 240 {
            rig.heal(2..12);
        }
        rig.run(seconds(1));
        assert_eq!(rig.tainted(), [0, 1], "after {second} s");
    }
    let keys: Vec<&str> =
        rig.cluster.objects().nodes().flat_map(|node| &node.taints).map(|taint| &*taint.key).collect();
    assert_eq!(keys, ["fleetwarden.io/network"; 2]);
}

#[test]
fn no_more_nodes_are_tainted_at_once_than_the_cap_allows() {
    let mut rig = Rig::usual("taint: {maxNodes: 2}");
    rig.fail(0..3);
    rig.run(minutes(3));
    assert_eq!((rig.tainted(), rig.blocked(2)), (vec![0, 1], Some(NodeWait::TaintCap.into())));
    rig.heal([0]);
    rig.run(minutes(1));
    assert_eq!(rig.tainted(), [1, 2]);
}
