//! `fleetwarden init`.

use std::io::{self, Write};

use super::{Globals, Outcome, output};
use crate::{
    cluster::snapshot,
    init::{self, Init},
    model::{Change, Fleet},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print the configuration as values for the Helm chart
    #[arg(long)]
    helm: bool,
}

pub fn run(args: Args, globals: &Globals) -> anyhow::Result<Outcome> {
    let fleet = globals.on_cluster(async |cluster| {
        let mut fleet = Fleet::from_iter(snapshot::without_pods(&cluster.client).await?);
        for pod in snapshot::pods_on(&cluster.client, &init::nodes_to_sample(&fleet)).await? {
            fleet.apply(Change::Put(pod));
        }
        Ok(fleet)
    })?;
    let Init { text, recognised } = init::propose(&fleet);
    if recognised == 0 {
        // The output usually goes to a file, so this must not stand only there.
        writeln!(io::stderr(), "warning: no well-known DaemonSet was recognised; add your own agents to the output")
            .ok();
    }
    output::print(if args.helm { as_values(&text) } else { text })?;
    Ok(Outcome::Fine)
}

fn as_values(config: &str) -> String {
    let indented = config.lines().map(|line| if line.is_empty() { "\n".into() } else { format!("  {line}\n") });
    ["config:\n".into()].into_iter().chain(indented).collect()
}
