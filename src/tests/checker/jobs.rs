//! Which evictions a PodMigrationJob justifies. These need no taint and no failure.

use std::time::Duration;

use super::{
    Checker, LiveRead, Observed, Reached, Violation,
    facts::is_pinned,
    levels::{Level, is_dry_run},
    promise,
};
use crate::{
    model::{Action, Fleet, JobPhase, JobRequest, Method, Pod, Time},
    pass::RemovePod,
};

const DEFAULT_TTL: Duration = Duration::from_mins(30);

/// The requests of the jobs that still ask for this very pod, and not for another one of its name.
pub fn requests_for<'a>(pod: &'a Pod, fleet: &'a Fleet, now: Time) -> impl Iterator<Item = &'a JobRequest> {
    fleet.jobs().filter_map(move |job| {
        let request = job.request.as_ref().ok()?;
        let is_meant = (&job.name.namespace, &request.pod) == (&pod.name.namespace, &pod.name.name)
            && request.pod_uid.as_ref().map_or(pod.created <= job.created, |uid| *uid == pod.uid)
            && job.status.pod_uid.iter().all(|uid| *uid == pod.uid);
        let is_open = matches!(job.status.phase, JobPhase::Pending | JobPhase::Running)
            && !request.paused
            && now < job.created + request.ttl.unwrap_or(DEFAULT_TTL);
        (is_meant && is_open).then_some(request)
    })
}

/// Whether these objects show a job that asks for the removal, and a pod that the job may move.
fn is_requested(removal: &RemovePod, fleet: &Fleet, now: Time) -> bool {
    let Some(pod) = fleet.pod_with_uid(&removal.pod, &removal.uid) else { return false };
    let loses_nothing = |request: &JobRequest| {
        (request.include_local_storage || !pod.spec.local_storage)
            && (request.include_bare_pods || pod.spec.owner.is_some())
    };
    removal.method == Method::Evict && !is_pinned(pod, now) && requests_for(pod, fleet, now).any(loses_nothing)
}

impl Checker {
    /// Returns whether a job justifies the removal. If none does, a failure must.
    pub(super) fn check_job(
        &mut self,
        observed: &mut Observed,
        removal: &RemovePod,
        now: Time,
    ) -> Result<bool, Violation> {
        let pod = observed.fleet.pod_with_uid(&removal.pod, &removal.uid);
        // A job may shorten the grace period of a pod that is already terminating, which needs no live read.
        let shortens_grace =
            pod.is_some_and(|pod| pod.deletion.is_some()) && is_requested(removal, &observed.fleet, now);
        if !shortens_grace {
            let confirms =
                |read: &&mut LiveRead| read.may_justify(removal, now) && is_requested(removal, &read.truth, now);
            let Some(read) = observed.reads.iter_mut().rfind(confirms) else { return Ok(false) };
            read.spent.insert(removal.uid.clone());
        }
        let host = pod.and_then(|pod| observed.fleet.node_of(pod));
        let is_dry = match host {
            Some(host) => is_dry_run(&self.config(), Action::Evict, &host.labels, None),
            // A pod that has no node is in no pool.
            None => Level::Fleet.keys(&self.config(), Action::Evict).dry_run,
        };
        promise!(1, now, !is_dry, "a job moves {} in a dry run", removal.pod);
        self.check_queue_open(observed, Action::Evict, host, now)?;
        self.reached.insert(Reached::MigrationJob);
        Ok(true)
    }
}
