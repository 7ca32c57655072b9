//! The brake: when many nodes fail together the cause is rarely the nodes, so we stop.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use crate::{
    config::{Agent, Config, Share},
    model::{Action, Hold, Name, NodeWait, Reason, Refusal, Time, claim::Maintenance},
    node::{AgentState, Count, NodeState, Scopes},
    pass::{Notice, Outbox, Pass, Subject},
    state::{Ledger, Release, SavedBrake, Scope, ScopeKind},
};

/// Bounds the ledger's list, for each action.
const MAX_SAVED: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumIter, IntoStaticStr)]
pub enum Disruption {
    #[default]
    Normal,
    #[serde(rename = "PartialDisruption")]
    #[strum(serialize = "PartialDisruption")]
    Partial,
    #[serde(rename = "FullDisruption")]
    #[strum(serialize = "FullDisruption")]
    Full,
}

impl Disruption {
    pub fn of(action: Action, failing: usize, total: usize, threshold: Share) -> Self {
        // Tainting the only node of a pool is harmless; draining it leaves its pods nowhere to go.
        let fewest = if action == Action::Taint { 2 } else { 1 };
        if failing == total && failing >= fewest {
            Self::Full
        } else if (failing >= 3 && threshold.is_exceeded_by(failing, total)) || (failing, total) == (2, 3) {
            Self::Partial
        } else {
            Self::Normal
        }
    }
}

pub fn threshold(action: Action, config: &Config) -> Share {
    match action {
        Action::Taint => config.taint.disruption_threshold,
        Action::Evict => config.evict.disruption_threshold,
    }
}

#[derive(Clone, Debug, Default)]
pub struct ScopeState {
    pub count: Count,
    pub state: Disruption,
    /// Since when it has been calm, while that is less than a cooldown. It lies ahead if an
    /// earlier leader knew of failures that we cannot see.
    calm_since: Option<Time>,
    pub cooling_until: Option<Time>,
    pub released_until: Option<Time>,
    pub hold: Option<Refusal>,
    announced_hold: bool,
}

/// The brake of one action.
pub struct Brake {
    action: Action,
    scopes: BTreeMap<Scope, ScopeState>,
    narrow_holds: usize,
    /// A hold ended in the last pass.
    pub eased: bool,
    /// A hold began in the last pass.
    pub tightened: bool,
}

impl Brake {
    pub fn new(action: Action) -> Self {
        Self { action, scopes: BTreeMap::new(), narrow_holds: 0, eased: false, tightened: false }
    }

    pub fn update(&mut self, scopes: &Scopes, releases: &[Release], pass: Pass<'_>, outbox: &mut Outbox) {
        let Pass { config, now, .. } = pass;
        let counts = scopes.counts(self.action, config);
        for scope in counts.keys() {
            self.scopes.entry(scope.clone()).or_default();
        }
        let (action, threshold) = (self.action, threshold(self.action, config));
        (self.eased, self.tightened) = (false, false);
        self.scopes.retain(|scope, entry| {
            let count = counts.get(scope).copied();
            let (was, was_held) = (entry.state, entry.hold.is_some());
            entry.count = count.unwrap_or_default();
            entry.count.starting_until.take_if(|end| *end <= now);
            entry.state = Disruption::of(action, entry.count.failing, entry.count.total, threshold);
            if was != Disruption::Normal {
                entry.calm_since = entry.calm_since.max(Some(now));
            }
            entry.calm_since = entry.calm_since.filter(|since| now < *since + config.cooldown);
            entry.cooling_until =
                entry.calm_since.filter(|_| entry.state == Disruption::Normal).map(|since| since + config.cooldown);
            let covering = releases.iter().filter(|release| release.covers(scope) && now < release.until);
            entry.released_until = covering.map(|release| release.until).max();
            entry.hold = entry.refusal(scope, threshold);
            self.eased |= was_held && entry.hold.is_none();
            self.tightened |= !was_held && entry.hold.is_some();
            if entry.hold.is_some() != entry.announced_hold {
                entry.announced_hold = entry.hold.is_some();
                entry.announce(action, scope, outbox);
            }
            count.is_some() || entry.calm_since.is_some()
        });
        let narrow = self.scopes.iter().filter(|(scope, _)| scope.kind != ScopeKind::Fleet);
        self.narrow_holds = narrow.filter(|(_, entry)| entry.hold.is_some()).count();
    }

    pub fn scopes(&self) -> impl Iterator<Item = (&Scope, &ScopeState)> {
        self.scopes.iter()
    }

    fn get(&self, kind: ScopeKind, name: &Name) -> Option<&ScopeState> {
        self.scopes.get(&Scope { kind, name: name.clone() })
    }

    /// The number of nodes that a share is taken of: the agent's, or else the fleet's.
    pub fn total(&self, agent: Option<&Agent>) -> usize {
        let entry = match agent {
            Some(agent) => self.get(ScopeKind::Agent, &agent.name),
            None => self.get(ScopeKind::Fleet, &Name::default()),
        };
        entry.map_or(0, |entry| entry.count.total)
    }

    pub fn fleet_hold(&self) -> Option<&Refusal> {
        self.get(ScopeKind::Fleet, &Name::default())?.hold.as_ref()
    }

    /// The narrower scope that holds this node for this agent.
    pub fn narrow_hold(&self, member: &NodeState, standing: &AgentState, agent: &Agent) -> Option<&Refusal> {
        if self.narrow_holds == 0 {
            return None;
        }
        let domains = member.domains.iter().map(|name| (ScopeKind::Domain, name));
        let revision = standing.revision.iter().map(|name| (ScopeKind::Revision, name));
        let mut scopes = [(ScopeKind::Agent, &agent.name)].into_iter().chain(domains).chain(revision);
        scopes.find_map(|(kind, name)| self.get(kind, name)?.hold.as_ref()).or_else(|| {
            let cordoned = [None, Some(&*agent.name)].into_iter().map(Scope::cordoned);
            let mut cordoned = cordoned.filter(|_| standing.record.excuse == Maintenance::Cordoned);
            cordoned.find_map(|scope| self.scopes.get(&scope)?.hold.as_ref())
        })
    }

    /// Keeps a renamed agent's holds, its revisions' too.
    pub fn rename(&mut self, old: &Name, new: &Name) {
        let renamed = |scope: &Scope| match scope.kind {
            ScopeKind::Agent if scope.name == *old => Some(new.clone()),
            ScopeKind::Domain if *scope == Scope::cordoned(Some(old)) => Some(Scope::cordoned(Some(new)).name),
            ScopeKind::Revision => {
                Some(format!("{new}/{}", scope.name.strip_prefix(&**old)?.strip_prefix('/')?).into())
            }
            _ => None,
        };
        let copy = |(scope, entry): (&Scope, &ScopeState)| {
            Some((Scope { kind: scope.kind, name: renamed(scope)? }, entry.clone()))
        };
        let copies: Vec<_> = self.scopes.iter().filter_map(copy).collect();
        self.scopes.extend(copies);
    }

    pub fn save(&self, now: Time, ledger: &mut Ledger) {
        let saved = self.scopes.iter().filter_map(|(scope, entry)| {
            let inherited = entry.calm_since.filter(|since| *since > now);
            (entry.state != Disruption::Normal || inherited.is_some()).then(|| SavedBrake {
                action: self.action,
                scope: scope.clone(),
                linger: entry.count.linger,
                starting_until: entry.count.starting_until.max(inherited),
            })
        });
        ledger.brakes.extend(saved.take(MAX_SAVED));
    }

    /// `watched_since` is since when this replica has seen the fleet for itself. A standby needs
    /// no word of the failures that it watched begin.
    pub fn restore(&mut self, ledger: &Ledger, watched_since: Time) {
        // What a standby announced went nowhere.
        self.scopes.values_mut().for_each(|entry| entry.announced_hold = false);
        for saved in ledger.brakes.iter().filter(|saved| saved.action == self.action) {
            let entry = self.scopes.entry(saved.scope.clone()).or_default();
            entry.calm_since = entry.calm_since.max(Some(watched_since + saved.linger)).max(saved.starting_until);
        }
    }
}

impl ScopeState {
    fn refusal(&self, scope: &Scope, threshold: Share) -> Option<Refusal> {
        if self.released_until.is_some() {
            return None;
        }
        let reason: Reason = match scope.kind {
            ScopeKind::Fleet => Hold::FleetDisrupted.into(),
            ScopeKind::Agent => NodeWait::AgentDisrupted.into(),
            ScopeKind::Domain => NodeWait::DomainDisrupted.into(),
            ScopeKind::Revision => NodeWait::RevisionDisrupted.into(),
        };
        let Count { failing, total, .. } = self.count;
        let numbers = format_args!("{failing} of {total} nodes failing, threshold {threshold}");
        match self.cooling_until {
            Some(until) => {
                let until = until.whole_seconds();
                Some(reason.because(format_args!("{scope} is calm again, and cools down until {until}: {numbers}")))
            }
            None if self.state == Disruption::Normal => None,
            None => Some(reason.because(format_args!("{scope} is in {}: {numbers}", self.state))),
        }
    }

    fn announce(&self, action: Action, scope: &Scope, outbox: &mut Outbox) {
        let (reason, message) = match (&self.hold, self.released_until) {
            (Some(hold), _) => (hold.reason.into(), format!("the {action} brake is on: {hold}")),
            (None, Some(until)) => {
                ("BrakeReleased", format!("the {action} brake on {scope} is released until {until}"))
            }
            (None, None) => ("BrakeOff", format!("the {action} brake on {scope} is off")),
        };
        let notice = Notice { subject: Subject::Controller, warning: self.hold.is_some(), reason, message };
        // There can be thousands of domains, but only one fleet and a few agents.
        match scope.kind {
            ScopeKind::Fleet | ScopeKind::Agent => outbox.notices.push(notice),
            ScopeKind::Domain | ScopeKind::Revision => outbox.notify_limited(|| notice),
        }
    }
}
