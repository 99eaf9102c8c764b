//! A job's phases, named spans and findings as segments, each with its name and statistics.

use std::ops::Range;

use ncclscope_model::{CoverageGap, Finding, Throughput};

use super::{NaturalKey, TimelineBuilder};
use crate::phases::{self, PhaseRange, with_at_most};
use crate::samples::Bucket;
use crate::{Job, Report, Segment, SegmentKind, Statistics, verdict};

const MAX_PAUSES: usize = 48;
const MAX_FINDINGS: usize = 48;

/// What a job did when.
pub(super) struct Phases {
    all: Vec<PhaseRange>,
    sample_seconds: f64,
    end: f64,
}

impl Phases {
    pub(super) fn of(timeline: &TimelineBuilder, job: &Job, ending: SegmentKind, step: Option<f64>) -> Self {
        let operations: Vec<_> = timeline.operations.series.values().flatten().map(Bucket::mean).collect();
        let sample_seconds = timeline.operations.interval;
        let all =
            phases::of(&Throughput { operations: &operations, sample_seconds, step_seconds: step }, ending);
        Self { all, sample_seconds, end: timeline.seconds(job.until) }
    }

    /// From the end of start-up until the shutdown, in seconds.
    pub(super) fn training(&self) -> Range<f64> {
        let phases = self.spans(|kind| matches!(kind, SegmentKind::Steady | SegmentKind::Pause));
        phases.reduce(|a, b| a.start..b.end).unwrap_or(0.0..self.end)
    }

    /// All but steady training, in seconds.
    pub(super) fn idle(&self) -> impl Iterator<Item = Range<f64>> {
        self.spans(|kind| kind != SegmentKind::Steady)
    }

    /// `None` if no operation was ever seen.
    pub(super) fn paused_seconds(&self) -> Option<f64> {
        let seconds = self
            .spans(|kind| kind == SegmentKind::Pause)
            .fold(0.0, |sum, pause| sum + pause.end - pause.start);
        (!self.all.is_empty()).then_some(seconds)
    }

    /// If there are too many to list.
    pub(super) fn note_on_pauses(&self) -> Option<String> {
        let count = self.spans(|kind| kind == SegmentKind::Pause).count();
        (count > MAX_PAUSES).then(|| {
            format!("The job paused {count} times. Only the {MAX_PAUSES} longest pauses are segments.")
        })
    }

    fn spans(&self, of: fn(SegmentKind) -> bool) -> impl Iterator<Item = Range<f64>> {
        self.all.iter().filter(move |(kind, _)| of(*kind)).map(|(_, samples)| self.seconds(samples))
    }

    fn seconds(&self, samples: &Range<usize>) -> Range<f64> {
        samples.start as f64 * self.sample_seconds..self.end.min(samples.end as f64 * self.sample_seconds)
    }
}

/// What it means that no operation finished in a job's last stretch.
pub(super) fn ending(report: &Report, job: &Job) -> SegmentKind {
    let stands_still = report.findings.iter().any(|it| it.kind.stops_job() && it.is_open())
        || report.gaps.iter().any(|gap| gap.reason == CoverageGap::STANDING_STILL);
    match report.gaps.iter().any(CoverageGap::ends_recording) {
        true => SegmentKind::Unrecorded,
        false if job.is_running || stands_still => SegmentKind::Pause,
        false => SegmentKind::Shutdown,
    }
}

pub(super) fn of(timeline: &TimelineBuilder, phases: &Phases, findings: &[Finding]) -> Vec<Segment> {
    let end = phases.end;
    // The last sample may be cut short, so that its middle lies past the end.
    let whole = Segment {
        statistics: statistics(timeline, &(0.0..end + timeline.resources.interval)),
        ..segment(timeline, SegmentKind::Whole, "Whole job".into(), &(0.0..end))
    };
    let mut listed = vec![whole];
    let kept = with_at_most(MAX_PAUSES, phases.all.clone());
    for (index, (kind, samples)) in kept.iter().enumerate() {
        listed.push(segment(timeline, *kind, name(&kept, index), &phases.seconds(samples)));
    }
    let named = &timeline.named.ended;
    for (index, (name, span)) in named.iter().enumerate().filter(|(_, (_, span))| span.start < end) {
        let alike = |spans: &[(String, _)]| spans.iter().filter(|(other, _)| other == name).count();
        // In brackets, since a name may end in a number of its own.
        let name =
            if alike(named) > 1 { format!("{name} ({})", alike(&named[..=index])) } else { name.clone() };
        listed.push(segment(timeline, SegmentKind::Named, name, &(span.start..span.end.min(end))));
    }
    for finding in findings.iter().take(MAX_FINDINGS) {
        let span =
            timeline.seconds(finding.since)..finding.until.map_or(end, |at| timeline.seconds(at).min(end));
        if !span.is_empty() {
            let segment = segment(timeline, SegmentKind::Finding, verdict::title(finding), &span);
            listed.push(Segment { finding: Some(finding.id.clone()), ..segment });
        }
    }
    listed
}

fn segment(timeline: &TimelineBuilder, kind: SegmentKind, name: String, span: &Range<f64>) -> Segment {
    let (since, until) = (timeline.time(span.start), timeline.time(span.end));
    Segment { kind, name, since, until, finding: None, statistics: statistics(timeline, span) }
}

fn statistics(timeline: &TimelineBuilder, span: &Range<f64>) -> Vec<Statistics> {
    let TimelineBuilder { resources, capacities, .. } = timeline;
    let of_series = |(NaturalKey(.., name), samples): (&NaturalKey, &Vec<Bucket>)| {
        Statistics::of(name, resources.within(samples, span), capacities.get(name).copied())
    };
    resources.series.iter().filter_map(of_series).collect()
}

/// Numbered only if there are several of its kind.
fn name(phases: &[PhaseRange], index: usize) -> String {
    let kind = phases[index].0;
    let name = match kind {
        SegmentKind::StartUp => "Start-up",
        SegmentKind::Pause => "Pause",
        SegmentKind::Shutdown => "Shutdown",
        SegmentKind::Unrecorded => "Not recorded",
        _ => "Steady training",
    };
    let alike = |phases: &[PhaseRange]| phases.iter().filter(|phase| phase.0 == kind).count();
    if alike(phases) > 1 { format!("{name} {}", alike(&phases[..=index])) } else { name.into() }
}
