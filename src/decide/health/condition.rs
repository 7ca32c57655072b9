//! The `condition` handler: a node condition, as node-problem-detector sets.

use super::{Probe, Verdict};
use crate::model::{Fleet, Node, Status};

pub struct ConditionProbe<'a> {
    pub kind: &'a str,
    pub healthy: Status,
}

impl Probe for ConditionProbe<'_> {
    fn assess(&self, node: &Node, _: &Fleet, _: bool) -> Verdict {
        match node.condition(self.kind) {
            None => Verdict::NotExpected,
            Some(found) if found.status == self.healthy => Verdict::Healthy,
            Some(found) => Verdict::failing(format!("condition {} is {}", self.kind, found.status), found.since),
        }
    }
}
