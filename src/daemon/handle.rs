//! How other tasks read the controller, which only the driver may touch.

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

    /// Runs `question` on the driver, between its passes, so it must be quick. `None` once the
    /// driver has stopped. It waits for a driver that has yet to start: give it a deadline.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Controller, Time) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let query = move |controller: &mut Controller, now| {
            // After a stall, nobody waits for most of the queue any more.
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
