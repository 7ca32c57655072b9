//! When a reservation expires.
//!
//! A reservation keeps a pod out of the count while the cache may still show the pod as available. So
//! time alone never ends a reservation: after its TTL, the cache must show what became of the pod, or a
//! live read must confirm the cache. A reservation stays for its whole TTL even if the cache shows that
//! the pod is gone, because the next leader's cache may be older. The TTL runs on this replica's clock,
//! from when it first saw the reservation, so another replica's clock cannot shorten it.

use std::{collections::BTreeMap, time::Duration};

use super::updates::Updates;
use crate::{
    model::{BudgetStatus, Fleet, Name, ObjectName, Pod, Reservation, Time, UnavailableBudget},
    pass::{Outbox, ReadReserved, Request},
};

pub const DISRUPTION_TTL: Duration = Duration::from_secs(20);
pub const UPDATE_TTL: Duration = Duration::from_secs(10);
/// The TTL for a pod so new that the cache may not show it yet. Such a pod is not counted, so waiting costs nothing.
const UNSEEN_TTL: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(2);
const MAX_READS: usize = 16;

/// A timer for each of a budget's reservations, by pod and TTL.
#[derive(Default)]
pub struct Timers(BTreeMap<(ObjectName, Duration, Reservation), Timer>);

struct Timer {
    since: Time,
    read: Read,
}

enum Read {
    NotBefore(Time),
    Sent(u64),
    Found(Option<Box<Pod>>),
    Confirmed,
}

pub struct Context<'a> {
    pub fleet: &'a Fleet,
    /// When the newest pod that the watch has shown was created.
    pub newest_pod: Time,
    pub updates: &'a Updates,
    pub last_read: &'a mut u64,
    pub outbox: &'a mut Outbox,
    pub now: Time,
}

pub struct Expiry {
    /// The status without the reservations that have expired.
    pub status: BudgetStatus,
    /// Pods that were to be evicted or deleted, and are still there.
    pub not_deleted: Vec<Name>,
    pub next: Option<Time>,
}

impl Timers {
    pub fn expire(&mut self, budget: &UnavailableBudget, context: &mut Context) -> Expiry {
        let mut before = std::mem::take(&mut self.0);
        let mut reads = before.values().filter(|timer| matches!(timer.read, Read::Sent(_))).count();
        let mut status = budget.status.clone();
        let (mut not_deleted, mut next) = (Vec::new(), None);
        let lists = [(&mut status.disrupted_pods, DISRUPTION_TTL), (&mut status.unavailable_pods, UPDATE_TTL)];
        for (reservations, ttl) in lists {
            reservations.retain(|name, reservation| {
                let fresh = Timer { since: context.now, read: Read::NotBefore(context.now) };
                let pod = ObjectName::new(budget.name.namespace.clone(), name.clone());
                let key = (pod.clone(), ttl, reservation.clone());
                let mut timer = before.remove(&key).unwrap_or(fresh);
                let cached = context.fleet.pod(&pod).map(|pod| &**pod);
                let mut check_again = timer.next_check(ttl, reservation, cached, context);
                if check_again.is_some_and(|at| at <= context.now) {
                    check_again = Some(context.now + RETRY);
                    if reads < MAX_READS && matches!(timer.read, Read::NotBefore(_)) {
                        reads += 1;
                        *context.last_read += 1;
                        timer.read = Read::Sent(*context.last_read);
                        let read = ReadReserved { budget: budget.name.clone(), pod, id: *context.last_read };
                        context.outbox.requests.push(Request::ReadReserved(read));
                    }
                }
                let remains = cached.is_some_and(|pod| pod.uid == reservation.uid && pod.is_active());
                if check_again.is_none() && remains && ttl == DISRUPTION_TTL {
                    not_deleted.push(name.clone());
                }
                next = next.into_iter().chain(check_again).min();
                // The timer is kept until the status no longer lists the reservation, because the write may fail.
                self.0.insert(key, timer);
                check_again.is_some()
            });
        }
        Expiry { status, not_deleted, next }
    }

    /// Records the result of a live read. `live` is `None` if the read failed.
    pub fn found(&mut self, id: u64, live: Option<Option<Pod>>, now: Time) {
        if let Some(timer) = self.0.values_mut().find(|timer| matches!(timer.read, Read::Sent(sent) if sent == id)) {
            timer.read = live.map_or(Read::NotBefore(now + RETRY), |pod| Read::Found(pod.map(Box::new)));
        }
    }
}

impl Timer {
    /// When to check again, or `None` if the reservation has expired. A time that is not after now asks for a live read.
    fn next_check(
        &mut self,
        ttl: Duration,
        reservation: &Reservation,
        cached: Option<&Pod>,
        context: &Context,
    ) -> Option<Time> {
        let now = context.now;
        if now < self.since + ttl {
            return Some(self.since + ttl);
        }
        let Some(cached) = cached else {
            let was_shown = context.newest_pod > reservation.pod_created;
            return Some(self.since + UNSEEN_TTL).filter(|end| !was_shown && now < *end);
        };
        // A pod that has ended or been replaced never comes back, so the cache needs no confirming.
        if !reservation.holds(cached) || (cached.uid == reservation.uid && !cached.is_active()) {
            return None;
        }
        if let Read::Found(live) = &self.read {
            let agrees = live.as_deref().is_some_and(|live| {
                let state = |pod: &Pod| (pod.is_active(), pod.ready, pod.ready_changed, pod.image_mismatch.clone());
                let is_undisturbed = live.is_available() && live.image_mismatch.is_none();
                live.uid == cached.uid && (is_undisturbed || state(live) == state(cached))
            });
            self.read = if agrees { Read::Confirmed } else { Read::NotBefore(now + RETRY) };
        }
        match self.read {
            Read::Confirmed => None,
            Read::NotBefore(at) => Some(at),
            Read::Sent(_) | Read::Found(_) => Some(now),
        }
    }
}
