//! What the agent, the operator and `ncclscope run` share of metrics. It is pure.
//!
//! A [`MetricSet`] is made anew for each scrape or push, so whatever is gone leaves no series behind. It is a value and not
//! a client library's registry, because it also has to be read back out, to be pushed over OTLP.

#![forbid(unsafe_code)]

mod job;
mod labels;
mod metric_set;
mod text;

pub use job::{JOB_INFO, MAX_LINKS, Messages, write_health, write_job};
pub use labels::{JobName, Labels};
pub use metric_set::{Histogram, Metric, MetricSet, MetricType, Value};
pub use text::CONTENT_TYPE;
