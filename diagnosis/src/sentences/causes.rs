//! The words for what hardware, hosts and Nodes say is wrong.

use ncclscope_model::evidence::{Cause, Throttle};

const REPLACE: &str = "Move the job off the node, and report the GPU.";

pub(super) fn message(cause: &Cause) -> String {
    match cause {
        Cause::SlowClock { reason, megahertz, usual } => {
            let reason = match reason {
                Some(Throttle::Thermal) => "is in thermal slowdown",
                Some(Throttle::Power) => "is short of power",
                Some(Throttle::Hardware) => "is in hardware slowdown",
                None => "has a low clock",
            };
            format!("The GPU {reason}, at {megahertz} of {usual} MHz")
        }
        Cause::Xid(code) => format!("The GPU reported Xid {code}"),
        Cause::UncorrectedErrors(errors) => format!("The GPU counts {errors} uncorrected ECC errors"),
        Cause::RowRemap { has_failed: true } => "The GPU has failed to remap a row of its memory".into(),
        Cause::RowRemap { has_failed: false } => "The GPU needs a reset to remap a row of its memory".into(),
        Cause::NarrowPcie { lanes, usual } => {
            format!("The GPU has {lanes} PCIe lanes, where others have {usual}")
        }
        Cause::NvlinksDown { active, usual } => {
            format!("The GPU has {active} NVLinks up, where others have {usual}")
        }
        Cause::NvlinkErrors(errors) => format!("The GPU's NVLinks counted {errors} errors in a second"),
        Cause::WaitsForDisk(percent) => format!("The process waits for the disk {percent}% of the time"),
        Cause::CpuThrottled(percent) => {
            format!("The process is held to its CPU limit {percent}% of the time")
        }
        Cause::WaitsForCpu(percent) => format!("The process waits for a CPU {percent}% of the time"),
        Cause::WaitsForMemory(percent) => format!("The process waits for memory {percent}% of the time"),
        Cause::NodeCondition { node, name, message } => {
            format!("{node} has the condition {name}: {}", message.trim_end_matches('.'))
        }
    }
}

pub(super) fn remedy(cause: &Cause) -> &'static str {
    match cause {
        Cause::SlowClock { reason: Some(Throttle::Thermal), .. } => {
            "Move the job off the node, and have its cooling checked."
        }
        Cause::SlowClock { reason: Some(Throttle::Power), .. } => {
            "Have the GPU's power limit and power supply checked."
        }
        Cause::SlowClock { reason: None, .. } => "Reset the GPU's clocks, which may have been locked.",
        Cause::Xid(_) if cause.is_the_programs() => {
            "That Xid usually comes from the job's own kernels. Read its log for a CUDA error."
        }
        Cause::NarrowPcie { .. } => "Move the job off the node, and have the GPU reseated.",
        Cause::WaitsForDisk(_) => "Check the storage that it reads from or writes to.",
        Cause::CpuThrottled(_) => "Raise its CPU limit.",
        Cause::WaitsForCpu(_) => "Give it more CPUs, or move what competes for them.",
        Cause::WaitsForMemory(_) => "Raise its memory limit.",
        Cause::NodeCondition { .. } => {
            "Move the job off the node, and have what the condition names repaired."
        }
        _ => REPLACE,
    }
}
