//! One request to remove a pod: its method, its grace period and its grounds.

use std::sync::Arc;

use crate::{
    eviction::{Candidate, Demand, Source},
    model::{Method, Mode, Name, Pod},
    pass::{Attempt, Notice, Outbox, RemovePod, Subject, WriteResult},
};

pub struct Removal {
    pub pod: Arc<Pod>,
    pub mode: Mode,
    method: Method,
    grace_seconds: Option<u32>,
    /// Empty if only a job asks for it.
    agent: Name,
    grounds: String,
}

impl Removal {
    /// Sends the shortest grace period that a confirmed demand names. If none names one, the pod keeps its own.
    pub fn new(candidate: &Candidate, confirmed: Vec<(&Demand, String)>) -> Option<Self> {
        let grace_seconds = confirmed.iter().filter_map(|(demand, _)| demand.grace_seconds).min();
        let (demand, grounds) = confirmed.into_iter().next()?;
        let agent = match &demand.source {
            Source::Agent { agent, .. } => agent.name.clone(),
            Source::Job { .. } => Name::default(),
        };
        let (pod, mode) = (candidate.pod.clone(), candidate.mode);
        Some(Self { pod, mode, method: candidate.method(), grace_seconds, agent, grounds })
    }

    /// A second request for a terminating pod, if a job asks for a grace period that is shorter than both the pod's
    /// present one and the one that we last `sent`.
    pub fn escalation(candidate: &Candidate, sent: Option<u32>) -> Option<Self> {
        let present = candidate.pod.deletion?.grace_seconds.min(sent.unwrap_or(u32::MAX));
        let shorter = candidate.demands.iter().filter_map(|demand| match (&demand.source, demand.grace_seconds) {
            (Source::Job { name, .. }, Some(grace)) if grace < present => {
                Some((demand, format!("PodMigrationJob {} asks for a shorter grace period", name.name)))
            }
            _ => None,
        });
        Self::new(candidate, shorter.collect())
    }

    pub fn request(&self) -> RemovePod {
        let Self { pod, method, grace_seconds, grounds, .. } = self;
        RemovePod {
            pod: pod.name.clone(),
            uid: pod.uid.clone(),
            method: *method,
            grace_seconds: *grace_seconds,
            message: grounds.clone(),
        }
    }

    pub fn announce(&self, result: WriteResult, outbox: &mut Outbox) {
        outbox.attempts.push(Attempt::Eviction { agent: self.agent.clone(), result });
        let (reason, verb) = match (result, self.method) {
            (WriteResult::Success, Method::Evict) => ("Evicted", "evicted"),
            (WriteResult::Success, Method::Delete) => ("Deleted", "deleted"),
            (WriteResult::DryRun, Method::Evict) => ("WouldEvict", "dry run: would evict"),
            (WriteResult::DryRun, Method::Delete) => ("WouldDelete", "dry run: would delete"),
            _ => return,
        };
        let subject = Subject::from(&*self.pod);
        outbox.notices.push(Notice {
            subject,
            warning: true,
            reason,
            message: format!("{verb} the pod, as {}", self.grounds),
        });
    }
}
