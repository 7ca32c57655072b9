//! `run`: the controller.

mod logging;

use std::{env, fs, iter, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use clap::{ArgAction, ArgGroup};

use super::{BadInput, Format, Globals, Outcome};
use crate::{
    cluster,
    daemon::{self, ConfigSource, NoConfiguration},
    model::Name,
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub struct Args {
    /// The configuration file; reloaded when it changes
    #[arg(long, group = "source", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The ConfigMap whose key config.yaml is the configuration; reloaded when it changes
    #[arg(long, group = "source", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    config_map: Option<String>,
    /// Where /healthz, /readyz and /metrics are served. [::] is every address, IPv4 and IPv6
    #[arg(long, value_name = "ADDR", default_value = "[::]:8080")]
    listen: SocketAddr,
    /// Act only while holding the Lease. Turn it off only if no second replica can run
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// The format of the log on standard error; RUST_LOG sets its level
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    log_format: Format,
    /// The image of the placeholder pods that reserve room. It must be fleetwarden's own
    #[arg(long, value_name = "IMAGE", default_value = concat!("localhost/fleetwarden:", env!("CARGO_PKG_VERSION")))]
    placeholder_image: String,
    /// A Secret with which to pull that image; may be repeated
    #[arg(long, value_name = "NAME")]
    placeholder_pull_secret: Vec<String>,
    #[command(flatten)]
    webhook: daemon::webhook::Options,
}

pub fn run(args: Args, globals: &Globals) -> Result<Outcome> {
    logging::start(args.log_format);
    let options = daemon::Options {
        config: args
            .config
            .map_or_else(|| ConfigSource::ConfigMap(args.config_map.unwrap_or_default()), ConfigSource::File),
        listen: args.listen,
        leader_elect: args.leader_elect,
        identity: identity(),
        placeholder_image: args.placeholder_image,
        placeholder_pull_secrets: args.placeholder_pull_secret,
        webhook: args.webhook,
    };
    // Everything ends in the one driver task, and handing each object across threads cost more than it saved.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let cluster =
            cluster::connect(&globals.target()).await.map_err(|error| prefer_config_error(&options.config, error))?;
        daemon::run(cluster, options).await
    });
    // A read of the configuration file may hang on its file system, and must not hold up the exit.
    runtime.shutdown_background();
    match ended {
        Err(error) if error.is::<NoConfiguration>() => Err(BadInput(error.to_string()).into()),
        ended => ended.map(|()| Outcome::Fine),
    }
}

/// Without a cluster there is no stored configuration to fall back on, so a bad file is reported first.
fn prefer_config_error(source: &ConfigSource, no_cluster: anyhow::Error) -> anyhow::Error {
    match source {
        ConfigSource::File(path) => super::read_config(path).err().unwrap_or(no_cluster),
        ConfigSource::ConfigMap(_) => no_cluster,
    }
}

/// The random suffix gives a restarted container a new identity in the Lease.
fn identity() -> Name {
    let host = env::var("POD_NAME").or_else(|_| fs::read_to_string("/proc/sys/kernel/hostname"));
    let suffix: String = iter::repeat_with(fastrand::lowercase).take(6).collect();
    format!("{}_{suffix}", host.as_deref().unwrap_or("fleetwarden").trim()).into()
}
