//! A budget's numbers, and whether it protects anything.

use std::{collections::BTreeSet, rc::Rc};

use strum::{EnumString, IntoStaticStr};

use super::{
    scan::{Group, MAX_STEPS, Scan},
    workloads::Workloads,
};
use crate::model::{
    BudgetBound, BudgetCondition, BudgetRule, BudgetStatus, BudgetSubject, Name, Owner, Pod, PodAmount, Time,
    Unavailability, UnavailableBudget, UnavailablePod, inert,
};

const PROTECTING: &str = "Protecting";
const MAX_NAMED: usize = 20;

/// The reason of the `Protecting` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
pub enum EnforcementState {
    Enforced,
    InvalidSpec,
    UnknownWorkload,
    NoPods,
    Overlap,
    WebhookOff,
    WebhookUnreachable,
}

impl EnforcementState {
    /// In these states the webhook reserves no pod.
    pub const UNENFORCED: [Self; 2] = [Self::WebhookOff, Self::WebhookUnreachable];

    pub fn condition_in(self, status: &BudgetStatus) -> Option<&BudgetCondition> {
        status.conditions.iter().find(|condition| condition.reason == <&str>::from(self))
    }
}

/// Where the API server consults the webhook.
#[derive(Clone, Debug, PartialEq)]
pub enum Enforcement {
    /// The webhook is consulted nowhere. The text says why.
    Off(Name),
    /// This replica has not looked at the registration since it began to lead.
    Unchecked,
    /// The webhook is registered, but the API server's calls fail. The text says why, and what to do.
    Unreachable(Name),
    Registered {
        /// The namespaces for which a call has reached the webhook.
        namespaces: BTreeSet<Name>,
        /// The namespaces that the registration always excludes.
        never: BTreeSet<Name>,
    },
}

impl Default for Enforcement {
    fn default() -> Self {
        Self::Off("the controller runs without --webhook-listen".into())
    }
}

/// A workload's desired replicas, or why they are not known.
pub type Size = Result<usize, NoSize>;

pub enum NoSize {
    /// The workload is gone, or its kind has no `/scale`.
    Absent(String),
    /// The workload's size could not be read, so it may still want pods.
    Unread(String),
}

impl From<NoSize> for String {
    fn from((NoSize::Absent(why) | NoSize::Unread(why)): NoSize) -> Self {
        why
    }
}

/// Counts the available pods into `status`, which holds the reservations that are still in force, and
/// names the others.
pub fn count_available(
    covered: &[Rc<Group>],
    status: BudgetStatus,
    mut is_updating: impl FnMut(&Pod) -> bool,
) -> BudgetStatus {
    let (mut available, mut others) = (0, Vec::new());
    for &pod in covered.iter().flat_map(|group| &group.pods) {
        if !pod.is_active() {
            others.push((Unavailability::Terminating, pod));
        } else if !pod.ready {
            others.push((Unavailability::NotReady, pod));
        } else if is_updating(pod) {
            others.push((Unavailability::Updating, pod));
        } else if status.reservations_named(pod).any(|it| it.holds(pod)) {
            others.push((Unavailability::Reserved, pod));
        } else {
            available += 1;
        }
    }
    // The pods come in order of name, and the sort is stable.
    others.sort_by_key(|(reason, _)| *reason);
    let named = |(reason, pod): (_, &Pod)| UnavailablePod { name: pod.name.name.clone(), uid: pod.uid.clone(), reason };
    let not_available = others.into_iter().take(MAX_NAMED).map(named).collect();
    BudgetStatus { current_available: saturating_i32(available), not_available, ..status }
}

/// Completes `status`, whose available pods are counted.
pub fn count(
    (budget, covered): (&UnavailableBudget, &[Rc<Group>]),
    status: BudgetStatus,
    workloads: &mut Workloads,
    scan: &mut Scan,
    enforcement: &Enforcement,
    size: impl FnMut(&Owner) -> Size,
    now: Time,
) -> BudgetStatus {
    let pods: Vec<&Pod> = covered.iter().flat_map(|group| &group.pods).copied().filter(|pod| pod.is_active()).collect();
    let available = status.current_available;
    let goal = match &budget.rule {
        Ok(rule) => {
            let total = match &rule.subject {
                BudgetSubject::Target(target) => size_of_target(&budget.name.namespace, target, &pods, scan, size),
                BudgetSubject::Selector(_) => size_of_workloads(budget, &pods, covered, workloads, scan, size),
            };
            goal(rule, total, &pods).map_err(|why| (EnforcementState::UnknownWorkload, why))
        }
        Err(why) => Err((EnforcementState::InvalidSpec, why.clone())),
    };
    let (state, message) = (goal.as_ref().err().cloned())
        .or_else(|| pods.is_empty().then(|| (EnforcementState::NoPods, "no pod matches".into())))
        .or_else(|| unenforced(budget, enforcement))
        .or_else(|| overlap(budget, covered, scan).map(|why| (EnforcementState::Overlap, why)))
        .unwrap_or_else(|| (EnforcementState::Enforced, "the API server consults this budget".into()));
    // A budget whose goal cannot be worked out allows no disruption.
    let Goal { total, desired } =
        goal.unwrap_or(Goal { total: saturating_i32(pods.len()), desired: saturating_i32(pods.len()) });
    BudgetStatus {
        observed_generation: budget.generation,
        total_replicas: total,
        desired_available: desired,
        unavailable_allowed: (available - desired).max(0),
        conditions: vec![condition(&budget.status, state, message, now)],
        ..status
    }
}

pub fn saturating_i32(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

struct Goal {
    total: i32,
    desired: i32,
}

fn goal(rule: &BudgetRule, total: Result<usize, String>, pods: &[&Pod]) -> Result<Goal, String> {
    Ok(match (rule.bound, total.map(saturating_i32)) {
        (BudgetBound::MinAvailable(PodAmount::Count(desired)), Err(_)) if !pods.is_empty() => {
            Goal { total: saturating_i32(pods.len()), desired }
        }
        (_, Err(why)) => return Err(why),
        (BudgetBound::MaxUnavailable(most), Ok(total)) => Goal { total, desired: (total - most.of(total)).max(0) },
        // Pods beyond those that the workloads ask for may go, or a scale-down could never end.
        (BudgetBound::MinAvailable(least), Ok(total)) => Goal { total, desired: least.of(total).min(total) },
    })
}

fn size_of_target(
    namespace: &Name,
    target: &Owner,
    pods: &[&Pod],
    scan: &mut Scan,
    mut size: impl FnMut(&Owner) -> Size,
) -> Result<usize, String> {
    let fleet = scan.fleet;
    let mut owners = pods.iter().flat_map(|pod| fleet.workload_of(pod).into_iter().chain(&pod.spec.owner));
    let all = fleet.workloads().inspect(|_| scan.steps += 1);
    let mut watched = all.filter(|it| it.namespace == *namespace).map(|workload| &workload.identity);
    match owners.find(|owner| target.names(owner)).or_else(|| watched.find(|owner| target.names(owner))) {
        Some(workload) => Ok(size(workload)?),
        None if target.is_watched() => Err(format!("{target} does not exist")),
        None => Err(format!("no pod is controlled by {target} of {}", target.api_version)),
    }
}

fn size_of_workloads(
    budget: &UnavailableBudget,
    pods: &[&Pod],
    covered: &[Rc<Group>],
    workloads: &mut Workloads,
    scan: &mut Scan,
    mut size: impl FnMut(&Owner) -> Size,
) -> Result<usize, String> {
    let bare = pods.iter().filter(|pod| pod.spec.owner.is_none()).count();
    if bare > 0 && bare == pods.len() {
        return Err("its pods have no controller, so only a count in minAvailable can bound them".into());
    }
    // A bare pod counts as a workload of one replica, so it neither adds allowance nor blocks the other pods.
    workloads.update(budget, covered, scan).into_iter().try_fold(bare, |sum, (workload, has_pods)| {
        match size(&workload) {
            Ok(0) | Err(NoSize::Absent(_)) if !has_pods => {
                workloads.forget(&workload);
                Ok(sum)
            }
            size => Ok(sum.saturating_add(size?)),
        }
    })
}

/// Only a warning depends on the result, so the search stops at `MAX_STEPS`. Admission charges both budgets anyway.
fn overlap(budget: &UnavailableBudget, covered: &[Rc<Group>], scan: &mut Scan) -> Option<String> {
    let fleet = scan.fleet;
    let others: Vec<_> =
        fleet.unavailable_budgets_in(&budget.name.namespace).filter(|other| other.name != budget.name).collect();
    let active = covered.iter().map(|group| group.sample).filter(|pod| pod.is_active());
    let pods: Vec<_> = active.take(MAX_STEPS / others.len().max(1)).collect();
    let mut tried = others.into_iter().inspect(|_| scan.steps += pods.len());
    let other = tried.find(|other| pods.iter().any(|pod| other.covers(pod, fleet)))?;
    Some(format!("it shares pods with {}; such a pod needs room in both", other.name.name))
}

fn unenforced(budget: &UnavailableBudget, enforcement: &Enforcement) -> Option<(EnforcementState, String)> {
    const UNVERIFIED: &str = "the API server has not yet called the webhook for this namespace; if this lasts, \
        see whether the namespaceSelector of ValidatingWebhookConfiguration fleetwarden leaves it out";
    let namespace = &budget.name.namespace;
    let unverified = || (EnforcementState::WebhookOff, UNVERIFIED.to_owned());
    match enforcement {
        Enforcement::Off(why) => Some((EnforcementState::WebhookOff, why.to_string())),
        Enforcement::Unreachable(why) => Some((EnforcementState::WebhookUnreachable, why.to_string())),
        // A new leader keeps the previous leader's finding until it has checked for itself.
        Enforcement::Unchecked => {
            let Some(last) = budget.status.conditions.first() else { return Some(unverified()) };
            match last.reason.parse() {
                Ok(state) if EnforcementState::UNENFORCED.contains(&state) => Some((state, last.message.clone())),
                Ok(EnforcementState::Enforced | EnforcementState::Overlap) => None,
                _ => Some(unverified()),
            }
        }
        Enforcement::Registered { never, .. } if never.contains(namespace) => {
            Some((EnforcementState::WebhookOff, format!("the webhook is never consulted for namespace {namespace}")))
        }
        Enforcement::Registered { namespaces, .. } => (!namespaces.contains(namespace)).then(unverified),
    }
}

fn condition(before: &BudgetStatus, state: EnforcementState, message: String, now: Time) -> BudgetCondition {
    let status = if state == EnforcementState::Enforced { "True" } else { "False" };
    let unchanged = before.conditions.first().filter(|last| last.status == status);
    BudgetCondition {
        r#type: PROTECTING.into(),
        status: status.into(),
        reason: <&str>::from(state).into(),
        message: inert(message),
        last_transition_time: unchanged.map_or(now.whole_seconds(), |last| last.last_transition_time),
    }
}
