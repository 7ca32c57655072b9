//! The actions on a node, in the order in which a failure meets them.

mod drain;
mod taint;

pub use self::{
    drain::Drainer,
    taint::{TaintEdit, Tainter},
};
