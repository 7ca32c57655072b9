//! Carries out what the stages have planned. This is the only place that reads `dryRun` to choose between acting and
//! simulating. It tells the nodes and the arbiter, which must know that a simulated write is not in the cluster.

use super::Pipeline;
use crate::{
    action::TaintEdit,
    config::Config,
    eviction::{Candidate, PodStatuses, Removal},
    model::{Pod, PodProgress, Time},
    node::NodeState,
    pass::{Outbox, Pass, WriteResult},
    policy::Turn,
};

impl Pipeline {
    /// Nothing that one mode has earned or begun carries over to the other.
    pub(super) fn select_mode(&mut self, config: &Config, now: Time) {
        if std::mem::replace(&mut self.dry_run, config.dry_run) != config.dry_run {
            self.nodes.set_dry_run(self.dry_run, now);
            self.queues().0.into_iter().for_each(|queue| queue.bucket.empty());
            self.forget_dry_drains();
        }
    }

    pub(super) fn forget_dry_drains(&mut self) {
        if !self.dry_run {
            self.drainer.forget_dry_runs();
        }
    }

    pub(super) fn write_taints(&mut self, edits: Vec<TaintEdit>, pass: Pass<'_>, outbox: &mut Outbox) {
        for edit in edits {
            if !self.dry_run {
                self.tainter.writer.send(edit, pass, outbox);
            } else if let Some(node) = self.nodes.get_mut(&edit.node) {
                edit.announce(WriteResult::DryRun, outbox);
                let mut taints = node.taints(edit.target, pass);
                edit.apply(&mut taints);
                taints.retain(|taint| pass.config.owns_taint(taint));
                node.dry_run.get_or_insert_default().taints.insert(edit.target, taints);
                self.nodes.assess(&edit.node, pass);
            }
        }
    }

    pub(super) fn start_drains(&mut self, turns: &[Turn], pass: Pass<'_>, outbox: &mut Outbox) {
        for turn in turns {
            if let Some(node) = self.nodes.get_mut(&turn.node) {
                self.drainer.start(turn, node, self.dry_run, pass.now, outbox);
            }
        }
    }

    /// Returns the status of the pods that a dry run would have removed.
    pub(super) fn remove_pods(
        &mut self,
        admitted: &[Candidate],
        escalations: Vec<Removal>,
        removals: Vec<Removal>,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> PodStatuses {
        let mut simulated = PodStatuses::default();
        if self.dry_run {
            for removal in removals {
                self.simulate_removal(&removal, pass, outbox);
                simulated.set(&removal.pod, PodProgress::DryRun);
            }
            return simulated;
        }
        // A drain stops if the pods that it evicts come back. Only a real taint is expected to keep them away.
        for Candidate { pod, .. } in admitted.iter().filter(|candidate| candidate.agents().next().is_some()) {
            if let Some(node) = self.node_of(pod) {
                node.replacements.note_eviction(pod, pass.fleet.pods_on(&node.name), pass.fleet);
            }
        }
        escalations.into_iter().chain(removals).for_each(|removal| self.evictor.send(removal, outbox));
        simulated
    }

    /// The pod counts as gone from then on, so that it is reported once and its drain goes on to the next.
    fn simulate_removal(&mut self, removal: &Removal, pass: Pass<'_>, outbox: &mut Outbox) {
        let pod = &removal.pod;
        removal.announce(WriteResult::DryRun, outbox);
        self.evictor.assume_removed(&pod.uid, pass.now + pass.config.sync_period);
        self.arbiter.note_removal(pod, pass);
        if let Some(node) = self.node_of(pod) {
            node.dry_run.get_or_insert_default().evicted.insert(pod.uid.clone());
            let name = node.name.clone();
            self.nodes.assess(&name, pass);
        }
    }

    fn node_of(&mut self, pod: &Pod) -> Option<&mut NodeState> {
        self.nodes.get_mut(pod.node.as_ref()?)
    }
}
