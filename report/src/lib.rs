//! A job's report: its JSON and its page. Only [`prometheus`], which reads a report out of a Prometheus, has I/O or a clock.
//!
//! Whoever watches a job gives readings to a [`TimelineBuilder`], which adds the timeline and its segments to a
//! [`Report`]. The page is drawn in the browser by the sources in `page/`, from the report that it carries.

#![forbid(unsafe_code)]

mod comparison;
mod json;
mod page;
mod phases;
pub mod prometheus;
mod report;
mod samples;
mod segment;
mod shell;
mod suggestions;
mod timeline;
mod timeline_builder;
mod verdict;
pub mod words;

pub use comparison::{Change, ChangeUnit, Comparison};
pub use json::ReadError;
pub use report::{Id, Job, Operation, Report, VERSION};
pub use segment::{Segment, SegmentKind, Statistics};
pub use shell::{Shell, escape};
pub use timeline::{Figure, LinkHistory, Resource, Series, Timeline};
pub use timeline_builder::{History, Interval, Intervals, Reading, RoundSummary, TimelineBuilder};
