//! The core's one entry point. It owns all state, runs the [`Pipeline`] in each pass, and draws up the [`Report`].
//!
//! The caller feeds it with [`Controller::handle`], calls [`Controller::sync`] at [`Controller::next_sync`],
//! and carries out the [`Effects`]. Time must not go backwards.

mod holds;
mod journal;
mod node_report;
mod outage;
mod pipeline;
mod recorder;
mod relapses;
mod replay;
mod report;
mod reporter;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod watch_plan;

use std::{mem, sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use self::{holds::HoldTracker, journal::Journal, pipeline::Pipeline, recorder::EventRecorder, store::Store};
pub use self::{
    report::*,
    store::{SaveState, Saved},
    watch_plan::{Need, WatchPlan},
};
use crate::{
    budget::{self, Enforcement},
    config::Config,
    eviction::Jobs,
    history::Batch,
    model::{Action, Change, Claims, Fleet, Gap, Kind, Name, Object, Time, Touched},
    pass::{Attempt, Notice, Outbox, Pass, PlaceholderSettings, Reply, Request, Subject},
    state::{Pause, StoredState},
};

#[derive(Clone, Debug)]
pub enum Input {
    Watched(Change),
    /// That watch is current as of now.
    Heard(Kind),
    /// The objects of that kind have gone back to older versions, as after a restore of etcd, and
    /// the kind is being listed again.
    Rewound(Kind),
    /// That watch has stopped, as [`Controller::watch_plan`] asked.
    Unwatched(Kind),
    Configured(Arc<Config>),
    ConfigRejected(String),
    /// This replica leads until then. `None` means that it does not lead.
    Leading(Option<Time>),
    /// The state ConfigMap, as its watch shows it.
    State(Option<StoredState>),
    Saved(Saved),
    Reply(Reply),
    /// The answer to [`Effects::history`].
    Recorded(Result<(), String>),
    /// Something that the edge has announced, for the history.
    Noted(Notice),
    /// Where the budget webhook is registered.
    Enforcement(Enforcement),
    /// Where placeholders live, and what they run.
    Placeholders(PlaceholderSettings),
}

#[derive(Debug, Default)]
pub struct Effects {
    pub requests: Vec<Request>,
    pub notices: Vec<Notice>,
    pub attempts: Vec<Attempt>,
    pub save: Option<SaveState>,
    pub history: Option<Batch>,
}

pub struct Controller {
    identity: Name,
    config: Arc<Config>,
    config_error: Option<String>,
    fleet: Fleet,
    tracker: HoldTracker,
    store: Store,
    pipeline: Pipeline,
    recorder: EventRecorder,
    journal: Journal,
    outbox: Outbox,
    next_sync: Time,
    /// The time of the first pass with every needed kind listed.
    watching_since: Option<Time>,
    /// Since this replica last became the leader, it has seen that no CustomNodeResource has a taint of ours.
    custom_nodes_clean: bool,
    /// See [`Self::begin_replay`].
    is_replay: bool,
}

impl Controller {
    pub fn new(config: Arc<Config>, identity: Name, now: Time) -> Self {
        let mut pipeline = Pipeline::default();
        pipeline.reconfigure(&config, &config);
        Self {
            identity,
            pipeline,
            config,
            config_error: None,
            fleet: Fleet::default(),
            tracker: HoldTracker::new(now),
            store: Store::default(),
            recorder: EventRecorder::default(),
            journal: Journal::default(),
            outbox: Outbox::default(),
            next_sync: now,
            watching_since: None,
            custom_nodes_clean: false,
            is_replay: false,
        }
    }

    /// Makes one pass. A standby makes passes too, with every action held, so that it knows each failure's history
    /// when it becomes the leader.
    pub fn sync(&mut self, now: Time) -> Effects {
        self.recorder.refill(now, &mut self.outbox);
        let notices_of_replies = self.outbox.notices.len();
        let (holds, is_leader) = (self.tracker.update(&self.store, &self.config, now), self.is_leader(now));
        if self.is_synced() {
            self.inherit(now);
            let pass = Pass { config: &self.config, fleet: &self.fleet, now };
            self.pipeline.run(&holds, pass, &mut self.outbox);
            if is_leader {
                self.recorder.announce(&holds, &self.pipeline.pod_statuses, pass, &mut self.outbox);
            }
        } else {
            Action::ALL
                .into_iter()
                .for_each(|action| self.pipeline.policy.of_mut(action).holds = holds.of(action).collect());
        }
        // A budget belongs to its workload's owner, so no pause, brake or dry run stops its count.
        let counts = is_leader && self.sees_budgets(now);
        let Pipeline { budgets, scales, .. } = &mut self.pipeline;
        budgets.throttled = holds.throttled;
        budgets.sync(counts, &self.fleet, scales, now, &mut self.outbox);
        let sooner = self.pipeline.next_token().into_iter().chain(self.store.retry_at().filter(|at| *at > now));
        self.next_sync = sooner.fold(now + self.config.sync_period, Time::min);

        let save = self.save(now);
        if !is_leader {
            // A standby publishes no Events, except the results of writes that it sent while it was the leader.
            self.outbox.notices.truncate(notices_of_replies);
            self.outbox.withheld = 0;
        }
        let (notices, history) = self.record(self.journal.is_due(now), now);
        let Outbox { requests, attempts, .. } = &mut self.outbox;
        Effects { requests: mem::take(requests), notices, attempts: mem::take(attempts), save, history }
    }

    /// What is left to publish and to record when this replica stops.
    pub fn stop(&mut self, now: Time) -> Effects {
        let (notices, history) = self.record(true, now);
        Effects { notices, history, ..Effects::default() }
    }

    /// Takes the notices out of the outbox, and adds them and the failures to the history.
    fn record(&mut self, flushes: bool, now: Time) -> (Vec<Notice>, Option<Batch>) {
        // A replica that has not seen the whole fleet would report every open failure as ended.
        let writes = self.config.history && self.is_leader(now) && self.watching_since.is_some();
        self.journal.note_failures(self.outbox.failures.drain(..), writes);
        let notices = mem::take(&mut self.outbox.notices);
        let unpublished = mem::take(&mut self.outbox.unpublished);
        let recorded = notices.iter().chain(unpublished.iter().filter(|_| writes));
        recorded.filter(|_| self.config.history).for_each(|notice| self.journal.note(notice, now));
        let Pipeline { nodes, pod_statuses, .. } = &self.pipeline;
        (notices, flushes.then(|| self.journal.flush(nodes, pod_statuses, writes, now)).flatten())
    }

    /// Takes over what the last leader recorded.
    fn inherit(&mut self, now: Time) {
        let pass = Pass { config: &self.config, fleet: &self.fleet, now };
        // A standby tracks health too, and must not end a failure that the leader would keep open.
        if let Some(ledger) = self.store.ledger().filter(|_| self.watching_since.is_none()) {
            self.pipeline.nodes.restore_history(ledger, pass);
        }
        let watching_since = *self.watching_since.get_or_insert(now);
        if let Some(ledger) = self.tracker.is_leader(now).then(|| self.store.take_inheritance()).flatten() {
            self.pipeline.restore(ledger, watching_since, pass);
        }
    }

    fn save(&mut self, now: Time) -> Option<SaveState> {
        if self.is_replay {
            self.assume_saved(now);
            return None;
        }
        let urgent =
            self.pipeline.evictor.has_unrecorded() || self.pause_acknowledged() != self.store.acknowledged_pause();
        // Before this replica is synced it has not taken over the last leader's ledger, and would erase it.
        if !(self.is_leader(now) && self.is_synced() && self.store.is_due(urgent, now)) {
            return None;
        }
        let summary = self.pipeline.nodes.summary();
        let ledger = self.pipeline.save(&summary, Pass { config: &self.config, fleet: &self.fleet, now });
        self.store.offer(ledger, self.report_of(&summary, now), self.pipeline.evictor.admissions(), urgent)
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        let needs_pass = match input {
            Input::Watched(change) => self.watch(change, now),
            Input::Heard(kind) => {
                self.tracker.hear(kind, &self.config, now);
                false
            }
            Input::Rewound(kind) => {
                self.tracker.distrust(kind, &self.config);
                if kind == Kind::State {
                    self.store.expect_older_state();
                }
                true
            }
            Input::Unwatched(kind) => {
                self.watch(Change::Listing(kind), now);
                self.watch(Change::Listed(kind), now);
                self.tracker.distrust(kind, &self.config);
                self.custom_nodes_clean |= kind == Kind::CustomNodeResource;
                self.mark_unlisted(&self.config.clone());
                false
            }
            Input::Configured(config) => {
                self.mark_unlisted(&config);
                self.pipeline.reconfigure(&self.config, &config);
                (self.config, self.config_error) = (config, None);
                self.store.touch();
                true
            }
            Input::ConfigRejected(mut error) => {
                error.truncate(error.floor_char_boundary(1000));
                self.config_error = Some(error);
                self.store.touch();
                true
            }
            Input::Leading(until) => {
                let begins = self.tracker.lead(until, now);
                if begins {
                    self.store.begin_leadership();
                    self.journal.begin_leadership();
                    self.custom_nodes_clean = false;
                    self.pipeline.evictor.withdraw_unsent();
                    self.pipeline.repairer.forget_answers();
                }
                begins
            }
            Input::State(state) => {
                self.tracker.listed(Kind::State, &self.config, now);
                self.store.observe(state)
            }
            Input::Saved(saved) => {
                let awaited = self.pipeline.evictor.has_unrecorded() || !self.store.is_owned();
                let restores = self.store.restores();
                let recorded = self.store.answer(saved, now);
                if self.store.restores() != restores {
                    Kind::iter().for_each(|kind| self.tracker.distrust(kind, &self.config));
                }
                recorded.inspect(|admissions| self.pipeline.evictor.recorded(*admissions));
                awaited || recorded.is_none() || self.pause_acknowledged() != self.store.acknowledged_pause()
            }
            Input::Reply(reply) => return self.answer(reply, now),
            Input::Recorded(result) => {
                if let Some(error) = self.journal.answer(result) {
                    let message = format!("the history cannot be written, which holds no action: {error}");
                    let (subject, reason) = (Subject::Controller, "HistoryUnwritable");
                    self.outbox.notices.push(Notice { subject, warning: true, reason, message });
                }
                false
            }
            Input::Noted(notice) => {
                if self.config.history {
                    self.journal.note(&notice, now);
                }
                false
            }
            Input::Enforcement(enforcement) => {
                self.pipeline.budgets.set_enforcement(enforcement, &self.fleet, now);
                false
            }
            Input::Placeholders(settings) => {
                self.pipeline.placeholders.settings = Arc::new(settings);
                false
            }
        };
        if needs_pass {
            self.next_sync = self.next_sync.min(now);
        }
    }

    /// Until a kind that a handler has begun to read is listed, every node would seem to lack its driver.
    fn mark_unlisted(&mut self, config: &Config) {
        for kind in
            Kind::iter().filter(|kind| kind.is_of_drivers() && config.needs(*kind) && !self.tracker.is_listed(*kind))
        {
            self.fleet.apply(Change::Put(Object::Gap(kind, Gap::NotListed)));
        }
    }

    /// Health is assessed at once, so that no failure is too short to be seen. Returns whether a pass is needed.
    fn watch(&mut self, change: Change, now: Time) -> bool {
        let was_synced = self.is_synced();
        if let Change::Listed(kind) = change {
            self.tracker.listed(kind, &self.config, now);
        }
        self.pipeline.budgets.observe(&change, &self.fleet, now);
        match self.fleet.apply(change) {
            Touched::Node(name) if self.watching_since.is_some() => {
                self.pipeline.nodes.assess(&name, Pass { config: &self.config, fleet: &self.fleet, now });
            }
            Touched::Everything => self.pipeline.nodes.invalidate(),
            Touched::Node(_) | Touched::Nothing => {}
        }
        self.is_synced() && !was_synced
    }

    fn answer(&mut self, reply: Reply, now: Time) {
        let pass_at = match reply {
            Reply::WriteJob(..) | Reply::ReadJobPod(..) => now + Jobs::PASS_AFTER_REPLY,
            // The budgets ask for their own passes.
            Reply::WriteBudget(..) | Reply::ReadReserved(..) => Time::NEVER,
            _ => now,
        };
        self.next_sync = self.next_sync.min(pass_at);
        if let Reply::ReadClaims(read, Ok(bindings)) = &reply
            && let Some(pod) = self.fleet.pod_with_uid(&read.pod, &read.uid)
        {
            self.watch(Change::Put(Object::Pod(pod.with_claims(read.kind, Claims::Read(bindings.clone())))), now);
        }
        reply.outcome().inspect(|outcome| self.tracker.note_throttling(outcome, now));
        self.pipeline.answer(reply, Pass { config: &self.config, fleet: &self.fleet, now }, &mut self.outbox);
    }

    /// The pause annotation, once no request of a paused action is unanswered any more.
    fn pause_acknowledged(&self) -> Option<&String> {
        let controls = self.store.controls();
        let is_busy = |action| match action {
            Action::Taint => self.pipeline.tainter.writer.is_adding(),
            Action::Evict => self.pipeline.evictor.unanswered() > 0,
            Action::Restart | Action::Repair => self.pipeline.repairer.is_sending(action),
        };
        let is_still = |pause: &Pause| !Action::ALL.into_iter().any(|action| pause.holds(action) && is_busy(action));
        controls.paused.as_ref().filter(|_| controls.all_pauses().iter().all(is_still))
    }

    /// When [`Self::sync`] should next be called. The time may be in the past.
    pub fn next_sync(&self) -> Time {
        self.pipeline.budgets.next_sync().map_or(self.next_sync, |recount| recount.min(self.next_sync))
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// Whether every needed kind has been listed. It stays true, because a later loss of a watch is a hold.
    pub fn is_synced(&self) -> bool {
        self.watching_since.is_some() || self.tracker.has_listed_all(&self.config)
    }

    /// Whether everything that budgets are counted from is listed and current.
    pub fn sees_budgets(&self, now: Time) -> bool {
        !self.tracker.stale(&self.config, now).iter().any(|kind| budget::INPUTS.contains(kind))
    }

    pub fn is_leader(&self, now: Time) -> bool {
        self.tracker.is_leader(now)
    }

    pub fn watch_ages(&self, now: Time) -> Vec<(Kind, Duration)> {
        self.tracker.ages(&self.config, now).collect()
    }
}
