//! Writes reservations into a budget's status by compare-and-swap.
//!
//! The requests that wait for one budget share a read and a write. So a burst of any size costs a few round trips, and
//! conflicts arise only between replicas.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use kube::Client;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::review::{DEADLINE, Rejection};
use crate::{
    budget::admit::{self, Denial},
    cluster::{Failure, budget},
    model::{ObjectName, Pod, PodOperation},
    pass::WriteBudget,
};

const MAX_RETRY_MILLIS: u64 = 20;
/// A write for a request with less time left would likely land after its denial, and waste allowance.
const TIME_TO_WRITE: Duration = Duration::from_secs(2);

pub struct Reservation {
    pub pod: Pod,
    pub operation: PodOperation,
    pub deadline: Instant,
}

struct Waiter {
    reservation: Reservation,
    reply: oneshot::Sender<Result<(), Rejection>>,
}

#[derive(Clone)]
pub struct ReservationBatcher {
    client: Client,
    /// A budget has an entry exactly while a task serves it.
    queues: Arc<Mutex<HashMap<ObjectName, Vec<Waiter>>>>,
}

impl ReservationBatcher {
    pub fn new(client: Client) -> Self {
        Self { client, queues: Arc::default() }
    }

    pub async fn reserve(&self, budget: &ObjectName, reservation: Reservation) -> Result<(), Rejection> {
        let (reply, answer) = oneshot::channel();
        match self.queues().entry(budget.clone()) {
            Entry::Occupied(queue) => queue.into_mut().push(Waiter { reservation, reply }),
            Entry::Vacant(queue) => {
                queue.insert(vec![Waiter { reservation, reply }]);
                tokio::spawn(self.clone().run_batches(budget.clone()));
            }
        }
        answer.await.unwrap_or(Err(Rejection::TimedOut))
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<ObjectName, Vec<Waiter>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run_batches(self, budget: ObjectName) {
        let mut batch = Vec::new();
        while self.refill(&budget, &mut batch) {
            match timeout(DEADLINE, self.write_batch(&budget, &mut batch)).await {
                Ok(Ok(results)) => {
                    for (waiter, result) in batch.drain(..).zip(results) {
                        waiter.reply.send(result.map_err(Rejection::from)).ok();
                    }
                }
                Ok(Err(failure)) if failure.is_conflict() => {
                    // `retry` does not fit here, because each new attempt also takes in the requests that arrived since.
                    sleep(Duration::from_millis(fastrand::u64(..MAX_RETRY_MILLIS))).await;
                }
                Ok(Err(failure)) => {
                    let failure = Arc::new(failure);
                    for waiter in batch.drain(..) {
                        waiter.reply.send(Err(failure.clone().into())).ok();
                    }
                }
                Err(_) => batch.clear(),
            }
        }
    }

    /// Moves the queued requests into the batch. If the batch is still empty, removes the budget's queue and returns
    /// false.
    fn refill(&self, budget: &ObjectName, batch: &mut Vec<Waiter>) -> bool {
        let mut queues = self.queues();
        batch.extend(queues.get_mut(budget).map(std::mem::take).unwrap_or_default());
        if batch.is_empty() {
            queues.remove(budget);
        }
        !batch.is_empty()
    }

    /// Drops the requests that are out of time, and returns one result for each of the rest.
    async fn write_batch(
        &self,
        name: &ObjectName,
        batch: &mut Vec<Waiter>,
    ) -> Result<Vec<Result<(), Denial>>, Failure> {
        let found = budget::read(&self.client, name).await?;
        batch.retain(|it| !it.reply.is_closed() && Instant::now() + TIME_TO_WRITE < it.reservation.deadline);
        let Some(mut budget) = found else { return Ok(vec![Ok(()); batch.len()]) };
        let (now, mut is_spent) = (jiff::Timestamp::now().into(), false);
        let reserve = |Waiter { reservation, .. }: &Waiter| {
            if budget.protects(reservation.operation) {
                budget.status = admit::spend(&budget, &reservation.pod, reservation.operation, now)?;
                is_spent = true;
            }
            Ok(())
        };
        let results = batch.iter().map(reserve).collect();
        if is_spent {
            let write = WriteBudget { budget: budget.name, version: budget.version, status: budget.status };
            budget::swap_status(&self.client, &write).await?;
        }
        Ok(results)
    }
}
