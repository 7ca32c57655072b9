//! Log lines on standard error. Each record is one line, whatever text the cluster put in it.

use std::io;

use clap::ValueEnum;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    fmt::{FormatFields, format::debug_fn},
};

use crate::cli::output::inert;

/// kube logs every failed request; we log when requests begin to fail.
const DEFAULT_FILTER: &str = "warn,fleetwarden=info,kube_client=off";

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(format: LogFormat) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_FILTER));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    // Reporting a closed standard error, on standard error, would panic.
    let logs = logs.log_internal_errors(false).with_ansi(false);
    match format {
        LogFormat::Text => logs.fmt_fields(inert_fields()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

fn inert_fields() -> impl for<'writer> FormatFields<'writer> {
    let field = debug_fn(|line, field, value| {
        let value = inert(format_args!("{value:?}"));
        if field.name() == "message" { line.write_str(&value) } else { write!(line, "{field}={value}") }
    });
    field.delimited(" ")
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
}
