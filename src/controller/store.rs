//! When the state ConfigMap is written, and whether it can be.

use std::time::Duration;

use super::Report;
use crate::{
    model::{Hold, Reason, Refusal, RequestError, Time},
    pass::Backoff,
    state::{Controls, Ledger, Pause, StoredState},
};

/// A changed report is written no more often than this, and an unchanged one this often.
const REPORT_PERIOD: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(20);
/// More conflicts in a row than this mean that another writer keeps changing the ConfigMap.
const MAX_CONFLICTS: u32 = 10;
/// Writes that fail for less than this are no hold. They delay only the evictions that wait for them.
const BRIEF_FAILURE: Duration = Duration::from_secs(30);

/// Writes the ledger and the report. One is in flight at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct SaveState {
    /// Conditional on this resourceVersion, so that an admission cannot overtake a pause.
    /// `None` creates the ConfigMap.
    pub version: Option<u64>,
    /// Written only when creating.
    pub controls: Controls,
    /// This write also sets the pauses of `controls`, because one has expired or was lost.
    pub writes_pauses: bool,
    pub ledger: Ledger,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "one exists at a time")]
pub enum Saved {
    Done {
        version: u64,
    },
    /// It was changed, created or deleted meanwhile; this is what a live read found afterwards.
    Conflict(Option<StoredState>),
    /// With any reason but `ApiError` and `NotLeader`, the same write would fail again.
    Failed(Refusal),
}

/// An unbroken run of failed writes.
struct Failure {
    since: Time,
    backoff: Backoff,
    /// The server has refused for good, or the writes have failed for more than a moment.
    is_lasting: bool,
}

#[derive(Default)]
pub struct Store {
    /// `None` while the ConfigMap does not exist.
    version: Option<u64>,
    /// These are kept when the ConfigMap is deleted, because a deletion must not end a pause.
    controls: Controls,
    ledger: Ledger,
    /// Why the stored ledger cannot be read, as when a later release wrote it.
    read_error: Option<String>,
    /// `ledger` is another leader's, and has not been taken over yet.
    inheritance: bool,
    /// A write of this leadership has succeeded, so the stored ledger is ours.
    owned: bool,
    /// The write under way, and the evictor's count of admissions in it.
    unanswered: Option<(SaveState, u64)>,
    /// The last write, if the ConfigMap should still hold it.
    stored: Option<SaveState>,
    compared_at: Time,
    failure: Option<Failure>,
    conflicts: u32,
    /// The watch is listing again after a restore, so the next state counts whatever its version.
    expects_older: bool,
    /// A restore or a deletion has dropped these from the ConfigMap, so the next write must set them again.
    lost_pauses: Vec<Pause>,
    restores: u64,
}

impl Store {
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// Takes what the watch shows, which may be older than our own last write. Returns whether a pass is needed.
    pub fn observe(&mut self, state: Option<StoredState>) -> bool {
        let restored = std::mem::take(&mut self.expects_older) && is_older(state.as_ref(), self.version);
        if !restored && state.as_ref().zip(self.version).is_some_and(|(state, known)| state.version <= known) {
            return false;
        }
        let news = restored || state.as_ref().is_none_or(|state| state.controls != self.controls);
        self.adopt(state);
        if news {
            // An operator's command waits for the report that shows its effect.
            self.compared_at = Time::default();
        }
        news
    }

    pub fn expect_older_state(&mut self) {
        self.expects_older = true;
    }

    /// How often a live read has found an older ConfigMap than the one that we knew.
    pub fn restores(&self) -> u64 {
        self.restores
    }

    fn adopt(&mut self, state: Option<StoredState>) {
        if is_older(state.as_ref(), self.version) {
            // Like a deletion, a restore from a backup must not end a pause.
            (self.lost_pauses, self.stored) = (self.controls.all_pauses(), None);
        }
        self.version = state.as_ref().map(|state| state.version);
        match state {
            Some(mut state) => {
                let present = state.controls.all_pauses();
                self.lost_pauses.retain(|pause| !present.contains(pause));
                if !self.lost_pauses.is_empty() {
                    state.controls.set_pauses([present, self.lost_pauses.clone()].concat());
                }
                (self.controls, self.read_error) = (state.controls, state.ledger.as_ref().err().cloned());
                self.ledger = state.ledger.unwrap_or_default();
                self.inheritance |= !self.owned;
            }
            // Whoever creates the ConfigMap again knows nothing of the pauses that it had.
            None => (self.read_error, self.stored, self.lost_pauses) = (None, None, self.controls.all_pauses()),
        }
    }

    pub fn begin_leadership(&mut self) {
        (self.inheritance, self.owned, self.stored, self.failure) = (true, false, None, None);
    }

    /// Until a write has succeeded, the ledger that we took over may be out of date.
    pub fn is_owned(&self) -> bool {
        self.owned
    }

    pub fn assume_owned(&mut self) {
        self.owned = true;
    }

    /// Makes the next pass write, though the ledger and the report may not have changed.
    pub fn touch(&mut self) {
        self.stored = None;
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.read_error.is_none().then_some(&self.ledger)
    }

    pub fn take_inheritance(&mut self) -> Option<&Ledger> {
        std::mem::take(&mut self.inheritance).then(|| self.ledger()).flatten()
    }

    pub fn unreadable(&self) -> Option<Refusal> {
        self.read_error.as_ref().map(|error| Hold::StateUnwritable.because(error))
    }

    pub fn unwritable(&self) -> Option<&Refusal> {
        let failure = self.failure.as_ref().filter(|failure| failure.is_lasting && self.read_error.is_none())?;
        Some(&failure.backoff.refusal)
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.failure.as_ref().map(|failure| failure.backoff.until)
    }

    /// Whether it is time to draw up the state and `offer` it.
    pub fn is_due(&self, urgent: bool, now: Time) -> bool {
        self.unanswered.is_none()
            && self.read_error.is_none()
            && self.retry_at().is_none_or(|at| now >= at)
            && (urgent || self.stored.is_none() || now >= self.compared_at + REPORT_PERIOD)
    }

    pub fn acknowledged_pause(&self) -> Option<&String> {
        self.stored.as_ref()?.report.pause_acknowledged.as_ref()
    }

    pub fn offer(&mut self, ledger: Ledger, report: Report, admissions: u64, urgent: bool) -> Option<SaveState> {
        let now = report.at;
        self.compared_at = now;
        let mut controls = self.controls.clone();
        let writes_pauses = controls.tidy(now) || !self.lost_pauses.is_empty();
        let urgent = urgent || writes_pauses;
        if let Some(stored) = self.stored.as_mut().filter(|stored| !urgent && now < stored.report.at + HEARTBEAT) {
            let written_at = std::mem::replace(&mut stored.report.at, now);
            let unchanged = stored.ledger == ledger && stored.report == report;
            stored.report.at = written_at;
            if unchanged {
                return None;
            }
        }
        let save = SaveState { version: self.version, controls, writes_pauses, ledger, report };
        self.unanswered = Some((save.clone(), admissions));
        Some(save)
    }

    /// Returns the count of admissions that is now on record.
    pub fn answer(&mut self, saved: Saved, now: Time) -> Option<u64> {
        let (save, admissions) = self.unanswered.take()?;
        self.stored = None;
        let (cause, is_definite) = match saved {
            Saved::Done { version } => {
                // The watch may already have shown a later edit, or a deletion.
                if self.version == save.version {
                    (self.version, self.controls) = (Some(version), save.controls.clone());
                }
                self.lost_pauses.retain(|_| !save.writes_pauses);
                self.stored = self.version.map(|_| save);
                (self.owned, self.failure, self.conflicts) = (true, None, 0);
                return Some(admissions);
            }
            Saved::Conflict(state) => {
                // The watches may not notice a restore, if the store has since passed the revision that they knew.
                if self.version == save.version && is_older(state.as_ref(), save.version) {
                    self.restores += 1;
                }
                // The live read is the newest state, unless the watch has shown a later one since.
                if self.version == save.version || state.as_ref().map(|state| state.version) > self.version {
                    self.adopt(state);
                }
                self.conflicts = self.conflicts.saturating_add(1);
                (self.conflicts > MAX_CONFLICTS).then(|| ("another writer keeps changing it".to_owned(), true))?
            }
            Saved::Failed(refusal) => (
                refusal.to_string(),
                !matches!(refusal.reason, Reason::RequestError(RequestError::ApiError) | Reason::Hold(Hold::NotLeader)),
            ),
        };
        let earlier = self.failure.as_ref();
        let since = earlier.map_or(now, |earlier| earlier.since);
        let is_lasting =
            is_definite || now >= since + BRIEF_FAILURE || earlier.is_some_and(|earlier| earlier.is_lasting);
        let refusal = Hold::StateUnwritable.because(cause);
        let backoff = Backoff::after(earlier.map(|earlier| &earlier.backoff), refusal, None, now);
        self.failure = Some(Failure { since, backoff, is_lasting });
        None
    }
}

fn is_older(state: Option<&StoredState>, known: Option<u64>) -> bool {
    state.zip(known).is_some_and(|(state, known)| state.version < known)
}
