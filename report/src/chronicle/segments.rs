//! A job's phases and findings as segments, each with its name and statistics.

use std::ops::Range;

use ncclscope_model::Finding;

use super::{Chronicle, Key};
use crate::phases::{Activity, Phase, with_at_most};
use crate::samples::Sample;
use crate::{Job, Segment, SegmentKind, Statistics, verdict, words};

const MOST_PAUSES: usize = 48;
const MOST_FINDINGS: usize = 48;

pub(super) struct Segments {
    pub(super) listed: Vec<Segment>,
    /// From the end of start-up until the shutdown, in seconds.
    pub(super) training: Range<f64>,
    /// What was left out.
    pub(super) notes: Vec<String>,
}

pub(super) fn of(chronicle: &Chronicle, job: &Job, findings: &[Finding]) -> Segments {
    let (end, sample_seconds) = (chronicle.seconds(job.until), chronicle.operations.step);
    let seconds = |samples: &Range<usize>| {
        samples.start as f64 * sample_seconds..end.min(samples.end as f64 * sample_seconds)
    };
    let operations: Vec<_> = chronicle.operations.series.values().flatten().map(Sample::mean).collect();
    let &Job { step_seconds, is_running, .. } = job;
    let phases = Activity { operations: &operations, sample_seconds, step_seconds, is_running }.phases();
    let notes = note_on_pauses(&phases, sample_seconds).into_iter().collect();
    let phases = with_at_most(MOST_PAUSES, phases);

    // The last sample may be cut short, so that its middle lies past the end.
    let whole = Segment {
        statistics: statistics(chronicle, &(0.0..end + chronicle.resources.step)),
        ..segment(chronicle, SegmentKind::Whole, "Whole job".into(), &(0.0..end))
    };
    let mut listed = vec![whole];
    for (index, (kind, samples)) in phases.iter().enumerate() {
        listed.push(segment(chronicle, *kind, name(&phases, index), &seconds(samples)));
    }
    for finding in findings.iter().take(MOST_FINDINGS) {
        let span = chronicle.span(&(finding.since..finding.until.unwrap_or(job.until).min(job.until)));
        if !span.is_empty() {
            let segment = segment(chronicle, SegmentKind::Finding, verdict::title(finding), &span);
            listed.push(Segment { finding: Some(finding.id.clone()), ..segment });
        }
    }
    let is_training = |(kind, _): &&Phase| matches!(kind, SegmentKind::Steady | SegmentKind::Pause);
    let training = phases.iter().filter(is_training).map(|(_, samples)| seconds(samples));
    Segments { listed, training: training.reduce(|a, b| a.start..b.end).unwrap_or(0.0..end), notes }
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

fn note_on_pauses(phases: &[Phase], sample_seconds: f64) -> Option<String> {
    let pauses = phases.iter().filter(|(kind, _)| *kind == SegmentKind::Pause);
    let (count, samples) = (pauses.clone().count(), pauses.map(|(_, samples)| samples.len()).sum::<usize>());
    (count > MOST_PAUSES).then(|| {
        let time = words::time(samples as f64 * sample_seconds);
        format!("The job paused {count} times, for {time} in all. Only the {MOST_PAUSES} longest pauses are segments.")
    })
}
