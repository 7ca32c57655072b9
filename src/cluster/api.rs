//! Plain requests to the API server. kube's typed calls hide Retry-After and buffer whole lists.

use std::{fmt::Display, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{
    Method, Response,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body, core::Status};
use prost::Message;
use serde_json::Value;

use crate::pass::REPLY_DEADLINE;

type Result<T> = std::result::Result<T, Failure>;
pub type Decoder<T> = fn(&[u8]) -> anyhow::Result<T>;

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";
pub const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
pub const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// The buffer limit for one object. etcd stores 1.5 MiB by default, and the JSON form is larger.
pub const MAX_OBJECT_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{} (HTTP {})", status.message, status.code)]
    Refused { status: Box<Status>, retry_after: Option<Duration> },
    /// No complete and readable response arrived.
    #[error("{0}")]
    Unanswered(String),
    /// The API server dropped or changed part of a write, or would have.
    #[error("{0}")]
    NotStored(String),
    /// What the cluster holds, or lacks, keeps the request from being made.
    #[error("{0}")]
    Impossible(String),
}

impl Failure {
    pub fn unanswered(cause: impl Display) -> Self {
        Self::Unanswered(format!("{cause:#}"))
    }

    pub fn status_not_stored() -> Self {
        Self::NotStored(
            "the stored status is not the one sent; the CRD may be out of date, or a webhook alters it".into(),
        )
    }

    /// The outer layers of a client's error say only "client error"; the cause is at the bottom.
    pub fn transport(error: kube::Error) -> Self {
        Self::unanswered(format_args!("no answer from the API server: {}", anyhow::Error::new(error).root_cause()))
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.code),
            Self::Unanswered(_) | Self::NotStored(_) | Self::Impossible(_) => None,
        }
    }

    /// Whether the API server is down or overloaded, so that other requests would fail too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unanswered(_)) || self.is_busy()
    }

    /// Whether the API server answered, but throttled the request or failed on its own side.
    pub fn is_busy(&self) -> bool {
        matches!(self.code(), Some(429 | 500..))
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { status, retry_after: None },
            other => Self::transport(other),
        }
    }
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Failure::unanswered(format_args!("no answer from the API server within {limit:?}"));
    tokio::time::timeout(limit, call).await.map_err(late)?
}

/// Runs one of kube's typed calls with the usual deadline.
pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    within(REPLY_DEADLINE, async { Ok(call.await?) }).await
}

/// Turns a 404 into `false`, and a success into `true`.
pub fn existed<T>(result: Result<T>) -> Result<bool> {
    match result {
        Err(failure) if failure.is_not_found() => Ok(false),
        result => result.map(|_| true),
    }
}

/// Gives the cause of an error in one line. kube's own text for a refusal repeats the whole Status.
pub fn root_cause(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => error.root_cause().to_string(),
    }
}

/// Escapes text for use in a URL's path or query.
pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Whether an object can have this name. Escaping is not enough: the API server unescapes a path before routing, so an
/// invalid name could address another object.
pub fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

/// The resourceVersions of one kind are numbers that only grow, unless the store is restored.
pub fn parse_version(version: &str) -> Result<u64> {
    version.parse().map_err(|_| Failure::unanswered(format_args!("resourceVersion {version:.40} is not a number")))
}

/// Starts a GET whose body is read with [`next_chunk`].
pub async fn open(client: &Client, url: &str, accept: &str) -> Result<Response<Body>> {
    send(client, http::Request::get(url).header(ACCEPT, accept), Body::empty()).await
}

pub async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    let frame = body.frame().await.transpose().map_err(Failure::transport)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// `None` if there is no such object.
pub async fn get(client: &Client, url: &str) -> Result<Option<Bytes>> {
    match open(client, url, JSON).await {
        Ok(response) => whole(response).await.map(Some),
        Err(failure) if failure.is_not_found() => Ok(None),
        Err(failure) => Err(failure),
    }
}

pub async fn write(client: &Client, method: Method, url: &str, content_type: &str, body: &Value) -> Result<()> {
    let response = send_json(client, method, url, content_type, body).await?;
    // The status code already shows success. Reading the body only lets the connection be reused.
    whole(response).await.ok();
    Ok(())
}

/// Returns the object as the server stored it. Admission webhooks and a CRD's schema can alter a write.
pub async fn patch<T>(client: &Client, url: &str, content_type: &str, body: &Value, decode: Decoder<T>) -> Result<T> {
    let response = send_json(client, Method::PATCH, url, content_type, body).await?;
    decode(&whole(response).await?).map_err(Failure::unanswered)
}

pub async fn send_json(
    client: &Client,
    method: Method,
    url: &str,
    content_type: &str,
    body: &Value,
) -> Result<Response<Body>> {
    let request = http::Request::builder().method(method).uri(url).header(CONTENT_TYPE, content_type);
    send(client, request.header(ACCEPT, JSON), body.to_string().into_bytes().into()).await
}

async fn send(client: &Client, request: http::request::Builder, body: Body) -> Result<Response<Body>> {
    let response = client.send(request.body(body).map_err(Failure::unanswered)?).await.map_err(Failure::transport)?;
    if response.status().is_success() {
        return Ok(response);
    }
    let code = response.status().as_u16();
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let body = whole(response).await?;
    // Throttling and proxies answer in plain text.
    let status = serde_json::from_slice(&body)
        .ok()
        .or_else(|| protobuf_status(body.clone()).ok())
        .unwrap_or_else(|| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
    Err(Failure::Refused { status: status.with_code(code).boxed(), retry_after: seconds.map(Duration::from_secs) })
}

pub async fn whole(response: Response<Body>) -> Result<Bytes> {
    let body = Limited::new(response.into_body(), MAX_OBJECT_BYTES);
    Ok(body.collect().await.map_err(Failure::unanswered)?.to_bytes())
}

/// Takes an object in protobuf out of the envelope that names its type.
pub fn protobuf_content(body: Bytes) -> anyhow::Result<Bytes> {
    #[derive(Message)]
    struct Envelope {
        #[prost(bytes = "bytes", tag = "2")]
        content: Bytes,
    }

    let envelope = body.strip_prefix(PROTOBUF_MAGIC).context("an object is not Kubernetes protobuf")?;
    Ok(Envelope::decode(body.slice_ref(envelope))?.content)
}

/// The API server refuses a request for protobuf with a Status in protobuf.
pub fn protobuf_status(body: Bytes) -> anyhow::Result<Status> {
    #[derive(Message)]
    struct Wire {
        #[prost(string, tag = "3")]
        message: String,
        #[prost(string, tag = "4")]
        reason: String,
        #[prost(int32, tag = "6")]
        code: i32,
    }

    let Wire { message, reason, code } = Wire::decode(protobuf_content(body)?)?;
    Ok(Status::failure(&message, &reason).with_code(code.try_into()?))
}
