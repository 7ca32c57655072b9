//! Tests of the core, which run it on a virtual clock against the simulator's cluster.
//!
//! All of them use [`env::TestEnv`], in which the [`checker`] verifies every request against the promises.
//! [`controller`] tests one rule at a time, [`incidents`] plays whole failures, and [`chaos`] injects random faults.

mod chaos;
mod checker;
mod cluster;
mod controller;
mod env;
mod incidents;
mod objects;

pub use incidents::after_churn;
