//! Whether an action may happen now. [`Policy::verdict`] gives the answer, from the holds, the [`Brake`]s and the
//! [`Cap`]s. Each action's [`Queue`] asks it, and lets the nodes that pass through at the configured rate.

pub mod brake;
mod bucket;
mod cap;
mod queue;
mod verdict;

pub use self::{
    brake::Brake,
    bucket::TokenBucket,
    cap::{Cap, Usage},
    queue::{Queue, Turn},
    verdict::{Holds, Policy, Restrictions},
};
