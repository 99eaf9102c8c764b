//! Which GPU a communicator is on. NCCL does not say, but calls `init` with that GPU current. So we
//! ask the CUDA driver that it has loaded: these calls only look things up.

use std::ffi::{CStr, c_char, c_int};

use ncclscope_journal::Gpu;

use crate::library::Library;

type CurrentDevice = unsafe extern "C" fn(*mut c_int) -> c_int;
type BusId = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int;
type Uuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;

/// `None` if the driver is not loaded, or the calling thread has no context.
pub(crate) fn current() -> Option<Gpu> {
    let driver = Library::already_loaded(c"libcuda.so.1")?;
    let (mut device, mut bus_id, mut uuid) = (0, [0u8; 32], [0; 16]);
    // SAFETY: these are the driver's signatures, and each pointer has the room that its call needs.
    let is_known = unsafe {
        driver.function::<CurrentDevice>(c"cuCtxGetDevice")?(&mut device) == 0
            && driver.function::<BusId>(c"cuDeviceGetPCIBusId")?(bus_id.as_mut_ptr().cast(), 31, device) == 0
            && driver.function::<Uuid>(c"cuDeviceGetUuid")?(&mut uuid, device) == 0
    };
    let bus_id = CStr::from_bytes_until_nul(&bus_id).ok()?.to_str().ok()?.to_ascii_lowercase();
    is_known.then(|| Gpu { bus_id, uuid: spell(uuid) })
}

/// Whether the driver can give this thread's GPU's memory to a NIC as a DMA-BUF.
pub(crate) fn supports_dma_buf() -> Option<bool> {
    type Attribute = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;
    const DMA_BUF_SUPPORTED: c_int = 124;
    let (driver, mut device, mut value) = (Library::already_loaded(c"libcuda.so.1")?, 0, 0);
    // SAFETY: these are the driver's signatures, and each pointer is to a live int.
    let is_known = unsafe {
        driver.function::<CurrentDevice>(c"cuCtxGetDevice")?(&mut device) == 0
            && driver.function::<Attribute>(c"cuDeviceGetAttribute")?(&mut value, DMA_BUF_SUPPORTED, device)
                == 0
    };
    is_known.then_some(value != 0)
}

fn spell(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
