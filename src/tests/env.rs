//! Runs replicas of the real controller against the virtual cluster, and shows the checker all that they do.
//!
//! Normally the replicas compete for a Lease, and their messages cross a network with delays and [`Faults`].
//! On a passive cluster, messages and passes take no time and the Lease never expires, so a test can assert exact
//! times.

mod budgets;
mod changes;
mod network;
mod queries;
mod server;
mod setup;

use std::collections::BTreeMap;

use strum::IntoEnumIterator;

use self::network::{Message, Watch};
pub use self::{
    network::{Faults, Safeguard, refused},
    setup::{config, minutes, seconds, step},
};
use super::{
    checker::{Checker, Observed},
    prelude::*,
};
use crate::{controller::Controller, history::Batch};

/// How often the leader renews the Lease, and each watch confirms that it is current.
const TICK: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(15);
/// How long after a renewal the leader may write.
const CLAIM: Duration = Duration::from_secs(10);
const PASS_TIME: Duration = Duration::from_millis(1);

/// A restarted replica gets a new id, so that it receives no replies that were meant for the old process.
type ReplicaId = u64;

struct Replica {
    controller: Controller,
    observed: Observed,
    watches: BTreeMap<Kind, Watch>,
    last_pass: Time,
    /// How many passes have run at `last_pass`.
    passes_at_once: usize,
}

/// An interceptor sees each request first, and may answer in the API server's place.
type Interceptor = Box<dyn FnMut(&mut Cluster, &Request) -> Option<Reply>>;

pub struct TestEnv {
    pub cluster: Cluster,
    pub faults: Faults,
    pub random: fastrand::Rng,
    pub interceptor: Option<Interceptor>,
    /// Objects that live reads find and watches do not show.
    pub unwatched: Vec<Object>,
    /// The node and the owner of each new pod that a silent watch has shown late.
    pub shown_late: Vec<(Name, Uid)>,
    /// Whether a run stops when the checker finds a broken promise.
    pub checks_promises: bool,
    /// Whether to print everything that happens.
    pub trace: bool,
    /// Each taint that was added (true) or removed, with its node and key.
    pub taints: Vec<(Time, Name, Name, bool)>,
    /// Each pod that was evicted or deleted, as it was just before its removal.
    pub evictions: Vec<(Time, Arc<Pod>)>,
    /// Each restart and repair step that took effect, with its node.
    pub remedies: Vec<(Time, Name, Remedy)>,
    pub requests: Vec<(Time, Request)>,
    pub notices: Vec<Notice>,
    pub attempts: Vec<Attempt>,
    /// The batches of the history that were written.
    pub history: Vec<Batch>,
    /// With this, every write of the history fails.
    pub history_error: Option<String>,
    /// How often the state ConfigMap was written.
    pub saves: usize,
    /// The nodes at the start, for tests to name by index.
    nodes: Vec<Name>,
    config: Arc<Config>,
    checker: Checker,
    has_webhook: bool,
    replicas: BTreeMap<ReplicaId, Replica>,
    /// The holder of the Lease, and its expiry.
    lease: (ReplicaId, Time),
    /// The messages by their time of arrival, and then in the order of sending.
    in_transit: BTreeMap<(Time, u64), Message>,
    serial: u64,
    next_tick: Time,
}

impl TestEnv {
    pub fn new(cluster: Cluster, config: Config, seed: u64) -> Self {
        let (now, config) = (cluster.now(), Arc::new(config));
        let mut nodes: Vec<Name> = cluster.objects().nodes().map(|node| node.name.clone()).collect();
        nodes.sort_by_key(|node| queries::index(node));
        Self {
            faults: Faults::default(),
            random: fastrand::Rng::with_seed(seed),
            interceptor: None,
            unwatched: Vec::new(),
            shown_late: Vec::new(),
            checks_promises: true,
            trace: false,
            taints: Vec::new(),
            evictions: Vec::new(),
            remedies: Vec::new(),
            requests: Vec::new(),
            notices: Vec::new(),
            attempts: Vec::new(),
            history: Vec::new(),
            history_error: None,
            saves: 0,
            nodes,
            next_tick: now,
            checker: Checker::new(config.clone(), now),
            has_webhook: false,
            config,
            cluster,
            replicas: BTreeMap::new(),
            lease: (0, now),
            in_transit: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn now(&self) -> Time {
        self.cluster.now()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn log(&self, text: impl FnOnce() -> String) {
        if self.trace {
            println!("{:9.3} {}", self.now().since(EPOCH).as_secs_f64(), text());
        }
    }

    pub fn replicas(&self) -> usize {
        self.replicas.len()
    }

    pub fn start_replica(&mut self) {
        self.broadcast();
        self.serial += 1;
        let (id, now) = (self.serial, self.now());
        self.log(|| format!("replica {id} starts"));
        let controller = Controller::new(self.config_for_core(), format!("replica-{id}").into(), now);
        let watches = Kind::iter().map(|kind| (kind, Watch::default())).collect();
        let (observed, last_pass) = (Observed::default(), Time::default());
        self.replicas.insert(id, Replica { controller, observed, watches, last_pass, passes_at_once: 0 });
        Kind::iter().for_each(|kind| self.relist(id, kind));
        if let Some(enforcement) = self.enforcement() {
            self.notify(id, Input::Enforcement(enforcement));
        }
        if self.cluster.passive {
            // As in a real election, the replica makes a pass as a standby before it has the Lease.
            self.run(Duration::ZERO);
            self.lease = (id, Time::NEVER);
            self.notify(id, Input::Leading(Some(Time::NEVER)));
        }
    }

    /// Kills the leader, or else any replica. The requests that the replica has sent still arrive.
    pub fn crash(&mut self) {
        if self.replicas.remove(&self.lease.0).is_none() {
            self.replicas.pop_first();
        }
        self.log(|| "a replica crashes".into());
    }

    pub fn restart(&mut self) {
        self.crash();
        self.start_replica();
    }

    pub fn configure(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(Arc::make_mut(&mut self.config));
        self.log(|| format!("configured {:?}", self.config.all_settings()));
        self.checker.configure(self.config.clone(), self.now());
        for id in self.replica_ids() {
            self.notify(id, Input::Configured(self.config_for_core()));
        }
    }

    /// Deletes the state ConfigMap. The checker then stops counting what only that ConfigMap had recorded.
    pub fn delete_state(&mut self) {
        if self.cluster.state.is_some() {
            self.cluster.set_state(None);
        }
        self.checker.forget_ledger();
    }

    pub fn leader(&self) -> Option<&Controller> {
        self.replicas.get(&self.lease.0).map(|replica| &replica.controller)
    }

    /// The leader, for tests in which there must be one.
    pub fn controller(&self) -> &Controller {
        self.leader().expect("a leader")
    }

    pub fn controller_mut(&mut self) -> &mut Controller {
        &mut self.replicas.get_mut(&self.lease.0).expect("a leader").controller
    }

    /// Gives the leader an input that did not come from the cluster.
    pub fn send(&mut self, input: Input) {
        self.notify(self.lease.0, input);
    }

    fn replica_ids(&self) -> Vec<ReplicaId> {
        self.replicas.keys().copied().collect()
    }

    fn notify(&mut self, id: ReplicaId, input: Input) {
        if !matches!(input, Input::Heard(_) | Input::Configured(_) | Input::Leading(_)) {
            self.log(|| format!("{id} receives {}", network::brief(&input)));
        }
        let now = self.now();
        self.checker.observe(&input);
        if let Some(replica) = self.replicas.get_mut(&id) {
            replica.observed.observe(&input, now);
            replica.controller.handle(self.faults.for_core(input), now);
        }
    }

    #[track_caller]
    pub fn run(&mut self, duration: Duration) {
        if let Err(violation) = self.try_run(duration) {
            panic!("{violation}");
        }
    }

    /// Runs until the time has passed or a promise is broken.
    pub fn try_run(&mut self, duration: Duration) -> Result<(), Violation> {
        let end = self.now() + duration;
        let pass_time = if self.cluster.passive { Duration::ZERO } else { PASS_TIME };
        loop {
            self.broadcast();
            let pass = self
                .replicas
                .iter()
                .map(|(id, one)| (one.controller.next_sync().max(one.last_pass + pass_time), *id))
                .min();
            let message = self.in_transit.keys().next().map(|(at, _)| *at);
            let wakes = [pass.map(|(at, _)| at), message, self.cluster.next_timer()];
            let next = wakes.into_iter().flatten().fold(self.next_tick, Time::min).max(self.now());
            self.cluster.advance(next.min(end));
            if next > end {
                return Ok(());
            }
            self.broadcast();
            if message.is_some_and(|at| at <= next) {
                self.in_transit.pop_first().map_or(Ok(()), |(_, message)| self.deliver(message))?;
            } else if self.next_tick <= next {
                self.tick();
            } else if let Some((_, id)) = pass.filter(|(at, _)| *at <= next) {
                self.pass(id)?;
            }
        }
    }

    fn tick(&mut self) {
        let now = self.now();
        if now < self.faults.disconnected_until {
            self.next_tick = self.faults.disconnected_until;
            return;
        }
        self.next_tick = now + TICK;
        for id in self.replica_ids() {
            self.send_heartbeats(id);
            let (holder, expires) = self.lease;
            let hangs = id == holder && now < self.faults.renewals_hang_until;
            if !hangs && !self.cluster.passive && (id == holder || now >= expires) {
                if id != holder {
                    self.log(|| format!("replica {id} leads"));
                    self.faults.renewals_hang_until = now;
                }
                self.lease = (id, now + LEASE);
                self.notify(id, Input::Leading(Some(now + CLAIM)));
            }
        }
    }

    fn pass(&mut self, id: ReplicaId) -> Result<(), Violation> {
        let now = self.now();
        let Some(replica) = self.replicas.get_mut(&id) else { return Ok(()) };
        replica.passes_at_once = if replica.last_pass == now { replica.passes_at_once + 1 } else { 1 };
        replica.last_pass = now;
        assert!(replica.passes_at_once < 200, "the core does not settle");
        let effects = replica.controller.sync(now);
        let verdict = self.checker.sent(&mut replica.observed, &effects.requests, self.cluster.objects(), now);
        effects.notices.iter().for_each(|notice| self.log(|| format!("{id} notes {notice:?}")));
        self.notices.extend(effects.notices);
        self.attempts.extend(effects.attempts);
        for request in effects.requests {
            self.log(|| format!("{id} sends {request:?}"));
            self.requests.push((now, request.clone()));
            self.transmit(Message::Request(id, request, now));
        }
        if let Some(batch) = effects.history {
            self.history.extend(self.history_error.is_none().then_some(batch));
            self.notify(id, Input::Recorded(self.history_error.clone().map_or(Ok(()), Err)));
        }
        if let Some(save) = effects.save {
            self.log(|| format!("{id} saves {:?} on {:?}", save.ledger, save.version));
            self.transmit(Message::Save(id, Box::new(save)));
        }
        self.enforce(verdict)
    }

    fn enforce(&self, verdict: Result<(), Violation>) -> Result<(), Violation> {
        if self.checks_promises { verdict } else { Ok(()) }
    }
}
