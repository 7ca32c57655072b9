//! When a maintenance window is open. A window's fields are private, so the checker reads the text that users see.

use crate::{config::Windows, model::Time};

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const MINUTES_IN_DAY: i32 = 24 * 60;

pub fn is_within(windows: &Windows, now: Time) -> bool {
    let covers_now = |text: String| covers(&text, now).expect("a window such as Mon-Fri,Sun 22:00-06:00 UTC");
    windows.0.is_empty() || windows.0.iter().map(ToString::to_string).any(covers_now)
}

fn covers(window: &str, now: Time) -> Option<bool> {
    let [days, times, zone] = window.split(' ').collect::<Vec<_>>()[..] else { return None };
    let minute_of_day = |time: &str| Some(time[..2].parse::<i32>().ok()? * 60 + time[3..].parse::<i32>().ok()?);
    let (from, to) = times.split_once('-').and_then(|(from, to)| minute_of_day(from).zip(minute_of_day(to)))?;
    let length = if from < to { to - from } else { to + MINUTES_IN_DAY - from };

    let local = now.timestamp().in_tz(zone).ok()?;
    let day_number = i32::from(local.weekday().to_monday_zero_offset());
    let minute_of_week = day_number * MINUTES_IN_DAY + i32::from(local.hour()) * 60 + i32::from(local.minute());
    let number = |day: &str| (0..).zip(DAYS).find_map(|(number, name)| (name == day).then_some(number));
    let mut starts = Vec::new();
    for run in days.split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        starts.extend((number(first)?..=number(last)?).map(|day: i32| day * MINUTES_IN_DAY + from));
    }
    Some(starts.iter().any(|start| (minute_of_week - start).rem_euclid(7 * MINUTES_IN_DAY) < length))
}
