//! Plays a script: the real controller beside the virtual cluster, over a perfect network.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;

use super::{
    cluster::{Cluster, WatchEvent, loss::Loss},
    record::{Record, Recorder},
    script::{Event, Script},
};
use crate::{
    config::{Config, ConfigError, Handler},
    controller::{Controller, Input},
    model::{Kind, Name, Pod, Reason, Time},
    pass::{Notice, Outcome, Reply, Request, Subject},
};

const MAX_PASSES: u128 = 2_000_000;
/// The time between a request and its reply. This delay also keeps time moving when every pass leads to another.
const ROUND_TRIP: Duration = Duration::from_millis(10);

pub struct Player {
    cluster: Cluster,
    config: Arc<Config>,
    /// `None` while the scenario has the controller down.
    pub controller: Option<Controller>,
    /// The node in each slot.
    nodes: Vec<Name>,
    replaced: usize,
    replies: Vec<Input>,
    last_pass: Time,
    skips_idle_time: bool,
    last_change: Time,
    busy_until: Time,
    /// No pass is needed before this time, unless the cluster changes.
    idle_until: Time,
    recorder: Recorder,
}

impl From<WatchEvent> for Input {
    fn from(event: WatchEvent) -> Self {
        match event {
            WatchEvent::Changed(change) => Self::Watched(change),
            WatchEvent::State(state) => Self::State(state.map(|state| *state)),
        }
    }
}

/// A script's time zero comes after the controller's first cooldown, as if it had long been running.
pub fn warm_up(config: &Config) -> Duration {
    config.cooldown + config.sync_period * 3
}

pub fn play(cluster: Cluster, config: &Config, script: &Script) -> Result<Record, ConfigError> {
    let passes = (config.cooldown + script.duration).as_millis() / config.sync_period.as_millis().max(1);
    if passes > MAX_PASSES && !script.skips_idle_time {
        let cause = format!("the scenario and one cooldown take more than the limit of {MAX_PASSES} sync passes");
        return Err(ConfigError::new(cause).suggest("shorten it, or raise syncPeriod"));
    }
    let mut player = Player::new(cluster, config, script.duration);
    player.perform(script);
    Ok(player.recorder.finish(&mut player.cluster, config))
}

impl Player {
    pub fn new(mut cluster: Cluster, config: &Config, duration: Duration) -> Self {
        keep_heartbeats_coming(&mut cluster, config);
        let now = cluster.now();
        let zero = now + warm_up(config);
        cluster.loss = Loss::new(cluster.objects(), config, zero);
        let filters = config.agents.iter().flat_map(|agent| &agent.evict).map(|rule| &rule.pods);
        let drivers = filters.flat_map(|filter| filter.using_csi_driver.iter().chain(&filter.using_device_driver));
        cluster.assumed_drivers = drivers.cloned().collect();
        let mut player = Self {
            recorder: Recorder::new(&cluster, config, zero, duration),
            nodes: cluster.objects().nodes().map(|node| node.name.clone()).collect(),
            // A simulation changes nothing real, and a dry run would leave nothing to show.
            config: Arc::new(Config { history: false, ..config.switched_on() }),
            cluster,
            controller: None,
            replaced: 0,
            replies: Vec::new(),
            last_pass: now,
            skips_idle_time: false,
            last_change: now,
            busy_until: now,
            idle_until: now,
        };
        player.start_controller();
        player
    }

    pub fn perform(&mut self, script: &Script) {
        let zero = self.recorder.zero();
        self.skips_idle_time = script.skips_idle_time;
        self.recorder.ignores_windows = script.skips_idle_time;
        self.controller.iter_mut().filter(|_| script.skips_idle_time).for_each(Controller::begin_replay);
        for (at, event) in &script.events {
            self.run_until(zero + *at);
            self.apply(event);
        }
        self.run_until(zero + script.duration);
    }

    fn start_controller(&mut self) {
        let now = self.cluster.now();
        self.deliver();
        let mut controller = Controller::new(self.config.clone(), "simulation".into(), now);
        controller.handle(Input::Leading(Some(Time::NEVER)), now);
        Kind::iter().flat_map(|kind| self.cluster.list(kind)).for_each(|event| controller.handle(event.into(), now));
        self.controller = Some(controller);
    }

    fn apply(&mut self, event: &Event) {
        let cluster = &mut self.cluster;
        match event {
            Event::Announce(text) => self.recorder.announce(cluster.now(), text),
            Event::Broken(slot, harm, broken) => {
                if *broken {
                    cluster.loss.add_harm(&self.nodes[*slot], harm.clone());
                }
                cluster.set_broken(&self.nodes[*slot], &harm.agent, *broken);
            }
            Event::Curable(slot, cure, curable) => {
                let (cures, cure) =
                    (&mut cluster.repairers.cures, (self.nodes[*slot].clone(), cure.0.clone(), cure.1.clone()));
                cures.retain(|other| *other != cure);
                cures.extend(curable.then_some(cure));
            }
            Event::Reachable(slot, reachable) => cluster.set_reachable(&self.nodes[*slot], *reachable),
            Event::PodsHang(slot, hang) => cluster.set_pods_hang(&self.nodes[*slot], *hang),
            Event::Roll(slot, revision) => cluster.roll(&revision.set, &self.nodes[*slot], &revision.hash),
            Event::ReplacePod(slot) => {
                let movable = |pod: &Pod| pod.spec.owner.as_ref().is_some_and(|owner| !owner.is_daemon_set());
                let pods = cluster.objects().pods_on(&self.nodes[*slot]);
                if let Some(pod) = pods.iter().find(|pod| pod.is_active() && movable(pod)).cloned() {
                    cluster.terminate(&pod.name, None);
                }
            }
            Event::ReplaceNode(slot) => {
                self.replaced += 1;
                let name = Name::from(format!("replacement-{}", self.replaced));
                cluster.replace_node(&std::mem::replace(&mut self.nodes[*slot], name.clone()), name);
            }
            Event::Paused(paused) => {
                cluster.edit_controls(|controls| controls.paused = paused.then(|| "scenario".into()))
            }
            Event::ControllerUp(true) => self.start_controller(),
            Event::ControllerUp(false) => {
                (self.controller, self.replies) = (None, Vec::new());
                self.recorder.observe(cluster.now(), None);
            }
        }
    }

    fn deliver(&mut self) {
        let now = self.cluster.now();
        for event in self.cluster.take_events() {
            self.recorder.watch(now, &event);
            if matches!(event, WatchEvent::Changed(_)) {
                (self.last_change, self.busy_until, self.idle_until) = (now, now + self.settling_time(), now);
            }
            if let Some(controller) = &mut self.controller {
                controller.handle(event.into(), now);
            }
        }
    }

    /// Long enough for a change to have all its effects.
    fn settling_time(&self) -> Duration {
        self.config.sync_period
    }

    /// The passes keep their rhythm across idle time, so that skipping it changes no result.
    fn next_pass(&self) -> Option<Time> {
        let due = self.controller.as_ref()?.next_sync().max(self.last_pass + ROUND_TRIP);
        let periods = self.idle_until.since(due).as_millis().div_ceil(self.config.sync_period.as_millis().max(1));
        let skipped = periods.saturating_mul(self.config.sync_period.as_millis());
        Some(due + Duration::from_millis(skipped.try_into().unwrap_or(u64::MAX)))
    }

    fn run_until(&mut self, end: Time) {
        loop {
            self.deliver();
            let now = self.cluster.now();
            let answered = self.last_pass + ROUND_TRIP;
            let wakes = [self.next_pass(), (!self.replies.is_empty()).then_some(answered), self.cluster.next_timer()];
            let next = wakes.into_iter().flatten().fold(self.recorder.next_sample(), Time::min).max(now);
            self.cluster.advance(next.min(end));
            if next > end {
                return;
            }
            self.deliver();
            self.step(next);
        }
    }

    fn step(&mut self, now: Time) {
        let mut changed = now >= self.recorder.next_sample();
        let (pass_was_due, settling_time) = (self.next_pass().is_some_and(|due| due <= now), self.settling_time());
        if let Some(controller) = &mut self.controller {
            controller.assume_current(now);
            let answered = now >= self.last_pass + ROUND_TRIP;
            if answered {
                self.replies.drain(..).for_each(|reply| controller.handle(reply, now));
            }
            if answered && now >= controller.next_sync() && (pass_was_due || self.idle_until <= controller.next_sync())
            {
                self.last_pass = now;
                let effects = controller.sync(now);
                if !(effects.requests.is_empty() && effects.notices.is_empty()) {
                    self.busy_until = now + settling_time;
                } else if self.skips_idle_time && now >= self.busy_until {
                    self.idle_until = controller.next_deadline(self.last_change, now);
                }
                changed |= effects.notices.iter().any(|notice| notice.subject == Subject::Controller);
                if self.skips_idle_time {
                    // No state is saved, so a report is drawn up only when it has news for the timeline.
                    let (failing, braked) = controller.brake_counts();
                    let is_capped = |notice: &Notice| Reason::named(notice.reason).is_some_and(Reason::is_cap);
                    changed |= self.recorder.has_news(failing, braked) || effects.notices.iter().any(is_capped);
                }
                for request in effects.requests {
                    let victim = match &request {
                        Request::RemovePod(removal) => {
                            self.cluster.objects().pod(&removal.pod).filter(|pod| pod.is_active()).cloned()
                        }
                        _ => None,
                    };
                    let reply = self.cluster.serve(request);
                    if let (Some(pod), Reply::RemovePod(removal, Outcome::Done)) = (victim, &reply) {
                        self.recorder.eviction(now, &pod, removal.method);
                    }
                    self.cluster
                        .repairers
                        .applied
                        .drain(..)
                        .for_each(|(node, remedy)| self.recorder.remedy(now, node, remedy));
                    self.replies.push(Input::Reply(reply));
                }
                if let Some(save) = effects.save {
                    self.recorder.observe(now, Some(&save.report));
                    self.replies.push(Input::Saved(self.cluster.save(save)));
                }
            }
        }
        if changed {
            self.recorder.observe(now, self.controller.as_ref().map(|controller| controller.report(now)).as_ref());
            self.recorder.sample(now);
        }
    }
}

/// A copy of a real fleet gets no new heartbeats, so those that are recent now are taken to stay so.
fn keep_heartbeats_coming(cluster: &mut Cluster, config: &Config) {
    for handler in config.agents.iter().flat_map(|agent| agent.handlers.iter()) {
        let Handler::Condition { kind, max_age: Some(max_age), .. } = handler else { continue };
        let (oldest, nodes) = (cluster.now() - *max_age, cluster.objects().nodes().map(|node| node.name.clone()));
        for name in Vec::from_iter(nodes) {
            cluster.edit_node(&name, |node| {
                let own = node.conditions.iter_mut().filter(|condition| condition.kind == *kind);
                own.for_each(|condition| condition.heartbeat = condition.heartbeat.filter(|at| *at <= oldest));
            });
        }
    }
}
