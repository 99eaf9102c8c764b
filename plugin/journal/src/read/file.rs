//! A journal as words, by `pread`.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{Ordering, fence};

use super::ring::WordSource;
use crate::layout::WORD_BYTES;
use crate::layout::ring::Size;

pub(super) struct WordFile(File);

impl WordFile {
    /// Follows no link, and does not wait on a pipe that has a journal's name.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).map(Self)
    }

    pub(super) fn array<const N: usize>(&self, first: usize) -> io::Result<[u64; N]> {
        let mut words = [0; N];
        self.read(first, &mut words).map(|()| words)
    }

    /// Visits each of a table's rows, which must be a multiple of 256.
    pub(super) fn rows<const N: usize>(
        &self,
        first: usize,
        count: usize,
        mut visit: impl FnMut(usize, &[u64; N]),
    ) -> io::Result<()> {
        let mut batch = [[0; N]; 256];
        for start in (0..count).step_by(batch.len()) {
            self.read(first + start * N, batch.as_flattened_mut())?;
            batch.iter().enumerate().for_each(|(index, row)| visit(start + index, row));
        }
        Ok(())
    }

    /// Opens the file again, through its descriptor, so that nothing else can have taken its name.
    pub(super) fn write(&self, first: usize, words: &[u64]) -> io::Result<()> {
        let file = OpenOptions::new().write(true).open(format!("/proc/self/fd/{}", self.0.as_raw_fd()))?;
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
        file.write_all_at(&bytes, (first * WORD_BYTES) as u64)
    }

    pub(super) fn lock_holder(&self) -> Option<u32> {
        // SAFETY: all zeros is a valid flock, the descriptor is open, and testing a lock changes nothing.
        unsafe {
            let mut lock = libc::flock { l_type: libc::F_RDLCK as _, ..std::mem::zeroed() };
            libc::fcntl(self.0.as_raw_fd(), libc::F_GETLK, &mut lock);
            u32::try_from(lock.l_pid).ok().filter(|&pid| pid > 0)
        }
    }

    /// In doubt, it is: a living process's journal must not be removed.
    pub(super) fn is_locked(&self) -> bool {
        // SAFETY: the descriptor is open, and testing a lock changes nothing.
        unsafe { libc::lockf(self.0.as_raw_fd(), libc::F_TEST, 0) != 0 }
    }
}

impl Size for WordFile {}

impl WordSource for WordFile {
    fn read(&self, first: usize, words: &mut [u64]) -> io::Result<()> {
        // SAFETY: the same memory, borrowed exclusively, and any bytes are valid words.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) };
        let outcome = self.0.read_exact_at(bytes, (first * WORD_BYTES) as u64);
        // On arm64 a system call does not order one copy before the next.
        fence(Ordering::Acquire);
        outcome
    }
}

/// Text up to its first zero, with nothing in it that could steer a terminal.
pub(super) fn text(words: &[u64]) -> String {
    let bytes: Vec<u8> =
        words.iter().flat_map(|word| word.to_ne_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).replace(char::is_control, "\u{fffd}")
}
