//! A rank that makes more chunks than an agent needs.

use std::thread::sleep;
use std::time::Duration;

use ncclscope_journal::{Reader, Record, monotonic_nanos};

use crate::job::{GROUP, Job, P2P, drain, steps};

const MILLISECOND: i64 = 1_000_000;
const WINDOW_RECORDS: u32 = 1024;
/// Of each all-reduce of `traffic`.
const CHUNKS: usize = 32;

/// Returns once it has begun.
fn open_window(reader: &mut Reader) {
    let start = monotonic_nanos() + 200 * MILLISECOND;
    reader.schedule_windows(&[start], WINDOW_RECORDS).unwrap();
    sleep(Duration::from_millis(220));
}

#[test]
fn a_window_has_every_chunk_until_it_is_full_and_then_only_silences_while_totals_stay_whole() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let mut reader = job.reader();
    for window in 1..=2 {
        open_window(&mut reader);
        job.call(&format!("traffic {context} 500"));
        let records = drain(&mut reader);
        let skips = Vec::from_iter(records.iter().filter(|it| matches!(it, Record::ChunksSkipped { .. })));
        let [&Record::ChunksSkipped { from }] = skips[..] else { panic!("{skips:?}") };
        let chunks = steps(&records);
        assert!(
            (500..1100).contains(&chunks.len()) && chunks.iter().all(|it| it.ended <= from),
            "{}",
            chunks.len()
        );
        let ordinals = Vec::from_iter(
            chunks.iter().filter(|it| it.connection == chunks[0].connection).map(|it| it.ordinal),
        );
        assert!(ordinals.windows(2).all(|pair| pair[1] == pair[0] + 1) && ordinals[0] == (window - 1) * 4000);
        let finished: u64 = reader.connections().unwrap().iter().map(|it| it.finished).sum();
        assert_eq!(finished as usize, window as usize * 500 * CHUNKS);
    }

    reader.ask_for_silences(100 * MILLISECOND).unwrap();
    let operation = job.all_reduce(context, 1000);
    let transfer = job.transfer(context, operation, 1, true);
    let chunk = job.step(context, transfer, 0);
    job.state(chunk, 9, 777);
    sleep(Duration::from_millis(200));
    job.stop(chunk);
    let is_the_stall = |record: &Record| matches!(record, Record::Silence(it) if it.from <= it.began + MILLISECOND && it.until - it.began > 190 * MILLISECOND);
    assert!(drain(&mut reader).iter().any(is_the_stall));
}

#[test]
fn a_later_chunk_of_a_message_that_nccl_calls_empty_is_as_large_as_the_first() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    for sizes in [&[4096, 0, 100][..], &[0]] {
        let launch = job.start(context, GROUP, 0, "");
        let message = job.start(context, P2P, launch, "Recv 1 8292 ncclInt8");
        let transfer = job.transfer(context, message, 1, false);
        for (number, &size) in (0..).zip(sizes) {
            let chunk = job.step(context, transfer, number);
            job.state(chunk, 10, 1);
            job.state(chunk, 11, size);
        }
    }
    assert_eq!(Vec::from_iter(steps(&job.records()).iter().map(|it| it.bytes)), [4096, 4096, 100, 0]);
}
