//! Made-up jobs, whose pages have something in every section.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::{Finding, FindingKind, Fit, Link, Location, Measure, Pipeline, Place, Stage};
use ncclscope_report::{Id, Interval, Job, Operation, Reading, Report, Resource, TimelineBuilder};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Its time is in a hundred parts. It starts up until 10, pauses from 30 to 40, and has a slow link from rank 1 to
/// rank 2 from 60 to 80. Its GPUs are at 20% in the pause and otherwise at 95%, and were not seen from 90 to 95.
pub(crate) struct Sketch {
    pub(crate) ranks: u32,
    pub(crate) seconds: i64,
    /// How many others each rank sends to.
    pub(crate) peers: u32,
    /// What every name ends with.
    pub(crate) suffix: &'static str,
}

pub(crate) const SMALL: Sketch = Sketch { ranks: 4, seconds: 100, peers: 1, suffix: "" };

impl Sketch {
    pub(crate) fn report(&self) -> Report {
        self.report_with(|_, _, _| ())
    }

    /// `note` adds to each part of its time.
    pub(crate) fn report_with(&self, note: impl Fn(&mut TimelineBuilder, i64, &Interval)) -> Report {
        let links = (0..self.ranks).flat_map(|from| (1..=self.peers).map(move |hop| self.link(from, hop)));
        let report = Report {
            ranks: self.ranks as usize,
            nodes: self.ranks as usize,
            findings: vec![self.finding()],
            notes: vec![self.name("A note.")],
            links: links.collect(),
            operations: (10..26)
                .flat_map(|power| ["RING", "TREE"].map(|how| self.operation(1 << power, how)))
                .collect(),
            pipeline: Some(self.pipeline()),
            ..Report::default()
        };
        let job = Job {
            name: self.name("llama"),
            ids: vec![Id::new(&self.name("Namespace"), self.name("team"))],
            until: self.at(100),
            signal: Some(9),
            gpus: Some(report.ranks),
            gpu_model: Some(self.name("NVIDIA H200")),
            cpus: Some(64.0),
            nccl_version: Some(self.name("2.28.9")),
            ..Job::default()
        };
        let mut timeline_builder = self.timeline_builder(&report.links);
        (0..100).for_each(|part| note(&mut timeline_builder, part, &(self.at(part)..self.at(part + 1))));
        timeline_builder.complete(report, job)
    }

    fn timeline_builder(&self, links: &[Link]) -> TimelineBuilder {
        let mut timeline_builder = TimelineBuilder::new(START, Duration::from_secs(1));
        timeline_builder.intervals_until(self.at(100));
        for part in 0..100 {
            let (span, is_slow) = (self.at(part)..self.at(part + 1), (60..80).contains(&part));
            let is_training = part >= 10 && !(30..40).contains(&part);
            timeline_builder.note_operations(&span, f64::from(is_training));
            timeline_builder
                .note(&span, Reading::new(Resource::Cpu, self.name("cpu"), part as f64 / 2.0).out_of(64.0));
            for gpu in (0..self.ranks.min(16)).filter(|_| !(90..95).contains(&part)) {
                let busy =
                    Reading::new(Resource::Gpu, format!("gpu_{gpu}"), if is_training { 95.0 } else { 20.0 });
                let memory = Reading::new(Resource::GpuMemory, format!("gpu_{gpu}_memory"), 7.123e10);
                timeline_builder.note(&span, busy.out_of(100.0));
                timeline_builder.note(&span, memory.out_of(1.5e11));
            }
            if is_training {
                timeline_builder.note(&span, Reading::step(if is_slow { 0.6 } else { 0.3 }));
                timeline_builder.note_time_in_nccl(&span, 0.5, 0.1);
                for Link { from, to, .. } in links.iter().step_by(self.peers as usize) {
                    let rate = if is_slow && from.rank == Some(1) { 1.234e11 } else { 3.961e11 };
                    timeline_builder.note_link(&span, (from.clone(), to.clone()), rate, rate * 0.97);
                }
            }
        }
        timeline_builder
    }

    fn finding(&self) -> Finding {
        let link = Location::Link { from: self.place(1), to: self.place(2) };
        Finding {
            measure: Measure::Rate { measured: Some(123_000_000_000), expected: Some(396_000_000_000) },
            message: self.name("It is slow."),
            remedy: self.name("Check the cable."),
            detected_at: self.at(61),
            until: Some(self.at(80)),
            ..Finding::new(self.name("f"), FindingKind::SlowLink, link, self.at(60))
        }
    }

    fn link(&self, from: u32, hop: u32) -> Link {
        let fit = Some(Fit { latency_seconds: Some(4.12e-6), bits_per_second: 391_000_000_000 });
        Link {
            from: self.place(from),
            to: self.place((from + hop) % self.ranks),
            bytes: 1 << 50,
            bits_per_second: Some(396_000_000_000),
            latest_bits_per_second: None,
            fit_of_fastest: fit,
            fit_of_all: fit,
            fastest_by_size: (10..=20)
                .map(|power| (1 << power, 4.12e-6 + f64::from(8 << power) / 391e9))
                .collect(),
        }
    }

    fn place(&self, rank: u32) -> Place {
        Place {
            rank: Some(rank),
            node: self.name(&format!("node{rank}")),
            pod: Some(self.name(&format!("llama-worker-{rank}"))),
            gpu: Some(self.name("0000:1b:00.0")),
            gpu_uuid: Some(self.name(&format!("GPU-{rank:08x}-1111-2222-3333-444444444444"))),
            nics: Vec::from_iter((!self.suffix.is_empty()).then(|| self.name("mlx5_0"))),
        }
    }

    fn operation(&self, bytes: u64, algorithm: &str) -> Operation {
        let seconds = 2e-5 * algorithm.len() as f64 + bytes as f64 / 4e10;
        Operation {
            name: self.name("AllReduce"),
            bytes,
            count: 1000,
            median_seconds: Some(seconds),
            algorithm: Some(self.name(algorithm)),
            bus_bytes_per_second: Some((bytes as f64 / seconds) as u64),
            ..Operation::default()
        }
    }

    fn pipeline(&self) -> Pipeline {
        let half = |index| Vec::from_iter(index * self.ranks / 2..(index + 1) * self.ranks / 2);
        let stage = |index| Stage {
            index,
            ranks: half(index),
            sent_bytes: 3 << 30,
            waiting_share: 0.5,
            bubble_share: 0.25,
        };
        Pipeline {
            stages: [0, 1].map(stage).into(),
            data_parallel_groups: [0, 1].map(half).into(),
            ..Pipeline::default()
        }
    }

    fn at(&self, part: i64) -> Timestamp {
        START + SignedDuration::from_secs(part * self.seconds / 100)
    }

    fn name(&self, name: &str) -> String {
        format!("{name}{}", self.suffix)
    }
}
