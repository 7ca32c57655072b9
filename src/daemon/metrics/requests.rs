//! Counts every request to the API server, whoever makes it, except the probes of the webhook.

use http::{Method, Request, StatusCode};
use kube::{Client, client::Body};
use metrics::{Counter, counter, describe_counter};
use strum::IntoEnumIterator;

use crate::{cluster::budget::probe, pass::WriteResult};

const NAME: &str = "fleetwarden_api_requests_total";
const VERBS: [&str; 6] = ["get", "watch", "create", "update", "patch", "delete"];

pub fn counting(client: Client) -> Client {
    describe_counter!(NAME, "Requests to the API server; a list counts as a get.");
    for result in WriteResult::iter().filter(|result| *result != WriteResult::DryRun) {
        VERBS.into_iter().for_each(|verb| series(verb, result).increment(0));
    }
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            // A probe changes nothing, and would make an idle controller look as if it were writing.
            if request.uri().query().is_some_and(|query| query.ends_with(probe::FIELD_MANAGER)) {
                return client.send(request).await;
            }
            let mut counted = Counted { verb: verb_of(&request), result: WriteResult::Unknown };
            let response = client.send(request).await?;
            counted.answered(response.status());
            Ok::<_, kube::Error>(response)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// Counts when dropped, which covers a request that is abandoned at its deadline.
struct Counted {
    verb: &'static str,
    result: WriteResult,
}

impl Counted {
    fn answered(&mut self, status: StatusCode) {
        self.result = match status.as_u16() {
            ..400 => WriteResult::Success,
            404 | 410 => WriteResult::Gone,
            409 => WriteResult::Conflict,
            429 => WriteResult::Throttled,
            400..500 => WriteResult::Refused,
            500.. => WriteResult::Error,
        };
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        series(self.verb, self.result).increment(1);
    }
}

fn series(verb: &'static str, result: WriteResult) -> Counter {
    counter!(NAME, "verb" => verb, "result" => <&str>::from(result))
}

fn verb_of(request: &Request<Body>) -> &'static str {
    match *request.method() {
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ if request.uri().query().is_some_and(|query| query.contains("watch=true")) => "watch",
        _ => "get",
    }
}
