//! One tenant's share of memory and threads. Its jobs wait for each other when it is used up, and nobody else does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::block_in_place;

use crate::COUNTERS;

/// Of replies that have been read and not yet taken in.
const REPLY_BYTES: usize = 32 << 20;
/// A reply up to this size is not worth counting, or a thread.
const SMALL_REPLY: usize = 8 << 10;
/// That do long work at one time.
const THREADS: usize = 2;

pub(crate) struct Limits {
    bytes: Arc<Semaphore>,
    threads: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: Semaphore::new(REPLY_BYTES).into(), threads: Semaphore::new(THREADS) }
    }
}

impl Limits {
    /// Waits until a reply of this size may be read. A small one gets `None`, at once.
    pub(crate) async fn room_for(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = u32::try_from(bytes).ok().filter(|_| bytes > SMALL_REPLY)?;
        self.bytes.clone().acquire_many_owned(bytes).await.ok()
    }

    /// Long work leaves the threads that other tasks share. For short work, leaving would cost more than it does.
    pub(crate) async fn diagnose<T>(&self, is_long: bool, work: impl FnOnce() -> T) -> T {
        let timed = || {
            let began = Instant::now();
            let outcome = work();
            COUNTERS.diagnosis_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
            outcome
        };
        if !is_long {
            return timed();
        }
        let _thread = self.threads.acquire().await;
        block_in_place(timed)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_replies_wait_for_room_in_their_own_tenant_alone() {
        let (greedy, modest) = (Limits::default(), Limits::default());
        let all = greedy.room_for(REPLY_BYTES).await;
        assert!(greedy.room_for(SMALL_REPLY + 1).now_or_never().is_none());
        assert!(greedy.room_for(SMALL_REPLY).now_or_never().is_some());
        assert!(modest.room_for(REPLY_BYTES).now_or_never().is_some());
        drop(all);
        assert!(greedy.room_for(REPLY_BYTES).now_or_never().is_some());
    }
}
