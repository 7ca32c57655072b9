//! The HTTPS endpoint that the API server calls.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONNECTION},
    response::{IntoResponse, Response},
    routing::post,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::core::admission::AdmissionResponse;
use metrics::{Counter, counter, describe_counter, describe_histogram, histogram};
use strum::IntoEnumIterator;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    body::BodyReader,
    handler::{AdmissionHandler, ReviewResult},
    review::{Rejection, Review, probe_response},
    tls::ServingCert,
};
use crate::{cluster::budget::registration::TIMEOUT_SECONDS, model::PodOperation};

/// The deadline for a handshake, and for a body. Closing the connection before the API server does would only make it
/// apply the failure policy sooner, and `Ignore` admits.
const READ_DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS);
/// Longer than the API server keeps an idle connection, so that it never reuses one as we close it.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const MAX_CONNECTIONS: usize = 2048;
/// Each connection keeps its buffer while it is idle, and hyper's own limit is 400 KiB.
const MAX_BUFFER: usize = 16 << 10;

const REVIEWS: &str = "fleetwarden_webhook_reviews_total";
const DURATION: &str = "fleetwarden_webhook_duration_seconds";

struct Shared {
    handler: AdmissionHandler,
    reader: BodyReader,
}

/// Once `closing` changes, answers the reviews that it has begun, and then drops `closing`.
pub async fn serve(
    mut listener: TcpListener,
    serving: watch::Receiver<Option<ServingCert>>,
    handler: AdmissionHandler,
    mut closing: watch::Receiver<()>,
) {
    describe_counter!(REVIEWS, "Admission reviews, by what was asked and how it was answered.");
    describe_histogram!(DURATION, "How long an admission review took to answer.");
    // A series that starts at zero lets `rate` see its first review.
    let _ = histogram!(DURATION);
    for operation in PodOperation::ALL {
        ReviewResult::iter()
            .filter(|it| *it != ReviewResult::Invalid)
            .for_each(|it| reviews(operation.into(), it).increment(0));
    }
    // Every path is served, so that `--webhook-url` may lead through a proxy.
    let shared = Arc::new(Shared { handler, reader: BodyReader::new() });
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
            connections.spawn(serve_connection(stream, serving.acceptor.clone(), router.clone(), closing.clone()));
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
    mut closing: watch::Receiver<()>,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TokioIo::new(timeout(READ_DEADLINE, acceptor.accept(stream)).await??);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE).max_buf_size(MAX_BUFFER);
    let mut connection = pin!(http.serve_connection(stream, TowerToHyperService::new(router)));
    tokio::select! {
        ended = &mut connection => return Ok(ended?),
        _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

async fn validate(State(shared): State<Arc<Shared>>, body: Body) -> Result<Response, (StatusCode, String)> {
    let started = Instant::now();
    let invalid = |(code, why)| {
        reviews("unknown", ReviewResult::Invalid).increment(1);
        (code, format!("PodUnavailableBudget webhook: cannot read the review: {why}\n"))
    };
    let late = || (StatusCode::REQUEST_TIMEOUT, format!("it did not arrive within {READ_DEADLINE:?}"));
    let read = timeout(READ_DEADLINE, shared.reader.read(body)).await.unwrap_or_else(|_| Err(late()));
    let (bytes, _permit) = read.map_err(invalid)?;
    let review = match Review::parse(&bytes) {
        Ok(review) => review,
        Err(error) => {
            let unreadable = || invalid((StatusCode::BAD_REQUEST, format!("{error:#}")));
            return probe_response(&bytes).map(last_on_connection).ok_or_else(unreadable);
        }
    };
    drop(bytes);
    let admitted = shared.handler.admit(&review, started).await;
    let result = match &admitted {
        Ok(result) => *result,
        Err(Rejection::Denied(_)) => ReviewResult::Denied,
        Err(_) => ReviewResult::Error,
    };
    let rejection = admitted.err();
    tracing::debug!(operation = %review.operation, ruling = ?result, refusal = rejection.as_ref().map(ToString::to_string), "reviewed");
    reviews(review.operation.into(), result).increment(1);
    histogram!(DURATION).record(started.elapsed());
    let response = review.response(rejection.as_ref());
    Ok(match rejection {
        Some(Rejection::StaleCache) => last_on_connection(response),
        _ => Json(response.into_review()).into_response(),
    })
}

/// Makes the API server reconnect. The next probe then tests a new connection, and a client that was rejected for a
/// stale cache may reach another replica when it retries.
fn last_on_connection(response: AdmissionResponse) -> Response {
    ([(CONNECTION, "close")], Json(response.into_review())).into_response()
}

fn reviews(operation: &'static str, result: ReviewResult) -> Counter {
    counter!(REVIEWS, "operation" => operation, "result" => <&str>::from(result))
}
