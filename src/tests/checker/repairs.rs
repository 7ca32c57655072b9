//! Promises 8 and 9, and what the other promises mean for restarts and repair steps.

use super::{
    Checker, LiveRead, Observed, ROUNDING, Violation,
    evictions::MAX_READ_AGE,
    facts::{current_step, is_doubtful, is_healthy, is_pod_of, is_running_workload, taint_of},
    holds::closure,
    kubernetes::is_unreachable,
    levels::Level,
    pace::cap,
    promise,
};
use crate::{
    config::{Agent, Config, Handler},
    model::{
        Action, Fleet, Name, Node, Time, Uid,
        repair::{CurrentStep, Mark, RepairRecord, Stage},
    },
    pass::{RepairOp, RepairRequest},
    sim::cluster::repairers::Remedy,
};

/// A restart or a step that has taken effect.
pub struct Applied {
    node: Uid,
    /// An agent keeps its handler when it is renamed.
    agent: Handler,
    remedy: Remedy,
}

/// The time of the agent's taint, if the read shows that taint and a failure beyond doubt.
fn confirmed_since(config: &Config, agent: &Agent, read: &LiveRead) -> Option<Time> {
    let (truth, node) = (&read.truth, read.truth.node(&read.node)?);
    let is_failing = is_healthy(config, agent, truth, node) == Some(false) && !is_doubtful(agent, truth, node);
    let taint = taint_of(agent, truth, &node.name).filter(|_| is_failing || is_unreachable(node))?;
    Some(taint.time_added.unwrap_or(node.created))
}

/// Whether the request starts a step. A label's step starts with the write that sets one of its labels.
fn is_step(op: &RepairOp) -> bool {
    let RepairOp::Write(write) = op else { return matches!(op, RepairOp::Send(_)) };
    let Some(CurrentStep { mark: Mark::Labels(wanted), .. }) = &write.record.current else { return false };
    let is_wanted = |key, value| wanted.iter().any(|label| (&label.key, Some(&label.value)) == (key, value));
    write.labels.iter().any(|(key, value)| is_wanted(key, value.as_ref()))
}

impl Checker {
    pub(super) fn check_repair(
        &mut self,
        observed: &mut Observed,
        request: &RepairRequest,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let Some(node) = observed.fleet.node(&request.node).cloned() else { return Ok(()) };
        let config = self.config();
        match &request.op {
            RepairOp::RestartPod(pod, _) => {
                let pod = observed.fleet.pod(pod).cloned();
                let owns = |it: &&Agent| {
                    it.restart.is_some() && pod.as_ref().is_some_and(|pod| is_pod_of(&it.handlers.first, pod))
                };
                self.check_remedy(observed, Action::Restart, &node, config.agents.iter().filter(owns).collect(), now)
            }
            op if is_step(op) => {
                let step = current_step(&node).map(|current| current.step);
                let has_step = |agent: &&Agent| agent.steps().iter().any(|own| Some(&own.name) == step.as_ref());
                self.check_remedy(observed, Action::Repair, &node, config.agents.iter().filter(has_step).collect(), now)
            }
            RepairOp::Write(write) if current_step(&node).is_none() => match &write.record.current {
                Some(step) => self.check_cordon(observed, &node, config.agent(&step.agent.name), truth, now),
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// Checks a restart or a step, which one of these agents must justify.
    fn check_remedy(
        &mut self,
        observed: &mut Observed,
        action: Action,
        node: &Node,
        agents: Vec<&Agent>,
        now: Time,
    ) -> Result<(), Violation> {
        let (config, name) = (self.config(), &node.name);
        let fresh = observed.reads.iter().filter(|read| read.node == *name && now.since(read.at) <= MAX_READ_AGE);
        let confirming = |read: &LiveRead| -> Vec<(&Agent, Time)> {
            agents.iter().filter_map(|agent| Some((*agent, confirmed_since(&config, agent, read)?))).collect()
        };
        let mut reads: Vec<&LiveRead> = fresh.filter(|read| !confirming(read).is_empty()).collect();
        promise!(
            2,
            now,
            !reads.is_empty(),
            "{action} on {name} with no fresh live read that shows a taint and its failure"
        );

        if action == Action::Repair {
            reads.retain(|read| !read.truth.pods_on(name).iter().any(|pod| is_running_workload(&config, pod)));
            promise!(8, now, !reads.is_empty(), "a step is sent while a workload's pod is on {name}");
            reads.retain(|read| read.truth.node(name).is_some_and(|node| node.unschedulable));
            promise!(8, now, !reads.is_empty(), "a step is sent while {name} can get new pods");
        }
        let mut agents: Vec<(&Agent, Time)> = reads.iter().flat_map(|read| confirming(read)).collect();
        let wait = |agent: &Agent| match action {
            Action::Restart => agent.restart.as_ref().map(|rule| rule.after),
            _ => agent.evict.as_ref().map(|rule| rule.after),
        };
        agents.retain(|(agent, tainted)| wait(agent).is_some_and(|wait| now + ROUNDING >= *tainted + wait));
        promise!(2, now, !agents.is_empty(), "{action} on {name} comes too soon after the taint");

        let open = |(agent, _): &(&Agent, Time)| {
            let closed = closure(&config, action, &Level::all(&config, &node.labels, Some(agent)), now);
            promise!(1, now, closed.is_none(), "{action} on {name}, though {}", closed.unwrap_or_default());
            self.check_node_open(observed, action, node, [*agent], now)
        };
        agents.iter().map(open).reduce(Result::or).unwrap_or(Ok(()))?;

        // A request that is sent again needs no second token, so only a node's first one is sure to have had one.
        if self.starts[action as usize].iter().any(|start| start.node == node.uid) {
            return Ok(());
        }
        let earliest = agents.iter().map(|(_, tainted)| *tainted).min().unwrap_or(now);
        let only_agent = agents.iter().all(|(agent, _)| agent.name == agents[0].0.name).then(|| agents[0].0);
        self.check_start(observed, action, self.start_since(earliest, node, only_agent), now)
    }

    /// Checks the write that takes a node into repair.
    fn check_cordon(
        &self,
        observed: &Observed,
        node: &Node,
        agent: Option<&Agent>,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let (config, name) = (self.config(), &node.name);
        promise!(
            1,
            now,
            agent.is_some_and(|it| it.repair.is_some()),
            "{name} goes into a repair that is not configured"
        );
        let levels = Level::all(&config, &node.labels, agent);
        let closed = closure(&config, Action::Repair, &levels, now);
        promise!(1, now, closed.is_none(), "{name} goes into repair, though {}", closed.unwrap_or_default());
        self.check_node_open(observed, Action::Repair, node, agent, now)?;

        // The other nodes count only if they were in repair when this one got its token, which may be a while ago.
        let due = agent.and_then(|agent| taint_of(agent, &observed.fleet, name)?.time_added).unwrap_or_default();
        for level in &levels {
            let counts = |other: &&Node| {
                let is_under_way =
                    |step: &CurrentStep| !matches!(step.stage, Stage::Ended(_)) && now < step.since + step.timeout;
                let step = current_step(other)
                    .filter(is_under_way)
                    .filter(|_| truth.node(&other.name).and_then(current_step).is_some());
                let agent = step.and_then(|step| config.agent(&step.agent.name));
                let is_within = |labels| agent.is_some() && Level::all(&config, labels, agent).contains(level);
                self.labels[&other.name].iter().all(is_within)
            };
            let others = observed.fleet.nodes().filter(counts).count();
            let caps =
                self.configs_since(due).map(|config| cap(level.keys(config, Action::Repair).at_once, self.most_nodes));
            let most = caps.max().unwrap_or(0);
            let has_room = others < most || self.labels[name].len() > 1;
            promise!(
                1,
                now,
                has_room,
                "{name} goes into repair beside {others} others; the cap of {level:?} is {most}"
            );
        }
        Ok(())
    }

    pub(super) fn has_had_step(&self, node: &Node) -> bool {
        // A step whose reply was lost, and whose node then rebooted, is taken to have been sent.
        self.starts[Action::Repair as usize].iter().any(|start| start.node == node.uid)
            || self.applied.iter().any(|it| it.node == node.uid && it.remedy != Remedy::Restart)
            || RepairRecord::of(node).ok().flatten().is_some_and(|record| !record.tried.is_empty())
    }

    /// A new failure may get the same remedies again.
    pub(super) fn forget_ended_failures(&mut self, observed: &Observed) {
        let config = self.config();
        self.applied.retain(|applied| {
            let Some(node) = observed.fleet.nodes().find(|node| node.uid == applied.node) else { return true };
            let Some(known) = observed.nodes.get(&node.name) else { return true };
            let mut alike =
                config.agents.iter().zip(&known.agents).filter(|(it, _)| it.handlers.first == applied.agent).peekable();
            alike.peek().is_some() && alike.all(|(_, history)| history.healthy == Some(false))
        });
    }

    pub fn note_reset(&mut self, node: &Uid) {
        self.applied.retain(|applied| applied.node != *node);
    }

    /// Checks what a request did. `before` is the cluster's node and `agent` the agent, as the request found them.
    pub fn repaired(
        &mut self,
        before: &Node,
        agent: Option<Handler>,
        remedy: Option<Remedy>,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let name = &before.name;
        let is_uncordoned = before.unschedulable && truth.node(name).is_some_and(|after| !after.unschedulable);
        let was_ours = before.annotation(RepairRecord::CORDON_ANNOTATION).is_some();
        promise!(4, now, !is_uncordoned || was_ours, "somebody else's cordon is lifted from {name}");

        let Some((agent, remedy)) = agent.zip(remedy) else { return Ok(()) };
        let is_repeat =
            self.applied.iter().any(|it| (&it.node, &it.agent, &it.remedy) == (&before.uid, &agent, &remedy));
        promise!(9, now, !is_repeat, "{remedy:?} takes effect twice on {name}");
        self.applied.push(Applied { node: before.uid.clone(), agent, remedy });
        Ok(())
    }

    /// The agent that a request for this node is made for.
    pub fn agent_of(&self, request: &RepairRequest, node: &Node, truth: &Fleet) -> Option<Handler> {
        let mut agents = self.configs.iter().rev().flat_map(|(_, config)| &config.agents);
        let step_agent: Option<Name> = current_step(node).map(|step| step.agent.name);
        let found = match &request.op {
            RepairOp::RestartPod(pod, _) => {
                agents.find(|it| truth.pod(pod).is_some_and(|pod| is_pod_of(&it.handlers.first, pod)))
            }
            _ => agents.find(|it| Some(&it.name) == step_agent.as_ref()),
        };
        found.map(|agent| agent.handlers.first.clone())
    }
}
