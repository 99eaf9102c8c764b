//! The series that take the whole job to know. The operator and `ncclscope run` both write them here.

mod findings;
mod links;
mod messages;
mod pipeline;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use ncclscope_model::words::clip;
use ncclscope_model::{Goodput, Health, Snapshot};

pub use links::MAX_LINKS;
pub use messages::Messages;

use crate::{Labels, Metric, MetricSet};

/// Not part of [`write_job`], since a job that sends nothing has it too.
pub const JOB_INFO: Metric = Metric::gauge("ncclscope_job_info", "1 for each running job that is profiled");

const HEALTH: Metric =
    Metric::gauge("ncclscope_job_health", "1 for a job's health: Healthy, Faulty, or Unknown with a reason");

const RANKS: Metric = Metric::gauge("ncclscope_job_ranks", "The most ranks seen in a job at one time");
const NODES: Metric = Metric::gauge("ncclscope_job_nodes", "The nodes that a job's ranks were on");
const START: Metric = Metric::gauge("ncclscope_job_start_time_seconds", "When a job's diagnosis began");
const NOTE: Metric = Metric::gauge(
    "ncclscope_job_note",
    "1 for each piece of advice that blames no place, and 0 for a gap that is past",
);
const GPU_SECONDS: Metric = Metric::counter(
    "ncclscope_job_gpu_seconds_total",
    "A job's ranks times the time that they were followed",
);
const LOST_GPU_SECONDS: Metric = Metric::counter(
    "ncclscope_job_lost_gpu_seconds_total",
    "GPU time that was lost while findings were open",
);

const GOODPUT: Metric = Metric::gauge(
    "ncclscope_job_goodput_gpu_seconds",
    "A job's GPU time in all its attempts, by what it went to",
);

const MAX_NOTES: usize = 4;
const MAX_TEXT: usize = 1024;

/// Adds a job's series, each with the labels `job`.
pub fn write_job(page: &mut MetricSet, job: &Labels, snapshot: &Snapshot, messages: &Messages) {
    page.set(RANKS, job, snapshot.ranks as f64);
    page.set(NODES, job, snapshot.nodes as f64);
    page.set(START, job, unix_seconds(snapshot.began_at));
    page.set(GPU_SECONDS, job, snapshot.gpu_seconds);
    page.set(LOST_GPU_SECONDS, job, snapshot.lost_gpu_seconds);
    for (state, hours) in Goodput::STATES.into_iter().zip(snapshot.goodput.hours()) {
        page.set(GOODPUT, &job.with([("state", state)]), (hours * 3600.0).round());
    }
    write_health(page, job, snapshot.health(), snapshot.counted_gaps().next().map_or("", |gap| &gap.reason));
    for gap in &snapshot.gaps {
        let labels = [("note", clip(&gap.message, MAX_TEXT)), ("reason", &gap.reason)];
        page.set(NOTE, &job.with(labels), f64::from(!gap.is_past));
    }
    for note in snapshot.details.notes.iter().take(MAX_NOTES) {
        page.set(NOTE, &job.with([("note", clip(note, MAX_TEXT))]), 1.0);
    }
    findings::write(page, job, snapshot, messages);
    links::write(page, job, &snapshot.details.links);
    snapshot.details.pipeline.iter().for_each(|pipeline| pipeline::write(page, job, pipeline));
}

/// All that a job has which sends nothing. `reason` is that of its first gap.
pub fn write_health(page: &mut MetricSet, job: &Labels, health: Health, reason: &str) {
    let reason = if health == Health::Unknown { reason } else { "" };
    page.set(HEALTH, &job.with([("health", &*health.to_string()), ("reason", reason)]), 1.0);
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

fn bytes_per_second(bits_per_second: u64) -> f64 {
    bits_per_second as f64 / 8.0
}

fn rank_label(rank: Option<u32>) -> String {
    rank.map(|rank| rank.to_string()).unwrap_or_default()
}
