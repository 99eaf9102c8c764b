//! The segments that a job names itself.

use ncclscope_report::{Reading, Report, Resource, SegmentKind};

use crate::{START, at, built, second};

/// Each one's name, its seconds, and the mean of a series whose value is the second.
fn named(report: &Report) -> Vec<(&str, std::ops::Range<i64>, f64)> {
    let seconds = |time: jiff::Timestamp| time.duration_since(START).as_secs();
    let all = report.segments.iter().filter(|it| it.kind == SegmentKind::Named);
    all.map(|it| (&*it.name, seconds(it.since)..seconds(it.until), it.statistics[0].mean.0)).collect()
}

fn job(seconds: i64, said: impl Fn(i64) -> Vec<(i64, String)>) -> Report {
    built(Report::default(), seconds, |timeline, i| {
        timeline.note(&second(i), Reading::new(Resource::Cpu, "cpu", i as f64));
        said(i).into_iter().for_each(|(since, name)| timeline.note_segment(at(since), &name));
    })
}

#[test]
fn each_lasts_until_the_next_however_many_nodes_tell_of_it_and_however_late() {
    let said = [(10, "eval"), (11, "eval"), (20, ""), (12, "eval"), (30, "save"), (40, "eval")];
    let report = job(50, |i| Vec::from_iter(said.get(i as usize).map(|&(since, name)| (since, name.into()))));
    assert_eq!(
        named(&report),
        [("eval (1)", 10..20, 14.5), ("save", 30..40, 34.5), ("eval (2)", 40..50, 44.5)]
    );
}

#[test]
fn of_too_many_the_longest_are_kept_and_a_note_says_so() {
    let report = job(1000, |i| Vec::from_iter((!(901..910).contains(&i)).then(|| (i, format!("step {i}")))));
    assert_eq!((named(&report).len(), named(&report).pop()), (128, Some(("step 900", 900..910, 904.5))));
    assert_eq!(report.notes, ["The job named 991 segments. Only the 128 longest are listed."]);
}
