//! What lets a replay of a year take seconds: it jumps over idle time, and leaves out the work that changes no action.

use std::time::Duration;

use strum::IntoEnumIterator;

use super::Controller;
use crate::{
    config::Limit,
    eviction::eligibility::Purpose,
    model::{
        Action, Hold, Kind,
        NodeWait::{JustReturned, OutsideWindow},
        Reason,
        RepairWait::{PodBlocksRepair, RepairWriteFailed, RestartFailed, StepNotSent},
        Time,
    },
    node::{AgentState, NodeState},
};

const MINUTE: Duration = Duration::from_mins(1);

impl Controller {
    /// A replay has no second leader, so no state is saved. Passes also skip the nodes whose drain is over, unless a cap on
    /// taints has to count them.
    pub fn begin_replay(&mut self) {
        self.is_replay = true;
        let mut caps = self.config.levels(Action::Taint).filter_map(|(_, limits)| limits.max_nodes);
        self.pipeline.nodes.skips_drained = caps.all(|cap| cap == Limit::Unlimited);
    }

    pub(super) fn assume_saved(&mut self, now: Time) {
        if self.pipeline.evictor.has_unrecorded() || !self.store.is_owned() {
            self.store.assume_owned();
            self.pipeline.evictor.recorded(self.pipeline.evictor.admissions());
            self.next_sync = now;
        }
    }

    /// How many nodes are failing, and how many scopes are braked. Unlike a report, this visits no node.
    pub fn brake_counts(&self) -> (usize, usize) {
        let scopes = || self.pipeline.brakes.iter().flat_map(|brake| brake.scopes());
        let failing = scopes().map(|(_, scope)| scope.count.failing).max().unwrap_or(0);
        (failing, scopes().filter(|(_, scope)| scope.hold().is_some()).count())
    }

    /// The next time at which a pass could do anything, if no input comes first. Call it after a pass that did nothing.
    /// `last_change` is when the cluster last changed.
    pub fn next_deadline(&self, last_change: Time, now: Time) -> Time {
        let pipeline = &self.pipeline;
        let cools_down =
            Action::ALL.iter().flat_map(|it| &pipeline.policy.of(*it).holds).any(|hold| hold.is(Hold::Cooldown));
        if cools_down || pipeline.evictor.in_flight() > 0 {
            return now;
        }
        // Retries and polls have many timers of their own. Looking again after a tenth of the quiet time finds each of
        // them soon enough, and costs few passes however long the wait lasts.
        let is_polling = pipeline.pod_statuses.iter().next().is_some()
            || pipeline.nodes.active().any(|it| it.repair.current().is_some());
        let poll = is_polling.then(|| now + (now.since(last_change) / 10).max(Duration::from_millis(1)));
        let brakes =
            pipeline.brakes.iter().flat_map(|brake| brake.scopes()).filter_map(|(_, scope)| scope.cooling_until);
        let nodes = pipeline.nodes.active().flat_map(|node| self.deadlines_of(node, now));
        let others = [poll, pipeline.next_token(), pipeline.next_cap_expiry(), pipeline.nodes.next_activation()];
        brakes.chain(nodes).chain(others.into_iter().flatten()).filter(|at| *at > now).min().unwrap_or(Time::NEVER)
    }

    fn deadlines_of(&self, node: &NodeState, now: Time) -> impl Iterator<Item = Time> {
        let of_agent = move |agent: &AgentState| {
            // These end at a time that no other deadline gives. A window opens on a whole minute.
            let is_timed = |reason| {
                matches!(
                    reason,
                    Reason::NodeWait(OutsideWindow | JustReturned)
                        | Reason::RepairWait(PodBlocksRepair | StepNotSent | RestartFailed | RepairWriteFailed)
                )
            };
            let next_minute =
                agent.blocked.as_ref().filter(|(_, why)| is_timed(why.reason)).map(|_| now.whole_minutes() + MINUTE);
            let completion = agent.terms(Purpose::Drain, &self.config).map(|terms| terms.awaits_completion_until);
            [
                agent.phase().deadline(),
                agent.record.recovers_at(&agent.config),
                agent.record.grace_ends(&agent.config),
                next_minute,
                completion,
            ]
        };
        let step_ends = node.repair.current().map(|step| step.since + step.timeout);
        node.agents.iter().flat_map(of_agent).chain([node.reassess_at, step_ends]).flatten()
    }

    /// For a simulation, whose watches are never behind however long they are silent.
    pub fn assume_current(&mut self, now: Time) {
        Kind::iter().for_each(|kind| self.tracker.assume_current(kind, now));
    }
}
