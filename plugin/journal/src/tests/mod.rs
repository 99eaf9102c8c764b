//! The writer and the reader together. These tests know the layout, so that they can damage it.

mod damage;
mod laps;
mod model;
mod nics;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::{Algorithm, Clock, Context, Function, Process, Protocol, Reader, Record, Writer};

struct Journal {
    writer: Writer,
    context: Context,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Journal {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::create(Some(folder.path()), &Process::default(), Clock::Monotonic).unwrap();
        let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        Self { context: writer.join(1, b"", (0, 2), 2, None), writer, path, _folder: folder }
    }

    /// Appends one record for each number, which it carries as its size.
    fn write(&self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            self.writer.collective(
                self.context,
                (Function::AllReduce, 0),
                number,
                (Algorithm::Ring, Protocol::Ll),
                true,
            );
        }
    }

    fn reader(&self) -> Reader {
        Reader::open(&self.path).unwrap()
    }

    fn file(&self) -> File {
        File::options().read(true).write(true).open(&self.path).unwrap()
    }

    /// Returns what the word was.
    fn overwrite(&self, index: usize, word: u64) -> u64 {
        let (file, mut before) = (self.file(), [0; 8]);
        file.read_exact_at(&mut before, index as u64 * 8).unwrap();
        file.write_all_at(&word.to_ne_bytes(), index as u64 * 8).unwrap();
        u64::from_ne_bytes(before)
    }
}

/// The numbers of the new records, and how many were lost.
fn read(reader: &mut Reader) -> (Vec<u64>, u64) {
    let (mut numbers, mut lost) = (Vec::new(), 0);
    let take = |record| match record {
        Record::Collective { bytes, .. } => numbers.push(bytes),
        Record::Lost(count) => lost += count,
        _ => {}
    };
    reader.drain(take).unwrap();
    (numbers, lost)
}
