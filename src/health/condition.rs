//! The `condition` handler: a node condition, as node-problem-detector sets.

use std::time::Duration;

use super::{Assessment, Certainty, HealthCheck, Look, Remembered};
use crate::model::{Node, Status, Time};

pub struct ConditionCheck<'a> {
    pub kind: &'a str,
    pub healthy: Status,
    pub max_age: Option<Duration>,
}

impl HealthCheck for ConditionCheck<'_> {
    fn assess(&self, Look { node, now, remembered, .. }: Look<'_>, _: bool) -> Assessment {
        let Some(found) = node.condition(self.kind) else { return Assessment::NotExpected };
        let state = format_args!("condition {} is {}", self.kind, found.status);
        if let Some((heartbeat, expired)) = remembered.heartbeat.filter(|(_, expires)| now >= *expires) {
            let cause = format_args!("{state}, but was last reported at {heartbeat}");
            return Assessment::failing(Certainty::Doubtful, cause, Some(expired));
        }
        if found.status == self.healthy {
            return Assessment::Healthy;
        }
        // `Unknown` means that the check itself failed or timed out.
        let certainty = if found.status == Status::Unknown { Certainty::Doubtful } else { Certainty::Firm };
        let detail = found.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        Assessment::failing(certainty, format_args!("{state}{detail}"), found.since)
    }

    /// A heartbeat that we saw arrive is timed by our own clock, so a node's wrong clock matters only at first sight.
    fn remember(&self, node: &Node, now: Time, remembered: &mut Remembered) {
        let heartbeat = node.condition(self.kind).and_then(|found| found.heartbeat);
        remembered.heartbeat = heartbeat.zip(self.max_age).map(|(heartbeat, max_age)| match remembered.heartbeat {
            Some(known) if known.0 == heartbeat => known,
            Some(_) => (heartbeat, now + max_age),
            None => (heartbeat, heartbeat.min(now) + max_age),
        });
    }

    fn why_not_expected(&self, _: &Node) -> String {
        format!("the node does not report condition {}", self.kind)
    }
}
