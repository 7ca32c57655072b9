//! The real core against a virtual cluster, on a virtual clock.
//!
//! `simulate` lays a [`Scenario`] out on a fleet as a [`Script`], and [`play`]s it into a [`Record`].

pub mod cluster;
pub mod generate;
pub mod play;
pub mod record;
mod scenario;
mod script;

pub use cluster::Cluster;
pub use generate::{EPOCH, Shape, Workloads, generate};
pub use play::play;
pub use record::{Happening, Held, Moment, Record, SAMPLES, Sample, Totals};
#[cfg(test)]
pub use scenario::BUILT_IN_CONFIG;
pub use scenario::{BUILT_IN_SCENARIOS, Scenario, built_in_config};
pub use script::Script;
