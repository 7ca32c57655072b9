//! What ends a drain early.

use std::{io, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep_until},
};

use super::progress::Ending;

pub struct Stop {
    deadline: Instant,
    signals: [Signal; 3],
}

impl Stop {
    /// From here on Ctrl-C, a kill or a lost SSH connection no longer ends the process by itself.
    pub fn listen(deadline: Instant) -> io::Result<Self> {
        let signals =
            [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
        Ok(Self { deadline, signals })
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.duration_since(Instant::now())
    }

    pub async fn requested(&mut self) -> Ending {
        let signals = self.signals.iter_mut().map(|signal| Box::pin(signal.recv()));
        tokio::select! {
            () = sleep_until(self.deadline) => Ending::TimedOut,
            _ = futures::future::select_all(signals) => Ending::Interrupted,
        }
    }
}
