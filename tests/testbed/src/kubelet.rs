//! Plays every node's kubelet: starts bound pods, reports their readiness and finishes deletions.
//!
//! The API shows the same things in the same order as under a real kubelet 1.34.3, with shorter delays.
//! This file has what a test can do to pods, and `node` has what it can do to a whole node.

mod lifecycle;
mod node;
mod selection;
mod state;
mod status;
mod sync;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::json;
use tokio::task::JoinSet;

pub use self::selection::Pods;
use self::state::State;
use crate::{Api, Cluster, lock};

/// Runs on the caller's runtime until dropped.
pub struct Kubelet {
    api: Api,
    state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

impl Kubelet {
    pub fn start(cluster: &Cluster) -> Self {
        let (api, state) = (cluster.system.clone(), Arc::<Mutex<State>>::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(sync::observe(api.clone(), state.clone()));
        tasks.spawn(sync::act(api.clone(), state.clone()));
        Self { api, state, _tasks: tasks }
    }

    /// Makes the pods with label `app` on `node` unready, and their replacements too.
    pub fn break_agent(&self, node: &str, app: &str) {
        self.fail(Pods::Agent { node: node.into(), app: app.into() });
    }

    pub fn heal_agent(&self, node: &str, app: &str) {
        self.heal(&Pods::Agent { node: node.into(), app: app.into() });
    }

    pub fn fail(&self, pods: Pods) {
        self.change(|state| state.failing.insert(pods));
    }

    /// The pods stay Running, and are Ready for a moment between back-offs.
    pub fn crash_loop(&self, pods: Pods) {
        self.change(|state| state.crashing.insert(pods));
    }

    /// Undoes an equal [`Self::fail`] or [`Self::crash_loop`].
    pub fn heal(&self, pods: &Pods) {
        self.change(|state| (state.failing.remove(pods), state.crashing.remove(pods)));
    }

    pub fn heal_all(&self) {
        self.change(|state| (state.failing.clear(), state.crashing.clear()));
    }

    /// Leaves these pods Terminating, and as Ready as they were, like a process that ignores SIGTERM.
    pub fn keep_terminating(&self, pods: Pods) {
        self.change(|state| state.stuck.insert(pods));
    }

    pub fn finish_terminating(&self) {
        self.change(|state| state.stuck.clear());
    }

    /// How long a new or restarted container takes to be Ready; at first, no time.
    pub fn set_start_delay(&self, delay: Duration) {
        self.change(|state| state.start_delay = delay);
    }

    /// Makes `second` another tag of the image `first`. A container's status then names `first`, whichever
    /// of the two its spec has.
    pub fn tag_image(&self, first: &str, second: &str) {
        self.change(|state| state.first_tags.insert(second.into(), first.into()));
    }

    /// Adds an ephemeral container, as `kubectl debug` does. An API server that keeps a generation for pods raises it.
    pub async fn debug(&self, namespace: &str, pod: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/ephemeralcontainers");
        let patch = json!({"spec": {"ephemeralContainers": [{"name": "debugger", "image": "debugger:1"}]}});
        self.api.patch_strategic(&path, patch).await.map(drop)
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        for tracked in state.by_uid.values_mut() {
            tracked.due = Some(Instant::now());
        }
        change(&mut state)
    }
}
