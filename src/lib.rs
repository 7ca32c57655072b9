//! A fleet health controller for Kubernetes.
//!
//! The product is the `fleetwarden` command; this library exports only its entry point.

mod cluster;
mod decide;
mod model;
mod warden;
