//! Owns the state, and hands each stage's result to the next.
//!
//! The caller feeds it with [`Controller::handle`], calls [`Controller::sync`] at [`Controller::next_sync`],
//! and carries out the [`Effects`]. Time must not go backwards.

mod holds;
mod recorder;
mod report;
mod reporter;
mod store;
mod watch_plan;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use self::{holds::Holds, recorder::EventRecorder, store::Store};
pub use self::{
    report::*,
    store::{SaveState, Saved},
    watch_plan::{Need, WatchPlan},
};
use crate::{
    action::{drain, drain::Drainer, taint::Tainter},
    budget,
    budget::{Budgets, Enforcement},
    config::Config,
    eviction::{arbiter::Arbiter, candidate::EvictionPlan, evictor, evictor::Evictor, jobs, jobs::Jobs},
    model::{Action, Change, Fleet, Kind, Name, Object, Refusal, Time, Touched},
    node,
    node::NodeIndex,
    pass::{Attempt, Notice, Outbox, Pass, Reply, Request},
    policy::{brake::Brake, gate::Gate},
    state::{Ledger, StoredState},
};

#[derive(Clone, Debug)]
pub enum Input {
    Watched(Change),
    /// That watch is current as of now.
    Heard(Kind),
    /// The store of that kind has gone back in time, and the kind is being listed again.
    Rewound(Kind),
    /// That watch has stopped, as [`Controller::watch_plan`] asked.
    Unwatched(Kind),
    Configured(Arc<Config>),
    ConfigRejected(String),
    /// We lead until then; `None` if we do not.
    Leading(Option<Time>),
    /// The state ConfigMap, as its watch shows it.
    State(Option<StoredState>),
    Saved(Saved),
    Reply(Reply),
    /// Where the budget webhook is registered.
    Enforcement(Enforcement),
}

#[derive(Debug, Default)]
pub struct Effects {
    pub requests: Vec<Request>,
    pub notices: Vec<Notice>,
    pub attempts: Vec<Attempt>,
    pub save: Option<SaveState>,
}

pub struct Controller {
    identity: Name,
    config: Arc<Config>,
    config_error: Option<String>,
    fleet: Fleet,
    holds: Holds,
    store: Store,
    nodes: NodeIndex,
    /// In the order of [`Action::ALL`].
    brakes: [Brake; 2],
    tainter: Tainter,
    drainer: Drainer,
    jobs: Jobs,
    arbiter: Arbiter,
    evictor: Evictor,
    budgets: Budgets,
    recorder: EventRecorder,
    outbox: Outbox,
    next_sync: Time,
    /// The first pass with every needed kind listed.
    watching_since: Option<Time>,
    /// Since this replica last became the leader, it has seen that no CustomNodeResource has a taint of ours.
    custom_nodes_clean: bool,
    // What the last pass found, for the report.
    general_holds: Vec<Refusal>,
    queue_holds: BTreeMap<Action, Vec<Refusal>>,
    plan: EvictionPlan,
}

impl Controller {
    pub fn new(config: Arc<Config>, identity: Name, now: Time) -> Self {
        Self {
            identity,
            config,
            config_error: None,
            fleet: Fleet::default(),
            holds: Holds::new(now),
            store: Store::default(),
            nodes: NodeIndex::default(),
            brakes: Action::ALL.map(Brake::new),
            tainter: Tainter::default(),
            drainer: Drainer::default(),
            jobs: Jobs::default(),
            arbiter: Arbiter::default(),
            evictor: Evictor::default(),
            budgets: Budgets::default(),
            recorder: EventRecorder::default(),
            outbox: Outbox::default(),
            next_sync: now,
            watching_since: None,
            custom_nodes_clean: false,
            general_holds: Vec::new(),
            queue_holds: BTreeMap::new(),
            plan: EvictionPlan::default(),
        }
    }

    /// A leader past its cooldown that has seen exactly these objects, and has acted on nothing.
    pub fn survey(config: Arc<Config>, objects: impl IntoIterator<Item = Object>, now: Time) -> Self {
        let mut controller = Self::new(config, Name::default(), now);
        controller.fleet = objects.into_iter().collect();
        Kind::iter().for_each(|kind| controller.holds.listed(kind, &controller.config, now));
        controller.holds.lead(Some(now + Duration::MAX), now);
        controller.holds.skip_cooldown();
        controller.store.assume_owned();
        controller.sync(now);
        controller
    }

    /// One pass. A standby makes it too, held, so that it knows each failure's history when it leads.
    pub fn sync(&mut self, now: Time) -> Effects {
        self.recorder.refill(now, &mut self.outbox);
        let of_our_writes = self.outbox.notices.len();
        self.general_holds = self.holds.update(&self.store, &self.config, now);
        if self.is_synced() {
            self.inherit(now);
            self.decide(now);
        } else {
            self.queue_holds = Action::ALL.map(|action| (action, self.general_holds.clone())).into();
        }
        // Budgets are their owners' to set, so no pause, brake or dry run stops the count.
        let counts = self.is_leader(now) && self.sees_budgets(now);
        self.budgets.throttled = self.holds.is_throttled(now);
        self.budgets.sync(counts, &self.fleet, &mut self.arbiter.scales, now, &mut self.outbox);
        let tokens = self.tainter.queue.wake().into_iter().chain(self.drainer.queue.wake());
        self.next_sync =
            tokens.chain(self.store.retry_at().filter(|at| *at > now)).fold(now + self.config.sync_period, Time::min);

        let save = self.save(now);
        let Outbox { requests, notices, attempts, withheld, .. } = &mut self.outbox;
        if !self.holds.is_leader(now) {
            // The leader says the same. What came of our own last writes is still ours to tell.
            notices.truncate(of_our_writes);
            *withheld = 0;
        }
        Effects { requests: mem::take(requests), notices: mem::take(notices), attempts: mem::take(attempts), save }
    }

    fn decide(&mut self, now: Time) {
        let pass = Pass { config: &self.config, fleet: &self.fleet, now };
        let (nodes, outbox) = (&mut self.nodes, &mut self.outbox);
        let scopes = nodes.advance(self.holds.take_blindness(pass.config, now), pass, outbox);
        for brake in &mut self.brakes {
            brake.update(scopes, &self.store.controls().releases, pass, outbox);
        }
        let gate = Gate::new(&self.general_holds, &self.brakes, self.holds.is_throttled(now), pass.config);
        let may_send = gate.in_charge && !gate.throttled;

        self.tainter.sync(nodes, &gate, pass, outbox);
        let mut plan = self.drainer.sync(nodes, &gate, &self.tainter.writer, pass, outbox);
        self.jobs.demand(&mut plan, &self.evictor, &gate, pass);
        let traffic = self.evictor.screen(&mut plan, may_send, pass, outbox);
        let admitted = self.arbiter.rule(&mut plan, &traffic, nodes, &self.budgets, pass, outbox);
        drain::note_evictions(&admitted, nodes, pass);
        let pretended = self.evictor.advance(&admitted, &mut plan, may_send, pass, outbox);
        evictor::pretend_removed(&pretended, nodes, &mut self.arbiter, pass);
        self.jobs.publish(&mut plan, &self.evictor, may_send, pass, outbox);
        nodes.rest(pass.config, outbox);

        if self.holds.is_leader(now) {
            self.recorder.announce_holds(&self.general_holds, outbox);
            self.recorder.announce_missing_daemon_sets(pass, outbox);
            self.recorder.announce_pods(&plan, outbox);
        }
        self.queue_holds = Action::ALL.map(|action| (action, gate.holds(action).to_vec())).into();
        self.plan = plan;
    }

    /// Takes over what the last leader recorded.
    fn inherit(&mut self, now: Time) {
        let pass = Pass { config: &self.config, fleet: &self.fleet, now };
        // A standby judges health too, and must not end a failure that the leader would not.
        if let Some(ledger) = self.store.ledger().filter(|_| self.watching_since.is_none()) {
            self.nodes.restore_history(ledger, pass);
        }
        let watching_since = *self.watching_since.get_or_insert(now);
        let Some(ledger) = self.holds.is_leader(now).then(|| self.store.take_inheritance()).flatten() else { return };
        self.nodes.restore(ledger, pass);
        self.brakes.iter_mut().for_each(|brake| brake.restore(ledger, watching_since));
        self.drainer.restore(ledger, now);
        self.arbiter.restore(ledger, now);
        self.evictor.restore(ledger, &mut self.arbiter, pass);
    }

    fn save(&mut self, now: Time) -> Option<SaveState> {
        let urgent = self.evictor.has_unrecorded() || self.pause_acknowledged() != self.store.acknowledged_pause();
        // Until the last leader's ledger is taken over, ours would erase it.
        if !(self.is_leader(now) && self.is_synced() && self.store.is_due(urgent, now)) {
            return None;
        }
        let mut ledger = Ledger::default();
        let summary = self.nodes.summary(&self.config);
        summary.save(&mut ledger);
        self.nodes.save(Pass { config: &self.config, fleet: &self.fleet, now }, &mut ledger);
        self.brakes.iter().for_each(|brake| brake.save(now, &mut ledger));
        self.drainer.save(&mut ledger);
        self.arbiter.save(&mut ledger);
        self.evictor.save(&self.fleet, &mut ledger);
        self.store.offer(ledger, self.report_of(&summary, now), self.evictor.admissions(), urgent)
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        let pressing = match input {
            Input::Watched(change) => self.watch(change, now),
            Input::Heard(kind) => {
                self.holds.hear(kind, &self.config, now);
                false
            }
            Input::Rewound(kind) => {
                self.holds.distrust(kind, &self.config);
                if kind == Kind::State {
                    self.store.expect_older_state();
                }
                true
            }
            Input::Unwatched(kind) => {
                self.watch(Change::Listing(kind), now);
                self.watch(Change::Listed(kind), now);
                self.holds.distrust(kind, &self.config);
                self.custom_nodes_clean = true;
                false
            }
            Input::Configured(config) => {
                self.reconfigure(config);
                true
            }
            Input::ConfigRejected(mut error) => {
                error.truncate(error.floor_char_boundary(1000));
                self.config_error = Some(error);
                self.store.touch();
                true
            }
            Input::Leading(until) => {
                let begins = self.holds.lead(until, now);
                if begins {
                    self.store.begin_leadership();
                    self.custom_nodes_clean = false;
                    self.evictor.withdraw_unsent();
                }
                begins
            }
            Input::State(state) => {
                self.holds.listed(Kind::State, &self.config, now);
                self.store.observe(state)
            }
            Input::Saved(saved) => {
                let awaited = self.evictor.has_unrecorded() || !self.store.is_owned();
                let restores = self.store.restores();
                let recorded = self.store.answer(saved, now);
                if self.store.restores() != restores {
                    Kind::iter().for_each(|kind| self.holds.distrust(kind, &self.config));
                }
                recorded.inspect(|admissions| self.evictor.recorded(*admissions));
                awaited || recorded.is_none() || self.pause_acknowledged() != self.store.acknowledged_pause()
            }
            Input::Reply(reply @ (Reply::WriteJob(..) | Reply::ReadJobPod(..))) => {
                self.answer(reply, now);
                self.next_sync = self.next_sync.min(now + jobs::PASS_AFTER_REPLY);
                false
            }
            Input::Reply(reply) => {
                let is_for_budgets = matches!(reply, Reply::WriteBudget(..) | Reply::ReadReserved(..));
                self.answer(reply, now);
                !is_for_budgets
            }
            Input::Enforcement(enforcement) => {
                self.budgets.set_enforcement(enforcement, &self.fleet, now);
                false
            }
        };
        if pressing {
            self.next_sync = self.next_sync.min(now);
        }
    }

    /// Health is judged at once, so that no failure is too short to be seen.
    fn watch(&mut self, change: Change, now: Time) -> bool {
        let was_synced = self.is_synced();
        if let Change::Listed(kind) = change {
            self.holds.listed(kind, &self.config, now);
        }
        self.budgets.observe(&change, &self.fleet, now);
        match self.fleet.apply(change) {
            Touched::Node(name) if self.watching_since.is_some() => {
                self.nodes.assess(&name, Pass { config: &self.config, fleet: &self.fleet, now });
            }
            Touched::Everything => self.nodes.invalidate(),
            Touched::Node(_) | Touched::Nothing => {}
        }
        self.is_synced() && !was_synced
    }

    fn reconfigure(&mut self, config: Arc<Config>) {
        let old = mem::replace(&mut self.config, config);
        self.config_error = None;
        self.store.touch();
        self.nodes.reconfigure(&old, &self.config);
        self.evictor.withdraw_unsent();
        for (index, agent) in self.config.agents.iter().enumerate() {
            let earlier = node::predecessor(&old, &self.config, index).and_then(|index| old.agents.get(index));
            if let Some(earlier) = earlier.filter(|earlier| earlier.name != agent.name) {
                self.brakes.iter_mut().for_each(|brake| brake.rename(&earlier.name, &agent.name));
                self.drainer.rename(&earlier.name, &agent.name);
            }
        }
        if old.dry_run != self.config.dry_run {
            self.tainter.queue.empty();
            self.drainer.queue.empty();
        }
    }

    fn answer(&mut self, reply: Reply, now: Time) {
        if let Some(outcome) = reply.outcome() {
            self.holds.note(outcome, now);
        }
        let (pass, outbox) = (Pass { config: &self.config, fleet: &self.fleet, now }, &mut self.outbox);
        match reply {
            Reply::SetTaints(request, outcome) => self.tainter.answer(&request, &outcome, pass, outbox),
            Reply::Recheck(request, result) => self.evictor.answer_recheck(&request, result, now),
            Reply::RemovePod(request, outcome) => {
                self.evictor.answer_removal(&request, &outcome, &mut self.arbiter, pass, outbox)
            }
            Reply::ReadScale(request, result) => {
                self.arbiter.scales.answer(&request, result, now);
                self.budgets.scale_read(&request, pass.fleet, now);
            }
            Reply::ReadJobPod(request, result) => self.jobs.found(&request, result, now),
            Reply::WriteJob(request, outcome) => self.jobs.answer(&request, &outcome, now, outbox),
            Reply::WriteBudget(request, outcome) => self.budgets.written(request, &outcome, now, outbox),
            Reply::ReadReserved(request, result) => self.budgets.found(&request, result, now),
        }
    }

    fn pause_acknowledged(&self) -> Option<&String> {
        let is_still = !self.tainter.writer.is_adding() && self.evictor.unanswered() == 0;
        self.store.controls().paused.as_ref().filter(|_| is_still)
    }

    /// May be in the past.
    pub fn next_sync(&self) -> Time {
        self.budgets.next_sync().map_or(self.next_sync, |recount| recount.min(self.next_sync))
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// How many nodes each pass looks at.
    #[cfg(test)]
    pub fn awake_nodes(&self) -> usize {
        self.nodes.awake().count()
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// Whether every needed kind has been listed. It stays true: a kind that is missing later is a hold.
    pub fn is_synced(&self) -> bool {
        self.watching_since.is_some() || self.holds.has_listed_all(&self.config)
    }

    /// Whether everything that budgets are counted from is listed and current.
    pub fn sees_budgets(&self, now: Time) -> bool {
        !self.holds.stale(&self.config, now).iter().any(|kind| budget::INPUTS.contains(kind))
    }

    pub fn is_leader(&self, now: Time) -> bool {
        self.holds.is_leader(now)
    }

    pub fn watch_ages(&self, now: Time) -> Vec<(Kind, Duration)> {
        self.holds.ages(&self.config, now).collect()
    }
}
