//! Retries with exponential back-off. The core's requests are never retried here, because a late eviction could arrive
//! after the brake came on. The core decides when to repeat those.
//!
//! The loop is hand-written because the retry crates take an `FnMut`, whose future cannot change the closure's state.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Failure, api};

/// With these values, the waits of one call add up to about ten seconds.
const ATTEMPTS: u32 = 20;
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(800);
/// No attempt begins after this time, however few there have been.
const TIMEOUT: Duration = Duration::from_secs(20);

/// Repeats `call` while `is_transient` accepts its error, and returns the last result.
pub async fn retry<T, E>(is_transient: fn(&E) -> bool, mut call: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
    let began = Instant::now();
    for failures in 1..ATTEMPTS {
        match call().await {
            Err(error) if is_transient(&error) && began.elapsed() < TIMEOUT => {}
            result => return result,
        }
        sleep(jittered(backoff(FIRST_WAIT, LONGEST_WAIT, failures))).await;
    }
    call().await
}

/// Gives each attempt a deadline, and also retries after a conflict or a lost reply, so `call` must be idempotent.
pub async fn retry_idempotent<T>(mut call: impl AsyncFnMut() -> kube::Result<T>) -> Result<T, Failure> {
    retry(|failure: &Failure| failure.is_outage() || failure.is_conflict(), async || api::call(call()).await).await
}

/// The wait is `first` after one failure, and doubles with each further one up to `longest`.
pub fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest)
}

/// Shortens the wait by up to half, so that clients that failed together do not retry together.
pub fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + fastrand::f64() / 2.0)
}
