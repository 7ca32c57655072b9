//! One node's turn in a pass: all that is needed to choose its next request, and what restarts and steps share.

use super::{failures::FailedSteps, progress::Progress};
use crate::{
    eviction::Batch,
    model::{
        Action, Mode, Node, Reason, RepairWait, RequestError,
        repair::{AgentRef, RepairRecord},
    },
    node::{AgentState, NodeState},
    pass::{Cordon, NodeWrite, Pass, PodSearch, RepairOp},
};

pub struct Task<'a> {
    pub node: &'a Node,
    pub state: &'a NodeState,
    pub progress: &'a mut Progress,
    pub failed_steps: &'a FailedSteps,
    /// How many nodes have a restart or a repair under way.
    pub in_repair: usize,
    pub pass: Pass<'a>,
}

impl<'a> Task<'a> {
    pub fn agent(&self, id: &AgentRef) -> Option<&'a AgentState> {
        let alike = self.state.agents.iter().filter(|agent| agent.config.to_ref().is(id));
        alike.max_by_key(|agent| (!agent.record.is_well(), agent.config.name == id.name))
    }

    /// The agent for which the action may start now.
    pub fn agent_with_token(&self, action: Action) -> Option<&'a AgentState> {
        self.state.agents.iter().find(|agent| agent.has_live_token_for(action))
    }

    /// A write of the record after this edit.
    pub fn write(&self, edit: impl FnOnce(&mut RepairRecord)) -> NodeWrite {
        let mut record = self.state.repair.record().clone();
        edit(&mut record);
        NodeWrite { record, ..NodeWrite::default() }
    }

    /// Between steps, drops what concerns failures that have ended, and lifts a cordon that no step is about to need.
    pub fn tidy(&self) -> Option<RepairOp> {
        let repair = &self.state.repair;
        let is_open = |id: &AgentRef| self.agent(id).is_some_and(|agent| !agent.record.is_well());
        let mut write = self.write(|record| {
            record.restarts.retain(|it| is_open(&it.agent) && !it.done_at.is_some_and(|at| repair.is_forgotten(at)));
            record.tried.retain(|it| is_open(&it.agent) && !repair.is_forgotten(it.at));
        });
        // If somebody has uncordoned the node, our note must go too, or it would claim the next person's cordon.
        if repair.has_our_cordon && !(self.node.unschedulable && self.state.agents.iter().any(awaits_further_step)) {
            write.cordon = Cordon::Lift;
        }
        let is_changed = write.record.to_annotation().as_deref() != self.node.annotation(RepairRecord::ANNOTATION);
        (is_changed || write.cordon == Cordon::Lift).then_some(RepairOp::Write(write))
    }

    /// Gives `op` if a fresh live read confirms it, and otherwise asks for that read.
    pub fn after_recheck(&mut self, action: Action, agent: &AgentState, op: RepairOp) -> Option<RepairOp> {
        let (pass, name) = (self.pass, &self.node.name);
        let Some(evidence) = self.progress.take_evidence(agent.id(), pass.now) else {
            let (batch, mut recheck) = Batch::of_agents(&[&agent.config], Some(self.node), pass);
            if action == Action::Repair {
                recheck.searches = vec![PodSearch { namespace: "".into(), consistent: true }];
            }
            self.progress.await_evidence(agent.id(), batch);
            return Some(RepairOp::Recheck(recheck));
        };
        let after_step = action == Action::Repair && agent.remedies.has_tried_step;
        let confirmed = evidence.confirm_failure(name, &agent.config, true, after_step, pass).and_then(|_| {
            let kept = |node: &Node| (node.annotations.clone(), node.unschedulable, node.finalizers.clone());
            let mut workloads = self.state.workloads(&agent.config, Pass { fleet: &evidence.live, ..pass });
            match workloads.next().filter(|_| action == Action::Repair) {
                Some(pod) => Err(RequestError::RecheckFailed.because(format_args!("pod {} is on the node", pod.name))),
                None if evidence.live.node(name).map(kept) == Some(kept(self.node)) => Ok(()),
                None => Err(RequestError::RecheckFailed.because("the node has changed")),
            }
        });
        confirmed.map(|()| op).map_err(|refusal| self.progress.fail(refusal, None, pass.now)).ok()
    }
}

/// Lifting the cordon between two steps could let in pods that would then have to be evicted.
fn awaits_further_step(agent: &AgentState) -> bool {
    use RepairWait::{NoFinalizer, PodBlocksRepair, StepHeld, StepNotSent};
    let reason = agent.blocked.as_ref().map(|(_, refusal)| refusal.reason);
    let is_stuck = matches!(reason, Some(Reason::RepairWait(NoFinalizer | PodBlocksRepair | StepHeld | StepNotSent)));
    let has_next = agent.next_step().is_some() && agent.mode(Action::Repair) == Mode::Live;
    agent.remedies.has_tried_step && agent.record.is_failure() && has_next && !is_stuck
}
