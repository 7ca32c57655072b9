//! What every stage of one sync pass may read.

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
