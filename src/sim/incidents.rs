//! Incident logs: CSV with the columns `node`, `start` and `end`, and optionally `agent`.

mod dates;
#[cfg(test)]
mod tests;

use std::{io::Read, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

use self::dates::{DayOrder, Written};
use crate::model::{Name, Time, brief, selector::check_value};

const MAX_BYTES: usize = 64 << 20;
const MAX_INCIDENTS: usize = 500_000;
const MAX_NAME_BYTES: usize = 253;
const MAX_SPAN: Duration = Duration::from_hours(10 * 366 * 24);
const SEPARATORS: [u8; 4] = *b",;\t|";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incident {
    pub start: Time,
    /// `None` if the node is still failing.
    pub end: Option<Time>,
    pub node: Name,
    pub agent: Option<Name>,
}

#[derive(Debug, PartialEq)]
pub struct IncidentLog {
    /// At least one, in the order of their starts.
    pub incidents: Vec<Incident>,
    /// Some time names no zone, and was taken for UTC.
    pub assumes_utc: bool,
}

/// A row whose dates may still depend on what the other rows show.
struct Row {
    number: u64,
    node: Name,
    agent: Option<Name>,
    start: Written,
    end: Option<Written>,
}

struct Columns {
    node: usize,
    start: usize,
    end: usize,
    agent: Option<usize>,
    count: usize,
}

impl IncidentLog {
    pub fn read(input: impl Read) -> Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= MAX_BYTES, "the file is over the limit of 64 MiB");
        let rows = rows(&encoding_rs::UTF_8.decode(&bytes).0)?;
        let dates =
            || rows.iter().flat_map(|row| [&row.start].into_iter().chain(&row.end).map(|date| (row.number, date)));
        let order = DayOrder::shown_by(dates())?;
        let incident = |row: &Row| row.to_incident(order).with_context(|| format!("row {}", row.number));
        let mut incidents = rows.iter().map(incident).collect::<Result<Vec<_>>>()?;
        let starts = rows.iter().zip(&incidents).map(|(row, it)| (it.start, row.number));
        let (first, first_row) = starts.min().context("the file has no incident below its header")?;
        if let Some((row, _)) =
            rows.iter().zip(&incidents).find(|(_, it)| it.end.unwrap_or(it.start).since(first) > MAX_SPAN)
        {
            bail!(
                "row {}: it is more than the limit of 10 years after row {first_row}, which starts at {first}",
                row.number
            );
        }
        incidents.sort();
        Ok(Self { incidents, assumes_utc: dates().any(|(_, date)| date.lacks_zone()) })
    }

    pub fn first_start(&self) -> Time {
        self.incidents.first().map(|incident| incident.start).unwrap_or_default()
    }
}

impl Row {
    fn to_incident(&self, order: Option<DayOrder>) -> Result<Incident> {
        let start = self.start.to_time(order).context("start")?;
        let end = self.end.as_ref().map(|end| end.to_time(order)).transpose().context("end")?;
        ensure!(end.is_none_or(|end| end >= start), "it ends before it starts");
        Ok(Incident { start, end, node: self.node.clone(), agent: self.agent.clone() })
    }
}

/// The rows that are not empty, each with the number that a spreadsheet shows beside it.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, StringRecord)> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(Trim::All).delimiter(separator);
    // Reading valid text from memory cannot fail.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten();
    let mut number = 0;
    let numbered = records.map(move |record| {
        number += 1 + empty_lines_at(text, record.position().map_or(0, |position| position.byte() as usize));
        (number, record)
    });
    // Excel can name the separator in a first line of its own.
    numbered.filter(|(_, record)| record.iter().any(|cell| !cell.is_empty()) && !record[0].starts_with("sep="))
}

/// The CSV reader passes over empty lines, which a spreadsheet shows as rows.
fn empty_lines_at(text: &str, position: usize) -> u64 {
    let (before, rest) = text.split_at_checked(position).unwrap_or_default();
    let breaks = &rest[..rest.len() - rest.trim_start_matches(['\r', '\n']).len()];
    // The reader stops between the two bytes of a Windows line break.
    let breaks = breaks.strip_prefix('\n').filter(|_| before.ends_with('\r')).unwrap_or(breaks);
    breaks.replace("\r\n", "\n").len() as u64
}

fn rows(text: &str) -> Result<Vec<Row>> {
    let width =
        |separator: &u8| records(text, *separator).next().map_or(0, |(_, header)| Columns::count_known(&header));
    let mut records = records(text, SEPARATORS.into_iter().rev().max_by_key(width).unwrap_or(b','));
    let (number, header) = records.next().context("the file is empty; it needs the columns node, start and end")?;
    let columns = Columns::of(&header).with_context(|| format!("row {number}"))?;
    let mut rows = Vec::new();
    for (number, record) in records {
        ensure!(rows.len() < MAX_INCIDENTS, "row {number}: the file is over the limit of {MAX_INCIDENTS} incidents");
        rows.push(columns.read(number, &record).with_context(|| format!("row {number}"))?);
    }
    Ok(rows)
}

impl Columns {
    fn count_known(header: &StringRecord) -> usize {
        header.iter().filter(|cell| ["node", "start", "end"].iter().any(|name| cell.eq_ignore_ascii_case(name))).count()
    }

    fn of(header: &StringRecord) -> Result<Self> {
        let find = |name: &str| {
            let mut positions = header.iter().enumerate().filter(|(_, cell)| cell.eq_ignore_ascii_case(name));
            let first = positions.next().map(|(position, _)| position);
            ensure!(positions.next().is_none(), "two columns are named {name}");
            Ok(first)
        };
        let found = || brief(header.iter().collect::<Vec<_>>().join(", "), 200);
        let require = |name| find(name)?.with_context(|| format!("the header has no column {name}, only: {}", found()));
        Ok(Self {
            node: require("node")?,
            start: require("start")?,
            end: require("end")?,
            agent: find("agent")?,
            count: header.len(),
        })
    }

    fn read(&self, number: u64, record: &StringRecord) -> Result<Row> {
        let has_stray_cell = record.iter().skip(self.count).any(|cell| !cell.is_empty());
        ensure!(
            !has_stray_cell,
            "it has more cells than the header; put quotes around a cell that holds the separator"
        );
        ensure!(
            record.iter().all(|cell| !self.swallows_rows(cell)),
            "a quote is not closed, so a cell runs on into the next rows"
        );
        // A spreadsheet, and `history -o csv`, put an apostrophe before text that could pass for a formula.
        let cell = |position: usize| {
            record.get(position).map(|cell| cell.trim_start_matches('\'')).filter(|cell| !cell.is_empty())
        };
        let name = |position: usize, column: &str| match cell(position) {
            Some(text) if text.len() > MAX_NAME_BYTES => {
                bail!("{column} is longer than the limit of {MAX_NAME_BYTES} bytes")
            }
            Some(text) if text.contains('\u{fffd}') => bail!("{column} is not UTF-8; save the file as CSV UTF-8"),
            Some(text) if text.contains(char::is_control) => bail!("{column} has a line break or a control character"),
            text => Ok(text.map(Name::from)),
        };
        let agent = self.agent.map(|position| name(position, "agent")).transpose()?.flatten();
        agent.as_deref().map(check_value).transpose().context("agent")?;
        Ok(Row {
            number,
            node: name(self.node, "node")?.context("node is empty")?,
            agent,
            start: Written::parse(cell(self.start).context("start is empty")?).context("start")?,
            end: cell(self.end).map(Written::parse).transpose().context("end")?,
        })
    }

    /// A note may have several lines, but none that reads as an incident.
    fn swallows_rows(&self, cell: &str) -> bool {
        let is_incident = |line: &str| {
            let start = |separator: &u8| line.split(char::from(*separator)).nth(self.start).filter(|it| *it != line);
            SEPARATORS.iter().filter_map(start).any(|start| Written::parse(start.trim()).is_ok())
        };
        cell.lines().skip(1).any(is_incident)
    }
}
