//! Carries out what the stages have planned. Each plan has a [`Mode`], and this is the only place that chooses by it
//! between acting and simulating.

use std::collections::BTreeMap;

use super::Pipeline;
use crate::{
    action::{Drainer, TaintEdit},
    eviction::{Candidate, Context, InFlight, PodStatuses, Removal, Room},
    model::{Action, Mode, Node, Pod, PodProgress, Uid},
    node::{NodeFit, NodeState},
    pass::{Outbox, Pass, WriteResult},
    policy::Turn,
};

impl Pipeline {
    pub(super) fn write_taints(&mut self, edits: Vec<TaintEdit>, pass: Pass<'_>, outbox: &mut Outbox) {
        for edit in edits {
            if edit.mode == Mode::Live {
                self.tainter.writer.send(edit, pass, outbox);
            } else if let Some(node) = self.nodes.get_mut(&edit.node) {
                edit.announce(WriteResult::DryRun, outbox);
                let dry_run = node.dry_run.get_or_insert_default();
                edit.items.iter().for_each(|item| dry_run.simulate(edit.op, edit.target, &item.taint));
                self.nodes.assess(&edit.node, pass);
            }
        }
    }

    pub(super) fn start_drains(&mut self, turns: &[Turn], pass: Pass<'_>, outbox: &mut Outbox) {
        for turn in turns {
            if let Some(node) = self.nodes.get_mut(&turn.node) {
                self.drainer.start(turn, node, pass.now, outbox);
            }
        }
    }

    /// A live turn shows in the agent's phase, from which the repairer takes it.
    pub(super) fn restart_and_repair(
        &mut self,
        turns: &[(Action, Turn)],
        may_send: bool,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        for (action, turn) in turns.iter().filter(|(_, turn)| turn.mode.is_dry_run()) {
            if let Some(node) = self.nodes.get_mut(&turn.node) {
                self.repairer.rehearse(*action, turn, node, pass, outbox);
                self.nodes.assess(&turn.node, pass);
            }
        }
        if may_send {
            self.repairer.send(&self.nodes, pass, outbox);
        }
    }

    /// Returns the candidates that may go now, and why each of the others waits. The live ones are admitted first,
    /// and a dry run gets the room that they leave.
    pub(super) fn admit(
        &mut self,
        mut candidates: BTreeMap<Uid, Candidate>,
        mut in_flight: InFlight,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) -> (Vec<Candidate>, PodStatuses) {
        self.scales.expire(pass.now);
        self.promises.update(|pod| self.evictor.is_sent(pod), pass);
        let is_healthy = |node: &Node| self.nodes.is_healthy(node, pass.config);
        let (mut fit, mut room) = (NodeFit::new(&self.nodes, pass), Room::new(pass.fleet, &is_healthy));
        self.promises.iter().for_each(|promise| room.promise(&promise.pod, promise.policy));
        let (mut all_admitted, mut all_waiting) = (Vec::new(), Vec::new());
        for (mode, arbiter) in [(Mode::Live, &mut self.arbiter), (Mode::DryRun, &mut self.dry_run_arbiter)] {
            let context = Context {
                in_flight: &in_flight,
                budgets: &self.budgets,
                scales: &mut self.scales,
                fits_elsewhere: &mut |pod| fit.fits_elsewhere(pod),
                lookups: &mut self.lookups,
                room: &mut room,
                promises: &self.promises,
                placeholders: &mut self.placeholders,
                is_live: mode == Mode::Live,
            };
            let in_mode = candidates.extract_if(.., |_, candidate| candidate.mode == mode).collect();
            let (admitted, waiting) = arbiter.admit(in_mode, context, pass, outbox);
            in_flight.sent.extend(in_flight.simulated.drain(..).chain(admitted.iter().map(|it| it.pod.clone())));
            all_admitted.extend(admitted);
            all_waiting.push(waiting);
        }
        (all_admitted, PodStatuses::merge(all_waiting))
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
        // A drain stops if the pods that it evicts come back. Only a real eviction can show that.
        for Candidate { pod, .. } in admitted.iter().filter(|it| it.mode == Mode::Live && it.agents().next().is_some())
        {
            if let Some(node) = self.node_of(pod) {
                node.replacements.note_eviction(pod, pass.fleet.pods_on(&node.name), pass.fleet);
            }
        }
        let is_removed =
            |it: &&Candidate| it.mode == Mode::Live && removals.iter().any(|removal| removal.pod.uid == it.pod.uid);
        admitted.iter().filter(is_removed).for_each(|it| self.promises.add(&it.pod, it.room, pass));
        let mut simulated = PodStatuses::default();
        for removal in escalations.into_iter().chain(removals) {
            if removal.mode == Mode::Live {
                self.evictor.send(removal, outbox);
            } else {
                self.simulate_removal(&removal, pass, outbox);
                simulated.set(&removal.pod, PodProgress::DryRun);
            }
        }
        simulated
    }

    /// Asks for what the waiting pods need before they can go: their claims, and their placeholders.
    pub(super) fn prepare_moves(&mut self, reserving: &[Uid], may_send: bool, pass: Pass<'_>, outbox: &mut Outbox) {
        Drainer::look_ahead(&self.nodes, &mut self.lookups, pass);
        self.lookups.send(may_send, pass.now, outbox);
        let is_healthy = |node: &Node| self.nodes.is_healthy(node, pass.config);
        self.placeholders.sync(reserving, &self.promises, &is_healthy, may_send, pass, outbox);
    }

    /// The pod counts as gone from then on, so that it is reported once and its drain goes on to the next.
    fn simulate_removal(&mut self, removal: &Removal, pass: Pass<'_>, outbox: &mut Outbox) {
        let pod = &removal.pod;
        removal.announce(WriteResult::DryRun, outbox);
        self.evictor.assume_removed(&pod.uid, pass.now + pass.config.sync_period);
        self.dry_run_arbiter.note_removal(pod, pass);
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
