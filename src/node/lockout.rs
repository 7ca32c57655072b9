//! Never wedge a node: our taint must not keep off the pod that would heal it.

use crate::{
    config::Agent,
    health::{belongs_to, is_passing, probe},
    model::{DaemonSet, Fleet, Node, NodeWait, PodPhase, Refusal, Taint},
    pass::Pass,
};

/// The agent's own DaemonSets, and those that repair it.
pub fn guarded<'a>(agent: &'a Agent, fleet: &'a Fleet) -> Vec<&'a DaemonSet> {
    let mut sets = probe(&agent.handler).daemon_sets(fleet);
    sets.extend(agent.repaired_by.iter().filter_map(|name| fleet.daemon_set(name)));
    sets
}

/// A guarded DaemonSet whose pod is missing from the node, and which `taint` would keep off it.
fn kept_off<'a>(agent: &'a Agent, taint: &Taint, node: &Node, fleet: &'a Fleet) -> Option<&'a DaemonSet> {
    guarded(agent, fleet).into_iter().find(|set| {
        let is_there =
            || fleet.pods_on(&node.name).iter().any(|pod| pod.phase != PodPhase::Finished && belongs_to(pod, set));
        // A taint that the node registered with may be known as ours by its key alone.
        let suits = || {
            set.placement.suits(node, |other| is_passing(other) || (other.has_our_value() && other.key == taint.key))
        };
        !set.deleting && set.placement.is_kept_off_by(taint) && suits() && !is_there()
    })
}

pub fn locks_out_any_agent(taint: &Taint, node: &Node, pass: Pass<'_>) -> bool {
    pass.config.agents.iter().any(|agent| kept_off(agent, taint, node, pass.fleet).is_some())
}

pub struct Lockout {
    pub refusal: Refusal,
    /// The agent's own taint is part of the trouble, and must go if it is there.
    pub lift: bool,
}

/// `mark` is the agent's taint if it goes on the Node, and `ours` are our taints that are there now.
pub fn check(agent: &Agent, mark: Option<&Taint>, ours: &[&Taint], node: &Node, pass: Pass<'_>) -> Option<Lockout> {
    let explain = |taint: &Taint| {
        let set = kept_off(agent, taint, node, pass.fleet)?;
        Some(NodeWait::WouldLockOut.because(format_args!("DaemonSet {} does not tolerate {taint}", set.name)))
    };
    if let Some(refusal) = mark.and_then(explain) {
        return Some(Lockout { refusal, lift: true });
    }
    // A failure that another of our taints causes is no ground for action. And if this agent's
    // taint does the same in return, each would wait for the other for ever.
    let refusal = ours.iter().find_map(|taint| explain(taint))?;
    Some(Lockout { refusal, lift: mark.is_some_and(|mark| locks_out_any_agent(mark, node, pass)) })
}
