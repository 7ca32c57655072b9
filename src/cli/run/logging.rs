//! Log lines on standard error. Each record is one line, whatever text the cluster put in it.

use std::io;

use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    fmt::{FormatFields, format::debug_fn},
};

use crate::{
    cli::Format,
    model::{inert, inert_json},
};

/// kube's log is off because it has every failed request. The controller logs once when requests begin to fail.
const DEFAULT_FILTER: &str = "warn,fleetwarden=info,kube_client=off";

pub fn start(format: Format) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    // Reporting a closed standard error, on standard error, would panic.
    let logs = logs.log_internal_errors(false).with_ansi(false);
    match format {
        Format::Text => logs.fmt_fields(inert_fields()).init(),
        Format::Json => logs.json().flatten_event(true).with_writer(|| InertJson(io::stderr())).init(),
    }
}

fn inert_fields() -> impl for<'writer> FormatFields<'writer> {
    let field = debug_fn(|line, field, value| {
        let value = inert(format_args!("{value:?}"));
        if field.name() == "message" { line.write_str(&value) } else { write!(line, "{field}={value}") }
    });
    field.delimited(" ")
}

/// The subscriber hands over each record whole, so no character is split between two writes.
struct InertJson<W>(W);

impl<W: io::Write> io::Write for InertJson<W> {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.0.write_all(inert_json(&String::from_utf8_lossy(record)).as_bytes())?;
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn text_from_the_cluster_cannot_start_a_line_or_move_the_cursor() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let logs = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).with_ansi(false);
        let text = "denied\nINFO forged\u{1b}[2J";
        tracing::subscriber::with_default(logs.fmt_fields(inert_fields()).finish(), || {
            tracing::warn!(node = %text, "webhook said {text}");
        });
        let line = fs::read_to_string(log.path()).unwrap();
        let shown = r"denied\nINFO forged\u{1b}[2J";
        assert!(line.ends_with(&format!("webhook said {shown} node={shown}\n")), "{line}");
    }

    #[test]
    fn a_json_record_escapes_the_same_characters_and_keeps_the_value() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        let logs = tracing_subscriber::fmt().json().with_writer(move || InertJson(file.try_clone().unwrap()));
        let text = "a\nb\u{7f}\u{9b}\u{2028}\u{202e}";
        tracing::subscriber::with_default(logs.finish(), || tracing::warn!("{text}"));
        let line = fs::read_to_string(log.path()).unwrap();
        assert!(line.contains(r"a\nb\u007f\u009b\u2028\u202e"), "{line}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["fields"]["message"], text);
    }
}
