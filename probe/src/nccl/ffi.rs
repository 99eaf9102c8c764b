//! The few calls of CUDA's driver and of NCCL that a probe needs. All of the crate's `unsafe` is here.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::ptr;

use libloading::Library;

use super::libraries;
use crate::{Cause, Failure, Gpu};

type CommHandle = *mut c_void;
type DeviceAddress = u64;

const CUDA_NOT_READY: c_int = 600;
const CUDA_STREAM_NON_BLOCKING: c_uint = 1;
const NCCL_UINT8: c_int = 1;

#[repr(C)]
#[derive(Clone, Copy)]
struct UniqueId([u8; 128]);

/// Declares a table of C functions, and its `load`.
macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $table {
            fn load(candidates: &[PathBuf]) -> Result<Self, String> {
                let library = open(candidates)?;
                Ok(Self {
                    // SAFETY: the type is the one in the library's header, and the library is never unloaded.
                    $($name: *unsafe { library.get(stringify!($name)) }.map_err(describe)?,)*
                })
            }
        }
    };
}

functions!(Cuda {
    cuInit(c_uint) -> c_int;
    cuGetErrorString(c_int, *mut *const c_char) -> c_int;
    cuDeviceGetCount(*mut c_int) -> c_int;
    cuDeviceGet(*mut c_int, c_int) -> c_int;
    cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    cuDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
    cuDeviceGetUuid(*mut [u8; 16], c_int) -> c_int;
    cuDevicePrimaryCtxRetain(*mut CommHandle, c_int) -> c_int;
    cuCtxSetCurrent(CommHandle) -> c_int;
    cuCtxSynchronize() -> c_int;
    cuMemAlloc_v2(*mut DeviceAddress, usize) -> c_int;
    cuMemsetD8_v2(DeviceAddress, u8, usize) -> c_int;
    cuMemcpyHtoD_v2(DeviceAddress, *const u8, usize) -> c_int;
    cuMemcpyDtoH_v2(*mut u8, DeviceAddress, usize) -> c_int;
    cuStreamCreate(*mut CommHandle, c_uint) -> c_int;
    cuStreamQuery(CommHandle) -> c_int;
});

functions!(Nccl {
    ncclGetErrorString(c_int) -> *const c_char;
    ncclGetUniqueId(*mut UniqueId) -> c_int;
    ncclCommInitRank(*mut CommHandle, c_int, UniqueId, c_int) -> c_int;
    ncclCommGetAsyncError(CommHandle, *mut c_int) -> c_int;
    ncclCommDestroy(CommHandle) -> c_int;
    ncclSend(DeviceAddress, usize, c_int, c_int, CommHandle, CommHandle) -> c_int;
    ncclRecv(DeviceAddress, usize, c_int, c_int, CommHandle, CommHandle) -> c_int;
});

/// The first that loads, or why the first did not.
fn open(candidates: &[PathBuf]) -> Result<&'static Library, String> {
    let mut complaint = None;
    for path in candidates {
        // SAFETY: these are the libraries that the host's jobs load, and this process exists only to run them.
        match unsafe { Library::new(path) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => complaint = complaint.or(Some(describe(error))),
        }
    }
    Err(complaint.unwrap_or_default())
}

fn describe(error: libloading::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Calls CUDA, and returns from the function if it fails.
macro_rules! cuda {
    ($libraries:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: each pointer is to a live local of the declared type and length, each handle came from CUDA, and
        // each range of the GPU's memory lies within an allocation.
        let code = unsafe { ($libraries.cuda.$name)($($argument),*) };
        $libraries.cuda_result(stringify!($name), code)?
    }};
}

/// Calls NCCL, and returns from the function if it fails.
macro_rules! nccl {
    ($libraries:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: as for CUDA. A communicator is used only while it lives, and only by the thread that made it.
        let code = unsafe { ($libraries.nccl.$name)($($argument),*) };
        $libraries.nccl_result(stringify!($name), code)?
    }};
}

#[derive(Clone, Copy)]
pub(super) struct Libraries {
    cuda: Cuda,
    nccl: Nccl,
}

impl Libraries {
    pub(super) fn load() -> Result<Self, Failure> {
        let missing =
            |what, why, fix: &str| Failure::new(Cause::NoNccl, format!("cannot load {what}: {why}. {fix}"));
        let cuda = Cuda::load(&libraries::cuda())
            .map_err(|why| missing("CUDA's driver", why, "NCCL needs a GPU; without one, use TCP."))?;
        let fix = format!("Install NCCL 2.7 or later, or set {} to its path.", libraries::NCCL_VARIABLE);
        let loaded =
            Self { cuda, nccl: Nccl::load(&libraries::nccl()).map_err(|why| missing("NCCL", why, &fix))? };
        cuda!(loaded, cuInit(0));
        Ok(loaded)
    }

    pub(super) fn gpus(&self) -> Result<Vec<Gpu>, Failure> {
        let mut count = 0;
        cuda!(self, cuDeviceGetCount(&mut count));
        (0..count).map(|index| self.gpu(index)).collect()
    }

    fn gpu(&self, index: c_int) -> Result<Gpu, Failure> {
        let (mut device, mut name, mut bus_id, mut uuid) = (0, [0_u8; 128], [0_u8; 32], [0; 16]);
        cuda!(self, cuDeviceGet(&mut device, index));
        cuda!(self, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device));
        cuda!(self, cuDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), bus_id.len() as c_int, device));
        cuda!(self, cuDeviceGetUuid(&mut uuid, device));
        let text =
            |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        let uuid = ["GPU", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        Ok(Gpu { bus_id: text(&bus_id).to_lowercase(), uuid, name: text(&name) })
    }

    /// Makes a GPU this thread's own, for NCCL too.
    pub(super) fn open(self, index: u32, buffer_bytes: usize) -> Result<Device, Failure> {
        let (mut device, mut context, mut stream) = (0, ptr::null_mut(), ptr::null_mut());
        let (mut outgoing, mut incoming) = (0, 0);
        cuda!(self, cuDeviceGet(&mut device, index as c_int));
        cuda!(self, cuDevicePrimaryCtxRetain(&mut context, device));
        cuda!(self, cuCtxSetCurrent(context));
        cuda!(self, cuStreamCreate(&mut stream, CUDA_STREAM_NON_BLOCKING));
        cuda!(self, cuMemAlloc_v2(&mut outgoing, buffer_bytes));
        cuda!(self, cuMemAlloc_v2(&mut incoming, buffer_bytes));
        Ok(Device { libraries: self, stream, outgoing, incoming, buffer_bytes })
    }

    fn cuda_result(&self, function: &str, code: c_int) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        let mut words = ptr::null();
        // SAFETY: CUDA leaves null, or a string that lives for ever.
        let words = unsafe {
            (self.cuda.cuGetErrorString)(code, &mut words);
            text_at(words)
        };
        let message = format!("{function} failed: {words} ({code}). Check the GPU with nvidia-smi.");
        Err(Failure::new(Cause::NoNccl, message))
    }

    fn nccl_result(&self, function: &str, code: c_int) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: NCCL returns a string that lives for ever.
        let words = unsafe { text_at((self.nccl.ncclGetErrorString)(code)) };
        Err(Failure::new(Cause::Nccl, format!("{function} failed: {words}. NCCL_DEBUG=WARN shows why.")))
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn text_at(text: *const c_char) -> String {
    if text.is_null() {
        "unknown error".to_owned()
    } else {
        // SAFETY: as the caller promised.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
    }
}

/// A GPU, with a buffer to send from and one to receive into. The process's end frees them.
pub(super) struct Device {
    libraries: Libraries,
    stream: CommHandle,
    outgoing: DeviceAddress,
    incoming: DeviceAddress,
    buffer_bytes: usize,
}

impl Device {
    pub(super) fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    pub(super) fn write_outgoing(&self, offset: usize, bytes: &[u8]) -> Result<(), Failure> {
        assert!(offset + bytes.len() <= self.buffer_bytes);
        cuda!(self.libraries, cuMemcpyHtoD_v2(self.outgoing + offset as u64, bytes.as_ptr(), bytes.len()));
        Ok(())
    }

    pub(super) fn read_incoming(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Failure> {
        assert!(offset + bytes.len() <= self.buffer_bytes);
        cuda!(
            self.libraries,
            cuMemcpyDtoH_v2(bytes.as_mut_ptr(), self.incoming + offset as u64, bytes.len())
        );
        Ok(())
    }

    /// It also waits for `write_outgoing`, which our stream would not.
    pub(super) fn clear_incoming(&self, bytes: usize) -> Result<(), Failure> {
        cuda!(self.libraries, cuMemsetD8_v2(self.incoming, 0, bytes.min(self.buffer_bytes)));
        cuda!(self.libraries, cuCtxSynchronize());
        Ok(())
    }

    pub(super) fn invite(&self) -> Result<Vec<u8>, Failure> {
        let mut id = UniqueId([0; _]);
        nccl!(self.libraries, ncclGetUniqueId(&mut id));
        Ok(id.0.to_vec())
    }

    /// `rank` is 0 or 1.
    pub(super) fn join(self, id: &[u8], rank: u8) -> Result<PairCommunicator, Failure> {
        let id = id.try_into().map_err(|_| Failure::new(Cause::Protocol, "that is not an NCCL id."))?;
        let (mut communicator, rank) = (ptr::null_mut(), c_int::from(rank));
        nccl!(self.libraries, ncclCommInitRank(&mut communicator, 2, UniqueId(id), rank));
        Ok(PairCommunicator { device: self, communicator, peer: 1 - rank })
    }
}

/// One rank of a communicator of two. Sends and receives are only queued, and run in order.
pub(super) struct PairCommunicator {
    pub(super) device: Device,
    communicator: CommHandle,
    peer: c_int,
}

impl PairCommunicator {
    pub(super) fn leads(&self) -> bool {
        self.peer == 1
    }

    pub(super) fn send(&self, bytes: usize) -> Result<(), Failure> {
        let Device { libraries, stream, outgoing, buffer_bytes, .. } = self.device;
        assert!(bytes <= buffer_bytes);
        nccl!(libraries, ncclSend(outgoing, bytes, NCCL_UINT8, self.peer, self.communicator, stream));
        Ok(())
    }

    pub(super) fn receive(&self, bytes: usize) -> Result<(), Failure> {
        let Device { libraries, stream, incoming, buffer_bytes, .. } = self.device;
        assert!(bytes <= buffer_bytes);
        nccl!(libraries, ncclRecv(incoming, bytes, NCCL_UINT8, self.peer, self.communicator, stream));
        Ok(())
    }

    /// Waits for all that is queued. It polls, because a network error never ends NCCL's kernel.
    pub(super) fn wait(&self) -> Result<(), Failure> {
        let Device { libraries, stream, .. } = self.device;
        loop {
            // SAFETY: the stream came from CUDA, and is never destroyed.
            match unsafe { (libraries.cuda.cuStreamQuery)(stream) } {
                CUDA_NOT_READY => {}
                code => return libraries.cuda_result("cuStreamQuery", code),
            }
            let mut code = 0;
            nccl!(libraries, ncclCommGetAsyncError(self.communicator, &mut code));
            libraries.nccl_result("a transfer", code)?;
            // NCCL's proxy thread may need this CPU.
            std::thread::yield_now();
        }
    }

    pub(super) fn leave(self) -> Result<(), Failure> {
        nccl!(self.device.libraries, ncclCommDestroy(self.communicator));
        Ok(())
    }
}

/// Ends the process without running the libraries' exit handlers, which would wait for a call that hangs.
pub(super) fn exit_at_once() -> ! {
    // SAFETY: `_exit` can be called at any time.
    unsafe { libc::_exit(0) }
}
