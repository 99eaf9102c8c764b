//! Finds files, and turns them into plain lines of text.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Import, Parsed};
use crate::words::printable;

/// The path that means standard input.
pub const STANDARD_INPUT: &str = "-";

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 1_000_000;
pub(super) const MAX_LINE_BYTES: usize = 4096;
/// gzip, xz, zstd, bzip2 and zip.
const PACKED: [&[u8]; 5] = [b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04"];

/// A path that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", printable(&.path.to_string_lossy()), printable(.why))]
pub struct ImportError {
    path: PathBuf,
    why: String,
}

/// Why a file gave no runs.
enum Problem {
    /// It may hold results.
    Unreadable(String),
    NoResult(String),
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl ImportError {
    fn new(path: &Path, why: impl ToString) -> Self {
        Self { path: path.to_owned(), why: why.to_string() }
    }
}

pub(super) fn read_all(paths: &[PathBuf]) -> Result<Import, ImportError> {
    let (mut parsed, mut seen) = (Parsed::default(), BTreeSet::new());
    // A file that is reached twice would count as its own peer, and a folder that is, perhaps for ever.
    let mut is_new = |path: &Path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    for path in paths {
        if !is_new(path) {
            continue;
        }
        if !path.is_dir() {
            let refused = |(Problem::Unreadable(why) | Problem::NoResult(why))| ImportError::new(path, why);
            add(path, &mut parsed).map_err(refused)?;
            continue;
        }
        for file in files_under(path, &mut is_new, &mut parsed.import.unreadable)? {
            let described = |why| ImportError::new(&file, why).to_string();
            match add(&file, &mut parsed) {
                Ok(()) => {}
                Err(Problem::Unreadable(why)) => parsed.import.unreadable.push(described(why)),
                Err(Problem::NoResult(why)) => parsed.import.skipped.push(described(why)),
            }
        }
    }
    let import = parsed.finish();
    match paths.first() {
        Some(path) if import.runs.is_empty() => {
            let example = import.unreadable.first().or(import.skipped.first());
            let example = example.map(|example| format!(" ({example})")).unwrap_or_default();
            let what = if path.is_dir() { "no file in it holds a result" } else { "it holds no rate" };
            Err(ImportError::new(path, format!("{what}{example}")))
        }
        _ => Ok(import),
    }
}

/// In order of name, without hidden ones.
fn files_under(
    folder: &Path,
    is_new: &mut impl FnMut(&Path) -> bool,
    unreadable: &mut Vec<String>,
) -> Result<Vec<PathBuf>, ImportError> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(inner) = folders.pop() {
        let entries = match fs::read_dir(&inner).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Ok(entries) => entries,
            Err(error) if inner == folder => return Err(ImportError::new(folder, error)),
            Err(error) => {
                unreadable.push(ImportError::new(&inner, error).to_string());
                continue;
            }
        };
        let shown = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        for path in
            shown.map(fs::DirEntry::path).collect::<BTreeSet<_>>().into_iter().filter(|path| is_new(path))
        {
            match path.metadata() {
                Ok(found) if found.is_dir() => folders.push(path),
                // A pipe or a device might never end.
                Ok(found) => files.extend(found.is_file().then_some(path)),
                Err(error) => unreadable.push(ImportError::new(&path, error).to_string()),
            }
        }
        if files.len() + folders.len() > MAX_FILES {
            return Err(ImportError::new(folder, format!("it holds over {MAX_FILES} files")));
        }
    }
    files.sort();
    Ok(files)
}

fn add(path: &Path, parsed: &mut Parsed) -> Result<(), Problem> {
    match parsed.add(&printable(&path.to_string_lossy()), &text(path)?) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Problem::NoResult("it is not the output of nccl-tests, perftest or NetPIPE".into())),
        Err(why) => Err(Problem::Unreadable(why)),
    }
}

fn text(path: &Path) -> Result<String, Problem> {
    let too_large = || {
        let advice = "take out NCCL's own lines with grep -v";
        Problem::Unreadable(format!("it is larger than {} MiB; {advice}", MAX_BYTES >> 20))
    };
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(MAX_BYTES + 1).read_to_end(&mut bytes);
    let is_standard = path == Path::new(STANDARD_INPUT);
    let length = if is_standard { read(&mut io::stdin()) } else { read(&mut File::open(path)?) }?;
    if length as u64 > MAX_BYTES {
        return Err(too_large());
    }
    if bytes.trim_ascii().is_empty() {
        return Err(Problem::NoResult("it is empty".into()));
    }
    if PACKED.iter().any(|magic| bytes.starts_with(magic)) {
        return Err(Problem::NoResult("it is compressed; unpack it first".into()));
    }
    // A byte order mark overrides UTF-8. Text that was copied from a page has other kinds of space.
    let text = without_colours(&encoding_rs::UTF_8.decode(&bytes).0);
    drop(bytes);
    Ok(text.replace(['\t', '\u{a0}'], " "))
}

/// Each with its number. One that is too long to be a result is passed over.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (&str, usize)> {
    let numbered = text.lines().flat_map(|line| line.split('\r')).zip(1..);
    numbered.filter(|(line, _)| line.len() <= MAX_LINE_BYTES)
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
