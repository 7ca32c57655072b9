//! A token bucket on the core's clock. One token is one node.
//!
//! It is hand-written because a node takes its tokens from up to three buckets, all or none, and the rate limiting
//! crates cannot look at a token without taking it.

use std::{collections::BTreeMap, time::Duration};

use crate::model::{Name, Time};

/// At high rates, a timer's lateness would be a large part of each interval. Up to this much of
/// it is not charged to the bucket.
const TIMER_SLACK: Duration = Duration::from_millis(5);
const FAST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct TokenBucket {
    /// `None` while the rate is zero.
    running: Option<Running>,
    next_token: Option<Time>,
    /// The nodes that a brake has held while the bucket ran, and since when each is back in the queue.
    held: BTreeMap<Name, Option<Time>>,
    /// The earliest time for the next of those nodes.
    next_release: Time,
}

struct Running {
    interval: Duration,
    burst: u32,
    filled_from: Time,
    /// From when the bucket has a token, counted from `filled_from`.
    has_token_from: Duration,
    /// A node has asked for that token too early.
    is_awaited: bool,
}

impl Running {
    fn empty(interval: Duration, burst: u32, now: Time) -> Self {
        Self { interval, burst, filled_from: now, has_token_from: interval, is_awaited: false }
    }

    fn slack(&self) -> Duration {
        if self.interval < FAST_INTERVAL { TIMER_SLACK } else { Duration::ZERO }
    }
}

impl TokenBucket {
    /// Sets the pace for this pass; a rate of zero stops the bucket. Any change empties it.
    pub fn pace(&mut self, rate: f64, burst: u32, now: Time) {
        self.next_token = None;
        let interval = Duration::try_from_secs_f64(rate.recip()).ok();
        if self.running.as_ref().map(|it| (it.interval, it.burst)) != interval.map(|interval| (interval, burst)) {
            self.running = interval.map(|interval| Running::empty(interval, burst, now));
        }
    }

    /// Empties a running bucket, so that the next token is a whole interval away.
    pub fn restart(&mut self, now: Time) {
        self.running = self.running.as_ref().map(|it| Running::empty(it.interval, it.burst, now));
    }

    pub fn note_held(&mut self, node: &Name) {
        self.held.insert(node.clone(), None);
    }

    pub fn held_count(&self) -> usize {
        self.held.len()
    }

    pub fn retain_held(&mut self, keep: impl Fn(&Name) -> bool) {
        self.held.retain(|node, _| keep(node));
    }

    /// Whether the node could take a token now. If not, [`Self::next_token`] says when to ask again.
    ///
    /// Nodes that a brake has held are served as if the bucket had been empty when the brake came off, so that no hold
    /// ends in a burst. The bucket itself is left alone, because other nodes may be waiting for it.
    pub fn has_token_for(&mut self, node: &Name, now: Time) -> bool {
        let Some(bucket) = &mut self.running else { return false };
        let back_since = self.held.get_mut(node).map(|since| *since.get_or_insert(now));
        let wait_until = match back_since.map(|since| self.next_release.max(since + bucket.interval)) {
            Some(turn) if now < turn => turn,
            _ if now.since(bucket.filled_from) >= bucket.has_token_from => return true,
            _ => {
                bucket.is_awaited = true;
                // Time is in whole milliseconds, so the wait is rounded up.
                bucket.filled_from + bucket.has_token_from.saturating_add(Duration::from_nanos(999_999))
            }
        };
        self.next_token = Some(self.next_token.map_or(wait_until, |earlier| earlier.min(wait_until)));
        false
    }

    /// Takes the token that [`Self::has_token_for`] has just found.
    pub fn take_for(&mut self, node: &Name, now: Time) {
        let Some(bucket) = &mut self.running else { return };
        let (elapsed, slack) = (now.since(bucket.filled_from), bucket.slack());
        let is_on_time = std::mem::take(&mut bucket.is_awaited) && elapsed <= bucket.has_token_from + slack;
        let taken_at = if is_on_time { bucket.has_token_from } else { elapsed };
        // A token that arrived before this time found the bucket full, and is lost.
        let oldest_kept = taken_at.saturating_sub(bucket.interval.saturating_mul(bucket.burst.saturating_sub(1)));
        bucket.has_token_from = bucket.has_token_from.max(oldest_kept).saturating_add(bucket.interval);
        if let Some(since) = self.held.remove(node) {
            let turn = self.next_release.max(since.unwrap_or(now) + bucket.interval);
            self.next_release = turn.max(now - slack) + bucket.interval;
        }
    }

    /// When the next token arrives, if a node waits for it.
    pub fn next_token(&self) -> Option<Time> {
        self.next_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(bucket: &mut TokenBucket, node: &Name, now: Time) -> bool {
        bucket.has_token_for(node, now).then(|| bucket.take_for(node, now)).is_some()
    }

    /// The times at which an endless line is served, waking `late` after each token is due.
    fn served(queue: &mut TokenBucket, rate: f64, burst: u32, span: std::ops::Range<i64>, late: u64) -> Vec<Time> {
        let (mut now, mut times) = (Time::from_secs(span.start), Vec::new());
        while now <= Time::from_secs(span.end) {
            queue.pace(rate, burst, now);
            while take(queue, &"node".into(), now) {
                times.push(now);
            }
            let Some(wake) = queue.next_token() else { break };
            now = wake + Duration::from_millis(late);
        }
        times
    }

    #[test]
    fn a_bucket_starts_empty() {
        assert_eq!(served(&mut TokenBucket::default(), 0.2, 5, 0..11, 0), [5, 10].map(Time::from_secs));
    }

    #[test]
    fn an_idle_bucket_holds_exactly_its_burst() {
        let mut queue = TokenBucket::default();
        queue.pace(1.0, 3, Time::from_secs(0));
        assert_eq!(served(&mut queue, 1.0, 3, 100..101, 0), [100, 100, 100, 101].map(Time::from_secs));
    }

    #[test]
    fn it_resumes_empty_at_exactly_one_a_second() {
        let mut queue = TokenBucket::default();
        queue.pace(1.0, 3, Time::from_secs(0));
        assert_eq!(served(&mut queue, 0.0, 3, 50..60, 0), []);
        assert_eq!(served(&mut queue, 1.0, 3, 100..103, 0), [101, 102, 103].map(Time::from_secs));
    }

    #[test]
    fn a_change_of_rate_empties_the_bucket() {
        let mut queue = TokenBucket::default();
        queue.pace(1.0, 10, Time::from_secs(0));
        assert_eq!(served(&mut queue, 0.5, 10, 100..102, 0), [Time::from_secs(102)]);
    }

    #[test]
    fn high_rates_are_reached_with_a_late_timer_and_never_passed() {
        for rate in [30, 70, 100] {
            let count = served(&mut TokenBucket::default(), rate as f64, 1, 0..10, 2).len();
            assert!((rate * 10 - 1..=rate * 10).contains(&count), "{count} in 10 s at {rate}/s");
        }
    }

    #[test]
    fn nodes_that_were_held_leave_one_by_one_and_cost_other_nodes_no_token() {
        let (mut queue, [a, b, other]) = (TokenBucket::default(), ["a", "b", "other"].map(Name::from));
        queue.pace(1.0, 5, Time::from_secs(0));
        [&a, &b].into_iter().for_each(|node| queue.note_held(node));
        let mut take = |node, second| take(&mut queue, node, Time::from_secs(second));
        assert_eq!([take(&a, 100), take(&b, 100), take(&other, 100)], [false, false, true]);
        assert_eq!([take(&a, 101), take(&b, 101), take(&b, 102)], [true, false, true]);
    }

    #[test]
    fn a_vanishing_rate_serves_nobody() {
        assert_eq!(served(&mut TokenBucket::default(), 1e-18, u32::MAX / 1_000_000, 0..86_400, 0), []);
    }
}
