//! The C boundary: the callbacks that all versions of NCCL's interface share. Each goes through
//! [`shielded`] and reports success, so that a fault of ours costs telemetry and never the job.
//! Contexts and handles are pointers to NCCL and integers to us.

pub(crate) mod call_mask;
mod descriptor;
#[cfg(test)]
mod tests;
pub(crate) mod v1;
pub(crate) mod v4;
pub mod v5;
pub(crate) mod v6;

use std::ffi::{CStr, CString, c_char, c_int, c_ulong};
use std::hint::cold_path;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use ncclscope_journal::{Clock, Context, Pages};

use crate::event::state::{
    GROUP_ENDED, KERNEL_STOPPED, RECEIVE_ARRIVED, RECEIVE_POSTED, SEND_COMPLETED, SEND_OFFERED, SEND_TAKEN,
    TRANSFER_ENDED,
};
use crate::event::{Event, kind};
use crate::handle::{self, Handle};
use crate::host::Platform;
use crate::nvtx::Ranges;
use crate::progress;
use crate::recorder::Recorder;
use descriptor::{AbiVersion, Descriptor};

const SUCCESS: c_int = 0;

/// The mask while nothing is recorded: nothing, unless kernel events are [pinned](crate::mask::Mask::pin).
static IDLE_MASK: AtomicI32 = AtomicI32::new(0);

/// NCCL's logger: level, subsystems, file, line, and a format with its arguments.
type Logger = Option<unsafe extern "C" fn(c_int, c_ulong, *const c_char, c_int, *const c_char, ...)>;

/// What `init` is told of a communicator.
struct Communicator {
    id: u64,
    name: *const c_char,
    nodes: c_int,
    ranks: c_int,
    rank: c_int,
}

/// What a plugin exports. Only the type of `init` differs between versions.
#[repr(C)]
struct FunctionTable<Init> {
    name: &'static u8,
    init: Init,
    start_event: unsafe extern "C" fn(u64, *mut Handle, *const Descriptor) -> c_int,
    stop_event: extern "C" fn(Handle) -> c_int,
    record_state: unsafe extern "C" fn(Handle, c_int, *const u64) -> c_int,
    finalize: extern "C" fn(u64) -> c_int,
}

impl<Init> FunctionTable<Init> {
    const fn of<H: Platform, V: AbiVersion>(init: Init) -> Self {
        Self {
            name: &c"ncclscope".to_bytes_with_nul()[0],
            init,
            start_event: start_event::<H, V>,
            stop_event: stop_event::<H>,
            record_state: record_state::<H, V>,
            finalize: finalize::<H>,
        }
    }
}

/// Runs `work` if we are recording.
#[inline(always)]
fn guarded<H: Platform, T>(otherwise: T, work: impl FnOnce(&Recorder) -> T) -> T {
    let Some(recorder) = H::recorder() else { return otherwise };
    shielded::<H, _>(otherwise, || work(recorder))
}

/// A panic is counted, and ends recording.
#[inline(always)]
fn shielded<H: Platform, T>(otherwise: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        if let Some(recorder) = H::recorder() {
            recorder.journal.count_panic();
            stop_recording::<H>(recorder);
        }
        otherwise
    })
}

/// For good: after a pause, the two ends of a connection would number its chunks differently.
#[cold]
pub(crate) fn stop_recording<H: Platform>(recorder: &Recorder) {
    IDLE_MASK.store(recorder.kernels.mask.remove(!0), Relaxed);
    H::give_up();
}

/// # Safety
/// Each pointer is null or valid, the mask for as long as callbacks come, and the name is a C string.
unsafe fn init<H: Platform, V: AbiVersion>(
    context: *mut u64,
    mask: *mut c_int,
    communicator: Communicator,
    logger: Logger,
) -> c_int {
    let say = |message: &str| log(logger, message);
    let _ = catch_unwind(|| H::prepare(mask.cast_const().cast(), &say));
    let Communicator { id, name, nodes, ranks, rank } = communicator;
    let (ranks, nodes) = (ranks as u32, nodes as u32);
    let joined = guarded::<H, _>(None, |Recorder { journal, kernels, ranges, .. }| {
        let has_copies = V::NUMBER >= 6 && kernels.mask.wanted() as u64 & kind::COLL != 0;
        // SAFETY: the caller's promise.
        let name = unsafe {
            kernels.mask.attach(mask, if has_copies { kind::CE_COLL } else { 0 });
            text(name)
        };
        let gpu = H::gpu();
        let joined = journal.join(id, name, (rank as u32, ranks), nodes, gpu.as_ref());
        if joined != Context::INERT {
            kernels.join(journal, V::NUMBER, joined, (ranks, nodes));
        }
        let events = kernels.mask.publish();
        H::start_heartbeats();
        ranges.iter().for_each(|ranges| ranges.join(joined, id, name, (ranks, nodes)));
        let gpu = gpu.map_or("an unknown GPU".into(), |gpu| format!("{} at {}", gpu.uuid, gpu.bus_id));
        let outcome = match joined {
            Context::INERT => "is beyond the journal's limits, and not recorded".into(),
            _ => format!("is recorded with event mask {events}"),
        };
        say(&format!("rank {rank} of {ranks} in communicator {id:#x}, on {gpu}, {outcome}"));
        Some(joined)
    });
    // SAFETY: the caller's promise.
    unsafe { answer(context, joined, mask) };
    SUCCESS
}

/// Fills in what `init` must. With no context, nothing is recorded.
///
/// # Safety
/// Each pointer is null or valid.
unsafe fn answer(place: *mut u64, context: Option<Context>, mask: *mut c_int) {
    // SAFETY: the caller's promise. Other threads read the mask, atomically.
    unsafe {
        if !place.is_null() {
            place.write(context.unwrap_or(Context::INERT).0);
        }
        if !mask.is_null() && context.is_none() {
            AtomicI32::from_ptr(mask).store(IDLE_MASK.load(Relaxed), Relaxed);
        }
    }
}

unsafe extern "C" fn start_event<H: Platform, V: AbiVersion>(
    context: u64,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    if handle.is_null() {
        return SUCCESS;
    }
    // SAFETY: NCCL passes a descriptor of the type it names, and a slot that it will read whatever we do.
    unsafe {
        if descriptor.is_null() {
            handle.write(Handle::NONE);
        } else if V::kind(descriptor) == kind::PROXY_STEP {
            // Most events are chunks, and starting one is plain arithmetic.
            handle.write((*descriptor).parent.chunk((*V::details(descriptor)).proxy_step as u32));
        } else {
            return start_other::<H, V>(context, handle, descriptor);
        }
    }
    SUCCESS
}

/// Apart from `start_event`, so that a chunk does not pay for saving the registers that this needs.
#[inline(never)]
unsafe extern "C" fn start_other<H: Platform, V: AbiVersion>(
    context: u64,
    handle: *mut Handle,
    descriptor: *const Descriptor,
) -> c_int {
    let started = guarded::<H, _>(Handle::NONE, |recorder| {
        // SAFETY: as in `start_event`, which has ruled out null.
        let event = unsafe { descriptor::event::<V>(descriptor) };
        // Once a launch is often enough, and spares the thread that moves the data.
        if matches!(event, Some(Event::Launch)) && recorder.journal.is_switched_off() {
            stop_recording::<H>(recorder);
            recorder.ranges.iter().for_each(|ranges| ranges.leave(None));
            return Handle::NONE;
        }
        // SAFETY: it is asked only of a call, whose slot this is.
        let find_copy = |call, is_nccl| unsafe { call_mask::find::<V>(handle, call, is_nccl) };
        let start = |event| recorder.start((V::NUMBER, Context(context)), event, H::now, find_copy);
        let started = event.map_or(Handle::NONE, start);
        if let Some(ranges) = &recorder.ranges {
            // SAFETY: likewise.
            unsafe { start_range::<V>(ranges, context, descriptor, started) };
        }
        started
    });
    // SAFETY: likewise.
    unsafe { handle.write(started) };
    opaque_success()
}

/// It reads the descriptor again, so that without ranges the event need not be kept.
#[cold]
#[inline(never)]
unsafe fn start_range<V: AbiVersion>(
    ranges: &Ranges,
    context: u64,
    descriptor: *const Descriptor,
    handle: Handle,
) {
    // SAFETY: as in `start_other`.
    if let Some(event) = unsafe { descriptor::event::<V>(descriptor) } {
        ranges.started(Context(context), &event, handle);
    }
}

/// # Safety
/// `argument` is null or points to a state's arguments.
unsafe extern "C" fn record_state<H: Platform, V: AbiVersion>(
    handle: Handle,
    state: c_int,
    argument: *const u64,
) -> c_int {
    if state == SEND_OFFERED {
        // RDMA sends this in a tight loop.
        let is_held = |journal: &Pages| journal.chunk_is_held(handle.connection());
        return if H::journal_on_cycles().is_some_and(is_held) { SUCCESS } else { offer::<H>(handle) };
    }
    // Only so that the test above is made first.
    cold_path();
    let argument = if argument.is_null() { argument } else { argument.wrapping_byte_add(V::TIMESTAMP_BYTES) };
    // SAFETY: the caller's promise.
    unsafe {
        match state {
            SEND_TAKEN => record::<H, SEND_TAKEN>(handle, argument),
            RECEIVE_POSTED => record::<H, RECEIVE_POSTED>(handle, argument),
            RECEIVE_ARRIVED => record::<H, RECEIVE_ARRIVED>(handle, argument),
            KERNEL_STOPPED => record::<H, KERNEL_STOPPED>(handle, argument),
            _ => SUCCESS,
        }
    }
}

extern "C" fn stop_event<H: Platform>(handle: Handle) -> c_int {
    // SAFETY: the argument may be null.
    unsafe {
        match handle.kind() {
            handle::kind::SEND_CHUNK => record::<H, SEND_COMPLETED>(handle, ptr::null()),
            _ if handle.is_any_transfer() => record::<H, TRANSFER_ENDED>(handle, ptr::null()),
            handle::kind::GROUP if handle != Handle::NONE => record::<H, GROUP_ENDED>(handle, ptr::null()),
            _ => SUCCESS,
        }
    }
}

#[inline(never)]
extern "C" fn offer<H: Platform>(chunk: Handle) -> c_int {
    let is_first =
        guarded::<H, _>(false, |recorder| progress::is_first_offer(&recorder.journal, chunk, H::now));
    // SAFETY: the argument may be null.
    if is_first { unsafe { record::<H, SEND_OFFERED>(chunk, ptr::null()) } } else { opaque_success() }
}

/// Each state has a function of its own, and each clock too, so that none saves the registers that another needs.
///
/// # Safety
/// `argument` is null or points to eight readable bytes.
#[inline(never)]
unsafe extern "C" fn record<H: Platform, const STATE: c_int>(handle: Handle, argument: *const u64) -> c_int {
    // SAFETY: the caller's promise.
    let argument = move || unsafe { argument.as_ref() }.copied().unwrap_or(0);
    let Some(journal) = H::journal_on_cycles() else {
        return record_on_any_clock::<H, STATE>(handle, argument);
    };
    shielded::<H, _>((), || progress::state(journal, handle, STATE, argument, || Clock::Cycles.ticks()));
    opaque_success()
}

#[inline(never)]
fn record_on_any_clock<H: Platform, const STATE: c_int>(
    handle: Handle,
    argument: impl FnOnce() -> u64,
) -> c_int {
    guarded::<H, _>((), |recorder| {
        progress::state(&recorder.journal, handle, STATE, argument, H::now);
        recorder.ranges.iter().for_each(|ranges| ranges.progressed(handle, STATE));
    });
    opaque_success()
}

/// A compiler that knows what a function returns calls it, and returns that itself. Otherwise it jumps there.
#[inline(always)]
fn opaque_success() -> c_int {
    let mut result = i64::from(SUCCESS);
    // SAFETY: it is only a comment.
    unsafe { std::arch::asm!("/* {} */", inout(reg) result, options(pure, nomem, nostack, preserves_flags)) };
    result as c_int
}

extern "C" fn finalize<H: Platform>(context: u64) -> c_int {
    guarded::<H, _>((), |recorder| {
        recorder.kernels.leave(Context(context));
        recorder.journal.leave(Context(context));
        recorder.ranges.iter().for_each(|ranges| ranges.leave(Some(Context(context))));
    });
    SUCCESS
}

/// Shown with `NCCL_DEBUG=INFO`.
fn log(logger: Logger, message: &str) {
    const INFO: c_int = 3;
    const INIT_AND_PROFILE: c_ulong = 0x1 | 0x4000;
    if let (Some(logger), Ok(message)) = (logger, CString::new(message)) {
        // SAFETY: the format takes one C string, and gets one.
        unsafe {
            logger(
                INFO,
                INIT_AND_PROFILE,
                c"ncclscope".as_ptr(),
                0,
                c"ncclscope: %s".as_ptr(),
                message.as_ptr(),
            )
        };
    }
}

/// # Safety
/// `pointer` is null, or a C string that outlives the result.
#[inline(always)]
unsafe fn text<'a>(pointer: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if pointer.is_null() { b"" } else { unsafe { CStr::from_ptr(pointer) }.to_bytes() }
}
