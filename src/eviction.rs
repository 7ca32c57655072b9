//! Moves pods, whether a drain or a PodMigrationJob asks for it.
//!
//! A pod that passes [`eligibility`] becomes a [`Candidate`]. The [`Arbiter`] admits it when the limits allow,
//! and the [`Evictor`] records it, rechecks it live and removes it.

mod arbiter;
mod candidate;
pub mod eligibility;
pub mod eviction_api;
mod evictor;
mod jobs;

pub use self::{
    arbiter::{Arbiter, Context},
    candidate::*,
    evictor::{Batch, Evictor, Evidence, Removal},
    jobs::Jobs,
};
use crate::{
    budget,
    model::{Fleet, Method, Pod, Refusal},
};

/// The budget that would refuse the pod's removal, if it were the only one asked for now.
pub fn would_wait(pod: &Pod, method: Method, fleet: &Fleet) -> Option<Refusal> {
    let by_api = if method == Method::Evict { eviction_api::verdict(pod, fleet, |_| 0) } else { Ok(()) };
    by_api.and_then(|()| budget::verdict(pod, method, fleet, |_| 0)).err()
}
