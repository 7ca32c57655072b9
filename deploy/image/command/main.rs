use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// Builds fleetwarden's image for this machine's architecture, as an archive
#[derive(Parser)]
#[command(name = "cargo image", bin_name = "cargo image")]
struct Args {
    /// The image's name and tag inside the archive
    #[arg(long, short, value_name = "NAME:TAG", default_value = image_builder::DEFAULT_NAME)]
    tag: String,
    /// Where to write the archive
    #[arg(long, short, value_name = "FILE", default_value = "target/fleetwarden-image.tar")]
    output: PathBuf,
}

fn main() -> Result<()> {
    let Args { tag, output } = Args::parse();
    image_builder::build(&tag)?.write(&output)?;
    println!("Wrote {tag} to {}", output.display());
    Ok(())
}
