//! The core's notion of time. It is always an argument, never read from a clock.

use std::{
    fmt,
    num::NonZeroU64,
    ops::{Add, Sub},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A time in whole milliseconds. Arithmetic saturates; the text form is RFC 3339.
///
/// It counts from the least `i64` and is never zero, so an `Option<Time>` takes no more room than a `Time`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(NonZeroU64);

impl Time {
    /// Earlier than any other time, so a deadline at it has always come.
    pub const ALWAYS: Self = Self(NonZeroU64::MIN);
    pub const NEVER: Self = Self(NonZeroU64::MAX);

    /// From milliseconds since the Unix epoch.
    pub const fn from_millis(millis: i64) -> Self {
        match NonZeroU64::new(millis.abs_diff(i64::MIN)) {
            Some(count) => Self(count),
            None => Self::ALWAYS,
        }
    }

    fn unix_millis(self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.0.get())
    }

    pub const fn from_secs(secs: i64) -> Self {
        Self::from_millis(secs.saturating_mul(1000))
    }

    /// How long ago `earlier` was; zero if it is yet to come.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.get().saturating_sub(earlier.0.get()))
    }

    /// The time as Kubernetes stores it.
    pub fn whole_seconds(self) -> Time {
        Self::from_secs(self.unix_millis().div_euclid(1000))
    }

    pub fn whole_minutes(self) -> Time {
        Self::from_secs(self.unix_millis().div_euclid(60_000) * 60)
    }

    /// The number of the day in UTC, counted from the Unix epoch.
    pub fn day(self) -> i64 {
        self.unix_millis().div_euclid(86_400_000)
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.unix_millis()).unwrap_or(Timestamp::MAX)
    }
}

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// The Unix epoch.
impl Default for Time {
    fn default() -> Self {
        Self::from_millis(0)
    }
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, duration: Duration) -> Time {
        NonZeroU64::new(self.0.get().saturating_sub(millis(duration))).map_or(Time::ALWAYS, Time)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_millis(timestamp.as_millisecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Time({})", self.unix_millis())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse::<Timestamp>().map(Time::from).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_their_order_across_the_epoch_and_saturate_at_both_ends() {
        let times = [i64::MIN, -1, 0, 1, i64::MAX].map(Time::from_millis);
        assert!(times.is_sorted_by(|a, b| a < b));
        assert_eq!([times[0], times[2], times[4]], [Time::ALWAYS, Time::default(), Time::NEVER]);
        assert_eq!(times[1].to_string(), "1969-12-31T23:59:59.999Z");
        assert_eq!((times[3].since(times[1]), times[1].since(times[3])), (Duration::from_millis(2), Duration::ZERO));
        assert_eq!((times[2] - Duration::MAX, times[2] + Duration::MAX), (Time::ALWAYS, Time::NEVER));
    }
}
