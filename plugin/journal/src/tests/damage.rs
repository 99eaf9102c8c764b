//! Journals that are torn, garbled, or something else altogether.

use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Journal, read};
use crate::layout::ring::{RECORD_WORDS, START};
use crate::layout::{header, lane};
use crate::{Gpu, OpenError, Reader, Record};

#[test]
fn a_record_still_being_written_is_read_later_wherever_it_is_in_its_block() {
    for last in [0, 1, 62, 63, 64] {
        let journal = Journal::new();
        let mut reader = journal.reader();
        journal.write(0..last);
        read(&mut reader);
        journal.write([last]);
        let seal = START + last as usize * RECORD_WORDS + 3;
        let whole = journal.overwrite(seal, 0);
        (0..3).for_each(|_| assert_eq!(read(&mut reader), (vec![], 0)));
        journal.overwrite(seal, whole);
        assert_eq!(read(&mut reader), (vec![last], 0));
    }
}

#[test]
fn a_garbled_record_costs_only_itself_even_on_the_last_read() {
    let journal = Journal::new();
    journal.write(0..100);
    for (number, word) in [(0, 0), (30, 1), (31, 2), (70, 3)] {
        journal.overwrite(START + number * RECORD_WORDS + word, 12345);
    }
    let whole = (0..100).filter(|number| ![0, 30, 31, 70].contains(number)).collect();
    assert_eq!(read(&mut journal.reader()), (whole, 4));
}

#[test]
fn other_files_are_refused_with_the_reason() {
    let journal = Journal::new();
    let (link, pipe) = (journal.path.with_file_name("link"), journal.path.with_file_name("pipe"));
    std::os::unix::fs::symlink(&journal.path, &link).unwrap();
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for path in [&link, &pipe, journal.path.parent().unwrap()] {
        assert!(matches!(Reader::open(path), Err(OpenError::Unreadable(_))), "{path:?}");
    }
    journal.overwrite(header::VERSION, 2);
    assert!(matches!(Reader::open(&journal.path), Err(OpenError::Version(2))));
    journal.overwrite(header::MAGIC, 0);
    assert!(matches!(Reader::open(&journal.path), Err(OpenError::NotAJournal)));
}

#[test]
fn long_names_that_start_alike_stay_apart() {
    let (journal, mut names) = (Journal::new(), Vec::new());
    for id in [2, 3] {
        journal.writer.join(id, format!("{}{id}", "x".repeat(252)).as_bytes(), (0, 2), 2, None);
    }
    let note = |record| {
        if let Record::Joined(communicator) = record {
            names.push(communicator.name);
        }
    };
    journal.reader().drain(note).unwrap();
    assert!(matches!(&names[..], [.., a, b] if a != b && a.starts_with("xxx") && a.len() == 56), "{names:?}");
}

#[test]
fn text_cannot_steer_a_terminal_or_a_path() {
    let journal = Journal::new();
    let gpu = Gpu { bus_id: "../../0:0".into(), uuid: "GPU-0".into() };
    journal.writer.join(2, b"a\x1b[2J\xff\n", (0, 2), 2, Some(&gpu));
    let mut last = None;
    journal.reader().drain(|record| last = Some(record)).unwrap();
    let Some(Record::Joined(communicator)) = last else { panic!("{last:?}") };
    assert_eq!((&*communicator.name, communicator.gpu), ("a\u{fffd}[2J\u{fffd}\u{fffd}", None));
}

fn config() -> ProptestConfig {
    let given = ProptestConfig::default();
    let rng_seed = if given.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { given.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..given }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_damage_makes_the_reader_invent_a_record(
        damage in vec(
            (
                prop_oneof![2..=header::NEXT_BLOCK, lane::START..lane::START + lane::COUNT * lane::WORDS, START..START + 800],
                prop_oneof![any::<u64>(), 0..300u64, Just(u64::MAX)],
            ),
            1..12,
        ),
    ) {
        let journal = Journal::new();
        let mut reader = journal.reader();
        journal.write(1000..1100);
        read(&mut reader);
        journal.write(1100..1200);
        damage.into_iter().for_each(|(index, word)| _ = journal.overwrite(index, word));
        for reader in [&mut reader, &mut journal.reader()] {
            journal.write(1200..1300);
            prop_assert!(read(reader).0.iter().all(|number| (1000..1300).contains(number)));
        }
    }
}
