//! How the operator's commands call the API: with a deadline, and again if that is safe and may help.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::api::{Failure, within};
use crate::decide::io::REPLY_DEADLINE;

const ATTEMPTS: u32 = 15;
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn ask<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let failure = |error| match error {
        kube::Error::Api(status) => Failure::Refused { status, retry_after: None },
        other => Failure::transport(other),
    };
    within(REPLY_DEADLINE, async { call.await.map_err(failure) }).await
}

/// Repeats a call while it conflicts, is throttled, or fails on the server's side.
pub async fn persist<T>(mut call: impl AsyncFnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let began = Instant::now();
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(failure) if matches!(failure.code(), None | Some(409 | 429 | 500..)) && began.elapsed() < PATIENCE => {}
            answer => return answer,
        }
        sleep(Duration::from_millis(30) * attempt).await;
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
