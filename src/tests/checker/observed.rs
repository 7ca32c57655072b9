//! What one replica has observed, and what the design requires the replica to conclude from that.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use strum::IntoEnumIterator;

use super::{
    ROUNDING,
    facts::{current_step, has_no_devices, in_scope, is_claimed, is_healthy, is_pod_of, taint_of},
    holds::disrupted_scopes,
    kubernetes::{is_unreachable, selects},
};
use crate::{
    config::{Config, Handler},
    controller::{Input, Saved},
    model::{
        Action, Change, Fleet, Kind, Labels, Name, Node, Object, Pod, Scope, Status, TaintTarget, Time, Uid,
        repair::Stage,
    },
    pass::{Outcome, Recheck, Reply},
    state::{Controls, Pause, Release, StoredState},
};

#[derive(Default)]
pub struct Observed {
    pub(super) fleet: Fleet,
    pub(super) nodes: BTreeMap<Name, NodeHistory>,
    /// The scopes that are disrupted by any reading of the design.
    pub(super) disrupted: Vec<(Action, Scope)>,
    pub(super) pauses: Vec<Pause>,
    pub(super) releases: Vec<Release>,
    /// The last moment at which the replica did not lead, or had a stale watch.
    pub(super) last_standby_or_stale: Time,
    pub(super) reads: Vec<LiveRead>,
    /// The nodes that the replica has asked to taint.
    pub(super) own_taints: BTreeSet<Name>,
    /// The pods whose removal a reply has confirmed.
    pub(super) removed: BTreeSet<Uid>,
    /// The pods whose removal was sent and has no reply yet.
    pub(super) unanswered: BTreeSet<Uid>,
    config: Option<Arc<Config>>,
    heard: BTreeMap<Kind, Time>,
    claim: Option<Time>,
    state_version: u64,
    /// When the conclusions must be drawn again, even if the replica observes nothing new.
    valid_until: Time,
    last_pass: Time,
}

#[derive(Default)]
pub(super) struct NodeHistory {
    uid: Uid,
    /// The boot ID and the time since which the node is Ready. One of them changes when the node boots or returns.
    boot: (Name, Option<Time>),
    /// The latest time that the replica may take for the boot of the node.
    booted: Time,
    pub was_ever_cordoned: bool,
    /// The agents are in the configuration's order.
    pub agents: Vec<AgentHistory>,
}

#[derive(Clone, Default)]
pub(super) struct AgentHistory {
    pub healthy: Option<bool>,
    /// The agent's failure has not ended, and its startup grace is over.
    pub failing: bool,
    pub may_be_starting: bool,
    /// The node has no devices, which is a failure only if the replica remembers some.
    pub may_be_failing: bool,
    /// The agent failed while its node was not cordoned, claimed or in repair, so the failure counts in every brake.
    pub is_unexcused: bool,
    /// The node was cordoned before the agent was ever unhealthy, and has not been uncordoned, claimed or sent a step since.
    pub cordon_came_first: bool,
    /// The last pass at which nothing spoke against the agent.
    pub last_well: Option<Time>,
    /// The last pass at which the agent was certainly failing.
    pub last_failing: Option<Time>,
    /// The last pass at which the agent was healthy, before it was unhealthy for the first time.
    pub healthy_until: Option<Time>,
    ever_unhealthy: bool,
}

/// The true state of one node, and of the pods and jobs that were asked for, at the moment that a live read was served.
pub struct LiveRead {
    /// Empty in a read that is made only for jobs.
    pub(super) node: Name,
    pub(super) at: Time,
    pub(super) truth: Fleet,
    /// The pods that were removed on the basis of this read. A second attempt needs a new read.
    pub(super) spent: BTreeSet<Uid>,
}

impl LiveRead {
    pub fn new(read: &Recheck, truth: &Fleet, at: Time) -> Self {
        let node = &read.node.clone().unwrap_or_default();
        let pods = truth.pods_on(node).iter().chain(read.pods.iter().filter_map(|name| truth.pod(name)));
        let objects = (truth.node(node).cloned().map(Object::Node).into_iter())
            .chain(truth.custom_node(node).cloned().map(Object::CustomNodeResource))
            .chain(truth.drivers_on(node))
            .chain(truth.daemon_sets().cloned().map(Object::DaemonSet))
            .chain(read.jobs.iter().filter_map(|name| truth.job(name)).cloned().map(Object::MigrationJob))
            .chain(pods.map(|pod| Object::Pod(Pod::clone(pod))));
        Self { node: node.clone(), at, truth: objects.collect(), spent: BTreeSet::new() }
    }
}

fn needed_kinds(config: &Config) -> impl Iterator<Item = Kind> {
    let mut targets = config.agents.iter().filter_map(|agent| Some(agent.taint.as_ref()?.target));
    let uses_katalyst = targets.any(|target| target == TaintTarget::CustomNodeResource);
    let handlers = || config.agents.iter().flat_map(|agent| agent.handlers.iter());
    let uses_csi = handlers().any(|handler| matches!(handler, Handler::CsiDriver(_)));
    let uses_dra = handlers().any(|handler| matches!(handler, Handler::DeviceDriver(_)));
    Kind::iter().filter(move |kind| match kind {
        Kind::CustomNodeResource => uses_katalyst,
        Kind::CsiNode => uses_csi,
        Kind::ResourceSlice => uses_dra,
        _ => true,
    })
}

/// A named pause counts whatever the annotation says. An annotation that does not repeat the list pauses everything.
fn pauses(Controls { paused, pauses, .. }: &Controls) -> Vec<Pause> {
    match paused {
        None => pauses.iter().filter(|pause| pause.id.is_some()).cloned().collect(),
        note if *note == Pause::note_of(pauses) => pauses.clone(),
        Some(_) => vec![Pause::default()],
    }
}

impl Observed {
    pub fn observe(&mut self, input: &Input, now: Time) {
        match input {
            Input::Watched(change) => {
                if let Change::Listed(kind) = change {
                    self.heard.insert(*kind, now);
                }
                if self.bears_on_health(change) {
                    self.valid_until = now;
                }
                self.fleet.apply(change.clone());
                if let Change::Put(Object::Node(node)) = change {
                    self.forget_unexpected(node);
                }
            }
            Input::Heard(kind) => drop(self.heard.entry(*kind).and_modify(|heard| *heard = now)),
            Input::State(state) => {
                self.heard.insert(Kind::State, now);
                self.observe_state(state.as_ref());
            }
            Input::Saved(Saved::Conflict(state)) => self.observe_state(state.as_ref()),
            // What the watch still shows from before this write is out of date, such as a pause in a deleted ConfigMap.
            Input::Saved(Saved::Done { version }) => self.state_version = self.state_version.max(version - 1),
            Input::Reply(Reply::RemovePod(removal, outcome)) => {
                self.unanswered.remove(&removal.uid);
                self.removed.extend((*outcome == Outcome::Done).then(|| removal.uid.clone()));
            }
            Input::Leading(claim) => {
                if !self.leads(now - Duration::from_millis(1)) {
                    self.last_standby_or_stale = now;
                }
                self.claim = *claim;
            }
            _ => {}
        }
    }

    fn bears_on_health(&self, change: &Change) -> bool {
        let may_be_agent = |pod: &Pod| {
            let mut agents = self.config.iter().flat_map(|config| &config.agents);
            pod.spec.owner.as_ref().is_some_and(|owner| &*owner.kind == "DaemonSet")
                || agents.any(|agent| is_pod_of(&agent.handlers.first, pod))
        };
        let (Change::Put(object) | Change::Delete(object)) = change else { return true };
        match object {
            Object::Pod(pod) => may_be_agent(pod) || self.fleet.pod(&pod.name).is_some_and(|old| may_be_agent(old)),
            Object::Workload(_) | Object::MigrationJob(_) => false,
            Object::DisruptionBudget(_) | Object::UnavailableBudget(_) => false,
            _ => true,
        }
    }

    /// Leaving an agent's scope ends its failure, even if the node is back before the next pass.
    fn forget_unexpected(&mut self, node: &Node) {
        let Some((config, known)) = self.config.as_ref().zip(self.nodes.get_mut(&node.name)) else { return };
        known.was_ever_cordoned |= node.unschedulable;
        for (agent, history) in config.agents.iter().zip(&mut known.agents) {
            history.cordon_came_first &= is_only_cordoned(node);
            if !in_scope(config, node) || !selects(&agent.node_selector, &node.labels) {
                (history.failing, history.last_failing) = (false, None);
                (history.is_unexcused, history.cordon_came_first) = (false, false);
            }
        }
    }

    fn observe_state(&mut self, state: Option<&StoredState>) {
        match state {
            Some(state) if state.version > self.state_version => {
                self.state_version = state.version;
                self.pauses = pauses(&state.controls);
                self.releases.retain(|known| !state.controls.releases.contains(known));
                self.releases.extend(state.controls.releases.iter().cloned());
            }
            _ => {}
        }
    }

    pub fn record_read(&mut self, read: LiveRead) {
        self.reads.retain(|other| read.at.since(other.at) < Duration::from_mins(1));
        self.reads.push(read);
    }

    pub(super) fn leads(&self, now: Time) -> bool {
        self.claim.is_some_and(|claim| now < claim)
    }

    pub(super) fn has_stale_watch(&self, config: &Config, now: Time) -> bool {
        needed_kinds(config)
            .any(|kind| self.heard.get(&kind).is_none_or(|heard| now.since(*heard) > config.stale_after))
    }

    /// Draws the conclusions.
    /// This happens only at a pass, because the controller may miss what comes and goes between two.
    pub(super) fn update(&mut self, config: &Arc<Config>, labels: &BTreeMap<Name, Vec<Labels>>, now: Time) {
        if self.config.is_none() && needed_kinds(config).any(|kind| !self.heard.contains_key(&kind)) {
            return;
        }
        if self.config.replace(config.clone()).is_none_or(|old| !Arc::ptr_eq(&old, config)) {
            let unknown = AgentHistory { ever_unhealthy: self.last_pass != Time::default(), ..AgentHistory::default() };
            self.nodes.values_mut().for_each(|node| node.agents = vec![unknown.clone(); config.agents.len()]);
            self.valid_until = now;
        }
        if now >= self.valid_until {
            self.valid_until = now + Duration::from_hours(1);
            let mut before = std::mem::take(&mut self.nodes);
            for node in self.fleet.nodes() {
                let mut history = before.remove(&node.name).filter(|known| known.uid == node.uid).unwrap_or_default();
                let expires = history.update(config, &self.fleet, node, self.last_pass, now);
                self.valid_until = self.valid_until.min(expires);
                self.nodes.insert(node.name.clone(), history);
            }
            self.disrupted = disrupted_scopes(config, self, labels);
        }
        self.last_pass = now;
    }
}

impl NodeHistory {
    /// Returns when time alone will change the result.
    fn update(&mut self, config: &Config, fleet: &Fleet, node: &Node, last_pass: Time, now: Time) -> Time {
        let ready = node.condition("Ready").filter(|ready| ready.status == Status::True).and_then(|ready| ready.since);
        let is_new = self.uid != node.uid;
        if self.boot.0 != node.boot_id || (ready.is_some() && self.boot.1 != ready) {
            let at_first_sight = is_new && last_pass == Time::default();
            self.booted =
                node.created.max(ready.unwrap_or_default()).max(if at_first_sight { self.booted } else { now });
            self.boot = (node.boot_id.clone(), ready);
        }
        self.uid = node.uid.clone();
        self.booted = self.booted.max(node.created);
        self.was_ever_cordoned |= node.unschedulable;
        self.agents.resize(config.agents.len(), AgentHistory::default());
        let mut expires = now + Duration::from_hours(1);
        for (agent, history) in config.agents.iter().zip(&mut self.agents) {
            match history.healthy {
                Some(false) if history.failing => history.last_failing = Some(last_pass),
                Some(true) if !history.ever_unhealthy => history.healthy_until = Some(last_pass),
                _ => {}
            }
            if history.healthy == Some(true) {
                history.last_well = Some(last_pass);
            }
            history.healthy = is_healthy(config, agent, fleet, node);
            // A new node's objects arrive one by one, so a failure may have begun and been mended between two passes.
            history.ever_unhealthy |= is_new && last_pass != Time::default();
            history.ever_unhealthy |=
                history.healthy != Some(true) || is_unreachable(node) || taint_of(agent, fleet, &node.name).is_some();
            let grown = self.booted + agent.startup_grace + ROUNDING;
            history.may_be_starting = now < grown;
            if history.healthy.is_none() || history.may_be_starting || node.deleting {
                history.last_failing = None;
            }
            let recovered = history.last_failing.map_or(now, |sick| sick + agent.recover_after);
            history.failing = history.healthy.is_some_and(|healthy| !healthy || now < recovered)
                && !history.may_be_starting
                && !node.deleting;
            history.may_be_failing = has_no_devices(agent, node) && in_scope(config, node);
            let is_marked = node.unschedulable || excuses_failures(node);
            history.is_unexcused =
                history.failing && (history.is_unexcused || (history.healthy == Some(false) && !is_marked));
            history.cordon_came_first |= !history.ever_unhealthy && !history.may_be_starting && is_only_cordoned(node);
            expires = [grown, recovered].into_iter().filter(|at| *at > now).fold(expires, Time::min);
        }
        expires
    }
}

/// Whether a claim or a repair step explains a new failure, which then counts in no brake.
fn excuses_failures(node: &Node) -> bool {
    is_claimed(node) || current_step(node).is_some_and(|step| step.stage != Stage::Emptying)
}

fn is_only_cordoned(node: &Node) -> bool {
    node.unschedulable && !excuses_failures(node)
}
