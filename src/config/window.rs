//! Maintenance windows. A window is open whenever the clocks in its time zone show a time within it.

mod syntax;
#[cfg(test)]
mod tests;

use std::{fmt, time::Duration};

use jiff::{
    SignedDuration, Timestamp,
    civil::{self, Weekday},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize, Serializer};

use crate::model::Time;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Daylight saving can skip a whole weekly window, so the search for the next one covers two weeks.
const SEARCHED_DAYS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The days on which it starts, from Monday on.
    days: [bool; 7],
    /// Times since midnight. If `to` is the smaller one, the window ends on the next day.
    from: SignedDuration,
    to: SignedDuration,
    zone: TimeZone,
}

/// The windows of one level. With none, the level is always open.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Windows(#[serde(deserialize_with = "syntax::windows")] pub Vec<Window>);

impl Window {
    fn starts_on(&self, day: Weekday) -> bool {
        self.days[day.to_monday_zero_offset() as usize]
    }

    fn is_open(&self, now: Timestamp) -> bool {
        let local = self.zone.to_datetime(now);
        let (day, time) = (local.weekday(), local.time().duration_since(civil::Time::midnight()));
        if self.from < self.to {
            self.starts_on(day) && (self.from..self.to).contains(&time)
        } else {
            (self.starts_on(day) && time >= self.from) || (self.starts_on(day.previous()) && time < self.to)
        }
    }

    /// A window opens when the clocks reach `from`, which can happen twice in a night, or when they jump into it.
    fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        let opens = |at: &Timestamp| *at > now && self.is_open(*at);
        let today = self.zone.to_datetime(now).date();
        let days = std::iter::successors(Some(today), |day| day.tomorrow().ok()).take(SEARCHED_DAYS);
        let starts = days.filter(|day| self.starts_on(day.weekday())).flat_map(|day| {
            let start = self.zone.to_ambiguous_timestamp(day.at(0, 0, 0, 0).saturating_add(self.from));
            [start.earlier(), start.later()]
        });
        let at_start = starts.flatten().find(opens);
        let at_jump = self.zone.following(now).next().map(|jump| jump.timestamp()).filter(opens);
        at_start.into_iter().chain(at_jump).min()
    }
}

impl Windows {
    pub fn unless_always(&self) -> Option<&Self> {
        (!self.0.is_empty()).then_some(self)
    }

    pub fn is_open(&self, now: Time) -> bool {
        self.0.is_empty() || self.0.iter().any(|window| window.is_open(now.timestamp()))
    }

    /// When the next window opens, or `None` while one is open.
    pub fn closed_until(&self, now: Time) -> Option<Time> {
        let openings = self.0.iter().filter_map(|window| window.next_opening(now.timestamp()));
        (!self.is_open(now)).then(|| openings.min().map_or(Time::NEVER, Time::from))
    }

    /// Whether all these levels are open together at some time in the week from `now`.
    pub fn overlap(levels: &[&Self], now: Time) -> bool {
        let mut at = now;
        while at <= now + Duration::from_hours(7 * 24) {
            let Some(later) = levels.iter().filter_map(|level| level.closed_until(at)).max() else { return true };
            at = later;
        }
        false
    }
}

impl fmt::Display for Window {
    /// As in `Mon-Fri 09:00-17:00 Europe/Berlin`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days: Vec<usize> = (0..7).filter(|day| self.days[*day]).collect();
        let short = |day: &usize| &syntax::DAYS[*day][..3];
        let range = |run: &[usize]| match run {
            [first, .., last] => format!("{}-{}", short(first), short(last)),
            _ => run.iter().map(short).collect(),
        };
        let ranges: Vec<String> = days.chunk_by(|day, next| day + 1 == *next).map(range).collect();
        let [from, to] = [self.from, self.to].map(|time| format!("{:02}:{:02}", time.as_hours(), time.as_mins() % 60));
        write!(f, "{} {from}-{to} {}", ranges.join(","), self.zone.iana_name().unwrap_or("UTC"))
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "))
    }
}

impl Serialize for Window {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}
