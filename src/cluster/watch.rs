//! Watches that can distinguish a quiet collection from a dead connection, a backlog or a restored etcd.
//!
//! kube's watcher reconnects silently, so these cases all look alike to its caller. This watcher asks the API server to
//! end each watch after half of `staleAfter`, and reports [`Event::Heard`] when it has evidence of being current.

pub(super) mod events;
mod fleet;
mod progress;

use std::time::Duration;

use kube::Client;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};

pub use self::fleet::fleet;
use self::{
    events::{Events, Identity, WatchEvent},
    progress::{Progress, Rewound},
};
use super::{
    Failure, Source,
    api::{self, Decoder},
    list::{self, Freshness, List},
    retry::{backoff, jittered},
    source::Answer,
};
use crate::controller::WatchPlan;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Up to this many failures in a row, the waits stay short enough to reconnect well before the watch is stale.
const BRIEF_FAILURES: u32 = 8;
/// The longest that a newly installed custom resource goes unnoticed.
const ABSENT_POLL: Duration = Duration::from_secs(10);
/// How often a kind that the configuration does not need is tried again after a 403.
const FORBIDDEN_POLL: Duration = Duration::from_mins(10);
/// A watch that ends sooner than this was rejected, and is no evidence of being current.
const SHORTEST_WATCH: Duration = Duration::from_millis(900);

#[derive(Debug, PartialEq)]
pub enum Event<T> {
    /// A list begins. This event repeats without `Listed` if a list fails half-way.
    Listing,
    Put(T),
    Delete(T),
    /// The list is complete. An object with no `Put` since `Listing` no longer exists.
    Listed,
    /// Everything reported so far is current as of now.
    Heard,
    /// etcd was restored to an earlier revision. Everything reported so far is invalid until the next `Listed`.
    Rewound,
}

/// Lists and watches until the receiver is dropped. An object that cannot be read is reported as
/// absent.
pub async fn follow<T: Clone, M>(
    client: Client,
    source: Source<T>,
    plan: watch::Receiver<WatchPlan>,
    sender: mpsc::Sender<M>,
    wrap: impl Fn(Event<T>) -> M,
) {
    let (step, progress) = (Step::List(Freshness::Cached), Progress::default());
    let watcher =
        Watcher { client, source, sender: sender.clone(), wrap, step, progress, is_current: false, failures: 0 };
    tokio::select! {
        () = sender.closed() => {}
        () = watcher.run(plan) => {}
    }
}

enum Step {
    List(Freshness),
    /// Watch from this resourceVersion.
    Watch(u64),
    /// The custom resource is not installed, and has been reported as empty.
    Absent,
}

struct Watcher<T, M, W> {
    client: Client,
    source: Source<T>,
    sender: mpsc::Sender<M>,
    wrap: W,
    step: Step,
    progress: Progress,
    /// The last list or watch ended with evidence that nothing was missing.
    is_current: bool,
    /// The number of consecutive failures.
    failures: u32,
}

impl<T: Clone, M, W: Fn(Event<T>) -> M> Watcher<T, M, W> {
    async fn run(mut self, mut plan: watch::Receiver<WatchPlan>) {
        let mut restores = plan.borrow().restores;
        loop {
            let known = *plan.borrow_and_update();
            if std::mem::replace(&mut restores, known.restores) != known.restores {
                self.start_over().await;
            }
            let renewal = Duration::from_secs((known.stale_after.as_secs() / 2).clamp(1, 3600));
            // A shorter `staleAfter` interrupts a watch or a wait, but not a list, which is expensive to restart.
            let waits = !matches!(self.step, Step::List(_));
            let interrupts =
                move |new: &WatchPlan| new.restores != known.restores || (waits && new.stale_after < known.stale_after);
            tokio::select! {
                () = self.advance(renewal) => {}
                true = async { plan.wait_for(interrupts).await.is_ok() } => {}
            }
        }
    }

    async fn advance(&mut self, renewal: Duration) {
        let result = match &self.step {
            Step::List(freshness) => self.list(freshness.clone(), list::TIMEOUT).await,
            Step::Watch(version) => self.resume(*version, renewal).await,
            Step::Absent => {
                // After a failure, the back-off has already waited. A further full period would make the kind stale.
                if self.failures == 0 {
                    sleep(renewal.min(ABSENT_POLL)).await;
                }
                self.list(Freshness::Consistent, renewal + grace(renewal)).await
            }
        };
        match result {
            Ok(()) => self.note_success(),
            Err(failure) => self.recover(failure, renewal).await,
        }
    }

    /// Lists from etcd, because an API server's cache may still hold objects from before the restore.
    async fn start_over(&mut self) {
        self.emit(Event::Rewound).await;
        (self.step, self.progress) = (Step::List(Freshness::Consistent), Progress::default());
    }

    fn note_success(&mut self) {
        if std::mem::take(&mut self.failures) > 0 {
            tracing::info!(path = self.source.path, "watch restored");
        }
    }

    async fn recover(&mut self, failure: Failure, renewal: Duration) {
        match (&self.step, failure.code()) {
            (Step::Absent, Some(404)) => {
                self.note_success();
                return self.emit(Event::Heard).await;
            }
            (_, Some(403)) if !self.source.needed => {
                if std::mem::replace(&mut self.failures, 1) == 0 {
                    tracing::info!(
                        path = self.source.path,
                        "not allowed to look for taints from an earlier configuration"
                    );
                }
                return sleep(FORBIDDEN_POLL).await;
            }
            (_, Some(404)) if self.source.optional => {
                self.emit(Event::Listing).await;
                if let Some(gap) = self.source.when_absent.clone() {
                    self.emit(Event::Put(gap)).await;
                }
                self.emit(Event::Listed).await;
                self.step = Step::Absent;
                return;
            }
            (Step::Watch(version), Some(410 | 504)) => {
                tracing::info!(path = self.source.path, cause = %failure, "listing again");
                self.step = Step::List(Freshness::NotOlderThan(version.to_string()));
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
        let asked = match failure {
            Failure::Refused { retry_after: Some(asked), .. } => asked.min(list::TIMEOUT),
            _ => Duration::ZERO,
        };
        let longest = if self.failures <= BRIEF_FAILURES { renewal / 6 } else { renewal };
        sleep(jittered(backoff(FIRST_BACKOFF, longest.min(MAX_BACKOFF), self.failures)).max(asked)).await;
    }

    async fn emit(&self, event: Event<T>) {
        // With no receiver, `follow` is about to return.
        self.sender.send((self.wrap)(event)).await.ok();
    }

    async fn list(&mut self, freshness: Freshness, timeout: Duration) -> Result<(), Failure> {
        let mut list = List::open(&self.client, &self.source, &freshness, timeout).await?;
        if let Step::Absent = self.step {
            self.step = Step::List(freshness);
        }
        self.emit(Event::Listing).await;
        while let Some(object) = list.next().await? {
            self.emit(Event::Put(object)).await;
        }
        let version = api::parse_version(&list.version)?;
        self.emit(Event::Listed).await;
        self.progress.note_version(version);
        (self.step, self.is_current) = (Step::Watch(version), true);
        Ok(())
    }

    async fn resume(&mut self, version: u64, renewal: Duration) -> Result<(), Failure> {
        // On a quiet collection, only the end of a watch shows that it is current. So after any doubt, the next watch
        // is a short one.
        let length = if std::mem::take(&mut self.is_current) { renewal } else { renewal / 6 };
        let length = Duration::from_secs(length.as_secs().max(1));
        let revision = api::within(grace(renewal), self.source.revision(&self.client)).await?;
        if let Err(Rewound { from }) = self.progress.note_revision(revision, renewal, Instant::now()) {
            let path = &self.source.path;
            tracing::warn!(path, from, to = revision, "the store has gone back in time; listing again");
            self.start_over().await;
            return Ok(());
        }
        api::within(length + grace(renewal), self.watch(version, length, renewal)).await
    }

    async fn watch(&mut self, mut version: u64, length: Duration, renewal: Duration) -> Result<(), Failure> {
        let (from, seconds) = (version.to_string(), length.as_secs().to_string());
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &from),
            ("timeoutSeconds", &seconds),
        ];
        let started = Instant::now();
        let Answer { mut body, is_protobuf, decode } = self.source.open(&self.client, &query).await?;
        let mut events = Events::new(is_protobuf);
        while let Some(chunk) = api::next_chunk(&mut body).await? {
            events.extend(&chunk);
            let mut is_recent = false;
            while let Some(event) = events.next()? {
                version = self.apply(&event, decode, version).await?;
                is_recent = self.progress.is_recent(version, renewal, Instant::now());
                // The bookmark of a quiet collection repeats the version of its last change.
                if is_recent || event.kind != "BOOKMARK" {
                    self.progress.note_event(is_recent, Instant::now());
                }
            }
            if is_recent {
                self.note_success();
                self.emit(Event::Heard).await;
            }
        }
        if events.is_incomplete() || started.elapsed() < SHORTEST_WATCH {
            return Err(Failure::unanswered("the API server ended the watch early"));
        }
        self.is_current = self.progress.has_caught_up(renewal, Instant::now());
        if self.is_current {
            self.emit(Event::Heard).await;
        }
        Ok(())
    }

    /// Returns the version that the watch has reached.
    async fn apply(&mut self, event: &WatchEvent, decode: Decoder<T>, reached: u64) -> Result<u64, Failure> {
        let version = api::parse_version(&event.identity.resource_version)?;
        if version < reached {
            return Err(Failure::unanswered(format_args!("the watch went back from version {reached} to {version}")));
        }
        if event.kind != "BOOKMARK" {
            match decode(&event.object) {
                Ok(object) if event.kind == "DELETED" => self.emit(Event::Delete(object)).await,
                Ok(object) => self.emit(Event::Put(object)).await,
                Err(error) => self.forget(&event.identity, &error).await,
            }
        }
        self.progress.note_version(version);
        self.step = Step::Watch(version);
        Ok(version)
    }

    /// Reports an unreadable object as deleted. Otherwise its last readable state would look current.
    async fn forget(&self, identity: &Identity, error: &anyhow::Error) {
        let (path, Identity { namespace, name, uid, .. }) = (&self.source.path, identity);
        tracing::warn!(path, namespace, name, error = format!("{error:#}"), "ignoring an object that cannot be read");
        let bare = serde_json::json!({"metadata": {"namespace": namespace, "name": name, "uid": uid}});
        let Ok(object) = (self.source.from_json)(bare.to_string().as_bytes()) else { return };
        self.emit(Event::Delete(object)).await;
    }
}

/// How late an answer may be before its connection counts as dead.
fn grace(renewal: Duration) -> Duration {
    (renewal / 2).clamp(Duration::from_secs(1), Duration::from_secs(10))
}
