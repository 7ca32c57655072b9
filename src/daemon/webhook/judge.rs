//! Decides one review. Memory says which budgets apply; only the API server says what is left.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use kube::Client;
use strum::{EnumIter, IntoStaticStr};
use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::review::{Review, Subject};
use crate::{
    cluster::budget::{self, Failure, registration::TIMEOUT_SECONDS},
    daemon::Handle,
    decide::{
        budget::admit::{self, Denial},
        io::WriteBudget,
    },
    model::{Fleet, ObjectName, Pod, PodOperation, UnavailableBudget},
};

/// Past its own time-out the API server would apply the failure policy, and `Ignore` admits.
const DEADLINE: Duration = Duration::from_secs(TIMEOUT_SECONDS / 2);
const MAX_RETRY_MILLIS: u64 = 20;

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
    Api(#[from] Failure),
    #[error("could not be checked within {DEADLINE:?}; try again")]
    Late,
}

pub struct Judge {
    client: Client,
    driver: Handle,
    /// Requests for one budget take turns, so that only replicas race each other.
    turns: [Mutex<()>; 64],
    hasher: RandomState,
}

impl Judge {
    pub fn new(client: Client, driver: Handle) -> Self {
        Self { client, driver, turns: std::array::from_fn(|_| Mutex::new(())), hasher: RandomState::new() }
    }

    pub async fn rule(&self, review: &Review) -> Result<Ruling, Refused> {
        timeout(DEADLINE, self.decide(review)).await.unwrap_or(Err(Refused::Late))
    }

    async fn decide(&self, review: &Review) -> Result<Ruling, Refused> {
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
                if let Some(budget) = self.read(name, review.operation).await? {
                    admit::check(&budget, &pod, 0)?;
                }
            }
        }
        if review.dry_run {
            return Ok(Ruling::DryRun);
        }
        for name in &budgets {
            self.spend(name, &pod, review.operation).await?;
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
        Ok(budget::read_pod(&self.client, name).await?)
    }

    async fn guards(&self, pod: Pod, operation: PodOperation) -> Result<Vec<ObjectName>, Refused> {
        self.recall(move |fleet| admit::guards(&pod, operation, fleet).map(|budget| budget.name.clone()).collect())
            .await
    }

    async fn recall<T: Send + 'static>(&self, ask: impl FnOnce(&Fleet) -> T + Send + 'static) -> Result<T, Refused> {
        let answer = self.driver.ask(|warden, now| warden.sees_budgets(now).then(|| ask(warden.fleet())));
        answer.await.flatten().ok_or(Refused::Blind)
    }

    async fn read(&self, name: &ObjectName, operation: PodOperation) -> Result<Option<UnavailableBudget>, Failure> {
        Ok(budget::read(&self.client, name).await?.filter(|budget| budget.protects(operation)))
    }

    async fn spend(&self, name: &ObjectName, pod: &Pod, operation: PodOperation) -> Result<(), Refused> {
        let _turn = self.turns[self.hasher.hash_one(name) as usize % self.turns.len()].lock().await;
        while let Some(budget) = self.read(name, operation).await? {
            let status = admit::spend(&budget, pod, operation, jiff::Timestamp::now().into())?;
            let write = WriteBudget { budget: budget.name, version: budget.version, status };
            match budget::swap_status(&self.client, &write).await {
                Err(failure) if failure.code() == Some(409) => {
                    sleep(Duration::from_millis(fastrand::u64(..MAX_RETRY_MILLIS))).await;
                }
                written => return Ok(written?),
            }
        }
        Ok(())
    }
}
