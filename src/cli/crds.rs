//! `fleetwarden crds`.

use super::{Outcome, print};
use crate::cluster;

pub fn run() -> anyhow::Result<Outcome> {
    for crd in cluster::crds() {
        print(format_args!("---\n{}", serde_saphyr::to_string(&crd)?))?;
    }
    Ok(Outcome::Fine)
}
