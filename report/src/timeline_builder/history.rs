//! A job's past in about 60 KB, so that an operator can keep it for a thousand jobs, and store it. In its stored
//! form a field can be added but never renamed or removed.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_model::{CoverageGap, Details, Link, Place, Snapshot};
use serde::{Deserialize, Serialize};

use super::{NaturalKey, STEP, TimelineBuilder};
use crate::samples::{Aggregate, Bucket, Samples};
use crate::verdict::Blame;
use crate::{Figure, Job, Report, Resource};

const MAX_JOB_SAMPLES: usize = 512;
const MAX_LINK_SAMPLES: usize = 64;
const MAX_LINKS: usize = 24;
/// A job with more timed links has only those followed that a finding blames.
const FEW_LINKS: usize = 16;
/// In seconds. A stored history may have been edited.
const SAMPLE_LENGTHS: Range<f64> = 1.0..1e9;

/// What a series of a job's snapshots showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct History {
    span: Range<Timestamp>,
    operations: Samples<()>,
    steps: Samples<NaturalKey>,
    links: Samples<(Place, Place)>,
    /// As of the span's end. What was read back has none, so the time that nobody watched stays a gap.
    previous: Option<Previous>,
}

#[derive(Clone, Debug)]
struct Previous {
    began_at: Timestamp,
    operations: u64,
    /// With when they were first seen.
    details: (f64, Arc<Details>),
}

impl History {
    /// For a job that was first seen then.
    pub fn new(since: Timestamp) -> Self {
        let finest = SAMPLE_LENGTHS.start;
        Self {
            span: since..since,
            operations: Samples::new(finest, MAX_JOB_SAMPLES, 1),
            steps: Samples::new(finest, MAX_JOB_SAMPLES, 1),
            links: Samples::new(finest, MAX_LINK_SAMPLES, MAX_LINKS),
            previous: None,
        }
    }

    /// When the latest snapshot was taken.
    pub fn until(&self) -> Timestamp {
        self.span.end
    }

    /// Takes the job's snapshot at this time.
    pub fn note(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let from = self.seconds();
        self.span.end = self.span.end.max(now);
        let (span, mut details) = (from..self.seconds(), (self.seconds(), snapshot.details.clone()));
        if let Some(previous) = self.previous.take().filter(|it| it.began_at == snapshot.began_at) {
            let finished = snapshot.operations.saturating_sub(previous.operations);
            if finished > 0 || !snapshot.gaps.iter().any(CoverageGap::ends_recording) {
                self.operations.add((), span.clone(), steady(finished as f64 / (span.end - span.start)));
            }
            if let Some(seconds) = snapshot.step_seconds.filter(|_| finished > 0) {
                self.steps.add(step_key(), span.clone(), steady(seconds));
            }
            if Arc::ptr_eq(&previous.details.1, &details.1) {
                details = previous.details;
            } else {
                self.note_links(snapshot, &previous.details.1.links.listed, previous.details.0..span.end);
            }
        }
        self.previous =
            Some(Previous { began_at: snapshot.began_at, operations: snapshot.operations, details });
    }

    /// Adds the job, the timeline and the segments to a report that has its findings and links.
    pub fn complete(mut self, report: Report, job: Job) -> Report {
        let stops = report.findings.iter().filter(|it| it.kind.stops_job() && it.episodes == 1);
        stops.for_each(|stop| self.note_stop(stop.since..stop.until.unwrap_or(Timestamp::MAX)));
        let Self { span, operations, steps: resources, links, .. } = self;
        let builder = TimelineBuilder {
            operations,
            resources,
            links,
            ..TimelineBuilder::new(span.start, Duration::ZERO)
        };
        // The charts end where the samples do, though more may be known of the job.
        let until = job.until.max(span.end);
        let report = builder.complete(report, Job { until: span.end, ..job });
        Report { job: report.job.map(|job| Job { until, ..job }), ..report }
    }

    /// A job that hung through a change of leader finished nothing meanwhile, though nobody watched.
    fn note_stop(&mut self, stop: Range<Timestamp>) {
        let [from, to] =
            [stop.start, stop.end].map(|time| time.duration_since(self.span.start).as_secs_f64());
        let (length, samples) = (self.operations.interval, self.operations.series.values().flatten());
        let unseen =
            samples.enumerate().filter(|(_, it)| it.mean().is_none()).map(|(index, _)| index as f64 * length);
        for start in Vec::from_iter(unseen.filter(|start| (from..to).contains(start))) {
            self.operations.add((), start..start + length, steady(0.0));
        }
    }

    /// A link's rate is remembered while it carries nothing, and is then no reading.
    fn note_links(&mut self, snapshot: &Snapshot, before: &[Link], span: Range<f64>) {
        let (links, blame) = (&snapshot.details.links, Blame::of(&snapshot.findings));
        for link in &links.listed {
            let ends = (link.from.clone(), link.to.clone());
            let is_followed = links.measured <= FEW_LINKS
                || self.links.series.contains_key(&ends)
                || blame.for_link(link).is_some();
            let is_idle = || {
                before.iter().any(|it| it.bytes == link.bytes && (&it.from, &it.to) == (&link.from, &link.to))
            };
            if let Some(rate) = link.bits_per_second.filter(|_| is_followed && !is_idle()) {
                self.links.add(ends, span.clone(), steady(rate as f64));
            }
        }
    }

    fn seconds(&self) -> f64 {
        super::in_nccl::length(&self.span)
    }
}

fn steady(value: f64) -> Aggregate {
    Aggregate { mean: value, least: value, most: value }
}

fn step_key() -> NaturalKey {
    NaturalKey::new(Resource::Step, STEP)
}

#[derive(Serialize, Deserialize)]
struct Stored {
    since: Timestamp,
    until: Timestamp,
    /// How many finished in a second.
    operations: Option<StoredSeries>,
    /// Their length in seconds.
    steps: Option<StoredSeries>,
    /// The sender, the receiver, and bits a second.
    links: Vec<(Place, Place, StoredSeries)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredSeries {
    sample_seconds: f64,
    /// Each one's mean, least and most.
    samples: Vec<Option<[Figure; 3]>>,
}

impl StoredSeries {
    fn all<Key>(samples: Samples<Key>) -> impl Iterator<Item = (Key, Self)> {
        let figures = |it: &Bucket| Some([it.mean()?, it.least()?, it.most()?].map(Figure::rounded));
        samples.series.into_iter().map(move |(key, buckets)| {
            (key, Self { sample_seconds: samples.interval, samples: buckets.iter().map(figures).collect() })
        })
    }

    fn add_to<Key: Ord + Clone>(&self, samples: &mut Samples<Key>, key: &Key, end: f64) {
        let length = self.sample_seconds;
        let stored =
            self.samples.iter().take(if SAMPLE_LENGTHS.contains(&length) { MAX_JOB_SAMPLES } else { 0 });
        for (index, figures) in stored.enumerate() {
            let span = index as f64 * length..end.min((index + 1) as f64 * length);
            if let Some([mean, least, most]) = figures.filter(|_| !span.is_empty()) {
                samples.add(key.clone(), span, Aggregate { mean: mean.0, least: least.0, most: most.0 });
            }
        }
    }
}

impl From<History> for Stored {
    fn from(History { span, operations, steps, links, .. }: History) -> Self {
        Self {
            since: span.start,
            until: span.end,
            operations: StoredSeries::all(operations).next().map(|(_, series)| series),
            steps: StoredSeries::all(steps).next().map(|(_, series)| series),
            links: StoredSeries::all(links).map(|((from, to), series)| (from, to, series)).collect(),
        }
    }
}

impl From<Stored> for History {
    fn from(Stored { since, until, operations, steps, links }: Stored) -> Self {
        let mut history = Self { span: since..until.max(since), ..Self::new(since) };
        let end = history.seconds();
        operations.iter().for_each(|series| series.add_to(&mut history.operations, &(), end));
        steps.iter().for_each(|series| series.add_to(&mut history.steps, &step_key(), end));
        for (from, to, series) in links {
            series.add_to(&mut history.links, &(from, to), end);
        }
        history
    }
}

#[cfg(test)]
mod tests {
    use ncclscope_model::{Finding, FindingKind, Location};

    use super::*;
    use crate::SegmentKind::{Pause, StartUp, Steady, Whole};

    fn at(second: u64) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    /// A diagnosis follows a job that finishes ten operations a second, but for its first 20 s and from 100 s to 130 s.
    fn follow(history: &mut History, seconds: Range<u64>) {
        let mut snapshot =
            Snapshot { began_at: at(seconds.start), step_seconds: Some(0.5), ..Snapshot::default() };
        for second in seconds {
            snapshot.operations += if second <= 20 || (101..=130).contains(&second) { 0 } else { 10 };
            history.note(&snapshot, at(second));
        }
    }

    #[test]
    fn a_stored_history_is_carried_on_and_the_time_that_nobody_watched_is_no_pause() {
        let mut first = History::new(at(0));
        follow(&mut first, 0..160);
        let mut second: History = serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
        follow(&mut second, 200..301);
        let report = second.complete(Report::default(), Job { until: at(400), ..Job::default() });
        let segments = report.segments.iter().map(|it| (it.kind, it.until.as_second()));
        assert_eq!(
            Vec::from_iter(segments),
            [(Whole, 300), (StartUp, 20), (Steady, 100), (Pause, 130), (Steady, 300)]
        );
        let job = report.job.unwrap();
        assert_eq!((job.step_seconds, job.until), (Some(0.5), at(400)));
    }

    #[test]
    fn a_hang_that_lasts_through_a_change_of_leader_is_one_pause() {
        let mut history = History::new(at(0));
        [0..110, 125..200].into_iter().for_each(|seconds| follow(&mut history, seconds));
        let hang =
            Finding { until: Some(at(130)), ..Finding::new("f", FindingKind::Hang, Location::Job, at(100)) };
        let report = history.complete(Report { findings: vec![hang], ..Report::default() }, Job::default());
        let pauses = report.segments.iter().filter(|it| it.kind == Pause).map(|it| (it.since, it.until));
        assert_eq!(Vec::from_iter(pauses), [(at(100), at(130))]);
    }

    #[test]
    fn a_long_job_takes_no_more_room() {
        let mut history = History::new(at(0));
        follow(&mut history, 0..20_000);
        assert!(serde_json::to_string(&history).unwrap().len() < 16 << 10);
    }
}
