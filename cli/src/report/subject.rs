//! What the word after `report` names.

use std::path::{Path, PathBuf};

use crate::input::STANDARD_INPUT;

#[derive(Debug, PartialEq)]
pub(super) enum Subject {
    File(PathBuf),
    Job { kind: Option<String>, name: String },
}

impl Subject {
    /// A file that exists comes first, unless the other flags say that a job is meant. A folder is often named
    /// after its job, and does not count.
    pub(super) fn of(word: &Path, is_job_meant: bool) -> Self {
        let text = word.to_string_lossy();
        let (kind, name) =
            text.trim().split_once('/').map_or((None, text.trim()), |(kind, name)| (Some(kind), name));
        let is_path = name.contains('/') || kind.is_some_and(|kind| !kind.starts_with(char::is_alphabetic));
        let is_json = word.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let exists = word.metadata().is_ok_and(|it| !it.is_dir());
        if word == STANDARD_INPUT || is_path || is_json || (exists && !is_job_meant) {
            return Self::File(word.into());
        }
        Self::Job { kind: kind.map(Into::into), name: name.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tests run in the package's folder.
    #[test]
    fn a_word_is_a_file_if_it_looks_like_one_or_is_one() {
        let of = |word: &str, is_job_meant| Subject::of(word.as_ref(), is_job_meant);
        let job =
            |kind: Option<&str>, name: &str| Subject::Job { kind: kind.map(Into::into), name: name.into() };
        for file in [
            "-",
            "absent.JSON",
            "runs/absent.json",
            "./absent",
            "/dev/fd/63",
            "a/b/c",
            "build.rs",
            "src/main.rs",
        ] {
            assert_eq!(of(file, false), Subject::File(file.into()));
        }
        assert_eq!(of(" llama-3.1 ", false), job(None, "llama-3.1"));
        assert_eq!(of("job.batch/llama", false), job(Some("job.batch"), "llama"));
        assert_eq!([of("src", false), of("build.rs", true)], [job(None, "src"), job(None, "build.rs")]);
    }
}
