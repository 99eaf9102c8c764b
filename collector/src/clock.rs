//! The time of day, by a clock that never steps: diagnosis measures agents' clocks against it.

use jiff::Timestamp;
use tokio::time::Instant;

/// It starts from the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct MonotonicClock {
    started_at: Timestamp,
    started: Instant,
}

impl MonotonicClock {
    /// One for all that a process collects.
    pub fn start() -> Self {
        Self { started_at: Timestamp::now(), started: Instant::now() }
    }

    /// The time of day.
    pub fn now(self) -> Timestamp {
        self.started_at + self.started.elapsed()
    }
}
