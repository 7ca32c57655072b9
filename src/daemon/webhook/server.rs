//! The HTTPS endpoint that the API server calls.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::StatusCode,
    routing::post,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use metrics::{Counter, counter, describe_counter, describe_histogram, histogram};
use serde_json::Value;
use strum::IntoEnumIterator;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    certificate::Serving,
    judge::{Judge, Refused, Ruling},
    review::Review,
};
use crate::{cluster::budget::registration::TIMEOUT_SECONDS, model::PodOperation};

/// An update carries the pod twice, and the API server takes a pod of 3 MiB at most.
const MAX_REVIEW_MIB: usize = 7;
/// For a handshake, and for a body. Hanging up before the API server does would only make it apply
/// the failure policy sooner, and `Ignore` admits.
const READ_DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS);
/// Longer than the API server keeps an idle connection, so that it never reuses one as we close it.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const MAX_CONNECTIONS: usize = 2048;
/// Bounds the memory that bodies take.
const MAX_READING: usize = 8;

const REVIEWS: &str = "fleetwarden_webhook_reviews_total";
const DURATION: &str = "fleetwarden_webhook_duration_seconds";

struct Shared {
    judge: Judge,
    reading: Semaphore,
}

/// Once `closing` changes, answers the reviews that it has begun, and then drops `closing`.
pub async fn serve(
    mut listener: TcpListener,
    serving: watch::Receiver<Option<Serving>>,
    judge: Judge,
    mut closing: watch::Receiver<()>,
) {
    describe_counter!(REVIEWS, "Admission reviews, by what was asked and how it was answered.");
    describe_histogram!(DURATION, "How long an admission review took to answer.");
    // A series that starts at zero lets `rate` see its first review.
    let _ = histogram!(DURATION);
    for operation in PodOperation::ALL {
        Ruling::iter().filter(|it| *it != Ruling::Invalid).for_each(|it| reviews(operation.into(), it).increment(0));
    }
    // Any path, so that `--webhook-url` may lead through a proxy.
    let shared = Arc::new(Shared { judge, reading: Semaphore::new(MAX_READING) });
    let router = Router::new().fallback(post(validate)).with_state(shared);
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = tokio::select! {
            accepted = axum::serve::Listener::accept(&mut listener) => accepted,
            _ = closing.changed() => break,
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        if let Some(serving) = &*serving.borrow() {
            connections.spawn(converse(stream, serving.acceptor.clone(), router.clone(), closing.clone()));
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn converse(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
    mut closing: watch::Receiver<()>,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(timeout(READ_DEADLINE, acceptor.accept(stream)).await??);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE);
    let mut connection = pin!(http.serve_connection(stream, TowerToHyperService::new(router)));
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

async fn validate(State(shared): State<Arc<Shared>>, body: Body) -> Result<Json<Value>, (StatusCode, String)> {
    let started = Instant::now();
    let late = || (StatusCode::REQUEST_TIMEOUT, format!("it did not arrive within {READ_DEADLINE:?}"));
    let review = timeout(READ_DEADLINE, read(body, &shared.reading)).await.unwrap_or_else(|_| Err(late()));
    let review = review.map_err(|(code, why)| {
        reviews("unknown", Ruling::Invalid).increment(1);
        (code, format!("PodUnavailableBudget webhook: cannot read the review: {why}\n"))
    })?;
    let (ruling, refusal) = match shared.judge.rule(&review, started).await {
        Ok(ruling) => (ruling, None),
        Err(denied @ Refused::Denied(_)) => (Ruling::Denied, Some(denied.to_string())),
        Err(undecided) => (Ruling::Error, Some(undecided.to_string())),
    };
    tracing::debug!(operation = %review.operation, ?ruling, refusal, "reviewed");
    reviews(review.operation.into(), ruling).increment(1);
    histogram!(DURATION).record(started.elapsed());
    Ok(Json(review.answer(refusal.as_deref())))
}

async fn read(body: Body, reading: &Semaphore) -> Result<Review, (StatusCode, String)> {
    const LIMIT: usize = MAX_REVIEW_MIB << 20;
    /// Nearly every review declares less than this, and never waits behind a large or slow one.
    const SMALL: u64 = 64 << 10;
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than {MAX_REVIEW_MIB} MiB, or cut short"));
    let declared = hyper::body::Body::size_hint(&body);
    if declared.lower() > LIMIT as u64 {
        return Err(too_large());
    }
    let _turn = if declared.upper().is_some_and(|size| size <= SMALL) { None } else { reading.acquire().await.ok() };
    let bytes = to_bytes(body, LIMIT).await.map_err(|_| too_large())?;
    Review::parse(&bytes).map_err(|error| (StatusCode::BAD_REQUEST, format!("{error:#}")))
}

fn reviews(operation: &'static str, ruling: Ruling) -> Counter {
    counter!(REVIEWS, "operation" => operation, "result" => <&str>::from(ruling))
}
