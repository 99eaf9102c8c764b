//! The plugin's side. Apart from making the journal and its members, nothing here allocates, waits
//! or enters the kernel. Every access is atomic and in bounds, so misuse can only garble data.

mod calls;
mod connections;
mod mapping;
mod members;
mod operations;
mod rescue;
pub(crate) mod ring;
mod sampling;
mod vitals;

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::layout::{self, header};
use crate::{Clock, INSPECTION_EXTENSION, Process};
use mapping::Mapping;
pub(crate) use mapping::lock;

/// Writes one process's journal, from any number of threads.
pub struct Writer {
    mapping: Mapping,
}

/// A journal's memory, where all writing is done. A reference to it is the address of the first word, so
/// a callback that holds one has no pointer to follow.
#[repr(transparent)]
pub struct Pages([AtomicU64; layout::WORDS]);

impl Deref for Writer {
    type Target = Pages;

    #[inline(always)]
    fn deref(&self) -> &Pages {
        self.mapping.pages()
    }
}

impl Writer {
    /// Makes a journal in `folder` or, given none, in memory that goes with the process.
    /// Times given to the writer must be ticks of `clock`.
    pub fn create(folder: Option<&Path>, process: &Process, clock: Clock) -> io::Result<Self> {
        let writer = Self { mapping: Mapping::create(folder)? };
        let anchor = clock.anchor();
        writer.set(header::MAGIC, layout::MAGIC);
        writer.set(header::VERSION, layout::VERSION);
        writer.set(header::PID, process.pid.into());
        writer.set(header::COUNTS_CYCLES, (clock == Clock::Cycles).into());
        writer.set(header::ANCHOR_TICKS, anchor.ticks);
        writer.set(header::ANCHOR_NANOS, anchor.nanos as u64);
        writer.set(header::JOB_RANK, process.job_rank.map_or(0, |rank| u64::from(rank) + 1));
        writer.set(header::USES_RDMA, process.uses_rdma.into());
        writer.set(header::NCCL_VERSION, process.nccl_version.unwrap_or(0).into());
        writer.set(header::BLOCK_LIMIT, u64::MAX);
        writer.set_text(header::NODE, header::NODE_WORDS, process.node.as_bytes());
        writer.set_text(header::SETUP, header::SETUP_WORDS, process.setup.as_bytes());
        for number in process.verbs_devices.iter().map(|&number| number as usize) {
            if number / 64 < header::VERBS_DEVICES_WORDS {
                writer.word(header::VERBS_DEVICES + number / 64).fetch_or(1 << (number % 64), Relaxed);
            }
        }
        if process.hca_list.len() <= header::HCA_LIST_WORDS * layout::WORD_BYTES {
            writer.set_text(header::HCA_LIST, header::HCA_LIST_WORDS, process.hca_list.as_bytes());
        }
        writer.mapping.publish()?;
        Ok(writer)
    }

    /// Where the reader looks for what an inspection found.
    pub fn inspection_path(&self) -> Option<PathBuf> {
        Some(self.mapping.draft_path()?.with_extension(INSPECTION_EXTENSION))
    }
}

impl Pages {
    /// Tells the reader that the plugin failed and has stopped recording.
    pub fn count_panic(&self) {
        self.word(header::PANICS).fetch_add(1, Relaxed);
    }

    /// Whether a reader has asked for recording to stop.
    #[inline(always)]
    pub fn is_switched_off(&self) -> bool {
        self.get(header::SWITCHED_OFF) != 0
    }

    #[cold]
    fn count_dropped(&self) {
        self.word(header::DROPPED).fetch_add(1, Relaxed);
    }

    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.0[index]
    }

    #[inline(always)]
    fn get(&self, index: usize) -> u64 {
        self.word(index).load(Relaxed)
    }

    #[inline(always)]
    fn set(&self, index: usize, value: u64) {
        self.word(index).store(value, Relaxed);
    }

    /// For words that one thread owns, where a locked instruction would be wasted. Returns the old value.
    #[inline(always)]
    fn add(&self, index: usize, amount: u64) -> u64 {
        let before = self.get(index);
        self.set(index, before.wrapping_add(amount));
        before
    }

    /// Cut to fit, and padded with zeros.
    fn set_text(&self, first: usize, words: usize, text: &[u8]) {
        let mut bytes = text.iter().copied();
        for index in first..first + words {
            self.set(index, u64::from_ne_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0))));
        }
    }
}
