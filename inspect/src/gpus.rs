//! What NVML says of the GPUs. Without NVIDIA's driver there are none.

use std::thread;
use std::time::Duration;

use ncclscope_protocol::inspection::GpuHealth;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::event::EventData;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::{Device, Nvml};

const MAX_GPUS: u32 = 16;
const MAX_NVLINKS: u32 = 18;

/// NVML's numbers for its fields.
const UNCORRECTED_ERRORS: u32 = 4;
const REMAP_PENDING: u32 = 144;
const REMAP_FAILED: u32 = 145;
/// Over all links: CRC errors of flow control and of data, replays and recoveries.
const NVLINK_ERRORS: [u32; 4] = [38, 45, 52, 59];

/// Reads each twice, so long apart. Of the two clocks the higher counts, since an idle GPU lowers its own.
pub(crate) fn watch(duration: Duration) -> Vec<GpuHealth> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    let count = nvml.device_count().unwrap_or(0).min(MAX_GPUS);
    let devices = Vec::from_iter((0..count).filter_map(|index| nvml.device_by_index(index).ok()));
    let before = Vec::from_iter(devices.iter().map(read));
    thread::sleep(duration);
    let combined = |(device, before): (&Device, GpuHealth)| {
        let now = read(device);
        GpuHealth {
            busy_percent: now.busy_percent.zip(before.busy_percent).map(|(a, b)| a.midpoint(b)),
            megahertz: now.megahertz.max(before.megahertz),
            throttle_bits: now.throttle_bits | before.throttle_bits,
            nvlink_errors: now.nvlink_errors.saturating_sub(before.nvlink_errors),
            ..now
        }
    };
    devices.iter().zip(before).map(combined).collect()
}

/// Tells of each Xid from now on, with its GPU's UUID. It returns only if NVML fails.
pub fn watch_xids(tell: impl Fn(String, u64)) -> Option<()> {
    let nvml = Nvml::init().ok()?;
    let mut events = nvml.create_event_set().ok()?;
    for device in
        (0..nvml.device_count().ok()?.min(MAX_GPUS)).filter_map(|index| nvml.device_by_index(index).ok())
    {
        events = device.register_events(EventTypes::CRITICAL_XID_ERROR, events).ok()?;
    }
    loop {
        match events.wait(60_000) {
            Ok(EventData { device, event_data: Some(XidError::Value(code)), .. }) => {
                tell(device.uuid().ok()?, code)
            }
            Ok(_) | Err(NvmlError::Timeout) => {}
            Err(_) => return None,
        }
    }
}

fn read(device: &Device) -> GpuHealth {
    let field = |id| match device
        .field_values_for(&[FieldId(id)])
        .ok()
        .and_then(|mut all| all.pop()?.ok()?.value.ok())
    {
        Some(SampleValue::U32(value)) => value.into(),
        Some(SampleValue::U64(value)) => value,
        _ => 0,
    };
    let is_active = |&link: &u32| device.link_wrapper_for(link).is_active().unwrap_or(false);
    let utilization = device.utilization_rates().ok();
    GpuHealth {
        uuid: device.uuid().unwrap_or_default(),
        busy_percent: utilization.as_ref().map(|it| it.gpu),
        memory_busy_percent: utilization.map(|it| it.memory),
        megahertz: device.clock_info(Clock::SM).ok(),
        max_megahertz: device.max_clock_info(Clock::SM).ok(),
        celsius: device.temperature(TemperatureSensor::Gpu).ok(),
        throttle_bits: device.current_throttle_reasons().map_or(0, |it| it.bits()),
        uncorrected_errors: field(UNCORRECTED_ERRORS),
        has_pending_remap: field(REMAP_PENDING) > 0,
        has_failed_remap: field(REMAP_FAILED) > 0,
        pcie_lanes: device.current_pcie_link_width().ok(),
        max_pcie_lanes: device.max_pcie_link_width().ok(),
        active_nvlinks: (0..MAX_NVLINKS).filter(is_active).count() as u32,
        nvlink_errors: NVLINK_ERRORS.into_iter().map(field).fold(0, u64::saturating_add),
    }
}
