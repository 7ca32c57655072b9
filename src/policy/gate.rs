//! Everything that can hold an action in one pass: the controller's own holds, and the brakes.

use super::brake::Brake;
use crate::{
    config::{Agent, Config},
    model::{Action, Hold, Reason, Refusal},
    node::{AgentState, NodeState},
};

pub struct Gate<'a> {
    pub taint: &'a Brake,
    pub evict: &'a Brake,
    taint_holds: Vec<Refusal>,
    evict_holds: Vec<Refusal>,
    /// We lead and can see, which is all that lifting a taint needs.
    pub in_charge: bool,
    /// The API server has asked the whole client to wait.
    pub throttled: bool,
}

pub fn rate(action: Action, config: &Config) -> f64 {
    match action {
        Action::Taint => config.taint.nodes_per_second,
        Action::Evict => config.evict.nodes_per_second,
    }
}

impl<'a> Gate<'a> {
    /// `holds` are those on everything, the weightiest first.
    pub fn new(holds: &[Refusal], [taint, evict]: &'a [Brake; 2], throttled: bool, config: &Config) -> Self {
        let of_queue = |action, brake: &Brake| {
            let stopped = (rate(action, config) <= 0.0).then(|| Hold::RateZero.into());
            let mut all: Vec<Refusal> = holds.iter().chain(brake.fleet_hold()).cloned().chain(stopped).collect();
            // A cooldown passes by itself, so whatever else holds the queue is the better answer.
            all.sort_by_key(|hold| hold.is(Hold::Cooldown));
            all
        };
        Self {
            taint,
            evict,
            taint_holds: of_queue(Action::Taint, taint),
            evict_holds: of_queue(Action::Evict, evict),
            in_charge: !holds
                .iter()
                .any(|hold| matches!(hold.reason, Reason::Hold(Hold::NotLeader | Hold::StaleWatch))),
            throttled,
        }
    }

    /// What holds the whole queue.
    pub fn holds(&self, action: Action) -> &[Refusal] {
        match action {
            Action::Taint => &self.taint_holds,
            Action::Evict => &self.evict_holds,
        }
    }

    pub fn taint_hold(&self, member: &NodeState, standing: &AgentState, agent: &Agent) -> Option<&Refusal> {
        self.taint_holds.first().or_else(|| self.taint.narrow_hold(member, standing, agent))
    }

    /// A node held for any failing agent is not drained. The taint brake speaks for an agent
    /// that never evicts or still waits for its taint; the evict brake for one that evicts.
    pub fn drain_hold(&self, member: &NodeState, config: &Config) -> Option<&Refusal> {
        let mut failing = member.agents.iter().zip(&config.agents).filter(|(standing, _)| standing.record.is_failure());
        self.evict_holds.first().or_else(|| {
            failing.find_map(|(standing, agent)| {
                let by_evict = || agent.evict.as_ref().and_then(|_| self.evict.narrow_hold(member, standing, agent));
                let taint_speaks =
                    agent.taint.is_some() && (agent.evict.is_none() || standing.record.tainted_at.is_none());
                let by_taint = || self.taint.fleet_hold().or_else(|| self.taint.narrow_hold(member, standing, agent));
                by_evict().or_else(|| taint_speaks.then(by_taint).flatten())
            })
        })
    }
}
