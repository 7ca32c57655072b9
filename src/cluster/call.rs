//! How the operator's commands call the API: with a deadline, and again if that is safe and may help.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{Failure, within};
use crate::pass::REPLY_DEADLINE;

const ATTEMPTS: u32 = 15;
const BACKOFF: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    within(REPLY_DEADLINE, async { call.await.map_err(Failure::from) }).await
}

/// Repeats a write while it conflicts, is throttled, gets no answer, or fails on the server's side.
pub async fn persist<T>(call: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    repeat(|failure: &Failure| failure.is_outage() || failure.code() == Some(409), call).await
}

/// Repeats a read while the server is busy, as it is in an incident. One that is away is reported at once.
pub async fn insist<T>(call: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    repeat(|failure: &Failure| failure.code().is_some_and(is_busy), call).await
}

pub fn is_busy(code: u16) -> bool {
    matches!(code, 429 | 500..)
}

pub async fn repeat<T, E>(may_pass: fn(&E) -> bool, mut call: impl AsyncFnMut() -> Result<T, E>) -> Result<T, E> {
    let began = Instant::now();
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(error) if may_pass(&error) && began.elapsed() < PATIENCE => {}
            answer => return answer,
        }
        sleep(BACKOFF * attempt).await;
    }
    call().await
}

/// Takes a 404 for the answer "no".
pub fn existed<T>(answer: Result<T, Failure>) -> Result<bool, Failure> {
    match answer {
        Err(failure) if failure.is_not_found() => Ok(false),
        answer => answer.map(|_| true),
    }
}
