//! The values that the eviction stages hand to each other: demands, candidates, and each pod's status.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{eligibility::Purpose, terms::Terms};
use crate::{
    config::Agent,
    model::{JobRequest, Method, Mode, ObjectName, Pod, PodProgress, Refusal, RoomPolicy, Time, Uid},
};

/// One drain's or one PodMigrationJob's wish to move a pod.
#[derive(Clone, Debug)]
pub struct Demand {
    pub pod: Arc<Pod>,
    pub source: Source,
    pub mode: Mode,
    pub method: Method,
    pub grace_seconds: Option<u32>,
    pub terms: Terms,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// `needs_taint` is false if the taint is only simulated, so that a live read cannot show it.
    Agent {
        agent: Arc<Agent>,
        needs_taint: bool,
        purpose: Purpose,
    },
    Job {
        name: ObjectName,
        uid: Uid,
        created: Time,
        request: JobRequest,
    },
}

/// One pod, with every demand to move it. A dry run's demands count only if there is no live one.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    pub mode: Mode,
    pub demands: Vec<Demand>,
    /// Whether the pod has something to lose by moving. The arbiter may find that it has not.
    pub is_working: bool,
    /// How sure of its room the arbiter has to be.
    pub room: RoomPolicy,
}

impl Candidate {
    pub fn group(demands: impl IntoIterator<Item = Demand>) -> BTreeMap<Uid, Self> {
        let mut by_pod = BTreeMap::new();
        for demand in demands {
            let new = || Self {
                pod: demand.pod.clone(),
                mode: demand.mode,
                demands: Vec::new(),
                is_working: true,
                room: RoomPolicy::Ignore,
            };
            let candidate = by_pod.entry(demand.pod.uid.clone()).or_insert_with(new);
            candidate.mode = candidate.mode.min(demand.mode);
            candidate.demands.push(demand);
            candidate.demands.retain(|demand| demand.mode == candidate.mode);
        }
        by_pod
    }

    /// `evict` wins over `delete`.
    pub fn method(&self) -> Method {
        self.demands.iter().map(|demand| demand.method).min().unwrap_or(Method::Evict)
    }

    /// The failing agents whose drains want the pod moved.
    pub fn agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.demands.iter().filter_map(|demand| match &demand.source {
            Source::Agent { agent, .. } => Some(agent),
            Source::Job { .. } => None,
        })
    }

    pub fn oldest_job(&self) -> Option<Time> {
        let created = |demand: &Demand| match demand.source {
            Source::Job { created, .. } => Some(created),
            Source::Agent { .. } => None,
        };
        self.demands.iter().filter_map(created).min()
    }
}

/// The pods that earlier passes have admitted.
#[derive(Default)]
pub struct InFlight {
    /// Their removal was sent, or may have been.
    pub sent: Vec<Arc<Pod>>,
    /// Those of `sent` that have no reply yet. A reply may come after the watch has shown the result.
    pub unanswered: Vec<Arc<Pod>>,
    /// Their removal is not sent yet. They go first, but must pass the arbiter again.
    pub unsent: Vec<Uid>,
    /// A dry run has just pretended to remove these. Only its own limits count them.
    pub simulated: Vec<Arc<Pod>>,
}

/// For each pod that is wanted moved, why it waits or how far it has got.
#[derive(Default)]
pub struct PodStatuses(BTreeMap<Uid, (Arc<Pod>, Refusal)>);

impl PodStatuses {
    pub fn set(&mut self, pod: &Arc<Pod>, status: impl Into<Refusal>) {
        self.0.insert(pod.uid.clone(), (pod.clone(), status.into()));
    }

    pub fn get(&self, pod: &Uid) -> Option<&Refusal> {
        self.0.get(pod).map(|(_, status)| status)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Arc<Pod>, Refusal)> {
        self.0.values()
    }

    /// Where several have a status for one pod, the last one counts.
    pub fn merge(all: impl IntoIterator<Item = Self>) -> Self {
        Self(all.into_iter().flat_map(|statuses| statuses.0).collect())
    }
}

/// `Terminating` or `Stuck`, for a pod that is being deleted.
pub fn leaving(pod: &Pod, stuck_after: Duration, now: Time) -> Option<Refusal> {
    let deadline = pod.deletion?.deadline;
    let stuck = || PodProgress::Stuck.because(format_args!("which ended at {deadline}"));
    Some(if now >= deadline + stuck_after { stuck() } else { PodProgress::Terminating.into() })
}
