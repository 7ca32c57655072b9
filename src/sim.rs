//! The real core against a virtual cluster, on a virtual clock.
//!
//! `simulate` lays a [`Scenario`] out on a fleet as a [`Script`], and [`play`]s it into a [`Record`].
//! The tests put the same cluster behind a faulty network, and check the promises at every step.

#[cfg(test)]
mod cases;
#[cfg(test)]
mod chaos;
#[cfg(test)]
mod checker;
mod cluster;
mod generate;
mod play;
pub mod record;
#[cfg(test)]
mod rig;
mod scenario;
mod script;

#[cfg(test)]
pub use cases::after_churn;
pub use cluster::Cluster;
pub use generate::{EPOCH, Shape, generate};
pub use play::play;
pub use record::Record;
pub use scenario::{BUILT_IN_CONFIG, BUILT_IN_SCENARIOS, Scenario};
pub use script::Script;
