//! A loopback proxy in front of the API server that injects faults.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use axum::body::{Body, Bytes};
use futures::{Stream, StreamExt, stream};
use http::{
    Method, Request, Response,
    header::{CONTENT_TYPE, HOST, RETRY_AFTER},
};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinSet,
};

use crate::{Cluster, Identity};

/// A request, as a fault's predicate sees it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Bytes,
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    /// Whether a whole segment of the path is `segment`, such as `leases` or `eviction`.
    pub fn touches(&self, segment: &str) -> bool {
        self.path.split('/').any(|each| each == segment)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Never forwards and never answers. Open watches go silent too, and stay so after the fault is lifted.
    Silence,
    /// A plain-text 429 with `Retry-After: 1`, as from API Priority and Fairness.
    Throttle,
    /// Answers with this status and a `Status` body, without forwarding.
    Status(u16),
    /// 410, which a watch gets as an event. Open watches end, so that they come back and meet it.
    Expired,
    /// Forwards the request, then closes the connection instead of answering.
    LostReply,
    /// Closes the connection without forwarding. Open watches are cut too.
    Cut,
    /// Closes the connection without forwarding, and leaves open watches alone.
    Reset,
    /// Forwards after a wait.
    Delay(Duration),
    /// Forwards once the fault is lifted, so that a test can get a change in first.
    Withhold,
    /// Passes on only the first event of each new watch in JSON, just before its end, as a server that is far behind would.
    FirstEventOnly,
}

struct Rule {
    fault: Fault,
    applies: Box<dyn Fn(&Call) -> bool + Send + Sync>,
    remaining: AtomicUsize,
    hits: AtomicUsize,
    /// Has no permits; closing it wakes the requests that are withheld.
    in_force: Semaphore,
}

/// In order of injection; the first that applies wins.
type Rules = Vec<Arc<Rule>>;

/// A fault in force. Dropping this does not lift it.
pub struct Injected(Arc<Rule>);

impl Injected {
    /// How many new requests have met it.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    pub fn lift(&self) {
        self.0.lift();
    }
}

/// Runs on the caller's runtime until dropped.
pub struct Proxy {
    /// The given identity, by way of this proxy.
    pub identity: Identity,
    rules: watch::Sender<Rules>,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster, identity: &Identity) -> Result<Self> {
        let mut upstream = identity.client_config().await?;
        // The caller's own Authorization header is passed on.
        upstream.auth_info = Default::default();
        let upstream = kube::Client::try_from(upstream)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let (rules, current) = watch::channel(Rules::new());
        let mut server = JoinSet::new();
        let handler = move |request| handle(request, upstream.clone(), current.clone());
        server.spawn(cluster.certificate.serve(listener, handler)?);
        Ok(Self {
            identity: Identity {
                args: identity.args.clone(),
                ..Identity::new(&identity.user, &identity.token, &url, &identity.ca_bundle, &identity.home)?
            },
            rules,
            _server: server,
        })
    }

    /// Applies `fault` to every request that `applies` picks, until it is lifted.
    pub fn inject(&self, fault: Fault, applies: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Injected {
        self.inject_times(usize::MAX, fault, applies)
    }

    /// Applies `fault` to the next `times` requests that `applies` picks.
    pub fn inject_times(
        &self,
        times: usize,
        fault: Fault,
        applies: impl Fn(&Call) -> bool + Send + Sync + 'static,
    ) -> Injected {
        let rule = Arc::new(Rule {
            fault,
            applies: Box::new(applies),
            remaining: times.into(),
            hits: 0.into(),
            in_force: Semaphore::new(0),
        });
        self.rules.send_modify(|rules| rules.push(rule.clone()));
        Injected(rule)
    }

    pub fn lift_all(&self) {
        self.rules.borrow().iter().for_each(|rule| rule.lift());
    }
}

impl Rule {
    fn lift(&self) {
        self.remaining.store(0, SeqCst);
        self.in_force.close();
    }

    fn claim(&self, call: &Call) -> Option<&Self> {
        if self.remaining.load(SeqCst) == 0 || !(self.applies)(call) {
            return None;
        }
        self.remaining.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).ok()?;
        self.hits.fetch_add(1, SeqCst);
        Some(self)
    }
}

/// An error closes the connection.
async fn handle(
    request: Request<Incoming>,
    upstream: kube::Client,
    rules: watch::Receiver<Rules>,
) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    let call = Call {
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        body: body.collect().await?.to_bytes(),
    };
    let known = rules.borrow().clone();
    let rule = known.iter().find_map(|rule| rule.claim(&call));
    match rule.map(|rule| (rule.fault, rule)) {
        Some((Fault::Silence, _)) => pending().await,
        Some((Fault::Cut | Fault::Reset, _)) => bail!("cut"),
        Some((Fault::Throttle, _)) => {
            let reply = Response::builder().status(429).header(RETRY_AFTER, "1").header(CONTENT_TYPE, "text/plain");
            return Ok(reply.body("Too many requests, please try again later.\n".into())?);
        }
        Some((Fault::Expired, _)) if call.is_watch() => {
            return json_reply(200, json!({"type": "ERROR", "object": failure(410)}));
        }
        Some((Fault::Expired, _)) => return json_reply(410, failure(410)),
        Some((Fault::Status(code), _)) => return json_reply(code, failure(code)),
        Some((Fault::Delay(wait), _)) => tokio::time::sleep(wait).await,
        Some((Fault::Withhold, rule)) => drop(rule.in_force.acquire().await),
        Some((Fault::LostReply | Fault::FirstEventOnly, _)) | None => {}
    }
    head.headers.remove(HOST);
    let reply = upstream.send(Request::from_parts(head, call.body.clone().into())).await?;
    if rule.is_some_and(|rule| rule.fault == Fault::LostReply) {
        bail!("reply lost");
    }
    if !call.is_watch() {
        return Ok(reply.map(Body::new));
    }
    if rule.is_some_and(|rule| rule.fault == Fault::FirstEventOnly) {
        let (head, body) = reply.into_parts();
        let events = body.collect().await?.to_bytes();
        let end = events.iter().position(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        return Ok(Response::from_parts(head, events.slice(..end).into()));
    }
    Ok(reply.map(|body| Body::from_stream(interruptible(body, call, rules, known.len()))))
}

/// Passes a watch on until a fault that was injected after it opened takes it.
fn interruptible(
    body: kube::client::Body,
    call: Call,
    mut rules: watch::Receiver<Rules>,
    known: usize,
) -> impl Stream<Item = Result<Bytes>> {
    let interruption = async move {
        let find = |rules: &Rules| {
            let mut later = rules[known..].iter();
            let interrupts = |fault| matches!(fault, Fault::Silence | Fault::Cut | Fault::Expired);
            later.find(|rule| interrupts(rule.fault) && (rule.applies)(&call)).map(|rule| rule.fault)
        };
        rules.wait_for(|rules| find(rules).is_some()).await.ok().and_then(|rules| find(&rules))
    };
    let chunks = body.into_data_stream().take_until(Box::pin(interruption));
    stream::unfold(chunks, |mut chunks| async move {
        let next = match chunks.next().await {
            Some(chunk) => chunk.map_err(anyhow::Error::from),
            None => match chunks.take_result()?? {
                Fault::Silence => pending().await,
                Fault::Cut => Err(anyhow::anyhow!("cut")),
                _ => return None,
            },
        };
        Some((next, chunks))
    })
}

fn failure(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected fault"})
}

fn json_reply(code: u16, body: Value) -> Result<Response<Body>> {
    let reply = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    Ok(reply.body(format!("{body}\n").into())?)
}
