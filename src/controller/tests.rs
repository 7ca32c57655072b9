//! The core on a virtual clock, one reply at a time. Whole incidents are played in `sim`.

mod arbiter;
mod brake;
mod budgets;
mod claims;
mod eligibility;
mod evictor;
mod evidence;
mod examples;
mod health;
mod jobs;
mod objects;
mod rig;
mod staying;
mod store;
mod taints;
mod undone;
mod waiting;
mod watches;
