//! The core on a virtual clock, one reply at a time. Whole incidents are played in `sim`.

mod arbiter;
mod brake;
mod budgets;
mod eligibility;
mod health;
mod jobs;
mod killer;
mod objects;
mod rig;
mod store;
mod taints;
