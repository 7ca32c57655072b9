//! PodUnavailableBudgets and their webhook, which the virtual cluster leaves out.

use std::collections::BTreeSet;

use crate::{
    budget::{Enforcement, admit},
    tests::prelude::*,
};

impl TestEnv {
    /// Has the API server call the webhook before each removal. This must come before the first replica starts.
    pub fn register_webhook(&mut self) {
        self.has_webhook = true;
        self.checker.note_webhook(self.cluster.objects(), self.cluster.now());
    }

    /// What a replica learns when it checks the webhook's registration.
    pub(super) fn enforcement(&self) -> Option<Enforcement> {
        let namespaces = self.cluster.objects().unavailable_budgets().map(|budget| budget.name.namespace.clone());
        self.has_webhook.then(|| Enforcement::Registered { namespaces: namespaces.collect(), never: BTreeSet::new() })
    }

    pub(super) fn list_budgets(&self) -> Vec<Change> {
        let kind = Kind::PodUnavailableBudget;
        let budgets = self.cluster.objects().unavailable_budgets().cloned().map(Object::UnavailableBudget);
        [Change::Listing(kind)].into_iter().chain(budgets.map(Change::Put)).chain([Change::Listed(kind)]).collect()
    }

    pub(super) fn write_budget(&mut self, write: &WriteBudget) -> Outcome {
        let Some(budget) = self.cluster.objects().unavailable_budget(&write.budget).cloned() else {
            return Outcome::Gone;
        };
        if budget.version != write.version {
            return Outcome::Conflict;
        }
        self.store_budget(UnavailableBudget { status: write.status.clone(), ..budget });
        Outcome::Done
    }

    fn store_budget(&mut self, budget: UnavailableBudget) {
        let version = self.cluster.fresh_id();
        self.cluster.put(Object::UnavailableBudget(UnavailableBudget { version, ..budget }));
    }

    /// Reserves the pod in each of its budgets by the product's own decision. The webhook is always reachable here, and
    /// its compare-and-swap succeeds at the first try.
    pub(super) fn call_webhook(&mut self, pod: &Pod, method: Method) -> Result<(), Refusal> {
        if !self.has_webhook || admit::is_free(pod) {
            return Ok(());
        }
        let spend = |budget: &UnavailableBudget| {
            let status = admit::spend(budget, pod, method.into(), self.now());
            status.map(|status| UnavailableBudget { status, ..budget.clone() })
        };
        let spent: Result<Vec<_>, _> = admit::guards(pod, method.into(), self.cluster.objects()).map(spend).collect();
        let spent = spent.map_err(|denial| PodWait::UnavailableBudget.because(denial))?;
        spent.into_iter().for_each(|budget| self.store_budget(budget));
        Ok(())
    }
}
