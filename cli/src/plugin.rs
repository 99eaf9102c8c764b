//! The plugin: the file beside this program if there is one, or else the copy that the program carries.
//!
//! NCCL loads only files, so that copy is unpacked, and whoever could replace the file could run code in the job. It
//! is never removed: a job can outlive us, as after `sbatch`, and another user could then take over its path.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

pub(crate) const FILE_NAME: &str = "libnccl-profiler-scope.so";
/// Cargo allows no hyphen in a library's name.
const CARGOS_FILE_NAME: &str = "libnccl_profiler_scope.so";
/// Names a folder that the user vouches for.
const FOLDER_VARIABLE: &str = "NCCLSCOPE_PLUGIN_DIR";
/// In a user namespace, as under Apptainer, root's folders seem to be this user's.
const UNMAPPED_UID: u32 = 65534;

static CARRIED: &[u8] = include_bytes!(env!("CARRIED_PLUGIN"));

pub(crate) fn open() -> Result<Box<dyn Read>> {
    let Some(path) = beside_this_program() else { return Ok(Box::new(CARRIED)) };
    Ok(Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?))
}

/// A file that a job can load.
pub(crate) fn path() -> Result<PathBuf> {
    if let Some(path) = beside_this_program() {
        return Ok(path);
    }
    if let Some(folder) = folder_in(FOLDER_VARIABLE) {
        let outcome = make_folder(&folder).and_then(|folder| unpack(&folder));
        return outcome
            .with_context(|| format!("cannot put the plugin in {FOLDER_VARIABLE}={}", folder.display()));
    }
    let cache = folder_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let mut failures = String::new();
    for parent in cache.into_iter().chain([env::temp_dir(), "/var/tmp".into(), "/dev/shm".into()]) {
        match private_folder(&parent).and_then(|folder| unpack(&folder)) {
            Ok(path) => return Ok(path),
            Err(error) => failures += &format!("\n  {}: {error:#}", parent.display()),
        }
    }
    bail!(
        "found no place for the plugin. Set {FOLDER_VARIABLE} to a folder that only you can write, and that is not \
         mounted noexec. These would not do:{failures}"
    )
}

/// Half a library would crash the process that loads it, so it gets its name only when whole.
pub(crate) fn write_whole(mut contents: impl Read, target: &Path) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(target.with_file_name("."))?;
    io::copy(&mut contents, draft.as_file_mut())?;
    draft.as_file().set_permissions(Permissions::from_mode(0o755))?;
    draft.persist(target)?;
    Ok(())
}

fn beside_this_program() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    [FILE_NAME, CARGOS_FILE_NAME].map(|name| program.with_file_name(name)).into_iter().find(|it| it.is_file())
}

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// Returns its path without links, which could later be pointed elsewhere.
fn make_folder(folder: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    Ok(folder.canonicalize()?)
}

fn private_folder(parent: &Path) -> Result<PathBuf> {
    let user = geteuid().as_raw();
    // Under `sudo -E` the home is another's, and must be left with no folder of root's.
    if let Some(existing) = parent.ancestors().find_map(|it| it.canonicalize().ok()) {
        ensure_out_of_others_reach(&existing, user)?;
    }
    let folder = make_folder(parent)?.join(format!("ncclscope-plugin-{user}"));
    make_folder(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    let is_private = found.is_dir() && found.uid() == user && !others_may_write(found.mode());
    ensure!(is_private, "{} is not yours alone", folder.display());
    ensure_out_of_others_reach(&folder, user)?;
    Ok(folder)
}

fn ensure_out_of_others_reach(path: &Path, user: u32) -> Result<()> {
    for folder in path.ancestors() {
        let found = fs::symlink_metadata(folder)?;
        let is_sticky = Mode::from_raw_mode(found.mode()).contains(Mode::SVTX);
        ensure!(
            [user, 0, UNMAPPED_UID].contains(&found.uid()) && (is_sticky || !others_may_write(found.mode())),
            "another user could replace what is in {}",
            folder.display()
        );
    }
    Ok(())
}

fn others_may_write(mode: u32) -> bool {
    Mode::from_raw_mode(mode).intersects(Mode::WGRP | Mode::WOTH)
}

/// Each build's plugin has a name of its own, so an upgrade changes nothing under a running job.
fn unpack(folder: &Path) -> Result<PathBuf> {
    ensure!(!statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(CARRIED);
    let path = folder.join(format!("libnccl-profiler-scope-{digest:016x}.so"));
    if !fs::read(&path).is_ok_and(|found| found == CARRIED) {
        write_whole(CARRIED, &path)?;
    }
    Ok(path)
}
