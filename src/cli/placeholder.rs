//! `placeholder`: what a placeholder pod runs while it holds room on a node.

use super::Outcome;
use crate::daemon::stop_signal;

/// A container's first process ignores SIGTERM unless it handles the signal.
pub fn run() -> anyhow::Result<Outcome> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        stop_signal()?.await;
        Ok(Outcome::Fine)
    })
}
