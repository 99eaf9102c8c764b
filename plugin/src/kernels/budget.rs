//! What a communicator's kernel events may cost the job: its time, and its room in /dev/shm.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// NCCL spends some 4 µs of the calling thread on an operation's kernel events. From this size on, the GPU's work
/// hides that.
pub(super) const SMALL_BYTES: u64 = 4 << 20;
/// That is 0.4% of the time.
const MAX_SMALL_CALLS_A_SECOND: u32 = 1000;
/// For bursts, as at start-up: 32 ms in all.
const MAX_EXCESS_CALLS: u32 = 8000;

/// Up to 2.30, NCCL takes this much of /dev/shm at a rank's first operation with kernel events, and crashes if it cannot.
const BYTES_OF_A_RANK: i64 = 34 << 20;
/// For the job's own use, as by its data loaders.
const RESERVED_BYTES: i64 = 384 << 20;
/// Where kernel events could never be given up, so that no number of communicators is likely to fill it.
const AMPLE_BYTES: i64 = 8 << 30;

/// By how many calls a communicator is over its budget after one more second, or `None` if by too many.
/// An idle second earns nothing, or a server would pay for each request that follows one.
pub(super) fn excess_after(excess: u32, small_calls: u32) -> Option<u32> {
    let allowed = if small_calls == 0 { 0 } else { MAX_SMALL_CALLS_A_SECOND };
    Some(excess.saturating_add(small_calls).saturating_sub(allowed)).filter(|&it| it <= MAX_EXCESS_CALLS)
}

/// The bytes of /dev/shm that kernel events may still take. The node's other processes are taken to do as this one does.
pub(super) struct Room(AtomicI64);

impl Room {
    pub(super) fn unlimited() -> Self {
        Self((i64::MAX / 2).into())
    }

    pub(super) fn note_free(&self, bytes: u64) {
        self.0.fetch_min(bytes.min(1 << 60) as i64 - RESERVED_BYTES, Relaxed);
    }

    pub(super) fn is_ample(&self) -> bool {
        self.0.load(Relaxed) + RESERVED_BYTES >= AMPLE_BYTES
    }

    pub(super) fn fits(&self, ranks: u32) -> bool {
        self.0.load(Relaxed) >= bytes(ranks)
    }

    pub(super) fn claim(&self, ranks: u32) -> bool {
        let less = |room: i64| Some(room - bytes(ranks)).filter(|&left| left >= 0);
        self.0.fetch_update(Relaxed, Relaxed, less).is_ok()
    }

    pub(super) fn release(&self, ranks: u32) {
        self.0.fetch_add(bytes(ranks), Relaxed);
    }
}

fn bytes(ranks: u32) -> i64 {
    i64::from(ranks) * BYTES_OF_A_RANK
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which these calls a second, over and over, exceed the budget.
    fn exceeded_in(calls: &[u32]) -> Option<usize> {
        let mut excess = Some(0);
        calls.iter().cycle().take(10_000).position(|&calls| {
            excess = excess_after(excess.unwrap(), calls);
            excess.is_none()
        })
    }

    #[test]
    fn a_server_exceeds_the_budget_however_seldom_it_is_asked_and_a_training_jobs_bursts_do_not() {
        assert_eq!(exceeded_in(&[50_000]), Some(0));
        assert_eq!(exceeded_in(&[4000]), Some(2));
        assert_eq!(exceeded_in(&[&[4000][..], &[0; 99]].concat()), Some(200));
        assert_eq!(exceeded_in(&[1000]), None);
        assert_eq!(exceeded_in(&[&[8000][..], &[20; 9]].concat()), None);
    }
}
