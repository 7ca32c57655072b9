//! Waiting for conditions rather than for time.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::time::{Instant, sleep, timeout};

/// Far longer than anything takes, so that a loaded machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(200);

/// Retries `check` until it succeeds. On giving up, reports its last error.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

pub async fn eventually_within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        let attempt = timeout(limit, check()).await;
        match attempt.unwrap_or_else(|_| Err(anyhow!("the check hung"))) {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() >= limit => {
                return Err(error.context(format!("gave up after {limit:?} waiting for: {what}")));
            }
            Err(_) => sleep(POLL).await,
        }
    }
}

/// Retries `check` until it is true.
pub async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    eventually(what, async || {
        ensure!(check().await?, "still false");
        Ok(())
    })
    .await
}

/// Fails as soon as `check` is false within `span`.
pub async fn throughout(span: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    loop {
        let holds = check().await.with_context(|| what.to_owned())?;
        ensure!(holds, "no longer true after {:?}: {what}", start.elapsed());
        if start.elapsed() >= span {
            return Ok(());
        }
        sleep(POLL).await;
    }
}
