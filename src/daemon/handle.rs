//! How other tasks read the controller, which only the driver may touch.

use tokio::sync::{mpsc, oneshot};

use crate::{controller::Controller, model::Time};

const QUEUE: usize = 256;

pub(super) type Question = Box<dyn FnOnce(&Controller, Time) + Send>;

#[derive(Clone)]
pub struct Handle(mpsc::Sender<Question>);

impl Handle {
    pub(super) fn new() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(QUEUE);
        (Self(sender), questions)
    }

    /// Runs `question` on the driver, between its passes, so it must be quick. `None` once the
    /// driver has stopped. It waits for a driver that has yet to start: give it a deadline.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Controller, Time) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let question = move |controller: &Controller, now| {
            // After a stall, nobody waits for most of the queue any more.
            if !reply.is_closed() {
                drop(reply.send(question(controller, now)));
            }
        };
        self.0.send(Box::new(question)).await.ok()?;
        answer.await.ok()
    }
}
