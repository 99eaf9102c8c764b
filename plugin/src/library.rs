//! Calls into libraries that the plugin is not linked against.

use std::ffi::{CStr, c_int, c_void};

pub(crate) struct Library(*mut c_void);

impl Library {
    pub(crate) fn already_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD no library's code runs.
        unsafe { Self::open(name, libc::RTLD_NOLOAD) }
    }

    /// The library or program that has a static variable at that address.
    pub(crate) fn holding(address: *const c_void) -> Option<Self> {
        // SAFETY: all zeros is a valid Dl_info, and a call that succeeds leaves a C string in it.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            let is_found = libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null();
            // The program itself is opened by an empty name.
            is_found.then(|| {
                Self::already_loaded(CStr::from_ptr(found.dli_fname)).or_else(|| Self::already_loaded(c""))
            })?
        }
    }

    /// # Safety
    /// Unless `flags` forbid loading it, the library's constructors run.
    pub(crate) unsafe fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: a C string, and the caller's promise.
        let library = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        (!library.is_null()).then(|| Self(library))
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub(crate) unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is open, and the caller's promise.
        unsafe {
            let address = libc::dlsym(self.0, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // SAFETY: this gives back only the reference that `open` took.
        unsafe { libc::dlclose(self.0) };
    }
}
