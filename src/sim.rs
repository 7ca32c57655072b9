//! The real core against a virtual cluster, on a virtual clock.
//!
//! `simulate` lays a [`Scenario`] or an [`IncidentLog`] out on a fleet as a [`Script`], and [`play`]s it into a [`Record`].

pub mod cluster;
pub mod generate;
mod incidents;
pub mod play;
pub mod record;
mod replay;
mod scenario;
mod script;

pub use cluster::Cluster;
pub use generate::{EPOCH, Shape, Workloads, generate, generate_named};
pub use incidents::IncidentLog;
pub use play::play;
pub use record::{Happening, Held, Moment, Record, SAMPLES, Sample, Totals};
pub use replay::Replay;
#[cfg(test)]
pub use scenario::BUILT_IN_CONFIG;
pub use scenario::{BUILT_IN_SCENARIOS, Scenario, built_in_config};
pub use script::Script;
