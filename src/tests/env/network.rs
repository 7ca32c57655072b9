//! The network between the replicas and the cluster, and the faults that tests inject into it.

use std::hash::{DefaultHasher, Hash, Hasher};

use strum::IntoEnumIterator;

use super::ReplicaId;
use crate::{
    controller::{SaveState, Saved},
    sim::cluster::WatchEvent,
    tests::{checker::LiveRead, prelude::*},
};

/// Each `f64` is a probability from 0 to 1 that applies to every request.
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
    /// The same, for only the writes of restarts and repairs.
    pub crash_after_repair_write: f64,
    /// The replica crashes whenever a repair step takes effect.
    pub crash_after_step: bool,
    /// Each eviction is answered at the last moment.
    pub slow_removal_replies: bool,
    pub state_unwritable_until: Time,
    /// Every write of the state ConfigMap fails with this reason.
    pub save_error: Option<Reason>,
    pub no_heartbeat: Option<Kind>,
    pub renewals_hang_until: Time,
    /// Until then every request is reset, the Lease is not renewed, and the watches are down.
    pub disconnected_until: Time,
    pub disabled_safeguard: Option<Safeguard>,
}

/// A safeguard that a test disables from outside the controller, to show that the checker notices.
#[derive(Clone, Copy, Debug)]
pub enum Safeguard {
    /// The controller is given a configuration that this function has loosened.
    Setting(fn(&mut Config)),
    /// Evictions lose their UID precondition on the way.
    UidPrecondition,
    /// Live reads are answered from the controller's own cache.
    Recheck,
    /// The live read before a repair step does not show the workloads' pods.
    RecheckOfWorkloads,
    /// A step's object gets a new name each time that it is sent.
    StableName,
    /// The removal of a step's object or condition is confirmed, and not carried out.
    Undo,
    /// The controller is told that each PodUnavailableBudget can spare all of its pods.
    BudgetBound,
}

impl Faults {
    /// The input as the controller gets it.
    pub(super) fn for_core(&self, mut input: Input) -> Input {
        if let Some(Safeguard::BudgetBound) = self.disabled_safeguard
            && let Input::Watched(Change::Put(Object::UnavailableBudget(budget))) = &mut input
            && let Ok(rule) = &mut budget.rule
        {
            rule.bound = BudgetBound::MinAvailable(PodAmount::Count(0));
        }
        input
    }
}

pub enum Message {
    Input(ReplicaId, Box<Input>),
    /// The time is when the replica sent the request.
    Request(ReplicaId, Request, Time),
    Save(ReplicaId, Box<SaveState>),
    /// What a live read should have found. The checker gets this when the replica gets the reply.
    LiveRead(ReplicaId, Box<LiveRead>),
}

#[derive(Default)]
pub struct Watch {
    /// When the last event arrives. Later events wait for it, because a watch keeps their order.
    busy_until: Time,
    /// When a silence ends, and the events that it has held back.
    silence: Option<(Time, Vec<WatchEvent>)>,
}

pub fn refused(refusal: impl Into<Refusal>) -> Outcome {
    let refusal = refusal.into();
    let retry_after = refusal.is(RequestError::Throttled).then_some(Duration::from_secs(2));
    Outcome::Refused { refusal, retry_after }
}

fn recheck_in(request: &Request) -> Option<&Recheck> {
    match request {
        Request::Recheck(read) => Some(read),
        Request::Repair(it) => {
            if let RepairOp::Recheck(read) = &it.op {
                Some(read)
            } else {
                None
            }
        }
        _ => None,
    }
}

fn kind_of(event: &WatchEvent) -> Kind {
    let object = match event {
        WatchEvent::State(_) => return Kind::State,
        WatchEvent::Changed(Change::Listing(kind) | Change::Listed(kind)) => return *kind,
        WatchEvent::Changed(Change::Put(object) | Change::Delete(object)) => object,
    };
    match object {
        Object::Node(_) => Kind::Node,
        Object::Pod(_) => Kind::Pod,
        Object::DaemonSet(_) => Kind::DaemonSet,
        Object::DisruptionBudget(_) => Kind::PodDisruptionBudget,
        Object::CustomNodeResource(_) => Kind::CustomNodeResource,
        Object::CsiNode(_) => Kind::CsiNode,
        Object::ResourceSlice(_) => Kind::ResourceSlice,
        Object::Gap(kind, _) => *kind,
        Object::MigrationJob(_) => Kind::PodMigrationJob,
        Object::UnavailableBudget(_) => Kind::PodUnavailableBudget,
        Object::Workload(workload) => {
            Kind::iter().find(|kind| <&str>::from(*kind) == &*workload.identity.kind).expect("a watched kind")
        }
    }
}

/// Describes an input in one line of a trace.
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
        Input::Reply(Reply::Repair(_, Ok(RepairAnswer::Objects(found)))) => {
            format!("read for a repair: {}", found.len())
        }
        Input::Reply(reply) => format!("{reply:?}"),
        _ => String::new(),
    }
}

impl TestEnv {
    fn chance(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    /// Decides whether a request is reset before the server sees it, and whether its reply is.
    fn resets(&mut self) -> (bool, bool) {
        let before = self.now() < self.faults.disconnected_until || self.chance(self.faults.reset / 2.0);
        (before, before || self.chance(self.faults.reset / 2.0))
    }

    /// A random delay that is usually short, and now and then close to `most`.
    fn delay(&mut self, most: Duration) -> Duration {
        if self.cluster.passive {
            return Duration::ZERO;
        }
        Duration::from_millis(1) + most.mul_f64(self.random.f64().powi(3))
    }

    fn post(&mut self, at: Time, message: Message) {
        self.serial += 1;
        self.in_transit.insert((at, self.serial), message);
    }

    pub(super) fn transmit(&mut self, message: Message) {
        let at = self.now() + self.delay(self.faults.latency);
        self.post(at, message);
    }

    pub(super) fn config_for_core(&self) -> Arc<Config> {
        let mut config = Config::clone(&self.config);
        if let Some(Safeguard::Setting(loosen)) = self.faults.disabled_safeguard {
            loosen(&mut config);
        }
        config.into()
    }

    /// Moves the timestamps that a node wrote by its clock's error.
    pub(super) fn skew(&self, object: &mut Object) {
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

    fn watch(&mut self, id: ReplicaId, kind: Kind) -> Option<&mut Watch> {
        self.replicas.get_mut(&id)?.watches.get_mut(&kind)
    }

    fn stream(&mut self, id: ReplicaId, kind: Kind, mut input: Input) {
        if let Input::Watched(Change::Put(object) | Change::Delete(object)) = &mut input {
            self.skew(object);
        }
        if self.cluster.passive {
            return self.notify(id, input);
        }
        let earliest = self.now().max(self.faults.disconnected_until) + self.delay(self.faults.lag);
        let Some(watch) = self.watch(id, kind) else { return };
        watch.busy_until = watch.busy_until.max(earliest);
        let at = watch.busy_until;
        self.post(at, Message::Input(id, Box::new(input)));
    }

    pub(super) fn broadcast(&mut self) {
        for event in self.cluster.take_events() {
            let kind = kind_of(&event);
            if let WatchEvent::Changed(change) = &event {
                self.checker.note_change(change, self.cluster.now());
            }
            for id in self.replica_ids() {
                match self.watch(id, kind).and_then(|watch| watch.silence.as_mut()) {
                    Some((_, held)) => {
                        held.push(event.clone());
                        if let WatchEvent::Changed(Change::Put(Object::Pod(pod))) = &event
                            && pod.phase == PodPhase::Pending
                        {
                            self.shown_late.extend(pod.node.clone().zip(pod.owner_uid().cloned()));
                        }
                    }
                    None => self.stream(id, kind, event.clone().into()),
                }
            }
        }
    }

    pub(super) fn relist(&mut self, id: ReplicaId, kind: Kind) {
        let events: Vec<WatchEvent> = match kind {
            Kind::PodUnavailableBudget => self.list_budgets().into_iter().map(WatchEvent::Changed).collect(),
            _ => self.cluster.list(kind).collect(),
        };
        for event in events {
            self.stream(id, kind, event.into());
        }
    }

    /// Holds back the events of the leader's watch of this kind. Afterwards the watch catches up, or lists again.
    pub fn silence(&mut self, kind: Kind, duration: Duration) {
        self.broadcast();
        let (id, until) = (self.lease.0, self.now() + duration);
        if let Some(watch) = self.watch(id, kind) {
            watch.silence.get_or_insert((until, Vec::new()));
        }
    }

    pub(super) fn send_heartbeats(&mut self, id: ReplicaId) {
        let now = self.now();
        let no_heartbeat = self.faults.no_heartbeat;
        for kind in Kind::iter().filter(|kind| Some(*kind) != no_heartbeat) {
            let Some(watch) = self.watch(id, kind) else { return };
            match watch.silence.take_if(|(until, _)| *until <= now) {
                None if watch.silence.is_some() => {}
                None if watch.busy_until < now => self.notify(id, Input::Heard(kind)),
                None => self.stream(id, kind, Input::Heard(kind)),
                Some(_) if self.random.bool() => self.relist(id, kind),
                Some((_, held)) => held.into_iter().for_each(|event| self.stream(id, kind, event.into())),
            }
        }
    }

    pub(super) fn deliver(&mut self, message: Message) -> Result<(), Violation> {
        match message {
            Message::Input(id, input) => self.notify(id, *input),
            Message::LiveRead(id, read) => {
                if let Some(replica) = self.replicas.get_mut(&id) {
                    replica.observed.record_read(*read);
                }
            }
            Message::Save(id, save) => self.answer_save(id, *save),
            Message::Request(id, request, sent) => return self.answer_request(id, request, sent),
        }
        Ok(())
    }

    fn answer_save(&mut self, id: ReplicaId, save: SaveState) {
        let failed = Saved::Failed(RequestError::ApiError.because("no reply"));
        let mut saved = failed.clone();
        let (unsent, unanswered) = self.resets();
        if let Some(reason) = self.faults.save_error {
            saved = Saved::Failed(reason.into());
        } else if !unsent && self.now() >= self.faults.state_unwritable_until && !self.chance(self.faults.lost_request)
        {
            saved = self.cluster.save(save);
            self.saves += usize::from(matches!(saved, Saved::Done { .. }));
            // Saves are frequent, and a crash after each would leave no time for anything else.
            if self.chance(0.25) {
                self.maybe_crash(id);
            }
        }
        let saved = if unanswered || self.chance(self.faults.lost_reply) { failed } else { saved };
        self.transmit(Message::Input(id, Box::new(Input::Saved(saved))));
    }

    pub(super) fn maybe_crash(&mut self, id: ReplicaId) {
        self.crash_by_chance(id, self.faults.crash_after_write);
    }

    pub(super) fn crash_by_chance(&mut self, id: ReplicaId, chance: f64) {
        if self.chance(chance) && self.replicas.remove(&id).is_some() {
            self.log(|| format!("replica {id} crashes after a write"));
        }
    }

    fn answer_request(&mut self, id: ReplicaId, request: Request, sent: Time) -> Result<(), Violation> {
        let silence = request.clone().reply_with(Outcome::Unknown("no reply".into()));
        let mut intercepted = self.interceptor.as_mut().and_then(|intercept| intercept(&mut self.cluster, &request));
        if self.chance(self.faults.refusal) {
            let reasons: [Reason; 4] = [
                RequestError::Throttled.into(),
                RequestError::Forbidden.into(),
                RequestError::WebhookDenied.into(),
                RequestError::ApiError.into(),
            ];
            let outcome = self.random.choice(reasons).map(|reason| refused(reason.because("by chance")));
            intercepted = outcome.map(|outcome| request.clone().reply_with(outcome));
        }
        let (mut reply, mut live_read) = (None, None);
        let (unsent, unanswered) = self.resets();
        if unsent {
            reply = Some(silence.clone());
        } else if intercepted.is_some() {
            match &intercepted {
                Some(Reply::RemovePod(removal, outcome)) => self.checker.note_refusal(removal, outcome),
                Some(Reply::Recheck(read, Ok(_))) => {
                    live_read = Some(LiveRead::new(read, self.cluster.objects(), self.now()))
                }
                _ => {}
            }
            reply = intercepted;
        } else if !self.chance(self.faults.lost_request) {
            if self.chance(self.faults.race) {
                self.race(&request);
            }
            if let Some(read) = recheck_in(&request) {
                live_read = Some(LiveRead::new(read, self.cluster.objects(), self.now()));
            }
            reply = Some(self.serve(id, request)?).filter(|_| !self.chance(self.faults.lost_reply));
        }
        if unanswered {
            (reply, live_read) = (Some(silence.clone()), None);
        }
        let slow = self.faults.slow_removal_replies && matches!(reply, Some(Reply::RemovePod(..)));
        let at =
            if reply.is_some() && !slow { self.now() + self.delay(self.faults.latency) } else { sent + REPLY_DEADLINE };
        if let Some(read) = live_read.filter(|_| reply.is_some()) {
            self.post(at, Message::LiveRead(id, Box::new(read)));
        }
        self.post(at, Message::Input(id, Box::new(Input::Reply(reply.unwrap_or(silence)))));
        Ok(())
    }
}
