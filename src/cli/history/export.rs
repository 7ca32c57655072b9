//! The failures as CSV.

use anyhow::Result;

use crate::{history::Failure, model::inert};

pub fn failures(failures: &[Failure]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["node", "start", "end", "agent", "cause"])?;
    for Failure { node, start, end, agent, cause, .. } in failures {
        let end = end.map(|end| end.to_string()).unwrap_or_default();
        writer.write_record([as_text(node), start.to_string(), end, as_text(agent), as_text(cause)])?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A spreadsheet runs a cell that begins like a formula, and rewrites one that reads as a number or a date. Where it
/// separates cells by semicolons, a formula could also begin after one.
fn as_text(text: &str) -> String {
    let text = inert(text).replace(';', ",");
    let is_numeric = !text.is_empty() && text.chars().all(|it| it.is_ascii_digit() || ".-e".contains(it));
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '\'']);
    if is_numeric || is_formula { format!("'{text}") } else { text }
}
