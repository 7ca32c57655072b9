//! What follows from an agent's phase: when a pass visits its node, and what is said of its next step.

use super::*;
use crate::controller::AgentStatus;

#[test]
fn passes_skip_a_failing_node_until_its_taint_is_due() {
    let mut env = TestEnv::passive(10, json!({}));
    env.fail(0..1);
    env.run(seconds(9));
    assert_eq!((env.controller().active_nodes(), env.tainted()), (0, vec![]));
    env.run(seconds(2));
    assert_eq!((env.controller().active_nodes(), env.tainted()), (1, vec![0]));
}

#[test]
fn a_node_that_loses_its_taint_while_its_drain_is_held_is_not_called_drained() {
    let mut env = TestEnv::passive(10, json!({"evict": {"nodesPerSecond": 0}}));
    env.deploy("web", &["n0"]);
    env.fail(0..1);
    env.run(seconds(60));
    assert_eq!(env.blocked("n0"), Some(Hold::RateZero.into()));
    env.edit_node("n0", |node| node.taints.clear());
    env.run(seconds(5));
    assert_eq!(env.count_notices("Drained"), 0);
}

#[test]
fn a_tainted_node_that_reboots_has_no_second_taint_as_its_next_step() {
    let mut env = TestEnv::passive(10, json!({"agent": {"evict": null}}));
    env.fail(0..1);
    env.run(seconds(20));
    env.edit_node("n0", |node| node.boot_id = "second".into());
    env.run(seconds(2));
    let agent = env.agent("n0").unwrap();
    assert_eq!((agent.status, agent.tainted_at.is_some(), agent.next), (AgentStatus::Starting, true, None));
}
