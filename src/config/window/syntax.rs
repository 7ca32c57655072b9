//! Reads days, times of day and time zones as people type them.

use std::fmt;

use jiff::{
    SignedDuration, civil,
    tz::{TimeZone, TimeZoneDatabase},
};
use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use super::{DAY, Window};
use crate::{
    config::{
        error::{inert, nearest, with_hint},
        values::{list, parsed},
    },
    model::selector::SyntaxError,
};

pub const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const MAX_WINDOWS: usize = 16;

pub fn windows<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Window>, D::Error> {
    list(input, MAX_WINDOWS, |window: Window| window)
}

impl<'de> Deserialize<'de> for Window {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Keys {
            #[serde(deserialize_with = "days")]
            days: Option<[bool; 7]>,
            #[serde(deserialize_with = "start")]
            from: Option<SignedDuration>,
            #[serde(deserialize_with = "time_of_day")]
            to: Option<SignedDuration>,
            #[serde(deserialize_with = "time_zone")]
            time_zone: Option<TimeZone>,
        }
        let Keys { days, from, to, time_zone } = Keys::deserialize(input)?;
        let (from, to) = match (days, from, to) {
            (None, None, None) => return Err(with_hint("the window is empty", "give it days, or from and to")),
            (_, None, None) => (SignedDuration::ZERO, DAY),
            (_, Some(from), Some(to)) => (from, to),
            // A guess at the missing end could open the window for most of a day.
            (_, Some(_), None) => return Err(Error::missing_field("to")),
            (_, None, Some(_)) => return Err(Error::missing_field("from")),
        };
        if from == to {
            let hint = "for a whole day, write from: 00:00 and to: 24:00";
            return Err(with_hint("the window is empty, as from and to are the same time", hint));
        }
        Ok(Self { days: days.unwrap_or([true; 7]), from, to, zone: time_zone.unwrap_or(TimeZone::UTC) })
    }
}

/// Days and ranges of days, either as a list or separated by commas.
fn days<'de, D: Deserializer<'de>>(input: D) -> Result<Option<[bool; 7]>, D::Error> {
    struct Text;
    impl<'de> Visitor<'de> for Text {
        type Value = String;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("days, such as Mon-Fri or [Sat, Sun]")
        }
        fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
            Ok(text.into())
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<String, A::Error> {
            let items = std::iter::from_fn(|| items.next_element().transpose());
            Ok(items.collect::<Result<Vec<String>, _>>()?.join(","))
        }
    }
    let mut days = [false; 7];
    for range in input.deserialize_any(Text)?.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        // Text that was pasted from a document may have an en dash.
        let (first, last) = range.split_once(['-', '\u{2013}']).unwrap_or((range, range));
        let (first, last) = (day(first).map_err(Error::custom)?, day(last).map_err(Error::custom)?);
        (first..=first + (last + 7 - first) % 7).for_each(|day| days[day % 7] = true);
    }
    if days.contains(&true) {
        Ok(Some(days))
    } else {
        Err(with_hint("names no day, so the window is empty", "write days such as Mon-Fri, or remove the key"))
    }
}

/// Two letters are enough to tell the days apart.
fn day(text: &str) -> Result<usize, SyntaxError> {
    let text = text.trim();
    let begins_with_text = |day: &&str| day.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    let found = DAYS.iter().position(begins_with_text).filter(|_| text.len() >= 2);
    found.ok_or_else(|| SyntaxError::new(text, "is not a day such as Mon, or a range such as Mon-Fri"))
}

fn time_of_day<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SignedDuration>, D::Error> {
    parsed(input, "a time of day, such as 09:00", |text| {
        let compact = text.replace(' ', "");
        if matches!(&*compact, "24:00" | "24:00:00") {
            return Ok(Some(DAY));
        }
        let formats = ["%H:%M", "%H:%M:00", "%I:%M%p", "%I%p"];
        let time = formats.iter().find_map(|format| civil::Time::strptime(format, &compact).ok());
        let rule = "is not a time of day from 00:00 to 24:00, such as 9:00 or 17:30";
        Ok(Some(time.ok_or_else(|| SyntaxError::new(text, rule))?.duration_since(civil::Time::midnight())))
    })
}

fn start<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SignedDuration>, D::Error> {
    match time_of_day(input)? {
        Some(DAY) => Err(with_hint("24:00 is the end of a day", "write 00:00, and name the day that then begins")),
        time => Ok(time),
    }
}

/// The zones that are compiled in, so that the controller and a laptop agree whatever files they have.
fn time_zone<'de, D: Deserializer<'de>>(input: D) -> Result<Option<TimeZone>, D::Error> {
    let name = parsed(input, "a time zone, such as Europe/Berlin", |text| Ok(text.to_owned()))?;
    let zones = TimeZoneDatabase::bundled();
    if let Some(zone) = zones.get(&name).ok().filter(|zone| !zone.is_unknown()) {
        return Ok(Some(zone));
    }
    let known: Vec<String> = zones.available().map(|name| name.to_string()).collect();
    let names = known.iter().map(String::as_str);
    let by_city =
        names.clone().find(|zone| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(&name)));
    // The nearest name to an offset such as UTC+2 would be hours off.
    let hint = by_city
        .or_else(|| nearest(&name, names).filter(|_| !name.contains(|c: char| c.is_ascii_digit())))
        .map_or("write an IANA name, such as Europe/Berlin or UTC".into(), |name| format!("did you mean {name}?"));
    Err(with_hint(format!("unknown time zone \"{}\"", inert(&name, 80)), hint))
}
