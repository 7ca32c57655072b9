use super::*;
use crate::config::Config;

fn windows(list: &str) -> Windows {
    let text = format!("agents: []\nevict:\n  windows: [{list}]");
    Config::parse(&text).unwrap_or_else(|error| panic!("{list}: {error}")).evict.windows
}

fn at(text: &str) -> Time {
    text.parse::<Timestamp>().unwrap().into()
}

/// The times at which the windows open or close in these hours, found by looking at every minute.
fn changes(windows: &Windows, start: &str, hours: u64) -> Vec<String> {
    let minutes: Vec<Time> = (0..hours * 60).map(|minute| at(start) + Duration::from_mins(minute)).collect();
    let changed = minutes.windows(2).filter(|pair| windows.is_open(pair[0]) != windows.is_open(pair[1]));
    changed.map(|pair| pair[1].timestamp().strftime("%a %H:%M").to_string()).collect()
}

#[test]
fn days_and_times_are_read_as_people_type_them() {
    for (typed, read) in [
        ("{days: mon-fri, from: 9:00, to: 17:00}", "Mon-Fri 09:00-17:00 UTC"),
        ("{days: [Sat, Sun]}", "Sat-Sun 00:00-24:00 UTC"),
        ("{days: 'MONDAY, Wed - thurs,', from: '0:00', to: 24:00}", "Mon,Wed-Thu 00:00-24:00 UTC"),
        ("{days: [Fri\u{2013}Mon, we], from: 22:00:00, to: 6:30}", "Mon,Wed,Fri-Sun 22:00-06:30 UTC"),
        ("{from: 9am, to: '5:30 PM', timeZone: europe/berlin}", "Mon-Sun 09:00-17:30 Europe/Berlin"),
        ("{days: Sun-Sat, from: 12am, to: 12pm, timeZone: UTC}", "Mon-Sun 00:00-12:00 UTC"),
    ] {
        assert_eq!(windows(typed).to_string(), read);
    }
}

#[test]
fn a_window_that_crosses_midnight_belongs_to_the_day_on_which_it_starts() {
    let night = windows("{days: Fri, from: 22:00, to: 02:00}");
    assert_eq!(changes(&night, "2027-01-11T00:00Z", 7 * 24), ["Fri 22:00", "Sat 02:00"]);
    let evening = windows("{days: Sun, from: 22:00, to: 00:00}, {days: Mon, from: 00:00, to: 01:00}");
    assert_eq!(changes(&evening, "2027-01-12T00:00Z", 7 * 24), ["Sun 22:00", "Mon 01:00"]);
}

#[test]
fn a_window_follows_the_clocks_through_both_changes_of_daylight_saving() {
    let berlin = |times| windows(&format!("{{days: Sun, {times}, timeZone: Europe/Berlin}}"));
    // At 01:00 UTC the clocks go from 02:00 to 03:00 in March, and from 03:00 to 02:00 in October.
    let (spring, autumn) = ("2027-03-27T12:00Z", "2027-10-30T12:00Z");
    assert_eq!(changes(&berlin("from: 01:00, to: 02:30"), spring, 24), ["Sun 00:00", "Sun 01:00"]);
    assert_eq!(changes(&berlin("from: 02:30, to: 04:00"), spring, 24), ["Sun 01:00", "Sun 02:00"]);
    assert_eq!(changes(&berlin("from: 02:00, to: 03:00"), spring, 24), [""; 0]);
    assert_eq!(changes(&berlin("from: 01:00, to: 04:00"), autumn, 24), ["Sat 23:00", "Sun 03:00"]);
    let twice = ["Sun 00:15", "Sun 00:45", "Sun 01:15", "Sun 01:45"];
    assert_eq!(changes(&berlin("from: 02:15, to: 02:45"), autumn, 24), twice);
}

#[test]
fn the_next_opening_is_the_first_open_minute_whatever_the_clocks_do() {
    let mut random = fastrand::Rng::with_seed(1);
    // Lord Howe shifts by half an hour, and Santiago at midnight.
    let changes = [
        ("Europe/Berlin", "2027-03-28T01:00Z"),
        ("Europe/Berlin", "2027-10-31T01:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
        ("America/Santiago", "2027-04-04T03:00Z"),
        ("America/Santiago", "2027-09-05T04:00Z"),
    ];
    let step = Duration::from_mins(15);
    for (zone, change) in changes.into_iter().cycle().take(500) {
        let [from, to] = [(); 2].map(|()| format!("{}:{:02}", (23 + random.u8(..5)) % 24, 15 * random.u8(..4)));
        let days = ["Sat", "Sun", "Sat-Sun"][random.usize(..3)];
        if from == to {
            continue;
        }
        let window = windows(&format!("{{days: {days}, from: {from}, to: {to}, timeZone: {zone}}}"));
        let now = at(change) - step * 12 + step * random.u32(..20);
        let first_open = (0..).map(|steps| now + step * steps).find(|at| window.is_open(*at));
        assert_eq!(window.closed_until(now).or(Some(now)), first_open, "{window} at {now}");
    }
}

#[test]
fn levels_overlap_only_if_all_are_open_at_one_time() {
    let (now, office) = (at("2027-01-15T08:00Z"), windows("{days: Mon-Fri, from: 9:00, to: 17:00}"));
    assert!(Windows::overlap(&[&office, &windows("{days: Thu, from: 16:59, to: 20:00}")], now));
    assert!(!Windows::overlap(&[&office, &windows("{days: Thu, from: 17:00, to: 20:00}, {days: Sun}")], now));
}
