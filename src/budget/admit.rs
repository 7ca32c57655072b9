//! Whether a budget lets one pod be disrupted, and what that costs.

use super::count::EnforcementState;
use crate::model::{BudgetStatus, Fleet, Name, Pod, PodOperation, Reservation, Time, UnavailableBudget};

pub const NO_PROTECT: &str = "fleetwarden.io/no-protect";

/// This limit keeps a budget's object well under etcd's limit.
pub const MAX_RESERVATIONS: usize = 2000;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("{budget} has not been counted since it was created or changed")]
    NotCounted { budget: Name },
    #[error("{budget} is waiting to be counted again")]
    Behind { budget: Name },
    #[error("{budget} allows no more: {available} of {total} pods are available and {desired} must stay so")]
    Spent { budget: Name, available: i32, desired: i32, total: i32 },
    #[error("{budget} allows nothing while it cannot be counted: {why}")]
    Uncountable { budget: Name, why: String },
    #[error("{budget} already holds {MAX_RESERVATIONS} reservations")]
    Full { budget: Name },
}

/// No budget is charged for a pod that is already unavailable or has opted out.
pub fn is_free(pod: &Pod) -> bool {
    !pod.is_available() || pod.annotations.has(NO_PROTECT, "true")
}

/// The budgets that must all allow this operation on this pod.
pub fn guards<'a>(
    pod: &'a Pod,
    operation: PodOperation,
    fleet: &'a Fleet,
) -> impl Iterator<Item = &'a UnavailableBudget> {
    let budgets = fleet.unavailable_budgets_in(&pod.name.namespace);
    budgets.filter(move |budget| budget.protects(operation) && budget.covers(pod, fleet))
}

/// Whether the budget has room for the pod, after `unconfirmed` others.
pub fn check(budget: &UnavailableBudget, pod: &Pod, unconfirmed: i32) -> Result<(), Denial> {
    let (name, status) = (budget.name.name.clone(), &budget.status);
    if status.reserves(pod) {
        return Ok(());
    }
    if !budget.is_counted() {
        return Err(Denial::NotCounted { budget: name });
    }
    if status.unavailable_allowed <= unconfirmed {
        return Err(match EnforcementState::UnknownWorkload.condition_in(status) {
            Some(condition) => Denial::Uncountable { budget: name, why: condition.message.clone() },
            None => Denial::Spent {
                budget: name,
                available: status.current_available.saturating_sub(unconfirmed).max(0),
                desired: status.desired_available,
                total: status.total_replicas,
            },
        });
    }
    if status.disrupted_pods.len() + status.unavailable_pods.len() >= MAX_RESERVATIONS {
        return Err(Denial::Full { budget: name });
    }
    Ok(())
}

/// The status that must be stored, by compare-and-swap, before the request may go ahead.
///
/// A pod that is already reserved is not charged again. Its reservation is renewed, because the old one could
/// expire between the webhook's answer and the disruption.
pub fn spend(
    budget: &UnavailableBudget,
    pod: &Pod,
    operation: PodOperation,
    now: Time,
) -> Result<BudgetStatus, Denial> {
    check(budget, pod, 0)?;
    let mut status = budget.status.clone();
    if !status.reserves(pod) {
        status.unavailable_allowed -= 1;
        status.current_available = status.current_available.saturating_sub(1).max(0);
    }
    let reservations = match operation {
        PodOperation::Evict | PodOperation::Delete => &mut status.disrupted_pods,
        PodOperation::Update => &mut status.unavailable_pods,
    };
    reservations.insert(pod.name.name.clone(), Reservation { uid: pod.uid.clone(), pod_created: pod.created, at: now });
    Ok(status)
}
