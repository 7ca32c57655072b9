//! Reserves room by a placeholder: a pod of ours with the size and placement of the pod that is to move.
//!
//! A placeholder's name says whose it is, and every pass removes those that nothing needs. So nothing has to be stored,
//! and a new leader carries on from what its watch shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use super::{Promises, Room, promises::Promise};
use crate::{
    eviction::Candidate,
    model::{Fleet, Mode, Node, ObjectName, Pod, PodPhase, PodWait, Refusal, RoomPolicy, Time, Uid},
    pass::{Backoff, Outbox, Outcome, Pass, PlaceholderOp, PlaceholderSettings, Request, WritePlaceholder},
};

const MAX_PLACEHOLDERS: usize = 100;
/// Long enough for an autoscaler to add a node. The rest of its lifetime is for the wait for the replacement.
const USABLE_FOR: Duration = Duration::from_mins(20);
const MAX_UNANSWERED: usize = 16;
/// After a placeholder has been of no use, its pod waits this long for another, so that other pods get their turn.
const PAUSE: Duration = Duration::from_mins(1);

/// Our last write of one placeholder.
#[derive(Default)]
struct Write {
    unanswered: bool,
    /// The server has accepted this write, and until then the watch may not show it.
    done: Option<(PlaceholderOp, Time)>,
    backoff: Option<Backoff>,
}

#[derive(Default)]
pub struct Placeholders {
    pub settings: Arc<PlaceholderSettings>,
    /// The pods that have asked for a placeholder in this pass, and have none.
    missing: Vec<Arc<Pod>>,
    writes: BTreeMap<ObjectName, Write>,
}

impl Placeholders {
    /// The pods that should move with a reservation. They keep their placeholders while they wait for anything else.
    pub fn wanted_by<'c>(candidates: impl Iterator<Item = &'c Candidate>) -> Vec<Uid> {
        let reserves =
            |it: &&Candidate| it.mode == Mode::Live && it.demands.iter().any(|it| it.terms.room == RoomPolicy::Reserve);
        candidates.filter(reserves).filter(|it| it.pod.is_active()).map(|it| it.pod.uid.clone()).collect()
    }

    fn name_for(&self, pod: &Uid) -> ObjectName {
        ObjectName::new(self.settings.namespace.clone(), format!("{}{pod}", Pod::PLACEHOLDER_PREFIX))
    }

    fn all<'f>(&self, fleet: &'f Fleet) -> impl Iterator<Item = &'f Arc<Pod>> + use<'f> {
        fleet.pods_starting_with(self.name_for(&Uid::default())).filter(|pod| pod.is_placeholder())
    }

    pub fn of<'f>(&self, pod: &Pod, fleet: &'f Fleet) -> Option<&'f Arc<Pod>> {
        let name = self.name_for(&pod.uid);
        let is_going = |write: &Write| write.unanswered || matches!(write.done, Some((PlaceholderOp::Delete(_), _)));
        fleet.pod(&name).filter(|it| it.is_active() && !self.writes.get(&name).is_some_and(is_going))
    }

    /// Refuses until a placeholder holds room for the pod on a healthy node, and asks for one if there is none.
    pub fn require(&mut self, pod: &Arc<Pod>, room: &Room<'_>, promises: &Promises) -> Result<(), Refusal> {
        let Some(placeholder) = self.of(pod, room.fleet) else { return Err(self.ask(pod, room.fleet)) };
        let Some(host) = room.fleet.node_of(placeholder).filter(|host| (room.is_healthy)(host) && pod.spec.suits(host))
        else {
            let shortage = room.check_alone(pod).err().and_then(|refusal| refusal.detail);
            let why = shortage.map_or_else(
                || format!("the scheduler has not put {} on a healthy node", placeholder.name),
                |it| it.to_string(),
            );
            return Err(PodWait::ReservingRoom.because(why));
        };
        // A replacement with no placeholder of its own may preempt this one. That is likely when we have just freed its
        // room, and this placeholder got there first.
        let may_come = |it: &&Promise| it.policy == RoomPolicy::Reserve || !it.is_due(room.fleet);
        let mut unplaced = promises.iter().filter(may_come).filter(|it| self.of(&it.pod, room.fleet).is_none());
        match unplaced.find(|promise| promise.pod.spec.suits(host)) {
            Some(earlier) => Err(PodWait::ReservingRoom.because(format_args!("{} is placed first", earlier.pod.name))),
            None => Ok(()),
        }
    }

    /// A gang that needs more placeholders than there can be must not take them all in vain.
    pub fn check_count(needed: usize) -> Result<(), Refusal> {
        let why = format_args!("its gang needs {needed} placeholders, and there can be only {MAX_PLACEHOLDERS}");
        if needed > MAX_PLACEHOLDERS { Err(PodWait::ReservingRoom.because(why)) } else { Ok(()) }
    }

    fn ask(&mut self, pod: &Arc<Pod>, fleet: &Fleet) -> Refusal {
        self.missing.push(pod.clone());
        match self.writes.get(&self.name_for(&pod.uid)).and_then(|write| write.backoff.as_ref()) {
            Some(backoff) => backoff.refusal.clone(),
            None if self.all(fleet).count() >= MAX_PLACEHOLDERS => {
                PodWait::ReservingRoom.because(format_args!("all {MAX_PLACEHOLDERS} placeholders are in use"))
            }
            None => PodWait::ReservingRoom.because("its placeholder is being created"),
        }
    }

    /// Removes the placeholders that are of no use, and creates the missing ones.
    pub fn sync(
        &mut self,
        wanted: &[Uid],
        promises: &Promises,
        is_healthy: &dyn Fn(&Node) -> bool,
        may_send: bool,
        pass: Pass<'_>,
        outbox: &mut Outbox,
    ) {
        let (Pass { fleet, now, .. }, missing) = (pass, mem::take(&mut self.missing));
        let promised = promises.iter().filter(|it| it.policy == RoomPolicy::Reserve && !it.is_due(fleet));
        let promised: BTreeSet<ObjectName> = promised.map(|it| self.name_for(&it.pod.uid)).collect();
        let needed: BTreeSet<ObjectName> =
            wanted.iter().map(|pod| self.name_for(pod)).chain(promised.clone()).collect();
        self.writes.retain(|name, write| {
            let is_shown = |op: &PlaceholderOp| matches!(op, PlaceholderOp::Create(_)) == fleet.pod(name).is_some();
            write.done.take_if(|(op, until)| is_shown(op) || now >= *until);
            let backs_off = write.backoff.is_some() && (needed.contains(name) || fleet.pod(name).is_some());
            write.unanswered || write.done.is_some() || backs_off
        });
        if !may_send {
            return;
        }
        for placeholder in self.all(fleet).filter(|pod| pod.deletion.is_none()) {
            let lifetime = if promised.contains(&placeholder.name) { WritePlaceholder::LIFETIME } else { USABLE_FOR };
            let fault = fault_of(placeholder, lifetime, is_healthy, pass);
            let op = PlaceholderOp::Delete(placeholder.uid.clone());
            if (fault.is_some() || !needed.contains(&placeholder.name))
                && let Some(write) = self.send(&placeholder.name, op, now, outbox)
                && let Some(fault) = fault
            {
                let refusal = PodWait::ReservingRoom.because(format_args!("its last placeholder {fault}"));
                write.backoff = Some(Backoff::after(None, refusal, Some(PAUSE), now));
            }
        }
        let unseen =
            self.writes.iter().filter(|(name, it)| (it.unanswered || it.done.is_some()) && fleet.pod(name).is_none());
        let mut count = self.all(fleet).count() + unseen.count();
        for pod in missing {
            let name = self.name_for(&pod.uid);
            if count < MAX_PLACEHOLDERS && fleet.pod(&name).is_none() {
                count += usize::from(self.send(&name, PlaceholderOp::Create(pod), now, outbox).is_some());
            }
        }
    }

    fn send(&mut self, name: &ObjectName, op: PlaceholderOp, now: Time, outbox: &mut Outbox) -> Option<&mut Write> {
        let is_busy =
            |it: &Write| it.unanswered || it.done.is_some() || it.backoff.as_ref().is_some_and(|it| now < it.until);
        if self.writes.get(name).is_some_and(is_busy)
            || self.writes.values().filter(|write| write.unanswered).count() >= MAX_UNANSWERED
        {
            return None;
        }
        let request = WritePlaceholder { name: name.clone(), op, settings: self.settings.clone() };
        outbox.requests.push(Request::WritePlaceholder(request));
        let write = self.writes.entry(name.clone()).or_default();
        write.unanswered = true;
        Some(write)
    }

    pub fn answer(&mut self, request: WritePlaceholder, outcome: &Outcome, pass: Pass<'_>) {
        let Some(write) = self.writes.get_mut(&request.name) else { return };
        write.unanswered = false;
        match (&request.op, outcome) {
            // A conflict means that it was created, or replaced, before.
            (PlaceholderOp::Create(_), Outcome::Done | Outcome::Conflict) => write.backoff = None,
            (PlaceholderOp::Delete(_), Outcome::Done | Outcome::Conflict | Outcome::Gone) => {}
            _ => {
                let (refusal, retry_after) = outcome.refusal();
                let refusal =
                    PodWait::PlaceholderFailed.because(refusal.detail.as_deref().unwrap_or(refusal.reason.meaning()));
                write.backoff = Some(Backoff::after(write.backoff.as_ref(), refusal, retry_after, pass.now));
                if !matches!(outcome, Outcome::Unknown(_)) {
                    return;
                }
            }
        }
        write.done = Some((request.op, pass.seen_by()));
    }
}

fn fault_of(
    placeholder: &Pod,
    lifetime: Duration,
    is_healthy: &dyn Fn(&Node) -> bool,
    pass: Pass<'_>,
) -> Option<&'static str> {
    if pass.now >= placeholder.created + lifetime {
        Some("was too old")
    } else if placeholder.phase == PodPhase::Finished {
        Some("failed")
    } else {
        // An autoscaler may have added the node for this placeholder, and its agents need time to start.
        let is_unfit = |host: &&Node| {
            let is_new = host.created >= placeholder.created && !host.unschedulable;
            !(placeholder.spec.suits(host) && (is_new || is_healthy(host)))
        };
        pass.fleet.node_of(placeholder).filter(is_unfit).map(|_| "was on a node that cannot take the pod")
    }
}
