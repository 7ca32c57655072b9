//! PodUnavailableBudgets: what they admit, and how they are counted.

pub mod admit;
mod count;
mod lapse;
mod recount;
pub mod scale;
mod scan;
#[cfg(test)]
mod tests;
mod updates;
mod workloads;

use self::count::EnforcementState;
pub use self::{
    count::Enforcement,
    recount::{Budgets, INPUTS},
};
use crate::model::{Fleet, Method, Pod, PodWait, Refusal, Unavailability, UnavailableBudget};

/// The `state` label of the `budgets` metric.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Protecting,
    Exhausted,
    Ineffective,
}

impl State {
    pub fn of(budget: &UnavailableBudget) -> Self {
        let is_enforced = budget.status.conditions.iter().any(|it| EnforcementState::Enforced.is_reason_of(it));
        match budget.status.unavailable_allowed {
            _ if !is_enforced || !budget.is_counted() => Self::Ineffective,
            ..=0 => Self::Exhausted,
            1.. => Self::Protecting,
        }
    }
}

/// What the webhook would answer. `unconfirmed` counts removals sent against a budget that its
/// status does not show yet.
pub fn verdict(
    pod: &Pod,
    method: Method,
    fleet: &Fleet,
    mut unconfirmed: impl FnMut(&UnavailableBudget) -> i32,
) -> Result<(), Refusal> {
    ask_each(pod, method, fleet, |budget| admit::check(budget, pod, unconfirmed(budget)))
}

/// The first denial among the budgets that guard this removal.
pub fn ask_each(
    pod: &Pod,
    method: Method,
    fleet: &Fleet,
    ask: impl FnMut(&UnavailableBudget) -> Result<(), admit::Denial>,
) -> Result<(), Refusal> {
    if admit::is_free(pod) {
        return Ok(());
    }
    admit::guards(pod, method.into(), fleet)
        .try_for_each(ask)
        .map_err(|denial| PodWait::UnavailableBudget.because(denial))
}

/// Pods that the status counts as available and the fleet no longer does. With the webhook off or
/// unreachable nothing reserves the pods that we remove, so until the next recount their allowance looks unspent.
pub fn uncounted_losses(budget: &UnavailableBudget, fleet: &Fleet) -> i32 {
    let status = &budget.status;
    let says = |standing: EnforcementState| status.conditions.iter().any(|it| standing.is_reason_of(it));
    if status.unavailable_allowed <= 0 || !EnforcementState::UNENFORCED.into_iter().any(says) {
        return 0;
    }
    // The status may not name every pod that is being updated, so while any is, each mismatch is taken for one.
    let has_updates = status.not_available.iter().any(|pod| pod.reason == Unavailability::Updating);
    let serves = |pod: &Pod| pod.is_available() && !(has_updates && pod.image_mismatch.is_some());
    let serving = fleet.pods_in(&budget.name.namespace).filter(|pod| serves(pod) && budget.covers(pod, fleet));
    status.current_available.saturating_sub(count::narrow(serving.count())).max(0)
}
