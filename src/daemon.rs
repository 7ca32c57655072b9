//! `fleetwarden run`: one driver that owns the controller, and the tasks around it.
//!
//! ```text
//! watches, configuration, Lease ─▶ driver ─▶ writes, Events
//!                                    ▲ │         │
//!                  HTTP ─ queries ───┘ └◀ replies┘
//! ```

mod clock;
mod config_file;
mod config_source;
mod configuration;
mod connectivity;
mod driver;
mod handle;
mod http;
mod listen;
mod metrics;
mod object_cache;
pub mod webhook;
mod writes;

use std::{
    net::SocketAddr,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

pub use self::config_source::{ConfigSource, NoConfiguration};
use self::{
    connectivity::Connectivity,
    driver::{Driver, Inbox, Observed, Outputs},
    handle::Handle,
    metrics::Metrics,
    writes::Writes,
};
use crate::{
    cluster::{self, Claim, Cluster, Election, EventSink, Source, StateStore, history::HistoryStore, state},
    controller::WatchPlan,
    model::Name,
    pass::PlaceholderSettings,
};

/// How many watch events may wait for the driver. A full queue slows the watches down.
const WATCH_QUEUE: usize = 512;
const RESIGN_DEADLINE: Duration = Duration::from_secs(2);
const LAST_EVENTS_DEADLINE: Duration = Duration::from_secs(1);
const FOREVER: Duration = Duration::from_hours(100 * 365 * 24);

pub struct Options {
    pub config: ConfigSource,
    pub listen: SocketAddr,
    pub leader_elect: bool,
    pub identity: Name,
    pub placeholder_image: String,
    pub placeholder_pull_secrets: Vec<String>,
    pub webhook: webhook::Options,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(cluster: Cluster, options: Options) -> Result<()> {
    let mut stop = pin!(stop_signal()?);
    let identity = options.identity;
    info!(version = %env!("CARGO_PKG_VERSION"), %identity, namespace = %cluster.namespace, "starting");
    let metrics = Metrics::install()?;
    let (connectivity, client) = Connectivity::track(metrics::counting(cluster.client));
    let cluster = Cluster { client, ..cluster };
    let Cluster { client, namespace } = &cluster;
    // None of these tasks ends before the stop.
    let mut tasks = JoinSet::new();
    tasks.spawn(metrics.clone().upkeep());

    let listener = listen::bind(options.listen).await?;
    info!(address = %listener.local_addr()?, "listening");
    let routes = Arc::new(http::Routes { metrics: metrics.clone(), driver: OnceLock::new(), webhook: OnceLock::new() });
    tasks.spawn(http::serve(listener, routes.clone()));

    let store = StateStore::new(client.clone(), namespace);
    let watch_plan = watch::Sender::new(WatchPlan::default());
    let mut readings = options.config.follow(&cluster, watch_plan.subscribe(), &mut tasks);
    let configuration = tokio::select! {
        first = options.config.first(&mut readings, &store) => first?,
        () = &mut stop => return Ok(()),
    };
    watch_plan.send_replace(WatchPlan::new(configuration.config.stale_after));

    let (sender, observed) = mpsc::channel(WATCH_QUEUE);
    tasks.spawn(cluster::watch::fleet(client.clone(), watch_plan.subscribe(), sender.clone(), Observed::Fleet));
    let state = Source::named(namespace, state::NAME);
    tasks.spawn(cluster::watch::follow(client.clone(), state, watch_plan.subscribe(), sender, Observed::State));

    let claim = watch::Sender::<Claim>::new((!options.leader_elect).then(|| Instant::now() + FOREVER));
    let mut election = options.leader_elect.then(|| Election::new(client.clone(), namespace, &identity));
    let (synced, once_synced) = oneshot::channel();
    let (events, sending_events) = EventSink::new(client.clone(), namespace.as_str().into(), identity.clone());
    let sending_events = tokio::spawn(sending_events);
    let (handle, queries) = Handle::new();
    routes.driver.get_or_init(|| handle.clone());

    let budget_namespaces = watch::Sender::default();
    let closing = watch::Sender::new(());
    let shutdown_delay = options.webhook.webhook_shutdown_delay.unwrap_or_default();
    let started = webhook::start(
        options.webhook,
        &cluster,
        handle,
        budget_namespaces.subscribe(),
        closing.subscribe(),
        &mut tasks,
    );
    if let Some(certificate) = started.await? {
        tasks.spawn(connectivity.clone().keep_alive(client.clone()));
        routes.webhook.get_or_init(|| http::WebhookReadiness { certificate, connectivity });
    }
    let stop = stop.then(|()| sleep(shutdown_delay)).then(|()| webhook::close(closing));

    let inbox = Inbox { observed, readings, queries, claim: claim.subscribe() };
    let writes = Writes::new(client.clone(), store, HistoryStore::new(client.clone(), namespace), claim.subscribe());
    let outputs = Outputs { writes, events, metrics, watch_plan, budget_namespaces, synced: Some(synced) };
    let placeholders = PlaceholderSettings {
        namespace: namespace.as_str().into(),
        image: options.placeholder_image,
        pull_secrets: options.placeholder_pull_secrets,
    };
    let driver = Driver::new(identity, configuration, placeholders, outputs);
    let campaign = async {
        // A replica that cannot see the cluster must not keep the Lease from one that can.
        if let (Some(election), Ok(())) = (&mut election, once_synced.await) {
            election.campaign(&claim).await;
        }
        std::future::pending().await
    };
    let settled = tokio::select! {
        settled = driver.run(inbox, stop) => settled?,
        () = campaign => false,
        // A controller that has lost a task would go on with missing inputs and no sign of it, so it exits.
        Some(Err(error)) = tasks.join_next() => return Err(error).context("a task of the controller failed"),
    };

    if let Some(election) = election {
        resign(&election, settled).await;
    }
    timeout(LAST_EVENTS_DEADLINE, sending_events).await.ok();
    info!("stopped");
    Ok(())
}

/// An unanswered write may still be applied. In that case the Lease is kept, so that the next leader waits for it to
/// expire.
async fn resign(election: &Election, writes_settled: bool) {
    if !writes_settled {
        warn!("a write is still unanswered, so the Lease is left to expire");
    } else if let Err(error) = election.resign(RESIGN_DEADLINE).await {
        warn!("cannot release the Lease, so it is left to expire: {error}");
    }
}

pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    Ok(signalled.map(|()| info!("stopping")))
}
