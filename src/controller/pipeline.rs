//! The stages of a sync pass, in the order in which a failure meets them.

mod execute;
mod ledger;

use std::mem;

use smart_default::SmartDefault;

use super::{recorder::announce_resets, relapses::Relapses};
use crate::{
    action::{Drainer, Repairer, Tainter},
    budget::{Budgets, scale::Scales},
    config::Config,
    eviction::{Arbiter, Candidate, Evictor, Jobs, Lookups, Placeholders, PodStatuses, Promises},
    model::{Action, Node, Time},
    node,
    node::NodeIndex,
    pass::{Outbox, Pass, Reply},
    policy::{Brake, BrakesOn, Caps, Holds, Policy, Queue, Restrictions},
    state::PoolRenames,
};

#[derive(SmartDefault)]
pub struct Pipeline {
    pub nodes: NodeIndex,
    /// In the order of [`Action::ALL`].
    #[default(Action::ALL.map(Brake::new))]
    pub brakes: [Brake; Action::ALL.len()],
    pub tainter: Tainter,
    drainer: Drainer,
    pub repairer: Repairer,
    jobs: Jobs,
    arbiter: Arbiter,
    /// A dry run has an arbiter of its own, so that it delays no real eviction.
    dry_run_arbiter: Arbiter,
    lookups: Lookups,
    promises: Promises,
    pub placeholders: Placeholders,
    pub evictor: Evictor,
    pub budgets: Budgets,
    pub scales: Scales,
    pub relapses: Relapses,
    // What the last pass found, for the report.
    pub policy: Policy,
    pub pod_statuses: PodStatuses,
}

impl Pipeline {
    /// One pass. Each stage returns a value for the next, and changes only itself and the nodes' states. The reply to a
    /// request comes back through [`Self::answer`], for a later pass.
    pub fn run(&mut self, holds: &Holds, pass: Pass<'_>, outbox: &mut Outbox) {
        // Health. The handlers ran as each change arrived, so here only time passes.
        announce_resets(&self.nodes.reset(&holds.resets), outbox);
        let counts = self.nodes.begin_pass(holds.was_stale, pass, outbox);
        self.brakes.iter_mut().for_each(|brake| brake.update(counts, &holds.releases, pass, outbox));
        self.repairer.observe(&self.nodes, holds, pass, outbox);

        // Undo our taints where they are no longer needed. No brake or cap holds this.
        self.tainter.writer.settle(pass, outbox);
        let untaints = self.tainter.plan_removals(&self.nodes, holds, pass);
        self.write_taints(untaints, pass, outbox);

        // The actions on nodes. Each goes through its own queue, which asks the policy for a verdict.
        let mut policy = self.next_policy(holds, pass);
        let taints = self.tainter.plan_additions(&mut self.nodes, &mut policy, pass);
        self.write_taints(taints, pass, outbox);
        let drains = self.drainer.plan(&mut self.nodes, &mut policy, pass);
        self.start_drains(&drains, pass, outbox);
        let remedies = self.repairer.plan(&mut self.nodes, &mut policy, pass);
        self.restart_and_repair(&remedies, holds.may_send(), pass, outbox);

        // The pods that drains and PodMigrationJobs want moved.
        let (for_drains, terminating) = Drainer::demands(&self.nodes, pass);
        let hold_on = |node: Option<&Node>| policy.of(Action::Evict).hold_on(node.map(|node| &node.labels)).cloned();
        let for_jobs = self.jobs.demands(&hold_on, holds.is_in_charge(), &self.evictor, pass);
        let candidates = Candidate::group(for_drains.into_iter().chain(for_jobs));
        let reserving = Placeholders::wanted_by(candidates.values());
        let screened = self.evictor.screen(candidates, holds.may_send(), pass);

        // The arbiter admits the pods whose eviction helps, within its limits. Each is then saved in the ledger, rechecked
        // live, and removed.
        let (admitted, waiting) = self.admit(screened.candidates, screened.in_flight, pass, outbox);
        let (removals, progress) = self.evictor.confirm(&admitted, holds.may_send(), pass);
        let simulated = self.remove_pods(&admitted, screened.escalations, removals, pass, outbox);
        if holds.may_send() {
            self.evictor.recheck(&admitted, pass, outbox);
        }
        self.prepare_moves(&reserving, holds.may_send(), pass, outbox);

        // The results, for the jobs' statuses and the report.
        let statuses = PodStatuses::merge([terminating, screened.statuses, waiting, progress, simulated]);
        let waiting_jobs = self.jobs.publish(&statuses, &self.evictor, holds.may_send(), pass, outbox);
        (self.policy, self.pod_statuses) = (policy, PodStatuses::merge([waiting_jobs, statuses]));
        self.nodes.end_pass(pass.now, outbox);
        self.relapses.update(&holds.resets, pass, outbox);
    }

    /// Gathers what can stand in the way of each action in this pass.
    fn next_policy(&mut self, holds: &Holds, pass: Pass<'_>) -> Policy {
        let Pass { config, now, .. } = pass;
        let braked: Vec<_> = self.brakes.iter().flat_map(Brake::braked_scopes).collect();
        let mut policy = Policy::default();
        for action in config.actions() {
            let total = |mode, level: &_| self.nodes.counts().map_or(0, |counts| counts.total(action, mode, level));
            let (brakes, caps) = (BrakesOn::new(action, &braked, &holds.releases), Caps::new(action, config, total));
            *policy.of_mut(action) = Restrictions::new(action, holds, brakes, caps, config, now);
        }
        self.tainter.restrict(policy.of_mut(Action::Taint), holds, &self.nodes, now);
        self.drainer.spent.count_towards(&mut policy.of_mut(Action::Evict).caps, pass);
        policy.of_mut(Action::Evict).failing_writes = self.tainter.writer.unreliable_taints(now);
        self.repairer.restrict(&mut policy, &self.nodes, holds, pass);

        let earlier = mem::take(&mut self.policy);
        for queue in [&mut self.tainter.queue, &mut self.drainer.queue].into_iter().chain(&mut self.repairer.queues) {
            queue.forget_healed(&self.nodes, &policy, &earlier);
        }
        if policy.differs_from(&earlier) {
            self.nodes.activate_blocked();
        }
        debug_assert!(self.nodes.inactive().all(|it| policy.is_recorded_in(it, pass.now)), "a due node is skipped");
        policy
    }

    /// Hands a reply to the stage that made the request.
    pub fn answer(&mut self, reply: Reply, pass: Pass<'_>, outbox: &mut Outbox) {
        let now = pass.now;
        match reply {
            Reply::SetTaints(request, outcome) => self.tainter.answer(&request, &outcome, pass, outbox),
            Reply::Recheck(request, result) => self.evictor.answer_recheck(&request, result, now),
            Reply::RemovePod(request, outcome) => {
                if let Some(answered) = self.evictor.answer_removal(&request, &outcome, pass, outbox) {
                    self.arbiter.note_answer(&answered.pod, answered.may_be_removed, pass);
                }
            }
            Reply::Repair(request, result) => self.repairer.answer(&request, result, pass, outbox),
            Reply::ReadScale(request, result) => {
                self.scales.answer(&request, result, now);
                self.budgets.scale_read(&request, pass.fleet, now);
            }
            Reply::ReadClaims(request, result) => self.lookups.answer(&request, result.as_ref().err(), now),
            Reply::WritePlaceholder(request, outcome) => self.placeholders.answer(request, &outcome, pass),
            Reply::ReadJobPod(request, result) => self.jobs.answer_read(&request, result, now),
            Reply::WriteJob(request, outcome) => self.jobs.answer_write(&request, &outcome, now, outbox),
            Reply::WriteBudget(request, outcome) => self.budgets.written(request, &outcome, now, outbox),
            Reply::ReadReserved(request, result) => self.budgets.found(&request, result, now),
        }
    }

    pub fn reconfigure(&mut self, old: &Config, new: &Config) {
        let pools = PoolRenames::between(old, new);
        self.nodes.configure(old, new, &pools);
        self.evictor.withdraw_unsent();
        self.repairer.forget_answers();
        self.brakes.iter_mut().for_each(|brake| brake.rename_pools(&pools));
        let mut spent = [&mut self.drainer.spent, &mut self.repairer.spent];
        spent.iter_mut().for_each(|spent| spent.rename_pools(&pools));
        for agent in &new.agents {
            if let Some(earlier) = node::predecessor(agent, old).filter(|earlier| earlier.name != agent.name) {
                self.brakes.iter_mut().for_each(|brake| brake.rename_agent(&earlier.name, &agent.name));
                spent.iter_mut().for_each(|spent| spent.rename_agent(&earlier.name, &agent.name));
            }
        }
    }

    pub fn next_cap_expiry(&self) -> Option<Time> {
        self.drainer.spent.next_expiry().into_iter().chain(self.repairer.spent.next_expiry()).min()
    }

    /// When the next token arrives for a node that the last pass listed.
    pub fn next_token(&self) -> Option<Time> {
        [&self.tainter.queue, &self.drainer.queue]
            .into_iter()
            .chain(&self.repairer.queues)
            .filter_map(Queue::next_token)
            .min()
    }
}
