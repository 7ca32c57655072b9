//! What commands print. All text goes through a [`Page`], which escapes control characters, so that no
//! command can forget to: a name or a message from the cluster must not be able to drive the terminal.

use std::{
    fmt::{self, Display, Write as _},
    io::{self, Write as _},
    time::Duration,
};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::model::{Time, inert, inert_json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// The `-o` flag, for `#[command(flatten)]`.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t)]
    pub format: Format,
}

impl Output {
    /// Prints `value` as JSON, or the page that `render` makes of it.
    pub fn print<T: Serialize>(self, value: &T, render: impl FnOnce(&T) -> Page) -> anyhow::Result<()> {
        match self.format {
            Format::Text => render(value).print(),
            Format::Json => print_json(value),
        }
    }

    /// Prints progress, except with `-o json`, whose output is one document.
    pub fn progress(self, page: &Page) -> anyhow::Result<()> {
        if self.format == Format::Text { page.print() } else { Ok(()) }
    }
}

/// Prints text that needs no escaping, in place of `print!`, which panics on a closed pipe. Colour is dropped unless
/// a terminal wants it.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match anstream::stdout().write_all(text.to_string().as_bytes()) {
        // The reader, such as `head`, has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(json(value)?)
}

fn json(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(inert_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// A piece of inert text with a style. Anything that displays converts into a plain one.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    text: String,
    style: Style,
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        styled(text, Style::new())
    }
}

impl Cell {
    pub fn text(&self) -> &str {
        &self.text
    }
}

fn styled(text: impl Display, style: Style) -> Cell {
    Cell { text: inert(text), style }
}

pub fn good(text: impl Display) -> Cell {
    styled(text, AnsiColor::Green.on_default())
}

pub fn warn(text: impl Display) -> Cell {
    styled(text, AnsiColor::Yellow.on_default())
}

pub fn bad(text: impl Display) -> Cell {
    styled(text, AnsiColor::Red.on_default().bold())
}

pub fn bold(text: impl Display) -> Cell {
    styled(text, Style::new().bold())
}

/// Lines and tables. It displays without colour.
#[derive(Clone, Debug, Default)]
pub struct Page {
    lines: Vec<Vec<Cell>>,
}

impl Page {
    pub fn line(&mut self, text: impl Into<Cell>) -> &mut Self {
        self.spans([text.into()])
    }

    pub fn lines(&mut self, lines: impl IntoIterator<Item = impl Into<Cell>>) -> &mut Self {
        lines.into_iter().fold(self, Self::line)
    }

    pub fn warning(&mut self, text: impl Display) -> &mut Self {
        self.line(warn(format!("warning: {text}")))
    }

    /// One line in several styles.
    pub fn spans(&mut self, cells: impl IntoIterator<Item = Cell>) -> &mut Self {
        self.lines.push(cells.into_iter().collect());
        self
    }

    /// An empty line, unless the page is empty or ends with one.
    pub fn gap(&mut self) -> &mut Self {
        if self.lines.last().is_some_and(|line| line.iter().any(|cell| !cell.text.is_empty())) {
            self.lines.push(Vec::new());
        }
        self
    }

    /// Aligned columns under a header. With no rows, nothing is added.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) -> &mut Self {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return self;
        }
        self.gap().columns(std::iter::once(header.map(bold)).chain(rows))
    }

    /// Aligned columns with no header. A column that is empty in every row takes no room.
    pub fn columns<const N: usize>(&mut self, rows: impl IntoIterator<Item = [Cell; N]>) -> &mut Self {
        let rows: Vec<[Cell; N]> = rows.into_iter().collect();
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].text.width()).max().unwrap_or(0));
        for row in rows {
            let last = row.iter().rposition(|cell| !cell.text.is_empty()).unwrap_or(0);
            self.spans(row.into_iter().take(last + 1).enumerate().map(|(column, mut cell)| {
                if column < last && widths[column] > 0 {
                    cell.text += &" ".repeat(widths[column] - cell.text.width() + 2);
                }
                cell
            }));
        }
        self
    }

    pub fn print(&self) -> anyhow::Result<()> {
        print(format_args!("{self:#}"))
    }

    /// Prints to standard error. If that is closed, there is nowhere to say so.
    pub fn print_aside(&self) {
        write!(io::stderr(), "{self}").ok();
    }
}

/// The alternate form (`{:#}`) has colour.
impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.lines {
            for Cell { text, style } in line {
                if f.alternate() { write!(f, "{style}{text}{style:#}")? } else { f.write_str(text)? }
            }
            f.write_char('\n')?;
        }
        Ok(())
    }
}

/// A duration in its two largest units: `45s`, `3m20s`, `2h5m`, `3d`.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (major, major_unit, minor, minor_unit) = match seconds {
        0..60 => return format!("{seconds}s"),
        60..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => (seconds / 3600, 'h', seconds % 3600 / 60, 'm'),
        _ => (seconds / 86_400, 'd', seconds % 86_400 / 3600, 'h'),
    };
    if minor == 0 { format!("{major}{major_unit}") } else { format!("{major}{major_unit}{minor}{minor_unit}") }
}

/// `3m ago` or `in 45s`.
pub fn when(time: Time, now: Time) -> String {
    if time > now { format!("in {}", span(time.since(now))) } else { format!("{} ago", span(now.since(time))) }
}

/// `1 node`, `3 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A share of one as `20%` or `33.3%`.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1000.0).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOISY: &str = "a\u{1b}[2Jb\n\u{9b}c\u{202e}é";

    #[test]
    fn columns_align_by_display_width_with_no_trailing_space() {
        let mut page = Page::default();
        page.table(
            ["NAME", "N", "NOTE"],
            [["节点节点".into(), 1.into(), bad("x")], ["é".into(), 22.into(), "".into()]],
        );
        assert_eq!(page.to_string(), "NAME      N   NOTE\n节点节点  1   x\né         22\n");
    }

    #[test]
    fn a_table_without_rows_has_no_header() {
        assert_eq!(Page::default().table(["NAME"], []).to_string(), "");
    }

    #[test]
    fn control_and_bidi_characters_are_spelt_out() {
        assert_eq!(Page::default().line(NOISY).to_string(), "a\\u{1b}[2Jb\\n\\u{9b}c\\u{202e}é\n");
    }

    #[test]
    fn json_escapes_them_and_keeps_the_value() {
        let text = json(&NOISY).unwrap();
        assert_eq!(text, "\"a\\u001b[2Jb\\n\\u009bc\\u202eé\"\n");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), NOISY);
    }

    #[test]
    fn only_the_alternate_form_has_colour() {
        let mut page = Page::default();
        page.line(good("ok"));
        assert_eq!((format!("{page}"), format!("{page:#}")), ("ok\n".into(), "\u{1b}[32mok\u{1b}[0m\n".into()));
    }

    #[test]
    fn durations_keep_their_two_largest_units() {
        let spans = [0, 59, 60, 200, 7500, 86_400, 270_000].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "59s", "1m", "3m20s", "2h5m", "1d", "3d3h"]);
        let now = Time::from_secs(1000);
        assert_eq!([when(Time::from_secs(820), now), when(Time::from_secs(1045), now)], ["3m ago", "in 45s"]);
    }
}
