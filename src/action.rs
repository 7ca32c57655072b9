//! The four actions on a node. Each turns the turns of its queue into a plan, which the controller carries out.

mod drain;
pub mod repair;
mod spent;
mod taint;

pub use self::{
    drain::Drainer,
    repair::Repairer,
    taint::{TaintEdit, Tainter},
};
