//! What lies between a replica and the cluster, and all that can go wrong there.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use super::{Life, Rig};
use crate::{
    config::{Config, Share},
    controller::{Input, SaveState, Saved},
    model::{Change, Fleet, Kind, Object, Pod, Reason, RequestError, Time},
    pass::{Outcome, REPLY_DEADLINE, RemovePod, Reply, Request},
    sim::{
        checker::{LiveRead, Violation, marks},
        cluster::Entry,
    },
};

/// Chances are from 0 to 1, for each request.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// The longest that a request or a reply travels.
    pub latency: Duration,
    /// The longest that a watch's event travels.
    pub lag: Duration,
    /// The most that a node's clock is wrong, either way.
    pub skew: Duration,
    pub refusal: f64,
    pub lost_request: f64,
    pub lost_reply: f64,
    /// The connection is reset, before or after the server has acted, and the replica learns so at once.
    pub reset: f64,
    /// Another writer changes the object just before the request arrives.
    pub race: f64,
    pub crash_after_write: f64,
    /// Each eviction is answered at the last moment.
    pub slow_kill_replies: bool,
    pub state_unwritable_until: Time,
    pub renewals_hang_until: Time,
    /// Until then every request is reset, the Lease is not renewed, and the watches are down.
    pub disconnected_until: Time,
    pub sabotage: Option<Sabotage>,
}

/// Takes one safeguard away from the controller, from outside, to show that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// It is given thresholds that nothing can exceed.
    Brake,
    /// Its evictions lose their UID on the way.
    UidPrecondition,
    /// Its live reads are answered from its own cache.
    Recheck,
}

pub enum Letter {
    Input(Life, Box<Input>),
    /// With the time that it was sent.
    Request(Life, Request, Time),
    Save(Life, Box<SaveState>),
    /// Reaches the checker with the reply to a live read.
    Witness(Life, Box<LiveRead>),
}

#[derive(Default)]
pub struct Watch {
    /// When its last event arrives; events keep their order.
    busy_until: Time,
    /// When a silence ends, and the events that it has held back.
    silence: Option<(Time, Vec<Entry>)>,
}

pub fn refused(reason: Reason, detail: &str) -> Outcome {
    let retry_after = (reason == RequestError::Throttled.into()).then_some(Duration::from_secs(2));
    Outcome::Refused { refusal: reason.because(detail), retry_after }
}

fn answer(request: Request, outcome: Outcome) -> Reply {
    match request {
        Request::SetTaints(write) => Reply::SetTaints(write, outcome),
        Request::Recheck(read) => Reply::Recheck(read, Err(outcome)),
        Request::RemovePod(kill) => Reply::RemovePod(kill, outcome),
        Request::ReadScale(read) => Reply::ReadScale(read, Err(outcome)),
        Request::ReadJobPod(read) => Reply::ReadJobPod(read, Err(outcome)),
        Request::WriteJob(write) => Reply::WriteJob(write, outcome),
        Request::WriteBudget(write) => Reply::WriteBudget(write, outcome),
        Request::ReadReserved(read) => Reply::ReadReserved(read, Err(outcome)),
    }
}

fn kind_of(entry: &Entry) -> Kind {
    let object = match entry {
        Entry::State(_) => return Kind::State,
        Entry::Changed(Change::Listing(kind) | Change::Listed(kind)) => return *kind,
        Entry::Changed(Change::Put(object) | Change::Delete(object)) => object,
    };
    match object {
        Object::Node(_) => Kind::Node,
        Object::Pod(_) => Kind::Pod,
        Object::DaemonSet(_) => Kind::DaemonSet,
        Object::DisruptionBudget(_) => Kind::PodDisruptionBudget,
        Object::CustomNodeResource(_) => Kind::CustomNodeResource,
        Object::MigrationJob(_) => Kind::PodMigrationJob,
        Object::UnavailableBudget(_) => Kind::PodUnavailableBudget,
        Object::Workload(_) => unreachable!("no test changes a workload, and lists are sent by kind"),
    }
}

/// An input in one line of a trace.
pub fn brief(input: &Input) -> String {
    match input {
        Input::Watched(change @ (Change::Put(Object::Pod(pod)) | Change::Delete(Object::Pod(pod)))) => {
            let Pod { name, uid, node, ready, ready_changed, deletion, .. } = pod;
            let verb = if matches!(change, Change::Put(_)) { "put" } else { "delete" };
            format!("{verb} pod {name} {uid} on {node:?} ready={ready} since {ready_changed:?} {deletion:?}")
        }
        Input::Watched(change) => format!("{change:?}"),
        Input::State(state) => format!("state {:?}", state.as_ref().map(|state| (state.version, &state.controls))),
        Input::Saved(saved) => format!("{saved:?}"),
        Input::Reply(Reply::Recheck(read, found)) => format!("read {}: {:?}", read.id, found.as_ref().map(Vec::len)),
        Input::Reply(reply) => format!("{reply:?}"),
        _ => String::new(),
    }
}

impl Rig {
    fn chance(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    /// Decides whether a request is reset before the server sees it, and whether its reply is.
    fn resets(&mut self) -> (bool, bool) {
        let before = self.now() < self.faults.disconnected_until || self.chance(self.faults.reset / 2.0);
        (before, before || self.chance(self.faults.reset / 2.0))
    }

    /// Mostly short, now and then close to `most`.
    fn delay(&mut self, most: Duration) -> Duration {
        Duration::from_millis(1) + most.mul_f64(self.random.f64().powi(3))
    }

    fn post(&mut self, at: Time, letter: Letter) {
        self.serial += 1;
        self.mail.insert((at, self.serial), letter);
    }

    pub(super) fn send(&mut self, letter: Letter) {
        let at = self.now() + self.delay(self.faults.latency);
        self.post(at, letter);
    }

    pub(super) fn config_for_core(&self) -> Arc<Config> {
        let mut config = Config::clone(&self.config);
        if self.faults.sabotage == Some(Sabotage::Brake) {
            config.taint.disruption_threshold = Share::percent(100);
            config.evict.disruption_threshold = Share::percent(100);
        }
        config.into()
    }

    /// Moves the timestamps that a node wrote by its clock's error.
    fn skew(&self, object: &mut Object) {
        let shift = |node: &str, time: &mut Option<Time>| {
            let mut hasher = DefaultHasher::new();
            node.hash(&mut hasher);
            *time = time.map(|time| time - self.faults.skew + self.faults.skew * (hasher.finish() % 3) as u32);
        };
        match object {
            Object::Pod(Pod { node: Some(node), ready_changed, .. }) => shift(node, ready_changed),
            Object::Node(node) => node.conditions.iter_mut().for_each(|one| shift(&node.name, &mut one.since)),
            _ => {}
        }
    }

    fn watch(&mut self, life: Life, kind: Kind) -> Option<&mut Watch> {
        self.replicas.get_mut(&life)?.watches.get_mut(&kind)
    }

    fn stream(&mut self, life: Life, kind: Kind, mut input: Input) {
        if let Input::Watched(Change::Put(object) | Change::Delete(object)) = &mut input {
            self.skew(object);
        }
        let earliest = self.now().max(self.faults.disconnected_until) + self.delay(self.faults.lag);
        let Some(watch) = self.watch(life, kind) else { return };
        watch.busy_until = watch.busy_until.max(earliest);
        let at = watch.busy_until;
        self.post(at, Letter::Input(life, Box::new(input)));
    }

    pub(super) fn broadcast(&mut self) {
        for entry in self.cluster.take_journal() {
            let kind = kind_of(&entry);
            for life in self.lives() {
                match self.watch(life, kind).and_then(|watch| watch.silence.as_mut()) {
                    Some((_, held)) => held.push(entry.clone()),
                    None => self.stream(life, kind, entry.clone().into()),
                }
            }
        }
    }

    pub(super) fn relist(&mut self, life: Life, kind: Kind) {
        for entry in self.cluster.list(kind).collect::<Vec<_>>() {
            self.stream(life, kind, entry.into());
        }
    }

    /// The leader's watch of this kind says nothing for a while. Then it catches up, or lists again.
    pub fn silence(&mut self, kind: Kind, duration: Duration) {
        self.broadcast();
        let (life, until) = (self.lease.0, self.now() + duration);
        if let Some(watch) = self.watch(life, kind) {
            watch.silence.get_or_insert((until, Vec::new()));
        }
    }

    pub(super) fn tend_watches(&mut self, life: Life) {
        let now = self.now();
        for kind in <Kind as strum::IntoEnumIterator>::iter() {
            let Some(watch) = self.watch(life, kind) else { return };
            match watch.silence.take_if(|(until, _)| *until <= now) {
                None if watch.silence.is_some() => {}
                None if watch.busy_until < now => self.tell(life, Input::Heard(kind)),
                None => self.stream(life, kind, Input::Heard(kind)),
                Some(_) if self.random.bool() => self.relist(life, kind),
                Some((_, held)) => held.into_iter().for_each(|entry| self.stream(life, kind, entry.into())),
            }
        }
    }

    pub(super) fn deliver(&mut self, letter: Letter) -> Result<(), Violation> {
        match letter {
            Letter::Input(life, input) => self.tell(life, *input),
            Letter::Witness(life, read) => {
                self.replicas.get_mut(&life).into_iter().for_each(|one| one.told.witness(&read))
            }
            Letter::Save(life, save) => self.answer_save(life, *save),
            Letter::Request(life, request, sent) => return self.answer_request(life, request, sent),
        }
        Ok(())
    }

    fn answer_save(&mut self, life: Life, save: SaveState) {
        let failed = Saved::Failed(RequestError::ApiError.because("no reply"));
        let mut saved = failed.clone();
        let (unsent, unanswered) = self.resets();
        if !unsent && self.now() >= self.faults.state_unwritable_until && !self.chance(self.faults.lost_request) {
            saved = self.cluster.save(save);
            // Saves are frequent, and a crash after each would leave no time for anything else.
            if self.chance(0.25) {
                self.maybe_crash(life);
            }
        }
        let saved = if unanswered || self.chance(self.faults.lost_reply) { failed } else { saved };
        self.send(Letter::Input(life, Box::new(Input::Saved(saved))));
    }

    fn maybe_crash(&mut self, life: Life) {
        if self.chance(self.faults.crash_after_write) && self.replicas.remove(&life).is_some() {
            self.say(|| format!("replica {life} crashes after a write"));
        }
    }

    fn answer_request(&mut self, life: Life, request: Request, sent: Time) -> Result<(), Violation> {
        let silence = answer(request.clone(), Outcome::Unknown("no reply".into()));
        let mut outcome = self.intercept.as_mut().and_then(|intercept| intercept(&mut self.cluster, &request));
        if self.chance(self.faults.refusal) {
            let reasons = [
                RequestError::Throttled.into(),
                RequestError::Forbidden.into(),
                RequestError::WebhookDenied.into(),
                RequestError::ApiError.into(),
            ];
            outcome = self.random.choice(reasons).map(|reason| refused(reason, "by chance"));
        }
        let (mut reply, mut witness) = (None, None);
        let (unsent, unanswered) = self.resets();
        if unsent {
            reply = Some(silence.clone());
        } else if let Some(outcome) = outcome {
            if let Request::RemovePod(kill) = &request {
                self.checker.note_refusal(kill, &outcome);
            }
            reply = Some(answer(request, outcome));
        } else if !self.chance(self.faults.lost_request) {
            if self.chance(self.faults.race) {
                self.race(&request);
            }
            if let Request::Recheck(read) = &request {
                witness = read.node.as_ref().map(|node| LiveRead::new(node, self.cluster.objects(), self.now()));
            }
            reply = Some(self.serve(life, request)?).filter(|_| !self.chance(self.faults.lost_reply));
        }
        if unanswered {
            (reply, witness) = (Some(silence.clone()), None);
        }
        let slow = self.faults.slow_kill_replies && matches!(reply, Some(Reply::RemovePod(..)));
        let at =
            if reply.is_some() && !slow { self.now() + self.delay(self.faults.latency) } else { sent + REPLY_DEADLINE };
        if let Some(read) = witness.filter(|_| reply.is_some()) {
            self.post(at, Letter::Witness(life, Box::new(read)));
        }
        self.post(at, Letter::Input(life, Box::new(Input::Reply(reply.unwrap_or(silence)))));
        Ok(())
    }

    /// The change that is most awkward for this request.
    fn race(&mut self, request: &Request) {
        self.say(|| "another writer gets there first".into());
        match request {
            Request::SetTaints(write) => self.toggle_foreign_taint(&write.node),
            Request::RemovePod(kill) => {
                if let Some(pod) = self.cluster.objects().pod(&kill.pod).cloned() {
                    self.cluster.remove_pod(&pod);
                }
            }
            Request::Recheck(read) => read.node.iter().for_each(|node| self.heal_node(node)),
            _ => {}
        }
    }

    fn serve(&mut self, life: Life, request: Request) -> Result<Reply, Violation> {
        let now = self.now();
        let mut reply = match request {
            Request::SetTaints(write) => {
                let taints = |fleet: &Fleet| marks(fleet, &write.node, write.target).map(|(_, all)| all.to_vec());
                let before = taints(self.cluster.objects()).unwrap_or_default();
                let reply = self.cluster.serve(Request::SetTaints(write.clone()));
                let after = taints(self.cluster.objects()).unwrap_or_default();
                for (from, to, added) in [(&after, &before, false), (&before, &after, true)] {
                    let changed = to.iter().filter(|taint| from.iter().all(|other| other.key != taint.key));
                    self.taints.extend(changed.map(|taint| (now, write.node.clone(), taint.key.clone(), added)));
                }
                self.checker.wrote(&write, &before, &after, now)?;
                self.maybe_crash(life);
                reply
            }
            Request::RemovePod(kill) => self.serve_kill(life, kill)?,
            Request::Recheck(read) if self.faults.sabotage == Some(Sabotage::Recheck) => {
                let cache = self.replicas.get(&life).map(|replica| replica.controller.fleet());
                let found = cache.map(|cache| crate::sim::cluster::read_live(cache, &read));
                Reply::Recheck(read, Ok(found.unwrap_or_default()))
            }
            request => self.cluster.serve(request),
        };
        if let Reply::Recheck(_, Ok(found)) = &mut reply {
            found.iter_mut().for_each(|object| self.skew(object));
        }
        Ok(reply)
    }

    fn serve_kill(&mut self, life: Life, kill: RemovePod) -> Result<Reply, Violation> {
        let victim = self.cluster.objects().pod(&kill.pod).cloned();
        let mut sent = kill.clone();
        if let (Some(victim), Some(Sabotage::UidPrecondition)) = (&victim, self.faults.sabotage) {
            sent.uid = victim.uid.clone();
        }
        let Reply::RemovePod(_, outcome) = self.cluster.serve(Request::RemovePod(sent)) else {
            unreachable!("a kill's reply")
        };
        if let Some(victim) = victim.filter(|victim| victim.deletion.is_none()) {
            self.checker.answered(&kill, &victim, &outcome, self.cluster.objects(), self.cluster.now())?;
            self.evictions.extend((outcome == Outcome::Done).then_some((self.cluster.now(), victim)));
        }
        self.maybe_crash(life);
        Ok(Reply::RemovePod(kill, outcome))
    }
}
