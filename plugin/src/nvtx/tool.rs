//! NVTX's side of the handshake with a profiler. NVTX is no library: each program that emits ranges loads the
//! tool that a variable names, and gives it tables of function pointers to fill in.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

use crate::library::Library;

const TOOL_VARIABLE: &str = "NVTX_INJECTION64_PATH";
const VERSION: u16 = 3;

/// Numbered from 1. A tool expects all to be there, though we only call on the domains'.
const MODULES: usize = 6;
const DOMAINS: usize = 5;
/// As many as the largest module has, counting its unused first.
const SLOTS: usize = 16;
const RANGE_START: usize = 2;
const RANGE_END: usize = 3;
const CREATE_DOMAIN: usize = 12;

type Slot = AtomicPtr<c_void>;

static FUNCTIONS: [[Slot; SLOTS]; MODULES] =
    [const { [const { Slot::new(ptr::null_mut()) }; SLOTS] }; MODULES];
/// What a tool is given: each module's slots by address, between two nulls.
static TABLES: [[Option<&Slot>; SLOTS + 1]; MODULES] = {
    let (mut tables, mut index) = ([[None; SLOTS + 1]; MODULES], 0);
    while index < MODULES * SLOTS {
        let (module, slot) = (index / SLOTS, index % SLOTS);
        tables[module][slot] = if slot == 0 { None } else { Some(&FUNCTIONS[module][slot]) };
        index += 1;
    }
    tables
};

#[repr(C)]
struct Callbacks {
    size: usize,
    table_of: extern "C" fn(c_int, Option<&mut *const c_void>, Option<&mut c_uint>) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tools_version: extern "C" fn(u32),
}

#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category: u32,
    colour_type: i32,
    colour: u32,
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: *const c_char,
}

extern "C" fn table_of(module: c_int, table: Option<&mut *const c_void>, size: Option<&mut c_uint>) -> c_int {
    let Some(found) = TABLES.get((module as usize).wrapping_sub(1)) else { return 0 };
    table.into_iter().for_each(|table| *table = found.as_ptr().cast());
    size.into_iter().for_each(|size| *size = SLOTS as c_uint);
    1
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), table_of };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION as u32,
        reserved: 0,
        set_tools_version: ignore,
    };
    match id {
        1 => ptr::from_ref(&CALLBACKS).cast(),
        3 => ptr::from_ref(&VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// A profiler that listens, and our domain in it.
pub(super) struct Tool {
    domain: usize,
}

impl Tool {
    /// Call it once. The error says why no ranges can be shown.
    pub(super) fn attach() -> Result<Self, String> {
        type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
        let path = std::env::var_os(TOOL_VARIABLE).filter(|path| !path.is_empty());
        let path = path.ok_or("the job does not run under a profiler that takes them, such as nsys")?;
        let failure = format!("{TOOL_VARIABLE} names {path:?}, which is not an NVTX tool that can be loaded");
        // SAFETY: the user's profiler named this library to be loaded, and these are NVTX's signatures.
        let attach = || unsafe {
            let library = Library::open(&CString::new(path.into_vec()).ok()?, libc::RTLD_NODELETE)?;
            (library.function::<Initialize>(c"InitializeInjectionNvtx2")?(export_table) != 0).then(|| {
                let create = function::<unsafe extern "C" fn(*const c_char) -> usize>(CREATE_DOMAIN);
                Self { domain: create.map_or(0, |create| create(c"ncclscope".as_ptr())) }
            })
        };
        attach().ok_or(failure)
    }

    /// Any thread may end the range. The payload is shown beside its name.
    pub(super) fn start(&self, name: &CStr, argb: u32, payload: u64) -> u64 {
        const ARGB: i32 = 1;
        const UNSIGNED_64: i32 = 1;
        const ASCII: i32 = 1;
        let attributes = Attributes {
            version: VERSION,
            size: size_of::<Attributes>() as u16,
            category: 0,
            colour_type: ARGB,
            colour: argb,
            payload_type: UNSIGNED_64,
            reserved: 0,
            payload,
            message_type: ASCII,
            message: name.as_ptr(),
        };
        // SAFETY: NVTX's signature; a tool copies what it keeps.
        unsafe {
            function::<unsafe extern "C" fn(usize, &Attributes) -> u64>(RANGE_START)
                .map_or(0, |start| start(self.domain, &attributes))
        }
    }

    pub(super) fn end(&self, range: u64) {
        // SAFETY: NVTX's signature, and a range that `start` gave.
        unsafe {
            if let Some(end) = function::<unsafe extern "C" fn(usize, u64)>(RANGE_END) {
                end(self.domain, range);
            }
        }
    }
}

/// Read at each call, since a tool may fill or empty a slot at any time.
///
/// # Safety
/// `F` is the type of a pointer to that slot's function.
unsafe fn function<F>(slot: usize) -> Option<F> {
    let address = FUNCTIONS[DOMAINS - 1][slot].load(Acquire);
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}
