//! Decides whether what a watch delivers shows that the watch is current.
//!
//! The API server accepts a watch from any resourceVersion, even one that it has never reached, and an event does not
//! say when it was written. So before each watch, the watcher reads etcd's current revision. An event with a higher
//! resourceVersion was written after that read.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// The store's revision is lower than one that it had before, as after a restore of etcd.
#[derive(Debug, PartialEq)]
pub struct Rewound {
    pub from: u64,
}

#[derive(Default)]
pub struct Progress {
    /// The highest resourceVersion that any list, event or read of the revision has shown.
    highest: u64,
    /// The recent reads of the store's revision, oldest first.
    revisions: VecDeque<(Instant, u64)>,
    /// When an old event last arrived, unless a recent one has followed it.
    old_event_at: Option<Instant>,
}

impl Progress {
    pub fn note_version(&mut self, version: u64) {
        self.highest = self.highest.max(version);
    }

    pub fn note_revision(&mut self, revision: u64, renewal: Duration, now: Instant) -> Result<(), Rewound> {
        if revision < self.highest {
            return Err(Rewound { from: self.highest });
        }
        self.highest = revision;
        self.revisions.push_back((now, revision));
        self.forget_old_revisions(renewal, now);
        Ok(())
    }

    /// Whether this version was written within about the last `renewal`.
    pub fn is_recent(&mut self, version: u64, renewal: Duration, now: Instant) -> bool {
        self.forget_old_revisions(renewal, now);
        self.revisions.front().is_some_and(|(_, revision)| version > *revision)
    }

    pub fn note_event(&mut self, is_recent: bool, now: Instant) {
        self.old_event_at = (!is_recent).then_some(now);
    }

    /// Whether a watch that ends now had nothing more to send. A few old events are usual after a reconnect, but old
    /// events that keep coming are a backlog.
    pub fn has_caught_up(&self, renewal: Duration, now: Instant) -> bool {
        self.old_event_at.is_none_or(|at| now >= at + renewal / 3)
    }

    fn forget_old_revisions(&mut self, renewal: Duration, now: Instant) {
        while self.revisions.len() > 1 && self.revisions.front().is_some_and(|(at, _)| *at + renewal < now) {
            self.revisions.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RENEWAL: Duration = Duration::from_secs(30);

    #[test]
    fn a_revision_below_any_version_seen_means_a_restore() {
        let (mut progress, now) = (Progress::default(), Instant::now());
        progress.note_version(100);
        assert_eq!(progress.note_revision(100, RENEWAL, now), Ok(()));
        assert_eq!(progress.note_revision(500, RENEWAL, now), Ok(()));
        assert_eq!(progress.note_revision(499, RENEWAL, now), Err(Rewound { from: 500 }));
    }

    /// The store makes one write a second. The watch delivers each `lag` seconds late, and reconnects every five.
    fn is_current_with_a_lag_of(lag: u32) -> bool {
        let (mut progress, start) = (Progress::default(), Instant::now());
        let mut evidence = false;
        for second in 1000..1200 {
            let now = start + SECOND * second;
            let reconnects = second % 5 == 0;
            if reconnects {
                progress.note_revision(second.into(), RENEWAL, now).unwrap();
            }
            let is_recent = progress.is_recent((second - lag).into(), RENEWAL, now);
            progress.note_event(is_recent, now);
            evidence |= second > 1100 && (is_recent || (reconnects && progress.has_caught_up(RENEWAL, now)));
        }
        evidence
    }

    #[test]
    fn a_watch_that_delivers_only_old_events_is_never_current() {
        assert_eq!([0, 8, 20, 31, 300].map(is_current_with_a_lag_of), [true, true, true, false, false]);
    }

    #[test]
    fn a_quiet_spell_after_the_last_old_event_shows_that_the_backlog_is_over() {
        let (mut progress, start) = (Progress::default(), Instant::now());
        progress.note_event(false, start);
        assert_eq!([5, 10].map(|second| progress.has_caught_up(RENEWAL, start + SECOND * second)), [false, true]);
    }
}
