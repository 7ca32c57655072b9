//! A fleet health controller for Kubernetes.
//!
//! The product is the `fleetwarden` command; this library exports only its entry point.

mod cli;
mod cluster;
mod config;
mod daemon;
mod decide;
mod model;
mod preflight;
mod sim;
mod warden;

pub use cli::main;
