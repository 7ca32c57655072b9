//! The paced queue of one action. One token starts the action on one node, for all its agents that are due.
//!
//! The queue's order is not stored. Each pass lists the nodes that are due and pass the verdict, so a hold needs to
//! cancel nothing: the nodes that it covers are not listed.

use super::{bucket::TokenBucket, verdict::Policy};
use crate::{
    model::{Action, Name, NodeWait, Refusal, Time},
    node::{AgentId, AgentState, NodeIndex, NodeState},
    pass::Pass,
};

pub struct Queue {
    action: Action,
    pub bucket: TokenBucket,
}

/// A node with its agents for which the action is to start.
pub struct Turn {
    pub node: Name,
    pub agents: Vec<AgentId>,
    /// The earliest of the agents' due times, which orders the queue.
    pub due: Time,
}

impl Queue {
    pub fn new(action: Action) -> Self {
        Self { action, bucket: TokenBucket::default() }
    }

    /// Forgets that a brake has held the nodes that are now healthy or gone. That walks all held nodes, so it is done
    /// only when a brake has come off, or when the list has outgrown the fleet.
    pub fn forget_healed(&mut self, nodes: &NodeIndex, policy: &Policy, earlier: &Policy) {
        if policy.has_released(self.action, earlier) || self.bucket.held_count() > nodes.node_count() {
            self.bucket.retain_held(|node| nodes.get(node).is_some_and(NodeState::is_troubled));
        }
    }

    /// Lists the nodes that need only a token. Each other agent that is due is marked with what blocks it.
    pub fn list(&mut self, nodes: &mut NodeIndex, policy: &Policy, pass: Pass<'_>) -> Vec<Turn> {
        let (action, limits) = (self.action, pass.config.limits(self.action));
        let is_open = policy.of(action).holds.is_empty();
        self.bucket.pace(if is_open { limits.nodes_per_second } else { 0.0 }, limits.burst, pass.now);

        let mut waiting = Vec::new();
        for node in nodes.active_mut() {
            let (mut turn, mut blocked) =
                (Turn { node: node.name.clone(), agents: Vec::new(), due: Time::NEVER }, Vec::new());
            for agent in &node.agents {
                let Some(due) = agent.queued_since(action, pass.now) else { continue };
                match policy.verdict(action, node, agent, pass.now) {
                    Ok(()) => {
                        turn.agents.push(agent.id().clone());
                        turn.due = turn.due.min(due);
                    }
                    Err(refusal) => blocked.push((agent.id().clone(), refusal)),
                }
            }
            let is_braked = |agent: &AgentState| {
                agent.queued_since(action, pass.now).is_some() && policy.brake_on(action, node, agent).is_some()
            };
            // A brake on one of the node's agents must not delay the turn of another.
            if !turn.agents.is_empty() {
                waiting.push(turn);
            } else if is_open && node.agents.iter().any(is_braked) {
                self.bucket.note_held(&node.name);
            }
            blocked.into_iter().for_each(|(agent, refusal)| block(node, &agent, action, refusal));
        }
        waiting
    }

    /// Gives turns, the longest waiting first, for as long as the cap has room and `take_token` succeeds.
    pub fn serve(
        &mut self,
        mut waiting: Vec<Turn>,
        nodes: &mut NodeIndex,
        policy: &mut Policy,
        mut take_token: impl FnMut(&mut TokenBucket, &Name) -> bool,
    ) -> Vec<Turn> {
        let cap = &mut policy.of_mut(self.action).cap;
        waiting.sort_by_key(|turn| turn.due);
        waiting.retain_mut(|turn| {
            let Some(node) = nodes.get_mut(&turn.node) else { return false };
            let mut has_token = None;
            turn.agents.retain(|agent| {
                // The nodes ahead may have filled the cap since the verdict. A token has no refund, so it comes last.
                let refusal = cap.check(&node.uid, agent).err().or_else(|| {
                    let has_token = *has_token.get_or_insert_with(|| take_token(&mut self.bucket, &node.name));
                    (!has_token).then(|| NodeWait::RateLimited.into())
                });
                let Some(refusal) = refusal else {
                    cap.spend(&node.uid, agent);
                    return true;
                };
                block(node, agent, self.action, refusal);
                false
            });
            !turn.agents.is_empty()
        });
        waiting
    }
}

fn block(node: &mut NodeState, agent: &AgentId, action: Action, refusal: Refusal) {
    if let Some(agent) = node.agent_mut(agent) {
        agent.blocked = Some((action, refusal));
    }
}
