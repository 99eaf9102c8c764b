//! Real jobs' segments, against when they were ready and what was done to them.

use ncclscope_replay::Recording;
use ncclscope_report::{Report, SegmentKind};
use ncclscope_score::DecodedRecording;
use ncclscope_sim::{MILLISECOND, Nanos, seconds};

/// A job is ready after its first step, which may as well be called training. A sample takes half a second.
const READY_WITHIN: std::ops::Range<f64> = -2.5..0.75;
const FAULT_WITHIN: f64 = 1.5;

/// Checks when training began and the findings' spans, and returns the report.
fn check(name: &str, starts_at: Nanos, phases: &[SegmentKind]) -> Report {
    let recording = Recording::shipped(name).unwrap();
    let truth = recording.truth().clone();
    let report = DecodedRecording::load(recording).unwrap().report(starts_at).unwrap();
    let [whole, rest @ ..] = &report.segments[..] else { panic!("{name} has no segments") };
    let (findings, found): (Vec<_>, Vec<_>) = rest.iter().partition(|it| it.kind == SegmentKind::Finding);
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), phases, "{name}");

    let after_ready = |time: jiff::Timestamp| {
        time.duration_since(whole.since).as_secs_f64() - seconds(starts_at) - truth.time_of(0.0).as_secs_f64()
    };
    let began = after_ready(found.iter().find(|it| it.kind == SegmentKind::Steady).unwrap().since);
    assert!(READY_WITHIN.contains(&began), "{name} trains {began} s after it was ready");
    let start_up = found[0].until.duration_since(found[0].since).as_secs_f64();
    let starting = report.goodput.unwrap().starting * 3600.0 / report.ranks as f64;
    assert!(
        (starting - start_up).abs() < 0.75,
        "{name} starts for {start_up} s, and by goodput for {starting} s"
    );
    assert_eq!(findings.len(), truth.faults.len(), "{name}");
    let pauses = found.iter().filter(|it| it.kind == SegmentKind::Pause);
    for (segment, fault) in findings.iter().zip(&truth.faults).chain(pauses.zip(&truth.faults)) {
        let (since, until) = (after_ready(segment.since), after_ready(segment.until));
        let is_right = (since - fault.from).abs() < FAULT_WITHIN
            && fault.until.is_none_or(|at| (until - at).abs() < FAULT_WITHIN);
        assert!(is_right, "{name}: {} lasts from {since} to {until}", segment.name);
    }
    report
}

fn median(report: &Report, segment: &str, series: &str) -> f64 {
    let segment = report.segments.iter().find(|it| it.name.starts_with(segment)).unwrap();
    segment.statistics.iter().find(|it| it.series == series).unwrap().p50.0
}

#[test]
fn a_slow_links_segment_has_the_longer_steps() {
    let report = check("ddp-recovers", 0, &[SegmentKind::StartUp, SegmentKind::Steady]);
    let slowdown =
        median(&report, "Slow link", "step_time") / report.job.as_ref().unwrap().step_seconds.unwrap();
    assert!((1.8..2.1).contains(&slowdown), "at half the rate, steps take {slowdown} times as long");
}

#[test]
fn a_hang_is_a_pause_in_which_three_ranks_of_four_wait() {
    use SegmentKind::{Pause, StartUp, Steady};
    let waiting = median(&check("ddp-stall", 0, &[StartUp, Steady, Pause, Steady]), "Pause", "waiting");
    assert!((68.0..80.0).contains(&waiting), "{waiting}%");
}

#[test]
fn stages_that_warm_up_one_by_one_are_start_up_and_their_bubbles_no_pauses() {
    for starts_at in [0, 1250 * MILLISECOND] {
        let report = check("pipeline-healthy", starts_at, &[SegmentKind::StartUp, SegmentKind::Steady]);
        let job = report.job.unwrap();
        assert!((1.1..1.4).contains(&job.step_seconds.unwrap()), "{job:?}");
        // Start-up was over half of the job. The stages leave it out by other means than the job's shares do.
        let in_nccl = job.communicating_share.unwrap() + job.waiting_share.unwrap();
        let stages = report.pipeline.unwrap().stages;
        assert!(stages.iter().all(|it| (it.waiting_share - in_nccl).abs() < 0.1), "{in_nccl}: {stages:?}");
    }
}
