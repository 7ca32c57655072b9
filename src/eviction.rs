//! Moves pods, whether a drain or a PodMigrationJob asks for it.
//!
//! A pod that passes [`eligibility`] becomes a [`Candidate`]. The [`Arbiter`] admits it when its eviction would help
//! and the limits allow, and the [`Evictor`] records it, rechecks it live and removes it.

mod arbiter;
mod candidate;
pub mod eligibility;
pub mod eviction_api;
mod evictor;
pub mod gang;
mod jobs;
mod lookups;
mod room;
pub mod terms;

use self::terms::{Terms, is_working};
pub use self::{
    arbiter::{Arbiter, Context, check_modelled},
    candidate::*,
    evictor::{Batch, Evictor, Evidence, Removal},
    jobs::Jobs,
    lookups::Lookups,
    room::{Placeholders, Promises, Room},
};
use crate::{
    budget,
    model::{Method, Pod, Refusal, RoomPolicy},
    pass::Pass,
};

/// Why the pod would wait, if its removal were the only one asked for now. Without `room`, it is taken to fit.
pub fn would_wait(
    pod: &Pod,
    method: Method,
    terms: &Terms,
    room: Option<&Room<'_>>,
    pass: Pass<'_>,
) -> Option<Refusal> {
    let (fleet, in_gang) = (pass.fleet, gang::gang_of(pod, pass.config).is_some());
    let is_working = is_working(pod, pass.now);
    let by_room = || {
        if in_gang {
            check_modelled(pod)?;
        }
        // A placeholder may wake an autoscaler, so a lack of room now says nothing about a reservation.
        let room = room.filter(|_| terms.room.for_pod(in_gang) == RoomPolicy::Check);
        room.map_or(Ok(()), |room| room.check_alone(pod))
    };
    let by_work = terms.check(pod, is_working, 0, pass).and_then(|()| if is_working { by_room() } else { Ok(()) });
    let by_api = if method == Method::Evict { eviction_api::verdict(pod, fleet, |_| 0) } else { Ok(()) };
    by_work.and(by_api).and_then(|()| budget::verdict(pod, method, fleet, |_| 0)).err()
}
