//! What the callbacks cannot tell: that the process runs, that NCCL's proxy threads do, and how the process ended.
//!
//! A proxy thread ends in silence at a peer's crash, an abort or a revoke, and leaves its transfers open.

use std::sync::atomic::Ordering::Release;

use super::Pages;
use super::members::{first_word, is_real};
use crate::layout::{header, member};
use crate::{Context, Omission, monotonic_nanos};

impl Pages {
    /// Whether the process is in any communicator.
    pub fn has_members(&self) -> bool {
        self.live_members().next().is_some()
    }

    /// Says that the process runs now, and tells of proxy threads that have ended. It makes system calls.
    pub fn write_heartbeat(&self) {
        self.set(header::HEARTBEAT, monotonic_nanos() as u64);
        for first in self.live_members() {
            let clock = self.get(first + member::PROXY_CLOCK);
            if clock != 0 && self.get(first + member::PROXY_STOPPED) == 0 && has_ended(clock as _) {
                self.set(first + member::PROXY_STOPPED, 1);
                self.word(header::MEMBER_CHANGES).fetch_add(1, Release);
            }
        }
    }

    /// Adds to the time for which the process has been kept from running. Call it before the heartbeat.
    pub fn write_hold_up(&self, nanos: u64) {
        self.word(header::HELD_UP).fetch_add(nanos, Release);
    }

    /// The ids of the threads that move the communicators' data.
    pub fn proxy_threads(&self) -> impl Iterator<Item = i32> {
        let clocks =
            self.live_members().map(|first| self.get(first + member::PROXY_CLOCK) as libc::clockid_t);
        // Linux makes a thread's clock from its id in this way.
        clocks.filter(|&clock| clock != 0).map(|clock| !(clock >> 3))
    }

    /// Says that the process has just read or written in bulk.
    pub fn write_io(&self) {
        self.set(header::LAST_IO, monotonic_nanos() as u64);
    }

    /// It changes each time that a reader asks for an inspection.
    pub fn inspection_request(&self) -> u64 {
        self.get(header::INSPECTION)
    }

    /// Says that no more heartbeats are to be expected.
    pub fn end_heartbeats(&self) {
        self.set(header::HEARTBEAT, 0);
    }

    /// Notes the status that the process is exiting with.
    pub fn write_exit_status(&self, status: u8) {
        self.set(header::EXIT_STATUS, u64::from(status) + 1);
    }

    /// Notes that some events are not asked for from now on.
    pub fn write_omission(&self, omission: Omission) {
        self.write_omissions(omission as u64);
    }

    /// Likewise, with a bit for each.
    pub fn write_omissions(&self, omissions: u64) {
        self.word(header::OMISSIONS).fetch_or(omissions, Release);
    }

    /// Notes that this thread moves a member's data. A thread's CPU clock names it without a system call.
    pub(super) fn note_proxy_thread(&self, context: Context) {
        let mut clock = 0;
        // SAFETY: the thread is this one, and the pointer is to a live id.
        if self.owns(context) && unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0
        {
            self.set(first_word(context.slot()) + member::PROXY_CLOCK, clock as u64);
        }
    }

    fn live_members(&self) -> impl Iterator<Item = usize> {
        (0..member::COUNT).map(first_word).filter(|first| is_real(Context(self.get(first + member::LIVE))))
    }
}

/// A thread's clock ends with it. This thread's own must work, or the kernel has no such clocks.
fn has_ended(thread_clock: libc::clockid_t) -> bool {
    let (mut own, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each pointer is to a live value, and any clock may be asked for.
    unsafe {
        libc::clock_gettime(thread_clock, &mut time) != 0
            && libc::pthread_getcpuclockid(libc::pthread_self(), &mut own) == 0
            && libc::clock_gettime(own, &mut time) == 0
    }
}
