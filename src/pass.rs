//! What the stages of a sync pass have in common: each reads a [`Pass`] and adds to an [`Outbox`].

mod backoff;
mod outbox;
mod placeholder;
mod repair;
mod request;

pub use self::{backoff::*, outbox::*, placeholder::*, repair::*, request::*};
use crate::{
    config::Config,
    model::{Fleet, Time},
};

#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub config: &'a Config,
    pub fleet: &'a Fleet,
    pub now: Time,
}

impl Pass<'_> {
    /// By this time the watch has either shown the result of a write that was answered now, or been declared stale.
    pub fn seen_by(self) -> Time {
        self.now + self.config.stale_after + REPLY_DEADLINE
    }
}
