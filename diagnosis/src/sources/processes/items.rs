//! Inspections, as a finding's evidence.

use std::collections::BTreeMap;

use ncclscope_model::words::{self, capitalized};
use ncclscope_model::{EvidenceItem, Place};
use ncclscope_protocol::inspection::{Inspection, NoStacks};

use super::causes::Readings;

const MAX_GROUPS: usize = 4;
/// Of the ranks that are not blamed, and of the blamed one's other threads.
const FEW_FRAMES: usize = 10;
const MAX_LINES: usize = 24;
const MAX_OTHER_STACKS: usize = 2;

/// `None` is a rank that did not answer.
pub(super) fn of_rank(place: &Place, inspection: Option<&Inspection>, is_running: bool) -> Vec<EvidenceItem> {
    let rank = capitalized(&place.rank_name());
    let stack = |rest: &str, frames| EvidenceItem::new("Stack", &format!("{rank}{rest}"), frames);
    let missing = |why| stack(&format!(" has no stack, because {why}"), &[]);
    let Some(inspection) = inspection else {
        return vec![missing(
            "it did not answer. Its process may be stopped, or unable to start ncclscope's helper",
        )];
    };
    let (of_main, of_others): (Vec<_>, Vec<_>) = inspection.stacks.iter().partition(|it| it.is_main_thread);
    let of_main = of_main.into_iter().take(if is_running { 2 } else { 1 }).map(|it| {
        let share = if it.percent < 100 { format!(", in {}% of samples", it.percent) } else { String::new() };
        stack(&share, first(&it.frames, MAX_LINES))
    });
    let of_others = of_others.into_iter().take(if is_running { 0 } else { MAX_OTHER_STACKS });
    let of_others = of_others.map(|it| stack(", another thread", first(&it.frames, FEW_FRAMES)));
    let threads = first(&inspection.threads, MAX_LINES);
    let threads = EvidenceItem::new("Threads", &format!("{rank} has these threads"), threads);
    of_main.chain(inspection.no_stacks.map(why).map(missing)).chain(of_others).chain([threads]).collect()
}

/// By their main threads' commonest stacks, the smallest group first.
pub(super) fn grouped(ranks: &[(&Place, &Inspection)], is_sample: bool) -> Vec<EvidenceItem> {
    let mut groups = BTreeMap::<(&[String], &str), Vec<u32>>::new();
    for (place, inspection) in ranks {
        let frames = inspection.stacks.first().map_or(&[][..], |stack| first(&stack.frames, FEW_FRAMES));
        groups.entry((frames, inspection.no_stacks.map_or("", why))).or_default().extend(place.rank);
    }
    let mut groups = Vec::from_iter(groups.into_iter().filter(|(_, ranks)| !ranks.is_empty()));
    groups.sort_by_key(|(_, ranks)| ranks.len());
    // The largest shows what is usual.
    groups.drain(groups.len().min(MAX_GROUPS).saturating_sub(1)..groups.len().saturating_sub(1));
    let item = |((frames, why), ranks): ((&[String], &str), _)| {
        let sample = if is_sample { ", of those sampled" } else { "" };
        let why = if why.is_empty() { String::new() } else { format!(": no stack, because {why}") };
        EvidenceItem::new("Stack", &format!("{}{sample}{why}", capitalized(&words::ranks(ranks))), frames)
    };
    groups.into_iter().map(item).collect()
}

pub(super) fn readings(place: &Place, readings: Readings) -> impl Iterator<Item = EvidenceItem> {
    let gpu = readings.gpu.map(|gpu| {
        let of = |pair: Option<(u32, u32)>, unit| pair.map(|(own, most)| format!("{own} of {most} {unit}"));
        let figures = [
            gpu.busy_percent.map(|percent| format!("{percent}% busy")),
            of(gpu.megahertz.zip(gpu.max_megahertz), "MHz"),
            gpu.celsius.map(|degrees| format!("{degrees} °C")),
            of(gpu.pcie_lanes.zip(gpu.max_pcie_lanes), "PCIe lanes"),
            Some(format!("{} NVLinks up", gpu.active_nvlinks)),
            Some(format!("{} uncorrected ECC errors", gpu.uncorrected_errors)),
        ];
        let figures = Vec::from_iter(figures.into_iter().flatten()).join(", ");
        EvidenceItem::new("GPU", &format!("The GPU of {}: {figures}", place.rank_name()), &[])
    });
    let host = readings.host.map(|it| {
        let summary = format!(
            "{} ran for {}% of the time, and waited for a CPU for {}%, the disk for {}% and memory for {}%",
            capitalized(&place.rank_name()),
            it.running,
            it.waiting_for_cpu.max(it.throttled),
            it.waiting_for_disk,
            it.waiting_for_memory
        );
        EvidenceItem::new("Host", &summary, &[])
    });
    gpu.into_iter().chain(host)
}

fn first(lines: &[String], count: usize) -> &[String] {
    &lines[..lines.len().min(count)]
}

fn why(reason: NoStacks) -> &'static str {
    match reason {
        NoStacks::NoPython => "the process does not run Python",
        NoStacks::Refused => "the kernel refused to let it be read: check kernel.yama.ptrace_scope",
        NoStacks::Unreadable => "its Python could not be read",
        NoStacks::LowMemory => "the job is too near its memory limit",
    }
}
