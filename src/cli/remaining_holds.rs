//! The holds and brakes that are still in force after `resume` or `release`.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::{Advice, Globals, Page, count, describe, warn};
use crate::{
    cluster::{Cluster, overview::Overview},
    controller::{Report, ScopeReport},
};

pub struct RemainingHolds {
    overview: Overview,
    is_acknowledged: bool,
}

impl RemainingHolds {
    /// Waits briefly for a report that `shows` the change.
    pub async fn await_report(cluster: &Cluster, shows: impl Fn(&Report) -> bool) -> anyhow::Result<Self> {
        let is_acknowledged = |overview: &Overview| overview.live_report().is_some_and(&shows);
        let settled = |overview: &Overview| overview.leader().is_none() || is_acknowledged(overview);
        let overview = Overview::read_until(cluster, Duration::from_secs(10), settled).await;
        let overview = overview.context("the change is made, but its effect cannot be read")?;
        Ok(Self { is_acknowledged: is_acknowledged(&overview), overview })
    }

    fn report(&self) -> Option<&Report> {
        self.overview.report().filter(|_| self.is_acknowledged)
    }

    pub fn summary(&self) -> Value {
        json!({
            "leader": self.overview.leader(),
            "acknowledged": self.is_acknowledged,
            "taintHolds": self.report().map(|report| &report.taint.holds),
            "evictHolds": self.report().map(|report| &report.evict.holds),
            "heldScopes": self.report().map(held_scopes),
        })
    }

    pub fn append_to(&self, page: &mut Page, globals: &Globals) {
        let mut advice = Advice::new(globals, &self.overview);
        match (self.report(), self.overview.leader()) {
            (Some(report), _) => {
                let held = held_scopes(report);
                if held.is_empty() && report.taint.holds.is_empty() && report.evict.holds.is_empty() {
                    let (taints, drains) = (count(report.taint.depth, "node"), report.evict.depth);
                    page.line(format!("Nothing is held. {taints} due for a taint, {drains} for a drain."));
                } else {
                    page.line(warn("These still hold:"));
                }
                describe::holds(page, report);
                describe::brakes(page, report, held.iter().copied(), self.overview.now);
                report.evict.holds.iter().for_each(|hold| advice.on(hold.reason));
                held.iter().filter(|held| held.failing > 0).for_each(|held| advice.release(&held.scope));
            }
            (None, Some(leader)) => {
                page.line(warn(format!("The report of leader {leader} does not show it yet.")));
                advice.fleetwarden("To see whether it does by now", "status");
            }
            (None, None) => {
                page.line(warn(format!("No leader is running in namespace {}.", self.overview.namespace)));
                advice.find_controller();
            }
        }
        advice.append_to(page);
    }
}

fn held_scopes(report: &Report) -> Vec<&ScopeReport> {
    report.scopes.iter().filter(|scope| scope.held).collect()
}
