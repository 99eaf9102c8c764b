//! A job's report: its JSON and its page. It has no I/O and no clock.
//!
//! Whoever watches a job gives readings to a [`Chronicle`], which adds the timeline and its segments to a
//! [`Report`]. The page is drawn in the browser by the sources in `page/`, from the report that it carries.

#![forbid(unsafe_code)]

mod chronicle;
mod comparison;
mod json;
mod page;
mod phases;
mod report;
mod samples;
mod segment;
mod shell;
mod timeline;
mod verdict;
pub mod words;

pub use chronicle::{Chronicle, Reading, Round, Span, Steps};
pub use comparison::{Change, Comparison, Measure};
pub use json::ReadError;
pub use report::{Id, Job, Operation, Report, VERSION};
pub use segment::{Segment, SegmentKind, Statistics};
pub use shell::{Shell, escape};
pub use timeline::{Figure, LinkHistory, Resource, Series, Timeline};
