//! PodUnavailableBudgets. The checker counts their pods itself, and never reads their status.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Checker, Observed, Reached, Violation,
    kubernetes::{is_available, selects},
    promise,
};
use crate::{
    model::{
        BudgetBound, BudgetSubject, Change, Fleet, Method, Object, ObjectName, Pod, PodAmount, PodOperation, Time, Uid,
    },
    pass::RemovePod,
};

/// The webhook answers from the status, which can take this long to show a pod that was lost in some other way.
const MAX_STATUS_AGE: Duration = Duration::from_secs(90);

/// The pods that a status may count as available, each with the time until which it may.
#[derive(Default)]
pub struct Countable(BTreeMap<Uid, (Pod, Time)>);

impl Countable {
    fn follow(&mut self, pod: &Pod, exists: bool, now: Time) {
        if exists && is_available(pod) {
            self.0.insert(pod.uid.clone(), (pod.clone(), Time::NEVER));
        } else if let Some((_, until)) = self.0.get_mut(&pod.uid) {
            *until = (*until).min(now + MAX_STATUS_AGE);
        }
    }
}

fn is_covered(pod: &Pod, budget: &ObjectName, subject: &BudgetSubject, fleet: &Fleet) -> bool {
    let above = pod.owner_uid().and_then(|owner| fleet.workload(owner)?.owner.as_ref());
    let mut owners = pod.spec.owner.iter().chain(above);
    pod.name.namespace == budget.namespace
        && match subject {
            BudgetSubject::Selector(selector) => selects(selector, &pod.labels),
            BudgetSubject::Target(target) => owners.any(|it| (&it.kind, &it.name) == (&target.kind, &target.name)),
        }
}

fn must_stay_available(bound: BudgetBound, total: usize) -> usize {
    let pods = |amount| match amount {
        PodAmount::Count(count) => count as usize,
        PodAmount::Percent(percent) => (total * usize::from(percent)).div_ceil(100),
    };
    match bound {
        BudgetBound::MaxUnavailable(most) => total.saturating_sub(pods(most)),
        BudgetBound::MinAvailable(least) => pods(least).min(total),
    }
}

/// Checks that the `others` satisfy each budget of the pod, and returns whether one of these then has none to spare.
/// The total is the size of the pod's own workload, which is a lower bound if a selector covers more.
fn check_budgets(pod: &Pod, method: Method, others: &[&Pod], fleet: &Fleet, now: Time) -> Result<bool, Violation> {
    let operation = if method == Method::Evict { PodOperation::Evict } else { PodOperation::Delete };
    let total = pod.owner_uid().and_then(|owner| fleet.workload(owner)).map_or(0, |workload| workload.replicas);
    let is_charged = is_available(pod) && !pod.annotations.has("fleetwarden.io/no-protect", "true");
    let mut is_spent = false;
    for budget in fleet.unavailable_budgets().filter(|_| is_charged) {
        let Ok(rule) = &budget.rule else { continue };
        let (name, covers) = (&budget.name, |pod: &Pod| is_covered(pod, &budget.name, &rule.subject, fleet));
        if rule.protects.contains(&operation) && covers(pod) {
            let (left, least) = (others.iter().filter(|it| covers(it)).count(), must_stay_available(rule.bound, total));
            promise!(
                1,
                now,
                left >= least,
                "{} leaves {left} pods; PodUnavailableBudget {name} needs {least}",
                pod.name
            );
            is_spent |= left == least;
        }
    }
    Ok(is_spent)
}

impl Violation {
    fn adding(self, words: &str) -> Self {
        Self { what: format!("{}, {words}", self.what), ..self }
    }
}

impl Checker {
    /// From now on the API server calls the webhook.
    pub fn note_webhook(&mut self, truth: &Fleet, now: Time) {
        let countable = self.countable.insert(Countable::default());
        truth.pods().for_each(|pod| countable.follow(pod, true, now));
    }

    /// Takes each change as it happens in the cluster.
    pub fn note_change(&mut self, change: &Change, now: Time) {
        if let Some(countable) = &mut self.countable
            && let Change::Put(Object::Pod(pod)) | Change::Delete(Object::Pod(pod)) = change
        {
            countable.follow(pod, matches!(change, Change::Put(_)), now);
        }
    }

    /// With no webhook, the controller must keep each budget by what it has observed and sent.
    pub(super) fn check_unenforced_budgets(
        &mut self,
        observed: &Observed,
        removal: &RemovePod,
        now: Time,
    ) -> Result<(), Violation> {
        let (fleet, has_webhook) = (&observed.fleet, self.countable.is_some());
        let Some(pod) = fleet.pod(&removal.pod).filter(|_| !has_webhook) else { return Ok(()) };
        let stays = |other: &&Pod| {
            is_available(other)
                && other.uid != pod.uid
                && !observed.removed.contains(&other.uid)
                && !observed.unanswered.contains(&other.uid)
        };
        let others: Vec<&Pod> = fleet.pods_in(&pod.name.namespace).map(|pod| &**pod).filter(stays).collect();
        let is_spent =
            check_budgets(pod, removal.method, &others, fleet, now).map_err(|it| it.adding("as the replica knows"))?;
        self.reached.extend(is_spent.then_some(Reached::BudgetWithoutWebhook));
        Ok(())
    }

    /// With the webhook, each budget must hold in the cluster itself. A pod that we removed stops counting at once.
    pub(super) fn check_enforced_budgets(
        &mut self,
        victim: &Pod,
        method: Method,
        truth: &Fleet,
        now: Time,
    ) -> Result<(), Violation> {
        let Some(Countable(pods)) = &mut self.countable else { return Ok(()) };
        if is_available(victim) {
            pods.remove(&victim.uid);
        }
        let others: Vec<&Pod> = pods.values().filter(|(_, until)| now < *until).map(|(pod, _)| pod).collect();
        let is_spent =
            check_budgets(victim, method, &others, truth, now).map_err(|it| it.adding("despite the webhook"))?;
        self.reached.extend(is_spent.then_some(Reached::BudgetWithWebhook));
        Ok(())
    }
}
