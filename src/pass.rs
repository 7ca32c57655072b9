//! What the stages of a sync pass have in common: each reads a [`Pass`] and adds to an [`Outbox`].

pub mod backoff;
mod outbox;
mod request;

pub use self::{outbox::*, request::*};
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
