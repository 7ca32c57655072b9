//! The decisions, in the order that a failure travels through them.

pub mod brake;
pub mod budget;
pub mod io;
pub mod state;
