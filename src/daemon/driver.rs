//! The only task that owns the controller. The driver never waits for the API server.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::yield_now,
    time::{Instant, sleep_until, timeout},
};
use tracing::{field::display, info, warn};

use super::{
    clock::Clock,
    configuration::{Configuration, Reading},
    handle::Query,
    metrics::Metrics,
    object_cache::ObjectCache,
    webhook::{self, BudgetNamespaces},
    writes::Writes,
};
use crate::{
    cluster::{Claim, EventSink, state::State, watch::Event},
    controller::{Controller, Effects, Input, WatchPlan},
    model::{Kind, Name},
    pass::{Notice, PlaceholderSettings, Subject},
};

/// How long a stop waits for the answers to writes that are under way.
const SETTLE_DEADLINE: Duration = Duration::from_secs(5);
const HISTORY_DEADLINE: Duration = Duration::from_secs(2);

pub enum Observed {
    Fleet(Input),
    State(Event<ConfigMap>),
}

pub struct Inbox {
    pub observed: mpsc::Receiver<Observed>,
    pub readings: mpsc::Receiver<Reading>,
    pub queries: mpsc::Receiver<Query>,
    pub claim: watch::Receiver<Claim>,
}

pub struct Outputs {
    pub writes: Writes,
    pub events: EventSink,
    pub metrics: Arc<Metrics>,
    pub watch_plan: watch::Sender<WatchPlan>,
    pub budget_namespaces: watch::Sender<BudgetNamespaces>,
    /// Fires once, when every kind has been listed.
    pub synced: Option<oneshot::Sender<()>>,
}

pub struct Driver {
    controller: Controller,
    clock: Clock,
    configuration: Configuration,
    state: ObjectCache<ConfigMap>,
    /// The leadership state that was last logged.
    leading: bool,
    out: Outputs,
}

impl Driver {
    pub fn new(identity: Name, configuration: Configuration, placeholders: PlaceholderSettings, out: Outputs) -> Self {
        let clock = Clock::start();
        let controller = Controller::new(configuration.config.clone(), identity, clock.now());
        let mut driver = Self { controller, clock, configuration, state: ObjectCache::default(), leading: false, out };
        let config = &driver.configuration.config;
        info!(agents = config.agents.len(), dry_run = config.dry_run, "configured");
        driver.configuration.warnings().for_each(|notice| log(&notice));
        driver.apply_configuration();
        driver.handle(Input::Placeholders(placeholders));
        driver
    }

    /// Runs until `stop`, and says whether every write has been answered by then.
    pub async fn run(mut self, mut inbox: Inbox, stop: impl Future<Output = ()>) -> Result<bool> {
        let mut stop = pin!(stop);
        inbox.claim.mark_changed();
        loop {
            tokio::select! {
                () = &mut stop => break,
                () = sleep_until(self.clock.instant_of(self.controller.next_sync())) => {
                    self.catch_up(&mut inbox.observed);
                    // Handling all ready replies first lets one pass serve them all.
                    while let Some(Some(reply)) = self.out.writes.finished().now_or_never() {
                        self.handle(reply?);
                    }
                    if let Some(Some(answer)) = self.out.writes.recorded().now_or_never() {
                        self.handle(answer);
                    }
                    self.sync();
                    // Passes can run back to back, so all waiting queries are answered now. Otherwise each admission
                    // review could wait for a pass of its own.
                    queued(&mut inbox.queries).for_each(|query| query(&mut self.controller, self.clock.now()));
                    // The Lease is renewed on this task, so that a hung driver loses it. Yielding lets a driver that is
                    // merely busy renew it.
                    yield_now().await;
                }
                Some(observed) = inbox.observed.recv() => {
                    self.observe(observed);
                    self.catch_up(&mut inbox.observed);
                }
                Some(reply) = self.out.writes.finished() => self.handle(reply?),
                Some(reading) = inbox.readings.recv() => self.reconfigure(reading),
                Some(query) = inbox.queries.recv() => query(&mut self.controller, self.clock.now()),
                Ok(()) = inbox.claim.changed() => self.claim(*inbox.claim.borrow_and_update()),
            }
        }
        drop(inbox);
        let settled = async {
            while let Some(reply) = self.out.writes.finished().await {
                reply.into_iter().for_each(|reply| self.handle(reply));
            }
        };
        let settled = timeout(SETTLE_DEADLINE, settled).await.is_ok();
        if timeout(HISTORY_DEADLINE, self.finish_history()).await.is_err() {
            warn!("the last entries of the history were not written in time");
        }
        Ok(settled)
    }

    async fn finish_history(&mut self) {
        self.out.writes.recorded().await.into_iter().for_each(|answer| self.handle(answer));
        let effects = self.controller.stop(self.clock.now());
        self.carry_out(effects);
        if let Some(Input::Recorded(Err(error))) = self.out.writes.recorded().await {
            warn!("the last entries of the history cannot be written: {error}");
        }
    }

    fn handle(&mut self, input: Input) {
        self.controller.handle(input, self.clock.now());
    }

    fn catch_up(&mut self, observed: &mut mpsc::Receiver<Observed>) {
        queued(observed).for_each(|each| self.observe(each));
        if let Some(synced) = self.out.synced.take_if(|_| self.controller.is_synced()) {
            let fleet = self.controller.fleet();
            info!(nodes = fleet.nodes().count(), pods = fleet.pods().count(), "synced");
            synced.send(()).ok();
        }
    }

    fn observe(&mut self, observed: Observed) {
        let input = match observed {
            Observed::Fleet(input) => input,
            Observed::State(Event::Heard) => Input::Heard(Kind::State),
            Observed::State(Event::Rewound) => Input::Rewound(Kind::State),
            Observed::State(event) => {
                let Some(map) = self.state.apply(event) else { return };
                let uid = map.as_ref().and_then(|map| map.metadata.uid.as_deref());
                self.out.events.set_state_uid(uid.map(Into::into));
                Input::State(map.as_ref().map(State::parse_stored))
            }
        };
        self.handle(input);
    }

    fn sync(&mut self) {
        self.note_leadership();
        let began = Instant::now();
        let effects = self.controller.sync(self.clock.now());
        self.out.metrics.record_sync(began.elapsed());
        webhook::publish(&self.out.budget_namespaces, &self.controller, self.clock.now());
        let plan = self.controller.watch_plan();
        self.out.watch_plan.send_if_modified(|known| std::mem::replace(known, plan) != plan);
        self.carry_out(effects);
    }

    fn carry_out(&mut self, effects: Effects) {
        effects.history.into_iter().for_each(|batch| self.out.writes.record(batch));
        if let Some(save) = effects.save {
            self.out.writes.save(save, self.configuration.kept.clone());
        }
        effects.requests.into_iter().for_each(|request| self.out.writes.execute(request));
        effects.notices.into_iter().for_each(|notice| self.announce(notice));
        effects.attempts.into_iter().for_each(|attempt| self.out.metrics.attempts().add(attempt));
    }

    fn claim(&mut self, claim: Claim) {
        self.note_leadership();
        self.handle(Input::Leading(claim.map(|until| self.clock.time_of(until))));
        self.note_leadership();
    }

    fn note_leadership(&mut self) {
        let leading = self.controller.is_leader(self.clock.now());
        match (std::mem::replace(&mut self.leading, leading), leading) {
            (false, true) => {
                info!("leading");
                self.configuration.warnings().for_each(|notice| self.out.events.publish(notice));
            }
            (true, false) => warn!("no longer leading: the Lease was not renewed in time"),
            _ => {}
        }
    }

    fn reconfigure(&mut self, reading: Reading) {
        let notices = self.configuration.update(reading);
        if !notices.is_empty() {
            self.apply_configuration();
        }
        // Every replica sees the edit, and one Event is enough.
        for notice in notices {
            if self.leading {
                self.announce(notice.clone());
                self.handle(Input::Noted(notice));
            } else {
                log(&notice);
            }
        }
    }

    fn apply_configuration(&mut self) {
        let config = self.configuration.config.clone();
        self.out.metrics.attempts().configure(&config);
        self.handle(self.configuration.refusal.clone().map_or(Input::Configured(config), Input::ConfigRejected));
    }

    fn announce(&self, notice: Notice) {
        log(&notice);
        self.out.events.publish(notice);
    }
}

/// Yields only the items that are queued now, so that a long list cannot starve the other inputs.
fn queued<T>(receiver: &mut mpsc::Receiver<T>) -> impl Iterator<Item = T> {
    let waiting = receiver.len();
    std::iter::from_fn(|| receiver.try_recv().ok()).take(waiting)
}

fn log(notice: &Notice) {
    let Notice { subject, warning, reason, message } = notice;
    let (mut node, mut pod, mut job, mut budget) = (None, None, None, None);
    match subject {
        Subject::Controller => {}
        Subject::Node { name, .. } => node = Some(display(name)),
        Subject::Pod { name, .. } => pod = Some(display(name)),
        Subject::Job { name, .. } => job = Some(display(name)),
        Subject::Budget { name, .. } => budget = Some(display(name)),
    }
    if *warning {
        warn!(%reason, node, pod, job, budget, "{message}");
    } else {
        info!(%reason, node, pod, job, budget, "{message}");
    }
}
