//! Moves pods, whether a drain or a PodMigrationJob asks for it.
//!
//! A pod that passes [`eligibility`] becomes a [`candidate`]. The [`arbiter`] admits it when the limits allow,
//! and the [`evictor`] records it, rechecks it live and removes it.

pub mod arbiter;
pub mod candidate;
pub mod eligibility;
pub mod eviction_api;
pub mod evictor;
pub mod jobs;
