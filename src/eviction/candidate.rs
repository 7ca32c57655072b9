//! Pods that somebody wants moved, and where each of them stands.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{JobRequest, Method, ObjectName, Pod, PodProgress, Refusal, Time, Uid};

#[derive(Clone, Debug)]
pub enum Source {
    /// A failing agent, by its place in the configuration.
    Agent(usize),
    Job {
        name: ObjectName,
        uid: Uid,
        created: Time,
        request: JobRequest,
    },
}

#[derive(Clone, Debug)]
pub struct Demand {
    pub source: Source,
    pub method: Method,
    pub grace_seconds: Option<u32>,
}

/// One pod, however many want it moved.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub pod: Arc<Pod>,
    pub demands: Vec<Demand>,
}

impl Candidate {
    /// `evict` wins over `delete`.
    pub fn method(&self) -> Method {
        self.demands.iter().map(|demand| demand.method).min().unwrap_or(Method::Evict)
    }

    pub fn oldest_job(&self) -> Option<Time> {
        let created = |demand: &Demand| match demand.source {
            Source::Job { created, .. } => Some(created),
            Source::Agent(_) => None,
        };
        self.demands.iter().filter_map(created).min()
    }
}

/// The work of one pass on pods. Each stage adds to it.
#[derive(Default)]
pub struct EvictionPlan {
    pub candidates: BTreeMap<Uid, Candidate>,
    /// Every pod that waits or is on its way out, and why.
    pub states: BTreeMap<Uid, (Arc<Pod>, Refusal)>,
}

impl EvictionPlan {
    pub fn demand(&mut self, pod: &Arc<Pod>, demand: Demand) {
        let blank = || Candidate { pod: pod.clone(), demands: Vec::new() };
        self.candidates.entry(pod.uid.clone()).or_insert_with(blank).demands.push(demand);
    }

    pub fn set_state(&mut self, pod: &Arc<Pod>, state: impl Into<Refusal>) {
        self.states.insert(pod.uid.clone(), (pod.clone(), state.into()));
    }
}

/// `Terminating` or `Stuck`, for a pod that is being deleted.
pub fn leaving(pod: &Pod, stuck_after: std::time::Duration, now: Time) -> Option<Refusal> {
    let deadline = pod.deletion?.deadline;
    let stuck = || PodProgress::Stuck.because(format_args!("which ended at {deadline}"));
    Some(if now >= deadline + stuck_after { stuck() } else { PodProgress::Terminating.into() })
}
