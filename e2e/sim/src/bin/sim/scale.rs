//! What the collector and an agent cost. CPU is the thread's own time, and memory the heap between rounds.

use clap::ValueEnum;
use ncclscope_diagnosis::{Diagnosis, Settings};
use ncclscope_sim::collect::{Collector, Costs, Troubles, true_time};
use ncclscope_sim::periodic::{Periodic, Schedule};
use ncclscope_sim::scenario::{Cluster, Transport};
use ncclscope_sim::{MILLISECOND, Nanos, SECOND, impatient, seconds};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// Not measured, since the roster is sent then.
const SETTLING: Nanos = 4 * SECOND;
const MEASURED: Nanos = 16 * SECOND;
/// Over sockets, a large job's links are timed in turns.
const MAX_WAIT: Nanos = 60 * SECOND;
const FABRICS: [(Transport, f64); 2] = [(Transport::InfiniBand, 400.0), (Transport::Sockets, 25.0)];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    /// One job of 1,024 ranks and more: at most two cores and 1 GB, and its slow link is named within 15 s
    Collector,
    /// 8 ranks of 100,000 chunks a second each: at most a quarter of a core and 64 MB
    Agent,
    /// Days of communicators coming and going: memory stays flat
    Memory,
}

/// Says whether every goal was met.
pub(crate) fn measure(only: Option<Part>, max_ranks: usize, days: f64) -> bool {
    let parts = Part::value_variants().iter().filter(|&&part| only.is_none_or(|only| only == part));
    let misses = parts.filter(|part| match part {
        Part::Collector => !collector(max_ranks),
        Part::Agent => !agent(),
        Part::Memory => !memory((days * 86_400e9) as Nanos),
    });
    misses.count() == 0
}

fn collector(max_ranks: usize) -> bool {
    println!(
        "transport    ranks  cores  cores/16384 ranks     MB  reply B/s/rank  its slow link is named after"
    );
    let mut has_passed = true;
    for fabric in FABRICS {
        let largest = if fabric.0.uses_rdma() { 131_072 } else { 16_384 };
        for ranks in [1024, 16_384, 131_072].into_iter().filter(|&ranks| ranks <= max_ranks.min(largest)) {
            let slow_from = Some(SETTLING + MEASURED / 2);
            let usage = Usage::of(Schedule { slow_from, ..schedule(ranks / 8, 8, fabric) });
            let cores = usage.costs.collector.as_secs_f64() / seconds(MEASURED);
            let traffic = usage.costs.reply_bytes as f64 / seconds(MEASURED) / ranks as f64;
            println!(
                "{:11} {ranks:6} {cores:6.3} {:18.3} {:6.1} {traffic:15.0}  {}",
                format!("{:?}", fabric.0),
                cores * 16_384.0 / ranks as f64,
                usage.collector_megabytes,
                usage
                    .named_after
                    .map_or("never, or not alone".into(), |after| format!("{:.1} s", seconds(after))),
            );
            has_passed &= cores <= 2.0
                && usage.collector_megabytes <= 1000.0
                && usage.named_after.is_some_and(|after| after <= 15 * SECOND);
        }
    }
    has_passed
}

fn agent() -> bool {
    const NODES: f64 = 2.0;
    // 100,000 sends and as many receives a second.
    let usage = Usage::of(Schedule {
        period: 10 * MILLISECOND,
        chunks: 1000,
        ..schedule(NODES as usize, 8, FABRICS[0])
    });
    let cores = usage.costs.agents.as_secs_f64() / seconds(MEASURED) / NODES;
    let megabytes = usage.agents_megabytes / NODES;
    let traffic = usage.costs.reply_bytes as f64 / seconds(MEASURED) / NODES;
    println!(
        "an agent, reading of files aside: {cores:.3} cores, {megabytes:.1} MB, replies of {traffic:.0} B/s"
    );
    cores <= 0.25 && megabytes <= 64.0
}

fn memory(duration: Nanos) -> bool {
    let mut has_passed = true;
    for fabric in FABRICS {
        let schedule = Schedule {
            period: 2 * SECOND,
            chunks: 8,
            operations_per_communicator: 30,
            ..schedule(2, 1, fabric)
        };
        let before = HEAP.current_usage();
        let mut collector = watch(schedule, Settings::default());
        let peaks = [1, 2, 3, 4, 5, 6, 7].map(|seventh| {
            HEAP.reset_peak_usage();
            collector.run_until(duration / 7 * seventh);
            (HEAP.peak_usage() - before) / 1000
        });
        println!(
            "{:?}, a new communicator each minute: peak kB in each seventh of the run {peaks:?}",
            fabric.0
        );
        has_passed &= 10 * peaks[6] <= 11 * peaks[1];
    }
    has_passed
}

fn schedule(nodes: usize, gpus_per_node: usize, fabric: (Transport, f64)) -> Schedule {
    let cluster = Cluster::new(nodes, gpus_per_node, fabric);
    Schedule {
        cluster,
        period: 500 * MILLISECOND,
        chunks: 32,
        operations_per_communicator: 1 << 20,
        slow_from: None,
    }
}

fn watch(schedule: Schedule, settings: Settings) -> Collector<Periodic> {
    let troubles = Troubles { clock_offset: 60 * SECOND, drift_ppm: 20.0, ..Troubles::default() };
    Collector::new(Periodic::new(schedule), settings, troubles, 0)
}

struct Usage {
    costs: Costs,
    collector_megabytes: f64,
    agents_megabytes: f64,
    named_after: Option<Nanos>,
}

impl Usage {
    fn of(schedule: Schedule) -> Self {
        let slow_from = schedule.slow_from;
        let mut collector = watch(schedule, impatient());
        collector.run_until(SETTLING);
        collector.costs = Some(Costs::default());
        collector.run_until(SETTLING + MEASURED);
        let costs = collector.costs.take().unwrap_or_default();
        while slow_from.is_some_and(|from| collector.now() < from + MAX_WAIT)
            && collector.findings().is_empty()
        {
            collector.round();
        }
        let named_at =
            <[_; 1]>::try_from(collector.findings()).ok().map(|[only]| true_time(only.detected_at));
        Self {
            costs,
            named_after: named_at.zip(slow_from).map(|(at, from)| at - from),
            collector_megabytes: freed_by(|| collector.diagnosis = Diagnosis::new(Settings::default())),
            agents_megabytes: freed_by(|| collector.stop_agents()),
        }
    }
}

fn freed_by(work: impl FnOnce()) -> f64 {
    let before = HEAP.current_usage();
    work();
    before.saturating_sub(HEAP.current_usage()) as f64 / 1e6
}
