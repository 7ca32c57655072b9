//! The command line: the global flags, one file a command, and the exit status.

mod advice;
mod check;
mod cleanup;
mod completions;
mod crds;
mod describe;
mod drain;
mod explain;
mod history;
mod init;
mod output;
mod pause;
mod placeholder;
mod release;
mod remaining_holds;
mod reset;
mod resume;
mod run;
mod simulate;
mod status;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use clap::{Args, Parser, Subcommand, error::ContextValue};

use self::{
    advice::{Advice, word},
    output::{Cell, Format, Output, Page, bad, bold, count, good, percent, print, print_json, span, warn, when},
};
use crate::{
    cluster::{self, Cluster, Target},
    config::{self, ConfigError},
    model::inert,
};

/// Taints, drains and repairs Kubernetes nodes whose agents fail, and stops in a widespread outage.
#[derive(Parser)]
#[command(
    name = "fleetwarden",
    version,
    after_help = "Exit status: 0 fine, 1 failed or found problems, 2 bad usage or configuration."
)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Cluster options")]
struct Globals {
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// Where fleetwarden's own objects live [default: the pod's namespace, else fleetwarden]
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
}

impl Globals {
    fn target(&self) -> Target {
        let Self { kubeconfig, context, namespace } = self.clone();
        Target { kubeconfig, context, namespace }
    }

    /// Runs a short-lived command's work against the cluster.
    fn on_cluster<T>(&self, work: impl AsyncFnOnce(&Cluster) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { work(&cluster::connect(&self.target()).await?).await })
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(run::Args),
    /// Read the cluster, and print a first configuration for it, in dry run
    Init(init::Args),
    /// Validate a configuration, and with --cluster say what it would do
    Check(check::Args),
    /// Show what the controller is doing, and what holds it
    Status(status::Args),
    /// Say why a node is being tainted or drained, or why not
    Explain(explain::Args),
    /// Show what failed, what was done or withheld and why, and who intervened
    History(history::Args),
    /// Stop new taints, restarts, evictions and repairs
    Pause(pause::Args),
    /// End a pause
    Resume(resume::Args),
    /// Override one brake, or every brake on some nodes, for a while; rates and caps still apply
    Release(release::Args),
    /// Forget a node's repair attempts, or end the hold on an agent's repair steps
    Reset(reset::Args),
    /// Cordon a node, and move its pods within the controller's limits
    Drain(drain::Args),
    /// Pause, then remove every taint and repair mark of ours, and the webhook's registration
    Cleanup(cleanup::Args),
    /// Play a failure against a configuration, in virtual time
    Simulate(simulate::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Do nothing until stopped, as a placeholder pod does
    #[command(hide = true)]
    Placeholder,
}

impl Command {
    fn run(self, globals: &Globals) -> anyhow::Result<Outcome> {
        match self {
            Self::Run(args) => run::run(args, globals),
            Self::Init(args) => init::run(args, globals),
            Self::Check(args) => check::run(args, globals),
            Self::Status(args) => status::run(args, globals),
            Self::Explain(args) => explain::run(args, globals),
            Self::History(args) => history::run(args, globals),
            Self::Pause(args) => pause::run(args, globals),
            Self::Resume(args) => resume::run(args, globals),
            Self::Release(args) => release::run(args, globals),
            Self::Reset(args) => reset::run(args, globals),
            Self::Drain(args) => drain::run(args, globals),
            Self::Cleanup(args) => cleanup::run(args, globals),
            Self::Simulate(args) => simulate::run(args, globals),
            Self::Crds => crds::run(),
            Self::Completions(args) => completions::run(args),
            Self::Placeholder => placeholder::run(),
        }
    }
}

/// How a command ended; the value is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outcome {
    Fine = 0,
    Problems = 1,
    BadInput = 2,
}

/// A mistake in the arguments or in a file that they name. An error that is one, or has one as its
/// context, exits with status 2, as a [`ConfigError`] does; any other exits with 1.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

/// The values that would have been right, as the cause of a [`BadInput`]. Each is printed on a line of its own.
#[derive(Debug, thiserror::Error)]
#[error("these are known:")]
struct Choices(Vec<String>);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { globals, command } = Cli::try_parse().unwrap_or_else(|error| with_inert_arguments(error).exit());
    let outcome = command.run(&globals).unwrap_or_else(|error| {
        error_page(&error).print_aside();
        if error.is::<BadInput>() || error.is::<ConfigError>() { Outcome::BadInput } else { Outcome::Problems }
    });
    ExitCode::from(outcome as u8)
}

/// An error may quote text from the cluster, so its newlines are escaped and cannot forge a line of output.
fn error_page(error: &anyhow::Error) -> Page {
    let mut page = Page::default();
    page.line(format!("error: {error:#}"));
    for choice in error.downcast_ref::<Choices>().into_iter().flat_map(|choices| &choices.0) {
        page.line(format!("  {choice}"));
    }
    page
}

/// clap quotes the argument that it refuses, so control characters in that argument are escaped here.
fn with_inert_arguments(mut error: clap::Error) -> clap::Error {
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => Some((kind, inert(text))),
        _ => None,
    });
    for (kind, text) in quoted.collect::<Vec<_>>() {
        error.insert(kind, ContextValue::String(text));
    }
    error
}

/// Opens a file that an argument names; `-` is standard input.
fn open(path: &Path) -> anyhow::Result<Box<dyn io::Read>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).context(BadInput(format!("cannot read {}", path.display())))?;
    Ok(Box::new(file))
}

fn read_config(path: &Path) -> anyhow::Result<config::Loaded> {
    config::read(open(path)?).with_context(|| input_name(path))
}

fn input_name(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_one_line_and_each_choice_is_another() {
        let denied = anyhow::anyhow!("denied\nPaused.\u{1b}[2J").context("NOT paused");
        assert_eq!(error_page(&denied).to_string(), "error: NOT paused: denied\\nPaused.\\u{1b}[2J\n");
        let unknown = anyhow::Error::new(Choices(vec!["a".into(), "b\nc".into()])).context(BadInput("no d".into()));
        assert_eq!(error_page(&unknown).to_string(), "error: no d: these are known:\n  a\n  b\\nc\n");
        assert!(unknown.is::<BadInput>());
    }

    #[test]
    fn a_refused_argument_is_quoted_as_text() {
        let error = Cli::try_parse_from(["fleetwarden", "pause", "--timeout", "a\nb\u{9b}"]).err().unwrap();
        let message = with_inert_arguments(error).to_string();
        assert!(message.contains(r"'a\nb\u{9b}'") && !message.contains('\u{9b}'), "{message}");
    }
}
