//! Finds files, and turns them into plain lines of text.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Import, parse};
use crate::words::printable;

/// The path that means standard input.
pub const STANDARD_INPUT: &str = "-";

const MOST_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 1_000_000;
const LONGEST_LINE: usize = 4096;
/// gzip, xz, zstd, bzip2 and zip.
const PACKED: [&[u8]; 5] = [b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04"];

/// A path that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", printable(&.path.to_string_lossy()), printable(.why))]
pub struct ImportError {
    path: PathBuf,
    why: String,
}

pub(super) fn read_all(paths: &[PathBuf]) -> Result<Import, ImportError> {
    let runs_in = |path: &Path| {
        let runs = text(path).and_then(|text| parse(&printable(&path.to_string_lossy()), &text));
        let nothing = || "it is neither a log of nccl-tests nor the output of NetPIPE".to_owned();
        let runs = runs.and_then(|runs| if runs.is_empty() { Err(nothing()) } else { Ok(runs) });
        runs.map_err(|why| ImportError { path: path.to_owned(), why })
    };
    let (mut import, mut seen) = (Import::default(), BTreeSet::new());
    // A file that is reached twice would count as its own peer, and a folder that is, perhaps for ever.
    let mut is_new = |path: &Path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    for path in paths {
        if !is_new(path) {
            continue;
        }
        if !path.is_dir() {
            import.runs.extend(runs_in(path)?);
            continue;
        }
        for file in files_under(path, &mut is_new)? {
            match runs_in(&file) {
                Ok(runs) => import.runs.extend(runs),
                Err(error) => import.skipped.push(error.to_string()),
            }
        }
    }
    match paths.first() {
        Some(path) if import.runs.is_empty() => {
            let example = import.skipped.first().map(|skipped| format!(" ({skipped})")).unwrap_or_default();
            Err(ImportError { path: path.clone(), why: format!("no file in it holds a result{example}") })
        }
        _ => Ok(import),
    }
}

/// In order of name, without hidden ones.
fn files_under(folder: &Path, is_new: &mut impl FnMut(&Path) -> bool) -> Result<Vec<PathBuf>, ImportError> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(inner) = folders.pop() {
        let entries = fs::read_dir(&inner).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| ImportError { path: inner, why: error.to_string() })?;
        let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        for path in
            shown.map(fs::DirEntry::path).collect::<BTreeSet<_>>().into_iter().filter(|path| is_new(path))
        {
            if path.is_dir() {
                folders.push(path);
            } else if path.is_file() {
                files.push(path);
            }
        }
        if files.len() + folders.len() > MOST_FILES {
            return Err(ImportError {
                path: folder.to_owned(),
                why: format!("it holds over {MOST_FILES} files"),
            });
        }
    }
    files.sort();
    Ok(files)
}

fn text(path: &Path) -> Result<String, String> {
    let too_large =
        || format!("it is larger than {} MiB; take out NCCL's own lines with grep -v", MOST_BYTES >> 20);
    if path.metadata().is_ok_and(|file| file.len() > MOST_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(MOST_BYTES + 1).read_to_end(&mut bytes);
    let is_standard = path == Path::new(STANDARD_INPUT);
    let outcome =
        if is_standard { read(&mut io::stdin()) } else { File::open(path).and_then(|mut it| read(&mut it)) };
    if outcome.map_err(|error| error.to_string())? as u64 > MOST_BYTES {
        return Err(too_large());
    }
    if bytes.trim_ascii().is_empty() {
        return Err("it is empty".to_owned());
    }
    if PACKED.iter().any(|magic| bytes.starts_with(magic)) {
        return Err("it is compressed; unpack it first".to_owned());
    }
    // A byte order mark overrides UTF-8. Text that was copied from a page has other kinds of space.
    let text = without_colours(&encoding_rs::UTF_8.decode(&bytes).0);
    drop(bytes);
    Ok(text.replace(['\t', '\u{a0}'], " "))
}

/// Each with its number. One that is too long to be a result is passed over.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let numbered = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    numbered.filter(|(line, _)| line.len() <= LONGEST_LINE)
}

fn without_colours(text: &str) -> String {
    let mut parts = text.split('\x1b');
    let first = parts.next();
    // What `tput sgr0` writes begins with the choice of a character set.
    let rest = parts.map(|part| match part.strip_prefix(['[', '(']) {
        Some(code) => code.split_once(|letter| ('@'..='~').contains(&letter)).map_or("", |(_, after)| after),
        None => part,
    });
    first.into_iter().chain(rest).collect()
}
