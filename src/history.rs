//! What failed, and what was done or withheld. The leader writes [`Entry`]s in batches, and commands read them back as
//! a [`Past`]. No decision depends on any of it.

mod entry;
mod past;

pub use self::{entry::*, past::Past};
