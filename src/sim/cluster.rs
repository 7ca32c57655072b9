//! A virtual cluster: the API server's store, and the components that react to it.
//!
//! Work is done only when something changes or a timer ends, so a quiet hour costs nothing.

pub mod api;
mod boot;
pub mod controllers;
pub mod drivers;
pub mod faults;
pub mod harm;
mod kubelet;
pub mod loss;
pub mod repairers;
mod scheduler;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

pub use self::controllers::daemon_pod;
use self::{
    controllers::Controllers,
    kubelet::{Kubelets, StopStep},
    loss::Loss,
    repairers::{RepairWork, Repairers},
    scheduler::Scheduler,
};
use crate::{
    config::Handler,
    model::{
        Change, ClaimKind, Claims, CustomNodeResource, Fleet, Kind, Name, Node, Object, ObjectName, Pod, Time, Uid,
    },
    state::{Controls, Ledger, StoredState},
};

#[derive(Default)]
pub struct Cluster {
    /// A passive cluster only stores objects: no kubelet, scheduler or controller acts on them.
    pub passive: bool,
    now: Time,
    objects: Fleet,
    /// The state ConfigMap.
    pub state: Option<StoredState>,
    /// The last resourceVersion or UID handed out.
    counter: u64,
    events: Vec<WatchEvent>,
    timers: BTreeSet<(Time, u64, Timer)>,
    pub controllers: Controllers,
    scheduler: Scheduler,
    pub kubelets: Kubelets,
    pub repairers: Repairers,
    pub loss: Loss,
    /// The drivers that each node has when nothing is wrong with it.
    drivers: BTreeMap<Name, Vec<Handler>>,
    /// A copy of a real fleet does not say what its claims are bound to, so each is taken to use these drivers.
    pub assumed_drivers: Vec<Name>,
    /// Katalyst's objects are kept a second time here, because `Fleet` cannot list them.
    custom_nodes: BTreeMap<Name, CustomNodeResource>,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a change, so a box would save nothing")]
pub enum WatchEvent {
    Changed(Change),
    State(Option<Box<StoredState>>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Started(ObjectName, Uid),
    Stopping(ObjectName, Uid, StopStep),
    /// A fault of this node shows its next symptom, or ends.
    ReportNode(Name),
    /// The node with this name and UID gets the next part of a repair.
    Repair(Name, Uid, RepairWork),
    Schedule,
}

impl Cluster {
    pub fn new(objects: impl IntoIterator<Item = Object>, now: Time) -> Self {
        let mut custom_nodes = BTreeMap::new();
        let note_custom = |object: &Object| {
            if let Object::CustomNodeResource(custom) = object {
                custom_nodes.insert(custom.name.clone(), custom.clone());
            }
        };
        let objects: Fleet = objects.into_iter().inspect(note_custom).collect();
        Self {
            now,
            scheduler: Scheduler::new(&objects),
            drivers: drivers::installed(&objects),
            objects,
            custom_nodes,
            ..Self::default()
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn objects(&self) -> &Fleet {
        &self.objects
    }

    /// The watch events since the last call.
    pub fn take_events(&mut self) -> Vec<WatchEvent> {
        mem::take(&mut self.events)
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, ..)| *at)
    }

    pub fn advance(&mut self, to: Time) {
        while self.next_timer().is_some_and(|at| at <= to)
            && let Some((at, _, timer)) = self.timers.pop_first()
        {
            self.now = at;
            match timer {
                Timer::Started(pod, uid) => self.finish_start(&pod, &uid),
                Timer::Stopping(pod, uid, step) => self.continue_stop(&pod, &uid, step),
                Timer::ReportNode(node) => self.report_node(&node),
                Timer::Repair(node, uid, work) => self.continue_repair(&node, &uid, work),
                Timer::Schedule => self.schedule_pending(),
            }
        }
        self.now = self.now.max(to);
    }

    fn after(&mut self, wait: Duration, timer: Timer) {
        if !self.passive {
            self.counter += 1;
            self.timers.insert((self.now + wait, self.counter, timer));
        }
    }

    /// A new UID or resourceVersion. The prefix keeps it apart from those of a fleet that was read from a real cluster.
    pub fn fresh_id(&mut self) -> Name {
        self.counter += 1;
        format!("v{}", self.counter).into()
    }

    fn record(&mut self, change: Change) {
        self.objects.apply(change.clone());
        if let Change::Put(Object::Pod(pod)) | Change::Delete(Object::Pod(pod)) = &change {
            self.loss.observe(pod, &self.objects, self.now);
        }
        self.events.push(watched(change));
    }

    /// Creates or replaces an object. No controller reacts, except to a change of a pod's health.
    pub fn put(&mut self, mut object: Object) {
        match &mut object {
            Object::Node(node) => node.version = self.fresh_id(),
            Object::MigrationJob(job) => job.version = self.fresh_id(),
            Object::CustomNodeResource(custom) => {
                custom.version = self.fresh_id();
                self.custom_nodes.insert(custom.name.clone(), custom.clone());
            }
            Object::Pod(pod) => self.recount_budgets(pod, pod.is_available()),
            _ => {}
        }
        self.record(Change::Put(object));
    }

    pub fn delete(&mut self, object: Object) {
        match &object {
            Object::Pod(pod) => self.recount_budgets(pod, false),
            Object::CustomNodeResource(custom) => drop(self.custom_nodes.remove(&custom.name)),
            _ => {}
        }
        self.record(Change::Delete(object));
    }

    /// Changes a node, if it exists, and lets the controllers see what the change allows.
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let Some(mut node) = self.objects.node(name).cloned() else { return };
        edit(&mut node);
        if self.objects.node(name) != Some(&node) {
            self.put(Object::Node(node));
            self.create_daemon_pods(name);
            self.wake_scheduler();
        }
    }

    /// Writes the operators' part of the state ConfigMap, as `pause` and `release` do.
    pub fn edit_controls(&mut self, edit: impl FnOnce(&mut Controls)) {
        let stored = self.state.take().map(|state| (state.controls, state.ledger));
        let (mut controls, ledger) = stored.unwrap_or((Controls::default(), Ok(Ledger::default())));
        edit(&mut controls);
        self.store_state(controls, ledger);
    }

    /// Replaces or deletes the state ConfigMap.
    pub fn set_state(&mut self, state: Option<StoredState>) {
        self.events.push(WatchEvent::State(state.clone().map(Box::new)));
        self.state = state;
    }

    fn store_state(&mut self, controls: Controls, ledger: Result<Ledger, String>) -> u64 {
        self.counter += 1;
        self.set_state(Some(StoredState { version: self.counter, controls, ledger }));
        self.counter
    }

    fn pod(&self, name: &ObjectName, uid: &Uid) -> Option<Pod> {
        self.objects.pod(name).filter(|pod| pod.uid == *uid).map(|pod| Pod::clone(pod))
    }

    /// The list that a new watch of this kind begins with.
    pub fn list(&self, kind: Kind) -> impl Iterator<Item = WatchEvent> {
        let fleet = &self.objects;
        let objects: Box<dyn Iterator<Item = Object>> = match kind {
            Kind::State => {
                return Box::new([WatchEvent::State(self.state.clone().map(Box::new))].into_iter())
                    as Box<dyn Iterator<Item = _>>;
            }
            Kind::Node => Box::new(fleet.nodes().cloned().map(Object::Node)),
            Kind::Pod => Box::new(fleet.pods().map(|pod| Object::Pod(Pod::clone(pod)))),
            Kind::DaemonSet => Box::new(fleet.daemon_sets().cloned().map(Object::DaemonSet)),
            Kind::PodDisruptionBudget => Box::new(fleet.disruption_budgets().cloned().map(Object::DisruptionBudget)),
            Kind::CustomNodeResource => Box::new(self.custom_nodes.values().cloned().map(Object::CustomNodeResource)),
            Kind::PodMigrationJob => Box::new(fleet.jobs().cloned().map(Object::MigrationJob)),
            Kind::CsiNode | Kind::ResourceSlice => {
                let is_listed = move |object: &Object| matches!(object, Object::CsiNode(_)) == (kind == Kind::CsiNode);
                let objects = fleet.nodes().flat_map(|node| fleet.drivers_on(&node.name)).filter(is_listed);
                Box::new(objects.chain(fleet.gap(kind).map(|gap| Object::Gap(kind, gap))))
            }
            // These budgets need their webhook, which is not simulated.
            Kind::PodUnavailableBudget => Box::new(std::iter::empty()),
            Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet | Kind::Job => {
                let listed: &str = kind.into();
                let workloads = fleet.workloads().filter(move |workload| &*workload.identity.kind == listed);
                Box::new(workloads.cloned().map(Object::Workload))
            }
        };
        let changes = [Change::Listing(kind)].into_iter().chain(objects.map(Change::Put));
        Box::new(changes.chain([Change::Listed(kind)]).map(watched))
    }
}

/// The store keeps what a pod's claims are bound to with the pod, but a watch does not show it.
fn watched(mut change: Change) -> WatchEvent {
    if let Change::Put(Object::Pod(pod)) = &mut change {
        for kind in ClaimKind::ALL {
            if matches!(pod.spec.claims(kind), Claims::Read(_)) {
                *pod = pod.with_claims(kind, Claims::Unread);
            }
        }
    }
    WatchEvent::Changed(change)
}
