//! The `condition` handler: a node condition, as node-problem-detector sets.

use super::{HealthCheck, Memory, Verdict};
use crate::model::{Fleet, Node, Status};

pub struct ConditionCheck<'a> {
    pub kind: &'a str,
    pub healthy: Status,
}

impl HealthCheck for ConditionCheck<'_> {
    fn assess(&self, node: &Node, _: &Fleet, _: Memory) -> Verdict {
        match node.condition(self.kind) {
            None => Verdict::NotExpected,
            Some(found) if found.status == self.healthy => Verdict::Healthy,
            Some(found) => {
                let cause = format!("condition {} is {}", self.kind, found.status);
                // `Unknown` means that the check itself failed or timed out.
                let verdict = if found.status == Status::Unknown { Verdict::doubtful } else { Verdict::failing };
                verdict(cause, found.since)
            }
        }
    }
}
