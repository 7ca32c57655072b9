//! The paced queue of one action. One turn starts the action on one node, for all its agents that are due.
//!
//! The queue's order is not stored. Each pass lists the nodes that are due and pass the verdict, so a hold needs to
//! cancel nothing: the nodes that it covers are not listed. Nor is a node whose token is more than a pass away.

use std::collections::BTreeMap;

use super::{bucket::TokenBucket, verdict::Policy};
use crate::{
    model::{Action, Mode, Name, NodeWait, Refusal, Scope, ScopeKind, Time},
    node::{AgentId, AgentState, NodeIndex, NodeState, Trigger},
    pass::Pass,
};

/// One for each level that has a rate. A dry run has buckets of its own, so that it spends no real token.
type Buckets = BTreeMap<(Mode, Scope), TokenBucket>;

pub struct Queue {
    pub action: Action,
    buckets: Buckets,
}

/// A node with its agents for which the action is to start in one mode.
pub struct Turn {
    pub node: Name,
    pub mode: Mode,
    pub agents: Vec<AgentId>,
    /// The earliest of the agents' due times, which orders the queue.
    pub due: Time,
}

/// The tokens that one node needs, one from each level that has a rate.
pub struct Tokens<'q> {
    buckets: &'q mut Buckets,
    pub node: &'q Name,
    pub mode: Mode,
    pub levels: Vec<Scope>,
    /// After a refusal: the node cannot have all its tokens before this time.
    not_before: Option<Time>,
}

impl Tokens<'_> {
    fn for_each(&mut self, mut visit: impl FnMut(&Scope, &mut TokenBucket)) {
        for level in &self.levels {
            self.buckets.get_mut(&(self.mode, level.clone())).into_iter().for_each(|bucket| visit(level, bucket));
        }
    }

    /// Takes all of them or none, so that a node that waits for its pool or agent costs the fleet no token.
    pub fn take(&mut self, now: Time) -> Result<(), Refusal> {
        let (node, mut lacking, mut not_before) = (self.node, None, None);
        self.for_each(|level, bucket| {
            if !bucket.has_token_for(node, now) {
                (lacking, not_before) = (Some(level.clone()), not_before.max(bucket.next_token()));
            }
        });
        self.not_before = not_before;
        match lacking {
            Some(level) if level.kind == ScopeKind::Fleet => return Err(NodeWait::RateLimited.into()),
            Some(level) => return Err(NodeWait::RateLimited.because(level.place())),
            None => self.for_each(|_, bucket| bucket.take_for(node, now)),
        }
        Ok(())
    }

    /// Makes the next node wait a whole interval at each of these levels.
    pub fn restart(&mut self, now: Time) {
        self.for_each(|_, bucket| bucket.restart(now));
    }
}

impl Queue {
    pub fn new(action: Action) -> Self {
        Self { action, buckets: Buckets::new() }
    }

    /// When the next token arrives for a node that the last pass listed.
    pub fn next_token(&self) -> Option<Time> {
        self.buckets.values().filter_map(TokenBucket::next_token).min()
    }

    /// Forgets that a brake has held the nodes that are now healthy or gone. That walks all held nodes, so it is done
    /// only when a brake has come off, or when the list has outgrown the fleet.
    pub fn forget_healed(&mut self, nodes: &NodeIndex, policy: &Policy, earlier: &Policy) {
        let has_released = policy.has_released(self.action, earlier);
        for bucket in self.buckets.values_mut().filter(|it| has_released || it.held_count() > nodes.node_count()) {
            bucket.retain_held(|node| nodes.get(node).is_some_and(NodeState::is_troubled));
        }
    }

    /// A mode that is not in use has no buckets, so going live starts with empty ones.
    fn pace(&mut self, is_open: bool, Pass { config, now, .. }: Pass<'_>) {
        let mut earlier = std::mem::take(&mut self.buckets);
        let is_configured = config.actions().any(|action| action == self.action);
        for mode in Mode::ALL.into_iter().filter(|mode| is_configured && config.uses(self.action, *mode)) {
            for (level, limits) in config.levels(self.action).filter(|(_, limits)| limits.is_paced()) {
                let (key, (rate, burst)) = ((mode, level), config.pace(self.action, &limits));
                let mut bucket = earlier.remove(&key).unwrap_or_default();
                bucket.pace(if is_open { rate } else { 0.0 }, burst, now);
                self.buckets.insert(key, bucket);
            }
        }
    }

    fn tokens<'q>(&'q mut self, node: &'q Name, mode: Mode, levels: impl Iterator<Item = Scope>) -> Tokens<'q> {
        let levels = levels.filter(|level| self.buckets.contains_key(&(mode, level.clone()))).collect();
        Tokens { buckets: &mut self.buckets, node, mode, levels, not_before: None }
    }

    /// Takes the token back from each agent whose action the policy no longer allows. It then needs a new one, or all
    /// that a hold had stopped would resume at once.
    pub fn stop_forbidden(&self, nodes: &mut NodeIndex, policy: &Policy, now: Time) {
        for node in nodes.active_mut() {
            for index in 0..node.agents.len() {
                let agent = &node.agents[index];
                if agent.phase().has_token_for(self.action) && policy.verdict(self.action, node, agent, now).is_err() {
                    node.agents[index].step(Trigger::Stopped, now);
                }
            }
        }
    }

    /// Lists the nodes that need only tokens. Each other agent that is due is marked with what blocks it.
    pub fn list(&mut self, nodes: &mut NodeIndex, policy: &Policy, pass: Pass<'_>) -> Vec<Turn> {
        let (action, is_open) = (self.action, policy.of(self.action).is_open());
        self.pace(is_open, pass);
        let mut waiting = Vec::new();
        for node in nodes.active_mut() {
            let mut blocked = Vec::new();
            for mode in Mode::ALL {
                let in_mode = node.agents.iter().filter(|agent| agent.mode(action) == mode);
                let due = in_mode.filter_map(|agent| Some((agent, agent.queued_since(action, pass.now)?)));
                let (mut agents, mut earliest) = (Vec::new(), Time::NEVER);
                for (agent, since) in due.clone() {
                    match policy.verdict(action, node, agent, pass.now) {
                        Ok(()) => {
                            agents.push(agent.id().clone());
                            earliest = earliest.min(since);
                        }
                        Err(refusal) => blocked.push((agent.id().clone(), refusal)),
                    }
                }
                // A brake on one of the node's agents must not delay the turn of another.
                if !agents.is_empty() {
                    waiting.push(Turn { node: node.name.clone(), mode, agents, due: earliest });
                } else if is_open {
                    self.note_held(node, mode, due.map(|(agent, _)| agent), policy);
                }
            }
            for (agent, refusal) in blocked {
                node.agent_mut(&agent).into_iter().for_each(|agent| agent.block(action, refusal.clone(), pass.now));
            }
        }
        waiting
    }

    fn note_held<'n>(
        &mut self,
        node: &NodeState,
        mode: Mode,
        due: impl Iterator<Item = &'n AgentState>,
        policy: &Policy,
    ) {
        let action = self.action;
        for agent in due.filter(|agent| policy.hold_or_brake_on(action, node, agent).is_some()) {
            self.tokens(&node.name, mode, node.levels(agent.id())).for_each(|_, bucket| bucket.note_held(&node.name));
        }
    }

    /// Gives turns, the longest waiting first, for as long as the caps have room and `take` succeeds.
    pub fn serve(
        &mut self,
        mut waiting: Vec<Turn>,
        nodes: &mut NodeIndex,
        policy: &mut Policy,
        Pass { config, now, .. }: Pass<'_>,
        mut take: impl FnMut(&mut Tokens<'_>) -> Result<(), Refusal>,
    ) -> Vec<Turn> {
        let (action, caps) = (self.action, &mut policy.of_mut(self.action).caps);
        waiting.sort_by_key(|turn| turn.due);
        waiting.retain_mut(|Turn { node: name, mode, agents, .. }| {
            let Some(node) = nodes.get_mut(name) else { return false };
            let mut has_turn = false;
            agents.retain(|agent| {
                // The nodes ahead may have filled a cap since the verdict. A token has no refund, so it comes last.
                let mut not_before = None;
                let verdict = caps.check(*mode, &node.uid, node.levels(agent)).and_then(|()| {
                    // The fleet's and the pool's tokens are for the whole node.
                    let levels = node.levels(agent).filter(|level| !has_turn || level.kind == ScopeKind::Agent);
                    let mut tokens = self.tokens(name, *mode, levels);
                    let taken = if has_turn { tokens.take(now) } else { take(&mut tokens) };
                    not_before = tokens.not_before;
                    taken
                });
                if let Err(refusal) = verdict {
                    if let Some(agent) = node.agent_mut(agent) {
                        agent.block(action, refusal, now);
                        // Some pass falls in the last period before the token, and has the next one come on time.
                        agent.skipped_until = not_before.map(|token| token - config.sync_period);
                    }
                    return false;
                }
                caps.spend(*mode, &node.uid, node.levels(agent));
                has_turn = true;
                true
            });
            has_turn
        });
        waiting
    }
}
