//! Dates and times as spreadsheets and logs write them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::{
    Timestamp,
    civil::{self, Date},
    fmt::{rfc2822, strtime},
    tz::{Offset, TimeZone},
};

use crate::model::{Time, brief};

/// Dates that can be read in only one way. A date with dots has its day first wherever it is used.
const DATES: [&str; 11] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y",
    "%d.%m.%y", "%d-%b-%y",
];
const TIMES: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I:%M%p"];
const YEARS: std::ops::RangeInclusive<i16> = 1990..=2200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DayOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Debug)]
enum Day {
    Known(Date),
    /// Such as `3/4/2024`, which is in March or in April.
    Numbers {
        first: i8,
        second: i8,
        year: i16,
    },
}

#[derive(Debug)]
pub struct Written {
    day: Day,
    time: civil::Time,
    offset: Option<Offset>,
}

impl Written {
    pub fn parse(text: &str) -> Result<Self> {
        let shown = || brief(text, 60);
        if text.replace(',', ".").parse::<f64>().is_ok() {
            return Self::from_unix(text)
                .with_context(|| format!("{} is a number; format the column as a date and time", shown()));
        }
        // RFC 2822 takes any zone's name that it does not know for UTC.
        let has_plain_zone = text.ends_with(|it: char| it.is_ascii_digit()) || text.ends_with("GMT");
        let by_rfc = || Some(Self::at(rfc2822::parse(text).ok().filter(|_| has_plain_zone)?.timestamp()));
        let written = Self::from_parts(text).or_else(by_rfc);
        written.ok_or_else(|| {
            anyhow!("\"{}\" is not a date and time that can be read in only one way, such as 2027-01-15 09:30 or 2027-01-15T09:30:00Z", shown())
        })
    }

    fn at(timestamp: Timestamp) -> Self {
        let moment = Offset::UTC.to_datetime(timestamp);
        Self { day: Day::Known(moment.date()), time: moment.time(), offset: Some(Offset::UTC) }
    }

    /// Only the digits tell seconds from milliseconds, and both from a spreadsheet's count of days.
    fn from_unix(text: &str) -> Option<Self> {
        let (whole, _) = text.split_once('.').unwrap_or((text, ""));
        let number: i64 = whole.parse().ok().filter(|_| !text.contains(['e', 'E']))?;
        match whole.len() {
            10 => Timestamp::from_second(number).ok().map(Self::at),
            13 => Timestamp::from_millisecond(number).ok().map(Self::at),
            _ => None,
        }
    }

    fn from_parts(text: &str) -> Option<Self> {
        // Recent spreadsheets put a narrow no-break space before AM and PM, which counts as white space here.
        let text = text.replace(", ", " ").split_whitespace().collect::<Vec<_>>().join(" ");
        let Some(colon) = text.find(':') else {
            return Some(Self { day: Day::parse(&text)?, time: civil::Time::midnight(), offset: None });
        };
        let (day, rest) = text.split_at(text[..colon].rfind([' ', 'T', 't'])?);
        let (time, offset) = split_offset(&rest[1..])?;
        let time = TIMES.iter().find_map(|format| civil::Time::strptime(format, time).ok())?;
        Some(Self { day: Day::parse(day)?, time, offset })
    }

    pub fn lacks_zone(&self) -> bool {
        self.offset.is_none()
    }

    pub fn to_time(&self, order: Option<DayOrder>) -> Result<Time> {
        let date = match (&self.day, order) {
            (Day::Known(date), _) => *date,
            (Day::Numbers { first, second, year }, Some(DayOrder::DayFirst)) => Date::new(*year, *second, *first)?,
            (Day::Numbers { first, second, year }, _) if order.is_some() || first == second => {
                Date::new(*year, *first, *second)?
            }
            (Day::Numbers { first, second, year }, _) => bail!(
                "{first}/{second}/{year} could have its day or its month first, and no other row shows which; write dates as 2027-01-15"
            ),
        };
        ensure!(
            YEARS.contains(&date.year()),
            "the year {} is not from {} to {}",
            date.year(),
            YEARS.start(),
            YEARS.end()
        );
        let zone = TimeZone::fixed(self.offset.unwrap_or(Offset::UTC));
        Ok(zone.to_timestamp(date.to_datetime(self.time))?.into())
    }
}

/// The time without its zone, and the zone. Abbreviations such as `CST` mean several zones, so only UTC's are known.
fn split_offset(text: &str) -> Option<(&str, Option<Offset>)> {
    let without_name =
        |text| ["Z", "z", "UTC", "GMT"].iter().find_map(|name| str::strip_suffix(text, name)).map(str::trim);
    let Some(sign) = text.find(['+', '-']) else {
        return Some(without_name(text).map_or((text, None), |time| (time, Some(Offset::UTC))));
    };
    let (time, offset) = (text[..sign].trim(), text[sign..].split(' ').next()?);
    let offset = ["%:z", "%z", "%:::z"].iter().find_map(|format| strtime::parse(format, offset).ok()?.offset())?;
    Some((without_name(time).unwrap_or(time), Some(offset)))
}

impl Day {
    fn parse(text: &str) -> Option<Self> {
        let mut known = DATES.iter().filter_map(|format| Date::strptime(format, text).ok());
        known.find(|date| YEARS.contains(&date.year())).map(Self::Known).or_else(|| {
            let [first, second, year] = text.split(['/', '-']).collect::<Vec<_>>()[..] else { return None };
            let (first, second, number) = (first.parse().ok()?, second.parse().ok()?, year.parse::<i16>().ok()?);
            // In `24/03/15` the year could be first or last. It cannot be in the middle, so `3/15/24` is clear.
            let year = if year.len() == 2 && first <= 12 { number + 2000 } else { number };
            YEARS.contains(&year).then_some(Self::Numbers { first, second, year })
        })
    }
}

impl DayOrder {
    /// A number above 12 can only be a day, and a file keeps to one order.
    pub fn shown_by<'a>(dates: impl Iterator<Item = (u64, &'a Written)>) -> Result<Option<Self>> {
        let mut shown: Option<(Self, u64)> = None;
        for (row, written) in dates {
            let order = match written.day {
                Day::Numbers { first: 13.., .. } => Self::DayFirst,
                Day::Numbers { second: 13.., .. } => Self::MonthFirst,
                _ => continue,
            };
            let (earlier, first_row) = *shown.get_or_insert((order, row));
            ensure!(
                order == earlier,
                "row {row}: its day and month are in another order than those of row {first_row}"
            );
        }
        Ok(shown.map(|(order, _)| order))
    }
}
