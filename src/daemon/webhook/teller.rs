//! Spends from budgets by compare-and-swap.
//!
//! The requests that wait for one budget share a read and a write, so a rush costs a few round
//! trips however large it is, and only replicas race each other.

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

use super::judge::{DEADLINE, Refused};
use crate::{
    budget::{admit, admit::Denial},
    cluster::{budget, budget::Failure},
    model::{ObjectName, Pod, PodOperation},
    pass::WriteBudget,
};

const MAX_RETRY_MILLIS: u64 = 20;
/// A write for a request with less time left would likely land after its denial, and waste allowance.
const TIME_TO_WRITE: Duration = Duration::from_secs(2);

pub struct Claim {
    pub pod: Pod,
    pub operation: PodOperation,
    pub deadline: Instant,
}

struct Waiting {
    claim: Claim,
    reply: oneshot::Sender<Result<(), Refused>>,
}

#[derive(Clone)]
pub struct Teller {
    client: Client,
    /// A budget has an entry exactly while a task serves it.
    queues: Arc<Mutex<HashMap<ObjectName, Vec<Waiting>>>>,
}

impl Teller {
    pub fn new(client: Client) -> Self {
        Self { client, queues: Arc::default() }
    }

    pub async fn spend(&self, budget: &ObjectName, claim: Claim) -> Result<(), Refused> {
        let (reply, answer) = oneshot::channel();
        match self.queues().entry(budget.clone()) {
            Entry::Occupied(queue) => queue.into_mut().push(Waiting { claim, reply }),
            Entry::Vacant(queue) => {
                queue.insert(vec![Waiting { claim, reply }]);
                tokio::spawn(self.clone().serve(budget.clone()));
            }
        }
        answer.await.unwrap_or(Err(Refused::Late))
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<ObjectName, Vec<Waiting>>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self, budget: ObjectName) {
        let mut batch = Vec::new();
        while self.refill(&budget, &mut batch) {
            match timeout(DEADLINE, self.swap(&budget, &mut batch)).await {
                Ok(Ok(rulings)) => {
                    for (waiting, ruling) in batch.drain(..).zip(rulings) {
                        waiting.reply.send(ruling.map_err(Refused::from)).ok();
                    }
                }
                Ok(Err(failure)) if failure.code() == Some(409) => {
                    sleep(Duration::from_millis(fastrand::u64(..MAX_RETRY_MILLIS))).await;
                }
                Ok(Err(failure)) => {
                    let failure = Arc::new(failure);
                    for waiting in batch.drain(..) {
                        waiting.reply.send(Err(failure.clone().into())).ok();
                    }
                }
                Err(_) => batch.clear(),
            }
        }
    }

    /// Adds the newcomers to the batch. With nobody left to serve, it gives the budget up.
    fn refill(&self, budget: &ObjectName, batch: &mut Vec<Waiting>) -> bool {
        let mut queues = self.queues();
        batch.extend(queues.get_mut(budget).map(std::mem::take).unwrap_or_default());
        if batch.is_empty() {
            queues.remove(budget);
        }
        !batch.is_empty()
    }

    /// One ruling for each request that stays in the batch.
    async fn swap(&self, name: &ObjectName, batch: &mut Vec<Waiting>) -> Result<Vec<Result<(), Denial>>, Failure> {
        let found = budget::read(&self.client, name).await?;
        batch.retain(|it| !it.reply.is_closed() && Instant::now() + TIME_TO_WRITE < it.claim.deadline);
        let Some(mut budget) = found else { return Ok(vec![Ok(()); batch.len()]) };
        let (now, mut is_spent) = (jiff::Timestamp::now().into(), false);
        let rule = |Waiting { claim, .. }: &Waiting| {
            if budget.protects(claim.operation) {
                budget.status = admit::spend(&budget, &claim.pod, claim.operation, now)?;
                is_spent = true;
            }
            Ok(())
        };
        let rulings = batch.iter().map(rule).collect();
        if is_spent {
            let write = WriteBudget { budget: budget.name, version: budget.version, status: budget.status };
            budget::swap_status(&self.client, &write).await?;
        }
        Ok(rulings)
    }
}
