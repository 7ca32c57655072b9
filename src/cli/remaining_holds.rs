//! The holds and brakes that are still in force after `resume` or `release`.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::{Advice, Globals, Page, count, describe, warn};
use crate::{
    cluster::{Cluster, overview::Overview},
    controller::{Report, ScopeReport},
    model::Hold,
    state::Released,
};

pub struct RemainingHolds {
    pub overview: Overview,
    is_acknowledged: bool,
}

impl RemainingHolds {
    /// Waits briefly for a report that `shows` the change.
    pub async fn await_report(cluster: &Cluster, shows: impl Fn(&Report, &Overview) -> bool) -> anyhow::Result<Self> {
        let is_acknowledged =
            |overview: &Overview| overview.live_report().is_some_and(|report| shows(report, overview));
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
        let (pauses, releases) = (self.overview.pauses(), self.overview.releases());
        page.lines(pauses.iter().map(|pause| warn(format!("A pause is still in force ({pause})."))));
        match (self.report(), self.overview.leader()) {
            (Some(report), _) => {
                let held = held_scopes(report);
                let mut holds = report.holds();
                if !held.is_empty() || holds.any(|hold| !hold.is(Hold::Paused)) {
                    let frees_nodes = releases.iter().any(|release| matches!(release.target, Released::Nodes { .. }));
                    let except = if frees_nodes { ", apart from what is released" } else { "" };
                    page.line(warn(format!("These still hold{except}:")));
                } else if pauses.is_empty() {
                    let (taints, drains) = (count(report.taint.depth, "node"), report.evict.depth);
                    page.line(format!("Nothing is held. {taints} due for a taint, {drains} for a drain."));
                }
                describe::holds(page, report);
                describe::brakes(page, report, held.iter().copied(), self.overview.now);
                report.outage.iter().for_each(|outage| advice.mend(outage));
                report.holds().for_each(|hold| advice.on(hold.reason));
                report.outage.iter().for_each(|outage| advice.release_outage(outage, &releases));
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
