//! Replicas of the real controller behind a network that tests can spoil, watched by the checker.

mod handles;
mod network;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use self::network::{Letter, Watch};
pub use self::{
    handles::{minutes, seconds},
    network::{Faults, Sabotage, refused},
};
use super::{
    Cluster,
    checker::{Checker, Told, Violation},
};
use crate::{
    config::Config,
    controller::{Controller, Input},
    model::{Kind, Name, Pod, Time},
    pass::{Notice, Outcome, Request},
};

/// How often the Lease is renewed and quiet watches are heard from.
const TICK: Duration = Duration::from_secs(5);
const LEASE: Duration = Duration::from_secs(15);
/// How long after a renewal the leader may write.
const CLAIM: Duration = Duration::from_secs(10);
const PASS_TIME: Duration = Duration::from_millis(1);

/// Tells apart the processes that have run.
type Life = u64;

struct Replica {
    controller: Controller,
    told: Told,
    watches: BTreeMap<Kind, Watch>,
    next_pass: Time,
}

/// Sees each request first, and may answer in the API server's place.
type Intercept = Box<dyn FnMut(&mut Cluster, &Request) -> Option<Outcome>>;

pub struct Rig {
    pub cluster: Cluster,
    pub faults: Faults,
    pub random: fastrand::Rng,
    pub intercept: Option<Intercept>,
    /// Prints everything that happens.
    pub trace: bool,
    /// Each taint that was added (true) or removed, with its node and key.
    pub taints: Vec<(Time, Name, Name, bool)>,
    /// Each pod that was evicted or deleted, as it was just before.
    pub evictions: Vec<(Time, Arc<Pod>)>,
    pub requests: Vec<(Time, Request)>,
    pub notices: Vec<Notice>,
    /// The nodes at the start, for tests to name by index.
    nodes: Vec<Name>,
    config: Arc<Config>,
    checker: Checker,
    replicas: BTreeMap<Life, Replica>,
    lease: (Life, Time),
    mail: BTreeMap<(Time, u64), Letter>,
    serial: u64,
    next_tick: Time,
}

impl Rig {
    pub fn new(cluster: Cluster, config: Config, seed: u64) -> Self {
        let (now, config) = (cluster.now(), Arc::new(config));
        Self {
            faults: Faults::default(),
            random: fastrand::Rng::with_seed(seed),
            intercept: None,
            trace: false,
            taints: Vec::new(),
            evictions: Vec::new(),
            requests: Vec::new(),
            notices: Vec::new(),
            nodes: cluster.objects().nodes().map(|node| node.name.clone()).collect(),
            checker: Checker::new(config.clone(), now),
            config,
            cluster,
            replicas: BTreeMap::new(),
            lease: (0, now),
            mail: BTreeMap::new(),
            serial: 0,
            next_tick: now,
        }
    }

    pub fn now(&self) -> Time {
        self.cluster.now()
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn say(&self, text: impl FnOnce() -> String) {
        if self.trace {
            println!("{:9.3} {}", self.now().since(super::EPOCH).as_secs_f64(), text());
        }
    }

    pub fn replicas(&self) -> usize {
        self.replicas.len()
    }

    pub fn start_replica(&mut self) {
        self.broadcast();
        self.serial += 1;
        let (life, now) = (self.serial, self.now());
        self.say(|| format!("replica {life} starts"));
        let controller = Controller::new(self.config_for_core(), format!("replica-{life}").into(), now);
        let watches = Kind::iter().map(|kind| (kind, Watch::default())).collect();
        self.replicas.insert(life, Replica { controller, told: Told::default(), watches, next_pass: now });
        Kind::iter().for_each(|kind| self.relist(life, kind));
    }

    /// Kills the leader, or else any replica. What it has sent still arrives.
    pub fn crash(&mut self) {
        if self.replicas.remove(&self.lease.0).is_none() {
            self.replicas.pop_first();
        }
        self.say(|| "a replica crashes".into());
    }

    pub fn configure(&mut self, edit: impl FnOnce(&mut Config)) {
        edit(Arc::make_mut(&mut self.config));
        self.say(|| format!("configured {:?}", self.config.all_settings()));
        self.checker.configure(self.config.clone(), self.now());
        for life in self.lives() {
            self.tell(life, Input::Configured(self.config_for_core()));
        }
    }

    /// Deletes the state ConfigMap. What only it remembered may then be forgotten.
    pub fn delete_state(&mut self) {
        self.cluster.delete_state();
        self.checker.forget_ledger();
    }

    pub fn leader(&self) -> Option<&Controller> {
        self.replicas.get(&self.lease.0).map(|replica| &replica.controller)
    }

    fn lives(&self) -> Vec<Life> {
        self.replicas.keys().copied().collect()
    }

    fn tell(&mut self, life: Life, input: Input) {
        if !matches!(input, Input::Heard(_) | Input::Configured(_) | Input::Leading(_)) {
            self.say(|| format!("{life} is told {}", network::brief(&input)));
        }
        let now = self.now();
        if let Some(replica) = self.replicas.get_mut(&life) {
            replica.told.hear(&input, now);
            replica.controller.handle(input, now);
        }
    }

    /// Runs until the time has passed or a promise is broken.
    pub fn try_run(&mut self, duration: Duration) -> Result<(), Violation> {
        let end = self.now() + duration;
        loop {
            self.broadcast();
            let pass =
                self.replicas.iter().map(|(life, one)| (one.controller.next_sync().max(one.next_pass), *life)).min();
            let letter = self.mail.keys().next().map(|(at, _)| *at);
            let wakes = [pass.map(|(at, _)| at), letter, self.cluster.next_timer()];
            let next = wakes.into_iter().flatten().fold(self.next_tick, Time::min).max(self.now());
            self.cluster.advance(next.min(end));
            if next > end {
                return Ok(());
            }
            self.broadcast();
            if letter.is_some_and(|at| at <= next) {
                self.mail.pop_first().map_or(Ok(()), |(_, letter)| self.deliver(letter))?;
            } else if self.next_tick <= next {
                self.tick();
            } else if let Some((_, life)) = pass.filter(|(at, _)| *at <= next) {
                self.pass(life)?;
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
        for life in self.lives() {
            self.tend_watches(life);
            let (holder, expires) = self.lease;
            let hangs = life == holder && now < self.faults.renewals_hang_until;
            if !hangs && (life == holder || now >= expires) {
                if life != holder {
                    self.say(|| format!("replica {life} leads"));
                    self.faults.renewals_hang_until = now;
                }
                self.lease = (life, now + LEASE);
                self.tell(life, Input::Leading(Some(now + CLAIM)));
            }
        }
    }

    fn pass(&mut self, life: Life) -> Result<(), Violation> {
        let now = self.now();
        let Some(replica) = self.replicas.get_mut(&life) else { return Ok(()) };
        replica.next_pass = now + PASS_TIME;
        let effects = replica.controller.sync(now);
        let verdict = self.checker.sent(&mut replica.told, &effects.requests, self.cluster.objects(), now);
        effects.notices.iter().for_each(|notice| self.say(|| format!("{life} notes {notice:?}")));
        self.notices.extend(effects.notices);
        for request in effects.requests {
            self.say(|| format!("{life} sends {request:?}"));
            self.requests.push((now, request.clone()));
            self.send(Letter::Request(life, request, now));
        }
        if let Some(save) = effects.save {
            self.say(|| format!("{life} saves {:?} on {:?}", save.ledger, save.version));
            self.send(Letter::Save(life, Box::new(save)));
        }
        verdict
    }
}
