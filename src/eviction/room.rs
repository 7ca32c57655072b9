//! Whether an evicted pod's replacement would fit on a healthy node.
//!
//! We cannot know which node the scheduler will choose for the pods that are already on their way. So a pod has room
//! only if it fits wherever those land. The answer may be "no" too often, but it is never a wrong "yes".

mod hosts;
mod placeholders;
mod promises;

use std::{cell::OnceCell, collections::HashSet, sync::Arc};

use self::hosts::{Host, Hosts};
pub use self::{placeholders::Placeholders, promises::Promises};
use crate::model::{Fleet, Milli, Node, Pod, PodWait, Refusal, RoomPolicy};

/// Remembers what is free, so it must not outlive one pass.
pub struct Room<'a> {
    fleet: &'a Fleet,
    is_healthy: &'a dyn Fn(&Node) -> bool,
    /// Counting visits every node, so it is done only if some pod needs room.
    hosts: OnceCell<Hosts<'a>>,
    /// The evicted pods whose replacements have no node yet.
    promised: Vec<Arc<Pod>>,
    /// Those of them that were evicted only because they had room.
    assured: Vec<Arc<Pod>>,
}

impl<'a> Room<'a> {
    pub fn new(fleet: &'a Fleet, is_healthy: &'a dyn Fn(&Node) -> bool) -> Self {
        Self { fleet, is_healthy, hosts: OnceCell::new(), promised: Vec::new(), assured: Vec::new() }
    }

    fn hosts(&self) -> &Hosts<'a> {
        self.hosts.get_or_init(|| Hosts::new(self.fleet, self.is_healthy))
    }

    /// Keeps room for the replacement of a pod that is being evicted.
    pub fn promise(&mut self, pod: &Arc<Pod>, policy: RoomPolicy) {
        self.promised.push(pod.clone());
        self.assured.extend((policy == RoomPolicy::Check).then(|| pod.clone()));
    }

    /// Whether the pod would fit if no other were on its way.
    pub fn check_alone(&self, pod: &Pod) -> Result<(), Refusal> {
        let hosts = self.hosts();
        hosts.with_room_for(pod).next().map(drop).ok_or_else(|| PodWait::NoRoom.because(hosts.shortage(pod)))
    }

    /// Whether all of these pods are sure to fit, and leave the earlier ones their room.
    pub fn check_together(&self, pods: &[&Pod]) -> Result<(), Refusal> {
        let all = self.promised_and(pods);
        match pods.len() {
            _ if distinct(pods).all(|pod| self.is_sure_to_fit(pod, &all)) => self.check_harmless(pods),
            1 => Err(PodWait::NoRoom.because("the free room is promised to pods that were evicted before it")),
            count => Err(PodWait::NoRoom
                .because(format_args!("{count} pods of its gang must move, and there is room for fewer"))),
        }
    }

    /// Whether these pods cannot take the room on which an earlier eviction has relied.
    pub fn check_harmless(&self, pods: &[&Pod]) -> Result<(), Refusal> {
        if self.assured.is_empty() {
            return Ok(());
        }
        let (before, after) = (self.promised_and(&[]), self.promised_and(pods));
        let assured: Vec<&Pod> = self.assured.iter().map(AsRef::as_ref).collect();
        let harmed =
            distinct(&assured).find(|pod| !self.is_sure_to_fit(pod, &after) && self.is_sure_to_fit(pod, &before));
        harmed.map_or(Ok(()), |pod| {
            Err(PodWait::NoRoom.because(format_args!("the free room is promised to {}", pod.name)))
        })
    }

    fn promised_and<'p>(&'p self, pods: &[&'p Pod]) -> Vec<&'p Pod> {
        self.promised.iter().map(AsRef::as_ref).chain(pods.iter().copied()).collect()
    }

    /// Whether some host is left for `pod`, wherever the others among `all` land.
    fn is_sure_to_fit(&self, pod: &Pod, all: &[&Pod]) -> bool {
        let hosts = self.hosts();
        // Each of the others can take the room on one host at most.
        let roomy: Vec<Host> = hosts.with_room_for(pod).take(all.len()).collect();
        if roomy.len() == all.len() {
            return true;
        }
        let competes = |other: &&Pod| other.uid != pod.uid && roomy.iter().any(|host| hosts.takes(*host, other));
        let rivals: Vec<&Pod> = all.iter().copied().filter(competes).collect();
        // A small launcher beside large workers would count as one more worker, so it is also tried the other way.
        let (alike, unlike): (Vec<&Pod>, Vec<&Pod>) =
            rivals.iter().partition(|it| it.spec.requests == pod.spec.requests);
        hosts.outlast(pod, &roomy, &rivals, &[]) || hosts.outlast(pod, &roomy, &alike, &unlike)
    }
}

impl Hosts<'_> {
    /// Whether there are too few `rivals` to fill all of these hosts, even if each is as large as the largest, and
    /// each host also gets all the pods of `everywhere`.
    fn outlast(&self, pod: &Pod, hosts: &[Host], rivals: &[&Pod], everywhere: &[&Pod]) -> bool {
        let amounts = |(resource, own): (_, Milli)| {
            let need = |other: &&Pod| other.spec.requests.need_of(resource);
            (
                self.free(resource),
                everywhere.iter().map(need).fold(own, Milli::saturating_add),
                rivals.iter().map(need).max(),
            )
        };
        let resources: Vec<_> = pod.spec.requests.needs().map(amounts).collect();
        let rivals_to_fill = |host: &Host| {
            let by_resource =
                resources.iter().map(|(free, needed, largest)| match free[*host].saturating_sub(*needed) {
                    ..0 => 0,
                    spare => {
                        largest.and_then(|largest| spare.checked_div(largest)).unwrap_or(Milli::MAX).saturating_add(1)
                    }
                });
            by_resource.min().and_then(|count| usize::try_from(count).ok()).unwrap_or(0)
        };
        hosts.iter().map(rivals_to_fill).fold(0, usize::saturating_add) > rivals.len()
    }
}

/// Replicas from one node get the same answer, so one of them is enough.
fn distinct<'p>(pods: &[&'p Pod]) -> impl Iterator<Item = &'p Pod> {
    let mut seen = HashSet::new();
    pods.iter().copied().filter(move |pod| seen.insert((Arc::as_ptr(&pod.spec), &pod.node)))
}
