//! PodUnavailableBudgets: what they admit, and how they are counted.

pub mod admit;
mod count;
mod lapse;
mod recount;
#[cfg(test)]
mod tests;

pub use self::{
    count::Enforcement,
    recount::{Budgets, INPUTS},
};
use crate::model::{Fleet, Method, Pod, Reason, Refusal, UnavailableBudget};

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
        let is_enforced = budget.status.conditions.iter().any(|it| count::Standing::Enforced.is_reason_of(it));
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
    unconfirmed: impl Fn(&UnavailableBudget) -> i32,
) -> Result<(), Refusal> {
    if admit::is_free(pod) {
        return Ok(());
    }
    admit::guards(pod, method.into(), fleet)
        .try_for_each(|budget| admit::check(budget, pod, unconfirmed(budget)))
        .map_err(|denial| Reason::UnavailableBudget.because(denial))
}
