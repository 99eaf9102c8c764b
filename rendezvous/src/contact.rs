//! The private file in which task 0 tells the others its port and the job's secret.
//!
//! Its folder may be open to other users, so a file is believed only if it is ours alone and says that it is this one.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::Secret;

const PREFIX: &str = ".ncclscope-job-";
const MAX_BYTES: u64 = 4096;
/// A task that is killed leaves its file. Only `watch` needs that of a job that has run for this long.
const REMOVED_AFTER: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Contact {
    pub job: String,
    /// Names of task 0's node, to be tried in turn.
    pub hosts: Vec<String>,
    pub port: u16,
    pub secret: Secret,
}

impl Contact {
    pub(crate) fn write(&self, folder: &Path) -> Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for (_, job) in list(folder).filter(|(at, _)| at.elapsed().is_ok_and(|age| age > REMOVED_AFTER)) {
            let _ = fs::remove_file(path(folder, &job));
        }
        let mut draft =
            tempfile::NamedTempFile::new_in(folder).map_err(|it| std::io::Error::from(it.kind()))?;
        ensure_private(draft.as_file()).context("its file system keeps no file private")?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        // A network file system may otherwise show other nodes an empty file.
        draft.as_file().sync_all()?;
        draft.persist(path(folder, &self.job))?;
        Ok(path(folder, &self.job))
    }

    pub(crate) fn read(folder: &Path, job: &str) -> Result<Self> {
        // NFS remembers that a name was missing, for up to a minute, unless its folder is opened again.
        drop(File::open(folder));
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path(folder, job), flags, Mode::empty())?);
        ensure_private(&file)?;
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let contact: Self = serde_json::from_slice(&bytes)?;
        ensure!(contact.job == job, "it is another job's");
        Ok(contact)
    }
}

pub(crate) fn path(folder: &Path, job: &str) -> PathBuf {
    folder.join(format!("{PREFIX}{job}"))
}

/// This user's jobs that have a file in the folder, each with when that was written.
pub(crate) fn list(folder: &Path) -> impl Iterator<Item = (SystemTime, String)> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let job = entry.file_name().to_str()?.strip_prefix(PREFIX)?.to_owned();
        let found = entry.metadata().ok().filter(|it| it.uid() == rustix::process::geteuid().as_raw())?;
        Some((found.modified().ok()?, job))
    })
}

fn ensure_private(file: &File) -> Result<()> {
    let found = file.metadata()?;
    let is_ours = found.is_file() && found.uid() == rustix::process::geteuid().as_raw();
    ensure!(is_ours && found.mode() & 0o077 == 0, "it is not this user's alone");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn contact(job: &str) -> Contact {
        Contact { job: job.into(), hosts: vec!["node0".into()], port: 1, secret: Secret::generate() }
    }

    #[test]
    fn only_a_private_file_under_its_own_name_is_believed() {
        let (folder, contact) = (tempfile::tempdir().unwrap(), contact("1.0"));
        let (folder, file) = (folder.path(), contact.write(folder.path()).unwrap());
        assert_eq!(Contact::read(folder, "1.0").unwrap(), contact);

        fs::hard_link(&file, path(folder, "2.0")).unwrap();
        assert_eq!(Contact::read(folder, "2.0").unwrap_err().to_string(), "it is another job's");
        fs::rename(&file, folder.join("moved")).unwrap();
        symlink("moved", &file).unwrap();
        assert!(Contact::read(folder, "1.0").is_err());
        fs::rename(folder.join("moved"), &file).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
        assert_eq!(Contact::read(folder, "1.0").unwrap_err().to_string(), "it is not this user's alone");
    }

    #[test]
    fn files_that_killed_jobs_left_go_after_a_month() {
        let folder = tempfile::tempdir().unwrap();
        let [old, _] = ["old", "running"].map(|job| contact(job).write(folder.path()).unwrap());
        File::open(old).unwrap().set_modified(SystemTime::now() - 2 * REMOVED_AFTER).unwrap();
        contact("new").write(folder.path()).unwrap();
        let mut left = Vec::from_iter(list(folder.path()).map(|(_, job)| job));
        left.sort();
        assert_eq!(left, ["new", "running"]);
    }
}
