//! Decides one review. Memory says which budgets apply; only the API server says what is left.

use std::{sync::Arc, time::Duration};

use kube::Client;
use strum::{EnumIter, IntoStaticStr};
use tokio::time::{Instant, timeout_at};

use super::{
    review::{Review, Subject},
    teller::{Claim, Teller},
};
use crate::{
    budget::{admit, admit::Denial},
    cluster::{
        budget,
        budget::{Failure, registration::TIMEOUT_SECONDS},
    },
    daemon::Handle,
    model::{Fleet, ObjectName, Pod, PodOperation},
};

/// Past its own time-out the API server would apply the failure policy, and `Ignore` admits. Its
/// clock also runs while it connects.
pub const DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS - 4);

/// The `result` label.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Ruling {
    Free,
    Spent,
    DryRun,
    Denied,
    Error,
    Invalid,
}

/// Each reads on from the word "PodUnavailableBudget".
#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("cannot be checked: this replica's view of the cluster is not current; try again")]
    Blind,
    #[error("cannot be checked: {0}")]
    Api(#[from] Arc<Failure>),
    #[error("could not be checked in time; try again")]
    Late,
}

pub struct Judge {
    client: Client,
    driver: Handle,
    teller: Teller,
}

impl Judge {
    pub fn new(client: Client, driver: Handle) -> Self {
        Self { teller: Teller::new(client.clone()), client, driver }
    }

    pub async fn rule(&self, review: &Review, arrived: Instant) -> Result<Ruling, Refused> {
        let deadline = arrived + DEADLINE;
        timeout_at(deadline, self.decide(review, deadline)).await.unwrap_or(Err(Refused::Late))
    }

    async fn decide(&self, review: &Review, deadline: Instant) -> Result<Ruling, Refused> {
        let pod = match &review.subject {
            Some(Subject::Attached(pod)) => Some(pod.clone()),
            Some(Subject::Named(name)) => self.find(name, review).await?,
            None => None,
        };
        // A missing pod stays the API server's 404, and a namesake its 409.
        let is_meant = |pod: &Pod| review.only_uid.as_ref().is_none_or(|uid| *uid == pod.uid);
        let Some(pod) = pod.filter(|pod| is_meant(pod) && !admit::is_free(pod)) else { return Ok(Ruling::Free) };
        let budgets = self.guards(pod.clone(), review.operation).await?;
        if budgets.is_empty() {
            return Ok(Ruling::Free);
        }
        // Two objects cannot be swapped at once, so ask all before paying any.
        if review.dry_run || budgets.len() > 1 {
            for name in &budgets {
                let budget = budget::read(&self.client, name).await.map_err(Arc::new)?;
                if let Some(budget) = budget.filter(|budget| budget.protects(review.operation)) {
                    admit::check(&budget, &pod, 0)?;
                }
            }
        }
        if review.dry_run {
            return Ok(Ruling::DryRun);
        }
        for name in &budgets {
            self.teller.spend(name, Claim { pod: pod.clone(), operation: review.operation, deadline }).await?;
        }
        Ok(Ruling::Spent)
    }

    /// The pod as it is now, unless memory shows that no budget guards it.
    async fn find(&self, name: &ObjectName, review: &Review) -> Result<Option<Pod>, Refused> {
        let (wanted, only_uid) = (name.clone(), review.only_uid.clone());
        let may_be_guarded = self.recall(move |fleet| {
            match fleet.pod(&wanted).filter(|pod| only_uid.is_none_or(|uid| uid == pod.uid)) {
                Some(pod) => admit::guards(pod, PodOperation::Evict, fleet).next().is_some(),
                None => fleet.unavailable_budgets_in(&wanted.namespace).next().is_some(),
            }
        });
        if matches!(may_be_guarded.await, Ok(false)) {
            return Ok(None);
        }
        Ok(budget::read_pod(&self.client, name).await.map_err(Arc::new)?)
    }

    async fn guards(&self, pod: Pod, operation: PodOperation) -> Result<Vec<ObjectName>, Refused> {
        self.recall(move |fleet| admit::guards(&pod, operation, fleet).map(|budget| budget.name.clone()).collect())
            .await
    }

    async fn recall<T: Send + 'static>(&self, ask: impl FnOnce(&Fleet) -> T + Send + 'static) -> Result<T, Refused> {
        let answer = self.driver.ask(|controller, now| controller.sees_budgets(now).then(|| ask(controller.fleet())));
        answer.await.flatten().ok_or(Refused::Blind)
    }
}
