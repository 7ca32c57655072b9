//! Replaces the first release with this one in the middle of a drain, on a real control plane, and goes back twice.
//!
//! It needs the first release's binary. `docs/testing.md` says how to build that.

mod dump;
#[path = "../e2e/fleet.rs"]
#[expect(dead_code, reason = "the end-to-end tests use the rest")]
mod fleet;
mod installation;
#[path = "../e2e/operator.rs"]
#[expect(dead_code, reason = "the end-to-end tests use the rest")]
mod operator;
mod stages;

use std::{env, fs};

use anyhow::{Context, Result};

use crate::installation::Installation;

const BINARY: &str = env!("CARGO_BIN_EXE_fleetwarden");
const FIRST_RELEASE: &str = "FLEETWARDEN_FIRST_RELEASE";

#[tokio::test]
async fn an_upgrade_loses_nothing_and_going_back_holds() -> Result<()> {
    let path = env::var(FIRST_RELEASE)
        .with_context(|| format!("set {FIRST_RELEASE} to the first release's binary, as docs/testing.md describes"))?;
    let binary = fs::canonicalize(&path).with_context(|| format!("{FIRST_RELEASE} names {path}"))?;
    let mut installation = Installation::start(binary).await?;

    installation.the_first_release_is_paused_in_a_drain().await?;
    installation.the_upgrade_keeps_everything_and_evicts_nothing().await?;
    installation.the_drain_ends_and_the_cap_stays_spent().await?;
    installation.this_release_stores_what_only_it_knows().await?;
    installation.going_back_and_forward_under_pauses_changes_nothing().await?;
    installation.the_first_releases_resume_leaves_the_cap_and_the_named_pause().await?;
    installation.healed_nodes_lose_every_mark().await
}
