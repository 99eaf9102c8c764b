//! Which of a rank's readings could be why it is late, hangs or has crashed.

use std::mem::discriminant;

use itertools::Itertools;
use ncclscope_model::FindingKind;
use ncclscope_model::evidence::{Cause, Throttle};
use ncclscope_protocol::inspection::{GpuHealth, HostLoad};

/// Percent of the peers' clock. Healthy GPUs under one load differ by less.
const SLOW_CLOCK_BELOW: u64 = 90;
/// Percent of the time.
const MIN_STALL: u8 = 15;
/// NVML's bits.
const THERMAL: u64 = 0x20 | 0x40;
const POWER_BRAKE: u64 = 0x80;
const HARDWARE: u64 = 0x8;
/// It is usual under load, and an idle GPU lowers its own clock.
const POWER_CAP: u64 = 0x4;
const IDLE: u64 = 0x1;

#[derive(Clone, Copy, Default)]
pub(super) struct Readings<'a> {
    pub(super) gpu: Option<&'a GpuHealth>,
    pub(super) host: Option<HostLoad>,
}

/// The gravest first.
pub(super) fn of_rank(own: Readings, peers: &[Readings], kind: FindingKind) -> Vec<Cause> {
    let mut causes = Vec::new();
    if let Some(gpu) = own.gpu {
        causes
            .extend((gpu.uncorrected_errors > 0).then_some(Cause::UncorrectedErrors(gpu.uncorrected_errors)));
        let has_failed = gpu.has_failed_remap;
        causes.extend((has_failed || gpu.has_pending_remap).then_some(Cause::RowRemap { has_failed }));
        causes.extend((gpu.nvlink_errors > 0).then_some(Cause::NvlinkErrors(gpu.nvlink_errors)));
        let usual = |of: fn(&GpuHealth) -> Option<u32>| median(peers.iter().filter_map(|it| of(it.gpu?)));
        let nvlinks = usual(|it| Some(it.active_nvlinks)).filter(|&usual| gpu.active_nvlinks < usual);
        causes.extend(nvlinks.map(|usual| Cause::NvlinksDown { active: gpu.active_nvlinks, usual }));
        if !kind.stops_job() {
            causes.extend(slow_clock(gpu, usual(|it| it.megahertz)));
            let narrow = gpu.pcie_lanes.zip(usual(|it| it.pcie_lanes)).filter(|&(own, usual)| own < usual);
            causes.extend(narrow.map(|(lanes, usual)| Cause::NarrowPcie { lanes, usual }));
        }
    }
    if let Some(host) = own.host {
        // Ranks of one pod share its limits, and ranks that spin in a wait use up theirs too.
        let stall = |of: fn(HostLoad) -> u8| {
            let usual = median(peers.iter().filter_map(|it| it.host.map(of))).unwrap_or(0);
            Some(of(host)).filter(|&own| own >= MIN_STALL && own / 2 >= usual)
        };
        causes.extend(stall(|it| it.waiting_for_disk).map(Cause::WaitsForDisk));
        causes.extend(stall(|it| it.waiting_for_memory).map(Cause::WaitsForMemory));
        let cpu = stall(|it| it.throttled)
            .map(Cause::CpuThrottled)
            .or(stall(|it| it.waiting_for_cpu).map(Cause::WaitsForCpu));
        causes.extend(cpu.filter(|_| !kind.stops_job()));
    }
    causes
}

/// Those that more than half of the ranks have.
pub(super) fn of_most(ranks: &[Readings], kind: FindingKind) -> Vec<Cause> {
    let all = Vec::from_iter(ranks.iter().flat_map(|&rank| of_rank(rank, &[], kind)));
    let counts = all.iter().counts_by(discriminant);
    let common = all.iter().filter(|&cause| counts[&discriminant(cause)] * 2 > ranks.len());
    common.unique_by(|&cause| discriminant(cause)).cloned().collect()
}

fn slow_clock(gpu: &GpuHealth, of_peers: Option<u32>) -> Option<Cause> {
    let has = |bits| gpu.throttle_bits & bits != 0;
    let (reason, usual) = match () {
        _ if has(THERMAL) => (Some(Throttle::Thermal), of_peers.or(gpu.max_megahertz)),
        _ if has(POWER_BRAKE) => (Some(Throttle::Power), of_peers.or(gpu.max_megahertz)),
        _ if has(HARDWARE) => (Some(Throttle::Hardware), of_peers.or(gpu.max_megahertz)),
        _ if has(POWER_CAP) => (Some(Throttle::Power), of_peers),
        _ => (None, of_peers.filter(|_| !has(IDLE))),
    };
    let (megahertz, usual) = gpu.megahertz.zip(usual)?;
    let is_slow = u64::from(megahertz) * 100 < u64::from(usual) * SLOW_CLOCK_BELOW;
    is_slow.then_some(Cause::SlowClock { reason, megahertz, usual })
}

fn median<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.get(values.len() / 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(megahertz: u32, throttle_bits: u64) -> GpuHealth {
        let (megahertz, max_megahertz) = (Some(megahertz), Some(1980));
        GpuHealth {
            megahertz,
            max_megahertz,
            throttle_bits,
            pcie_lanes: Some(16),
            active_nvlinks: 18,
            ..GpuHealth::default()
        }
    }

    fn of_gpu(own: GpuHealth, peer: GpuHealth) -> Vec<Cause> {
        let [own, peer] = [&own, &peer].map(|gpu| Readings { gpu: Some(gpu), host: None });
        of_rank(own, &[peer; 3], FindingKind::Straggler)
    }

    #[test]
    fn a_gpu_is_a_cause_only_where_it_is_worse_than_its_peers() {
        let well = || gpu(1980, 0);
        let hot = Cause::SlowClock { reason: Some(Throttle::Thermal), megahertz: 1110, usual: 1980 };
        assert_eq!(of_gpu(gpu(1110, 0x40), well()), [hot]);
        assert_eq!(of_gpu(gpu(1400, POWER_CAP), gpu(1450, POWER_CAP)), []);
        assert_eq!(of_gpu(gpu(345, IDLE), well()), []);
        assert_eq!(
            of_gpu(GpuHealth { pcie_lanes: Some(8), ..well() }, well()),
            [Cause::NarrowPcie { lanes: 8, usual: 16 }]
        );
        assert_eq!(
            of_gpu(GpuHealth { active_nvlinks: 17, ..well() }, well()),
            [Cause::NvlinksDown { active: 17, usual: 18 }]
        );
    }

    #[test]
    fn what_all_ranks_have_explains_a_slowdown_and_no_straggler() {
        let waiting = |percent| Readings {
            gpu: None,
            host: Some(HostLoad { waiting_for_disk: percent, ..HostLoad::default() }),
        };
        assert_eq!(of_rank(waiting(60), &[waiting(0); 3], FindingKind::Straggler), [Cause::WaitsForDisk(60)]);
        assert_eq!(of_rank(waiting(60), &[waiting(50); 3], FindingKind::Straggler), []);
        assert_eq!(
            of_most(&[waiting(60), waiting(50), waiting(0)], FindingKind::Slowdown),
            [Cause::WaitsForDisk(60)]
        );
        assert_eq!(of_most(&[waiting(60), waiting(0), waiting(0)], FindingKind::Slowdown), []);
    }
}
