//! A fleet health controller for Kubernetes.
//!
//! The product is the `fleetwarden` command; this library exports only its entry point.

mod action;
mod budget;
mod cli;
mod cluster;
mod config;
mod controller;
mod daemon;
mod eviction;
mod health;
mod history;
mod init;
mod model;
mod node;
mod pass;
mod policy;
mod preflight;
mod sim;
mod state;
#[cfg(test)]
mod tests;

pub use cli::main;
