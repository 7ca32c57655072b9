//! PodUnavailableBudgets: what they admit, and how they are counted.

pub mod admit;
mod count;
mod expiry;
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
        match budget.status.unavailable_allowed {
            _ if EnforcementState::Enforced.condition_in(&budget.status).is_none() || !budget.is_counted() => {
                Self::Ineffective
            }
            ..=0 => Self::Exhausted,
            1.. => Self::Protecting,
        }
    }
}

/// What the webhook would answer. `unconfirmed` counts the removals that were sent and that a budget's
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

/// How many pods the status counts as available although the fleet no longer does. Nothing reserves a pod that the
/// controller removes while the webhook is off or unreachable, or by a method that the budget does not guard. The
/// status then allows too much until a recount.
pub fn uncounted_losses(budget: &UnavailableBudget, fleet: &Fleet) -> i32 {
    let status = &budget.status;
    let is_reported = |state: EnforcementState| state.condition_in(status).is_some();
    let reserves_every_removal = !EnforcementState::UNENFORCED.into_iter().any(is_reported)
        && [Method::Evict, Method::Delete].into_iter().all(|method| budget.protects(method.into()));
    if status.unavailable_allowed <= 0 || reserves_every_removal {
        return 0;
    }
    // The status may not list every pod that is being updated. If it lists any, every image mismatch counts as an update.
    let has_updates = status.not_available.iter().any(|pod| pod.reason == Unavailability::Updating);
    let serves =
        |pod: &Pod| pod.is_available() && !status.reserves(pod) && !(has_updates && pod.image_mismatch.is_some());
    let serving = fleet.pods_in(&budget.name.namespace).filter(|pod| serves(pod) && budget.covers(pod, fleet));
    status.current_available.saturating_sub(count::saturating_i32(serving.count())).max(0)
}
