//! What keeps an agent's taint from a node. Above all, our taint must not keep off the pod that would heal the node.

use crate::{
    config::Agent,
    health::{self, belongs_to, is_transient},
    model::{DaemonSet, Fleet, Node, NodeWait, PodPhase, Refusal, Taint, TaintTarget},
    pass::Pass,
};

#[derive(Clone, Debug)]
pub struct Obstacle {
    pub refusal: Refusal,
    /// The agent's own taint keeps an agent's replacement pod off the node, so it must be removed if it is there.
    pub blocks_agent_pod: bool,
}

/// Why the agent's taint cannot be on the node. `ours` are all our taints on the node's objects.
pub(super) fn obstacle(agent: &Agent, ours: &[(TaintTarget, Taint)], node: &Node, pass: Pass<'_>) -> Option<Obstacle> {
    let rule = agent.taint.as_ref()?;
    let own = (rule.target == TaintTarget::Node).then(|| rule.taint());
    let locks_out = |taint: &Taint| {
        let set = kept_off(agent, taint, node, pass.fleet)?;
        Some(NodeWait::WouldLockOut.because(format_args!("DaemonSet {} does not tolerate {taint}", set.name)))
    };
    if let Some(refusal) = own.as_ref().and_then(locks_out) {
        return Some(Obstacle { refusal, blocks_agent_pod: true });
    }
    // A failure that another of our taints causes is no ground for action. If this agent's taint also keeps the
    // other agent's pod off, one of the taints has to go, or each agent would wait for the other for ever.
    let mut on_node = ours.iter().filter(|(target, _)| *target == TaintTarget::Node);
    if let Some(refusal) = on_node.find_map(|(_, taint)| locks_out(taint)) {
        let blocks_agent_pod = own.is_some_and(|own| locks_out_any_agent(&own, node, pass));
        return Some(Obstacle { refusal, blocks_agent_pod });
    }
    let refusal = match pass.fleet.taints_of(&node.name, rule.target) {
        Some((_, all)) => {
            NodeWait::ForeignTaint.because(all.iter().find(|it| rule.collides_with(it) && !it.has_our_value())?)
        }
        None => NodeWait::NoCustomNodeResource.into(),
    };
    Some(Obstacle { refusal, blocks_agent_pod: false })
}

pub(super) fn locks_out_any_agent(taint: &Taint, node: &Node, pass: Pass<'_>) -> bool {
    pass.config.agents.iter().any(|agent| kept_off(agent, taint, node, pass.fleet).is_some())
}

/// The DaemonSets that our taint must never keep off a node: the agent's own, and those that repair the agent.
pub fn guarded<'a>(agent: &'a Agent, fleet: &'a Fleet) -> Vec<&'a DaemonSet> {
    let mut sets = health::check_for(&agent.handlers.first).daemon_sets(fleet);
    sets.extend(agent.repaired_by.iter().filter_map(|name| fleet.daemon_set(name)));
    sets
}

/// A guarded DaemonSet whose pod is missing from the node, and which `taint` would keep off it.
fn kept_off<'a>(agent: &'a Agent, taint: &Taint, node: &Node, fleet: &'a Fleet) -> Option<&'a DaemonSet> {
    guarded(agent, fleet).into_iter().find(|set| {
        let is_there =
            || fleet.pods_on(&node.name).iter().any(|pod| pod.phase != PodPhase::Finished && belongs_to(pod, set));
        // A taint that the node registered with has no `timeAdded`, so only its key shows that it is ours.
        let suits = || {
            set.placement.suits(node, |other| is_transient(other) || (other.has_our_value() && other.key == taint.key))
        };
        !set.deleting && set.placement.is_kept_off_by(taint) && suits() && !is_there()
    })
}
