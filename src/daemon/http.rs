//! `/healthz`, `/readyz` and `/metrics`. Nothing here changes state.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::timeout};

use super::{
    connectivity::Connectivity,
    handle::Handle,
    metrics::{Metrics, Snapshot},
    webhook::ServingCert,
};
use crate::{controller::Controller, model::Time};

const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: usize = 256;

type Unavailable = (StatusCode, &'static str);

pub struct Routes {
    pub metrics: Arc<Metrics>,
    /// Empty until there is a configuration to start the driver with.
    pub driver: OnceLock<Handle>,
    /// Empty without the webhook.
    pub webhook: OnceLock<WebhookReadiness>,
}

/// What a replica needs in order to belong in the webhook's Service.
///
/// Readiness does not require current watches. A replica with stale watches rejects each review at once, whereas a
/// Service with no ready replica would admit every review under failurePolicy Ignore.
pub struct WebhookReadiness {
    pub certificate: watch::Receiver<Option<ServingCert>>,
    pub connectivity: Connectivity,
}

impl Routes {
    /// `None` before the driver has started.
    async fn query<T: Send + 'static>(&self, query: fn(&Controller, Time) -> T) -> Result<Option<T>, Unavailable> {
        let Some(driver) = self.driver.get() else { return Ok(None) };
        let answer = timeout(ANSWER_DEADLINE, driver.query(query)).await.ok().flatten();
        answer.map(Some).ok_or((StatusCode::SERVICE_UNAVAILABLE, "the controller does not answer\n"))
    }
}

pub async fn serve(mut listener: TcpListener, routes: Arc<Routes>) {
    let router = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(routes);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            // Probes and scrapes are brief, so the open connections are idle. Closing them makes room for the next
            // probe.
            connections.shutdown().await;
        }
        let service = TowerToHyperService::new(router.clone());
        // The timer switches on the deadline for a request's header.
        connections
            .spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

/// Fails only if the driver hangs. A restart would not help while the API server is down.
async fn healthz(State(routes): State<Arc<Routes>>) -> Result<&'static str, Unavailable> {
    routes.query(|_, _| ()).await.map(|_| "ok\n")
}

async fn readyz(State(routes): State<Arc<Routes>>) -> Result<&'static str, Unavailable> {
    let webhook = routes.webhook.get();
    match routes.query(|controller, _| controller.is_synced()).await? {
        // Under failurePolicy Ignore, a review sent to such a replica would be admitted.
        Some(true) if webhook.is_some_and(|webhook| webhook.certificate.borrow().is_none()) => {
            Err((StatusCode::SERVICE_UNAVAILABLE, "the webhook has no certificate yet\n"))
        }
        Some(true) if webhook.is_some_and(|webhook| webhook.connectivity.is_lost()) => {
            Err((StatusCode::SERVICE_UNAVAILABLE, "the API server does not answer this replica\n"))
        }
        Some(true) => Ok("ok\n"),
        Some(false) => Err((StatusCode::SERVICE_UNAVAILABLE, "the cluster has not been listed yet\n")),
        None => Err((StatusCode::SERVICE_UNAVAILABLE, "the configuration has not been read yet\n")),
    }
}

async fn metrics(State(routes): State<Arc<Routes>>) -> Result<impl IntoResponse, Unavailable> {
    let snapshot = routes.query(Snapshot::of).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], routes.metrics.render(snapshot.as_ref())))
}
