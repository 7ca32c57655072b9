//! Draws up the part of the report that describes single nodes.

use std::collections::BTreeSet;

use super::{
    AgentOnNode, Controller, NextStep, NodeRepair, NodeReport, PastStep, PodReport, Report, Step, StepUnderWay,
};
use crate::{
    model::{
        Action, Name, Node, NodeWait, ObjectName, Refusal, Time,
        repair::{CurrentStep, Stage, TriedStep},
    },
    node::{AgentState, Health, NodeState, Phase, Presence, Summary},
};

/// A node can run hundreds of pods, and must not fill the report alone.
const MAX_PODS_PER_NODE: usize = 110;

impl Controller {
    /// The report on any node in scope, a healthy one too.
    pub fn explain(&self, node: &str, now: Time) -> Option<NodeReport> {
        let node = self
            .pipeline
            .nodes
            .get(node)
            .filter(|node| node.in_scope || node.has_taint() || node.repair.has_marks())?;
        Some(self.report_with_pods(node, now))
    }

    /// The most urgent nodes that fit in the report, and the number of those that do not.
    pub(super) fn details(&self, summary: &Summary, now: Time) -> (Vec<NodeReport>, usize) {
        let nodes = &self.pipeline.nodes;
        let with_pods: BTreeSet<&Name> =
            self.pipeline.pod_statuses.iter().filter_map(|(pod, _)| pod.node.as_ref()).collect();
        let mut first: Vec<_> = with_pods.iter().filter_map(|name| nodes.get(name)).collect();
        first.retain(|node| node.presence != Presence::Deleting);
        first.sort_by_cached_key(|node| node.urgency());
        let total = summary.troubled + first.iter().filter(|node| !node.is_reported()).count();
        let others = summary.most_urgent.iter().filter(|(.., name)| !with_pods.contains(name));
        let others = others.filter_map(|(.., name)| nodes.get(name)).map(|node| self.node_report(node, now));
        let reports = first.into_iter().map(|node| self.report_with_pods(node, now)).chain(others);
        let mut bytes = 0;
        let fits = |report: &NodeReport| {
            bytes += serde_json::to_vec(report).map_or(0, |json| json.len());
            bytes <= Report::MAX_DETAIL_BYTES
        };
        let details: Vec<_> = reports.take(Report::MAX_NODES).take_while(fits).collect();
        let omitted = total - details.len();
        (details, omitted)
    }

    fn node_report(&self, node: &NodeState, now: Time) -> NodeReport {
        let on_node = |agent: &AgentState| {
            let record = &agent.record;
            Some(AgentOnNode {
                agent: agent.id().clone(),
                status: record.status()?,
                since: record.failing_since.or(record.healthy_since),
                cause: record.cause().cloned(),
                tainted_at: record.tainted_at,
                restarted_at: node.repair.restart_of(agent).filter(|it| it.pod.is_some()).and_then(|it| it.done_at),
                next: self.untaint_step(node, agent, now).or_else(|| self.action_step(node, agent, now)),
            })
        };
        let left = |(pod, why): &(ObjectName, Refusal)| PodReport { pod: pod.clone(), state: why.clone() };
        NodeReport {
            name: node.name.clone(),
            uid: node.uid.clone(),
            zone: node
                .labels
                .get(Node::ZONE_LABEL)
                .map(Name::from)
                .or_else(|| Some(node.domains.first()?.name.clone())),
            pool: node.pool.clone(),
            agents: node.agents.iter().filter_map(on_node).collect(),
            orphans: node.orphans.iter().map(|orphan| orphan.taint.to_string()).collect(),
            orphans_blocked: node
                .orphans
                .first()
                .and_then(|_| self.pipeline.tainter.writer.failed_removal(&node.name, now)),
            real_taints: node.real_taints().iter().map(ToString::to_string).collect(),
            claimed_by: node.claim.map(|claim| claim.system.into()),
            parked: node.presence == Presence::Parked,
            pods: Vec::new(),
            pods_left: node.pods_left.iter().take(MAX_PODS_PER_NODE).map(left).collect(),
            repair: self.repair_report(node),
        }
    }

    fn repair_report(&self, node: &NodeState) -> Option<NodeRepair> {
        let under_way = |current: &CurrentStep| StepUnderWay {
            agent: current.agent.name.clone(),
            step: current.step.clone(),
            stage: current.stage,
            mark: current.mark.to_string(),
            times_out_at: (current.stage == Stage::Running).then(|| current.since + current.timeout),
        };
        let report = NodeRepair {
            cordoned: node.repair.has_our_cordon,
            current: node.repair.current().map(under_way),
            tried: node.repair.tried.iter().map(PastStep::from).collect(),
            error: node.repair.unreadable.as_ref().or(self.pipeline.repairer.last_error(&node.uid)).cloned(),
        };
        (report != NodeRepair::default()).then_some(report)
    }

    fn report_with_pods(&self, node: &NodeState, now: Time) -> NodeReport {
        let pods = self.fleet.pods_on(&node.name).iter().filter_map(|pod| {
            Some(PodReport { pod: pod.name.clone(), state: self.pipeline.pod_statuses.get(&pod.uid)?.clone() })
        });
        let mut pods: Vec<_> = pods.collect();
        pods.sort_by(|a, b| a.pod.cmp(&b.pod));
        pods.truncate(MAX_PODS_PER_NODE);
        NodeReport { pods, ..self.node_report(node, now) }
    }

    /// For an agent that is healthy now, and whose taint is still on the node.
    fn untaint_step(&self, node: &NodeState, agent: &AgentState, now: Time) -> Option<NextStep> {
        let (record, is_real) = (&agent.record, agent.config.find_taint(node.real_taints()).is_some());
        ((record.has_taint || is_real) && record.health == Health::Healthy).then(|| NextStep {
            step: Step::Untaint,
            name: None,
            at: record.recovers_at(&agent.config).or(record.healthy_since).unwrap_or(now),
            blocked: match is_real {
                true => Some(NodeWait::RealTaint.into()),
                false => self.pipeline.tainter.writer.failed_removal(&node.name, now),
            },
            dry_run: agent.mode(Action::Taint).is_dry_run(),
        })
    }

    fn action_step(&self, node: &NodeState, agent: &AgentState, now: Time) -> Option<NextStep> {
        let unblocked = |action, step, at| NextStep {
            step,
            name: None,
            at,
            blocked: None,
            dry_run: agent.mode(action).is_dry_run(),
        };
        let (action, step, at) = match agent.phase() {
            Phase::Idle | Phase::Recovered => return None,
            Phase::Starting { until } => (Action::Taint, Step::Taint, until + agent.config.taint.as_ref()?.after),
            Phase::Failing { taint_at } => (Action::Taint, Step::Taint, taint_at?),
            Phase::Tainted { drain_at } => (Action::Evict, Step::Drain, drain_at?),
            Phase::RestartDue { at } | Phase::Restarting { at } => (Action::Restart, Step::Restart, at),
            Phase::RepairDue { since } | Phase::Repairing { since } => (Action::Repair, Step::Repair, since),
            Phase::DrainDue { since } if agent.pods.active > 0 => (Action::Evict, Step::Drain, since),
            Phase::DrainDue { since } | Phase::Draining { since } => {
                let step = match (agent.has_nothing_to_drain(), node.pods_left.is_empty()) {
                    (false, _) => Step::Draining,
                    (true, true) => Step::Drained,
                    (true, false) => Step::PodsLeft,
                };
                return Some(unblocked(Action::Evict, step, since));
            }
            Phase::StepRunning => {
                let current = node.repair.current()?;
                let next = unblocked(Action::Repair, Step::Repairing, current.since + current.timeout);
                return Some(NextStep { name: Some(current.step.clone()), ..next });
            }
            Phase::NeedsPerson => {
                let last = node.repair.tried.iter().map(|tried| tried.at).max();
                return Some(unblocked(Action::Repair, Step::NeedsPerson, last.unwrap_or(now)));
            }
        };
        // Only the queue knows who waits for a token. For all else the verdict has newer figures than a skipped node.
        let in_queue =
            || agent.blocked.as_ref().map(|(_, why)| why.clone()).filter(|why| why.is(NodeWait::RateLimited));
        // A request that keeps failing is the better answer, also between two of its attempts.
        let failing = || self.pipeline.repairer.last_error(&node.uid).filter(|_| !action.is_basic()).cloned();
        Some(NextStep {
            name: agent.next_step().filter(|_| action == Action::Repair).map(|step| step.name.clone()),
            blocked: self.pipeline.policy.verdict(action, node, agent, now).err().or_else(failing).or_else(in_queue),
            ..unblocked(action, step, at)
        })
    }
}

impl From<&TriedStep> for PastStep {
    fn from(TriedStep { agent, step, at, result, .. }: &TriedStep) -> Self {
        Self { agent: agent.name.clone(), step: step.clone(), at: *at, result: *result }
    }
}
