//! The `condition` handler: a node condition, as node-problem-detector sets.

use super::{Assessment, HealthCheck, Remembered};
use crate::model::{Fleet, Node, Status};

pub struct ConditionCheck<'a> {
    pub kind: &'a str,
    pub healthy: Status,
}

impl HealthCheck for ConditionCheck<'_> {
    fn assess(&self, node: &Node, _: &Fleet, _: Remembered) -> Assessment {
        match node.condition(self.kind) {
            None => Assessment::NotExpected,
            Some(found) if found.status == self.healthy => Assessment::Healthy,
            Some(found) => {
                let cause = format!("condition {} is {}", self.kind, found.status);
                // `Unknown` means that the check itself failed or timed out.
                let assessment =
                    if found.status == Status::Unknown { Assessment::doubtful } else { Assessment::failing };
                assessment(cause, found.since)
            }
        }
    }

    fn why_not_expected(&self, _: &Node) -> String {
        format!("the node does not report condition {}", self.kind)
    }
}
