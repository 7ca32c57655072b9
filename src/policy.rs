//! Whether an action may happen now. [`Policy::verdict`] gives the answer, from the holds, the [`Brake`]s, the windows
//! and the [`Caps`]. Each action's [`Queue`] asks it, and lets the nodes that pass through at the configured rates.

pub mod brake;
mod bucket;
mod cap;
mod queue;
mod restrictions;
mod verdict;

pub use self::{
    brake::Brake,
    cap::{Cap, Caps},
    queue::{Queue, Tokens, Turn},
    restrictions::{BrakesOn, Holds, Restrictions},
    verdict::Policy,
};
