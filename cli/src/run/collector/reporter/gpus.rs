//! The GPUs' use and memory, from NVML. Without NVIDIA's driver there are no figures, and no complaint.

use std::time::Duration;

use ncclscope_report::{Reading, Resource};
use nvml_wrapper::{Device, Nvml};

use super::sampler::Ticker;

/// NVML's own figures cover a sixth of a second or more.
const READ_EVERY: Duration = Duration::from_millis(250);
const MAX_GPUS: u32 = 24;

#[derive(Clone)]
pub(super) struct NvmlGpu {
    /// As `nvidia-smi` numbers it.
    index: u32,
    pub(super) uuid: String,
    pub(super) model: Option<String>,
}

impl NvmlGpu {
    /// The names of its use and of its memory.
    pub(super) fn series(&self) -> [String; 2] {
        [format!("gpu_{}", self.index), format!("gpu_{}_memory", self.index)]
    }

    /// Under MIG a GPU tells only its memory.
    fn read(&self, device: &Device) -> impl Iterator<Item = Reading> + use<> {
        let [busy, memory] = self.series();
        let busy = device
            .utilization_rates()
            .map(|it| Reading::new(Resource::Gpu, busy, it.gpu.into()).out_of(100.0));
        let memory = (device.memory_info())
            .map(|it| Reading::new(Resource::GpuMemory, memory, it.used as f64).out_of(it.total as f64));
        busy.into_iter().chain(memory)
    }
}

pub(super) fn sample(pace: &Ticker) {
    let Ok(nvml) = Nvml::init() else { return };
    let open = |index| {
        let device = nvml.device_by_index(index).ok()?;
        Some((NvmlGpu { index, uuid: device.uuid().unwrap_or_default(), model: device.name().ok() }, device))
    };
    let gpus: Vec<_> = (0..nvml.device_count().unwrap_or(0).min(MAX_GPUS)).filter_map(open).collect();
    pace.record.known().gpus = gpus.iter().map(|(gpu, _)| gpu.clone()).collect();
    pace.every(READ_EVERY, |_| gpus.iter().flat_map(|(gpu, device)| gpu.read(device)).collect());
}
