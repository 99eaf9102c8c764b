//! Readers that fall behind, threads that come and go, and tables that fill.

use std::sync::Barrier;
use std::thread;

use super::{Journal, read};
use crate::layout::ring::{BLOCK_RECORDS, RECORDS};
use crate::layout::{self, connection, member};
use crate::write::ring::Ring;
use crate::{Context, Record, Route};

const LAP: u64 = RECORDS as u64;

fn route(peer: u32) -> Route {
    Route { peer, channel: 0, sends: true, point_to_point: false }
}

#[test]
fn a_journal_takes_under_6_mib() {
    let journal = Journal::new();
    assert_eq!(journal.file().metadata().unwrap().len(), layout::BYTES as u64);
    const { assert!(layout::BYTES < 6 << 20) };
}

#[test]
fn a_reader_that_keeps_up_gets_each_record_once_lap_after_lap() {
    let journal = Journal::new();
    let (mut reader, mut next) = (journal.reader(), 0);
    for count in [0, 1, 62, 1, 1, 64, 1000, LAP - 200, LAP / 2, LAP / 2] {
        journal.write(next..next + count);
        assert!(read(&mut reader) == ((next..next + count).collect(), 0), "{count} after {next}");
        next += count;
    }
}

#[test]
fn a_reader_that_is_lapped_gets_the_newest_records_and_counts_the_rest() {
    let journal = Journal::new();
    let mut reader = journal.reader();
    journal.write(0..100);
    read(&mut reader);
    let end = 2 * LAP + 7;
    journal.write(100..end);
    let (numbers, lost) = read(&mut reader);
    assert!(numbers.len() as u64 > LAP - BLOCK_RECORDS);
    assert!(numbers.into_iter().eq(100 + lost..end));
}

#[test]
fn a_lap_in_the_middle_of_a_read_is_counted_too() {
    let journal = Journal::new();
    let (mut reader, mut seen, mut lost) = (journal.reader(), 0, 0);
    journal.write(0..1000);
    let lap_at_once = |record| {
        if matches!(record, Record::Collective { bytes: 0, .. }) {
            journal.write(1000..1000 + LAP);
        }
        match record {
            Record::Collective { .. } => seen += 1,
            Record::Lost(count) => lost += count,
            _ => {}
        }
    };
    reader.drain(lap_at_once).unwrap();
    for (numbers, missed) in [read(&mut reader), read(&mut reader)] {
        (seen, lost) = (seen + numbers.len() as u64, lost + missed);
    }
    assert_eq!(seen + lost, 1000 + LAP);
}

#[test]
fn a_thread_that_idles_for_laps_loses_nothing() {
    let journal = Journal::new();
    let mut reader = journal.reader();
    for eighths in [3, 5, 7, 9] {
        journal.write([7]);
        let mut seen = 0;
        for _ in 0..eighths {
            (0..LAP / 8).for_each(|_| journal.writer.append_as(1, layout::kind::SENDING, [1 << 10, 0, 0]));
            let (numbers, lost) = read(&mut reader);
            assert_eq!(lost, 0);
            seen += numbers.len();
        }
        assert_eq!(seen, 1);
    }
}

#[test]
fn running_totals_and_ordinals_hold_when_records_are_lost() {
    let journal = Journal::new();
    let slot = journal.writer.connection(journal.context, route(1)).unwrap();
    for chunk in 0..LAP + 500 {
        journal.writer.send_began(slot, chunk, 10, chunk + 1);
        journal.writer.chunk_ended(slot, chunk, 0, chunk + 2);
    }
    let mut reader = journal.reader();
    let state = reader.connections().unwrap()[0];
    assert_eq!((state.finished, state.bytes), (LAP + 500, 10 * (LAP + 500)));
    let mut last = None;
    reader
        .drain(|record| {
            if let Record::Chunk(chunk) = record {
                last = Some(chunk.ordinal)
            }
        })
        .unwrap();
    assert_eq!(last, Some(LAP as u32 + 499));
}

#[test]
fn more_threads_than_lanes_lose_nothing() {
    const THREADS: u64 = 400;
    let (journal, together) = (Journal::new(), Barrier::new(THREADS as usize));
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let (journal, together) = (&journal, &together);
            scope.spawn(move || {
                for round in 0..2 {
                    journal.write((0..40).map(|index| (thread * 2 + round) * 40 + index));
                    together.wait();
                }
            });
        }
    });
    let (mut numbers, lost) = read(&mut journal.reader());
    numbers.sort_unstable();
    assert!(lost == 0 && numbers.into_iter().eq(0..THREADS * 80));
}

#[test]
fn a_reader_beside_writing_threads_gets_each_threads_records_in_order() {
    const EACH: u64 = 25_000;
    let journal = &Journal::new();
    let (mut reader, mut numbers) = (journal.reader(), Vec::new());
    thread::scope(|scope| {
        let writers =
            [0, 1, 2, 3].map(|thread| scope.spawn(move || journal.write(thread * EACH..(thread + 1) * EACH)));
        while !writers.iter().all(|writer| writer.is_finished()) {
            numbers.extend(read(&mut reader).0);
        }
    });
    numbers.extend(read(&mut reader).0);
    numbers.sort_by_key(|number| number / EACH);
    assert!(numbers.into_iter().eq(0..4 * EACH));
}

#[test]
fn full_tables_drop_and_count_and_take_entries_again_once_there_is_room() {
    let Journal { writer, context, .. } = &Journal::new();
    let peers = 0..connection::COUNT as u32 + 100;
    let refused = peers.filter(|&peer| writer.connection(*context, route(peer)).is_none()).count();
    assert!((100..400).contains(&refused), "{refused}");
    let others: Vec<_> =
        (0..member::COUNT as u64).map(|id| writer.join(id + 2, b"", (0, 2), 2, None)).collect();
    assert_eq!(others.iter().filter(|&&other| other == Context::INERT).count(), 1);
    assert_eq!(writer.load(layout::header::DROPPED), refused as u64 + 1);

    writer.leave(*context);
    let next = writer.join(5000, b"", (0, 2), 2, None);
    assert!((0..4000).all(|peer| writer.connection(next, route(peer)).is_some()));
}
