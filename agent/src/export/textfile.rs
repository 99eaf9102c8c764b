//! A file for node_exporter's textfile collector.
//!
//! A job's file outlasts it, so that its last figures are scraped. Whoever writes to the folder later removes it.

use std::fs::{self, DirEntry, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use ncclscope_metrics::{Labels, MetricSet};
use ring::digest::{SHA256, digest};
use tempfile::NamedTempFile;

const PREFIX: &str = "ncclscope-";
const DIGITS: usize = 16;
/// Twice the longest interval.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub(super) struct Textfile {
    folder: PathBuf,
    /// Made from the labels, since node_exporter refuses a series that is in two files.
    name: String,
}

impl Textfile {
    pub(super) fn new(folder: &Path, labels: &Labels) -> Result<Self> {
        let digest = digest(&SHA256, format!("{:?}", labels.pairs()).as_bytes());
        let digits: String = digest.as_ref()[..DIGITS / 2].iter().map(|byte| format!("{byte:02x}")).collect();
        let file = Self { folder: folder.into(), name: format!("{PREFIX}{digits}.prom") };
        fs::create_dir_all(folder).and_then(|()| file.draft()).with_context(|| file.trouble())?;
        Ok(file)
    }

    pub(super) fn write(&self, page: &MetricSet) -> Result<()> {
        let write = || -> io::Result<()> {
            let mut draft = self.draft()?;
            draft.write_all(page.to_string().as_bytes())?;
            // node_exporter runs as a user of its own.
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            let written = draft.persist(self.folder.join(&self.name))?;
            // By the file system's clock, which may be another machine's.
            self.remove_abandoned(written.metadata()?.modified()?);
            Ok(())
        };
        write().with_context(|| self.trouble())
    }

    /// node_exporter reads only names that end in `.prom`.
    fn draft(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::with_prefix_in(format!("{}.", self.name), &self.folder)
    }

    fn remove_abandoned(&self, now: SystemTime) {
        let is_ours = |file: &DirEntry| {
            let name = file.file_name();
            let parts = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once(".prom"));
            parts.is_some_and(|(digits, _)| digits.len() == DIGITS && u64::from_str_radix(digits, 16).is_ok())
        };
        let age = |file: &DirEntry| now.duration_since(file.metadata().ok()?.modified().ok()?).ok();
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        for file in files.filter(|file| is_ours(file) && age(file) > Some(ABANDONED_AFTER)) {
            // It may be another user's.
            let _ = fs::remove_file(file.path());
        }
    }

    fn trouble(&self) -> String {
        format!("cannot write metrics in {}", self.folder.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_has_a_file_and_only_our_abandoned_ones_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        let file = |job| Textfile::new(folder.path(), &Labels::default().with([("job_name", job)])).unwrap();
        let (over, running, new) = (file("../over"), file("a/b\n"), file("a_b\n"));
        for file in [&over, &running] {
            file.write(&MetricSet::default()).unwrap();
        }
        for name in [&over.name, "ncclscope-theirs.prom"] {
            let file = fs::File::create(folder.path().join(name)).unwrap();
            file.set_modified(SystemTime::now() - 2 * ABANDONED_AFTER).unwrap();
        }
        new.write(&MetricSet::default()).unwrap();

        let names =
            folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let expected = [running.name, new.name.clone(), "ncclscope-theirs.prom".into()];
        assert_eq!(std::collections::BTreeSet::from_iter(names), expected.into());
        assert_eq!(fs::metadata(folder.path().join(new.name)).unwrap().permissions().mode() & 0o777, 0o644);
    }
}
