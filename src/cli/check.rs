//! `fleetwarden check`.

mod render;

use std::path::PathBuf;

use serde_json::json;

use super::{Format, Globals, Outcome, Output, print_json, read_config};
use crate::{
    cluster,
    cluster::snapshot,
    config::{Config, ConfigError},
    preflight::{Preflight, Severity},
};

#[derive(clap::Args)]
pub struct Args {
    /// The configuration, or manifests with its ConfigMap; - is standard input
    file: PathBuf,
    /// Also read the cluster, and report what the configuration would do to it
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let config = match read_config(&args.file) {
        Ok(loaded) => loaded.config,
        Err(error) if args.output.format == Format::Json => {
            let unreadable = json!({"cause": format!("{error:#}")});
            let error = error.downcast_ref::<ConfigError>().map_or(unreadable, |error| json!(error));
            print_json(&json!({"valid": false, "error": error}))?;
            return Ok(Outcome::BadInput);
        }
        Err(error) => return Err(error),
    };
    let preflight = args.cluster.then(|| preflight(&config, globals)).transpose()?;
    let report = json!({"valid": true, "settings": config.all_settings(), "preflight": preflight});
    args.output.print(&report, |_| {
        let mut page = render::summary(&config);
        preflight.iter().for_each(|preflight| render::preflight(&mut page, preflight));
        page
    })?;
    let has_problems = preflight.is_some_and(|preflight| preflight.count(Severity::Problem) > 0);
    Ok(if has_problems { Outcome::Problems } else { Outcome::Fine })
}

fn preflight(config: &Config, globals: &Globals) -> anyhow::Result<Preflight> {
    globals.on_cluster(async |cluster| {
        let objects = snapshot::fleet(&cluster.client, &[config]).await?;
        let mut preflight = Preflight::run(config, objects, jiff::Timestamp::now().into())?;
        preflight.add(cluster::preflight::findings(cluster, config, &preflight.trials).await);
        Ok(preflight)
    })
}
