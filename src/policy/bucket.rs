//! The pace of a queue: a token bucket on the core's clock. One token is one node.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::{Clock, FakeRelativeClock},
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{InMemoryState, NotKeyed},
};

use crate::model::{Name, Time};

/// At high rates, a timer's lateness would be a large part of each interval. Up to this much of
/// it is not charged to the bucket.
const TIMER_SLACK: Duration = Duration::from_millis(5);
const FAST_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps governor's nanosecond arithmetic in range.
const LONGEST_REFILL: Duration = Duration::from_hours(24 * 365 * 100);

#[derive(Default)]
pub struct TokenBucket {
    /// `None` while the queue is stopped, because governor's quota can neither be zero nor change.
    running: Option<Limiter>,
    next_token: Option<Time>,
    /// The nodes that the brake of an agent, domain or revision has held, and since when each is back in the queue.
    held: BTreeMap<Name, Option<Time>>,
    /// The earliest time for the next of those nodes.
    next_release: Time,
}

struct Limiter {
    limiter: RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    quota: Quota,
    filled_from: Time,
    /// When the token that was last refused arrives, counted from `filled_from`.
    promised: Option<Duration>,
}

impl Limiter {
    fn empty(quota: Quota, now: Time) -> Self {
        let limiter = RateLimiter::direct_with_clock(quota, FakeRelativeClock::default());
        // A new limiter is full, so its tokens are taken out.
        let _ = limiter.check_n(quota.burst_size());
        Self { limiter, quota, filled_from: now, promised: None }
    }

    fn slack(&self) -> Duration {
        if self.quota.replenish_interval() < FAST_INTERVAL { TIMER_SLACK } else { Duration::ZERO }
    }
}

fn quota(rate: f64, burst: u32) -> Option<Quota> {
    let burst = NonZeroU32::new(burst)?;
    let interval = Duration::try_from_secs_f64(rate.recip()).ok()?;
    Some(Quota::with_period(interval.min(LONGEST_REFILL / burst.get()))?.allow_burst(burst))
}

impl TokenBucket {
    /// Sets the pace for this pass; a rate of zero stops the queue. Any change empties the bucket.
    pub fn pace(&mut self, rate: f64, burst: u32, now: Time) {
        self.next_token = None;
        let quota = quota(rate, burst);
        if self.running.as_ref().map(|bucket| bucket.quota) != quota {
            self.running = quota.map(|quota| Limiter::empty(quota, now));
        }
    }

    pub fn empty(&mut self) {
        self.running = None;
    }

    /// Empties the bucket of a running queue, so that the next token is a whole interval away.
    pub fn restart(&mut self, now: Time) {
        self.running = self.running.as_ref().map(|bucket| Limiter::empty(bucket.quota, now));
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

    /// Takes a token for this node.
    ///
    /// Nodes that a brake has held are served as if the bucket had been empty when the brake came off, so that no hold
    /// ends in a burst. The bucket itself is left alone, because other nodes may be waiting for it.
    pub fn take_for(&mut self, node: &Name, now: Time) -> bool {
        let Some(bucket) = &self.running else { return false };
        let Some(since) = self.held.get_mut(node) else { return self.take(now) };
        let (interval, slack) = (bucket.quota.replenish_interval(), bucket.slack());
        let turn = self.next_release.max(*since.get_or_insert(now) + interval);
        if now < turn {
            self.wait_until(turn);
            return false;
        }
        let taken = self.take(now);
        if taken {
            self.held.remove(node);
            self.next_release = turn.max(now - slack) + interval;
        }
        taken
    }

    fn take(&mut self, now: Time) -> bool {
        let Some(bucket) = &mut self.running else { return false };
        let elapsed = now.since(bucket.filled_from);
        let slack = bucket.slack();
        let on_time = bucket.promised.take().filter(|at| *at <= elapsed && elapsed <= *at + slack);
        let clock = bucket.limiter.clock();
        clock.advance(on_time.unwrap_or(elapsed).saturating_sub(clock.now().into()));
        let Err(refused) = bucket.limiter.check() else { return true };
        let at = Duration::from(refused.earliest_possible());
        bucket.promised = Some(at);
        let wake = bucket.filled_from + (at + Duration::from_nanos(999_999));
        self.wait_until(wake);
        false
    }

    fn wait_until(&mut self, at: Time) {
        self.next_token = Some(self.next_token.map_or(at, |earlier| earlier.min(at)));
    }

    /// When the next token arrives, if a node waits for it.
    pub fn next_token(&self) -> Option<Time> {
        self.next_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times at which an endless line is served, waking `late` after each token is due.
    fn served(queue: &mut TokenBucket, rate: f64, burst: u32, span: std::ops::Range<i64>, late: u64) -> Vec<Time> {
        let (mut now, mut times) = (Time::from_secs(span.start), Vec::new());
        while now <= Time::from_secs(span.end) {
            queue.pace(rate, burst, now);
            while queue.take(now) {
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
        let mut take = |node, second| queue.take_for(node, Time::from_secs(second));
        assert_eq!([take(&a, 100), take(&b, 100), take(&other, 100)], [false, false, true]);
        assert_eq!([take(&a, 101), take(&b, 101), take(&b, 102)], [true, false, true]);
    }

    #[test]
    fn a_vanishing_rate_serves_nobody() {
        assert_eq!(served(&mut TokenBucket::default(), 1e-18, u32::MAX / 1_000_000, 0..86_400, 0), []);
    }
}
