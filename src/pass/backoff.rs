//! When to try again after a failure.

use std::time::Duration;

use crate::model::{Hold, PodWait, Reason, Refusal, Time, WriteError};

#[derive(Clone, Debug)]
pub struct Backoff {
    pub refusal: Refusal,
    pub until: Time,
    failures: u32,
}

impl Backoff {
    /// The longest that a server's Retry-After is honoured for.
    pub const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);

    /// Doubles with each failure in a row, between bounds that suit the reason.
    pub fn after(previous: Option<&Backoff>, refusal: Refusal, retry_after: Option<Duration>, now: Time) -> Self {
        let (first, longest) = match refusal.reason {
            // A pod must go within seconds of its budget allowing it.
            Reason::PodWait(PodWait::DisruptionBudget | PodWait::BudgetNotObserved | PodWait::UnavailableBudget) => {
                (1, 4)
            }
            // Only a person can fix this.
            Reason::PodWait(PodWait::OverlappingBudgets) => (60, 300),
            // A retry is unlikely to help, and each one is a write that others see.
            Reason::WriteError(WriteError::WriteNotStored | WriteError::WriteUndone) => (10, 600),
            // Every eviction waits for this write.
            Reason::Hold(Hold::StateUnwritable) => (1, 8),
            _ => (1, 30),
        };
        let same = previous.filter(|previous| previous.refusal.reason == refusal.reason);
        let failures = same.map_or(0, |previous| previous.failures.saturating_add(1));
        let own = Duration::from_secs((first << failures.min(8)).min(longest));
        let asked = retry_after.unwrap_or_default().min(Self::MAX_RETRY_AFTER);
        Self { refusal, until: now + own.max(asked), failures }
    }

    pub fn check(&self, now: Time) -> Result<(), Refusal> {
        if now < self.until { Err(self.refusal.clone()) } else { Ok(()) }
    }
}

/// Counts how often another writer has reverted one of our writes.
#[derive(Clone, Debug, Default)]
pub struct RevertCount {
    seen_one: bool,
    backoff: Option<Backoff>,
}

impl RevertCount {
    /// A person may have made the first revert, so that write is repeated at once. Returns whether a back-off begins.
    pub fn note(&mut self, refusal: Refusal, now: Time) -> bool {
        let begins = self.seen_one && self.backoff.is_none();
        if std::mem::replace(&mut self.seen_one, true) {
            self.backoff = Some(Backoff::after(self.backoff.as_ref(), refusal, None, now));
        }
        begins
    }

    pub fn backoff(&self) -> Option<&Backoff> {
        self.backoff.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::RequestError;

    fn waits(reason: Reason, retry_after: Option<Duration>) -> Vec<u64> {
        let now = Time::default();
        let next = |last: Option<&Backoff>| Some(Backoff::after(last, reason.into(), retry_after, now));
        std::iter::successors(next(None), |last| next(Some(last)))
            .take(7)
            .map(|b| b.until.since(now).as_secs())
            .collect()
    }

    #[test]
    fn each_reason_has_its_own_pace() {
        assert_eq!(waits(RequestError::ApiError.into(), None), [1, 2, 4, 8, 16, 30, 30]);
        assert_eq!(waits(PodWait::DisruptionBudget.into(), None), [1, 2, 4, 4, 4, 4, 4]);
        assert_eq!(waits(PodWait::OverlappingBudgets.into(), None), [60, 120, 240, 300, 300, 300, 300]);
        assert_eq!(waits(WriteError::WriteUndone.into(), None), [10, 20, 40, 80, 160, 320, 600]);
    }

    #[test]
    fn retry_after_is_honoured_within_a_bound() {
        assert_eq!(waits(PodWait::BudgetNotObserved.into(), Some(Duration::from_secs(10))), [10; 7]);
        assert_eq!(waits(RequestError::Throttled.into(), Some(Duration::MAX)), [600; 7]);
    }
}
