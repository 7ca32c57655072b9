//! The brake. When many nodes fail together the cause is rarely in the nodes, so the action stops in that scope.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use crate::{
    config::Share,
    model::{Action, Hold, Name, NodeWait, Reason, Refusal, Scope, ScopeKind, Time},
    node::{AgentId, Count, ScopeCounts},
    pass::{Notice, Outbox, Pass, Subject},
    state::{Ledger, PoolRenames, Release, SavedBrake},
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

#[derive(Clone, Debug, Default)]
pub struct ScopeState {
    pub count: Count,
    pub state: Disruption,
    /// When the scope was last disrupted, while that is less than a cooldown ago. It lies in the future if an
    /// earlier leader knew of failures that we cannot see.
    calm_since: Option<Time>,
    pub cooling_until: Option<Time>,
    pub released_until: Option<Time>,
    /// Why the scope is disrupted or cooling down, whether or not it is released.
    braked: Option<Refusal>,
    announced_hold: bool,
}

/// The brake of one action.
pub struct Brake {
    pub action: Action,
    scopes: BTreeMap<Scope, ScopeState>,
}

impl Brake {
    pub fn new(action: Action) -> Self {
        Self { action, scopes: BTreeMap::new() }
    }

    /// `releases` are those in force.
    pub fn update(&mut self, counts: &ScopeCounts, releases: &[Release], pass: Pass<'_>, outbox: &mut Outbox) {
        let Pass { config, now, .. } = pass;
        if config.actions().all(|action| action != self.action) {
            return self.scopes.clear();
        }
        let (action, is_braked) = (self.action, |it: &ScopeState| it.braked.is_some() || it.calm_since.is_some());
        let counts = counts.for_action(action, config, |scope| self.scopes.get(scope).is_some_and(is_braked));
        for scope in counts.keys() {
            self.scopes.entry(scope.clone()).or_default();
        }
        self.scopes.retain(|scope, entry| {
            let (count, threshold) = (counts.get(scope).copied(), config.threshold(action, scope));
            if entry.state != Disruption::Normal {
                entry.calm_since = entry.calm_since.max(Some(now));
            }
            entry.count = count.unwrap_or_default();
            entry.count.starting_until.take_if(|end| *end <= now);
            let Count { failing, total, .. } = entry.count;
            entry.state = Disruption::of(action, failing, total, threshold);
            entry.calm_since = entry.calm_since.filter(|since| now < *since + config.cooldown);
            entry.cooling_until =
                entry.calm_since.filter(|_| entry.state == Disruption::Normal).map(|since| since + config.cooldown);
            let covering = releases.iter().filter(|release| release.covers(action, scope));
            entry.released_until = covering.map(|release| release.until).max();

            let is_braked = entry.state != Disruption::Normal || entry.cooling_until.is_some();
            entry.braked =
                is_braked.then(|| refusal(scope, entry.state, (failing, total), entry.cooling_until, threshold));
            let is_held = entry.hold().is_some();
            if std::mem::replace(&mut entry.announced_hold, is_held) != is_held {
                entry.announce(action, scope, outbox);
            }
            count.is_some() || entry.calm_since.is_some()
        });
    }

    pub fn scopes(&self) -> impl Iterator<Item = (&Scope, &ScopeState)> {
        self.scopes.iter()
    }

    /// The scopes that are disrupted or cooling down, whether or not they are released.
    pub fn braked_scopes(&self) -> impl Iterator<Item = (Action, Scope, Refusal)> {
        self.scopes.iter().filter_map(|(scope, entry)| Some((self.action, scope.clone(), entry.braked.clone()?)))
    }

    /// Keeps the holds of a renamed agent, and of its revisions.
    pub fn rename_agent(&mut self, old: &AgentId, new: &AgentId) {
        self.rename(|scope| match scope.kind {
            ScopeKind::Agent if scope.name == *old => Some(new.clone()),
            ScopeKind::Domain if *scope == Scope::cordoned(Some(old)) => Some(Scope::cordoned(Some(new)).name),
            ScopeKind::Revision => {
                Some(format!("{new}/{}", scope.name.strip_prefix(&**old)?.strip_prefix('/')?).into())
            }
            _ => None,
        });
    }

    pub fn rename_pools(&mut self, renames: &PoolRenames) {
        self.rename(|scope| (scope.kind == ScopeKind::Pool).then(|| renames.new_name(&scope.name)));
    }

    fn rename(&mut self, renamed: impl Fn(&Scope) -> Option<Name>) {
        let copy = |(scope, entry): (&Scope, &ScopeState)| {
            Some((Scope::new(scope.kind, renamed(scope).filter(|new| *new != scope.name)?), entry.clone()))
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
                recovery_wait: entry.count.recovery_wait,
                starting_until: entry.count.starting_until.max(inherited),
            })
        });
        let (basic, more): (Vec<_>, Vec<_>) =
            saved.partition(|saved| self.action.is_basic() && saved.scope.kind != ScopeKind::Pool);
        ledger.brakes.extend(basic.into_iter().take(MAX_SAVED));
        ledger.more_brakes.extend(more.into_iter().take(MAX_SAVED));
    }

    /// A saved brake stays on until its failures could have ended, counted from `watched_since`, when this replica
    /// began to watch the fleet. From then on the replica has seen the failures for itself.
    pub fn restore(&mut self, ledger: &Ledger, renames: &PoolRenames, watched_since: Time) {
        // A standby publishes no Events, so the new leader announces each hold again.
        self.scopes.values_mut().for_each(|entry| entry.announced_hold = false);
        for saved in ledger.brakes.iter().chain(&ledger.more_brakes).filter(|saved| saved.action == self.action) {
            let is_pool = saved.scope.kind == ScopeKind::Pool;
            let scope = if is_pool { Scope::pool(&renames.new_name(&saved.scope.name)) } else { saved.scope.clone() };
            let entry = self.scopes.entry(scope).or_default();
            entry.calm_since =
                entry.calm_since.max(Some(watched_since + saved.recovery_wait)).max(saved.starting_until);
        }
    }
}

/// The reason that a held scope gives.
pub fn refusal(
    scope: &Scope,
    state: Disruption,
    (failing, total): (usize, usize),
    cooling_until: Option<Time>,
    threshold: Share,
) -> Refusal {
    let reason: Reason = match scope.kind {
        ScopeKind::Fleet => Hold::FleetDisrupted.into(),
        ScopeKind::Agent => NodeWait::AgentDisrupted.into(),
        ScopeKind::Pool => NodeWait::PoolDisrupted.into(),
        ScopeKind::Domain => NodeWait::DomainDisrupted.into(),
        ScopeKind::Revision => NodeWait::RevisionDisrupted.into(),
    };
    let numbers = format_args!("{failing} of {total} nodes failing, threshold {threshold}");
    match cooling_until.map(Time::whole_seconds) {
        Some(until) => reason.because(format_args!("{scope} is calm again, and cools down until {until}: {numbers}")),
        None => reason.because(format_args!("{scope} is in {state}: {numbers}")),
    }
}

impl ScopeState {
    pub fn hold(&self) -> Option<&Refusal> {
        self.braked.as_ref().filter(|_| self.released_until.is_none())
    }

    fn announce(&self, action: Action, scope: &Scope, outbox: &mut Outbox) {
        let (reason, message) = match (self.hold(), self.released_until) {
            (Some(hold), _) => (hold.reason.into(), format!("the {action} brake is on: {hold}")),
            (None, Some(until)) => {
                ("BrakeReleased", format!("the {action} brake on {scope} is released until {until}"))
            }
            (None, None) => ("BrakeOff", format!("the {action} brake on {scope} is off")),
        };
        let notice = Notice { subject: Subject::Controller, warning: self.hold().is_some(), reason, message };
        if scope.kind.is_configured() { outbox.notices.push(notice) } else { outbox.notify_or_record(notice) }
    }
}
