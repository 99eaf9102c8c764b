//! Gathers what is read of a job over time, however long it runs, and adds it to its report.

mod histories;
mod history;
mod in_nccl;
mod named;
mod rounds;
mod segments;
mod steps;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ncclscope_model::Place;

use crate::samples::{Aggregate, Bucket, Samples, merged};
use crate::{Figure, Job, Report, Resource, Series, Timeline};
pub use history::History;
use in_nccl::{COMMUNICATING, WAITING};
pub use rounds::RoundSummary;
use segments::Phases;
use steps::STEP;

/// Statistics and pauses come from finer samples than a chart has room for.
const MAX_CHARTED_SAMPLES: usize = 1024;
const MAX_RESOURCE_SAMPLES: usize = 8192;
const MAX_ACTIVITY_SAMPLES: usize = 65_536;
const MAX_LINK_SAMPLES: usize = 512;
const MAX_SERIES: usize = 64;
const MAX_LINKS: usize = 2048;

/// The time that a reading stands for.
pub type Interval = Range<Timestamp>;

/// What a resource did over some time.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// It gives the unit.
    pub resource: Resource,
    /// The series' name, unique in the job.
    pub name: String,
    /// What there is of it.
    pub capacity: Option<f64>,
    /// The mean over that time.
    pub mean: f64,
    /// The highest value in it.
    pub max: f64,
}

impl Reading {
    /// One value, of no known capacity.
    pub fn new(resource: Resource, name: impl Into<String>, value: f64) -> Self {
        Self { resource, name: name.into(), capacity: None, mean: value, max: value }
    }

    /// The same, out of so much.
    pub fn out_of(self, capacity: impl Into<Option<f64>>) -> Self {
        Self { capacity: capacity.into().filter(|&capacity| capacity > 0.0), ..self }
    }

    /// The length of a training step.
    pub fn step(seconds: f64) -> Self {
        Self::new(Resource::Step, STEP, seconds)
    }

    /// What NCCL sent between nodes, in bits a second.
    pub fn sent_by_nccl(bits_per_second: f64) -> Self {
        Self::new(Resource::Network, "nccl_sent", bits_per_second)
    }
}

/// The lengths of a timeline builder's samples. Finer readings would add nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Intervals {
    pub resources: Duration,
    pub operations: Duration,
    pub links: Duration,
}

/// A job's past, in at most about 40 MB.
#[derive(Clone, Debug)]
pub struct TimelineBuilder {
    since: Timestamp,
    resources: Samples<NaturalKey>,
    capacities: BTreeMap<String, f64>,
    operations: Samples<()>,
    links: Samples<(Place, Place)>,
    named: named::NamedSpans,
    pending: Option<in_nccl::Pending>,
    previous: rounds::Previous,
}

/// Orders `gpu_2` before `gpu_10`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NaturalKey(Resource, Option<u32>, String);

impl NaturalKey {
    fn new(resource: Resource, name: &str) -> Self {
        Self(resource, name.split('_').find_map(|part| part.parse().ok()), name.into())
    }
}

impl TimelineBuilder {
    /// For a job that began at `since`, and is read at most once in `finest`.
    pub fn new(since: Timestamp, finest: Duration) -> Self {
        let finest = finest.as_secs_f64().max(0.001);
        Self {
            since,
            resources: Samples::new(finest.max(1.0), MAX_RESOURCE_SAMPLES, MAX_SERIES),
            capacities: BTreeMap::new(),
            operations: Samples::new(finest, MAX_ACTIVITY_SAMPLES, 1),
            links: Samples::new(finest.max(1.0), MAX_LINK_SAMPLES, MAX_LINKS),
            named: named::NamedSpans::default(),
            pending: None,
            previous: rounds::Previous::default(),
        }
    }

    /// Makes room for all until this time, and says how long samples then are.
    pub fn intervals_until(&mut self, until: Timestamp) -> Intervals {
        let end = self.seconds(until);
        self.resources.make_room_until(end);
        self.operations.make_room_until(end);
        self.links.make_room_until(end);
        let [resources, operations, links] =
            [self.resources.interval, self.operations.interval, self.links.interval]
                .map(Duration::from_secs_f64);
        Intervals { resources, operations, links }
    }

    /// Takes a resource's reading.
    pub fn note(&mut self, span: &Interval, Reading { resource, name, capacity, mean, max }: Reading) {
        if let Some(capacity) = capacity {
            let known = self.capacities.entry(name.clone()).or_default();
            *known = known.max(capacity);
        }
        let reading = Aggregate { mean, least: mean, most: max };
        self.resources.add(NaturalKey::new(resource, &name), self.span(span), reading);
    }

    /// Takes how many operations the ranks finished in a second.
    pub fn note_operations(&mut self, span: &Interval, rate: f64) {
        self.operations.add((), self.span(span), Aggregate { mean: rate, least: rate, most: rate });
    }

    /// Takes a link's mean and lowest rate, in bits a second. The ends must be those that the report will give it.
    pub fn note_link(&mut self, span: &Interval, ends: (Place, Place), mean: f64, least: f64) {
        self.links.add(ends, self.span(span), Aggregate { mean, least, most: mean });
    }

    /// Drops the series of these names.
    pub fn forget(&mut self, names: &[String]) {
        self.resources.series.retain(|NaturalKey(.., name), _| !names.contains(name));
    }

    /// Adds the job, the timeline and the segments to a report that has its findings and links.
    pub fn complete(mut self, mut report: Report, mut job: Job) -> Report {
        job.since = self.since;
        let end = self.seconds(job.until);
        self.note_last_time_in_nccl();
        self.resources.end_at(end);
        self.operations.end_at(end);
        self.links.end_at(end);
        self.named.begin("", end);

        let ending = segments::ending(&report, &job);
        // With a truer length of a step, the pauses are truer too.
        self.forget_false_steps(&Phases::of(&self, &job, ending, self.median_step()));
        job.step_seconds = self.median_step();
        let phases = Phases::of(&self, &job, ending, job.step_seconds);
        let share = |name| {
            let samples = self.resources.series.get(&NaturalKey::new(Resource::Nccl, name))?;
            let percent = Bucket::of(self.resources.within(samples, &phases.training())).mean()?;
            Some(Figure::rounded(percent / 100.0).0)
        };
        (job.communicating_share, job.waiting_share) = (share(COMMUNICATING), share(WAITING));
        job.paused_seconds = phases.paused_seconds();
        report.notes.extend(phases.note_on_pauses().into_iter().chain(self.named.note()));
        Report {
            timeline: Some(self.timeline(&report, job.until)),
            segments: segments::of(&self, &phases, &report.findings),
            job: Some(job),
            ..report
        }
    }

    fn timeline(&self, report: &Report, until: Timestamp) -> Timeline {
        let at_a_time = self.resources.count_until(self.seconds(until)).div_ceil(MAX_CHARTED_SAMPLES).max(1);
        let series = |(NaturalKey(resource, _, name), samples): (&NaturalKey, &Vec<Bucket>)| {
            let samples = merged(samples, at_a_time);
            let figures = |of: fn(&Bucket) -> Option<f64>| {
                samples.iter().map(|sample| of(sample).map(Figure::rounded)).collect()
            };
            Series {
                name: name.clone(),
                resource: *resource,
                capacity: self.capacities.get(name).copied().map(Figure),
                mean: figures(Bucket::mean),
                max: figures(Bucket::most),
            }
        };
        Timeline {
            since: self.since,
            until,
            step_seconds: self.resources.interval * at_a_time as f64,
            series: self.resources.series.iter().map(series).collect(),
            links: histories::of(&self.links, report),
        }
    }

    fn seconds(&self, time: Timestamp) -> f64 {
        time.duration_since(self.since).as_secs_f64().max(0.0)
    }

    fn span(&self, span: &Interval) -> Range<f64> {
        self.seconds(span.start)..self.seconds(span.end)
    }

    fn time(&self, seconds: f64) -> Timestamp {
        self.since + SignedDuration::from_secs_f64(seconds)
    }
}
