//! A job's phases and findings as segments, each with its name and statistics.

use std::ops::Range;

use ncclscope_model::Finding;

use super::{Chronicle, Key};
use crate::phases::{Activity, Phase, with_at_most};
use crate::samples::Sample;
use crate::{Job, Segment, SegmentKind, Statistics, verdict};

const MOST_PAUSES: usize = 48;
const MOST_FINDINGS: usize = 48;

/// What a job did when.
pub(super) struct Phases {
    all: Vec<Phase>,
    sample_seconds: f64,
    end: f64,
}

impl Phases {
    pub(super) fn of(chronicle: &Chronicle, job: &Job, step_seconds: Option<f64>) -> Self {
        let operations: Vec<_> = chronicle.operations.series.values().flatten().map(Sample::mean).collect();
        let (sample_seconds, is_running) = (chronicle.operations.step, job.is_running);
        let all = Activity { operations: &operations, sample_seconds, step_seconds, is_running }.phases();
        Self { all, sample_seconds, end: chronicle.seconds(job.until) }
    }

    /// From the end of start-up until the shutdown, in seconds.
    pub(super) fn training(&self) -> Range<f64> {
        let phases =
            self.all.iter().filter(|(kind, _)| matches!(kind, SegmentKind::Steady | SegmentKind::Pause));
        phases
            .map(|(_, samples)| self.seconds(samples))
            .reduce(|a, b| a.start..b.end)
            .unwrap_or(0.0..self.end)
    }

    /// All but steady training, in seconds.
    pub(super) fn idle(&self) -> impl Iterator<Item = Range<f64>> {
        let idle = self.all.iter().filter(|(kind, _)| *kind != SegmentKind::Steady);
        idle.map(|(_, samples)| self.seconds(samples))
    }

    /// `None` if no operation was ever seen.
    pub(super) fn paused_seconds(&self) -> Option<f64> {
        let seconds = self.pauses().fold(0.0, |sum, pause| sum + pause.end - pause.start);
        (!self.all.is_empty()).then_some(seconds)
    }

    /// If there are too many to list.
    pub(super) fn note_on_pauses(&self) -> Option<String> {
        let count = self.pauses().count();
        (count > MOST_PAUSES).then(|| {
            format!("The job paused {count} times. Only the {MOST_PAUSES} longest pauses are segments.")
        })
    }

    fn pauses(&self) -> impl Iterator<Item = Range<f64>> {
        self.all
            .iter()
            .filter(|(kind, _)| *kind == SegmentKind::Pause)
            .map(|(_, samples)| self.seconds(samples))
    }

    fn seconds(&self, samples: &Range<usize>) -> Range<f64> {
        samples.start as f64 * self.sample_seconds..self.end.min(samples.end as f64 * self.sample_seconds)
    }
}

pub(super) fn of(chronicle: &Chronicle, phases: &Phases, findings: &[Finding]) -> Vec<Segment> {
    let end = phases.end;
    // The last sample may be cut short, so that its middle lies past the end.
    let whole = Segment {
        statistics: statistics(chronicle, &(0.0..end + chronicle.resources.step)),
        ..segment(chronicle, SegmentKind::Whole, "Whole job".into(), &(0.0..end))
    };
    let mut listed = vec![whole];
    let kept = with_at_most(MOST_PAUSES, phases.all.clone());
    for (index, (kind, samples)) in kept.iter().enumerate() {
        listed.push(segment(chronicle, *kind, name(&kept, index), &phases.seconds(samples)));
    }
    for finding in findings.iter().take(MOST_FINDINGS) {
        let span =
            chronicle.seconds(finding.since)..finding.until.map_or(end, |at| chronicle.seconds(at).min(end));
        if !span.is_empty() {
            let segment = segment(chronicle, SegmentKind::Finding, verdict::title(finding), &span);
            listed.push(Segment { finding: Some(finding.id.clone()), ..segment });
        }
    }
    listed
}

fn segment(chronicle: &Chronicle, kind: SegmentKind, name: String, span: &Range<f64>) -> Segment {
    let (since, until) = (chronicle.time(span.start), chronicle.time(span.end));
    Segment { kind, name, since, until, finding: None, statistics: statistics(chronicle, span) }
}

fn statistics(Chronicle { resources, capacities, .. }: &Chronicle, span: &Range<f64>) -> Vec<Statistics> {
    let of_series = |(Key(_, name), samples): (&Key, &Vec<Sample>)| {
        Statistics::of(name, resources.within(samples, span), capacities.get(name).copied())
    };
    resources.series.iter().filter_map(of_series).collect()
}

/// Numbered only if there are several of its kind.
fn name(phases: &[Phase], index: usize) -> String {
    let kind = phases[index].0;
    let name = match kind {
        SegmentKind::StartUp => "Start-up",
        SegmentKind::Pause => "Pause",
        SegmentKind::Shutdown => "Shutdown",
        _ => "Steady training",
    };
    let alike = |phases: &[Phase]| phases.iter().filter(|phase| phase.0 == kind).count();
    if alike(phases) > 1 { format!("{name} {}", alike(&phases[..=index])) } else { name.into() }
}
