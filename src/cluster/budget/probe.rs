//! A real call from the API server to the webhook, to prove that budgets are enforced.
//!
//! The probe is a dry run of an empty patch to a budget's status, so it changes nothing and needs no
//! further right. The registration sends only such requests to a second entry, whose failure policy
//! is Fail. The API server therefore tells the sender why it could not call.

use http::{Method, header::WARNING};
use kube::Client;
use serde_json::json;

use crate::{
    cluster::{Failure, UNAVAILABLE_BUDGETS, api},
    model::ObjectName,
    pass::REPLY_DEADLINE,
};

pub const WEBHOOK: &str = "probe.budgets.fleetwarden.io";
pub const FIELD_MANAGER: &str = "fleetwarden-probe";
/// The webhook's warning, which the API server passes on to the sender.
pub const ANSWER: &str = "the fleetwarden webhook was reached";
/// Shorter than [`REPLY_DEADLINE`], so that the API server's time-out error reaches the sender.
pub const TIMEOUT_SECONDS: u64 = 5;

/// The API server's text for a webhook's HTTP 400. A replica of release 0.1.0 answers a probe with a 400, and does
/// enforce budgets.
const BAD_REQUEST: &str = "the server rejected our request";

#[derive(Debug, PartialEq)]
pub enum Outcome {
    Reached,
    /// The API server has not loaded the registration yet, or its selector leaves the namespace out.
    NotCalled,
    /// Holds the API server's error message.
    Unreachable(String),
    /// The budget is gone, or something else refused this one request, such as a policy of its namespace.
    Refused(String),
    /// The API server is away or busy, which says nothing about the webhook.
    Unknown(String),
}

pub async fn send(client: &Client, budget: &ObjectName) -> Outcome {
    let url = UNAVAILABLE_BUDGETS.within(&budget.namespace).url_of(&budget.name);
    let url = format!("{url}/status?dryRun=All&fieldManager={FIELD_MANAGER}");
    let is_answered = async {
        let response = api::send_json(client, Method::PATCH, &url, api::MERGE_PATCH, &json!({})).await?;
        let warnings = response.headers().get_all(WARNING);
        let is_answered = warnings.iter().any(|warning| warning.to_str().is_ok_and(|it| it.contains(ANSWER)));
        // Reading the body lets the connection be reused.
        api::whole(response).await.ok();
        Ok(is_answered)
    };
    match api::within(REPLY_DEADLINE, is_answered).await {
        Ok(true) => Outcome::Reached,
        Ok(false) => Outcome::NotCalled,
        Err(failure) => match call_error(&failure) {
            Some(cause) if cause.contains(BAD_REQUEST) => Outcome::Reached,
            Some(cause) => Outcome::Unreachable(cause.into()),
            None if failure.is_outage() => Outcome::Unknown(failure.to_string()),
            None => Outcome::Refused(failure.to_string()),
        },
    }
}

fn call_error(failure: &Failure) -> Option<&str> {
    let Failure::Refused { status, .. } = failure else { return None };
    let (_, cause) = status.message.split_once(&format!("failed calling webhook \"{WEBHOOK}\": "))?;
    Some(cause.trim_start_matches("failed to call webhook: "))
}
