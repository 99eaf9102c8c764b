//! A report's figures and sentences, from readings whose right answers are known.

mod comparison;
mod damage;
mod named;
mod reading;
mod statistics;
mod suggestions;
mod verdict;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use ncclscope_report::{Interval, Job, Report, TimelineBuilder};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
/// Made by the first release, which had no timeline.
const FIRST_RELEASE: &str = include_str!("../../../cli/tests/cli/samples/report-v1.json");
/// Every field that came with the page, with made-up values. Never edit it: add another.
const WITH_TIMELINE: &str = include_str!("report-v1-timeline.json");

fn at(seconds: i64) -> Timestamp {
    START + SignedDuration::from_secs(seconds)
}

fn second(number: i64) -> Interval {
    at(number)..at(number + 1)
}

/// A job of so many seconds, each of which `note` fills.
fn built(report: Report, seconds: i64, note: impl Fn(&mut TimelineBuilder, i64)) -> Report {
    let mut timeline_builder = TimelineBuilder::new(START, Duration::from_secs(1));
    (0..seconds).for_each(|number| note(&mut timeline_builder, number));
    timeline_builder.complete(report, Job { until: at(seconds), ..Job::default() })
}

fn first_release() -> Report {
    Report::from_json(FIRST_RELEASE.as_bytes()).unwrap()
}
