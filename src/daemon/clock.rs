//! The core's time: the wall clock at start plus monotonic time since, so it never goes backwards.

use tokio::time::Instant;

use crate::model::Time;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    wall: Time,
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { wall: jiff::Timestamp::now().into(), started: Instant::now() }
    }

    pub fn now(self) -> Time {
        self.time_of(Instant::now())
    }

    pub fn time_of(self, instant: Instant) -> Time {
        self.wall + instant.saturating_duration_since(self.started)
    }

    pub fn instant_of(self, time: Time) -> Instant {
        self.started + time.since(self.wall)
    }
}
