//! Runs the core's requests and saves in their own tasks, and only while this replica leads.

use std::sync::Arc;

use anyhow::{Context, Result};
use kube::Client;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    cluster::{self, Claim, KeptConfig, StateStore, history::HistoryStore},
    controller::{Input, SaveState, Saved},
    history::Batch,
    model::Hold,
    pass::{Outcome, Reply, Request},
};

pub struct Writes {
    client: Client,
    store: StateStore,
    claim: watch::Receiver<Claim>,
    running: JoinSet<Input>,
    history: HistoryStore,
    /// Apart from the others, so that a slow write of the history does not count as an unanswered action at a stop.
    recording: JoinSet<Input>,
}

#[derive(Debug, PartialEq)]
enum LeaseLost {
    BeforeSending,
    InFlight,
}

impl Writes {
    pub fn new(client: Client, store: StateStore, history: HistoryStore, claim: watch::Receiver<Claim>) -> Self {
        Self { client, store, claim, running: JoinSet::new(), history, recording: JoinSet::new() }
    }

    pub fn execute(&mut self, request: Request) {
        let (client, claim) = (self.client.clone(), self.claim.clone());
        self.running.spawn(async move {
            let reply = while_leading(claim, cluster::execute(&client, request.clone())).await;
            Input::Reply(reply.unwrap_or_else(|lost| cancelled_reply(request, &lost)))
        });
    }

    pub fn save(&mut self, save: SaveState, config: Arc<KeptConfig>) {
        let (store, claim) = (self.store.clone(), self.claim.clone());
        self.running.spawn(async move {
            let saved = while_leading(claim, store.save(&save, &config)).await;
            Input::Saved(saved.unwrap_or(Saved::Failed(Hold::NotLeader.into())))
        });
    }

    pub fn record(&mut self, batch: Batch) {
        let (history, claim) = (self.history.clone(), self.claim.clone());
        self.recording.spawn(async move {
            let written =
                while_leading(claim, history.append(batch)).await.map_err(|_| "leadership has ended".to_owned());
            Input::Recorded(written.and_then(|result| result.map_err(|failure| failure.to_string())))
        });
    }

    /// The answer to [`Self::record`], or `None` if nothing is being recorded.
    pub async fn recorded(&mut self) -> Option<Input> {
        Some(self.recording.join_next().await?.unwrap_or_else(|error| Input::Recorded(Err(error.to_string()))))
    }

    /// Returns the next result, or `None` if nothing is running. A task that panicked is a fatal error, because the
    /// core would wait forever for its reply.
    pub async fn finished(&mut self) -> Option<Result<Input>> {
        Some(self.running.join_next().await?.context("a request to the API server was lost"))
    }
}

/// Starts `write` only under a live claim, and drops it the moment that the claim ends.
async fn while_leading<T>(mut claim: watch::Receiver<Claim>, write: impl Future<Output = T>) -> Result<T, LeaseLost> {
    let mut write = std::pin::pin!(write);
    let mut lost = LeaseLost::BeforeSending;
    loop {
        let until = claim.borrow_and_update().filter(|until| *until > Instant::now());
        let Some(until) = until else { return Err(lost) };
        tokio::select! {
            biased;
            () = sleep_until(until) => {}
            Ok(()) = claim.changed() => {}
            result = &mut write => return Ok(result),
        }
        lost = LeaseLost::InFlight;
    }
}

fn cancelled_reply(request: Request, lost: &LeaseLost) -> Reply {
    let outcome = match lost {
        LeaseLost::BeforeSending => Outcome::Refused { refusal: Hold::NotLeader.into(), retry_after: None },
        LeaseLost::InFlight => Outcome::Unknown("leadership ended before the answer came".into()),
    };
    request.reply_with(outcome)
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn a_write_is_not_begun_without_a_live_claim() {
        for claim in [None, Some(Instant::now())] {
            let (_lease, claim) = watch::channel(claim);
            assert_eq!(while_leading(claim, async { "written" }).await, Err(LeaseLost::BeforeSending));
        }
    }

    #[tokio::test]
    async fn a_write_is_dropped_when_the_claim_is_lost_or_runs_out() {
        for later in [None, Some(Instant::now() + Duration::from_millis(20))] {
            let (lease, claim) = watch::channel(Some(Instant::now() + HOUR));
            let hanging = async {
                lease.send_replace(later);
                pending::<()>().await;
            };
            assert_eq!(while_leading(claim, hanging).await, Err(LeaseLost::InFlight));
        }
    }

    #[tokio::test]
    async fn a_write_outlives_a_renewal() {
        let (lease, claim) = watch::channel(Some(Instant::now() + HOUR));
        let slow = async {
            lease.send_replace(Some(Instant::now() + 2 * HOUR));
            tokio::task::yield_now().await;
            "written"
        };
        assert_eq!(while_leading(claim, slow).await, Ok("written"));
    }
}
