//! Reading and writing a report's JSON.

use serde::de::IgnoredAny;

use crate::{Report, VERSION};

/// How gzip, zip, xz and zstd begin.
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];

/// Why a file is not a report that this release can read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each has a sentence")]
pub enum ReadError {
    #[error("it is empty")]
    Empty,
    #[error("it is cut short: its JSON breaks off at line {0}. Copy it again, or make it again")]
    Truncated(usize),
    #[error("it is a web page: give the report's JSON, which `ncclscope run --report FILE.json` writes")]
    Page,
    #[error("it is compressed: unpack it, or pipe it in as with `zcat job.json.gz | ncclscope report -`")]
    Compressed,
    #[error("it is not JSON: {0}")]
    NotJson(serde_json::Error),
    #[error("it is JSON, but not an ncclscope report, which has \"version\", \"ranks\" and \"findings\"")]
    Foreign,
    #[error("it is a report of version {0}, and this ncclscope reads version {VERSION}: use a later release")]
    Later(u64),
    #[error("it is a damaged report: {0}")]
    Damaged(serde_json::Error),
}

/// What every version of a report has.
#[derive(serde::Deserialize)]
#[expect(dead_code, reason = "only their presence counts")]
struct Outline {
    version: serde_json::Value,
    ranks: IgnoredAny,
    findings: IgnoredAny,
}

impl Report {
    /// Reads a `.json` report, in UTF-8 or in what its byte order mark says.
    pub fn from_json(bytes: &[u8]) -> Result<Self, ReadError> {
        if COMPRESSED.iter().any(|magic| bytes.starts_with(magic)) {
            return Err(ReadError::Compressed);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        match text.trim_start().chars().next() {
            None => return Err(ReadError::Empty),
            Some('<') => return Err(ReadError::Page),
            Some(_) => {}
        }
        let is_object = text.trim_start().starts_with('{');
        let ends_in_a_number = is_object && text.ends_with(['.', '-', '+', 'e']);
        serde_json::from_str::<IgnoredAny>(&text).map_err(|error| {
            match error.is_eof() || ends_in_a_number {
                true => ReadError::Truncated(error.line()),
                false => ReadError::NotJson(error),
            }
        })?;
        match serde_json::from_str::<Outline>(&text).map(|outline| outline.version.as_u64()) {
            _ if !is_object => Err(ReadError::Foreign),
            Err(_) | Ok(Some(0)) => Err(ReadError::Foreign),
            Ok(Some(version)) if version > VERSION.into() => Err(ReadError::Later(version)),
            Ok(_) => serde_json::from_str(&text).map_err(ReadError::Damaged),
        }
    }

    /// The text of a `.json` report. It is indented as usual, but keeps a list of numbers on one line.
    pub fn to_json(&self) -> String {
        let indented = serde_json::to_string_pretty(self).expect("a report has only plain values");
        let (mut text, mut list_began_on_this_line) = (String::new(), false);
        for line in indented.lines() {
            let item = line.trim_start();
            let ends_a_flat_list = list_began_on_this_line && item.starts_with(']');
            if ends_a_flat_list || !item.starts_with(['"', '[', ']', '{', '}']) {
                text += item;
                list_began_on_this_line &= !ends_a_flat_list;
            } else {
                text.extend([if text.is_empty() { "" } else { "\n" }, line]);
                list_began_on_this_line = line.ends_with('[');
            }
        }
        text + "\n"
    }
}
