//! PodUnavailableBudgets: what they admit, and how they are counted.

pub mod admit;

use crate::model::{Fleet, Method, Pod, Reason, Refusal, UnavailableBudget};

/// What the webhook would answer. `unconfirmed` counts removals sent against a budget that its
/// status does not show yet.
pub fn verdict(
    pod: &Pod,
    method: Method,
    fleet: &Fleet,
    unconfirmed: impl Fn(&UnavailableBudget) -> i32,
) -> Result<(), Refusal> {
    if admit::is_free(pod) {
        return Ok(());
    }
    admit::guards(pod, method.into(), fleet)
        .try_for_each(|budget| admit::check(budget, pod, unconfirmed(budget)))
        .map_err(|denial| Reason::UnavailableBudget.because(denial))
}
