//! The ring's own code, on a ring small enough for loom to try its interleavings and weak orderings.
//! `LOOM_MAX_PREEMPTIONS` searches further.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;

use crate::layout::ring::{RECORD_WORDS, START, Size};
use crate::layout::{header, lane};
use crate::read::ring::{RingCursor, WordSource};
use crate::write::ring::Ring;

/// One lane, and blocks of two records. A record has only its first word and its seal: the rest are 0.
struct Model<const BLOCKS: u64>(BTreeMap<usize, AtomicU64>);

impl<const BLOCKS: u64> Size for Model<BLOCKS> {
    const LANES: usize = 1;
    const BLOCKS: u64 = BLOCKS;
    const BLOCK_RECORDS: u64 = 2;
}

impl<const BLOCKS: u64> Ring for Model<BLOCKS> {
    fn load(&self, index: usize) -> u64 {
        self.0.get(&index).map_or(0, |word| word.load(Relaxed))
    }

    fn store(&self, index: usize, value: u64, order: Ordering) {
        self.0.get(&index).into_iter().for_each(|word| word.store(value, order));
    }

    fn take_block(&self) -> u64 {
        let block = self.0[&header::NEXT_BLOCK].fetch_add(1, Relaxed);
        fence(Release);
        block
    }
}

impl<const BLOCKS: u64> WordSource for Model<BLOCKS> {
    fn read(&self, first: usize, words: &mut [u64]) -> io::Result<()> {
        words.iter_mut().zip(first..).for_each(|(word, index)| *word = self.load(index));
        fence(Acquire);
        Ok(())
    }
}

impl<const BLOCKS: u64> Model<BLOCKS> {
    fn new() -> Arc<Self> {
        let records = (0..BLOCKS as usize * 2)
            .flat_map(|record| [0, 3].map(|word| START + record * RECORD_WORDS + word));
        let words = records.chain([header::NEXT_BLOCK, lane::START + lane::OWNER, lane::START + lane::NEXT]);
        Arc::new(Self(words.map(|index| (index, AtomicU64::new(0))).collect()))
    }

    fn write(&self, thread: u64, numbers: &[u64]) {
        numbers.iter().for_each(|&number| self.append_as(thread, 1, [number, 0, 0]));
    }

    fn write_beside(self: &Arc<Self>, thread: u64, numbers: &'static [u64]) -> thread::JoinHandle<()> {
        let ring = self.clone();
        thread::spawn(move || ring.write(thread, numbers))
    }
}

#[derive(Default)]
struct Follower {
    cursor: RingCursor,
    numbers: Vec<u64>,
    lost: u64,
}

impl Follower {
    fn read(&mut self, ring: &impl WordSource) {
        self.lost += self.cursor.advance(ring, |record| self.numbers.push(record.payload[0])).unwrap();
    }
}

fn check(model: fn()) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(2);
    // The reader's buffers do not fit the stack of loom's first thread.
    checker.check(move || thread::Builder::new().stack_size(1 << 15).spawn(model).unwrap().join().unwrap());
}

#[test]
fn a_reader_beside_a_writer_gets_every_record_once_and_in_order() {
    check(|| {
        let (ring, mut follower) = (Model::<8>::new(), Follower::default());
        ring.write(1, &[1]);
        follower.read(&*ring);
        let writer = ring.write_beside(1, &[2, 3, 4]);
        follower.read(&*ring);
        writer.join().unwrap();
        follower.read(&*ring);
        assert_eq!((follower.numbers, follower.lost), (vec![1, 2, 3, 4], 0));
    });
}

#[test]
fn two_threads_that_take_one_lane_from_each_other_never_share_a_position() {
    check(|| {
        let (ring, mut follower) = (Model::<8>::new(), Follower::default());
        ring.write(1, &[1]);
        let rival = ring.write_beside(2, &[4, 5]);
        ring.write(1, &[2, 3]);
        rival.join().unwrap();
        follower.read(&*ring);
        follower.numbers.sort_unstable();
        assert_eq!((follower.numbers, follower.lost), (vec![1, 2, 3, 4, 5], 0));
    });
}

#[test]
fn a_reader_that_is_lapped_in_mid_read_believes_no_torn_record_and_counts_what_it_missed() {
    check(|| {
        let (ring, mut follower) = (Model::<4>::new(), Follower::default());
        ring.write(1, &[1]);
        follower.read(&*ring);
        ring.write(1, &[2, 3, 4, 5, 6, 7, 8]);
        let writer = ring.write_beside(1, &[9, 10, 11]);
        follower.read(&*ring);
        writer.join().unwrap();
        follower.read(&*ring);
        assert!(follower.numbers.is_sorted_by(|a, b| a < b), "{:?}", follower.numbers);
        assert_eq!(follower.numbers.len() as u64 + follower.lost, 11, "{:?}", follower.numbers);
    });
}
