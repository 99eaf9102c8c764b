//! What the collector tells diagnosis.

use std::time::Duration;

use crate::{MILLISECOND, Nanos};

/// How often a collector should make a round.
pub const COLLECT_EVERY: Duration = Duration::from_millis(500);
/// The default share of the rate that it should have, below which a link is slow.
pub const SLOW_BELOW_PERCENT: u8 = 80;
/// An event this old is in its agent's reply, and so is the other end of a transfer.
pub(crate) const SETTLING: Nanos = 150 * MILLISECOND;

/// When something counts as a fault. Build it with `..Settings::default()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How long a link must stay slow.
    pub slow_for: Duration,
    /// A link is slow below this share of the rate that it should have.
    pub slow_below_percent: u8,
    /// Whether to look for hangs, stalled links and crashes.
    pub stalls: bool,
    /// How long ranks must wait with nothing moving.
    pub stall_after: Duration,
    /// Whether to look for stragglers.
    pub stragglers: bool,
    /// How long a rank must stay late.
    pub late_for: Duration,
    /// A rank is late by this share of a training step.
    pub late_by_percent: u8,
    /// Whether to look for slowdowns of the whole job.
    pub slowdowns: bool,
    /// Whether the job is meant to end, and so is never idle as a server is.
    pub runs_to_completion: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            slow_for: Duration::from_secs(10),
            slow_below_percent: SLOW_BELOW_PERCENT,
            stall_after: Duration::from_secs(60),
            stalls: true,
            stragglers: true,
            late_for: Duration::from_secs(10),
            late_by_percent: 5,
            slowdowns: true,
            runs_to_completion: false,
        }
    }
}

pub(crate) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().min(1 << 60) as Nanos
}
