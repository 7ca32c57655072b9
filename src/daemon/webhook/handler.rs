//! Decides one admission review. The watch cache says which budgets apply, but their remaining allowance is always read
//! from the API server.

use std::sync::Arc;

use kube::Client;
use strum::{EnumIter, IntoStaticStr};
use tokio::time::{Instant, timeout_at};

use super::{
    batcher::{Reservation, ReservationBatcher},
    review::{DEADLINE, Rejection, Review, Subject},
};
use crate::{
    budget::admit,
    cluster::budget,
    daemon::handle::Handle,
    model::{Fleet, ObjectName, Pod, PodOperation},
};

/// The `result` label of the reviews counter.
#[derive(Clone, Copy, Debug, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ReviewResult {
    Free,
    Spent,
    DryRun,
    Denied,
    Error,
    Invalid,
}

pub struct AdmissionHandler {
    client: Client,
    driver: Handle,
    batcher: ReservationBatcher,
}

impl AdmissionHandler {
    pub fn new(client: Client, driver: Handle) -> Self {
        Self { batcher: ReservationBatcher::new(client.clone()), client, driver }
    }

    pub async fn admit(&self, review: &Review, arrived: Instant) -> Result<ReviewResult, Rejection> {
        let deadline = arrived + DEADLINE;
        timeout_at(deadline, self.decide(review, deadline)).await.unwrap_or(Err(Rejection::TimedOut))
    }

    async fn decide(&self, review: &Review, deadline: Instant) -> Result<ReviewResult, Rejection> {
        let pod = match &review.subject {
            Some(Subject::Attached(pod)) => Some(pod.clone()),
            Some(Subject::Named(name)) => self.find(name, review).await?,
            None => None,
        };
        // A request for a missing pod or with the wrong UID is allowed, so that the API server answers with its own 404
        // or 409.
        let is_meant = |pod: &Pod| review.only_uid.as_ref().is_none_or(|uid| *uid == pod.uid);
        let Some(pod) = pod.filter(|pod| is_meant(pod) && !admit::is_free(pod)) else { return Ok(ReviewResult::Free) };
        let budgets = self.guards(pod.clone(), review.operation).await?;
        if budgets.is_empty() {
            return Ok(ReviewResult::Free);
        }
        // Two budgets cannot be written atomically, so all are checked before any gets a reservation.
        if review.dry_run || budgets.len() > 1 {
            for name in &budgets {
                let budget = budget::read(&self.client, name).await.map_err(Arc::new)?;
                if let Some(budget) = budget.filter(|budget| budget.protects(review.operation)) {
                    admit::check(&budget, &pod, 0)?;
                }
            }
        }
        if review.dry_run {
            return Ok(ReviewResult::DryRun);
        }
        for name in &budgets {
            self.batcher.reserve(name, Reservation { pod: pod.clone(), operation: review.operation, deadline }).await?;
        }
        Ok(ReviewResult::Spent)
    }

    /// Reads the pod from the API server, unless the cache shows that no budget covers it.
    async fn find(&self, name: &ObjectName, review: &Review) -> Result<Option<Pod>, Rejection> {
        let (wanted, only_uid) = (name.clone(), review.only_uid.clone());
        let may_be_guarded = self.read_cache(move |fleet| {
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

    async fn guards(&self, pod: Pod, operation: PodOperation) -> Result<Vec<ObjectName>, Rejection> {
        self.read_cache(move |fleet| admit::guards(&pod, operation, fleet).map(|budget| budget.name.clone()).collect())
            .await
    }

    async fn read_cache<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Fleet) -> T + Send + 'static,
    ) -> Result<T, Rejection> {
        let answer =
            self.driver.query(|controller, now| controller.sees_budgets(now).then(|| query(controller.fleet())));
        answer.await.flatten().ok_or(Rejection::StaleCache)
    }
}
