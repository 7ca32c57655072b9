//! Lets other tasks reach the controller, which only the driver may touch.

use tokio::sync::{mpsc, oneshot};

use crate::{
    controller::{Controller, Input},
    model::Time,
};

const QUEUE: usize = 256;

pub(super) type Query = Box<dyn FnOnce(&mut Controller, Time) + Send>;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Query>);

impl Handle {
    pub(super) fn new() -> (Self, mpsc::Receiver<Query>) {
        let (sender, queries) = mpsc::channel(QUEUE);
        (Self(sender), queries)
    }

    /// Runs `query` on the driver between two passes, so the query must be quick. Returns `None` once the driver has
    /// stopped. The call waits for a driver that has not started yet, so the caller needs a deadline.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Controller, Time) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let query = move |controller: &mut Controller, now| {
            // After a stall most callers have timed out, so their queries are skipped.
            if !reply.is_closed() {
                drop(reply.send(query(controller, now)));
            }
        };
        self.0.send(Box::new(query)).await.ok()?;
        answer.await.ok()
    }

    pub async fn send(&self, input: Input) {
        self.0.send(Box::new(|controller, now| controller.handle(input, now))).await.ok();
    }
}
