//! A model of the Eviction API's verdict. It avoids calls that would be refused, names the budget that is in the way,
//! and lets a dry run predict a refusal. The server still decides each real eviction.

use crate::model::{DisruptionBudget, Fleet, Pod, PodPhase, PodWait, Refusal, RequestError};

/// The API server refuses once a budget has more unconfirmed evictions than this.
const MAX_UNCONFIRMED: usize = 2000;

/// `unconfirmed` counts evictions sent against a budget that its status does not show yet.
pub fn verdict(pod: &Pod, fleet: &Fleet, unconfirmed: impl Fn(&DisruptionBudget) -> i32) -> Result<(), Refusal> {
    if pod.phase != PodPhase::Running || pod.deletion.is_some() {
        return Ok(());
    }
    let mut budgets = fleet.disruption_budgets_of(pod);
    let Some(budget) = budgets.next() else { return Ok(()) };
    let name = &budget.name;
    if let Some(other) = budgets.next() {
        return Err(PodWait::OverlappingBudgets.because(format_args!("{name} and {}", other.name)));
    }
    let (healthy, desired) = (budget.current_healthy, budget.desired_healthy);
    if !pod.ready && (budget.always_allow_unhealthy || (healthy >= desired && desired > 0)) {
        return Ok(());
    }
    if !budget.observed {
        Err(PodWait::BudgetNotObserved.because(name))
    } else if budget.allowed < 0 {
        Err(RequestError::Forbidden.because(format_args!("PodDisruptionBudget {name} has a negative allowance")))
    } else if budget.disrupted.len() > MAX_UNCONFIRMED {
        Err(RequestError::Forbidden
            .because(format_args!("PodDisruptionBudget {name} has too many unconfirmed evictions")))
    } else if budget.allowed <= unconfirmed(budget) {
        let taken = if budget.allowed > 0 { ", but our other evictions use up the difference" } else { "" };
        Err(PodWait::DisruptionBudget
            .because(format_args!("{name} needs {desired} healthy pods and has {healthy}{taken}")))
    } else {
        Ok(())
    }
}
