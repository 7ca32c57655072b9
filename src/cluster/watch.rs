//! Watches that tell a quiet collection from a dead connection.
//!
//! kube's watcher reconnects in silence, so the two look alike. Ours asks the server to end each
//! watch after half of `staleAfter`, and reports every sign of life as [`Event::Heard`].

use std::time::Duration;

use bytes::BytesMut;
use futures::future::join_all;
use kube::{Client, core::Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

use super::{
    api::{self, Failure},
    list::{self, Freshness, List},
    source::{FLEET, Source},
};
use crate::model::{Change, Kind};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// The longest that a newly installed custom resource goes unnoticed.
const ABSENT_POLL: Duration = Duration::from_secs(10);
/// A watch that ends sooner was turned away, and proves nothing.
const SHORTEST_WATCH: Duration = Duration::from_millis(900);

#[derive(Debug, PartialEq)]
pub enum Event<T> {
    /// May come again without `Listed`, if a list fails half-way.
    Listing,
    Put(T),
    Delete(T),
    /// What was not put since `Listing` no longer exists.
    Listed,
    /// What has been reported is current as of now.
    Heard,
}

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is the large one")]
pub enum Seen {
    Change(Change),
    Heard(Kind),
}

/// Follows every kind that the fleet holds, until the receiver is dropped.
pub async fn fleet<M: Send + 'static>(
    client: Client,
    stale_after: watch::Receiver<Duration>,
    sender: mpsc::Sender<M>,
    wrap: fn(Seen) -> M,
) {
    let watches = FLEET.iter().map(|served| {
        follow(client.clone(), served.everywhere(), stale_after.clone(), sender.clone(), move |event| {
            wrap(match event {
                Event::Listing => Seen::Change(Change::Listing(served.kind)),
                Event::Put(object) => Seen::Change(Change::Put(object)),
                Event::Delete(object) => Seen::Change(Change::Delete(object)),
                Event::Listed => Seen::Change(Change::Listed(served.kind)),
                Event::Heard => Seen::Heard(served.kind),
            })
        })
    });
    join_all(watches).await;
}

/// Lists and watches until the receiver is dropped. An object that cannot be read is reported as
/// absent.
pub async fn follow<T, M>(
    client: Client,
    source: Source<T>,
    stale_after: watch::Receiver<Duration>,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<T>) -> M,
) {
    let step = Step::List(Freshness::Cached);
    let follower = Follower { client, source, sender: sender.clone(), wrap, step, failures: 0 };
    tokio::select! {
        () = sender.closed() => {}
        () = follower.run(stale_after) => {}
    }
}

enum Step {
    List(Freshness),
    /// From this resourceVersion.
    Watch(String),
    /// The custom resource is not installed, and has been reported as empty.
    Absent,
}

struct Follower<T, M, W> {
    client: Client,
    source: Source<T>,
    sender: mpsc::Sender<M>,
    wrap: W,
    step: Step,
    /// In a row.
    failures: u32,
}

impl<T, M, W: Fn(Event<T>) -> M> Follower<T, M, W> {
    async fn run(mut self, mut stale_after: watch::Receiver<Duration>) {
        loop {
            let limit = *stale_after.borrow_and_update();
            let renewal = Duration::from_secs((limit.as_secs() / 2).clamp(1, 3600));
            // A list is too dear to restart for a new setting, but a long wait must not outlast it.
            let waits = !matches!(self.step, Step::List(_));
            tokio::select! {
                () = self.advance(renewal) => {}
                true = async { stale_after.wait_for(|new| *new < limit).await.is_ok() }, if waits => {}
            }
        }
    }

    async fn advance(&mut self, renewal: Duration) {
        let deadline = renewal + (renewal / 2).clamp(Duration::from_secs(1), Duration::from_secs(10));
        let result = match &self.step {
            Step::List(freshness) => self.list(freshness.clone(), list::PATIENCE).await,
            Step::Watch(version) => api::within(deadline, self.watch(version.clone(), renewal)).await,
            Step::Absent => {
                sleep(renewal.min(ABSENT_POLL)).await;
                self.list(Freshness::Consistent, deadline).await
            }
        };
        match result {
            Ok(()) => self.note_success(),
            Err(failure) => self.recover(failure, renewal).await,
        }
    }

    fn note_success(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            tracing::info!(path = self.source.path, "watch restored");
        }
    }

    async fn recover(&mut self, failure: Failure, renewal: Duration) {
        match (&self.step, failure.code()) {
            (Step::Absent, Some(404)) => return self.emit(Event::Heard).await,
            (_, Some(404)) if self.source.optional => {
                self.emit(Event::Listing).await;
                self.emit(Event::Listed).await;
                self.step = Step::Absent;
                return;
            }
            (Step::Watch(version), Some(410 | 504)) => {
                tracing::info!(path = self.source.path, cause = %failure, "listing again");
                self.step = Step::List(Freshness::NotOlderThan(version.clone()));
                return sleep(jittered(FIRST_BACKOFF)).await;
            }
            // A quiet kind's cache may never reach a version that another server's cache gave us.
            (Step::List(Freshness::NotOlderThan(_)), Some(410 | 504)) => {
                self.step = Step::List(Freshness::Consistent);
                return;
            }
            _ => {}
        }
        self.failures = self.failures.saturating_add(1);
        if self.failures.is_power_of_two() {
            tracing::warn!(path = self.source.path, failures = self.failures, error = %failure, "watch failed");
        }
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures - 1));
        let asked = match failure {
            Failure::Refused { retry_after: Some(asked), .. } => asked.min(list::PATIENCE),
            _ => Duration::ZERO,
        };
        sleep(jittered(backoff.min(MAX_BACKOFF).min(renewal)).max(asked)).await;
    }

    async fn emit(&self, event: Event<T>) {
        // With no receiver, `follow` is about to return.
        self.sender.send((self.wrap)(event)).await.ok();
    }

    async fn list(&mut self, freshness: Freshness, patience: Duration) -> Result<(), Failure> {
        let mut list = List::open(&self.client, &self.source, &freshness, patience).await?;
        if let Step::Absent = self.step {
            self.step = Step::List(freshness);
        }
        self.emit(Event::Listing).await;
        while let Some(object) = list.next().await? {
            self.emit(Event::Put(object)).await;
        }
        self.emit(Event::Listed).await;
        self.step = Step::Watch(list.version);
        Ok(())
    }

    async fn watch(&mut self, version: String, renewal: Duration) -> Result<(), Failure> {
        let url = self.source.url(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
            ("timeoutSeconds", &renewal.as_secs().to_string()),
        ]);
        let started = Instant::now();
        let mut body = api::open(&self.client, &url, api::JSON).await?.into_body();
        let mut buffer = BytesMut::new();
        while let Some(chunk) = api::next_chunk(&mut body).await? {
            buffer.extend_from_slice(&chunk);
            let Some(last) = chunk.iter().rposition(|byte| *byte == b'\n') else {
                if buffer.len() > api::MAX_OBJECT_BYTES {
                    return Err(Failure::unanswered("a watch event is larger than any object"));
                }
                continue;
            };
            let lines = buffer.split_to(buffer.len() - chunk.len() + last + 1);
            for event in serde_json::Deserializer::from_slice(&lines).into_iter() {
                self.apply(event.map_err(Failure::unanswered)?).await?;
            }
            self.note_success();
            self.emit(Event::Heard).await;
        }
        if !buffer.is_empty() || started.elapsed() < SHORTEST_WATCH {
            return Err(Failure::unanswered("the API server ended the watch early"));
        }
        self.emit(Event::Heard).await;
        Ok(())
    }

    async fn apply(&mut self, event: WatchEvent<'_>) -> Result<(), Failure> {
        let json = event.object.get();
        if event.kind == "ERROR" {
            let status: Status = serde_json::from_str(json).map_err(Failure::unanswered)?;
            return Err(Failure::Refused { status: status.boxed(), retry_after: None });
        }
        let Identified { metadata } = serde_json::from_str(json).map_err(Failure::unanswered)?;
        if event.kind != "BOOKMARK" {
            match (self.source.from_json)(json.as_bytes()) {
                Ok(object) if event.kind == "DELETED" => self.emit(Event::Delete(object)).await,
                Ok(object) => self.emit(Event::Put(object)).await,
                Err(error) => self.forget(&metadata, &error).await,
            }
        }
        self.step = Step::Watch(metadata.resource_version);
        Ok(())
    }

    /// Its last readable state would otherwise pass for current.
    async fn forget(&self, identity: &Identity, error: &anyhow::Error) {
        let (path, Identity { namespace, name, uid, .. }) = (&self.source.path, identity);
        tracing::warn!(path, namespace, name, error = format!("{error:#}"), "ignoring an object that cannot be read");
        let bare = serde_json::json!({"metadata": {"namespace": namespace, "name": name, "uid": uid}});
        let Ok(object) = (self.source.from_json)(bare.to_string().as_bytes()) else { return };
        self.emit(Event::Delete(object)).await;
    }
}

fn jittered(wait: Duration) -> Duration {
    wait.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Identified {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
}
