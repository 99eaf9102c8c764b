//! Truncating a mapped file kills whoever touches it next, with SIGBUS, and a file in a folder cannot be
//! sealed against that. So a fault inside the journal puts private memory in its place, switched off.
//!
//! Any other SIGBUS is handed back to whatever dealt with it before, as if this handler had never been there.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use super::Pages;
use crate::layout::{BYTES, header};

static GUARDED: OnceLock<(&Pages, libc::sigaction)> = OnceLock::new();

impl Pages {
    /// Keeps the process alive if its journal is truncated. It serves the first journal that asks, until
    /// the program sets a handler of its own. The code that calls it must never be unloaded.
    pub fn survive_truncation(&'static self) {
        // SAFETY: all zeros is a valid sigaction, and each pointer is null or to a live one.
        unsafe {
            let (mut earlier, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
            let is_known = libc::sigaction(libc::SIGBUS, ptr::null(), &mut earlier) == 0;
            if is_known && GUARDED.set((self, earlier)).is_ok() {
                ours.sa_sigaction = on_bus_error as *const () as usize;
                // Go's and Java's runtimes insist on the alternate stack.
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                libc::sigaction(libc::SIGBUS, &ours, ptr::null_mut());
            }
        }
    }

    fn holds(&self, address: *mut c_void) -> bool {
        address.addr().wrapping_sub(ptr::from_ref(self).addr()) < BYTES
    }

    fn replace_with_private_memory(&self) -> bool {
        let (start, access) = (ptr::from_ref(self).cast_mut().cast(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: exactly our own mapping, which stays mapped throughout, and in which any bits are valid.
        let is_replaced = unsafe { libc::mmap(start, BYTES, access, flags, -1, 0) } == start;
        if is_replaced {
            self.set(header::SWITCHED_OFF, 1);
        }
        is_replaced
    }
}

unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some((pages, earlier)) = GUARDED.get() else { return };
    // SAFETY: the kernel passes a siginfo, though a handler that chains to this one might not. All these
    // calls may be made in a handler.
    unsafe {
        let is_fault = |info: &&libc::siginfo_t| info.si_code > 0 && info.si_code < libc::BUS_MCEERR_AO;
        let fault = info.as_ref().filter(is_fault);
        if fault.is_some_and(|fault| pages.holds(fault.si_addr()) && pages.replace_with_private_memory()) {
            return;
        }
        libc::sigaction(signal, earlier, ptr::null_mut());
        // A fault comes again by itself when this returns.
        if fault.is_none() {
            libc::raise(signal);
        }
    }
}
