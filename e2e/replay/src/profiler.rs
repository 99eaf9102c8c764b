//! Finds a plugin's table of functions, where NCCL would look for it.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, anyhow, ensure};

use crate::abi::Table;

/// A profiler plugin that speaks version 5 of NCCL's interface.
#[derive(Clone, Copy, Debug)]
pub struct Profiler(pub(crate) Table);

impl Profiler {
    /// Loads the library that a value of `NCCL_PROFILER_PLUGIN` names: a path, a file name, or the `NAME` of
    /// `libnccl-profiler-NAME.so`. It is never unloaded.
    ///
    /// # Safety
    /// The library runs in this process. Its `ncclProfiler_v5` must be what [`Self::from_table`] asks for.
    pub unsafe fn load(name: impl AsRef<OsStr>) -> Result<Self> {
        let name = name.as_ref();
        let in_full = [b"libnccl-profiler-", name.as_bytes(), b".so"].concat();
        // SAFETY: the caller trusts the library.
        let library = unsafe { open(name.as_bytes()).or_else(|first| open(&in_full).map_err(|_| first)) }?;
        // SAFETY: the library is open, and the name is a C string.
        let table = unsafe { libc::dlsym(library, c"ncclProfiler_v5".as_ptr()) };
        ensure!(!table.is_null(), "{} does not export ncclProfiler_v5", name.display());
        // SAFETY: the caller vouches for the symbol.
        Ok(unsafe { Self::from_table(table) })
    }

    /// Takes a plugin that is linked into this program.
    ///
    /// # Safety
    /// `table` points to an `ncclProfiler_v5_t` with all its functions, which accept calls in any order.
    pub unsafe fn from_table(table: *const c_void) -> Self {
        // SAFETY: the caller vouches for the pointer.
        Self(unsafe { table.cast::<Table>().read() })
    }
}

/// # Safety
/// The library's initializers run in this process.
unsafe fn open(name: &[u8]) -> Result<*mut c_void> {
    let name = CString::new(name)?;
    // SAFETY: the name is a C string, and the caller trusts the library.
    let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
    if library.is_null() {
        // SAFETY: after a failure, `dlerror` returns a C string that lasts until this thread's next call.
        return Err(anyhow!("{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy()));
    }
    Ok(library)
}
