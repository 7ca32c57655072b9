//! Drives a [`Controller`] by hand. Writes land at once unless a test's `intercept` answers them.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::objects::*;
use crate::{config::Config, controller::*, model::*, pass::*, state::*};

pub const START: Time = Time::from_secs(2_000_000);

/// Taints 10 s into a failure and drains 20 s later, with queues and caps out of the way.
pub fn config(changes: Value) -> Arc<Config> {
    fn merge(base: &mut Value, changes: Value) {
        match (base, changes) {
            (Value::Object(base), Value::Object(changes)) => {
                for (key, value) in changes {
                    if value.is_null() {
                        base.remove(&key);
                    } else {
                        merge(base.entry(key).or_insert(Value::Null), value);
                    }
                }
            }
            (base, changes) => *base = changes,
        }
    }
    let mut text = json!({
        "apiVersion": "fleetwarden.io/v1alpha1",
        "cooldown": "5s",
        "taint": {"nodesPerSecond": 100},
        "evict": {"nodesPerSecond": 100, "maxNodesPerHour": "unlimited"},
        "agent": {"name": "cni", "daemonSet": "system/cni", "taint": {"after": "10s"}, "evict": {"after": "20s"}},
    });
    merge(&mut text, changes);
    let keys = text.as_object_mut().unwrap();
    let agents: Vec<_> = ["agent", "second"].into_iter().filter_map(|key| keys.remove(key)).collect();
    keys.insert("agents".into(), agents.into());
    Arc::new(Config::parse(&text.to_string()).unwrap())
}

pub fn refused(reason: Reason) -> Outcome {
    Outcome::Refused { refusal: reason.into(), retry_after: None }
}

type Intercept = Box<dyn FnMut(&Request) -> Option<Reply>>;

pub struct Rig {
    pub controller: Controller,
    pub now: Time,
    pub intercept: Intercept,
    /// Objects that only a live read shows.
    pub unwatched: Vec<Object>,
    pub silent: Option<Kind>,
    /// Every write of the state fails with this reason.
    pub saves_fail: Option<Reason>,
    pub stored: Option<StoredState>,
    pub requests: Vec<(Time, Request)>,
    pub notices: Vec<Notice>,
    pub attempts: Vec<Attempt>,
    pub saves: usize,
    objects: Vec<Object>,
    version: u64,
}

fn key(object: &Object) -> (std::mem::Discriminant<Object>, String) {
    let name = match object {
        Object::Node(node) => node.name.to_string(),
        Object::CustomNodeResource(node) => node.name.to_string(),
        Object::Pod(pod) => pod.name.to_string(),
        Object::DaemonSet(set) => set.name.to_string(),
        Object::Workload(workload) => workload.identity.uid.to_string(),
        Object::DisruptionBudget(budget) => budget.name.to_string(),
        Object::MigrationJob(job) => job.name.to_string(),
        Object::UnavailableBudget(budget) => budget.name.to_string(),
    };
    (std::mem::discriminant(object), name)
}

impl Rig {
    /// Nodes `n0`... with a Ready pod of DaemonSet `system/cni`, under a leader past its cooldown.
    pub fn new(nodes: usize, changes: Value) -> Self {
        let mut rig = Self {
            controller: Controller::new(config(changes), "rig".into(), START),
            now: START,
            intercept: Box::new(|_| None),
            unwatched: vec![],
            silent: None,
            saves_fail: None,
            stored: None,
            requests: vec![],
            notices: vec![],
            attempts: vec![],
            saves: 0,
            objects: vec![],
            version: 0,
        };
        rig.put(Object::DaemonSet(daemon_set("cni", true)));
        for name in (0..nodes).map(|index| format!("n{index}")) {
            rig.put(Object::Node(node(&name)));
            rig.put(Object::Pod(agent_pod("cni", &name)));
        }
        rig.restart();
        rig.run(10);
        rig
    }

    pub fn restart(&mut self) {
        self.controller = Controller::new(self.controller.config().clone(), "rig".into(), self.now);
        self.objects.clone().into_iter().for_each(|object| self.send(Input::Watched(Change::Put(object))));
        Kind::iter().for_each(|kind| self.send(Input::Watched(Change::Listed(kind))));
        self.send(Input::State(self.stored.clone()));
        // A replica stands by until it has the Lease.
        self.run(0);
        self.send(Input::Leading(Some(self.now + Duration::MAX)));
    }

    pub fn send(&mut self, input: Input) {
        self.controller.handle(input, self.now);
    }

    pub fn put(&mut self, mut object: Object) {
        self.version += 1;
        let version = self.version.to_string().into();
        match &mut object {
            Object::Node(node) => node.version = version,
            Object::CustomNodeResource(node) => node.version = version,
            Object::MigrationJob(job) => job.version = version,
            _ => {}
        }
        let replaced = key(&object);
        self.objects.retain(|other| key(other) != replaced);
        self.objects.push(object.clone());
        self.send(Input::Watched(Change::Put(object)));
    }

    pub fn delete(&mut self, object: Object) {
        self.objects.retain(|other| key(other) != key(&object));
        self.send(Input::Watched(Change::Delete(object)));
    }

    pub fn node(&self, name: &str) -> Node {
        self.controller.fleet().node(name).unwrap().clone()
    }

    pub fn pod(&self, name: &str) -> Pod {
        Pod::clone(self.controller.fleet().pod(&app(name)).unwrap())
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.node(name);
        edit(&mut node);
        self.put(Object::Node(node));
    }

    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.pod(name);
        edit(&mut pod);
        self.put(Object::Pod(pod));
    }

    pub fn set_ready(&mut self, node: &str, ready: bool) {
        self.put(Object::Pod(Pod { ready, ready_changed: Some(self.now), ..agent_pod("cni", node) }));
    }

    pub fn fail(&mut self, nodes: std::ops::Range<usize>) {
        nodes.for_each(|index| self.set_ready(&format!("n{index}"), false));
    }

    /// A StatefulSet with pods `NAME-0`... on these nodes.
    pub fn deploy(&mut self, name: &str, nodes: &[&str]) {
        self.put(workload("StatefulSet", name, nodes.len(), None));
        for (index, node) in nodes.iter().enumerate() {
            self.put(Object::Pod(pod(&format!("{name}-{index}"), node, owner("StatefulSet", name))));
        }
    }

    /// Edits the state ConfigMap as an operator would, without telling the watch.
    pub fn edit_state(&mut self, edit: impl FnOnce(&mut StoredState)) -> Input {
        self.version += 1;
        let state = self.stored.as_mut().unwrap();
        state.version = self.version;
        edit(state);
        Input::State(self.stored.clone())
    }

    pub fn control(&mut self, edit: impl FnOnce(&mut Controls)) {
        let input = self.edit_state(|state| edit(&mut state.controls));
        self.send(input);
    }

    pub fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        let mut passes_now = 0;
        while self.controller.next_sync() <= end {
            passes_now = if self.controller.next_sync() <= self.now { passes_now + 1 } else { 0 };
            assert!(passes_now < 200, "the core does not settle");
            self.now = self.now.max(self.controller.next_sync());
            let silent = self.silent;
            Kind::iter().filter(|kind| Some(*kind) != silent).for_each(|kind| self.send(Input::Heard(kind)));
            let effects = self.controller.sync(self.now);
            self.notices.extend(effects.notices);
            self.attempts.extend(effects.attempts);
            effects.save.into_iter().for_each(|save| self.save(save));
            for request in effects.requests {
                self.requests.push((self.now, request.clone()));
                let reply = (self.intercept)(&request).unwrap_or_else(|| self.perform(request));
                self.send(Input::Reply(reply));
            }
        }
        self.now = end;
    }

    fn save(&mut self, save: SaveState) {
        self.version += 1;
        let saved = if let Some(reason) = self.saves_fail {
            Saved::Failed(reason.into())
        } else if save.version != self.stored.as_ref().map(|state| state.version) {
            Saved::Conflict(self.stored.clone())
        } else {
            self.saves += 1;
            let controls =
                self.stored.take().filter(|_| !save.restores_pause).map_or(save.controls, |state| state.controls);
            self.stored = Some(StoredState { version: self.version, controls, ledger: Ok(save.ledger) });
            Saved::Done { version: self.version }
        };
        self.send(Input::Saved(saved));
    }

    fn perform(&mut self, request: Request) -> Reply {
        match request {
            Request::SetTaints(write) => {
                let taints = write.taints.clone();
                match write.target {
                    TaintTarget::Node => self.edit_node(&write.node, |node| node.taints = taints),
                    TaintTarget::CustomNodeResource => {
                        let custom = self.controller.fleet().custom_node(&write.node).unwrap().clone();
                        self.put(Object::CustomNodeResource(CustomNodeResource { taints, ..custom }));
                    }
                }
                Reply::SetTaints(write, Outcome::Done)
            }
            Request::Recheck(read) => Reply::Recheck(read, Ok([&self.objects[..], &self.unwatched].concat())),
            Request::RemovePod(kill) => {
                let grace_seconds = kill.grace_seconds.unwrap_or(30);
                let deadline = self.now + Duration::from_secs(grace_seconds.into());
                self.edit_pod(&kill.pod.name, |pod| pod.deletion = Some(Deletion { deadline, grace_seconds }));
                Reply::RemovePod(kill, Outcome::Done)
            }
            Request::WriteJob(write) => {
                let job = self.job(&write.job.name).unwrap();
                match write.status.clone() {
                    Some(status) => self.put(Object::MigrationJob(MigrationJob { status, ..job })),
                    None => self.delete(Object::MigrationJob(job)),
                }
                Reply::WriteJob(write, Outcome::Done)
            }
            Request::ReadJobPod(read) => {
                let live = Fleet::from_iter([&self.objects[..], &self.unwatched].concat());
                let pod = live.pod(&read.pod).map(|pod| Pod::clone(pod));
                Reply::ReadJobPod(read, Ok(pod))
            }
            other => panic!("the test must answer {other:?}"),
        }
    }

    /// Answers every removal of this pod.
    pub fn answer_kills(&mut self, pod: &'static str, outcome: Outcome) {
        self.intercept = Box::new(move |request| match request {
            Request::RemovePod(kill) if &*kill.pod.name == pod => Some(Reply::RemovePod(kill.clone(), outcome.clone())),
            _ => None,
        });
    }

    pub fn job(&self, name: &str) -> Option<MigrationJob> {
        self.controller.fleet().jobs().find(|job| &*job.name.name == name).cloned()
    }

    pub fn tainted(&self) -> Vec<&str> {
        let ours = |node: &&Node| node.taints.iter().any(Taint::is_ours);
        self.controller.fleet().nodes().filter(ours).map(|node| &*node.name).collect()
    }

    pub fn kills(&self) -> Vec<(Time, &RemovePod)> {
        let kills = self.requests.iter().filter_map(|(at, request)| match request {
            Request::RemovePod(kill) => Some((*at, kill)),
            _ => None,
        });
        kills.collect()
    }

    pub fn killed(&self) -> Vec<&str> {
        self.kills().into_iter().map(|(_, kill)| &*kill.pod.name).collect()
    }

    pub fn report(&self) -> Report {
        self.controller.report(self.now)
    }

    pub fn holds(&self, action: Action) -> Vec<Reason> {
        self.report().queue(action).holds.iter().map(|hold| hold.reason).collect()
    }

    pub fn agent(&self, node: &str) -> Option<AgentOnNode> {
        self.controller.explain(node, self.now)?.agents.into_iter().next()
    }

    pub fn status(&self, node: &str) -> Option<AgentStatus> {
        self.agent(node).map(|agent| agent.status)
    }

    pub fn blocked(&self, node: &str) -> Option<Reason> {
        Some(self.agent(node)?.next?.blocked?.reason)
    }

    pub fn waits_for(&self, pod: &str) -> Option<Refusal> {
        let pods = self.controller.explain(&self.pod(pod).node?, self.now)?.pods;
        pods.into_iter().find(|report| &*report.pod.name == pod).map(|report| report.state)
    }

    pub fn state_of(&self, pod: &str) -> Option<Reason> {
        self.waits_for(pod).map(|state| state.reason)
    }

    pub fn said(&self, reason: &str) -> usize {
        self.notices.iter().filter(|notice| notice.reason == reason).count()
    }
}
