//! The facts that a verdict rests on. Each pass draws them up anew.

use std::collections::BTreeMap;

use super::cap::Caps;
use crate::{
    config::{Config, Limits},
    model::{Action, CapKind, Hold, Labels, Mode, Name, NodeWait, Refusal, Scope, ScopeKind, Selector, Time},
    node::{AgentId, AgentState, NodeState},
    state::{Pause, Release, Reset},
};

/// What stops or frees the actions, whatever the state of the fleet.
pub struct Holds {
    /// What stops every action, apart from pauses. The most important comes first.
    pub all: Vec<Refusal>,
    /// The pauses and releases that are in force.
    pub pauses: Vec<Pause>,
    pub releases: Vec<Release>,
    pub resets: Vec<Reset>,
    /// The API server has asked the whole client to wait.
    pub throttled: bool,
    /// A watch was stale at some time since the last pass, so we may have missed something.
    pub was_stale: bool,
}

impl Holds {
    pub fn of(&self, action: Action) -> impl Iterator<Item = Refusal> {
        let pauses: Vec<_> = self.pauses.iter().filter(|pause| pause.holds(action)).map(Pause::to_string).collect();
        self.all.iter().cloned().chain((!pauses.is_empty()).then(|| Hold::Paused.because(pauses.join("; "))))
    }

    /// Whether this replica leads and its watches are current.
    pub fn is_in_charge(&self) -> bool {
        !self.all.iter().any(|hold| hold.is(Hold::NotLeader) || hold.is(Hold::StaleWatch))
    }

    /// Whether a request may be sent. This is all that the removal of a taint needs.
    pub fn may_send(&self) -> bool {
        self.is_in_charge() && !self.throttled
    }
}

/// The brakes that hold an action, and the nodes that a release lets past them.
#[derive(Default)]
pub struct BrakesOn {
    /// By the action whose brake it is. Only a release that covers the held action lifts any of them.
    scopes: BTreeMap<(Action, Scope), Refusal>,
    released_nodes: Vec<Selector>,
}

impl BrakesOn {
    /// `braked` are the scopes of all actions that are disrupted or cooling down, and `releases` those in force.
    pub fn new(action: Action, braked: &[(Action, Scope, Refusal)], releases: &[Release]) -> Self {
        let holds = |(brake, scope, _): &&(Action, Scope, Refusal)| {
            action.brakes().contains(brake) && !releases.iter().any(|release| release.covers(action, scope))
        };
        let scopes = braked.iter().filter(holds).cloned().map(|(brake, scope, why)| ((brake, scope), why));
        Self {
            scopes: scopes.collect(),
            released_nodes: releases.iter().filter_map(|release| release.nodes(action)).cloned().collect(),
        }
    }

    fn releases(&self, labels: &Labels) -> bool {
        self.released_nodes.iter().any(|selector| selector.matches(labels))
    }

    pub(super) fn on_fleet(&self, brake: Action, node: &NodeState) -> Option<&Refusal> {
        self.scopes.get(&(brake, Scope::fleet())).filter(|_| !self.releases(&node.labels))
    }

    /// The first scope within the fleet in which this brake holds this node for this agent.
    pub(super) fn on(&self, brake: Action, node: &NodeState, agent: &AgentState) -> Option<&Refusal> {
        self.scopes.first_key_value().filter(|_| !self.releases(&node.labels))?;
        node.scopes(agent, agent.record.may_follow_cordon()).find_map(|scope| self.scopes.get(&(brake, scope)))
    }

    pub(super) fn has_brake_missing_from(&self, other: &Self) -> bool {
        self.scopes.keys().any(|scope| !other.scopes.contains_key(scope))
    }

    pub(super) fn differ_from(&self, other: &Self) -> bool {
        !self.scopes.keys().eq(other.scopes.keys()) || self.released_nodes != other.released_nodes
    }
}

/// Everything that can stand in the way of one action.
#[derive(Default)]
pub struct Restrictions {
    /// What holds the whole queue, the most important first.
    pub holds: Vec<Refusal>,
    pub brakes: BrakesOn,
    /// The levels that let no node through, and when each opens again.
    pub closed: BTreeMap<Scope, (Time, Refusal)>,
    /// The nodes for which our requests fail, or on which our taint is reverted.
    pub failing_writes: BTreeMap<Name, Refusal>,
    /// What keeps an agent's next repair step from a node.
    pub obstacles: BTreeMap<(Name, AgentId), Refusal>,
    /// The action begins with a request, and the API server has asked us to wait.
    pub throttled: bool,
    pub caps: Caps,
    /// As the pass began. The queue goes on to spend `caps`.
    pub full_caps: Vec<(CapKind, Mode, Scope)>,
}

impl Restrictions {
    pub fn new(action: Action, holds: &Holds, brakes: BrakesOn, caps: Caps, config: &Config, now: Time) -> Self {
        let rate_zero = (config.limits(action).nodes_per_second == Some(0.0)).then(|| Hold::RateZero.into());
        // The taint brake holds the later actions only on the nodes where its own agents fail.
        let mut for_all = action.brakes().iter().filter(|brake| **brake == action || **brake == Action::Evict);
        let fleet_brake = for_all.find_map(|brake| brakes.scopes.get(&(*brake, Scope::fleet()))).cloned();
        let mut holds: Vec<_> = holds.of(action).chain(fleet_brake).chain(rate_zero).collect();
        // A cooldown passes by itself, so whatever else holds the queue is the better answer.
        holds.sort_by_key(|hold| hold.is(Hold::Cooldown));
        Self { holds, brakes, closed: Self::closed_levels(action, config, now), caps, ..Self::default() }
    }

    /// The levels that are outside their windows, or have a rate of zero. The fleet's rate of zero is a hold.
    pub fn closed_levels(action: Action, config: &Config, now: Time) -> BTreeMap<Scope, (Time, Refusal)> {
        let closure = |(level, limits): (Scope, Limits<'_>)| {
            let closure = if limits.nodes_per_second == Some(0.0) && level.kind != ScopeKind::Fleet {
                (Time::NEVER, Hold::RateZero.because(level.place()))
            } else {
                let until = limits.windows?.closed_until(now)?;
                (until, NodeWait::OutsideWindow.because(format_args!("the next {} opens at {until}", level.place())))
            };
            Some((level, closure))
        };
        config.levels(action).filter_map(closure).collect()
    }

    /// The first hold on a node with these labels. A release of the node lets it past the fleet's brake.
    pub fn hold_on(&self, labels: Option<&Labels>) -> Option<&Refusal> {
        let is_released = || labels.is_some_and(|labels| self.brakes.releases(labels));
        self.holds.iter().find(|hold| !(hold.is(Hold::FleetDisrupted) && is_released()))
    }

    /// Whether any node can pass the holds.
    pub fn is_open(&self) -> bool {
        self.holds.iter().all(|hold| hold.is(Hold::FleetDisrupted) && !self.brakes.released_nodes.is_empty())
    }

    /// Of the closed ones among these levels, the one that opens last.
    pub(super) fn closure_of(&self, levels: impl Iterator<Item = Scope>) -> Option<&Refusal> {
        levels.filter_map(|level| self.closed.get(&level)).max_by_key(|(until, _)| *until).map(|(_, why)| why)
    }

    /// Whether a node that was blocked under `other` could now be blocked for another reason, or not at all.
    pub(super) fn differ_from(&self, other: &Self) -> bool {
        !self.holds.iter().map(|hold| hold.reason).eq(other.holds.iter().map(|hold| hold.reason))
            || self.brakes.differ_from(&other.brakes)
            || !self.closed.keys().eq(other.closed.keys())
            || self.full_caps != other.full_caps
    }
}
