//! NCCL's mask: the one word, for the whole process, that says which events are wanted.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};

use crate::event::kind;

pub(crate) const KERNELS: i32 = kind::KERNEL_CH as i32;

/// It only ever narrows.
pub(crate) struct Mask {
    /// Null, or NCCL's own word.
    nccls: AtomicPtr<AtomicI32>,
    wanted: AtomicI32,
    is_pinned: AtomicBool,
}

impl Mask {
    pub(crate) fn new(events: u64) -> Self {
        Self { nccls: AtomicPtr::default(), wanted: (events as i32).into(), is_pinned: false.into() }
    }

    /// # Safety
    /// `nccls` is null, or valid for as long as callbacks come.
    pub(crate) unsafe fn attach(&self, nccls: *mut i32, more: u64) {
        self.nccls.store(nccls.cast(), Relaxed);
        self.wanted.fetch_or(more as i32, SeqCst);
    }

    pub(crate) fn wanted(&self) -> i32 {
        self.wanted.load(SeqCst)
    }

    /// What NCCL's word says, which its RAS service can change.
    #[inline(always)]
    pub(crate) fn actual(&self) -> Option<i32> {
        self.nccls().map(|word| word.load(Relaxed))
    }

    pub(crate) fn is_overridden(&self) -> bool {
        self.actual().is_some_and(|actual| self.wanted() & !actual != 0)
    }

    /// Keeps kernel events for good, if they are asked for now, because a graph may have them. Up to NCCL 2.30, a
    /// later graph without them would put its count of kernels ahead of the GPU's. It would then wait for ever for
    /// the first graph's events, and never destroy the communicator.
    pub(crate) fn pin(&self) {
        self.is_pinned.store(true, SeqCst);
    }

    pub(crate) fn unpin(&self) {
        self.is_pinned.store(false, SeqCst);
    }

    /// Takes kinds of event out, as far as that is safe, and returns what is left.
    pub(crate) fn remove(&self, kinds: i32) -> i32 {
        let kept = if self.is_pinned.load(SeqCst) { !kinds | KERNELS } else { !kinds };
        self.wanted.fetch_and(kept, SeqCst);
        self.publish()
    }

    /// Another thread may narrow it meanwhile, and the narrower must be stored last.
    pub(crate) fn publish(&self) -> i32 {
        loop {
            let wanted = self.wanted();
            self.nccls().into_iter().for_each(|word| word.store(wanted, SeqCst));
            if wanted == self.wanted() {
                return wanted;
            }
        }
    }

    #[inline(always)]
    fn nccls(&self) -> Option<&AtomicI32> {
        // SAFETY: see `attach`. NCCL lets a plugin store to its mask at any time.
        unsafe { self.nccls.load(Relaxed).as_ref() }
    }
}
