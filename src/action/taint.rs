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
    model::{Action, Reason, Taint, TaintTarget},
    node::{AgentId, AgentState, NodeIndex, NodeState, Phase, Presence},
    pass::{Outbox, Outcome, Pass, SetTaints, TaintOp},
    policy::{Brake, Holds, Policy, Queue, Restrictions, Turn},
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

    /// The holds, the brakes, the failing writes, and the cap with the tainted nodes counted.
    pub fn restrictions(&self, holds: &Holds, brake: &Brake, nodes: &NodeIndex, pass: Pass<'_>) -> Restrictions {
        let mut restrictions = Restrictions::new(holds, brake, pass.config);
        for node in nodes.active().filter(|node| node.unreachable_since.is_none() && node.presence == Presence::Present)
        {
            let tainted = node.agents.iter().filter(|it| it.record.tainted_at.is_some() && it.record.is_counted());
            tainted.for_each(|agent| restrictions.cap.spend(&node.uid, agent.id()));
        }
        self.writer.unseen_additions().for_each(|(node, agent)| restrictions.cap.spend(node, agent));
        Restrictions {
            failing_writes: self.writer.failing_additions(pass.now),
            throttled: holds.throttled,
            ..restrictions
        }
    }

    /// The taints whose turn in the queue has come.
    pub fn plan_additions(&mut self, nodes: &mut NodeIndex, policy: &mut Policy, pass: Pass<'_>) -> Vec<TaintEdit> {
        self.last_token.expire(!policy.taint.holds.is_empty(), pass);
        let mut waiting = self.queue.list(nodes, policy, pass);
        for turn in &mut waiting {
            // A node whose writes fail goes to the back, or it could take every token of a slow queue.
            turn.due = self.writer.backoff(&turn.node, TaintOp::Add).map_or(turn.due, |it| it.until.max(turn.due));
        }
        let mut room = self.writer.room();
        let turns = self.queue.serve(waiting, nodes, policy, |bucket, node| {
            let is_ready = TaintTarget::ALL.iter().all(|on| self.writer.is_ready(node, *on, TaintOp::Add, pass.now));
            let has_token = room > 0 && is_ready && self.last_token.take(bucket, node, pass.now);
            room -= usize::from(has_token);
            has_token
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
    Some(Item { agent: agent.id().clone(), target: rule.target, taint, why })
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
        items.push(Item { agent: agent.id().clone(), target: rule.target, taint: rule.taint(), why });
    }
    // An orphan stays while another taint may be on its way, so that changing a taint's key leaves no gap.
    let awaits_taint = |it: &AgentState| it.config.has(Action::Taint) && !it.record.has_taint && !it.record.is_well();
    for orphan in &node.orphans {
        // We never write a CustomNodeResource's taint without a level, so the server must have dropped it.
        let why = if orphan.target == TaintTarget::CustomNodeResource && orphan.taint.qos_level.is_none() {
            "the API server stored it without its qosLevel"
        } else if orphan.blocks_agent_pod || !node.agents.iter().any(awaits_taint) {
            "no agent of the configuration claims it on this node"
        } else {
            continue;
        };
        items.push(Item {
            agent: AgentId::default(),
            target: orphan.target,
            taint: orphan.taint.clone(),
            why: why.into(),
        });
    }
    items
}
