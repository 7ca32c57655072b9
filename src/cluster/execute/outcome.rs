//! Classifies the API server's refusals. The status code is not enough, because a PodDisruptionBudget, a webhook and
//! throttling all answer 429.

use kube::core::Status;

use crate::{
    cluster::Failure,
    model::{PodWait, Reason, RequestError, WriteError},
    pass::Outcome,
};

pub fn classify(failure: Failure) -> Outcome {
    let (status, retry_after) = match &failure {
        Failure::Refused { status, retry_after } => (status, retry_after),
        Failure::Unanswered(_) => return unknown(&failure),
        Failure::Impossible(why) => {
            return Outcome::Refused { refusal: RequestError::ApiError.because(why), retry_after: None };
        }
        Failure::NotStored(what) => {
            return Outcome::Refused { refusal: WriteError::WriteNotStored.because(what), retry_after: None };
        }
    };
    let mentions = |text| status.message.contains(text);
    let budget = budget_cause(status);
    let reason: Reason = match status.code {
        // A webhook picks its own code, so its 404 does not mean that the pod is gone.
        _ if is_admission_denial(status) && mentions("PodUnavailableBudget") => PodWait::UnavailableBudget.into(),
        _ if is_admission_denial(status) => RequestError::WebhookDenied.into(),
        429 if budget.is_some() && retry_after.is_some() => PodWait::BudgetNotObserved.into(),
        429 if budget.is_some() => PodWait::DisruptionBudget.into(),
        // This conflict is about the PodDisruptionBudget, so it does not mean that the pod was replaced.
        409 if is_about_budget(status) => RequestError::ApiError.into(),
        404 => return Outcome::Gone,
        409 => return Outcome::Conflict,
        422 if mentions("metadata.uid") => return Outcome::Conflict,
        429 => RequestError::Throttled.into(),
        401 | 403 => RequestError::Forbidden.into(),
        500 if mentions("more than one PodDisruptionBudget") => PodWait::OverlappingBudgets.into(),
        500 if mentions("failed calling webhook") => RequestError::ApiError.into(),
        500.. => return unknown(&failure),
        _ => RequestError::ApiError.into(),
    };
    Outcome::Refused { refusal: reason.because(budget.unwrap_or(&status.message)), retry_after: *retry_after }
}

fn unknown(failure: &Failure) -> Outcome {
    Outcome::Unknown(RequestError::ApiError.because(failure).detail.unwrap_or_default())
}

fn is_admission_denial(status: &Status) -> bool {
    let mentions = |text| status.message.contains(text);
    (mentions("admission webhook") && mentions("denied the request"))
        || (mentions("AdmissionPolicy") && mentions("denied request"))
}

/// The sentence that names the PodDisruptionBudget and its numbers.
fn budget_cause(status: &Status) -> Option<&String> {
    let cause = status.details.as_ref()?.causes.iter().find(|cause| cause.reason == "DisruptionBudget")?;
    Some(&cause.message)
}

fn is_about_budget(status: &Status) -> bool {
    status.details.as_ref().is_some_and(|details| details.kind.starts_with("poddisruptionbudget"))
}
