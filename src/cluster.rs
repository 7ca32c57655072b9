//! The edge that talks to Kubernetes: the first place that imports kube or tokio.

mod connect;
pub mod state;

pub use connect::{Cluster, Target, connect};
