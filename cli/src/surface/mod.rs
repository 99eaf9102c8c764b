//! All that users write against, read from the code. Tests hold it against the manual.

mod commands;
mod literals;
mod manual;
mod schemas;

use std::fs;
use std::path::{Path, PathBuf};

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn read(path: impl AsRef<Path>) -> String {
    let path = in_checkout("").join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The files below a folder of the checkout whose names end so, in order.
fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![in_checkout(folder)]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => found.extend(path.to_string_lossy().ends_with(ending).then_some(path)),
        }
    }
    found.sort();
    found
}

/// Checks that a generated file is as committed. With `REGENERATE` set, writes it first.
#[track_caller]
fn assert_generated(path: &str, text: &str) {
    if std::env::var_os("REGENERATE").is_some() {
        fs::write(in_checkout(path), text).unwrap();
    }
    assert!(
        read(path) == text,
        "{path} is out of date. Run: REGENERATE=1 cargo test --workspace --bin ncclscope surface"
    );
}

/// Plain text, for a cell of a Markdown table.
fn cell(text: &str) -> String {
    let words = Vec::from_iter(text.split_whitespace());
    words.join(" ").replace('|', "\\|").replace('<', "&lt;").replace('*', "\\*")
}
