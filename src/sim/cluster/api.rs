//! The API server's answers to the controller.

use std::sync::Arc;

use super::Cluster;
use crate::{
    controller::{SaveState, Saved},
    eviction::eviction_api,
    model::{
        Bindings, Claims, CustomNodeResource, Fleet, Method, MigrationJob, Object, Pod, TaintTarget, Time, Workload,
    },
    pass::{
        Outcome, PlaceholderOp, ReadClaims, ReadScale, Recheck, RemovePod, Reply, Request, SetTaints, WriteJob,
        WritePlaceholder,
    },
};

impl Cluster {
    pub fn serve(&mut self, request: Request) -> Reply {
        match request {
            Request::SetTaints(write) => {
                let outcome = self.set_taints(&write);
                Reply::SetTaints(write, outcome)
            }
            Request::Recheck(read) => {
                let found = read_live(&self.objects, &read);
                Reply::Recheck(read, Ok(found))
            }
            Request::RemovePod(removal) => {
                let outcome = self.evict_or_delete(&removal);
                Reply::RemovePod(removal, outcome)
            }
            Request::ReadScale(read) => {
                let replicas = self.read_scale(&read);
                Reply::ReadScale(read, replicas)
            }
            Request::ReadClaims(read) => {
                let bindings = self.read_claims(&read);
                Reply::ReadClaims(read, bindings)
            }
            Request::WritePlaceholder(write) => {
                let outcome = self.write_placeholder(&write);
                Reply::WritePlaceholder(write, outcome)
            }
            Request::WriteJob(write) => {
                let outcome = self.write_job(&write);
                Reply::WriteJob(write, outcome)
            }
            Request::ReadJobPod(read) => {
                let pod = self.objects.pod(&read.pod).map(|pod| Pod::clone(pod));
                Reply::ReadJobPod(read, Ok(pod))
            }
            Request::Repair(request) => {
                let answer = self.serve_repair(&request);
                Reply::Repair(request, answer)
            }
            // No PodUnavailableBudget is ever listed.
            Request::WriteBudget(write) => Reply::WriteBudget(write, Outcome::Gone),
            Request::ReadReserved(read) => Reply::ReadReserved(read, Err(Outcome::Gone)),
        }
    }

    pub fn save(&mut self, save: SaveState) -> Saved {
        if save.version != self.state.as_ref().map(|state| state.version) {
            return Saved::Conflict(self.state.clone());
        }
        let controls = self.state.take().filter(|_| !save.writes_pauses).map_or(save.controls, |state| state.controls);
        Saved::Done { version: self.store_state(controls, Ok(save.ledger)) }
    }

    fn set_taints(&mut self, write: &SetTaints) -> Outcome {
        let stored = match write.target {
            TaintTarget::Node => self.objects.node(&write.node).map(|node| &node.version),
            TaintTarget::CustomNodeResource => self.objects.custom_node(&write.node).map(|custom| &custom.version),
        };
        match stored {
            None => return Outcome::Gone,
            Some(version) if *version != write.version => return Outcome::Conflict,
            Some(_) => {}
        }
        let mut taints = write.taints.clone();
        for taint in &mut taints {
            taint.time_added = taint.time_added.map(Time::whole_seconds);
        }
        match (write.target, self.objects.custom_node(&write.node).cloned()) {
            (TaintTarget::CustomNodeResource, Some(custom)) => {
                self.put(Object::CustomNodeResource(CustomNodeResource { taints, ..custom }));
                self.wake_scheduler();
            }
            _ => self.edit_node(&write.node, |node| node.taints = taints),
        }
        Outcome::Done
    }

    fn evict_or_delete(&mut self, removal: &RemovePod) -> Outcome {
        let Some(pod) = self.objects.pod(&removal.pod) else { return Outcome::Gone };
        // Budgets are recounted with each change, so no eviction is ever unconfirmed.
        if removal.method == Method::Evict
            && let Err(refusal) = eviction_api::verdict(pod, &self.objects, |_| 0)
        {
            return Outcome::Refused { refusal, retry_after: None };
        }
        if pod.uid != removal.uid {
            return Outcome::Conflict;
        }
        self.terminate(&removal.pod, removal.grace_seconds);
        Outcome::Done
    }

    /// The fleet does not hold the owners that are read through `/scale`, so their active pods stand in for their size.
    fn read_scale(&self, read: &ReadScale) -> Result<Option<usize>, Outcome> {
        let owned = |pod: &Pod| self.objects.workload_of(pod) == Some(&read.owner) && pod.is_active();
        match self.objects.pods_in(&read.namespace).filter(|pod| owned(pod)).count() {
            0 => Err(Outcome::Gone),
            replicas => Ok(Some(replicas)),
        }
    }

    fn read_claims(&self, read: &ReadClaims) -> Result<Arc<Bindings>, Outcome> {
        match self.objects.pod_with_uid(&read.pod, &read.uid).ok_or(Outcome::Gone)?.spec.claims(read.kind) {
            Claims::Read(bindings) => Ok(bindings.clone()),
            _ => Ok(Arc::new(Bindings { drivers: self.assumed_drivers.clone(), ..Bindings::default() })),
        }
    }

    fn write_placeholder(&mut self, write: &WritePlaceholder) -> Outcome {
        match (&write.op, self.objects.pod(&write.name).cloned()) {
            (PlaceholderOp::Create(pod), None) => self.create_placeholder(&write.name, pod),
            (PlaceholderOp::Delete(uid), Some(stored)) if stored.uid == *uid => self.remove_pod(&stored),
            (_, Some(_)) => return Outcome::Conflict,
            (_, None) => return Outcome::Gone,
        }
        Outcome::Done
    }

    fn write_job(&mut self, write: &WriteJob) -> Outcome {
        let Some(job) = self.objects.job(&write.job).cloned() else { return Outcome::Gone };
        if job.uid != write.uid || job.version != write.version {
            return Outcome::Conflict;
        }
        match write.status.clone() {
            Some(status) => self.put(Object::MigrationJob(MigrationJob { status, ..job })),
            None => self.delete(Object::MigrationJob(job)),
        }
        Outcome::Done
    }
}

pub fn read_live(fleet: &Fleet, read: &Recheck) -> Vec<Object> {
    let node = read.node.iter().filter_map(|name| fleet.node(name)).cloned().map(Object::Node);
    let custom = read.custom_node.iter().filter_map(|name| fleet.custom_node(name));
    let sets = read.daemon_sets.iter().filter_map(|name| fleet.daemon_set(name));
    let searched = read.node.iter().flat_map(|node| fleet.pods_on(node)).filter(|pod| {
        !read.pods.contains(&pod.name)
            && read.searches.iter().any(|search| search.namespace.is_empty() || search.namespace == pod.name.namespace)
    });
    let pods = read.pods.iter().filter_map(|name| fleet.pod(name)).chain(searched);
    let owners = read.pods.iter().filter_map(|name| fleet.workload(fleet.pod(name)?.owner_uid()?));
    let is_asked = |job: &&Workload| read.batch_jobs.contains(&job.name());
    node.chain(owners.filter(is_asked).cloned().map(Object::Workload))
        .chain(custom.cloned().map(Object::CustomNodeResource))
        .chain(read.node.iter().filter(|_| !read.drivers.is_empty()).flat_map(|node| fleet.drivers_on(node)))
        .chain(sets.cloned().map(Object::DaemonSet))
        .chain(pods.map(|pod| Object::Pod(Pod::clone(pod))))
        .chain(read.jobs.iter().filter_map(|name| fleet.job(name)).cloned().map(Object::MigrationJob))
        .collect()
}
