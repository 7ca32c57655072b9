//! Puts taints on through the taint queue, and lifts them past it.

mod reverts;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

pub use self::writer::TaintWriter;
use self::writer::{Edit, Item};
use crate::{
    model::{Action, Name, NodeWait, Reason, Refusal, RequestError, Taint, TaintTarget, Time},
    node::{Health, NodeIndex, NodeState, Presence},
    pass::{Outbox, Outcome, Pass, SetTaints, TaintOp},
    policy::{
        bucket::TokenBucket,
        cap::{Cap, CapUse},
        gate::Gate,
    },
};

/// How long after its token was taken a write may be repeated without another.
const RETRY_WINDOW: Duration = Duration::from_secs(30);

/// The last token that was taken. A write that met a conflict or got no reply may use it again.
struct Token {
    node: Name,
    taken_at: Time,
    /// The write that it paid for, once that has failed or may have.
    unconfirmed: Option<SetTaints>,
}

impl Token {
    /// Whether the watch shows that the write has reverts after all.
    fn is_spent(&self, pass: Pass<'_>) -> bool {
        self.unconfirmed.as_ref().is_some_and(|write| {
            let present = pass.fleet.taints_of(&write.node, write.target).map_or(&[][..], |(_, taints)| taints);
            let mut ours = write.taints.iter().filter(|taint| taint.has_our_value());
            ours.all(|taint| present.iter().any(|other| other.is_same(taint)))
        })
    }
}

#[derive(Default)]
pub struct Tainter {
    pub queue: TokenBucket,
    pub writer: TaintWriter,
    pub cap: CapUse,
    /// What held the whole queue in the last pass.
    held_by: Option<Reason>,
    last_token: Option<Token>,
    /// How many nodes keep a taint that we cannot lift, by agent and reason. An orphan's agent is empty.
    pub failed_lifts: BTreeMap<(Name, Reason), usize>,
}

impl Tainter {
    pub fn sync(&mut self, nodes: &mut NodeIndex, gate: &Gate<'_>, pass: Pass<'_>, outbox: &mut Outbox) {
        self.writer.settle(pass, outbox);
        self.failed_lifts.clear();
        if gate.in_charge && !gate.throttled {
            self.lift(nodes, pass, outbox);
        }
        if gate.taint.eased || self.queue.held_count() > nodes.node_count() {
            self.queue.retain_held(|node| nodes.get(node).is_some_and(NodeState::is_troubled));
        }
        let held_by = gate.holds(Action::Taint).first().map(|hold| hold.reason);
        if mem::replace(&mut self.held_by, held_by) != held_by || gate.taint.eased || gate.taint.tightened {
            nodes.wake_blocked();
        }
        debug_assert!(nodes.resting().all(|member| self.rests_rightly(member, gate, pass)), "a node overslept");
        let settings = &pass.config.taint;
        let rate = if held_by.is_none() { settings.nodes_per_second } else { 0.0 };
        self.queue.pace(rate, settings.burst, pass.now);
        self.last_token
            .take_if(|token| held_by.is_some() || token.is_spent(pass) || pass.now >= token.taken_at + RETRY_WINDOW);

        let mut cap = self.spent_cap(nodes, gate, pass);
        let mut held = BTreeSet::new();
        let line = nodes.line_up(|member, index| {
            let claim = self.claim(member, index, gate, pass)?;
            if held_by.is_none() && gate.taint_hold(member, &member.agents[index], &pass.config.agents[index]).is_some()
            {
                held.insert(member.name.clone());
            }
            claim.map_err(|refusal| member.agents[index].blocked = Some((Action::Taint, refusal))).ok()
        });
        for (name, agents) in line {
            // A brake on one of the node's agents must not keep another's taint from its turn.
            held.remove(&name);
            self.serve(&name, &agents, &mut cap, nodes, pass, outbox);
        }
        held.iter().for_each(|name| self.queue.note_held(name));
        self.cap = cap.usage();
    }

    pub fn answer(&mut self, request: &SetTaints, outcome: &Outcome, pass: Pass<'_>, outbox: &mut Outbox) {
        if let Some(token) = self.last_token.as_mut().filter(|token| token.node == request.node) {
            match outcome {
                Outcome::Conflict | Outcome::Unknown(_) => token.unconfirmed = Some(request.clone()),
                Outcome::Done | Outcome::Gone | Outcome::Refused { .. } => self.last_token = None,
            }
        }
        self.writer.answer(request, outcome, pass, outbox);
    }

    fn take_token(&mut self, node: &Name, now: Time) -> bool {
        if self.queue.take_for(node, now) {
            self.last_token = Some(Token { node: node.clone(), taken_at: now, unconfirmed: None });
            return true;
        }
        let token = self.last_token.as_mut().filter(|token| token.node == *node);
        let retries = token.is_some_and(|token| token.unconfirmed.take().is_some());
        if retries {
            // The taint lands only now, so the next node waits a whole interval from now.
            self.queue.restart(now);
        }
        retries
    }

    fn lift(&mut self, nodes: &mut NodeIndex, pass: Pass<'_>, outbox: &mut Outbox) {
        let lifts: Vec<_> = nodes
            .awake()
            .map(|member| (member, lifts(member, pass)))
            .filter(|(_, items)| !items.is_empty())
            .map(|(member, items)| (member.name.clone(), items))
            .collect();
        for (name, items) in lifts {
            if let Some(refusal) = self.writer.failed_lift(&name, pass.now) {
                let agents: BTreeSet<_> = items.iter().map(|(_, item)| (item.agent.clone(), refusal.reason)).collect();
                agents.into_iter().for_each(|agent| *self.failed_lifts.entry(agent).or_default() += 1);
            }
            for edit in by_target(TaintOp::Remove, items) {
                if self.writer.is_ready(&name, edit.target, TaintOp::Remove, pass.now) {
                    self.writer.write(&name, edit, nodes, pass, outbox);
                }
            }
        }
    }

    /// Counts the nodes that we tainted, and those whose write may have reverts unseen.
    fn spent_cap<'g>(&self, nodes: &NodeIndex, gate: &Gate<'g>, pass: Pass<'_>) -> Cap<'g> {
        let mut cap = Cap::new(pass.config.taint.max_nodes, usize::MAX, gate.taint, NodeWait::TaintCap.into());
        for member in
            nodes.awake().filter(|member| member.unreachable_since.is_none() && member.presence == Presence::Present)
        {
            for (standing, agent) in member.agents.iter().zip(&pass.config.agents) {
                if standing.record.tainted_at.is_some() && standing.record.is_counted() {
                    cap.spend(&member.uid, &agent.name);
                }
            }
        }
        self.writer.unseen_additions().for_each(|(node, agent)| cap.spend(node, agent));
        cap
    }

    /// `None` until the agent's taint is due. Then its due time, or what keeps it out of the line.
    fn claim(
        &self,
        member: &NodeState,
        index: usize,
        gate: &Gate<'_>,
        pass: Pass<'_>,
    ) -> Option<Result<Time, Refusal>> {
        let (standing, agent) = (&member.agents[index], &pass.config.agents[index]);
        let due = standing.record.taint_due(agent).filter(|due| *due <= pass.now)?;
        let clear = member
            .fitness(standing, agent, pass.now)
            .and_then(|()| gate.taint_hold(member, standing, agent).cloned().map_or(Ok(()), Err))
            .and_then(|()| self.writer.check_backoff(&member.name, TaintOp::Add, pass.now));
        // A node whose writes fail goes to the back of the line, or it could take every token of a slow queue.
        let due = self.writer.backoff(&member.name, TaintOp::Add).map_or(due, |backoff| backoff.until.max(due));
        Some(clear.and_then(|()| if gate.throttled { Err(RequestError::Throttled.into()) } else { Ok(due) }))
    }

    /// Whether a visit would find what the last one did.
    fn rests_rightly(&self, member: &NodeState, gate: &Gate<'_>, pass: Pass<'_>) -> bool {
        member.agents.iter().enumerate().all(|(index, standing)| {
            let found = self.claim(member, index, gate, pass).map(|claim| claim.map_err(|refusal| refusal.reason));
            found == standing.blocked.as_ref().map(|(_, refusal)| Err(refusal.reason))
        })
    }

    /// One token puts on every taint that is due on the node.
    fn serve(
        &mut self,
        name: &Name,
        agents: &[usize],
        cap: &mut Cap<'_>,
        nodes: &mut NodeIndex,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let Some(member) = nodes.get_mut(name) else { return };
        let ready = TaintTarget::ALL.iter().all(|target| self.writer.is_ready(name, *target, TaintOp::Add, pass.now));
        let mut token = None;
        let mut items = Vec::new();
        for index in agents {
            let (standing, agent) = (&mut member.agents[*index], &pass.config.agents[*index]);
            let Some(rule) = &agent.taint else { continue };
            let admitted = cap.check(&member.uid, agent).and_then(|()| {
                let paid = ready && *token.get_or_insert_with(|| self.take_token(name, pass.now));
                if paid { Ok(()) } else { Err(Refusal::from(NodeWait::RateLimited)) }
            });
            if let Err(refusal) = admitted {
                standing.blocked = Some((Action::Taint, refusal));
                continue;
            }
            cap.spend(&member.uid, &agent.name);
            let why = format!("agent {} is failing: {}", agent.name, standing.cause().map_or("", |cause| cause));
            let taint = Taint { time_added: Some(pass.now.whole_seconds()), ..rule.taint() };
            items.push((rule.target, Item { agent: agent.name.clone(), taint, why }));
        }
        for edit in by_target(TaintOp::Add, items) {
            self.writer.write(name, edit, nodes, pass, outbox);
        }
    }
}

fn by_target(op: TaintOp, items: Vec<(TaintTarget, Item)>) -> impl Iterator<Item = Edit> {
    TaintTarget::ALL.into_iter().filter_map(move |target| {
        let items: Vec<_> = items.iter().filter(|(on, _)| *on == target).map(|(_, item)| item.clone()).collect();
        (!items.is_empty()).then_some(Edit { target, op, items })
    })
}

/// Our taints that should no longer be on the node.
fn lifts(member: &NodeState, pass: Pass<'_>) -> Vec<(TaintTarget, Item)> {
    let mut items = Vec::new();
    let mut awaits_taint = false;
    for (standing, agent) in member.agents.iter().zip(&pass.config.agents) {
        let Some(rule) = &agent.taint else { continue };
        if !standing.marked {
            awaits_taint |= !standing.record.is_well();
            continue;
        }
        let why = match &standing.obstacle {
            Some(obstacle) if standing.wedging => obstacle.to_string(),
            _ if standing.record.is_well() && standing.record.health == Health::Healthy => {
                format!("agent {} is healthy", agent.name)
            }
            _ => continue,
        };
        items.push((rule.target, Item { agent: agent.name.clone(), taint: rule.taint(), why }));
    }
    for orphan in &member.orphans {
        // We never write a CustomNodeResource's taint without a level, so the server has dropped it.
        let why = if orphan.target == TaintTarget::CustomNodeResource && orphan.taint.qos_level.is_none() {
            "the API server stored it without its qosLevel"
        } else if orphan.wedging || !awaits_taint {
            "no agent of the configuration claims it on this node"
        } else {
            // An orphan stays while another taint is on its way, so that a rename opens no gap.
            continue;
        };
        let why = why.to_owned();
        items.push((orphan.target, Item { agent: Name::default(), taint: orphan.taint.clone(), why }));
    }
    items
}
