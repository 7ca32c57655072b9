//! `fleetwarden check`.

use std::path::PathBuf;

use humantime::format_duration;
use serde_json::json;

use super::{Format, Globals, Outcome, print, print_json, read_config};
use crate::config::{Agent, Config, ConfigError};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration, or manifests with its ConfigMap; - is standard input
    file: PathBuf,
    /// The form of the report
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
}

pub fn run(args: Args, _globals: &Globals) -> anyhow::Result<Outcome> {
    let config = match read_config(&args.file) {
        Ok(loaded) => loaded.config,
        Err(error) if args.output == Format::Json => {
            let unreadable = json!({"cause": format!("{error:#}")});
            let error = error.downcast_ref::<ConfigError>().map_or(unreadable, |error| json!(error));
            print_json(&json!({"valid": false, "error": error}))?;
            return Ok(Outcome::BadInput);
        }
        Err(error) => return Err(error),
    };
    match args.output {
        Format::Text => print(summary(&config))?,
        Format::Json => print_json(&json!({"valid": true, "settings": config.all_settings()}))?,
    }
    Ok(Outcome::Fine)
}

/// Says in words what the configuration does, so that a valid mistake is noticed too.
fn summary(config: &Config) -> String {
    let mut text = String::from("The configuration is valid.\n");
    if config.dry_run {
        text += "Dry run: nothing is written to nodes or pods.\n";
    }
    if config.agents.is_empty() {
        text += "It has no agents, so no node is watched.\n";
    }
    for agent in &config.agents {
        text += &format!("  {} ({}): {}\n", agent.name, agent.handler, actions(agent));
    }
    text
}

fn actions(agent: &Agent) -> String {
    let Some(taint) = &agent.taint else {
        return "observe only".into();
    };
    let removal = agent
        .evict
        .as_ref()
        .map_or("never evict".into(), |evict| format!("{} pods {} later", evict.method, format_duration(evict.after)));
    format!("taint {}:{} after {}, {removal}", taint.key, taint.effect, format_duration(taint.after))
}
