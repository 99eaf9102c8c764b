//! The job report: its page in real Chromium, and its figures out of a real Prometheus.

mod driver;
mod from_prometheus;
mod history;
mod jobs;
mod live;
mod page;
mod paper_and_phone;
mod probe;
mod recordings;
