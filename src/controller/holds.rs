//! Whether this replica may act at all: it leads, its watches are current, it can write its state, and it is not paused.

use std::{collections::BTreeMap, time::Duration};

use strum::IntoEnumIterator;

use super::store::Store;
use crate::{
    config::Config,
    model::{Hold, Kind, Refusal, RequestError, Time},
    pass::{Backoff, Outcome},
    policy::Holds,
};

#[derive(Default)]
pub struct HoldTracker {
    started: Time,
    leads_until: Option<Time>,
    /// When each watch was last known to be current. A kind is missing until it has been listed in full.
    heard: BTreeMap<Kind, Time>,
    /// Since when nothing has been wrong that calls for a cooldown.
    calm_since: Option<Time>,
    throttled_until: Time,
    /// A watch was stale at some time since the last pass.
    was_stale: bool,
}

impl HoldTracker {
    pub fn new(now: Time) -> Self {
        Self { started: now, ..Self::default() }
    }

    /// Returns whether a new leadership begins, which it does after even the shortest gap.
    pub fn lead(&mut self, until: Option<Time>, now: Time) -> bool {
        let led = self.is_leader(now);
        self.leads_until = until;
        if !led {
            self.calm_since = None;
        }
        !led && self.is_leader(now)
    }

    pub fn listed(&mut self, kind: Kind, config: &Config, now: Time) {
        self.heard.entry(kind).or_insert(now);
        self.hear(kind, config, now);
    }

    pub fn hear(&mut self, kind: Kind, config: &Config, now: Time) {
        // A silence can begin and end between two passes.
        if self.heard.get_mut(&kind).is_some_and(|at| now >= std::mem::replace(at, now) + config.stale_after) {
            self.note_stale(kind, config);
        }
    }

    pub fn assume_current(&mut self, kind: Kind, now: Time) {
        self.heard.entry(kind).and_modify(|at| *at = now);
    }

    /// The kind counts as stale until it is listed again.
    pub fn distrust(&mut self, kind: Kind, config: &Config) {
        self.heard.remove(&kind);
        self.note_stale(kind, config);
    }

    fn note_stale(&mut self, kind: Kind, config: &Config) {
        if config.needs(kind) {
            (self.calm_since, self.was_stale) = (None, true);
        }
    }

    /// When the API server throttles one request, all requests wait.
    pub fn note_throttling(&mut self, outcome: &Outcome, now: Time) {
        if let Outcome::Refused { refusal, retry_after } = outcome
            && refusal.is(RequestError::Throttled)
        {
            self.throttled_until =
                self.throttled_until.max(Backoff::after(None, refusal.clone(), *retry_after, now).until);
        }
    }

    pub fn skip_cooldown(&mut self) {
        self.calm_since = Some(Time::ALWAYS);
    }

    pub fn is_leader(&self, now: Time) -> bool {
        self.leads_until.is_some_and(|until| now < until)
    }

    pub fn is_listed(&self, kind: Kind) -> bool {
        self.heard.contains_key(&kind)
    }

    pub fn has_listed_all(&self, config: &Config) -> bool {
        Kind::iter().all(|kind| self.is_listed(kind) || !config.needs(kind))
    }

    /// How long ago each watch that the configuration needs was last known to be current.
    pub fn ages(&self, config: &Config, now: Time) -> impl Iterator<Item = (Kind, Duration)> {
        let needed = Kind::iter().filter(|kind| config.needs(*kind));
        needed.map(move |kind| (kind, now.since(self.heard.get(&kind).copied().unwrap_or(self.started))))
    }

    pub fn stale(&self, config: &Config, now: Time) -> Vec<Kind> {
        let is_stale = |(kind, age): &(Kind, Duration)| *age >= config.stale_after || !self.heard.contains_key(kind);
        self.ages(config, now).filter(is_stale).map(|(kind, _)| kind).collect()
    }

    /// A cooldown follows only the holds under which we may have missed something. A pause does not hide anything from
    /// us, and neither does a state that could not be written.
    pub fn update(&mut self, store: &Store, config: &Config, now: Time) -> Holds {
        let stale: Vec<&str> = self.stale(config, now).into_iter().map(Into::into).collect();
        let troubles = [
            (!self.is_leader(now)).then(|| Hold::NotLeader.into()),
            (!stale.is_empty()).then(|| Hold::StaleWatch.because(stale.join(", "))),
            store.unreadable(),
        ];
        let mut holds: Vec<Refusal> = troubles.into_iter().flatten().collect();
        self.calm_since = holds.is_empty().then(|| self.calm_since.unwrap_or(now));
        let unwritable = store.unwritable();
        holds.extend(unwritable.cloned());
        let cooling = self.calm_since.map(|since| since + config.cooldown).filter(|until| now < *until);
        if let Some(until) = cooling {
            holds.push(Hold::Cooldown.because(format_args!("until {}", until.whole_seconds())));
        } else if self.calm_since.is_some() && !store.is_owned() && unwritable.is_none() {
            holds.push(Hold::Cooldown.because("until the state ConfigMap is written"));
        }
        let was_stale = std::mem::take(&mut self.was_stale) || !stale.is_empty();
        let (pauses, releases) = (store.controls().pauses_at(now), store.controls().releases_at(now));
        // A reset waits for its time by our clock, so that it cannot make us forget what we do after it.
        let resets = store.controls().resets.iter().filter(|reset| reset.at <= now).cloned().collect();
        Holds { all: holds, pauses, releases, resets, throttled: now < self.throttled_until, was_stale }
    }
}
