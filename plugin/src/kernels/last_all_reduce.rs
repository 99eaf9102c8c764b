//! What NCCL made of a member's latest all-reduce. A server repeats that call thousands of times a second.
//!
//! If nothing will time a repeat, its call says all that there is to know, and NCCL can be spared the later callbacks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ncclscope_journal::{Algorithm, Protocol};

const UNKNOWN: u64 = 0;
const AWAITED: u64 = 1;
/// NCCL gave one no number, as with symmetric kernels. Were we to number a repeat, ranks could come to disagree.
const UNRELIABLE: u64 = 2;
const BYTES_SHIFT: u32 = 16;

/// One of the states above, or its bytes, algorithm and protocol.
#[derive(Default)]
pub(crate) struct LastAllReduce(AtomicU64);

impl LastAllReduce {
    pub(super) fn forget(&self) {
        self.0.store(UNKNOWN, Relaxed);
    }

    /// Notes a call whose operation NCCL should now tell of.
    #[inline(always)]
    pub(crate) fn expect(&self, is_first_of_group: bool) {
        let last = self.0.load(Relaxed);
        let is_unreliable = last == UNRELIABLE || (last == AWAITED && is_first_of_group);
        self.0.store(if is_unreliable { UNRELIABLE } else { AWAITED }, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn note(&self, bytes: u64, algorithm: Algorithm, protocol: Protocol) {
        if self.0.load(Relaxed) != UNRELIABLE {
            let known = bytes << BYTES_SHIFT | (algorithm as u64) << 8 | protocol as u64;
            self.0.store(if bytes == 0 { UNKNOWN } else { known }, Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn method_if_repeated(&self, bytes: u64) -> Option<(Algorithm, Protocol)> {
        let last = self.0.load(Relaxed);
        (bytes > 0 && last >> BYTES_SHIFT == bytes)
            .then(|| (Algorithm::from_code(last >> 8 & 0xff), Protocol::from_code(last & 0xff)))
    }
}
