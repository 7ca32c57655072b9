//! The edge that talks to Kubernetes. The core imports neither kube nor tokio.
//!
//! A [`Source`] says where objects are and how to [`decode`] them. [`watch`] follows a source, and [`snapshot`] reads
//! it once. [`execute`] sends the core's requests to the API server.

pub mod api;
pub mod author;
pub mod budget;
pub mod cleanup;
mod connect;
pub mod crd;
pub mod decode;
pub mod drain;
pub mod events;
pub mod execute;
pub mod history;
pub mod lease;
mod list;
pub mod overview;
pub mod preflight;
pub mod retry;
pub mod snapshot;
mod source;
pub mod state;
#[cfg(test)]
mod tests;
pub mod watch;

pub use api::Failure;
pub use connect::{Cluster, Target, connect};
pub use crd::crds;
pub use events::EventSink;
pub use execute::execute;
pub use lease::{Claim, Election};
pub use source::Source;
use source::{
    BATCH_JOBS, CSI_NODES, CUSTOM_NODES, DAEMON_SETS, DISRUPTION_BUDGETS, FLEET, MIGRATION_JOBS, NODES, PODS, Served,
    UNAVAILABLE_BUDGETS, drivers_on,
};
pub use state::{KeptConfig, StateStore};
