//! Plans which taints to add and which to remove. Additions go through the taint queue; removals wait for nothing.

mod edit;
mod reverts;
mod token;
mod writer;

use std::collections::{BTreeMap, BTreeSet};

use smart_default::SmartDefault;

pub use self::edit::TaintEdit;
use self::{edit::Item, token::LastToken, writer::TaintWriter};
use crate::{
    model::{Action, Mode, NodeWait, Reason, Scope, Taint, TaintTarget, Time},
    node::{AgentId, AgentState, NodeIndex, NodeState, Phase, Presence},
    pass::{Outbox, Outcome, Pass, SetTaints, TaintOp},
    policy::{Holds, Policy, Queue, Restrictions, Turn},
};

#[derive(SmartDefault)]
pub struct Tainter {
    #[default(Queue::new(Action::Taint))]
    pub queue: Queue,
    pub writer: TaintWriter,
    last_token: LastToken,
    /// How many nodes keep a taint that we cannot remove, by agent and reason. An orphan's agent is empty.
    pub failed_removals: BTreeMap<(AgentId, Reason), usize>,
}

impl Tainter {
    /// Our taints that should go. No pause, brake or cap holds a removal.
    pub fn plan_removals(&mut self, nodes: &NodeIndex, holds: &Holds, pass: Pass<'_>) -> Vec<TaintEdit> {
        self.failed_removals.clear();
        let mut edits = Vec::new();
        for node in nodes.active().filter(|node| holds.may_send() && node.has_taint()) {
            let items = obsolete_taints(node);
            if let Some(refusal) = self.writer.failed_removal(&node.name, pass.now) {
                let agents: BTreeSet<_> = items.iter().map(|item| (item.agent.clone(), refusal.reason)).collect();
                agents.into_iter().for_each(|agent| *self.failed_removals.entry(agent).or_default() += 1);
            }
            let is_ready = |edit: &TaintEdit| self.writer.is_ready(&edit.node, edit.target, edit.op, pass.now);
            edits.extend(TaintEdit::group(node, TaintOp::Remove, items).filter(is_ready));
        }
        edits.truncate(self.writer.room());
        edits
    }

    /// Adds the failing writes, and counts the tainted nodes towards the caps.
    pub fn restrict(&self, restrictions: &mut Restrictions, holds: &Holds, nodes: &NodeIndex, now: Time) {
        let caps = &mut restrictions.caps;

        let counted = nodes.active().filter(|it| it.unreachable_since.is_none() && it.presence == Presence::Present);
        for node in counted {
            for agent in node.agents.iter().filter(|it| it.record.tainted_at.is_some() && it.record.is_counted()) {
                let is_real = agent.config.find_taint(node.real_taints()).is_some();
                let mode = if is_real { Mode::Live } else { agent.mode(Action::Taint) };
                caps.spend(mode, &node.uid, node.levels(agent.id()));
            }
        }
        for edit in self.writer.unseen_additions() {
            for Item { agent, .. } in &edit.items {
                match nodes.get(&edit.node) {
                    Some(node) => caps.spend(Mode::Live, &edit.uid, node.levels(agent)),
                    None => caps.spend(Mode::Live, &edit.uid, Scope::levels(None, agent)),
                }
            }
        }
        restrictions.full_caps = caps.full();
        (restrictions.failing_writes, restrictions.throttled) = (self.writer.failing_additions(now), holds.throttled);
    }

    /// The taints whose turn in the queue has come.
    pub fn plan_additions(&mut self, nodes: &mut NodeIndex, policy: &mut Policy, pass: Pass<'_>) -> Vec<TaintEdit> {
        self.last_token.expire(!policy.of(Action::Taint).is_open(), pass);
        let mut waiting = self.queue.list(nodes, policy, pass);
        for turn in &mut waiting {
            // A node whose writes fail goes to the back, or it could take every token of a slow queue.
            turn.due = self.writer.backoff(&turn.node, TaintOp::Add).map_or(turn.due, |it| it.until.max(turn.due));
        }
        let mut room = self.writer.room();
        let turns = self.queue.serve(waiting, nodes, policy, pass, |tokens| {
            if tokens.mode.is_dry_run() {
                return tokens.take(pass.now);
            }
            let is_ready = |target: &TaintTarget| self.writer.is_ready(tokens.node, *target, TaintOp::Add, pass.now);
            if room == 0 || !TaintTarget::ALL.iter().all(is_ready) {
                return Err(NodeWait::RateLimited.into());
            }
            self.last_token.take(tokens, pass.now).inspect(|()| room -= 1)
        });
        let edits = |turn: &Turn| {
            let node = nodes.get(&turn.node)?;
            let items = turn.agents.iter().filter_map(|id| new_taint(node.agent(id)?, pass));
            Some(TaintEdit::group(node, TaintOp::Add, items.collect()))
        };
        turns.iter().filter_map(edits).flatten().collect()
    }

    pub fn answer(&mut self, request: &SetTaints, outcome: &Outcome, pass: Pass<'_>, outbox: &mut Outbox) {
        self.last_token.answer(request, outcome);
        self.writer.answer(request, outcome, pass, outbox);
    }
}

fn new_taint(agent: &AgentState, pass: Pass<'_>) -> Option<Item> {
    let rule = agent.config.taint.as_ref()?;
    let taint = Taint { time_added: Some(pass.now.whole_seconds()), ..rule.taint() };
    let why = format!("agent {} is failing: {}", agent.id(), agent.record.cause()?);
    Some(Item { agent: agent.id().clone(), target: rule.target, taint, why, mode: agent.mode(Action::Taint) })
}

/// Our taints that should no longer be on the node.
fn obsolete_taints(node: &NodeState) -> Vec<Item> {
    let mut items = Vec::new();
    for agent in node.agents.iter().filter(|agent| agent.record.has_taint) {
        let Some(rule) = &agent.config.taint else { continue };
        let why = match &agent.obstacle {
            Some(obstacle) if obstacle.blocks_agent_pod => obstacle.refusal.to_string(),
            _ if agent.phase() == Phase::Recovered => format!("agent {} is healthy", agent.id()),
            _ => continue,
        };
        let mode = agent.mode(Action::Taint);
        items.push(Item { agent: agent.id().clone(), target: rule.target, taint: rule.taint(), why, mode });
    }
    // An orphan stays while another taint may be on its way, so that changing a taint's key leaves no gap.
    let awaits_taint = |it: &AgentState, orphan: Mode| {
        // A simulated taint replaces no real one.
        let has_taint = it.record.has_taint && it.mode(Action::Taint).counts_towards(orphan);
        it.config.has(Action::Taint) && !has_taint && !it.record.is_well()
    };
    for orphan in &node.orphans {
        // We never write a CustomNodeResource's taint without a level, so the server must have dropped it.
        let why = if orphan.target == TaintTarget::CustomNodeResource && orphan.taint.qos_level.is_none() {
            "the API server stored it without its qosLevel"
        } else if orphan.blocks_agent_pod || !node.agents.iter().any(|agent| awaits_taint(agent, orphan.mode)) {
            "no agent of the configuration claims it on this node"
        } else {
            continue;
        };
        items.push(Item {
            agent: AgentId::default(),
            target: orphan.target,
            taint: orphan.taint.clone(),
            why: why.into(),
            mode: orphan.mode,
        });
    }
    items
}
