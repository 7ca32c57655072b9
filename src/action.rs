//! The actions on a node, in the order in which a failure meets them.

pub mod drain;
pub mod taint;
