//! Which nodes a configuration covers.

use super::{Agent, Config};
use crate::model::Node;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutOfScope {
    Exempt,
    NotSelected,
}

impl Config {
    pub fn check_scope(&self, node: &Node) -> Result<(), OutOfScope> {
        if node.is_exempt() {
            Err(OutOfScope::Exempt)
        } else if self.node_selector.matches(&node.labels) {
            Ok(())
        } else {
            Err(OutOfScope::NotSelected)
        }
    }

    /// Whether the node is in scope and also matches the agent's own `nodeSelector`.
    pub fn selects(&self, agent: &Agent, node: &Node) -> bool {
        self.check_scope(node).is_ok() && agent.node_selector.matches(&node.labels)
    }
}
