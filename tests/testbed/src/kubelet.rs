//! Plays every node's kubelet: starts bound pods, reports their readiness and finishes deletions.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Api, Cluster, Object, lock};

const TICK: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);

/// Chooses pods, now and in future.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pods {
    All,
    Named(String),
    OnNode(String),
    /// By label `app`.
    App(String),
    Agent {
        node: String,
        app: String,
    },
    Image(String),
}

impl Pods {
    fn include(&self, pod: &Value) -> bool {
        let has_app = |app: &str| pod["metadata"]["labels"]["app"] == app;
        match self {
            Self::All => true,
            Self::Named(name) => pod.name() == name,
            Self::OnNode(node) => pod.node_name() == node,
            Self::App(app) => has_app(app),
            Self::Agent { node, app } => has_app(app) && pod.node_name() == node,
            Self::Image(image) => images(pod, "/spec/containers").contains(&image.as_str()),
        }
    }
}

/// Runs on the caller's runtime until dropped.
pub struct Kubelet {
    state: Arc<Mutex<State>>,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct State {
    by_uid: HashMap<String, Tracked>,
    failing: HashSet<Pods>,
    stuck: HashSet<Pods>,
    start_delay: Duration,
}

struct Tracked {
    pod: Value,
    started: Instant,
    /// When to compare the pod with the rules again.
    due: Option<Instant>,
}

enum Write {
    Status { path: String, patch: Value },
    Remove { path: String, uid: String },
}

impl Kubelet {
    pub fn start(cluster: &Cluster) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let mut tasks = JoinSet::new();
        tasks.spawn(observe(cluster.system.clone(), state.clone()));
        tasks.spawn(act(cluster.system.clone(), state.clone()));
        Self { state, _tasks: tasks }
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

    /// Undoes an equal [`Self::fail`].
    pub fn heal(&self, pods: &Pods) {
        self.change(|state| state.failing.remove(pods));
    }

    pub fn heal_all(&self) {
        self.change(|state| state.failing.clear());
    }

    /// Leaves these pods Terminating once they are deleted or evicted.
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

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) {
        let mut state = lock(&self.state);
        change(&mut state);
        for tracked in state.by_uid.values_mut() {
            tracked.due = Some(Instant::now());
        }
    }
}

impl State {
    fn see(&mut self, pod: Value) {
        let now = Instant::now();
        let same_images = |old: &&Tracked| images(&old.pod, "/spec/containers") == images(&pod, "/spec/containers");
        let started = self.by_uid.get(pod.uid()).filter(same_images).map_or(now, |old| old.started);
        self.by_uid.insert(pod.uid().into(), Tracked { pod, started, due: Some(now) });
    }

    fn due_writes(&mut self) -> Vec<(String, Write)> {
        let now = Instant::now();
        let mut writes = Vec::new();
        for (uid, tracked) in &mut self.by_uid {
            if tracked.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            let pod = &tracked.pod;
            let chosen = |rules: &HashSet<Pods>| rules.iter().any(|pods| pods.include(pod));
            let path = format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name());
            if pod.is_terminating() {
                if !chosen(&self.stuck) {
                    writes.push((uid.clone(), Write::Remove { path, uid: uid.clone() }));
                }
                continue;
            }
            if matches!(pod.text("/status/phase"), "Succeeded" | "Failed") {
                continue;
            }
            let running = images(pod, "/status/containerStatuses");
            let up_to_date = running == images(pod, "/spec/containers");
            let restarting = !up_to_date && !running.is_empty();
            let ready_at = tracked.started + self.start_delay;
            let starting = now < ready_at && !pod.has_condition("Ready");
            let ready = !restarting && !starting && !chosen(&self.failing);
            if starting {
                tracked.due = Some(ready_at);
            }
            if !up_to_date || ready != pod.has_condition("Ready") {
                writes.push((uid.clone(), Write::Status { path, patch: status(pod, ready, restarting) }));
            }
        }
        writes
    }
}

fn images<'a>(pod: &'a Value, containers: &str) -> Vec<&'a str> {
    pod.items(containers).iter().map(|container| container.text("/image")).collect()
}

fn status(pod: &Value, ready: bool, restarting: bool) -> Value {
    let now = Time(Timestamp::now());
    let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0) + u64::from(restarting);
    let container = |spec: &Value| {
        json!({
            "name": spec["name"],
            "image": spec["image"],
            "imageID": spec["image"],
            "ready": ready,
            "started": true,
            "restartCount": restarts,
            "state": {"running": {"startedAt": now}},
        })
    };
    let truth = if ready { "True" } else { "False" };
    let condition = |kind| json!({"type": kind, "status": truth, "lastTransitionTime": now});
    json!({
        // A write based on an old view conflicts, and the newer view brings its own.
        "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
        "status": {
            "phase": "Running",
            "conditions": [condition("Ready"), condition("ContainersReady")],
            "containerStatuses": pod.items("/spec/containers").iter().map(container).collect::<Value>(),
        },
    })
}

async fn observe(api: Api, state: Arc<Mutex<State>>) {
    loop {
        // The API server may be down on purpose.
        let _ = follow(&api, &state).await;
        sleep(RETRY).await;
    }
}

async fn follow(api: &Api, state: &Mutex<State>) -> Result<()> {
    let (pods, mut changes) = api.watch("/api/v1/pods?fieldSelector=spec.nodeName!%3D").await?;
    {
        let mut state = lock(state);
        state.by_uid.clear();
        pods.into_iter().for_each(|pod| state.see(pod));
    }
    while let Some(change) = changes.try_next().await? {
        match change {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => lock(state).see(pod),
            WatchEvent::Deleted(pod) => drop(lock(state).by_uid.remove(pod.uid())),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(error) => bail!("{error:?}"),
        }
    }
    Ok(())
}

async fn act(api: Api, state: Arc<Mutex<State>>) {
    loop {
        let writes = lock(&state).due_writes();
        let (api, state) = (&api, &state);
        stream::iter(writes)
            .for_each_concurrent(8, |(uid, write)| async move {
                if !send(api, write).await
                    && let Some(tracked) = lock(state).by_uid.get_mut(&uid)
                {
                    tracked.due.get_or_insert(Instant::now() + RETRY);
                }
            })
            .await;
        sleep(TICK).await;
    }
}

async fn send(api: &Api, write: Write) -> bool {
    match write {
        Write::Status { path, patch } => api.patch_strategic(&format!("{path}/status"), patch).await.is_ok(),
        Write::Remove { path, uid } => {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            api.request(Method::DELETE, &path, Some(&options)).await.is_ok_and(|reply| reply.code < 300)
        }
    }
}
