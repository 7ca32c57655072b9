//! When a reservation may go.
//!
//! A reservation keeps a pod out of the count while our cache may still show it as available. So
//! time alone never ends one: after its term, the cache must show what became of the pod, or a
//! live read must show that the cache is right. It stays for its whole term even if the cache
//! shows the pod gone, because the next leader's cache may not. Terms run on our own clock from
//! when we first saw the reservation, so another replica's clock cannot shorten one.

use std::{collections::BTreeMap, time::Duration};

use super::updates::Updates;
use crate::{
    model::{BudgetStatus, Fleet, Name, ObjectName, Pod, Reservation, Time, UnavailableBudget},
    pass::{Outbox, ReadReserved, Request},
};

pub const DISRUPTION_TERM: Duration = Duration::from_secs(20);
pub const UPDATE_TERM: Duration = Duration::from_secs(10);
/// For a pod so new that the cache may have yet to show it. Such a reservation holds nothing back.
const UNSEEN_TERM: Duration = Duration::from_mins(5);
const RETRY: Duration = Duration::from_secs(2);
const MAX_READS: usize = 16;

/// The reservations of one budget, by pod and length of term.
#[derive(Default)]
pub struct Terms(BTreeMap<(ObjectName, Duration, Reservation), Term>);

struct Term {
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

pub struct Lapsed {
    /// With only the reservations that stay.
    pub status: BudgetStatus,
    /// Pods that were to be evicted or deleted, and are still there.
    pub not_deleted: Vec<Name>,
    pub next: Option<Time>,
}

impl Terms {
    pub fn lapse(&mut self, budget: &UnavailableBudget, context: &mut Context) -> Lapsed {
        let mut before = std::mem::take(&mut self.0);
        let mut reads = before.values().filter(|term| matches!(term.read, Read::Sent(_))).count();
        let mut status = budget.status.clone();
        let (mut not_deleted, mut next) = (Vec::new(), None);
        let lists = [(&mut status.disrupted_pods, DISRUPTION_TERM), (&mut status.unavailable_pods, UPDATE_TERM)];
        for (reservations, length) in lists {
            reservations.retain(|name, reservation| {
                let fresh = Term { since: context.now, read: Read::NotBefore(context.now) };
                let pod = ObjectName::new(budget.name.namespace.clone(), name.clone());
                let key = (pod.clone(), length, reservation.clone());
                let mut term = before.remove(&key).unwrap_or(fresh);
                let cached = context.fleet.pod(&pod).map(|pod| &**pod);
                let mut look_again = term.ends(length, reservation, cached, context);
                if look_again.is_some_and(|at| at <= context.now) {
                    look_again = Some(context.now + RETRY);
                    if reads < MAX_READS && matches!(term.read, Read::NotBefore(_)) {
                        reads += 1;
                        *context.last_read += 1;
                        term.read = Read::Sent(*context.last_read);
                        let read = ReadReserved { budget: budget.name.clone(), pod, id: *context.last_read };
                        context.outbox.requests.push(Request::ReadReserved(read));
                    }
                }
                let remains = cached.is_some_and(|pod| pod.uid == reservation.uid && pod.is_active());
                if look_again.is_none() && remains && length == DISRUPTION_TERM {
                    not_deleted.push(name.clone());
                }
                next = next.into_iter().chain(look_again).min();
                // Kept until the status no longer lists it, as the write may yet fail.
                self.0.insert(key, term);
                look_again.is_some()
            });
        }
        Lapsed { status, not_deleted, next }
    }

    /// `None` is a read that failed.
    pub fn found(&mut self, id: u64, live: Option<Option<Pod>>, now: Time) {
        if let Some(term) = self.0.values_mut().find(|term| matches!(term.read, Read::Sent(sent) if sent == id)) {
            term.read = live.map_or(Read::NotBefore(now + RETRY), |pod| Read::Found(pod.map(Box::new)));
        }
    }
}

impl Term {
    /// When to look again, or `None` if the reservation may go. A time that has come asks for a read.
    fn ends(
        &mut self,
        length: Duration,
        reservation: &Reservation,
        cached: Option<&Pod>,
        context: &Context,
    ) -> Option<Time> {
        let now = context.now;
        if now < self.since + length {
            return Some(self.since + length);
        }
        let Some(cached) = cached else {
            let was_shown = context.newest_pod > reservation.pod_created;
            return Some(self.since + UNSEEN_TERM).filter(|end| !was_shown && now < *end);
        };
        // Neither a pod's end nor its replacement is ever undone.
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
