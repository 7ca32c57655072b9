//! Owns the state, and hands each stage's result to the next.

mod report;
mod store;

pub use report::*;
pub use store::{SaveState, Saved};
