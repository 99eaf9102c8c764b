//! The journal's file and memory. Whatever could fail later, inside a callback, is made to fail here.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};

use super::Pages;
use crate::folder::{self, FILE_SUFFIX};
use crate::layout::BYTES;

pub(super) struct Mapping {
    pages: NonNull<Pages>,
    /// Stays open because it holds the lock by which the reader knows that this process lives.
    _file: File,
    draft: Option<Draft>,
}

// SAFETY: the memory is only ever reached as atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(super) fn create(folder: Option<&Path>) -> io::Result<Self> {
        check_file_size_limit()?;
        let (file, draft) = match folder {
            Some(folder) => Draft::create(folder).map(|(file, draft)| (file, Some(draft)))?,
            None => (anonymous_file()?, None),
        };
        lock(&file)?;
        allocate(&file)?;
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE);
        // SAFETY: a new mapping, at an address of the kernel's choosing, of a file of this length.
        let address = unsafe { libc::mmap(ptr::null_mut(), BYTES, access, flags, file.as_raw_fd(), 0) };
        match NonNull::new(address.cast()) {
            Some(pages) if address != libc::MAP_FAILED => Ok(Self { pages, _file: file, draft }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(super) fn draft_path(&self) -> Option<&Path> {
        self.draft.as_ref().map(|Draft(path)| path.as_path())
    }

    /// Gives the file the name that readers look for.
    pub(super) fn publish(&self) -> io::Result<()> {
        let Some(Draft(path)) = &self.draft else { return Ok(()) };
        fs::rename(path, path.with_extension(&FILE_SUFFIX[1..]))
    }

    #[inline(always)]
    pub(super) fn pages(&self) -> &Pages {
        // SAFETY: mapped until drop, page-aligned, and any bits are a valid atomic.
        unsafe { self.pages.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `create`, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.pages.as_ptr().cast(), BYTES) };
    }
}

/// A file that readers do not look at yet, and that is removed if it gets no further.
struct Draft(PathBuf);

impl Draft {
    fn create(folder: &Path) -> io::Result<(File, Self)> {
        let path = folder::new_draft(folder);
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(&path)?;
        let draft = Self(path);
        file.set_permissions(Permissions::from_mode(mode_in(fs::metadata(folder)?.permissions().mode())))?;
        Ok((file, draft))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The agent may be another user, and the job's umask may be strict. Whoever may remove the file may
/// also write its switch; in a sticky folder, such as /dev/shm itself, that is nobody else.
fn mode_in(folder_mode: u32) -> u32 {
    if folder_mode & libc::S_ISVTX == 0 { 0o644 | folder_mode & 0o022 } else { 0o644 }
}

fn anonymous_file() -> io::Result<File> {
    // SAFETY: the name is a C string. glibc has a wrapper only from 2.27.
    let descriptor =
        unsafe { libc::syscall(libc::SYS_memfd_create, c"ncclscope".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor as i32) })
}

/// Growing a file past `ulimit -f` would kill the job with SIGXFSZ.
fn check_file_size_limit() -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a live rlimit.
    let known = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0;
    if known && limit.rlim_cur < BYTES as u64 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

/// A page that a full volume cannot supply would kill the job with SIGBUS when first written.
fn allocate(file: &File) -> io::Result<()> {
    loop {
        // SAFETY: the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, BYTES as i64) } {
            0 => return Ok(()),
            libc::EINTR => {}
            error => return Err(io::Error::from_raw_os_error(error)),
        }
    }
}

/// A POSIX lock, unlike `flock`, is not inherited: a forked data loader cannot pass for a living rank.
pub(crate) fn lock(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open.
    let locked = unsafe { libc::lockf(file.as_raw_fd(), libc::F_TLOCK, 0) } == 0;
    if locked { Ok(()) } else { Err(io::Error::last_os_error()) }
}
