//! What the jobs of one tenant are collected with.

use std::sync::atomic::AtomicU64;

use crate::MonotonicClock;
use crate::limits::Limits;

/// Of all the collectors in this process.
pub static COUNTERS: Counters = Counters {
    answers: AtomicU64::new(0),
    missed_answers: AtomicU64::new(0),
    diagnosis_nanos: AtomicU64::new(0),
};

/// Totals, for metrics.
pub struct Counters {
    /// Requests that agents answered.
    pub answers: AtomicU64,
    /// Requests that failed.
    pub missed_answers: AtomicU64,
    /// Time spent in diagnosis.
    pub diagnosis_nanos: AtomicU64,
}

type Prover = dyn Fn(&str, &str) -> anyhow::Result<String> + Send + Sync;

/// Jobs that share one also share its limits of memory and threads.
pub struct CollectorContext {
    pub(crate) clock: MonotonicClock,
    pub(crate) prove: Box<Prover>,
    pub(crate) limits: Limits,
}

impl CollectorContext {
    /// Given an agent's id and its challenge, `prove` returns the `Authorization` that answers it.
    pub fn new(
        clock: MonotonicClock,
        prove: impl Fn(&str, &str) -> anyhow::Result<String> + Send + Sync + 'static,
    ) -> Self {
        Self { clock, prove: Box::new(prove), limits: Limits::default() }
    }

    /// For connections whose ends have already proved themselves to each other.
    pub fn without_proofs(clock: MonotonicClock) -> Self {
        Self::new(clock, |_, _| anyhow::bail!("this collector has no key"))
    }
}
