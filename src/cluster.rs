//! The edge that talks to Kubernetes.

pub mod state;
